"""Find a data set's files, unpacking a local archive or downloading one if they are missing."""

import logging
import os
import shutil
import tarfile
import time
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from datamodules.errors import DataError, DataModuleError, MissingDataError, OptionError, StoreError
from datamodules.storage.cache import NO_ROOM, cache_key
from datamodules.storage.in_use import hold
from datamodules.storage.inventory import cache_folder
from datamodules.storage.ownership import in_the_way, is_lock, make_own_folder
from datamodules.storage.snapshot import Snapshot, content_digest
from datamodules.storage.unpack import unpack
from datamodules.storage.urls import redacted, without_secrets
from datamodules.storage.virtual import VirtualPath, is_file

_FOLDER = cache_folder("unpacked", "downloads for a read-only `data_dir`")
log = logging.getLogger(__name__)

_VERSION = 1
_PAUSES = (0.0, 1.0, 3.0)  # Seconds before each round of attempts.
_unpacked: dict[Path, Path] = {}
"""The cache entries that hold data sets. Images are read from them one by one, so they stay in use."""


@dataclass(frozen=True)
class Archive:
    """A published archive and the files in it that a data set needs."""

    url: str
    md5: str | None
    """None where the publisher gives none; the archive then only has to unpack and hold its members."""
    members: Mapping[str, str | None]
    """Each needed path, with its MD5 if known. A mirror's repacked archive is trusted if all are known and match."""
    other_urls: tuple[str, ...] = ()

    @classmethod
    def single(cls, url: str, md5: str | None, other_urls: tuple[str, ...] = ()) -> "Archive":
        """Describe a download that is a plain file, and needs no unpacking."""
        return cls(url, md5, {url.rsplit("/", 1)[-1]: md5}, other_urls)

    @property
    def name(self) -> str:
        """The archive's file name."""
        return self.url.rsplit("/", 1)[-1]


def locate(
    archive: Archive, needed: list[str], data_dir: Path, cache_dir: Path, *, download: bool, mirror: str | None
) -> Path:
    """Return the folder that holds the `needed` files, unpacking or downloading them if need be.

    That is `data_dir`, unless it lacks them and is read-only; then it is a folder in `cache_dir`.
    """
    if not _lacking(data_dir, needed):
        return data_dir
    if is_file(data_dir):
        raise MissingDataError(f"`data_dir` must be a folder, but {data_dir} is a file.")
    root, by_hand = data_dir, data_dir / archive.name
    if not _writable(data_dir):
        version = [Snapshot.of(by_hand).version()] if is_file(by_hand) else []
        root = cache_dir / _FOLDER / cache_key(_VERSION, str(data_dir.absolute()), *version)
        _unpacked[root] = hold(root)
    if not _lacking(root, needed):
        return root
    advice = f"Download {archive.url} and put it in {data_dir.absolute()}. That folder follows from `data_dir`."
    if not download and not is_file(by_hand):
        raise MissingDataError(
            f"{data_dir / _lacking(data_dir, needed)[0]} is missing, and `download` is off.\n{advice}"
        )
    if archive.name.endswith(".rar") and not shutil.which("bsdtar"):
        raise MissingDataError(
            f"Unpacking {archive.name} needs bsdtar, from libarchive. Install it, or download {archive.url} and "
            f"unpack it in {data_dir.absolute()} yourself."
        )
    try:
        if root != data_dir:
            make_own_folder(root)
        root.mkdir(parents=True, exist_ok=True)
        _require_free(archive, needed, root)
        with FileLock(_lock(archive, root)):
            if not _lacking(root, needed):  # Another process fetched it while this one waited.
                return root
            with _working_in(_scratch(archive, root)):
                if is_file(by_hand):
                    try:
                        _install(archive, Path(by_hand), root, verify=False)
                    except StoreError:
                        raise
                    except DataError as error:
                        raise DataError(f"{by_hand} {error}. Remove it to download it again, or replace it.") from error
                else:
                    mirrored = [f"{mirror.rstrip('/')}/{archive.name}"] if mirror else []
                    _download(archive, [*mirrored, archive.url, *archive.other_urls], root, advice)
    except DataModuleError:
        raise
    except OSError as error:
        raise OptionError(
            f"Cannot write in {root.absolute()} ({error.strerror or error}). Make room there for {archive.name}, or "
            f"set `{'data_dir' if root == data_dir else 'cache_dir'}`."
        ) from error
    return root


def _require_free(archive: Archive, needed: list[str], root: Path) -> None:
    """Raise if something that cannot serve lies where the archive, its lock or a needed file belongs."""
    if os.path.lexists(lock := _lock(archive, root)) and not is_lock(lock):
        raise in_the_way(lock)
    if os.path.lexists(kept := root / archive.name) and not kept.is_file():
        raise in_the_way(kept)
    for member in map(Path, _lacking(root, needed)):
        for path in (root / part for part in (member, *member.parents)):
            if os.path.lexists(path) and not path.is_dir() and _lacking(root, [str(member)]):
                raise in_the_way(path)


