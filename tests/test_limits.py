"""What asks for too much is refused by name, before the memory or the time for it is taken."""

import glob
import io
import json
import re
import struct
import tarfile
import zipfile
import zlib
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch
from PIL import Image

import datamodules as dm
from datamodules import limits
from tests.support.capped import capped

ROOT = Path(__file__).parents[1]
LIMITS = {name: limit for name, limit in vars(limits).items() if isinstance(limit, limits.Limit)}
TALK = {"messages": [{"role": "user", "content": "q"}, {"role": "assistant", "content": "a"}]}


def first_batch(kind, **options):
    return next(iter(kind(**{"num_workers": 0, "val_split": 0} | options).train_dataloader()))


def refused(message, kind, **options):
    with pytest.raises(dm.DataModuleError, match=message):
        capped(first_batch, kind, megabytes=200, seconds=20, **options)


def png():
    Image.new("RGB", (8, 8)).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def write_tar(name, members):
    """A number in place of a member's content is a hole of that size, which takes no room on the disk."""
    with open(name, "wb") as file:
        for member, content in members.items():
            header = member if isinstance(member, tarfile.TarInfo) else tarfile.TarInfo(member)
            header.size = content if isinstance(content, int) else len(content)
            file.write(header.tobuf(tarfile.GNU_FORMAT))
            file.seek(content, 1) if isinstance(content, int) else file.write(content)
            file.seek(-header.size % 512, 1)
        file.write(bytes(1024))
    return name


def test_the_manual_lists_each_limit_once():
    rows = re.findall(r"^\| (.+) \| (.+) \|$", (ROOT / "docs/limits.md").read_text(), re.M)[2:]
    assert rows == [(limit.what, f"{limit}{' *' * limit.spares_old_runs}") for limit in LIMITS.values()]


def test_each_limit_is_used():
    source = "".join(path.read_text() for path in (ROOT / "datamodules").rglob("*.py"))
    checked = [limits.PACKED_ARRAY, *limits.OF_OPTIONS.values()]
    assert [name for name, own in LIMITS.items() if f"limits.{name}" not in source and own not in checked] == []


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        (dm.DigitsDataModule, {"num_workers": 10**6}),
        (dm.DigitsDataModule, {"eval_num_workers": 10**6}),
        (dm.DigitsDataModule, {"prefetch_factor": 10**6}),
        (dm.DigitsDataModule, {"batch_size": 10**30}),
        (dm.DigitsDataModule, {"views": np.int64(10**6)}),
        (dm.DigitsDataModule, {"image_size": 10**5}),
        (dm.DigitsDataModule, {"image_size": (1, 10**30)}),
        (dm.TableDataModule, {"stride": 10**30, "lookback": 2, "path": "a.csv"}),
        (dm.ChatDataModule, {"seq_length": 10**9, "path": "a.jsonl"}),
        (dm.GPTDataModule, {"num_samples": [10**15, None, None], "corpora": "a.txt"}),
    ],
)
def test_an_absurd_option_is_refused_at_once(kind, options):
    with pytest.raises(dm.OptionError, match=f"`{next(iter(options))}` must be at most"):
        kind(**options)


def test_a_huge_number_that_stands_for_all_is_taken():
    most = 2**63 - 1
    batch = first_batch(dm.ArrayDataModule, arrays={"x": np.arange(9.0)}, batch_size=most, max_samples=most, seed=2**64)
    assert sorted(batch.inputs["x"].ravel().tolist()) == list(range(9))


def test_a_batch_is_limited_whatever_makes_it_large():
    message = "batch of .* too large: the limit for one device's batch is 8 GiB"
    refused(message, dm.DigitsDataModule, image_size=9000)
    refused(message, dm.CollocationDataModule, bounds={"x": (0, 1)}, batch_size=10**9)
    series = {"arrays": {"x": np.arange(2e5)}, "lookback": 10**5, "horizon": 1}
    refused(message, dm.ArrayDataModule, batch_size=10**5, **series)


@pytest.mark.parametrize("window", [{"lookback": 10**9, "horizon": 1}, {"lookback": 1, "horizon": 10**9}])
def test_a_window_beyond_the_data_is_refused_as_such(window):
    refused("needs 1,000,000,001 consecutive steps", dm.ArrayDataModule, arrays={"x": np.arange(99.0)}, **window)


def test_a_step_or_an_epoch_beyond_all_numbers():
    days = {"t": np.arange("2024-01", "2024-02", dtype="M8[D]").astype("M8[us]"), "x": np.arange(31.0)}
    with pytest.raises(dm.OptionError, match="`time_step` is '1000000000000ME', which leads beyond any date"):
        first_batch(dm.ArrayDataModule, arrays=days, time_by="t", lookback=2, horizon=1, time_step="1000000000000ME")
    with pytest.raises(dm.OptionError, match="Lower `steps_per_epoch`"):
        first_batch(dm.CollocationDataModule, bounds={"x": (0, 1)}, steps_per_epoch=2**62)


