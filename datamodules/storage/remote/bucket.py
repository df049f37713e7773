"""A bucket or a web server as a store. It retries what may pass, and checks each answer's version and length."""

import hashlib
import os
import random
import re
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar, cast

from datamodules.errors import DataModuleError, OptionError, StoreError
from datamodules.extras import optional
from datamodules.storage.catalogue import Catalogue
from datamodules.storage.reads import pause, side_by_side
from datamodules.storage.remote.fsspec_client import FsspecClient
from datamodules.storage.remote.obstore_client import SCHEMES, TOO_MANY_FILES, About, ObstoreClient
from datamodules.storage.sealed import require_secrets
from datamodules.storage.urls import WEB, Url, parse_url, redacted
from datamodules.storage.virtual import PIECE, IgnoredRangeError, Status, Store, VirtualPath

PAUSES = (0.05, 0.1, 0.2, 0.4, 0.8, 1.6, 3.2, 6.4, 12.8, 20.0, 20.0)
"""The most seconds before each further attempt. A pause is drawn from its upper half, so that ranks drift apart."""
_FIRST_CONTACT = 6
"""So many pauses only, while the store has never answered: its address is probably wrong."""
_PASSING = 0, 408, 425, 429, 500, 502, 503, 504, 507, 509, *range(520, 530)
_ENDPOINTS = "endpoint", "endpoint_url", "aws_endpoint", "aws_endpoint_url"
_ZARR = ".zarr"
"""The only kind of folder that can be known on a web server, by the files that it must hold."""
_jitter = random.SystemRandom()  # It leaves the global generator alone.

Answer = TypeVar("Answer")


