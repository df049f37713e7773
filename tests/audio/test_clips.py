"""Headers and their cache, parts, bad files, and what a store is asked for."""

import json
import os
import shutil
import zipfile
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch

import datamodules as dm
from datamodules.columns.audio import header_cache
from datamodules.errors import DataError
from tests.audio import sounds
from tests.audio.test_formats import expected, made, noise, patched
from tests.remote.servers import WebServer
from tests.vision.shards import write_tar

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture
def module(tmp_path):
    return partial(dm.AudioDataModule, cache_dir=tmp_path / "cache", val_split=0, num_workers=0, batch_size=4, seed=0)


@pytest.fixture
def headers_read(monkeypatch):
    read, sizes = header_cache.read_header, []
    monkeypatch.setattr(header_cache, "read_header", lambda extent: sizes.append(extent.size) or read(extent))
    return sizes


@pytest.fixture
def web(tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    (root := tmp_path / "site").mkdir()
    with WebServer(root) as running:
        yield running


def waveforms(loader):
    pairs = (zip(batch["input_values"], batch["attention_mask"], strict=True) for batch in loader)
    return [values[mask > 0] for pair in pairs for values, mask in pair]


def assert_same(ours, theirs):
    assert len(ours) == len(theirs) > 0
    assert all(map(torch.equal, ours, theirs))


def write_parts(path, name, parts):
    rows = (
        {"audio": name, "offset": offset, "duration": duration, "label": "ab"[number % 2]}
        for number, (offset, duration) in enumerate(parts)
    )
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def test_headers_are_read_once_and_again_after_a_change(module, tmp_path, headers_read):
    root = sounds.write_folders(tmp_path / "data", range(6))
    first = waveforms(module(data_dir=root).train_dataloader())
    assert len(headers_read) == 6
    assert_same(waveforms(module(data_dir=root).train_dataloader()), first)
    module(data_dir=root, sample_rate=8000).train_dataloader()
    assert len(headers_read) == 6

    running, file = module(data_dir=root).train_dataloader(), next(root.glob("*/*"))
    before = file.stat()
    file.write_bytes(patched(file.read_bytes(), 24, (4000).to_bytes(4, "little")))
    with pytest.raises(DataError, match=f"{file.name} has changed"):
        waveforms(running)
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert (
        sum(map(len, waveforms(module(data_dir=root).train_dataloader()))) == sum(map(len, first)) + before.st_size - 44
    )


def test_a_cap_spares_the_other_headers(module, tmp_path, headers_read):
    root = sounds.write_folders(tmp_path / "data", range(30))
    capped = waveforms(module(data_dir=root, max_samples=5).train_dataloader())
    assert len(headers_read) == len(capped) == 5
    everything = waveforms(module(data_dir=root).train_dataloader())
    assert all(any(torch.equal(one, other) for other in everything) for one in capped)


@pytest.mark.parametrize("kind", ["wav", "flac", "mp3"])
def test_a_part_is_resampled_by_itself(kind, module, tmp_path, headers_read):
    (tmp_path / "long.wav").write_bytes(content := made(kind))
    rate, parts = 22050 if kind == "flac" else 44100, [(0, 0.31), (0.50001, 1), (1.7, 0.2), (2.5, 0.58), (2.9, None)]
    path = write_parts(tmp_path / "parts.jsonl", "long.wav", parts)
    data = module(path=path, data_dir=tmp_path)
    ours = sorted(waveforms(data.train_dataloader()), key=len)
    firsts = ((round(offset * rate), round((duration or 9) * rate)) for offset, duration in parts)
    theirs = sorted((expected(content, part=slice(first, first + count)) for first, count in firsts), key=len)
    for waveform, wanted in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(waveform, wanted, atol=1e-6)
    assert len(headers_read) == 1
    assert any(name.endswith("long.wav from 1.7 to 1.9 s") for name in data.file_names("train"))


@pytest.mark.parametrize("part", [(3.5, 0.05), (2.5, 0.7), (4, None)])
def test_a_part_past_the_end_is_refused(part, module, tmp_path):
    (tmp_path / "long.wav").write_bytes(made("wav"))
    path = write_parts(tmp_path / "parts.jsonl", "long.wav", [(0, 1), (1, 1), part])
    with pytest.raises(DataError, match=rf"Row 3 takes .*long.wav from {part[0]} .*ends at 3.000159 s"):
        module(path=path, data_dir=tmp_path).train_dataloader()


def test_bad_files_are_named_or_skipped_after_the_cut(module, tmp_path):
    root = sounds.write_folders(tmp_path / "data", range(30))
    with_all = module(data_dir=root, val_split=0.2)
    splits = {name: with_all.file_names(name) for name in ("train", "val")}
    cut, odd = (type(root)(name) for name in splits["train"][:2])
    cut.write_bytes(cut.read_bytes()[:-10])
    sounds.write_sound(odd, np.full(100, np.inf), subtype="FLOAT")
    with pytest.raises(DataError, match=f"{cut.name}: it is cut off.*`on_bad_audio`"):
        module(data_dir=root, val_split=0.2).train_dataloader()

    data = module(data_dir=root, val_split=0.2, on_bad_audio="skip")
    with pytest.warns(UserWarning, match="Skipped 2 of the 24 train clips"):
        assert len(waveforms(data.train_dataloader())) == 22
    assert data.skipped_audio == sorted(map(str, (cut, odd)))
    assert data.file_names("train") == splits["train"][2:]
    assert data.file_names("val") == splits["val"]


def test_a_passing_fault_is_not_remembered(module, tmp_path, monkeypatch):
    root = sounds.write_folders(tmp_path / "data", range(6))

    def denied(extent):
        raise PermissionError(13, "Permission denied")

    with monkeypatch.context() as patch:
        patch.setattr(header_cache, "read_header", denied)
        with pytest.raises(DataError, match=r"Permission denied.*5 more"):
            module(data_dir=root).train_dataloader()
    assert len(waveforms(module(data_dir=root).train_dataloader())) == 6


@pytest.mark.parametrize(("name", "content"), [("memo.M4A", b"?"), ("memo", made("flac", 0.1))], ids=["m4a", "bare"])
def test_files_that_would_be_passed_over_are_refused(name, content, module, tmp_path):
    root = sounds.write_folders(tmp_path / "data", range(6))
    (root / "low" / name).write_bytes(content)
    with pytest.raises(DataError, match=f"{name}, are in a format that is not read"):
        module(data_dir=root).train_dataloader()


@pytest.mark.parametrize("duration", [None, 0.2])
def test_every_container_gives_the_same_batches(duration, module, tmp_path, web):
    kinds = {"WAV": "wav", "Flac": "flac", "oga": "vorbis", "opus": "opus", "MP3": "mp3", "wav": "ULAW"}
    files = {f"{n // 3}/{n}.{suffix}": made(kind, 1) for n, (suffix, kind) in enumerate(kinds.items())}
    with zipfile.ZipFile(web.root / "a.zip", "w") as archive:
        for number, (name, content) in enumerate(files.items()):
            archive.writestr(name, content, zipfile.ZIP_DEFLATED * (number % 2))
    shutil.unpack_archive(web.root / "a.zip", tmp_path / "data")
    write_tar(web.root / "a.tar", files)
    write_tar(web.root / "shard.tar", files | {f"{name.partition('.')[0]}.cls": name[0] for name in files})
    rows = [{"audio": {"bytes": content, "path": name}, "label": name[0]} for name, content in files.items()]
    pq.write_table(pa.Table.from_pylist(rows), web.root / "a.parquet", row_group_size=2)

    wanted = waveforms(module(data_dir=tmp_path / "data", duration=duration).train_dataloader())
    for top in web.root, web.url:
        for option, name in ("data_dir", "a.zip"), ("data_dir", "a.tar"), ("path", "shard.tar"), ("path", "a.parquet"):
            assert_same(waveforms(module(**{option: f"{top}/{name}"}, duration=duration).train_dataloader()), wanted)


@pytest.mark.parametrize(("ending", "seconds"), [("wav", 120), ("flac", 120), ("mp3", 60)])
def test_a_store_is_asked_for_little_more_than_the_parts(ending, seconds, module, web, monkeypatch):
    monkeypatch.setattr("datamodules.columns.audio.clips._SPARED_MP3", 1 << 16)
    file = sounds.write_sound(web.root / f"long.{ending}", noise(16000 * seconds), 16000)
    path = write_parts(web.root / "parts.jsonl", file.name, [(seconds * n / 4 + 1, 0.5) for n in range(4)])
    size, loader = file.stat().st_size, module(path=path, data_dir=web.url).train_dataloader()
    assert web.sent < size / 4
    if ending == "mp3":  # It is read through once, to find its packets.
        loader.dataset.recipe.source.read(np.arange(1))
    web.requests.clear()
    ours = waveforms(loader)
    assert web.sent < size / 3
    assert ending not in ("wav", "mp3") or len(web.requests) == 4
    assert_same(ours, waveforms(module(path=path, data_dir=web.root).train_dataloader()))
