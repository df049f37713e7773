"""Take URLs apart, and keep the secrets in them out of whatever is shown or saved."""

import re
from pathlib import Path, PurePath
from typing import Any, NamedTuple

from datamodules.errors import OptionError

_URL = re.compile(r"([A-Za-z][A-Za-z0-9+.-]+)://([^/?:@\[]*:(?!\d*[/?])[^@]*@[^/?]*|[^/?]*)(.*)", re.DOTALL)
"""A scheme, a place and the rest. A password may hold a slash, as AWS's secret keys do, so only a port ends at one."""
_URL_IN_TEXT = re.compile(r"""[A-Za-z][A-Za-z0-9+.-]+://[^\s'"`]+""")
_SQUEEZED = re.compile(r"(s3|gs|az|hf|https?):/(?!/)")  # `Path` drops the second slash.
WEB = "http", "https"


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