def _download(archive: Archive, urls: list[str], root: Path, advice: str) -> None:
    from datamodules.storage.transfer import fetch

    failures, scratch = {}, _scratch(archive, root)
    checked = archive.md5 is not None or archive.name.endswith((".zip", ".tar.gz", ".tgz"))
    for pause in _PAUSES:
        time.sleep(pause)
        for url in urls:
            log.info("Downloading %s", without_secrets(url))
            part = scratch / f"{cache_key(without_secrets(url))}.part"
            try:
                file = fetch(url, part, checked_later=checked)
            except DataError as error:
                failures[url] = f"the file {error}"
                continue
            except OSError as error:
                if error.errno in NO_ROOM:
                    raise
                failures[url] = str(_first_cause(error))
                continue
            verify = archive.md5 is not None and archive.md5 != content_digest(file, "md5")
            try:
                _install(archive, file, root, verify=verify)
            except DataError as error:
                failures[url] = f"the file {'fails its checksum and ' * verify}{error}"
                for leftover in scratch.glob(f"{part.stem}.*"):
                    leftover.unlink()
            else:
                _move_missing(file, root / archive.name)
                return
    tried = "".join(f"  {without_secrets(url)}: {redacted(reason)}\n" for url, reason in failures.items())
    if any(scratch.glob("*.json")):
        tried += f"What has arrived is kept in {scratch.absolute()}, and the next run continues it.\n"
    raise MissingDataError(f"Could not download {archive.name} in {len(_PAUSES)} attempts:\n{tried}{advice}")


def _install(archive: Archive, file: Path, root: Path, *, verify: bool) -> None:
    """Unpack `file` into `root`. `verify` means that its own checksum failed, so every member's must match instead."""
    if archive.name in archive.members:
        if verify:
            raise DataError("is thrown away")
        return
    content = _scratch(archive, root) / "unpacked"
    shutil.rmtree(content, ignore_errors=True)  # A killed run may have left it.
    content.mkdir(mode=0o700)
    try:
        try:
            with Snapshot.of(file):  # A tar that is still being copied can pass for a whole one.
                unpack(file, archive.name, content)
        except (tarfile.TarError, zipfile.BadZipFile, EOFError, KeyError, OSError, zlib.error) as error:
            if getattr(error, "errno", None) in NO_ROOM:
                raise
            raise DataError(f"cannot be unpacked ({str(error).splitlines()[0].rstrip(':')})") from error
        if lacking := _lacking(content, list(archive.members)):
            raise DataError(f"does not hold {lacking[0]}")
        for member, md5 in archive.members.items():
            if verify and (md5 is None or content_digest(content / member, "md5") != md5):
                raise DataError(f"may hold another {member}")
        _move_missing(content, root)
    finally:
        shutil.rmtree(content, ignore_errors=True)


def _scratch(archive: Archive, root: Path) -> Path:
    return root / f".{archive.name}.unfinished"


def _lock(archive: Archive, root: Path) -> Path:
    return root / f".{archive.name}.lock"


@contextmanager
def _working_in(scratch: Path) -> Iterator[None]:
    """Make a folder for unfinished work. It outlasts the block only with a download that can be continued."""
    make_own_folder(scratch)
    keep = False
    try:
        yield
    except (MissingDataError, KeyboardInterrupt, SystemExit):
        keep = any(scratch.glob("*.json"))
        raise
    finally:
        if not keep:
            shutil.rmtree(scratch, ignore_errors=True)


def _move_missing(origin: Path, target: Path) -> None:
    """Move a file, or those of a folder, and replace nothing. Each is renamed, so it appears whole or not at all."""
    if not os.path.lexists(target):
        origin.rename(target)
    elif origin.is_dir() and target.is_dir():
        for entry in origin.iterdir():
            _move_missing(entry, target / entry.name)


def _lacking(root: Path, members: list[str]) -> list[str]:
    return [member for member in members if not _exists(root / member)]


def _exists(path: Path) -> bool:
    # `Path`'s own methods raise in a folder that this user may not enter.
    return path.exists() if isinstance(path, VirtualPath) else os.path.exists(path)


def _writable(folder: Path) -> bool:
    if isinstance(folder, VirtualPath):
        return False
    nearest = next(path for path in (folder, *folder.absolute().parents) if os.path.exists(path))
    return os.access(nearest, os.W_OK)


def _first_cause(error: BaseException) -> BaseException:
    """Return the root cause of an error. The HTTP client wraps "Connection refused" in several lines of its own."""
    while cause := error.__cause__ or error.__context__:
        error = cause
    return error