def test_a_long_range_is_given_up_early(monkeypatch):
    asked, find = [], glob.glob
    monkeypatch.setattr(glob, "glob", lambda name, **how: asked.append(name) or find(name, **how))
    Path("000000.tar").touch()
    for path, message in (
        ("{000000..999999}.tar", r"lacks 255 of the first 256 of its 1,000,000 files, such as 000001\.tar"),
        ("a{000000..999999}.tar", "there is no"),
        ("{0..1000}{0..1000}.tar", "the limit for the ranges in one path is 1,000,000 names"),
        ("{9..1}{9..1}.tar", "must count upwards"),
    ):
        with pytest.raises(dm.DataModuleError, match=message):
            first_batch(dm.WebDatasetDataModule, path=path)
    assert len(asked) < 10_000


def test_a_huge_image_in_a_shard_is_refused_or_skipped():
    files = {"a.png": png(), "a.cls": b"0", "b.png": 5 << 30, "b.cls": b"1", "c.png": png(), "c.cls": b"1"}
    options = {"path": write_tar("a.tar", files), "image_size": 8, "group_repeats": False}
    refused(r"a\.tar/b\.png is too large: .* 256 MiB", dm.WebDatasetDataModule, **options)
    with pytest.warns(UserWarning, match="Skipped 1 of the 3"):
        assert len(first_batch(dm.WebDatasetDataModule, on_bad_image="skip", **options)[1]) == 2
    refused(r"a\.tar/b\.png: it is too large: .* 256 MiB", dm.WebDatasetDataModule, **options)


def test_a_huge_image_in_an_archive_is_refused():
    write_tar("a.tar", {"x/a.png": 300 << 20, "y/b.png": 300 << 20})
    with zipfile.ZipFile("a.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for name in "x/a.png", "y/b.png":
            archive.writestr(name, png())
            archive.getinfo(name).file_size = 300 << 20
    for name in "a.tar", "a.zip":
        refused(rf"{name}/./.\.png: it is too large: .* 256 MiB", dm.ImageFolderDataModule, data_dir=name)


def test_a_zip_member_is_unpacked_in_pieces(monkeypatch):
    from datamodules.storage import archives

    monkeypatch.setattr(archives, "_INFLATED_AT_ONCE", 50)
    content = np.random.default_rng(0).bytes(300) + bytes(5000)
    with zipfile.ZipFile("a.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a", content)
    store = archives.ArchiveStore(Path("a.zip"), Path("cache"))
    assert [store.read("a", *ends) for ends in ((0, 5300), (70, 333))] == [content, content[70:333]]


@pytest.mark.parametrize("kind", [tarfile.GNUTYPE_LONGNAME, tarfile.XHDTYPE])
def test_a_long_header_is_not_read(kind):
    (header := tarfile.TarInfo("long")).type = kind
    path = write_tar("a.tar", {header: 1 << 30, "a.png": png()})
    refused(r"a\.tar: it is too large: the limit for a header", dm.WebDatasetDataModule, path=path)


@pytest.mark.parametrize("name", ["a.zip", "a.tar"])
def test_a_long_name_does_not_set_the_width_of_all(name):
    files = {f"{folder}/0.png": png() for folder in ("a", "b" * 60_000)}
    write_tar("a.tar", files)
    with zipfile.ZipFile("a.zip", "w") as archive:
        for member in files.items():
            archive.writestr(*member)
    refused(rf"{name}: it is too large: the limit for a file's path", dm.ImageFolderDataModule, data_dir=name)


def write_npz():
    with zipfile.ZipFile("a.npz", "w") as archive, archive.open("x.npy", "w") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": "<f4", "fortran_order": False, "shape": (10**11,)})
    return "a.npz"


def write_packed_npz():
    with zipfile.ZipFile("a.npz", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("x.npy", b"")
        archive.getinfo("x.npy").file_size = 3 << 30
    return "a.npz"


def write_hdf5(shape, dtype="f4", chunks=True):
    with h5py.File("a.h5", "w") as file:
        file.create_dataset("x", shape, dtype, chunks=chunks)
    return "a.h5"


def write_sparse():
    from scipy import io, sparse

    io.savemat("a.mat", {"x": sparse.csc_matrix((10**9, 9))})
    return "a.mat"


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (write_npz, r"'x' in a\.npz: it is cut short"),
        (write_packed_npz, r"'x.npy' in a\.npz is too large"),
        (write_sparse, r"'x' in a\.mat is too large"),
        (lambda: torch.save(torch.zeros(1).expand(10**12), "a.pt") or "a.pt", r"'a' in a\.pt is too large"),
        (lambda: write_hdf5((10**12, 2)), r"number of samples of /x in .*a\.h5 is too large"),
        (lambda: write_hdf5((9, 10**6, 10**6)), "One sample of /x in .* is too large"),
        (lambda: write_hdf5((10**6, 10**3), chunks=(10**6, 10**3)), "A chunk of /x in .* is too large"),
        (lambda: write_hdf5((10**6,), "S9999"), "All of /x in .* is too large"),
    ],
)
def test_an_array_that_a_small_file_declares(write, message):
    refused(message, dm.ArrayDataModule, path=write())


