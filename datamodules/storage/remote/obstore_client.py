"""Make single requests to S3, Google Cloud Storage, Azure or a web server, through obstore.

obstore hangs in a process that was forked after its parent used it. Such a process runs this file as a script, and
passes its requests there. The file therefore imports nothing from this package, which would load torch.
"""

import base64
import hashlib
import os
import re
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from itertools import pairwise
from multiprocessing.connection import Client, Connection, Listener
from typing import Any
from urllib.parse import unquote

SCHEMES = "s3", "s3a", "gs", "gcs", "az", "abfs", "abfss", "azure", "http", "https"

_FSSPEC_NAMES = {
    "s3": {"key": "access_key_id", "secret": "secret_access_key", "region_name": "region", "anon": "skip_signature"},
    "gs": {"token": "service_account", "anon": "skip_signature"},
    "az": {"sas_token": "sas_key", "anon": "skip_signature"},
}
"""Options as pandas and fsspec spell them."""
_READ_BY_OBSTORE = re.compile("AWS_|AZURE_|GOOGLE_|SERVICE_ACCOUNT|.*_PROXY$")
_CREDENTIAL = re.compile(
    r"(?!.*(sse_|encryption))(.*_)?(key|key_id|secret|token|token_file|credentials|credentials_.*_uri"
    r"|credential_provider|service_account|service_account_path|use_azure_cli|skip_signature)"
)
"""The options, and in lower case the variables, that say who is asking. obstore has several spellings for each."""
_GOES_WITH_CREDENTIALS = re.compile(r".*(_sse_|encryption|credential_type).*")
_OUTRANK_ENDPOINT = "AWS_ENDPOINT_URL_S3", "AZURE_STORAGE_USE_EMULATOR"
TOO_MANY_FILES = -2
_PAGE, _LISTED_AT_ONCE = 1000, 100_000
_LISTING_RETRIES = {
    "max_retries": 3,
    "backoff": {"init_backoff": timedelta(seconds=0.02), "max_backoff": timedelta(seconds=1), "base": 4},
    "retry_timeout": timedelta(minutes=3),
}
"""Only the library can ask again for one page of a listing. All other retries are left to the caller."""

About = tuple[int, str, float]
"""An object's size, ETag and time of change."""

_used_in: list[int] = []
"""The process in which obstore has started its threads."""
_relays: dict[int, tuple[str, subprocess.Popen]] = {}
_connections: dict[int, list[Connection]] = {}
_stores: dict[tuple[int, str, bool], Any] = {}
_locks: dict[int, threading.Lock] = {}


class ObstoreClient:
    """Any failure is an `OSError`, whose `errno` is the HTTP status, 0 with no answer, -1 for wrong options, or
    `TOO_MANY_FILES`."""

    def __init__(self, scheme: str, login: str, host: str, query: str, options: dict[str, Any]) -> None:
        # Clients with the same settings share their connections, or a module for each fold would use up the files.
        settings = scheme, login, host, query, options
        environment = sorted(item for item in os.environ.items() if _READ_BY_OBSTORE.match(item[0].upper()))
        self._spec = hashlib.sha256(repr((settings, environment)).encode()).hexdigest(), *settings

    def __del__(self) -> None:
        for lists in False, True:
            _stores.pop((os.getpid(), self._spec[0], lists), None)

    def about(self, key: str) -> About:
        """Ask for an object's size and version."""
        return self._call("about", key)

    def read(self, key: str, span: tuple[int, int] | None) -> tuple[bytes, About]:
        """Return a range of an object, or all of it."""
        return self._call("read", key, span)

    def children(self, key: str) -> tuple[list[str], list[tuple[str, About]]]:
        """Return the keys of the folders and of the objects in a folder."""
        return self._call("children", key)

    def page(self, key: str, after: str | None) -> tuple[list[tuple[str, About]], bool]:
        """Return the next objects at any depth in a folder, and whether more may follow."""
        return self._call("page", key, after)

    def _call(self, *request: Any) -> Any:
        if not _used_in:
            _used_in.append(os.getpid())
        if _used_in[0] == os.getpid():
            return _answer(self._spec, *request)
        idle = _connections.setdefault(os.getpid(), [])
        try:
            connection = idle.pop()
        except IndexError:
            connection = Client(_relay(), "AF_UNIX")
        connection.send((self._spec, *request))
        answer = connection.recv()
        idle.append(connection)
        if isinstance(answer, OSError):
            raise answer
        return answer


