"""Serve a folder on loopback as S3 does, with a delay before each answer.

It is kept small because it shares the cores with the loaders, which a real store does not.
"""

import asyncio
import ctypes
import multiprocessing
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs, unquote

_CHANGED = "Last-Modified: Thu, 01 Jan 2026 00:00:00 GMT"
_SENT_FROM_FILE = 1 << 20
"""Bytes. asyncio would copy a longer answer several times."""


class Sent(ctypes.Structure):
    """What the store has answered so far."""

    _fields_ = ("requests", ctypes.c_int64), ("bytes", ctypes.c_int64)


class _Connection(asyncio.Protocol):
    def __init__(self, root: Path, files: dict[str, memoryview], delay: float, sent: Any) -> None:
        self._root = root
        self._files, self._delay, self._sent, self._received = files, delay, sent, b""

    def connection_made(self, transport: Any) -> None:
        self._transport = transport

    def data_received(self, data: bytes) -> None:
        *requests, self._received = (self._received + data).split(b"\r\n\r\n")
        for request in requests:
            asyncio.get_running_loop().call_later(self._delay, self._answer, request.decode())

    def _answer(self, request: str) -> None:
        verb, target, _ = request.split(" ", 2)
        path, _, query = target.partition("?")
        body: Any = self._listing(path.strip("/"), query) if "list-type" in query else self._files.get(unquote(path))
        head, body = ("404 Not Found", b"") if body is None else ("200 OK", body)
        size, wanted = len(body), request.lower().partition("\r\nrange: bytes=")[2].partition("\r")[0]
        first, _, last = (wanted or "0-").partition("-")
        if wanted and size:
            body = body[int(first) : int(last or size) + 1]
            head = f"206 Partial Content\r\nContent-Range: bytes {first}-{int(first) + len(body) - 1}/{size}"
        lines = f"HTTP/1.1 {head}", f"Content-Length: {len(body)}", f'ETag: "{size}"', _CHANGED, "", ""
        if not self._transport.is_closing():
            self._sent.requests += 1
            self._transport.write("\r\n".join(lines).encode())
            if verb == "GET":
                self._sent.bytes += len(body)
                if len(body) < _SENT_FROM_FILE or "list-type" in query:
                    self._transport.write(body)
                else:
                    self._sending = asyncio.create_task(self._send(unquote(path), int(first), len(body)))

    async def _send(self, key: str, start: int, count: int) -> None:
        with suppress(OSError, RuntimeError), (self._root / key.lstrip("/")).open("rb") as file:
            await asyncio.get_running_loop().sendfile(self._transport, file, start, count)

    def _listing(self, bucket: str, query: str) -> bytes:
        prefix = f"/{bucket}/" + parse_qs(query).get("prefix", [""])[0]
        entries = (
            f'<Contents><Key>{key[len(bucket) + 2 :]}</Key><Size>{len(body)}</Size><ETag>"{len(body)}"</ETag>'
            "<LastModified>2026-01-01T00:00:00.000Z</LastModified></Contents>"
            for key, body in self._files.items()
            if key.startswith(prefix)
        )
        return f"<ListBucketResult>{''.join(entries)}</ListBucketResult>".encode()


def _serve(root: Path, delay: float, listener: socket.socket, sent: Any) -> None:
    files = {f"/{f.relative_to(root)}": memoryview(f.read_bytes()) for f in sorted(root.rglob("*")) if f.is_file()}
    loop, connection = asyncio.new_event_loop(), partial(_Connection, root, files, delay, sent)
    loop.run_until_complete(loop.create_server(connection, sock=listener, backlog=1024))
    loop.run_forever()


@contextmanager
def slow_store(root: Path, delay: float) -> Iterator[tuple[str, Any]]:
    """Yield the endpoint, whose buckets are the folders in `root`, and what it has `Sent`."""
    context = multiprocessing.get_context("spawn")
    with socket.create_server(("127.0.0.1", 0), backlog=1024) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        sent = context.RawValue(Sent)
        process = context.Process(target=_serve, args=(root, delay, listener, sent), daemon=True)
        process.start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}", sent
        finally:
            process.kill()
