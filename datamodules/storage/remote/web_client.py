"""Make single requests to a web server."""

import errno
import re
import ssl
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from email.utils import mktime_tz, parsedate_tz
from http.client import HTTPException, IncompleteRead, InvalidURL
from typing import Any
from urllib.parse import SplitResult, urljoin, urlsplit

from datamodules.errors import DataModuleError
from datamodules.storage.reads import is_wanted
from datamodules.storage.remote.connections import Answer, basic_login, connections_for
from datamodules.storage.remote.obstore_client import TOO_MANY_FILES, About
from datamodules.storage.remote.patience import BusyError
from datamodules.storage.urls import WEB, sendable

REDIRECTS = 301, 302, 303, 307, 308
_MOST_REDIRECTS = 10
_PRIVATE = "authorization", "cookie", "proxy-authorization", "host"
_ENCODINGS = "gzip", "x-gzip", "deflate", "br", "zstd", "compress"
_BLOCK = 1 << 20


class UnsizedError(Exception):
    """The server does not say how long a file is, or sends it compressed. It can then only be read whole."""

    def __init__(self, tag: str) -> None:
        self.tag = tag


class WebClient:
    """Takes whole URLs, and has the errors of `ObstoreClient`."""

    def __init__(self, options: Mapping[str, Any], login: str = "") -> None:
        settings = options.get("client_options") or {}
        self._connections = connections_for(settings)
        given = {"User-Agent": settings.get("user_agent", "datamodules"), "Accept": "*/*"}
        given |= {"Authorization": basic_login(login)} if login else {}
        pairs = [*given.items(), *(options.get("headers") or {}).items(), *settings.get("default_headers", {}).items()]
        self.headers = {name.title(): value for name, value in pairs}
        self._knows_head = False

    def about(self, url: str) -> About:
        """Ask for a file's size and version."""
        with self.opened("HEAD", url) as answer:
            if answer.status == 200 and not encoding_of(answer) and (size := _length_of(answer)):
                self._knows_head = True
                return _about_of(answer, size)
            if answer.status == 429 or "Retry-After" in answer.headers or (answer.status == 404 and self._knows_head):
                require_success(answer)
        # A signed URL allows only GET, and many programs answer nothing else properly.
        with self.opened("GET", url, {"Range": "bytes=0-0"}) as answer:
            if answer.status == 416:  # It is empty, or the server takes no ranges.
                raise UnsizedError("")
            require_success(answer)
            size = _range_of(answer)[1] if answer.status == 206 else _length_of(answer)
            if size is None or encoding_of(answer):
                raise UnsizedError(answer.headers.get("ETag", ""))
            return _about_of(answer, size)

    def read(self, url: str, span: tuple[int, int] | None) -> tuple[bytes, About]:
        """Return a range of a file, or all of it."""
        with self.opened("GET", url, range_header(span)) as answer:
            return content_of(answer, span)

    @contextmanager
    def opened(
        self, method: str, url: str, headers: Mapping[str, str] | None = None, *, leaves: bool = True
    ) -> Iterator[Answer]:
        """Yield the answer after any redirects. A login stays with its server. `leaves` allows going to another."""
        sent = {**self.headers, **(headers or {})}
        with _as_status():
            for _ in range(_MOST_REDIRECTS + 1):
                with self._connections.request(method, here := urlsplit(url), sent) as answer:
                    answer.url = url
                    onward = location_of(answer)
                    stays = bool(onward) and _is_same_server(here, urlsplit(onward))
                    if not (onward and (stays or leaves)):
                        yield answer
                        return
                url, sent = onward, sent if stays else without_login(sent)
        raise OSError(-1, "it redirects in a circle")


def without_login(headers: Mapping[str, str]) -> dict[str, str]:
    """Return the headers that may go to another server."""
    return {name: value for name, value in headers.items() if name.lower() not in _PRIVATE}


def location_of(answer: Answer) -> str:
    """Return where a redirect leads, and nothing for any other answer."""
    if answer.status not in REDIRECTS or not (given := answer.headers.get("Location")):
        return ""
    onward = urlsplit(urljoin(answer.url or "", sendable(given.encode("latin-1"))))
    if onward.scheme not in WEB:
        raise ValueError("it redirects to something other than a web server")
    return onward._replace(netloc=onward.netloc.rpartition("@")[2]).geturl()


def range_header(span: tuple[int, int] | None) -> dict[str, str]:
    """Return the header that asks for a range, if one is wanted."""
    return {"Range": f"bytes={span[0]}-{span[1] - 1}"} if span else {}


