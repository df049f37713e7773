"""Make single requests through fsspec, for the schemes that obstore lacks."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from typing import Any

from datamodules.errors import MissingExtraError, OptionError
from datamodules.storage.remote.obstore_client import About
from datamodules.storage.remote.patience import BusyError
from datamodules.storage.remote.web_client import pause_asked
from datamodules.storage.urls import Url
from datamodules.storage.virtual import PIECE

_TAGS = "ETag", "etag", "blob_id", "md5Hash", "checksum", "mtime", "LastModified", "last_modified", "modify", "created"
_SECONDS_BETWEEN_CHECKS = 1.0


class FsspecClient:
    """Has the methods and the errors of `ObstoreClient`."""

    def __init__(self, url: Url, options: dict[str, Any]) -> None:
        is_public = url.scheme == "hf" and options.get("anon")  # The Hub's client knows no `anon`.
        self._url, self._options = url, options | {"token": False} if is_public else options
        self._checked: dict[str, tuple[float, About]] = {}
        self._system()

    def about(self, key: str) -> About:
        system, path = self._system(), self._path(key)
        with _as_status():
            system.invalidate_cache(path)
            if (info := system.info(path))["type"] == "directory":
                raise FileNotFoundError
        return _about_of(info)

    def read(self, key: str, span: tuple[int, int] | None) -> tuple[bytes, About]:
        """fsspec does not say which version it has read, so that is asked for afterwards."""
        from fsspec import AbstractFileSystem

        with _as_status():
            start, end = span or (None, None)
            system = self._system()
            # This method opens the file, which then reads 5 MiB ahead unless it is told not to.
            exact = {"cache_type": "none"} if type(system).cat_file is AbstractFileSystem.cat_file else {}
            content = system.cat_file(self._path(key), start=start, end=end, **exact)
        now, checked = time.monotonic(), self._checked.get(key)
        # What may be a piece of a copy in the cache is always checked.
        if (
            checked is None
            or now > checked[0] + _SECONDS_BETWEEN_CHECKS
            or end in (None, checked[1][0])
            or len(content) >= PIECE
        ):
            checked = now, self.about(key)
            self._checked = dict(list(self._checked.items())[-255:]) | {key: checked}
        return content, checked[1]

    def children(self, key: str) -> tuple[list[str], list[tuple[str, About]]]:
        with _as_status():
            found = self._system().ls(self._path(key), detail=True)
        named = {self._key(info["name"], key): info for info in found}
        folders = [name for name, info in named.items() if info["type"] == "directory" and name != key]
        files = [(name, _about_of(info)) for name, info in named.items() if info["type"] != "directory" and name != key]
        return folders, files

    def page(self, key: str, after: str | None) -> tuple[list[tuple[str, About]], bool]:
        with _as_status():
            found = self._system().find(self._path(key), detail=True)
        return [(self._key(name, key), _about_of(info)) for name, info in found.items()], False

    def _system(self) -> Any:
        """fsspec keeps one for each process."""
        from fsspec.core import url_to_fs

        url = self._url
        try:
            place = f"{url.login}@{url.host}" if url.login else url.host
            return url_to_fs(f"{url.scheme}://{place}", **self._options)[0]
        except ImportError as error:
            raise MissingExtraError(f"Cannot read {url.root}: {error}.") from None
        except (ValueError, TypeError) as error:
            raise OptionError(f"Cannot read {url.root}: {error}. Check the scheme and `storage_options`.") from None

    def _path(self, key: str) -> str:
        return self._system()._strip_protocol(f"{self._url.root}/{key}")

    def _key(self, name: str, folder: str) -> str:
        rest = name.strip("/").removeprefix(self._path(folder).strip("/"))
        return f"{folder}/{rest.strip('/')}".strip("/")


def _about_of(info: dict[str, Any]) -> About:
    """Some file systems give a time as a date in one answer, and as a number in another."""
    version = next((info[tag] for tag in _TAGS if info.get(tag)), "")
    return int(info["size"]), str(version.timestamp() if isinstance(version, datetime) else version), 0


@contextmanager
def _as_status() -> Iterator[None]:
    try:
        yield
    except (MissingExtraError, OptionError):
        raise
    except Exception as error:
        response = getattr(error, "response", error)
        status = getattr(response, "status_code", None) or getattr(error, "status", None)
        if not isinstance(status, int):
            absent = isinstance(error, FileNotFoundError | NotADirectoryError)
            refused = -1 if isinstance(error, ValueError | NotImplementedError) else 0
            status = 404 if absent else 403 if isinstance(error, PermissionError) else refused
        cause = str(error).partition("\n")[0] or type(error).__name__
        if seconds := pause_asked(status, getattr(response, "headers", None) or {}):
            raise BusyError(status, cause, seconds) from None
        raise OSError(status, cause) from None
