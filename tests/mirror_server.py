"""A real HTTP server on loopback. The first part of a path chooses how it misbehaves."""

import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

QUOTA_PAGE = b"<!DOCTYPE html><html><head><title>Google Drive - Quota exceeded</title></head></html>"


class MirrorServer:
    def __init__(self):
        self.files = {}
        self.requests = []
        """(behaviour, file name, first byte asked for)"""
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.mirror = self
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    def url(self, behaviour):
        return f"http://127.0.0.1:{self._server.server_port}/{behaviour}"

    def close(self):
        self._server.shutdown()
        self._server.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        _, behaviour, *_, name = self.path.split("/")
        start = int(self.headers.get("Range", "bytes=0-").removeprefix("bytes=").rstrip("-"))
        self.server.mirror.requests.append((behaviour, name, start))
        data = self.server.mirror.files.get(name)
        if data is None or behaviour == "missing":
            self.send_error(404)
            return
        data = {"quota": QUOTA_PAGE, "wrong": data[::-1], "wrong-cut": data[::-1], "long": data * 3}.get(
            behaviour, data
        )
        if behaviour in ("quota", "no-range"):
            start = 0
        self.send_response(206 if start else 200)
        if start:
            self.send_header("Content-Range", f"bytes {start}-{len(data) - 1}/{len(data)}")
        self.send_header("Content-Length", str(len(data) - start))
        self.end_headers()
        with suppress(ConnectionError):
            self.wfile.write(data[start : len(data) // 2] if behaviour.endswith("cut") else data[start:])

    def log_message(self, *arguments):
        pass
