"""Answer `ObstoreClient`'s requests in this process, and turn each failure into a status and a cause."""

import os
import re
import threading
from collections.abc import Callable
from itertools import pairwise
from typing import Any
from urllib.parse import unquote

from datamodules.errors import DataModuleError, StoreError
from datamodules.storage.remote.aws_login import Login, LoginError
from datamodules.storage.remote.obstore_settings import Address, settings_of
from datamodules.storage.remote.s3_direct import ExactStore, can_sign, region_of

TOO_MANY_FILES = -2
_NONE = "no credentials"
_PAGE, _LISTED_AT_ONCE = 1000, 100_000
_ODD_PART = re.compile(r"(?:^|/)\.{0,2}(?:/|$)")
_CONTROL = re.compile(r"[\0-\x1f\x7f]")
_WRONG_REGION = re.compile("redirect without LOCATION|status code: 301|AuthorizationHeaderMalformed|IllegalLocation")

About = tuple[int, str, float]
"""An object's size, ETag and time of change."""

_connections: dict[tuple[int, str], "_Connection"] = {}
_locks: dict[int, threading.Lock] = {}


class OtherRegion(OSError):
    """The bucket is in the region that `filename` holds."""


class _Connection:
    """One bucket's settings and credentials, and the library's clients for it."""

    def __init__(self, place: Address) -> None:
        self.settings, self.has_odd_keys = settings_of(place), False
        self._made: dict[Any, Any] = {}
        self._lock = threading.Lock()

    def store(self, lists: bool, region: str | None) -> Any:
        return self._once((lists, region), lambda: self.settings.store(lists, region))

    def exact_store(self, region: str | None, key: str) -> ExactStore:
        """Return what reaches the keys that obstore cannot."""
        if not can_sign(self.settings):
            raise StoreError(
                f"{self.settings.url} has the key {key!r}. A key with a control character, or with a part that is "
                "empty, `.` or `..`, can be listed only on S3, with keys, a profile or `anon`. Rename or remove it."
            )
        return self._once(("exact", region), lambda: ExactStore(self.settings, region))

    def found_region(self, said: str) -> str | None:
        return self._once("region", lambda: region_of(self.settings, said))

    def _once(self, name: Any, make: Callable[[], Any]) -> Any:
        if name not in self._made:
            with self._lock:
                if name not in self._made:
                    self._made[name] = make()
        return self._made[name]


def answer(name: str, place: Address, region: str | None, request: str, key: str, *arguments: Any) -> Any:
    """Make a request. Those of one `name` have the same settings, and share a connection."""
    try:
        if (connection := _connections.get((os.getpid(), name))) is None:
            with _locks.setdefault(os.getpid(), threading.Lock()):
                connection = _connections.get((os.getpid(), name)) or _Connection(place)
                _connections[os.getpid(), name] = connection
        store = connection.store(request in ("children", "page"), region)
    except Exception as error:
        if not _can_open_files():
            raise OSError(TOO_MANY_FILES, "too many open files") from None
        if isinstance(error, DataModuleError):
            raise
        raise (_no_credentials(error) if isinstance(error, LoginError) else OSError(-1, _cause(error))) from None
    try:
        return _any_key(connection, store, region, request, key, *arguments)
    except (KeyboardInterrupt, SystemExit, DataModuleError):
        raise
    except BaseException as error:  # A panic in obstore is no `Exception`.
        if type(error).__name__ == "PanicException":
            raise OSError(-1, "the endpoint or a credential, perhaps in the environment, is malformed") from None
        raise _looked_into(connection, region, _failure(error, key), str(error)) from None


def _looked_into(connection: _Connection, region: str | None, failure: OSError, said: str) -> OSError:
    """Find the region, or drop the credentials, if a failure is due to either."""
    if connection.settings.cloud == "s3" and _WRONG_REGION.search(said):
        found = None if region else connection.found_region(said)
        return OtherRegion(301, "it is in another region", found) if found else OSError(400, failure.strerror)
    if "<Code>ExpiredToken<" in said:
        failure = OSError(401, failure.strerror)
    if isinstance(login := connection.settings.provider, Login) and failure.errno in (400, 401, 403):
        if not str(failure.strerror).startswith(_NONE) and (failure.errno == 401 or login.ends_within(0)):
            failure = _no_credentials("those that were found have expired")
        if failure.errno == 401:
            login.forget()
    return failure


def disconnect(name: str) -> None:
    """Close a connection. The next request opens it again."""
    _connections.pop((os.getpid(), name), None)


def is_odd(key: str) -> bool:
    """Whether a key has a part that is empty, `.` or `..`."""
    return _ODD_PART.search(key) is not None


