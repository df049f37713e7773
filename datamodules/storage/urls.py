"""Take URLs apart, and keep the secrets in them out of whatever is shown or saved."""

import re
from pathlib import Path, PurePath
from typing import Any, NamedTuple
from urllib.parse import quote, unquote

from datamodules.errors import OptionError

_URL = re.compile(r"([A-Za-z][A-Za-z0-9+.-]+)://([^/?:@\[]*:(?!\d*[/?])[^@]*@[^/?]*|[^/?]*)(.*)", re.DOTALL)
"""A scheme, a place and the rest. A password may hold a slash, as AWS's secret keys do, so only a port ends at one."""
_URL_IN_TEXT = re.compile(r"""[A-Za-z][A-Za-z0-9+.-]+://[^\s'"`]+""")
_SQUEEZED = re.compile(r"(s3|gs|az|hf|https?):/(?!/)")  # `Path` drops the second slash.
WEB = "http", "https"
_PLAIN = "/!$&'()*,;=:@"
"""The signs that a path on the web holds as they are. A plus is not among them, since S3 would take it for a space."""
_SPELLED = re.compile(r"(?:/|%2f)+|%[c-f][\da-f](?:%[89ab][\da-f])+|%[\da-f]{2}|.", re.DOTALL | re.IGNORECASE)
"""What stands for one character of a key."""


class Url(NamedTuple):
    """The parts of a URL. `login` and `query` may be secret."""

    scheme: str
    login: str
    host: str
    key: str
    query: str

    @property
    def root(self) -> str:
        """The bucket or server, as messages name it."""
        return f"{self.scheme}://{self.host}"

    @property
    def signed_root(self) -> str:
        """The same with the login and the query."""
        login, query = self.login and f"{self.login}@", self.query and f"?{self.query}"
        return f"{self.scheme}://{login}{self.host}/{query}"


def as_text(given: Any) -> Any:
    """Return the URL that a `Path` was made from, and anything else as it is."""
    is_url = isinstance(given, PurePath) and _SQUEEZED.match(given.as_posix())
    return given.as_posix().replace(":/", "://", 1) if is_url else given


def parse_url(given: Any) -> Url | None:
    """Return the parts of a URL, or None for anything else."""
    if not isinstance(given := as_text(given), str) or not (found := _URL.fullmatch(given)):
        return None
    scheme, place, rest = found[1].lower(), found[2], found[3]
    login, _, host = place.rpartition("@")
    if login and ":" not in login and scheme not in WEB:  # A plain name, such as Azure's container.
        login, host = "", place
    # In a bucket, `?` is a pattern's wildcard, unless what follows is plainly a query.
    key, query = re.split(r"\?" if scheme in WEB else r"\?(?=[\w.-]+=)", rest + "?_=", maxsplit=1)
    return Url(scheme, login, host, key.removeprefix("/"), query.removesuffix("_=").removesuffix("?"))


def sendable(given: str | bytes) -> str:
    """Escape what no request can hold, such as a space, and leave all else as it was given."""
    return re.sub(r"%(?![\dA-Fa-f]{2})", "%25", quote(given, _PLAIN + "%+?[]#"))


class WebSpelling:
    """How a web server is asked for keys. It may tell `%2F` from a slash, so what a user wrote is sent as it is.

    A key is a file's own name, with no escapes. One that is made from the given path, by a range, another suffix or a
    name below it, is spelled as that is wherever the two agree.
    """

    def __init__(self, path: str) -> None:
        self._parts = _SPELLED.findall(_without_dots(path))
        self._key = "".join(map(_character, self._parts))
        self._exact: dict[str, str] = {}

    @staticmethod
    def unusual(path: str) -> str:
        """Return a path if its key alone would be spelled otherwise, and else nothing."""
        return path if _sent(_without_dots(path)) != _escaped(WebSpelling.key_of(path)) else ""

    @staticmethod
    def key_of(path: str) -> str:
        """Return the key that a path names."""
        path = _without_dots(path)
        return ("".join(map(_character, _SPELLED.findall(path))) if "%" in path or "//" in path else path).strip("/")

    def note(self, path: str) -> None:
        """Keep the spelling of one more file."""
        if self._parts or self.unusual(path):
            self._exact[self.key_of(path)] = _sent(_without_dots(path))

    def of(self, key: str) -> str:
        """Return the path to ask for."""
        if key in self._exact or not self._parts:
            return self._exact.get(key) or _escaped(key)
        if self._key.startswith("/"):
            key = f"/{key}"
        head = _alike(key, self._key)
        tail = _alike(key[head:][::-1], self._key[head:][::-1])
        first, last = "".join(self._parts[:head]), "".join(self._parts[len(self._parts) - tail :])
        return _sent(first) + _escaped(key[head : len(key) - tail]) + _sent(last)


def _alike(one: str, other: str) -> int:
    """Count the characters with which both start."""
    return next((at for at, (a, b) in enumerate(zip(one, other, strict=False)) if a != b), min(len(one), len(other)))


def _character(spelled: str) -> str:
    """Several slashes count as one. A byte that is no UTF-8 stays apart from any other, as in a file's name."""
    return unquote(spelled, errors="surrogateescape")[0]


def _escaped(key: str) -> str:
    return quote(key, _PLAIN, errors="surrogateescape")


def _sent(path: str) -> str:
    return sendable(path).replace("#", "%23")


def _without_dots(path: str) -> str:
    """Resolve `.` and `..` as any client does, and drop a slash at the end."""
    parts: list[str] = []
    for part in path.rstrip("/").split("/"):
        if part == "..":
            del parts[-1:]
        elif part != ".":
            parts.append(part)
    return "/".join(parts)


def written_path(given: Any, option: str) -> Path:
    """Return a path to write to. A URL is refused, since it would pass for a local folder named `s3:`."""
    if url := parse_url(given):
        raise OptionError(f"`{option}` is in {url.root}, and URLs can only be read. Write to a disk, and then upload.")
    return Path(given).expanduser()


def without_secrets(value: Any) -> Any:
    """Return a value with no login or query in any URL of it, through lists and dicts."""
    if type(value) in (list, tuple):
        return type(value)(map(without_secrets, value))
    if type(value) is dict:
        return {name: without_secrets(item) for name, item in value.items()}
    url = parse_url(value)
    return f"{url.root}/{url.key}" if url and (url.login or url.query) else value


def redacted(message: str) -> str:
    """Do the same to the URLs in a message."""
    return _URL_IN_TEXT.sub(lambda found: without_secrets(found[0]), message)
