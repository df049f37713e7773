import shutil
import sys
from pathlib import Path

import pytest

from tests.remote.seaweed import Seaweed, options_for
from tests.remote.servers import Proxy, WebServer


@pytest.fixture(scope="session")
def s3(tmp_path_factory):
    program = shutil.which("weed") or shutil.which("weed", path=Path(sys.prefix, "seaweedfs", "bin"))
    if not program:
        pytest.skip("needs `weed`, from conda-forge's seaweedfs")
    with Seaweed(program, tmp_path_factory.mktemp("seaweed")) as running:
        yield running


@pytest.fixture(autouse=True)
def quick_retries(monkeypatch):
    monkeypatch.setattr("datamodules.storage.remote.bucket.PAUSES", (0.001,) * 10 + (0.1,))
    monkeypatch.setattr("datamodules.storage.remote.patience.MAX_WAIT", 5)
    monkeypatch.setattr("datamodules.storage.remote.patience.FIRST_CONTACT", 0.6)
    monkeypatch.setenv("no_proxy", "127.0.0.1")


@pytest.fixture
def proxy(s3):
    with Proxy(s3.port) as running:
        running.options = options_for(running.url)
        yield running


@pytest.fixture
def web(tmp_path):
    (root := tmp_path / "site").mkdir()
    with WebServer(root) as running:
        yield running
