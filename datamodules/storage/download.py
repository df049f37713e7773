"""Find a data set's files, unpacking a local archive or downloading one if they are missing."""

import logging
import os
import shutil
import subprocess
import tarfile
import tempfile
import time
import zipfile
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from datamodules.errors import DataError, DataModuleError, MissingDataError, OptionError
from datamodules.storage.cache import NO_ROOM, cache_key, files_version

log = logging.getLogger(__name__)

_PAUSES = (0.0, 1.0, 3.0)  # Seconds before each round of attempts.
_TIMEOUT = 20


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
    if data_dir.exists() and not data_dir.is_dir():
        raise MissingDataError(f"`data_dir` must be a folder, but {data_dir} is a file.")
    root, by_hand = data_dir, data_dir / archive.name
    if not _writable(data_dir):
        version = [files_version([by_hand.absolute()])] if by_hand.is_file() else []
        root = cache_dir / "unpacked" / cache_key(str(data_dir.absolute()), *version)
    if not _lacking(root, needed):
        return root
    advice = f"Download {archive.url} and put it in {data_dir.absolute()}. That folder follows from `data_dir`."
    if not download and not by_hand.is_file():
        raise MissingDataError(
            f"{data_dir / _lacking(data_dir, needed)[0]} is missing, and `download` is off.\n{advice}"
        )
    if archive.name.endswith(".rar") and not shutil.which("bsdtar"):
        raise MissingDataError(
            f"Unpacking {archive.name} needs bsdtar, from libarchive. Install it, or download {archive.url} and "
            f"unpack it in {data_dir.absolute()} yourself."
        )
    try:
        root.mkdir(parents=True, exist_ok=True)
        with FileLock(root / f".{archive.name}.lock"):
            if not _lacking(root, needed):  # Another process fetched it while this one waited.
                return root
            if by_hand.is_file():
                try:
                    _install(archive, by_hand, root, verify=False)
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


def _download(archive: Archive, urls: list[str], root: Path, advice: str) -> None:
    import pooch

    failures = {}
    for pause in _PAUSES:
        time.sleep(pause)
        for url in urls:
            log.info("Downloading %s", url)
            with tempfile.TemporaryDirectory(prefix=".downloading-", dir=root) as scratch:
                file = Path(scratch, archive.name)
                try:
                    pooch.HTTPDownloader(progressbar=os.isatty(2), timeout=_TIMEOUT)(url, str(file), None)
                    _install(archive, file, root, verify=archive.md5 not in (None, pooch.file_hash(str(file), "md5")))
                except DataError as error:
                    failures[url] = f"the file fails its checksum and {error}"
                except OSError as error:
                    if error.errno in NO_ROOM:
                        raise
                    failures[url] = str(_first_cause(error))
                else:
                    file.replace(root / archive.name)
                    return
    tried = "".join(f"  {url}: {reason}\n" for url, reason in failures.items())
    raise MissingDataError(f"Could not download {archive.name} in {len(_PAUSES)} attempts:\n{tried}{advice}")


def _install(archive: Archive, file: Path, root: Path, *, verify: bool) -> None:
    """Unpack `file` into `root`. `verify` means that its own checksum failed, so every member's must match instead."""
    import pooch

    if archive.name in archive.members:
        if verify:
            raise DataError("is thrown away")
        return
    with tempfile.TemporaryDirectory(prefix=".unpacking-", dir=root) as scratch:
        content = Path(scratch)
        try:
            _extract(file, scratch)
        except (tarfile.TarError, zipfile.BadZipFile, EOFError, OSError, zlib.error) as error:
            if getattr(error, "errno", None) in NO_ROOM:
                raise
            raise DataError(f"cannot be unpacked ({str(error).splitlines()[0].rstrip(':')})") from error
        if lacking := _lacking(content, list(archive.members)):
            raise DataError(f"does not hold {lacking[0]}")
        for member, md5 in archive.members.items():
            if verify and (md5 is None or pooch.file_hash(str(content / member), "md5") != md5):
                raise DataError(f"may hold another {member}")
        _move_missing(content, root)


def _extract(archive: Path, folder: str) -> None:
    """Unpack an archive so that no member can land outside the folder."""
    if archive.suffix == ".zip":
        with zipfile.ZipFile(archive) as zipped:
            zipped.extractall(folder)  # It drops absolute roots and "..", and makes no links.
    elif archive.suffix == ".rar":
        # bsdtar refuses paths that lead outside the folder, through links too.
        done = subprocess.run(
            ["bsdtar", "-xf", archive, "--no-same-owner", "-C", folder], capture_output=True, text=True
        )
        if done.returncode:
            for number in NO_ROOM:
                if os.strerror(number) in done.stderr:
                    raise OSError(number, os.strerror(number))
            raise OSError(done.stderr or "bsdtar failed")
    else:
        with tarfile.open(archive) as tar:
            tar.extractall(folder, filter="data")


def _move_missing(origin: Path, target: Path) -> None:
    """Move into `target` the files of `origin` that it lacks. Each is renamed, so it appears whole or not at all."""
    for entry in origin.iterdir():
        destination = target / entry.name
        if not destination.exists():
            entry.rename(destination)
        elif entry.is_dir():
            _move_missing(entry, destination)


def _lacking(root: Path, members: list[str]) -> list[str]:
    return [member for member in members if not (root / member).exists()]


def _writable(folder: Path) -> bool:
    nearest = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    return os.access(nearest, os.W_OK)


def _first_cause(error: BaseException) -> BaseException:
    """Return the root cause of an error. The HTTP client wraps "Connection refused" in several lines of its own."""
    while cause := error.__cause__ or error.__context__:
        error = cause
    return error