class Bucket(Store):
    """All objects under one URL's root. That and `options`, the user's `storage_options`, must be sealed."""

    def __init__(self, root: str, options: Mapping[str, Any], cache_root: Path) -> None:
        self._root, self._options = root, options
        url = self._url
        super().__init__(url.root, cache_root)
        self.can_list, self._has_answered, self._has_query = url.scheme not in WEB, False, bool(url.query)
        self.is_signed, self._has_warned = self._has_query and not self.can_list, False
        _ = self._client  # Refuses wrong options now.
        self._files: dict[str, Status | None] = {}
        self._folders: dict[str, tuple[list[str], list[str]]] = {}
        self._trees: dict[str, Catalogue] = {}

    def __getstate__(self) -> dict[str, Any]:
        """Leave out the client, whose secrets are not sealed."""
        return {name: value for name, value in vars(self).items() if name != "_client"}

    @property
    def _url(self) -> Url:
        return cast(Url, parse_url(self._root))

    @cached_property
    def _client(self) -> ObstoreClient | FsspecClient:
        url, options = self._url, dict(self._options)
        require_secrets(url, options)
        _check_url(url)
        if url.scheme not in SCHEMES:
            return FsspecClient(url, options)
        optional("obstore", "remote")
        _check_texts(options)
        return ObstoreClient(url.scheme, url.login, url.host, url.query, options)

    def status(self, key: str) -> Status | None:
        if key in self._files or not key or (not self.can_list and key.endswith(_ZARR)):
            return self._files.get(key)
        if tree := self._tree_of(key.rpartition("/")[0]):
            return Status(*row) if (row := tree.find(key)) else None
        if key.rpartition("/")[0] not in self._folders:
            about = self._asked(key, "read", lambda: self._client.about(key))
            self._files.setdefault(key, about and self._status_of(about))
        return self._files.get(key)

    def has_changed(self, key: str) -> bool:
        with suppress(StoreError):  # A signature may have expired since.
            about = self._asked(key, "read", lambda: self._client.about(key))
            return about is not None and self._status_of(about) != self.status(key)
        return False

    def is_folder(self, key: str) -> bool:
        if tree := self._tree_of(key):
            return tree.has_folder(key)
        if not self.can_list:
            return key.endswith(_ZARR) and any(self.status(f"{key}/{name}") for name in ("zarr.json", ".zgroup"))
        parent, _, name = key.rpartition("/")
        if key and parent in self._folders:
            return name in self._folders[parent][0]
        return not ((known := self._files.get(key)) and known.st_size) and super().is_folder(key)

    def children(self, key: str) -> tuple[list[str], list[str]]:
        if tree := self._tree_of(key):
            folders, names = tree.children(key)
            return folders, sorted(set(names).difference(folders))
        if key not in self._folders:
            self._require_listing(key)
            found, files = self._asked(key, "list", lambda: self._client.children(key)) or ([], [])
            for file, about in files:
                self._files.setdefault(file, self._status_of(about))
            folders = sorted(folder.rpartition("/")[2] for folder in found)
            names = sorted({file.rpartition("/")[2] for file, _ in files if file != key}.difference(folders))
            self._folders[key] = folders, names
        return self._folders[key]

    def below(self, key: str) -> Iterator[str]:
        if not (tree := self._tree_of(key)):
            self._require_listing(key)
            tree = self._trees[key] = Catalogue.of(self._listed(key), 2)
        return tree.below(key)

    def look_up(self, key: str, names: Iterable[str]) -> None:
        if not self._tree_of(key):
            top = VirtualPath(self, key)
            asked = {name.rpartition("/")[0] for name in names} if self.can_list else set(names)
            ask: Callable[[str], object] = self.children if self.can_list else self.status
            list(side_by_side(ask, [(top / name).key for name in asked]))

    def read(self, key: str, start: int, stop: int) -> bytes:
        known = self.status(key)
        assert known is not None
        if stop - start > 2 * PIECE:
            try:
                return b"".join(self.read(key, at, min(at + PIECE, stop)) for at in range(start, stop, PIECE))
            except IgnoredRangeError:
                if stop - start < known.st_size:
                    raise

        def attempt() -> bytes:
            content, about = self._client.read(key, None if stop - start == known.st_size else (start, stop))
            if self._status_of(about) != known:
                raise OSError(412, "it has another ETag or size")
            if len(content) != stop - start:
                raise OSError(200 if len(content) == known.st_size else 0, "the answer was cut short")
            return content

        if (content := self._asked(key, "read", attempt)) is None:
            raise StoreError(f"Cannot read {self.name}/{key}: it has been removed since it was opened (404).")
        return content

    def _listed(self, key: str) -> Iterator[tuple[str, int, int]]:
        """It comes in parts, so that a fault does not start a long listing again."""
        after, more = None, True
        while more:
            page, more = self._asked(key, "list", lambda at=after: self._client.page(key, at)) or ([], False)  # type: ignore[misc]
            for after, about in page:
                yield after, *self._status_of(about)[:2]

    def _tree_of(self, folder: str) -> Catalogue | None:
        trees = list(self._trees.items())
        return next((tree for top, tree in trees if not top or f"{folder}/".startswith(f"{top}/")), None)

    def _require_listing(self, key: str) -> None:
        if not self.can_list:
            raise StoreError(
                f"Cannot list {self.name}/{key}: a web server does not list its files. Name them in a list or with a "
                "range such as {000..127}, or put a folder of images in a zip or tar file."
            )

    def _status_of(self, about: About) -> Status:
        size, tag, changed = about
        if not (tag or changed or self._has_warned):
            self._has_warned = True
            unseen = "so a file that is replaced during the run may not be noticed, and what is cached is not reused"
            warnings.warn(f"{self.name} gives neither an ETag nor a time of change, {unseen}.", stacklevel=2)
        # With no version to go by, no copy of an earlier run can be trusted. A query may name the object.
        version = tag.removeprefix("W/").strip('"') or str((not self._has_query and changed) or self.token)
        return Status(size, int.from_bytes(hashlib.blake2b(version.encode(), digest_size=7).digest(), "little"))

    def _asked(self, key: str, verb: str, attempt: Callable[[], Answer]) -> Answer | None:
        """Return the answer to a request, or None if there is no such object."""
        attempts = 0
        while True:
            try:
                answer, self._has_answered = attempt(), True
                return answer
            except DataModuleError:
                raise
            except OSError as error:
                status, cause = error.errno or 0, str(error.strerror or error)
            attempts, self._has_answered = attempts + 1, self._has_answered or status > 0
            if status == 404 and "NoSuchBucket" not in cause:
                return None
            pauses = PAUSES if self._has_answered else PAUSES[:_FIRST_CONTACT]
            if status not in _PASSING or attempts > len(pauses) or "no credentials" in cause:
                break
            if not pause(pauses[attempts - 1] * _jitter.uniform(0.5, 1)):
                break
        for secret in filter(None, [self._url.login, self._url.query, *_secrets_in(self._options)]):
            cause = cause.replace(secret, "...")
        url, cause = f"{self.name}/{key}".rstrip("/"), redacted(cause).rstrip(".")
        if status in (401, 403) and self._url.login:
            raise StoreError(
                f"Cannot {verb} {url}: access is denied ({cause}) to the login in the URL. Check its name and "
                "password, in which a sign such as % is written as %25."
            )
        raise _error(url, verb, status, cause, attempts)


