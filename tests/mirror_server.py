"""A real HTTP server on loopback. The first part of a path chooses how it misbehaves."""

import gzip
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

QUOTA_PAGE = b"<!DOCTYPE html><html><head><title>Google Drive - Quota exceeded</title></head></html>"
WAITS = {"busy": "0", "busy-once": "1", "busy-for-long": "Fri, 01 Jan 2100 00:00:00 GMT"}


class MirrorServer:
    def __init__(self):
        self.files = {}
        self.requests = []
        """(behaviour, file name, first byte asked for)"""
        self.tokens = set()
        """(behaviour, its Authorization header)"""
        self.closing = threading.Event()
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.mirror = self
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    def url(self, behaviour):
        return f"http://127.0.0.1:{self._server.server_port}/{behaviour}"

    def close(self):
        self.closing.set()
        self._server.shutdown()
        self._server.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        """What the Hub's library asks first."""
        self.send_response(200)
        self.send_header("X-Repo-Commit", self.path.split("/")[-2])
        self.send_header("ETag", '"tag"')
        self.send_header("Content-Length", str(len(self.server.mirror.files[self.path.split("/")[-1]])))
        self.end_headers()

    def do_GET(self):
        mirror = self.server.mirror
        _, behaviour, *_, name = self.path.split("/")
        start = int(self.headers.get("Range", "bytes=0-").removeprefix("bytes=").rstrip("-"))
        is_first = all(request[0] != behaviour for request in mirror.requests)
        mirror.requests.append((behaviour, name, start))
        mirror.tokens.add((behaviour, self.headers.get("Authorization")))
        with suppress(ConnectionError):
            if name not in mirror.files or behaviour == "missing":
                self.send_error(404)
            elif behaviour in WAITS and (is_first or behaviour != "busy-once"):
                self.send_response(429)
                self.send_header("Retry-After", WAITS[behaviour])
                self.end_headers()
            elif behaviour == "slow-headers":
                self._trickle(b"HTTP/1.0 200 OK\r\nPadding: " + b"x" * 9999)
            else:
                self._send_file(behaviour, mirror.files[name], start)

    def _send_file(self, behaviour, data, start):
        data = {"quota": QUOTA_PAGE, "wrong": data[::-1], "wrong-cut": data[::-1], "long": data * 3}.get(
            behaviour, data
        )
        if behaviour == "compressing":
            data = gzip.compress(data, mtime=0)
        if behaviour in ("quota", "no-range"):
            start = 0
        self.send_response(206 if start else 200)
        if start:
            self.send_header("Content-Range", f"bytes {start}-{len(data) - 1}/{len(data)}")
        if behaviour in ("compressing", "labelled-gzip"):
            self.send_header("Content-Encoding", "gzip")
        self.send_header("Content-Length", str(len(data) - start))
        self.end_headers()
        end = len(data) // 2 if behaviour.endswith(("cut", "stall", "trickle")) else len(data)
        for place in range(start, end, step := 1 << 16):
            self.wfile.write(data[place : min(place + step, end)])
            self.server.mirror.closing.wait(0.04 * (behaviour == "steady"))
        if behaviour == "stall":
            self.server.mirror.closing.wait()
        if behaviour == "trickle":
            self._trickle(data[end:])

    def _trickle(self, data):
        for byte in data:
            if self.server.mirror.closing.wait(0.02):
                return
            self.wfile.write(bytes([byte]))

    def log_message(self, *arguments):
        pass