@pytest.mark.parametrize(
    ("shape", "chunks", "message"),
    [
        ((9, 10**6, 10**6), (1, 99, 99), "One time step of 'u'"),
        ((10**6, 99, 99), (10**6, 99, 99), "A chunk of 'u'"),
        ((10**12, 2, 2), (99, 2, 2), "The axis 'time'"),
        ((10**12,), (99,), "The axis 'u'"),
    ],
)
def test_a_cube_that_a_small_store_declares(shape, chunks, message):
    pytest.importorskip("xarray")
    pytest.importorskip("zarr")
    about = {"shape": shape, "chunks": chunks, "dtype": "<f4", "order": "C", "zarr_format": 2, "fill_value": 0}
    Path("a.zarr/u").mkdir(parents=True)
    Path("a.zarr/.zgroup").write_text('{"zarr_format": 2}')
    Path("a.zarr/u/.zarray").write_text(json.dumps(about | {"compressor": None, "filters": None}))
    Path("a.zarr/u/.zattrs").write_text(json.dumps({"_ARRAY_DIMENSIONS": ["time", "y", "x"] if shape[1:] else ["u"]}))
    refused(rf"{message} .. a\.zarr is too large", dm.ArrayDataModule, path="a.zarr")


def test_labels_and_pixels_that_a_small_file_declares():
    from datamodules.vision.read.idx import read_idx

    with h5py.File("train.h5", "w") as file:
        file.create_dataset("images", (10**11, 8, 8), "u1", chunks=True)
        file.create_dataset("labels", (10**11,), "u1", chunks=True)
    refused("All of /labels in .* is too large", dm.HDF5ImageDataModule, data_dir=".")
    Path("idx").write_bytes(struct.pack(">4I", 0x803, 2_000_000, 28, 28))
    with pytest.raises(dm.DataError, match="idx is too large"):
        capped(read_idx, Path("idx"), (28, 28))
    header = b"IHDR" + struct.pack(">II", 50_000, 50_000) + png()[24:29]
    content = png()[:12] + header + struct.pack(">I", zlib.crc32(header)) + png()[33:]
    write_tar("a.tar", {"a.png": content, "a.cls": b"0"})
    refused(r"a\.png: its 50000x50000 pixels are over the limit", dm.WebDatasetDataModule, path="a.tar")


@pytest.mark.parametrize(
    "template",
    [
        "{{ 'x' * 10**10 }}",
        "{% for a in range(99999) %}{% for b in range(99999) %}{{ messages * 99 }}{% endfor %}{% endfor %}",
        "{% set n = namespace(s='x') %}{% for a in range(40) %}{% set n.s = n.s ~ n.s %}{% endfor %}",
    ],
)
def test_a_template_that_writes_without_end(template):
    Path("a.jsonl").write_text(json.dumps(TALK))
    dm.ChatDataModule(path="a.jsonl", val_split=0).setup("fit")  # Or each child would import transformers.
    refused("What the chat template writes is too large", dm.ChatDataModule, path="a.jsonl", chat_template=template)


def test_a_long_conversation_is_refused_before_it_is_written(monkeypatch):
    monkeypatch.setattr(limits, "CONVERSATION", limits.CONVERSATION._replace(most=999))
    for messages, message in (
        (TALK["messages"] * 5001, "the length of a conversation is 10,000 messages"),
        ([{"role": "user", "content": "q" * 1000}], "before and after its template is 999 characters"),
        (TALK["messages"] * 99, "template writes"),
    ):
        Path("a.jsonl").write_text(f"{json.dumps(TALK)}\n{json.dumps({'messages': messages})}\n")
        with pytest.raises(dm.DataError, match=rf"(?=.*a\.jsonl, line 2, is too large).*{message}"):
            first_batch(dm.ChatDataModule, path="a.jsonl")


def test_a_tokenizer_with_a_huge_id_or_file():
    model = {"type": "WordLevel", "vocab": {"a": 0, "b": 4 * 10**9}, "unk_token": "a"}
    Path("tokenizer.json").write_text(json.dumps({"model": model}))
    Path("a.txt").write_text("a b")
    Path("a.jsonl").write_text(json.dumps(TALK))
    for kind, data in (dm.GPTDataModule, {"corpora": "a.txt"}), (dm.ChatDataModule, {"path": "a.jsonl"}):
        with pytest.raises(dm.DataError, match=r"largest id of the `tokenizer` tokenizer\.json is too large"):
            capped(lambda own=kind, given=data: own(tokenizer="tokenizer.json", **given).setup("fit"))
    with open("tokenizer.json", "wb") as file:
        file.truncate(1 << 30)
    refused(r"tokenizer\.json, of the `tokenizer`, is too", dm.ChatDataModule, tokenizer="tokenizer.json", **data)
