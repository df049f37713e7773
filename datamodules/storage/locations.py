"""Turn the paths and URLs that a user gives into paths to read."""

import os
import re
import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, cast

from datamodules.errors import MissingDataError, OptionError, StoreError
from datamodules.storage.archives import as_folder
from datamodules.storage.remote.patience import Patience
from datamodules.storage.scheme_options import options_for, schemes_in
from datamodules.storage.sealed import require_secrets, sealed_options, sealed_urls
from datamodules.storage.urls import WEB, Url, WebSpelling, parse_url
from datamodules.storage.virtual import Store, VirtualPath


class Locations:
    """One DataModule's stores. Each is asked about a file only once, so the module sees one version of its data.

    The URLs in `named`, its other options, say which kinds of store `options` may be meant for.
    """

    def __init__(self, options: Mapping[str, Any] | None, cache_root: Path, named: Iterable[Any] = ()) -> None:
        self._schemes = {scheme for value in named for scheme in schemes_in(value)} if options else set()
        self._options, self._cache_root = sealed_options(options) or {}, cache_root
        self._stores: dict[tuple[str, str], Store] = {}
        self._patience: dict[str, Patience] = {}
        self._options_of: dict[str, Mapping[str, Any]] = {}
        self._folders: dict[Path, Path] = {}

    def path(self, given: str | Path) -> Path:
        """Return a `Path`, or for a URL a `VirtualPath`, which stands in for one."""
        if isinstance(given, VirtualPath):
            return cast(Path, given)
        if (url := parse_url(given)) is None or os.path.lexists(given):
            return Path(given).expanduser()
        if url.scheme == "file":
            return Path(f"{url.host}/{url.key}").expanduser()
        if re.search(r"::\w+://", f"{url.login} {url.key}"):
            raise OptionError(
                f"{url.root} starts a chain of URLs. Give the last one alone: archives are read in place."
            )
        require_secrets(url, self._options)
        spelled = WebSpelling.unusual(url.key) if url.scheme in WEB else ""
        if (url.signed_root, spelled) not in self._stores:
            root = sealed_urls(url.signed_root)
            self._stores[root, spelled] = self._new_store(url, root, spelled)
        # A key is the file's own name, as a table would spell it. Only a web address is written with escapes.
        key = WebSpelling.key_of(url.key) if url.scheme in WEB else url.key
        return cast(Path, VirtualPath(self._stores[url.signed_root, spelled]) / key)

    def _new_store(self, url: Url, root: str, spelled: str) -> Store:
        from datamodules.storage.remote.bucket import Bucket
        from datamodules.storage.remote.hub import Hub
        from datamodules.storage.remote.web_server import WebServer

        if (options := self._options_of.get(url.scheme)) is None:
            options = sealed_options(options_for(url.scheme, self._options, self._schemes)) or {}
            self._options_of[url.scheme] = options
        parts = root, options, self._cache_root, self._patience.setdefault(url.root, Patience(options))
        if url.scheme in WEB:
            return WebServer(*parts, WebSpelling(spelled))
        return Hub(*parts) if url.scheme == "hf" and url.host != "buckets" else Bucket(*parts)

    def folder(self, given: str | Path) -> Path:
        """Do what `path` does, but take a zip or tar file, or a path into one, for the folder that it holds."""
        if (path := self.path(given)) not in self._folders:
            self._folders[path] = as_folder(path, self._cache_root)
        return self._folders[path]

    @contextmanager
    def naming_denials(self) -> Iterator[None]:
        """Let no file be called missing in the block if a store may have denied it."""
        try:
            yield
        except MissingDataError as error:
            said = str(error)
            for store in (store for store in self._stores.values() if store.name in said and store.perhaps_denied):
                keys = list(store.perhaps_denied)
                store.require_known(max((key for key in keys if f"/{key}" in said), key=len, default=keys[-1]))
            raise

    def of(self, given: Any) -> Any:
        """Return an option with each URL in it as such a path, and all else as it is."""
        if isinstance(given, list | tuple):
            return list(map(self.of, given))
        return self.path(given) if parse_url(given) else given


def warn_if_unreachable(error: Exception) -> None:
    """Say why a checkpoint is used without the data that it was trained on, if that data may well exist."""
    if isinstance(error, StoreError):
        warnings.warn(f"Going on without the data that the checkpoint was trained on. {error}", stacklevel=2)
