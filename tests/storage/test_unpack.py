"""Tar archives, on a Python with tar's own filter and on one without."""

import io
import os
import tarfile
from pathlib import Path

import pytest

from datamodules.storage.unpack import unpack


@pytest.fixture(autouse=True, params=["this Python", "no filter"])
def python(request, monkeypatch):
    if request.param == "no filter":
        monkeypatch.setattr("datamodules.storage.unpack._TAR_HAS_FILTER", False)
        monkeypatch.setattr(tarfile.TarFile, "extraction_filter", staticmethod(lambda member, _: member), raising=False)


def unpacked(*members):
    with tarfile.open("a.tar.gz", "w:gz") as tar:
        for name, kind, link in members:
            member = tarfile.TarInfo(name)
            member.type, member.linkname, member.mode, member.uid = kind, link, 0o6477, 4321
            member.size = 4 * member.isfile()
            tar.addfile(member, io.BytesIO(b"data"))
    Path("out").mkdir()
    unpack(Path("a.tar.gz"), "a.tar.gz", Path("out"))


def test_files_and_links_arrive_without_the_archives_owner_or_special_modes():
    unpacked(
        ("d", tarfile.DIRTYPE, ""),
        ("/d/file", tarfile.REGTYPE, ""),
        ("d/soft", tarfile.SYMTYPE, "file"),
        ("hard", tarfile.LNKTYPE, "d/file"),
    )
    for name in "d/file", "d/soft", "hard":
        status = Path("out", name).stat()
        assert Path("out", name).read_bytes() == b"data"
        assert (status.st_uid, status.st_mode & 0o6622) == (os.geteuid(), 0o600)


@pytest.mark.parametrize(
    "members",
    [
        [("../mine", tarfile.REGTYPE, "")],
        [("up", tarfile.SYMTYPE, ".."), ("up/mine", tarfile.REGTYPE, "")],
        [("here", tarfile.SYMTYPE, "."), ("here/up", tarfile.SYMTYPE, ".."), ("up/mine", tarfile.REGTYPE, "")],
        [("link", tarfile.SYMTYPE, "{}/mine"), ("link", tarfile.REGTYPE, "")],
        [("link", tarfile.LNKTYPE, "../mine"), ("link", tarfile.REGTYPE, "")],
        [("pipe", tarfile.FIFOTYPE, "")],
    ],
    ids=["name", "link", "chain", "absolute link", "hard link", "pipe"],
)
def test_a_member_that_leads_outside_or_is_no_file_is_refused(members, tmp_path):
    Path("mine").write_text("kept")
    with pytest.raises(tarfile.TarError, match=r"outside|absolute|special"):
        unpacked(*((name, kind, link.format(tmp_path)) for name, kind, link in members))
    assert Path("mine").read_text() == "kept"