def _answer(spec: tuple[Any, ...], request: str, key: str, *arguments: Any) -> Any:
    try:
        if (store := _stores.get(name := (os.getpid(), spec[0], request in ("children", "page")))) is None:
            with _locks.setdefault(os.getpid(), threading.Lock()):
                store = _stores[name] = _stores.get(name) or _connect(name[2], *spec[1:])
    except Exception as error:
        raise OSError(-1 if _can_open_files() else TOO_MANY_FILES, _cause(error)) from None
    try:
        return _REQUESTS[request](store, key, *arguments)
    except (KeyboardInterrupt, SystemExit):
        raise
    except BaseException as error:  # A panic in obstore is no `Exception`.
        if type(error).__name__ == "PanicException":
            raise OSError(-1, "the endpoint or a credential, perhaps in the environment, is malformed") from None
        known = {"NotSupportedError": 200, "FileNotFoundError": 404, "InvalidPathError": -1, "ValueError": -1}
        status = re.search(r"status code: (\d{3})", str(error))
        raise OSError(int(status[1]) if status else known.get(type(error).__name__, 0), _cause(error)) from None


def _can_open_files() -> bool:
    try:
        os.close(os.open(os.devnull, os.O_RDONLY))
    except OSError:
        return False
    return True


def _cause(error: BaseException) -> str:
    """Shorten obstore's message to the store's own words. The rest names the URL, with its secrets."""
    said, _, detail = str(error).partition("\n\nDebug source")
    if status := re.search(r"status code: (\d{3}[^:]*)", said):
        return ", ".join([status[1], *re.findall(r"<(?:Code|Region)>([\w-]+)<", said)])
    if "169.254.169.254" in said or "metadata.google.internal" in said:
        return "no credentials were found"
    deeper = re.findall(r'message: "([^"]*)"|kind: (Timeout)|(InvalidCertificate\(\s*\w+)|"(dns error)"', detail)
    return " ".join("".join(deeper[-1]).split()) if deeper else said.rpartition(" - ")[2].partition("\n")[0]


def _connect(lists: bool, scheme: str, login: str, host: str, query: str, given: dict[str, Any]) -> Any:
    from obstore import store

    options, retries = dict(given), _LISTING_RETRIES if lists else {"max_retries": 0}
    client = {"allow_http": True, "pool_idle_timeout": "10s", **options.pop("client_options", {})}
    # obstore's `timeout` would drop a request whose bytes still flow. Ours is a limit on silence.
    client = {"read_timeout": client.get("timeout", "30s"), **client, "timeout": "1year"}
    shared = {"client_options": client, "retry_config": options.pop("retry_config", retries)}
    if scheme.startswith("http"):  # The other options may be meant for a bucket of the same DataModule.
        headers = {"Authorization": f"Basic {base64.b64encode(unquote(login).encode()).decode()}"} if login else {}
        client["default_headers"] = headers | options.get("headers", {}) | client.get("default_headers", {})
        return store.HTTPStore(f"{scheme}://{host}/?{query}" if query else f"{scheme}://{host}/", **shared)
    scheme = {"s3a": "s3", "gcs": "gs"}.get(scheme, scheme)
    options |= {**options.pop("client_kwargs", {}), **options.pop("config", {})}
    if options.get("token") == "anon":
        options |= {"token": None, "anon": True}
    names = _FSSPEC_NAMES.get(scheme, _FSSPEC_NAMES["az"])
    options = {names.get(name, name): value for name, value in options.items() if value is not None}
    if login and scheme == "s3":
        options["access_key_id"], options["secret_access_key"] = map(unquote, login.split(":", 1))
    if query and scheme not in ("s3", "gs"):
        options["sas_key"] = query
    options.pop("headers", None)
    if "allow_http" in options:
        client["allow_http"] = options.pop("allow_http")
    with _hidden(_overruled(scheme, options)):
        return store.from_url(f"{scheme}://{host}", **shared, **options)


