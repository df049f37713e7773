"""A bucket as a store. It retries what may pass, and checks each answer's version and length."""

import hashlib
import os
import re
import time
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from itertools import count
from pathlib import Path
from typing import Any, TypeVar, cast

from datamodules.errors import DataModuleError, OptionError, StoreError
from datamodules.extras import optional
from datamodules.storage.catalogue import Catalogue
from datamodules.storage.reads import IN_FLIGHT, interruptibly, side_by_side
from datamodules.storage.remote.fsspec_client import FsspecClient
from datamodules.storage.remote.obstore_client import SCHEMES, TOO_MANY_FILES, About, ObstoreClient
from datamodules.storage.remote.obstore_requests import is_odd
from datamodules.storage.remote.odd_keys import files_of
from datamodules.storage.remote.patience import BusyError, Patience, spelled_time
from datamodules.storage.remote.web_client import pause_asked_by
from datamodules.storage.sealed import require_secrets
from datamodules.storage.urls import WEB, Url, parse_url, redacted
from datamodules.storage.virtual import PIECE, ForbiddenError, IgnoredRangeError, Status, Store, VirtualPath

PAUSES = (0.05, 0.1, 0.2, 0.4, 0.8, 1.6, 3.2, 6.4, 10.0)
"""The most seconds before each further attempt. The last holds from then on."""
_PASSING = 0, 408, 425, 429, 500, 502, 503, 504, 507, 509, *range(520, 530)
_PLAIN_DENIAL = re.compile("AccessKeyId|InvalidToken|Signature|AuthenticationFailed|Skewed|ObjectState|s3:Get|kms:")
"""With these words, 403 is about the credentials or the object, and cannot stand for an absent key."""
_SHOWN = re.compile("region|profile")
_ZARR, _ZARR_FILES = ".zarr", ("zarr.json", ".zgroup")
"""The only kind of folder that can be known without a listing, by the files that it must hold."""

Answer = TypeVar("Answer")


