"""An HTTP server on loopback, with ranges, delays and faults, that records what it sends."""

import hashlib
import re
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def answer(self, status, body=b"", **headers):
        self.send_response(status)
        for name, value in {"Content_Length": len(body), **headers}.items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def do_GET(self):
        server = self.server
        server.headers_seen.append(self.headers)
        server.before()
        if server.delay:
            time.sleep(server.delay)
        fault = server.next_fault()
        file = server.folder / urlsplit(self.path).path.lstrip("/")
        if isinstance(fault, int) or not file.exists():
            return self.answer(fault or 404)
        if file.is_dir():
            links = "".join(f'<a href="/{one.name}">x</a>' for one in file.iterdir())
            return self.answer(200, links.encode(), Content_Type="text/html")
        status = file.stat()
        tag = hashlib.sha256(f"{status.st_mtime_ns} {status.st_ino}".encode()).hexdigest()
        version = {"ETag": f'"{tag}"'} if server.has_etag else {}
        if self.command == "HEAD":
            return self.answer(200, Content_Length=status.st_size, **version)
        if fault == "no ranges" or "Range" not in self.headers:
            return self.answer(200, file.read_bytes(), **version)
        start, last = map(int, re.findall(r"\d+", self.headers["Range"]))
        start += fault == "another range"
        with file.open("rb") as stream:
            stream.seek(start)
            body = stream.read(last + 1 - start)
        server.sent.append((start, start + len(body)))
        where = f"bytes {start}-{start + len(body) - 1}/{status.st_size}"
        if fault == "drop":
            self.close_connection, version["Content_Length"] = True, len(body)
        body = body[: len(body) // 2] if fault in ("drop", "short") else body
        return self.answer(206, body, Content_Range=where, **version)

    do_HEAD = do_GET


class Server(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, folder, delay):
        super().__init__(("127.0.0.1", 0), Handler)
        self.folder, self.delay, self.has_etag = folder, delay, True
        #: The ranges that were sent, and every request's headers.
        self.sent, self.headers_seen = [], []
        #: What goes wrong with each request in turn: a status, or a word that the handler knows.
        self.faults = iter(())
        self.before = lambda: None

    def next_fault(self):
        return next(self.faults, None)

    def handle_error(self, request, client_address):
        """A client may hang up on an answer that it will not use."""

    def url(self, name):
        return f"http://127.0.0.1:{self.server_port}/{name}"

    @property
    def bytes_sent(self):
        return sum(stop - start for start, stop in self.sent)


@contextmanager
def serving(folder, delay=0):
    with Server(folder, delay) as server:
        thread = threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True)
        thread.start()
        try:
            yield server
        finally:
            server.shutdown()
