"""A web server as a store. It lists nothing, and may not even say how long a file is."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NoReturn

from datamodules.errors import DataError, StoreError
from datamodules.storage.cache import cache_key, cached_folder, writing_in
from datamodules.storage.eviction import require_room
from datamodules.storage.ownership import record_of
from datamodules.storage.remote.bucket import Bucket
from datamodules.storage.remote.obstore_client import About
from datamodules.storage.remote.patience import Patience
from datamodules.storage.remote.web_client import UnsizedError, WebClient, blocks_of, encoding_of, require_success
from datamodules.storage.snapshot import NO_FILES
from datamodules.storage.transfer import decoded_file
from datamodules.storage.urls import Url, WebSpelling, sendable
from datamodules.storage.virtual import COPIES_FOLDER, Status

_WHOLE = "whole"


class WebServer(Bucket):
    """A file that comes without its length, or compressed, is downloaded to the cache when it is first asked about."""

    can_list = False

    def __init__(
        self, root: str, options: Mapping[str, Any], cache_root: Path, patience: Patience, spelling: WebSpelling
    ) -> None:
        super().__init__(root, options, cache_root, patience)
        self.is_signed, self._spelling = self._has_query, spelling
        self._downloads: dict[str, tuple[Path, About]] = {}

    def _connect(self, url: Url, options: dict[str, Any]) -> WebClient:
        return WebClient(options, url.login)  # Other options may be meant for a bucket of the same DataModule.

    def note_spelling(self, path: str) -> None:
        self._spelling.note(path)

    def _children(self, key: str) -> NoReturn:
        raise StoreError(
            f"Cannot list {self.name}/{key}: a web server does not list its files. Name them in a list or with a "
            "range such as {000..127}, or put a folder of images in a zip or tar file."
        )

    def _listed(self, key: str) -> Iterator[tuple[str, About]]:
        self._children(key)

    def _about(self, key: str) -> About | None:
        try:
            return self._asked(key, "read", lambda: self._client.about(self._address(key)))
        except UnsizedError as unsized:
            self._patience.note_success(self.name)
            return self._downloaded(key, unsized.tag)

    def _content(self, key: str, span: tuple[int, int] | None) -> tuple[bytes, Status]:
        if key not in self._downloads:
            try:
                content, about = self._client.read(self._address(key), span)
            except UnsizedError:
                raise OSError(-1, "the server gives the size of the plain file, but sends it compressed") from None
            return content, self._status_of(about)
        entry, about = self._downloads[key]
        start, stop = span or (0, about[0])
        try:
            with (entry / _WHOLE).open("rb") as file:
                file.seek(start)
                return file.read(stop - start), self._status_of(about)
        except OSError as error:
            raise StoreError(f"Cannot read the copy of {self.name}/{key} in {entry}: {error.strerror}.") from None

    def _address(self, key: str) -> str:
        query = self._url.query if self._has_query else ""
        return f"{self.name}/{self._spelling.of(key)}" + (query and f"?{sendable(query)}")

    def _downloaded(self, key: str, tag: str) -> About | None:
        """Its content is its version. Only an ETag lets another run use the copy, and a query may name the file."""
        url = f"{self.name}/{key}"
        version = self._address(key), tag, "" if tag and not self._has_query else self.token
        entry = self.cache_root / COPIES_FOLDER / cache_key(_WHOLE, version)

        def download(folder: Path) -> None:
            part = folder / "part"
            if (encoding := self._asked(key, "read", lambda: self._receive(key, part, entry))) is None:
                raise StoreError(f"Cannot read {url}: it has been removed since it was opened (404).")
            try:
                decoded_file(part, encoding, url).replace(folder / _WHOLE)
            except DataError as error:
                raise StoreError(f"Cannot read {url}: it {error}.") from None
            part.unlink(missing_ok=True)

        held = cached_folder(entry, download, made_from=NO_FILES)
        size, _, digest = (record_of(entry) or {})[_WHOLE]
        self._downloads.setdefault(key, (held, about := (int(size), str(digest), 0)))
        return about

    def _receive(self, key: str, part: Path, entry: Path) -> str:
        """Write the body to a file, and return its encoding."""
        size = 0
        with self._client.opened("GET", self._address(key)) as answer:
            require_success(answer)
            encoding = encoding_of(answer)
            shows_end = encoding or answer.chunked or answer.length_remaining is not None
            for block in blocks_of(answer):
                _write(part, block, "ab" if size else "wb")
                require_room(entry, size := size + len(block), f"The start of {self.name}/{key}")
        _write(part, b"", "ab" if size else "wb")
        if not shows_end:  # A cut connection would look like the file's end, but hardly twice at one place.
            with self._client.opened("GET", self._address(key)) as again:
                require_success(again)
                if sum(map(len, blocks_of(again))) != size:
                    raise OSError(0, "it comes without its length, and two downloads differ in size")
        return encoding


def _write(part: Path, block: bytes, mode: str) -> None:
    """A full disk must not pass for a fault of the server."""
    with writing_in(part.parent.parent), part.open(mode) as file:
        file.write(block)