class Bucket(Store):
    """All objects under one URL's root. That and `options`, the user's `storage_options`, must be sealed."""

    def __init__(self, root: str, options: Mapping[str, Any], cache_root: Path, patience: Patience) -> None:
        self._root, self._options, self._patience = root, options, patience
        url = self._url
        super().__init__(url.root, cache_root)
        self._has_query, self._has_warned = bool(url.query), False
        _ = self._client  # Refuses wrong options now.
        self._files: dict[str, Status | None] = {}
        self._folders: dict[str, tuple[list[str], list[str]]] = {}
        self._trees: dict[str, Catalogue] = {}
        self._readable: dict[str, str] = {}
        """One file of each folder that could be asked about."""
        self._forbids_absent: dict[str, bool] = {}
        self._unlisted: dict[str, str] = {}
        """The folders whose listing was denied, with the error's message."""
        self._keys: dict[str, str] = {}
        """The stored key of each file whose path differs from it."""

    def __getstate__(self) -> dict[str, Any]:
        """Leave out the client, whose secrets are not sealed."""
        return {name: value for name, value in vars(self).items() if name != "_client"}

    @property
    def _url(self) -> Url:
        return cast(Url, parse_url(self._root))

    @cached_property
    def _client(self) -> Any:
        url = self._url
        require_secrets(url, self._options)
        _check_url(url)
        return self._connect(url, {name: value for name, value in self._options.items() if name != "max_wait"})

    def _connect(self, url: Url, options: dict[str, Any]) -> Any:
        if url.scheme not in SCHEMES:
            return FsspecClient(url, options)
        optional("obstore", "remote")
        return ObstoreClient(url.scheme, url.login, url.host, url.query, options)

    def status(self, key: str) -> Status | None:
        if key in self._files or not key or (not self.can_list and key.endswith(_ZARR)):
            return self._files.get(key)
        if tree := self._tree_of(folder := key.rpartition("/")[0]):
            return Status(*row) if (row := tree.find(key)) else None
        if folder not in self._folders:
            try:
                about = self._about(key)
            except ForbiddenError as error:
                if self.lists(folder):  # A right to list that is limited to some prefixes still gives 403 for a key.
                    return self.status(key)
                if not (key.endswith(_ZARR) or self._is_absent_if_forbidden(folder)):
                    raise
                if "s3:ListBucket" not in str(error):  # Amazon names that right only if the key is absent.
                    self.perhaps_denied[key] = None
                about = None
            if about:
                self._readable.setdefault(folder, key)
            self._files.setdefault(key, about and self._status_of(about))
        return self._files.get(key)

    def has_changed(self, key: str) -> bool:
        with suppress(StoreError):  # A signature may have expired since.
            about = self._about(key)
            return about is not None and self._status_of(about) != self.status(key)
        return False

    def is_folder(self, key: str) -> bool:
        if tree := self._tree_of(key):
            return tree.has_folder(key)
        parent, _, name = key.rpartition("/")
        if key and parent in self._folders:
            return name in self._folders[parent][0]
        if (known := self._files.get(key)) and known.st_size:
            return False
        if self.lists(key):
            return any(self.children(key))
        if key.endswith(_ZARR):
            self.look_up(key, _ZARR_FILES)
            return any(self.status(f"{key}/{name}") for name in _ZARR_FILES)
        if self.can_list and not self._readable_near(parent):
            raise ForbiddenError(self._unlisted[key])
        if self.can_list and not known:
            self.perhaps_denied[key] = None
        return False

    def lists(self, key: str) -> bool:
        if self.can_list and not (key in self._unlisted or self._tree_of(key)):
            try:
                self.children(key)
            except ForbiddenError as error:
                self._unlisted[key] = str(error)
        return self.can_list and key not in self._unlisted

    def children(self, key: str) -> tuple[list[str], list[str]]:
        if tree := self._tree_of(key):
            folders, names = tree.children(key)
            return folders, sorted(set(names).difference(folders))
        if key not in self._folders:
            found, files = self._children(key)
            if any(map(is_odd, found)) or any(is_odd(file) for file, _ in files):
                self.below(key)  # What lies under `//` or `/./` belongs to this folder and to those in it.
                return self.children(key)
            for file, about in files:
                self._files.setdefault(file, self._status_of(about))
            folders = sorted(folder.rpartition("/")[2] for folder in found)
            names = sorted({file.rpartition("/")[2] for file, _ in files if file != key}.difference(folders))
            self._folders[key] = folders, names
        return self._folders[key]

    def below(self, key: str) -> Iterator[str]:
        if not (tree := self._tree_of(key)):
            rows = ((file, *self._status_of(about)[:2]) for file, about in self._listed(key))
            tree, keys = files_of(rows, self.name, key)
            self._keys.update(keys)
            self._trees[key] = tree
        return tree.below(key)

    def look_up(self, key: str, names: Iterable[str]) -> None:
        def ask(name: str) -> None:
            with suppress(ForbiddenError):  # What 403 means here may be known only once another file is served.
                self.status((top / name).key)

        if not self._tree_of(key):
            top, names = VirtualPath(self, key), list(names) if isinstance(names, Iterator) else names
            folders = list({name.rpartition("/")[0] for name in names})
            listed = side_by_side(self.lists, [(top / folder).key for folder in folders], IN_FLIGHT * self.can_list)
            if unlisted := {folder for folder, is_listed in zip(folders, listed, strict=True) if not is_listed}:
                list(side_by_side(ask, list({name for name in names if name.rpartition("/")[0] in unlisted})))

    def read(self, key: str, start: int, stop: int) -> bytes:
        return bytes(self._range(key, start, stop))

    def view(self, key: str, start: int, stop: int) -> bytes | memoryview:
        return self._range(key, start, stop)

    def _range(self, key: str, start: int, stop: int) -> bytes | memoryview:
        known = self.status(key)
        assert known is not None
        if stop - start > 2 * PIECE:
            try:
                pieces = range(start, stop, PIECE)
                return b"".join(self.read_to_copy(key, at, min(at + PIECE, stop)) for at in pieces)
            except IgnoredRangeError:
                if stop - start < known.st_size:
                    raise

        def attempt() -> bytes | memoryview:
            content, status = self._content(key, None if stop - start == known.st_size else (start, stop))
            if status != known:
                raise OSError(412, "it has another ETag or size")
            if len(content) != stop - start:
                raise OSError(200 if len(content) == known.st_size else 0, "the answer was cut short")
            return content

        if (content := self._asked(key, "read", attempt)) is None:
            raise StoreError(f"Cannot read {self.name}/{key}: it has been removed since it was opened (404).")
        return content

    def _about(self, key: str) -> About | None:
        return self._asked(key, "read", lambda: self._client.about(self._keys.get(key, key)))

    def _content(self, key: str, span: tuple[int, int] | None) -> tuple[bytes | memoryview, Status]:
        """Make one attempt."""
        content, about = self._client.read(self._keys.get(key, key), span)
        return content, self._status_of(about)

    def _children(self, key: str) -> tuple[list[str], list[tuple[str, About]]]:
        return self._asked(key, "list", lambda: self._client.children(key)) or ([], [])

    def _listed(self, key: str) -> Iterator[tuple[str, About]]:
        """It comes in parts, so that a fault does not start a long listing again."""
        after, more = None, True
        while more:
            page, more = self._asked(key, "list", lambda at=after: self._client.page(key, at)) or ([], False)  # type: ignore[misc]
            for after, about in page:
                yield after, about

    def _tree_of(self, folder: str) -> Catalogue | None:
        trees = list(self._trees.items())
        return next((tree for top, tree in trees if not top or f"{folder}/".startswith(f"{top}/")), None)

    def _is_absent_if_forbidden(self, folder: str) -> bool:
        """S3 answers 403 for an absent key to those who may not list, and so does a website in front of it.

        That is believed only where a made-up name gets 403 too, and a file in the folder or above it is served even
        now. So credentials that have expired never pass for absent files.
        """
        if self.is_signed or not (readable := self._readable_near(folder)):
            return False
        if folder not in self._forbids_absent:
            self._forbids_absent[folder] = self._is_forbidden(f"{folder}/absent-{self.token}".lstrip("/"))
        return self._forbids_absent[folder] and not self._is_forbidden(readable)

    def _readable_near(self, folder: str) -> str | None:
        while folder and folder not in self._readable:
            folder = folder.rpartition("/")[0]
        return self._readable.get(folder)

    def _is_forbidden(self, key: str) -> bool:
        try:
            self._about(key)
        except ForbiddenError:
            return True
        return False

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
        patience, since, is_native = self._patience, time.monotonic(), isinstance(self._client, ObstoreClient)
        url = f"{self.name}/{key}".rstrip("/")
        for attempts in count(1):
            if not patience.wait_turn():
                raise StoreError(f"{url} is no longer wanted.")
            try:
                answer = interruptibly(attempt) if is_native else attempt()
            except DataModuleError:
                raise
            except OSError as error:
                status, cause = error.errno or 0, self._without_secrets(str(error.strerror or error))
                asked = error.seconds if isinstance(error, BusyError) else self._pause_asked(error)
            else:
                patience.note_success(self.name)
                return answer
            # Credentials that have worked can be renewed, and a service that hands them out may be down for a while.
            lacks_credentials = "no credentials" in cause
            patience.has_answered |= status > 0 and not lacks_credentials
            if status == 404 and "NoSuchBucket" not in cause and not lacks_credentials:
                return None
            may_pass = status in _PASSING or asked or "RequestTimeout" in cause  # S3 gives that the status 400.
            if not (patience.has_served if lacks_credentials else may_pass):
                break
            since = time.monotonic() if attempts == 1 and patience.has_answered else since
            if not patience.wait(since, PAUSES[min(attempts, len(PAUSES)) - 1], asked, self.name, cause):
                if patience.has_answered:
                    raise _outage(url, verb, cause, time.monotonic() - since, asked)
                break
        if status in (401, 403) and self._url.login:
            raise (ForbiddenError if status == 403 else StoreError)(
                f"Cannot {verb} {url}: access is denied ({cause}) to the login in the URL. Check its name and "
                "password, in which a sign such as % is written as %25."
            )
        raise _error(url, verb, status, cause)

    def _pause_asked(self, error: OSError) -> float:
        """obstore shows no headers, but names the address. So one thread asks there again, to see `Retry-After`."""
        if error.errno not in (429, 503) or not parse_url(error.filename):
            return 0
        return self._patience.now_and_then(lambda: pause_asked_by(error.filename, self._options))

    def _without_secrets(self, cause: str) -> str:
        for secret in filter(None, [self._url.login, self._url.query, *_secrets_in(self._options)]):
            cause = cause.replace(secret, "...")
        return redacted(cause).rstrip(".")