def _overruled(scheme: str, options: dict[str, Any]) -> list[str]:
    """Name the environment's variables that must not be mixed with these options.

    obstore reads the environment first and then the options, one setting at a time. It would send one account's session
    token with another's keys, or prefer a key from the environment to a given signature.
    """
    given = [name.lower() for name, value in options.items() if str(value).lower() != "false"]
    credentials = {name.removeprefix("aws_") for name in given if _CREDENTIAL.fullmatch(name)}
    keys = {"access_key_id", "secret_access_key"}
    if scheme == "s3" and credentials & {*keys, "token", "session_token"} and not keys <= credentials:
        raise ValueError("give both `key` and `secret`, since the environment's are never mixed with given ones")
    names = [*_OUTRANK_ENDPOINT] if any(name.endswith(("endpoint", "endpoint_url")) for name in given) else []
    for name in filter(_READ_BY_OBSTORE.match, os.environ):
        if credentials and (_CREDENTIAL.fullmatch(name.lower()) or _GOES_WITH_CREDENTIALS.match(name.lower())):
            names.append(name)
    return names


@contextmanager
def _hidden(names: list[str]) -> Iterator[None]:
    """Hide variables from native code. obstore cannot be told to pass them over. `os.environ` stays as it is."""
    values = {name: os.environ[name] for name in names if name in os.environ}
    try:
        for name in values:
            os.unsetenv(name)
        yield
    finally:
        for name, value in values.items():
            os.putenv(name, value)


def _about_of(meta: dict[str, Any]) -> About:
    return meta["size"], meta["e_tag"] or "", meta["last_modified"].timestamp()


def _about(store: Any, key: str) -> About:
    try:
        return _about_of(store.head(key))
    except Exception as error:
        if not re.search(r"status code: (40[0135]|501)", str(error)):
            raise
    return _read(store, key, (0, 1))[1]  # A signed URL allows only GET, which also says why it is refused.


def _read(store: Any, key: str, span: tuple[int, int] | None) -> tuple[bytes, About]:
    answer = store.get(key, options={"range": span} if span else None)
    about = _about_of(answer.meta)
    return answer.bytes().to_bytes(), about


def _children(store: Any, key: str) -> tuple[list[str], list[tuple[str, About]]]:
    found = store.list_with_delimiter(key or None)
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


def _relay() -> str:
    """Return the socket of this process's relay, which ends when the process does."""
    with _locks.setdefault(os.getpid(), threading.Lock()):
        if os.getpid() not in _relays:
            environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
            pipes: Any = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
            relay = subprocess.Popen([sys.executable, __file__], env=environment, start_new_session=True, **pipes)
            assert relay.stdout
            _relays[os.getpid()] = relay.stdout.readline().decode().strip(), relay
    return _relays[os.getpid()][0]


def _serve() -> None:
    def answer(connection: Connection) -> None:
        while True:
            try:
                request = connection.recv()
                try:
                    reply = _answer(*request)
                except OSError as error:
                    reply = error
                connection.send(reply)
            except (EOFError, OSError):
                return

    def accept() -> None:
        while True:
            threading.Thread(target=answer, args=[listener.accept()], daemon=True).start()

    with tempfile.TemporaryDirectory() as folder:  # Only this user can enter it.
        listener = Listener(os.path.join(folder, "relay"), "AF_UNIX", backlog=1024)
        threading.Thread(target=accept, daemon=True).start()
        print(listener.address, flush=True)
        sys.stdin.read()
    os._exit(0)


if __name__ == "__main__":
    _serve()