def _error(url: str, verb: str, status: int, cause: str, attempts: int) -> DataModuleError:
    if status == 200:
        return IgnoredRangeError(
            f"Cannot read {url}: the server ignores Range requests, and the file is read in parts. Serve it from one "
            "that follows them, such as nginx or a bucket, or download it."
        )
    if status in (412, 416):
        return StoreError(
            f"{url} has changed since it was opened ({cause}). Leave objects as they are during a run, and make a new "
            "DataModule to read the new ones."
        )
    if status == TOO_MANY_FILES:
        return StoreError(f"Cannot {verb} {url}: this process has too many open files. Raise that with `ulimit -n`.")
    if status == -1:
        return OptionError(f"Cannot {verb} {url}: {cause}. Check the URL and `storage_options`.")
    if status in (401, 403) or "no credentials" in cause:
        return StoreError(
            f"Cannot {verb} {url}: access is denied ({cause}). Check the credentials in the environment or in "
            "`storage_options`, or set `anon: true` there for a public bucket. A checkpoint or saved config holds "
            "none, and no URL's signature."
        )
    tried = f", in {attempts} attempts" if attempts > 1 else ""
    return StoreError(f"Cannot {verb} {url}: {cause}{tried}. Check the URL, and the endpoint and region of the store.")


def _check_url(url: Url) -> None:
    """Refuse a login or query that the store's client would drop, to use the environment's credentials instead."""
    takes_login = url.scheme in ("s3", "s3a", *WEB) or url.scheme not in (*SCHEMES, "hf")
    if url.login and not takes_login:
        raise OptionError(f"A URL in {url.root} cannot hold a login. Give the credentials in `storage_options`.")
    if url.query and url.scheme in ("s3", "s3a", "gs", "gcs"):
        raise OptionError(f"A URL in {url.root} cannot hold a query. Give a signed URL as it came, with https://.")


def _check_texts(options: Mapping[str, Any]) -> None:
    """Name the settings on which obstore would panic, or fail without a name. Their values may be secret."""
    for name, value in options.items():
        fault = None
        if isinstance(value, Mapping) and name != "retry_config":
            _check_texts(value)
        elif type(value) in (int, float):
            fault = 'must be text in quotes, such as "60s" for a time'
        elif isinstance(value, str) and name in _ENDPOINTS and not re.fullmatch(r"https?://\S+", value):
            fault = "must start with http:// or https://, and hold no space"
        elif isinstance(value, str) and value != value.strip() and not value.lstrip().startswith("{"):
            fault = "starts or ends with a space or a line break"
        if fault:
            raise OptionError(f"`{name}` in `storage_options` {fault}.")


def _secrets_in(options: Mapping[str, Any]) -> Iterator[str]:
    for name, value in options.items():
        if isinstance(value, Mapping):
            yield from _secrets_in(value)
        elif isinstance(value, str | os.PathLike) and len(str(value)) > 5 and "region" not in str(name):
            yield str(value)