def content_of(answer: Answer, span: tuple[int, int] | None) -> tuple[bytes, About]:
    """Read an answer, which must have the range that was asked for."""
    require_success(answer)
    if encoding_of(answer):
        raise UnsizedError(answer.headers.get("ETag", ""))
    start, size = _range_of(answer) if answer.status == 206 else (0, None)
    if span and (answer.status != 206 or start != span[0] or size is None):
        raise _Failure(200, "the range was ignored")
    content = b"".join(blocks_of(answer))
    return content, _about_of(answer, len(content) if size is None else size)


def blocks_of(answer: Answer) -> Iterator[bytes]:
    """Yield an answer's body, for as long as it is wanted."""
    while block := answer.read(_BLOCK):
        yield block
        if not is_wanted():
            raise ConnectionAbortedError("it is no longer wanted")
    if answer.length_remaining:
        raise IncompleteRead(b"")


def require_success(answer: Answer) -> None:
    """Raise unless an answer has the content."""
    if answer.status not in (200, 203, 206):
        status, cause = answer.status, f"{answer.status} {answer.reason}".strip()
        if status >= 400 and (seconds := pause_asked(status, answer.headers)):
            raise BusyError(status, cause, seconds)
        raise _Failure(404 if status == 410 else status, cause)


def pause_asked(status: int, headers: Mapping[str, str]) -> float:
    """Return the seconds of `Retry-After`, or else those until a quota that is used up is renewed."""
    given = headers.get("Retry-After", "").strip()
    if re.fullmatch(r"\d+(\.\d+)?", given):
        return float(given)
    if moment := _time_of(given):  # By the server's own clock, which may differ from ours.
        return max(moment - (_time_of(headers.get("Date")) or time.time()), 0)
    return quota[1] + 1 if status == 429 and (quota := quota_of(headers)) else 0


def pause_asked_by(url: str, options: Mapping[str, Any]) -> float:
    """Ask a busy store for how long it wants to be left alone. The request has no credentials, and may well fail."""
    with suppress(OSError, DataModuleError):
        client = WebClient({"client_options": {**options.get("client_options", {}), "read_timeout": "3s"}})
        with client.opened("GET", url, range_header((0, 1)), leaves=False) as answer:
            return pause_asked(answer.status, answer.headers)
    return 0


def quota_of(headers: Mapping[str, str]) -> tuple[int, int] | None:
    """Return the requests that are left and the whole seconds until there are more, from the `RateLimit` header."""
    found = dict(re.findall(r";\s*([rt])=(\d+)", headers.get("RateLimit", "")))
    return (int(found["r"]), int(found["t"])) if len(found) == 2 else None


def encoding_of(answer: Answer) -> str:
    """Return the compression, if any. Some stores put a character set in that header."""
    return encoding if (encoding := answer.headers.get("Content-Encoding", "").lower()) in _ENCODINGS else ""


class _Failure(OSError):
    """Its `errno` is an HTTP status, and not the system's."""


def _length_of(answer: Answer) -> int | None:
    length = answer.headers.get("Content-Length", "")
    return int(length) if length.isdecimal() and not answer.chunked else None


def _range_of(answer: Answer) -> tuple[int | None, int | None]:
    """Return its start, and the size of the whole file."""
    found = re.fullmatch(r"bytes[ =](\d+)-\d+/(\d+)", answer.headers.get("Content-Range", "").strip())
    return (int(found[1]), int(found[2])) if found else (None, None)


def _about_of(answer: Answer, size: int) -> About:
    return size, answer.headers.get("ETag", ""), _time_of(answer.headers.get("Last-Modified"))


def _time_of(date: str | None) -> float:
    with suppress(ValueError, OverflowError):
        return float(mktime_tz(parts)) if date and (parts := parsedate_tz(date)) else 0
    return 0


def _is_same_server(old: SplitResult, new: SplitResult) -> bool:
    """A step from HTTP to HTTPS on the usual ports counts as staying."""
    return old.netloc.lower() == new.netloc.lower() and (
        old.scheme == new.scheme or (new.scheme == "https" and not new.port)
    )


@contextmanager
def _as_status() -> Iterator[None]:
    try:
        yield
    except (_Failure, BusyError, DataModuleError):
        raise
    except ssl.SSLCertVerificationError as error:
        raise OSError(0, f"its certificate is not trusted: {error.verify_message}") from None
    except (InvalidURL, ValueError) as error:  # The library's words would quote the header or the query.
        is_quoted = isinstance(error, InvalidURL | UnicodeError) or "Invalid header" in str(error)
        raise OSError(-1, "the address or a header is malformed" if is_quoted else str(error)) from None
    except HTTPException as error:
        cause = "the answer was cut short" if isinstance(error, IncompleteRead) else "no proper answer came"
        raise OSError(0, cause) from None
    except OSError as error:
        status = TOO_MANY_FILES if error.errno in (errno.EMFILE, errno.ENFILE) else 0
        raise OSError(status, error.strerror or str(error)) from None
