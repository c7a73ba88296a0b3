"""Reading and writing at a place in a file, without the position that threads and forked processes share."""

import os
import sys
import threading
from io import FileIO

if sys.platform == "win32":  # It has neither call, but no fork either, so a lock will do.
    _lock = threading.Lock()

    def read_at(file: FileIO, buffer: memoryview, offset: int) -> int:
        with _lock:
            file.seek(offset)
            return file.readinto(buffer)

    def write_at(file: FileIO, buffer: memoryview, offset: int) -> int:
        with _lock:
            file.seek(offset)
            return file.write(buffer)

else:

    def read_at(file: FileIO, buffer: memoryview, offset: int) -> int:
        return os.preadv(file.fileno(), [buffer], offset)

    def write_at(file: FileIO, buffer: memoryview, offset: int) -> int:
        return os.pwrite(file.fileno(), buffer, offset)
