"""A mapped file that is cut short during a read gives an error, and does not kill the process."""

import os
import signal
import sys
import time
from pathlib import Path

import numpy as np
import pytest

import datamodules as dm
from datamodules.columns.arrays.read import lazy
from datamodules.storage.mapping import mapped
from datamodules.text.read.samples import TokenWindows

pytestmark = [pytest.mark.skipif(sys.platform != "linux", reason="needs Linux"), pytest.mark.filterwarnings("ignore")]


def emptying(read, path, restores):
    """Empty the file after the last check before a read. It may be whole again before the next check."""

    def emptied(*args):
        content, was = path.read_bytes(), path.stat()
        path.write_bytes(b"")
        result = read(*args)
        if restores:
            path.write_bytes(content)
            os.utime(path, ns=(was.st_atime_ns, was.st_mtime_ns))
        return result

    return emptied


@pytest.mark.parametrize("kind", ["array", "tokens"])
@pytest.mark.parametrize(("mode", "restores"), [("thread", False), ("thread", True), ("process", False)])
def test_a_file_that_is_emptied_during_a_read(kind, mode, restores, monkeypatch):
    values, options = np.arange(40_000).reshape(40, 1000) % 90, {"worker_mode": mode, "num_workers": 1}
    options["persistent_workers"] = False
    if kind == "array":
        monkeypatch.setattr(lazy, "LAZY_FROM", 0)
        np.save(path := Path("x.npy"), values.astype(np.float32))
        module, reader = dm.ArrayDataModule(path=path, **options), (lazy.MappedArray, "_read")
    else:
        dm.write_token_file("x", values)
        module, reader = dm.GPTDataModule(corpora="x", splits=[1, 0, 0], **options), (TokenWindows, "fill")
        path = Path("x.bin")
    loader = module.train_dataloader()
    next(iter(loader))
    signal.signal(signal.SIGBUS, signal.SIG_DFL)  # As a Trainer does at its end.
    time.sleep(0.005)
    monkeypatch.setattr(*reader, emptying(getattr(*reader), path, restores))
    with pytest.raises(dm.DataError, match=f"{path} has changed since it was opened"):
        next(iter(loader))


@pytest.mark.parametrize("fault", ["read", "signal"])
def test_any_other_bus_error_still_ends_the_process(fault):
    for name in "ours", "other":
        Path(name).write_bytes(bytes(1 << 16))
    if not (child := os.fork()):
        try:
            signal.signal(signal.SIGBUS, signal.SIG_DFL)
            _ours, other = mapped(Path("ours"), watched=True), mapped(Path("other"))
            os.truncate("other", 0)
            other.sum() if fault == "read" else signal.raise_signal(signal.SIGBUS)
        finally:
            os._exit(0)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == -signal.SIGBUS