def _outage(url: str, verb: str, cause: str, waited: float, asked: float) -> StoreError:
    end = f", and it asks for a pause of {spelled_time(asked)}" if asked else ""
    return StoreError(
        f"Cannot {verb} {url}: {cause}, after {spelled_time(waited)} of trying{end}. To wait longer for a store, "
        'set `max_wait` in `storage_options`, such as "1h".'
    )


def _error(url: str, verb: str, status: int, cause: str) -> DataModuleError:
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
        is_unclear = status == 403 and not _PLAIN_DENIAL.search(cause)
        unlisted = " Without the right to list, name the files in a list or a range." * (is_unclear and verb == "list")
        return (ForbiddenError if is_unclear else StoreError)(
            f"Cannot {verb} {url}: access is denied ({cause}). Check the credentials in the environment or in "
            "`storage_options`, or set `anon: true` there for a public bucket. A checkpoint or saved config holds "
            f"none, and no URL's signature.{unlisted}"
        )
    return StoreError(f"Cannot {verb} {url}: {cause}. Check the URL, and the endpoint and region of the store.")


def _check_url(url: Url) -> None:
    """Refuse a login or query that the store's client would drop, to use the environment's credentials instead."""
    takes_login = url.scheme in ("s3", "s3a", *WEB) or url.scheme not in (*SCHEMES, "hf")
    if url.login and not takes_login:
        raise OptionError(f"A URL in {url.root} cannot hold a login. Give the credentials in `storage_options`.")
    if url.query and url.scheme in ("s3", "s3a", "gs", "gcs"):
        raise OptionError(f"A URL in {url.root} cannot hold a query. Give a signed URL as it came, with https://.")


def _secrets_in(options: Mapping[str, Any]) -> Iterator[str]:
    for name, value in options.items():
        if isinstance(value, Mapping):
            yield from _secrets_in(value)
        elif isinstance(value, str | os.PathLike) and len(str(value)) > 5 and not _SHOWN.search(str(name)):
            yield str(value)