def _any_key(connection: _Connection, store: Any, region: str | None, request: str, key: str, *arguments: Any) -> Any:
    """obstore can neither list nor name a key with a control character, or with a part that is empty, `.` or `..`."""
    odd, is_plain = key, not key or not (is_odd(key) or _CONTROL.search(key))
    if is_plain and not (connection.has_odd_keys and request in ("children", "page")):
        try:
            return _REQUESTS[request](store, key, *arguments)
        except Exception as error:
            if type(error).__name__ not in ("InvalidPathError", "_LeadingSlash"):
                raise
            odd = found[1] if (found := re.search(r'Path "(.*?)"', str(error), re.DOTALL)) else "/..."
    exact = connection.exact_store(region, odd)
    connection.has_odd_keys = True
    return _REQUESTS[request](exact, key, *arguments)


def _can_open_files() -> bool:
    try:
        os.close(os.open(os.devnull, os.O_RDONLY))
    except OSError:
        return False
    return True


def _failure(error: BaseException, key: str) -> OSError:
    said, cause = str(error).partition("\n\nDebug source")[0], _cause(error)
    if isinstance(error, LoginError) or " credential provider: " in said:
        return _no_credentials(re.sub(r".*? credential provider: \w+: ", "", said).partition("\n")[0])
    # obstore fetches a role's credentials inside a request, and reports that service's status as it would the store's.
    about, url = re.match(r"(.*?)(?:Error performing [A-Z]+ (\S+) in |$)", said, re.DOTALL).groups()  # type: ignore[union-attr]
    is_elsewhere = about == "Generic S3 error: " and not unquote(url.partition("?")[0]).endswith(key)
    if is_elsewhere or re.match(r"Generic \w+ error: .*(token re|credential|CLI|az account)", about):
        return _no_credentials(f"none could be fetched, {cause}")
    if "list request" in about and "<Code>ResourceNotFound<" in said:  # Azure, where only the blobs are public.
        return OSError(403, cause)
    known = {"NotSupportedError": 200, "FileNotFoundError": 404, "ValueError": -1}
    status = re.search(r"status code: (\d{3})", said)
    return OSError(int(status[1]) if status else known.get(type(error).__name__, 0), cause, url)


def _no_credentials(cause: object) -> OSError:
    return OSError(401, f"{_NONE}: {cause}")


def _cause(error: BaseException) -> str:
    """Shorten obstore's message to the store's own words. The rest names the URL, with its secrets."""
    said, _, detail = str(error).partition("\n\nDebug source")
    if status := re.search(r"status code: (\d{3}[^:]*)", said):
        words = re.findall(r"<(?:Code|Region)>([\w-]+)<|not authorized to perform: ([\w:]+)", said)
        return ", ".join([status[1], *map("".join, words)])
    deeper = re.findall(r'message: "([^"]*)"|kind: (Timeout)|(InvalidCertificate\(\s*\w+)|"(dns error)"', detail)
    return " ".join("".join(deeper[-1]).split()) if deeper else said.rpartition(" - ")[2].partition("\n")[0]


class _LeadingSlash(Exception):
    """obstore lists a key that starts with a slash as if it did not."""


def _about_of(meta: dict[str, Any]) -> About:
    return meta["size"], meta["e_tag"] or "", meta["last_modified"].timestamp()


def _about(store: Any, key: str) -> About:
    try:
        return _about_of(store.head(key))
    except Exception as error:
        if (failure := _failure(error, key)).errno not in (400, 401, 403, 405, 501) or _NONE in str(failure.strerror):
            raise
    return _read(store, key, (0, 1))[1]  # Only the answer to a GET says why it is refused.


def _read(store: Any, key: str, span: tuple[int, int] | None) -> tuple[memoryview, About]:
    answer = store.get(key, options={"range": span} if span else None)
    about = _about_of(answer.meta)
    return memoryview(answer.bytes()), about


def _children(store: Any, key: str) -> tuple[list[str], list[tuple[str, About]]]:
    found = store.list_with_delimiter(key or None)
    if "" in found["common_prefixes"] and not isinstance(store, ExactStore):
        raise _LeadingSlash
    return found["common_prefixes"], [(meta["path"], _about_of(meta)) for meta in found["objects"]]


def _page(store: Any, key: str, after: str | None) -> tuple[list[tuple[str, About]], bool]:
    """A listing can be taken up after a key only if it is sorted, which that of S3 Express is not."""
    found: list[tuple[str, About]] = []
    is_sorted = True
    try:
        for page in store.list(key or None, offset=after, chunk_size=_PAGE):
            found += [(meta["path"], _about_of(meta)) for meta in page if meta["path"] > (after or "")]
            is_sorted = is_sorted and all(one < other for one, other in pairwise(found[-_PAGE - 1 :]))
            if is_sorted and len(found) >= _LISTED_AT_ONCE:
                return found, True
    except Exception:
        if not (is_sorted and found):
            raise
        return found, True
    return found, False


_REQUESTS: dict[str, Any] = {"about": _about, "read": _read, "children": _children, "page": _page}
