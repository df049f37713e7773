"""The Hugging Face Hub as a store. It is read at one commit, and asked for as little as possible."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote, unquote

from datamodules.errors import StoreError
from datamodules.storage.cache import cache_key, cached_folder
from datamodules.storage.eviction import could_fit
from datamodules.storage.inventory import cache_folder
from datamodules.storage.remote.bucket import Bucket
from datamodules.storage.remote.hub_client import HubClient
from datamodules.storage.remote.obstore_client import About
from datamodules.storage.remote.patience import Patience
from datamodules.storage.snapshot import NO_FILES
from datamodules.storage.urls import Url
from datamodules.storage.virtual import SMALL, Status, VirtualPath

_FOLDER = cache_folder("hub", "listings of the Hugging Face Hub")
_KINDS = "datasets", "models", "spaces", "kernels"
_PLACE = re.compile(r"([^/@]+/[^/@]+)(?:@(refs/convert/[\w.-]+|refs/pr/\d+|[^/]+))?(?:/(.*))?", re.DOTALL)
_LISTED_SINGLY = 8
"""So many folders under one. Then all of that is listed at once, a thousand files to a call."""
_SHORT, _MOST_SHORT_READS = 1 << 20, 32


class _NoFolderError(Exception):
    """This is not kept, since a mirror also says so of what it has yet to fetch."""


class _Place(NamedTuple):
    kind: str
    repo: str
    revision: str
    path: str
    name: str
    """The repository, as messages name it."""


class Hub(Bucket):
    """What would cost a request of the quota at each read is copied to the cache, where all ranks find it.

    That holds for listings, for small files, and for a large one that is read in many short parts and is not on the
    CDN. Any other is read from the CDN by range.
    """

    def __init__(self, root: str, options: Mapping[str, Any], cache_root: Path, patience: Patience) -> None:
        super().__init__(root, options, cache_root, patience)
        self._commits: dict[tuple[str, ...], str] = {}
        self._listings, self._short_reads = Counter[str](), Counter[str]()
        self._copied: set[str] = set()

    def _connect(self, url: Url, options: dict[str, Any]) -> HubClient:
        return HubClient(options)

    def status(self, key: str) -> Status | None:
        if key not in self._files and not self._tree_of(folder := key.rpartition("/")[0]):
            if not ((place := self._place(key)) and place.path):
                return None
            if folder not in self._folders:
                self.children(folder)
        return super().status(key)

    def has_changed(self, key: str) -> bool:
        return False

    def children(self, key: str) -> tuple[list[str], list[str]]:
        with self._client.lock("listing"):
            if key not in self._folders and not self._tree_of(key) and (repo := (self._place(key) or ())[:3]):
                above = [parent for parent in _parents(key) if (self._place(parent) or ())[:3] == repo]
                self._listings.update(above)
                if crowded := next((parent for parent in above if self._listings[parent] > _LISTED_SINGLY), None):
                    self.below(crowded)
                    self._listings.subtract(dict.fromkeys(_parents(crowded), _LISTED_SINGLY))
            return super().children(key)

    def look_up(self, key: str, names: Iterable[str]) -> None:
        for folder in sorted({name.rpartition("/")[0] for name in names}):  # In one order, all ranks list the same.
            self.children((VirtualPath(self, key) / folder).key)

    def read(self, key: str, start: int, stop: int) -> bytes:
        path = VirtualPath(self, key)
        size, entry = path.stat().st_size, path.copy_entry
        # A copy that was evicted would be so again, and each short read would then fetch the whole file.
        may_copy = key not in self._copied and could_fit(entry, 2 * size)
        if entry.exists() or (may_copy and (size <= SMALL or self._is_costly(key, stop - start))):
            content = path.read_copy(start, stop)
            if stop - start < size:
                self._copied.add(key)
            return content
        return self.read_to_copy(key, start, stop)

    def view(self, key: str, start: int, stop: int) -> bytes:
        return self.read(key, start, stop)

    def keeps_copy(self, key: str) -> bool:
        path = VirtualPath(self, key)
        size, entry = path.stat().st_size, path.copy_entry
        return entry.exists() or (size <= SMALL and could_fit(entry, 2 * size))

    def read_to_copy(self, key: str, start: int, stop: int) -> bytes:
        return super().read(key, start, stop)

    def _is_costly(self, key: str, length: int) -> bool:
        if length >= _SHORT or self._asked(key, "read", partial(self._client.link, *self._resolver(key))):
            return False
        self._short_reads[key] += 1
        return self._short_reads[key] > _MOST_SHORT_READS

    def _content(self, key: str, span: tuple[int, int] | None) -> tuple[bytes, Status]:
        """At one commit a file has one version, whatever ETag the CDN gives it."""
        content, size = self._client.read(*self._resolver(key), span)
        return content, VirtualPath(self, key).stat()._replace(st_size=size)

    def _children(self, key: str) -> tuple[list[str], list[tuple[str, About]]]:
        found = list(self._entries(key, False))
        return [name for name, about in found if not about], [(name, about) for name, about in found if about]

    def _listed(self, key: str) -> Iterator[tuple[str, About]]:
        return ((name, about) for name, about in self._entries(key, True) if about)

    def _entries(self, key: str, is_deep: bool) -> Iterator[tuple[str, About | None]]:
        """Yield the keys in a folder, with None for those of folders."""
        if not (place := self._place(key)):
            raise StoreError(
                f"Cannot list {self.name}/{key}: it is in no repository. Write hf://datasets/OWNER/NAME/PATH, or for a "
                "model hf://OWNER/NAME/PATH."
            )
        first = f"/api/{place.kind}/{quote(place.repo)}/tree/{self._commit(place)}/{quote(place.path, '')}".rstrip("/")
        first += f"?recursive={is_deep}&expand=False"

        def write(folder: Path) -> None:
            path = first
            with (folder / "listing").open("w") as file:
                while path:
                    found = self._asked(key, "list", partial(self._client.call, path, place.name))
                    if not found and path == first:
                        raise _NoFolderError
                    if not found:
                        raise StoreError(f"Cannot list {self.name}/{key}: the listing breaks off (404). Try again.")
                    page, path = found
                    for one in page:
                        about = (one["size"], one["oid"]) if one["type"] == "file" else ()
                        print(json.dumps([one["path"], *about]), file=file)

        entry = self.cache_root / _FOLDER / cache_key(self._client.endpoint, first)
        try:
            held = cached_folder(entry, write, made_from=NO_FILES)
        except _NoFolderError:
            return
        top = key.removesuffix(place.path).rstrip("/")
        with (held / "listing").open() as file:
            for name, *about in map(json.loads, file):
                if name != place.path:
                    yield f"{top}/{name}", (about[0], about[1], 0) if about else None

    def _place(self, key: str) -> _Place | None:
        """As for the Hub's own library, a revision has escapes, and a path has none."""
        host = self.name.removeprefix("hf://")
        kind, rest = (host, key) if host in _KINDS else ("models", f"{host}/{key}")
        if not (found := _PLACE.fullmatch(rest)):
            return None
        name = f"{self.name}/{key}".removesuffix(path := found[3] or "").rstrip("/")
        return _Place(kind, found[1], unquote(found[2] or "main"), path, name)

    def _commit(self, place: _Place) -> str:
        """A branch is followed once, so that a push during the run changes nothing."""
        if re.fullmatch(r"[\da-f]{40}", place.revision):
            return place.revision
        if place[:3] not in self._commits:
            path = f"/api/{place.kind}/{quote(place.repo)}/revision/{quote(place.revision, '')}?expand=sha"
            key = place.name.removeprefix(f"{self.name}/")
            found = self._asked(key, "read", partial(self._client.call, path, place.name))
            if not (found and found[0].get("sha")):
                raise StoreError(
                    f"Cannot read {place.name}: there is no such repository or revision, or it is private and needs "
                    "a token. Check the URL."
                )
            self._commits.setdefault(place[:3], found[0]["sha"])
        return self._commits[place[:3]]

    def _resolver(self, key: str) -> tuple[str, str]:
        """Return the path at which a file is asked for, and its repository's name."""
        place = self._place(key)
        assert place is not None
        kind = "" if place.kind == "models" else f"/{place.kind}"
        return f"{kind}/{quote(place.repo)}/resolve/{self._commit(place)}/{quote(place.path)}", place.name


def _parents(key: str) -> list[str]:
    """The nearest comes first."""
    return [key[: found.start()] for found in re.finditer("/", key)][::-1]
