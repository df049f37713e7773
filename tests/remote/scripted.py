"""A loopback server whose answers a test writes itself."""

import re
from http.server import BaseHTTPRequestHandler

from tests.support.server import OnLoopback

VERSION = {"ETag": '"1"', "Last-Modified": "Wed, 01 Jan 2025 00:00:00 GMT"}


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        self.server.heard.append(self.headers)
        self.server.paths.append(self.path)
        self.server.ports.add(self.client_address[1])
        if (answer := self.server.answer(self)) is None:
            self.close_connection = True
            return
        status, headers, body = answer
        self.send_response_only(status)
        for name, value in ({"Content-Length": len(body)} | headers if type(body) is bytes else headers).items():
            self.send_header(name, value)
        self.end_headers()
        for part in [] if self.command == "HEAD" else [body] if type(body) is bytes else body:
            self.server.sent += len(part)
            self.wfile.write(part)

    do_HEAD = do_GET


class Scripted(OnLoopback):
    """`answer` gives a request's status, headers and body, or None to hang up. A body in parts is given no length."""

    request_queue_size = 1024
    block_on_close = False

    def __init__(self, answer=None):
        super().__init__(_Handler)
        self.answer, self.heard, self.paths, self.ports, self.sent = answer, [], [], set(), 0

    def handle_error(self, request, address):
        """A client may hang up on an answer that it no longer wants."""


def stored(request, content):
    """Answer with a file, or the range of it that is asked for."""
    if found := re.fullmatch(r"bytes=(\d+)-(\d+)", request.headers.get("Range", "")):
        start, stop = int(found[1]), min(int(found[2]) + 1, len(content))
        if start >= len(content):
            return 416, VERSION, b""
        return 206, VERSION | {"Content-Range": f"bytes {start}-{stop - 1}/{len(content)}"}, content[start:stop]
    return 200, VERSION, content
