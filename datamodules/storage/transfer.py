"""Fetch one URL into a file, continuing where an earlier attempt or run stopped."""

import json
import re
import zlib
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Any

import requests
import urllib3
from tqdm import tqdm

from datamodules.errors import DataError

_TIMEOUT = 20
_CHUNK = 1 << 18
_VERSION_HEADERS = "ETag", "Last-Modified", "Content-Encoding"
_COMPRESSED = b"\x1f\x8b", b"\xfd7zXZ", b"BZh"
_WEB_PAGE = re.compile(rb"(\xef\xbb\xbf)?\s*(<[^>]*>\s*)*<(!doctype html|html|head|body|meta|script|title|h1)\b", re.I)


class _Session(requests.Session):
    def rebuild_auth(self, prepared_request: Any, response: Any) -> None:
        """Keep a login through redirects on its own server, where requests would replace it from `~/.netrc`."""
        if self.should_strip_auth(response.request.url, prepared_request.url):
            super().rebuild_auth(prepared_request, response)


def fetch(url: str, part: Path, *, checked_later: bool) -> Path:
    """Download into `part`, and return the file that holds the published bytes.

    A `DataError` says what is wrong with the answer. If `part` can be continued after a failure, a `.json` file beside
    it has its version. `checked_later` says that the caller would notice a file that is cut short.
    """
    try:
        version = _receive(url, part, checked_later)
    except urllib3.exceptions.HTTPError as error:
        raise OSError(error) from error
    try:
        file = decoded_file(part, version.get("Content-Encoding", "").lower(), url)
        with file.open("rb") as opened:
            _refuse_web_page(opened.read(_CHUNK), url)
    except DataError:
        part.with_suffix(".json").unlink(missing_ok=True)
        raise
    return file


def _receive(url: str, part: Path, checked_later: bool) -> dict[str, str]:
    """Store the body as it is sent, since a range counts those bytes, and return its version."""
    record, held = part.with_suffix(".json"), {}
    with suppress(OSError, ValueError):
        held = json.loads(record.read_bytes())
    # Asking for the last byte again gives even a whole file a valid range, so the server confirms its version.
    start = max(part.stat().st_size - 1, 0) if held and part.exists() else 0
    headers = {"Accept-Encoding": "identity"}
    if start:
        headers |= {"Range": f"bytes={start}-", "If-Range": _validator(held)}
    login = requests.utils.get_auth_from_url(url)  # Unless it is passed on, requests prefers `~/.netrc`.
    options: dict[str, Any] = {"headers": headers, "auth": login if any(login) else None, "timeout": _TIMEOUT}
    with _Session() as session, session.get(url, stream=True, **options) as response:
        if start and response.status_code in (206, 416) and not _continues(response, held, start):
            record.unlink()
            response.close()
            return _receive(url, part, checked_later)
        response.raise_for_status()
        chunks: Iterator[bytes] = response.raw.stream(_CHUNK, decode_content=False)
        if not start or response.status_code != 206:
            head = next(chunks, b"")
            _refuse_web_page(head, url)  # Before it takes the place of what has arrived.
            start, chunks, held = 0, chain([head], chunks), _version(response, checked_later)
            record.unlink(missing_ok=True)
            part.write_bytes(b"")
            if _validator(held):
                record.write_text(json.dumps(held))
        size = int(held.get("size", 0))
        with part.open("r+b") as file, tqdm(total=size, initial=start, unit="B", unit_scale=True, disable=None) as bar:
            file.seek(start)
            for chunk in chunks:
                bar.update(file.write(chunk))
    if size and part.stat().st_size != size:
        raise OSError(f"{part.stat().st_size:,} of {size:,} bytes arrived")
    return held


def _refuse_web_page(head: bytes, url: str) -> None:
    """Judge a file by its first bytes, since servers give archives any `Content-Type`."""
    if _WEB_PAGE.match(head[:4096]) and not url.endswith((".html", ".htm", ".xml")):
        raise DataError("is a web page, such as a login or an error page")


def _version(response: requests.Response, checked_later: bool) -> dict[str, str]:
    """Return what identifies the file that a response starts to send."""
    if response.status_code not in (200, 203):
        raise DataError(f"is not in the answer, whose status is {response.status_code}")
    version = {name: response.headers[name] for name in _VERSION_HEADERS if name in response.headers}
    if response.raw.chunked:
        return version
    if (size := response.headers.get("Content-Length", "")).isdecimal():
        if not int(size):
            raise DataError("is empty")
        return version | {"size": size}
    if not checked_later and "gzip" not in version.get("Content-Encoding", ""):
        raise DataError("has no checksum and comes without its length, so it may be cut short")
    return version


def _validator(version: dict[str, str]) -> str:
    """Return the value for `If-Range`, which may not be a weak ETag, or nothing if there is none."""
    tag = version.get("ETag", "")
    return tag if tag and not tag.startswith("W/") else version.get("Last-Modified", "")


def _continues(response: requests.Response, held: dict[str, str], start: int) -> bool:
    """Whether a response is the whole rest of the same file. Some servers obey `Range` but ignore `If-Range`."""
    found = re.fullmatch(rf"bytes {start}-(\d+)/(\d+)", response.headers.get("Content-Range", ""))
    if not found or int(found[1]) + 1 != int(found[2]) or held.setdefault("size", found[2]) != found[2]:
        return False
    return all(response.headers[name] == held.get(name) for name in _VERSION_HEADERS if name in response.headers)


def decoded_file(part: Path, encoding: str, url: str) -> Path:
    """Undo the server's compression. Some servers only label a `.gz` file as compressed, and that stays as it is."""
    if encoding in ("br", "zstd", "compress"):
        raise DataError(f"comes in the encoding {encoding}, which was not asked for")
    if encoding not in ("gzip", "x-gzip", "deflate"):
        return part
    decoder, decoded = zlib.decompressobj(wbits=47), part.with_suffix(".decoded")  # With either header.
    try:
        with part.open("rb") as file:
            head = decoder.decompress(file.read(_CHUNK))
            if url.endswith((".gz", ".tgz")) and encoding != "deflate" and not head.startswith(_COMPRESSED):
                return part
            with decoded.open("wb") as out:
                out.write(head)
                while block := file.read(_CHUNK):
                    out.write(decoder.decompress(block))
    except zlib.error as error:
        raise DataError(f"is not in the encoding {encoding}, as the server says it is") from error
    if not decoder.eof or decoder.unused_data:
        raise DataError(f"is cut short or damaged, in the encoding {encoding}")
    return decoded
