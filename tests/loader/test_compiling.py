"""Where compiled kernels are kept, and installs that can keep them nowhere."""

import errno
import os
import re
import runpy
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numba
import pytest

from datamodules import DigitsDataModule
from tests.support.processes import LIMIT, ROOT
from tests.vision import layouts

KERNEL = """
from datamodules.loader.compiling import kernel

@kernel()
def double(number):
    return 2 * number
"""


@pytest.fixture
def loads_from_cache(tmp_path, monkeypatch):
    """Return a function that runs a kernel as a new process would."""
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")
    monkeypatch.setenv("NUMBA_CACHE_DIR", "")
    Path("package").mkdir(0o755)
    Path("package/doubling.py").write_text(KERNEL)

    def run():
        double = runpy.run_path(str(tmp_path / "package/doubling.py"), run_name=__name__)["double"]
        assert double(21) == 42
        return bool(double.stats.cache_hits)

    return run


def test_a_cache_beside_the_source_is_used_unless_more_users_can_write_it(loads_from_cache):
    Path("package/__pycache__").mkdir(0o755)
    assert [loads_from_cache(), loads_from_cache()] == [False, True]
    Path("package/__pycache__").chmod(0o777)
    assert not loads_from_cache()


@pytest.mark.parametrize(
    ("outer", "inner", "used"),
    [
        (0o755, 0o755, True),
        (0o700, 0o775, True),
        (0o1777, 0o755, True),
        (0o755, 0o775, False),
        (0o755, 0o1777, False),
        (0o777, 0o700, False),
    ],
    ids=oct,
)
def test_a_cache_elsewhere_is_used_only_if_no_other_user_can_write_it(
    loads_from_cache, monkeypatch, request, outer, inner, used
):
    folder = Path(tempfile.mkdtemp(dir="/tmp"))  # Nobody else can enter `tmp_path`, so all in it is safe.
    request.addfinalizer(lambda: shutil.rmtree(folder))
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(folder))
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(folder))  # numba reads its settings again when a variable has changed.
    assert not loads_from_cache()
    next(folder.iterdir()).chmod(inner)
    folder.chmod(outer)
    assert loads_from_cache() == used


def test_a_full_disk_does_not_stop_a_kernel(loads_from_cache, monkeypatch):
    def full(*args):
        raise OSError(errno.EDQUOT, "Disk quota exceeded")

    monkeypatch.setattr(os, "replace", full)
    assert [loads_from_cache(), loads_from_cache()] == [False, False]


def test_an_unknown_home_makes_no_folder_called_tilde(loads_from_cache, monkeypatch):
    for name in "HOME", "XDG_CACHE_HOME":
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr("pwd.getpwuid", {}.__getitem__)
    assert DigitsDataModule().cache_root == Path("/.cache/datamodules")
    Path("package/__pycache__").touch()  # Permission bits do not bind root.
    monkeypatch.setattr(os, "access", lambda path, mode: False)
    assert [loads_from_cache(), loads_from_cache()] == [False, False]
    assert os.listdir() == ["package"]


def test_no_kernel_asks_numba_for_a_cache_itself():
    asking = [p.name for p in (ROOT / "datamodules").rglob("*.py") if re.search(rb"\bcache=True", p.read_bytes())]
    assert asking == ["compiling.py"]


WITHOUT_HOME = """
import os, pwd
pwd.getpwuid = {}.__getitem__  # A container's user need not be in /etc/passwd.

import datamodules as dm
print(dm.__file__, next(iter(dm.DigitsDataModule(seed=0).train_dataloader()))[0].sum().item())
os.environ["HOME"] = os.environ["PYTHONPATH"] + "/home"  # It is known now, but cannot be made.
options = {"data_dir": "photos", "image_size": 8, "val_split": 0}
next(iter(dm.ImageFolderDataModule(**options).train_dataloader()))
try:
    dm.ImageFolderDataModule(**options, cache=True).setup()
except dm.OptionError as error:
    print(error)
"""


@pytest.mark.slow
def test_a_read_only_install_runs_without_a_home_folder(tmp_path):
    install = tmp_path / "install"
    shutil.copytree(ROOT / "datamodules", install / "datamodules", ignore=shutil.ignore_patterns("__pycache__"))
    layouts.write_class_folders(tmp_path / "photos")
    for path in install, *install.rglob("*"):
        path.chmod(0o555)
    # Without its capabilities, root too is bound by permissions.
    bound = [shutil.which("setpriv"), "--bounding-set=-all", "--inh-caps=-all"] if os.geteuid() == 0 else []
    done = subprocess.run(
        [*bound, sys.executable, "-c", WITHOUT_HOME],
        env={"PYTHONPATH": str(install), "OMP_NUM_THREADS": "1"},
        capture_output=True,
        text=True,
        timeout=LIMIT,
    )
    assert done.returncode == 0, done.stderr
    expected = next(iter(DigitsDataModule(seed=0).train_dataloader()))[0].sum().item()
    assert f"{install}/datamodules/__init__.py {expected}" in done.stdout
    assert "set `cache_dir`" in done.stdout
    assert done.stderr.count("NUMBA_CACHE_DIR") == 1
    assert not Path("~").exists()
