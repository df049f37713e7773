"""Unpack archives so that no member can land outside the folder."""

import os
import subprocess
import tarfile
import zipfile
from pathlib import Path

from datamodules.storage.cache import NO_ROOM

_TAR_HAS_FILTER = hasattr(tarfile, "data_filter")  # From Python 3.10.12 and 3.11.4 on.


def unpack(file: Path, name: str, folder: Path) -> None:
    """Unpack `file` into an empty folder. The archive's published `name` gives its format."""
    if name.endswith(".zip"):
        with zipfile.ZipFile(file) as zipped:
            zipped.extractall(folder)  # It drops absolute roots and "..", and makes no links.
    elif name.endswith(".rar"):
        # bsdtar refuses paths that lead outside the folder, through links too.
        done = subprocess.run(["bsdtar", "-xf", file, "--no-same-owner", "-C", folder], capture_output=True, text=True)
        if done.returncode:
            for number in NO_ROOM:
                if os.strerror(number) in done.stderr:
                    raise OSError(number, os.strerror(number))
            raise OSError(done.stderr or "bsdtar failed")
    else:
        with tarfile.open(file) as tar:
            if _TAR_HAS_FILTER:
                tar.extractall(folder, filter="data")
            else:
                tar.extractall(folder, list(map(_made_safe, tar)), numeric_owner=True)


def _made_safe(member: tarfile.TarInfo) -> tarfile.TarInfo:
    """Stand in for tar's filter. Where no name and no link leads upwards, no chain of them can leave the folder.

    All members must pass before one is unpacked, since tar copies a link's target where it cannot make the link.
    """
    member.name = member.name.lstrip("/")
    if any(path.anchor or ".." in path.parts for path in (Path(member.name), Path(member.linkname))):
        raise tarfile.TarError(f"{member.name!r} may lead outside the folder")
    if not (member.isfile() or member.isdir() or member.issym() or member.islnk()):
        raise tarfile.TarError(f"{member.name!r} is a special file")
    member.mode = 0o755 if member.isdir() else member.mode & 0o755 | 0o600
    member.uid = member.gid = -1  # The owner stays whoever unpacks it.
    return member
