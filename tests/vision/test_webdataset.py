"""Tar shards, with the `webdataset` library as the oracle."""

import gzip
import io
import json
import subprocess
import tarfile
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
import webdataset
from PIL import Image

import datamodules as dm
from datamodules.rows import shard_index
from tests.support.training import epoch_of
from tests.vision.shards import NAMES, jpeg, sample, write_shards, write_tar

make = partial(dm.WebDatasetDataModule, image_size=16, val_split=0, num_workers=0, return_indices=True)


def samples(numbers):
    return {name: content for number in numbers for name, content in sample(number).items()}


def learned(module):
    """Return each training sample's target, in the order of the files."""
    _, targets, indices = map(torch.cat, zip(*module.train_dataloader(), strict=True))
    return targets[indices.argsort()].tolist()


def test_samples_and_labels_are_those_of_the_webdataset_library(tmp_path):
    with webdataset.ShardWriter(str(tmp_path / "s-%02d.tar"), maxcount=7, verbose=0) as writer:
        for n in range(20):
            image = {"png" if n % 2 else "jpg": Image.open(io.BytesIO(jpeg(n)))}
            writer.write({"__key__": f"v1.0/{'long' * 30}/\u00e9{n}", "cls": 1 + n % 4 * 2, "seg.txt": "x", **image})
    pattern = str(tmp_path / "s-{00..02}.tar")
    expected = list(
        webdataset.WebDataset(pattern, shardshuffle=False).decode("rgb8").to_tuple("jpg;png", "cls", "__key__")
    )
    module = make(path=pattern)
    assert learned(module) == [label for _, label, _ in expected]
    assert module.num_classes == 8
    for (pixels, _, key), ours, name in zip(
        expected, module.opened_sources("train")[0].read(np.arange(20)), module.file_names("train"), strict=True
    ):
        assert np.abs(pixels.astype(int) - ours).max() <= 2
        assert f".tar/{key}." in name


def test_member_order_and_compression_change_nothing(tmp_path):
    expected = epoch_of(make(path=write_shards(tmp_path / "plain")).train_dataloader())
    scattered = write_shards(tmp_path / "scattered", scattered=True)
    assert epoch_of(make(path=scattered).train_dataloader()) == expected
    for shard in scattered.parent.glob("*.tar"):
        shard.with_suffix(".tar.gz").write_bytes(gzip.compress(shard.read_bytes()))
    assert epoch_of(make(path="*.tar.gz", data_dir=scattered.parent).train_dataloader()) == expected
    with pytest.raises(dm.OptionError, match=r"Unpacking 3 shards takes .* cannot be read in place"):
        make(path="*.tar.gz", data_dir=scattered.parent, cache_limit="9kB").setup()


def test_a_shard_that_the_tar_program_made_on_a_mac(tmp_path):
    (folder := tmp_path / "files").mkdir()
    for n in range(6):
        (folder / f"{n}.JPEG").write_bytes(jpeg(n))
        (folder / f"._{n}.JPEG").write_bytes(b"resource fork")
        (folder / f"{n}.CLS").write_bytes(b"\xef\xbb\xbf %d\r\n" % (n % 2))
    (folder / "6.JPEG").hardlink_to(folder / "0.JPEG")
    (folder / "6.cls").symlink_to("1.CLS")
    (folder / "README.md").write_text("Photos.")
    subprocess.run(["tar", "--sort=name", "-cf", "a.tar", "-C", folder, "."], check=True)
    with pytest.warns(UserWarning, match=r"1 names, such as .*a.tar/README.md, have no image"):
        assert learned(make(path="a.tar")) == [0, 1, 0, 1, 0, 1, 1]


def test_class_numbers_are_kept_however_they_are_spelled(tmp_path):
    def shard(classes):
        files = {f"{n}.jpg": jpeg(n) for n in range(4)} | {f"{n}.cls": cell for n, cell in enumerate(classes)}
        return make(path=write_tar(tmp_path / f"{classes[-1]}.tar", files))

    assert learned(shard(["1.0", "003", "+3", "10"])) == [1, 3, 3, 10]


def test_fields_of_json_give_each_task(tmp_path):
    path, numbers = write_shards(tmp_path), range(60)
    classes = make(path=path, labels=["json.label"])
    assert (classes.task, classes.class_names) == ("multiclass", list(NAMES))
    assert learned(classes) == [n % 3 for n in numbers]
    assert learned(make(path=path, labels="json.price")) == [[100.5 + n] for n in numbers]
    assert learned(make(path=path, labels=["json.tags"])) == [[n >> bit & 1 for bit in range(3)] for n in numbers]
    both = make(path=path, labels=["json.price", "cls"])
    assert (both.label_names, learned(both)) == (["json.price", "cls"], [[100.5 + n, n % 3] for n in numbers])
    assert learned(make(path=path, task="regression")) == [[n % 3] for n in numbers]


def test_splits_are_stratified_and_keep_groups_whole(tmp_path):
    path = write_shards(tmp_path, each=40)
    assert make(path=path, val_split=0.25).class_counts("val").tolist() == [10, 10, 10]
    grouped = make(path=path, val_split=0.25, group_by="json.owner.id")
    assert not set(grouped.split_indices("train") // 4) & set(grouped.split_indices("val") // 4)
    by_price = make(path=path, val_split=0.25, stratify_by="json.price")
    assert np.bincount(by_price.split_indices("val") // 12).tolist() == [3] * 10


def test_other_shards_are_numbered_as_training_is(tmp_path):
    train, val = write_shards(tmp_path), write_tar(tmp_path / "val.tar", samples([200, 203]))
    for labels in None, ["json.label"]:
        module = make(path=train, val_path=val, val_split=None, labels=labels)
        assert next(iter(module.val_dataloader()))[1].tolist() == [2, 2]
    write_tar(val, {"a.jpg": jpeg(0), "a.cls": "3"})
    with pytest.raises(dm.DataError, match=r"val.tar/a.jpg has the class '3', which the training"):
        make(path=train, val_path=val, val_split=None).setup()
    with pytest.raises(dm.DataError, match=r"`path` and `val_path` share 1 files"):
        make(path=train, val_path=tmp_path / "train-001.tar", val_split=None).setup()


@pytest.mark.parametrize("hidden", [{}, {"a.cls": "-1"}])
def test_shards_without_labels_are_predicted_on(tmp_path, hidden):
    module = make(path=write_shards(tmp_path), test_path=write_tar(tmp_path / "new.tar", {"a.jpg": jpeg(0)} | hidden))
    assert not module.has_split("test")
    assert module.file_names("predict") == [f"{tmp_path}/new.tar/a.jpg"]


def test_views_need_no_labels(tmp_path):
    path = write_tar(tmp_path / "a.tar", {f"{n}.jpg": jpeg(n) for n in range(5)})
    assert next(iter(make(path=path, views=2).train_dataloader()))[0].shape == (5, 2, 3, 16, 16)
    with pytest.raises(dm.OptionError, match=r"'cls', which no sample .* They have: 'jpg'.* set `views`"):
        make(path=path).setup()


def test_image_column_chooses_among_a_samples_images(tmp_path):
    path = write_tar(tmp_path / "a.tar", {"0.left.jpg": jpeg(0), "0.right.jpg": jpeg(1), "0.cls": "0"})
    with pytest.raises(dm.OptionError, match=r"two images for one sample, 0.left.jpg and 0.right.jpg"):
        make(path=path).setup()
    assert make(path=path, image_column="right.jpg").file_names("train") == [f"{path}/0.right.jpg"]


@pytest.mark.parametrize(
    ("extra", "options", "message"),
    [
        ([("x.jpg", jpeg(0))], {}, r"a.tar/x.jpg, column 'cls': the cell is empty"),
        ([("x.cls", "1")], {}, r"1 samples have a label and no image, such as .*a.tar/x"),
        ([("photos/00001.cls", "2")], {}, "holds photos/00001.cls twice"),
        ([("x.jpg", jpeg(0)), ("x.cls", b"\x80\x04.")], {}, "a.tar/x.cls: it is not UTF-8 text"),
        ([("x.jpg", jpeg(0)), ("x.json", "{")], {"labels": "json.label"}, "a.tar/x.json as JSON"),
        ([("x.jpg", jpeg(0)), ("x.json", "[1]")], {"labels": "json.label"}, "x.json is not a JSON object"),
        ([("x.jpg", jpeg(0)), ("x.json", "{}")], {"labels": "json.label"}, "x.jpg, column 'json.label': the cell is"),
        ([], {"labels": "json.kind"}, r"'json.kind', which no sample .* 'json.label', 'json.price'"),
        ([("x.rf.1.jpg", jpeg(0)), ("x.rf.1.txt", "a")], {"labels": "txt"}, "ends at its first full stop"),
        ([], {"image_column": "png"}, "holds no image that ends in .png. Its files end in: jpg, cls, json"),
        ([("x.jpg", b"text"), ("x.cls", "1")], {}, r"Cannot read .*a.tar/x.jpg: .* `on_bad_image`"),
    ],
)
def test_a_faulty_sample_is_named(tmp_path, extra, options, message):
    path = write_tar(tmp_path / "a.tar", [*samples(range(6)).items(), *extra])
    with pytest.raises(dm.DataModuleError, match=message):
        epoch_of(make(path=path, **options).train_dataloader())


def test_on_bad_image_skips_missing_and_damaged_images(tmp_path):
    path = write_tar(tmp_path / "a.tar", samples(range(6)) | {"x.cls": "1", "y.jpg": "text", "y.cls": "1"})
    with pytest.warns(UserWarning, match="Skipped 2 of the 8"):
        assert learned(module := make(path=path, on_bad_image="skip")) == [0, 1, 2, 0, 1, 2]
    assert module.skipped_images == [f"{path}/x", f"{path}/y.jpg"]


@pytest.mark.parametrize("where", ["in a file", "in a header", "between files"])
def test_a_shard_that_is_cut_short_is_refused(tmp_path, where):
    path = write_tar(tmp_path / "a.tar", samples(range(6)))
    with tarfile.open(path) as tar:
        start = tar.getmembers()[9].offset
    path.write_bytes(path.read_bytes()[: start + {"in a file": 600, "in a header": 100, "between files": 0}[where]])
    with pytest.raises(dm.DataError, match=r"a.tar: it is cut short"):
        make(path=path).setup()


def test_each_shard_is_indexed_once_and_again_when_it_changes(tmp_path, monkeypatch):
    indexed, index = [], shard_index._index
    monkeypatch.setattr(shard_index, "_index", lambda path, *rest: indexed.append(path.name) or index(path, *rest))
    write_shards(tmp_path)
    make(path="train-{000..001}.tar").setup()
    loader = make(path="train-*.tar").train_dataloader()
    assert indexed == ["train-000.tar", "train-001.tar", "train-002.tar"]
    write_tar(tmp_path / "train-001.tar", samples([0, 1]))
    with pytest.raises(dm.StoreError, match=r"train-001.tar has changed since it was opened"):
        epoch_of(loader)
    assert len(make(path="train-*.tar").split_indices("train")) == 42
    assert indexed[3:] == ["train-001.tar"]


@pytest.mark.parametrize("labels", [None, ["json.label"]])
def test_the_labels_are_mapped_and_not_copied_by_each_rank(tmp_path, labels):
    (train,) = make(path=write_shards(tmp_path), labels=labels).splits_named("train")
    assert isinstance(train.source_labels.base, np.memmap)


def test_the_index_keeps_its_format(tmp_path):
    files = {"a.jpg": b"A" * 600, "b.cls": "7", "b.jpg": b"B", "a.cls": "2"}
    make(path=write_tar(tmp_path / "a.tar", files, format=tarfile.USTAR_FORMAT), cache_dir="cache").setup()
    (own,), (joined,) = (filter(Path.is_dir, tmp_path.glob(f"cache/shards/{kind}-*")) for kind in ("tar", "joined"))
    with np.load(own / "index.npz") as saved:
        arrays = {name: saved[name].tolist() for name in ("blocks", "sizes", "codes_labels")}
        assert saved["names"].tobytes() == b"a.jpg\0b.jpg\0"
        assert json.loads(saved["facts"].tobytes())["values"] == {"labels": ['["2"]', '["7"]']}
    assert (shard_index.VERSION, arrays) == (3, {"blocks": [1, 6], "sizes": [600, 1], "codes_labels": [0, 1]})
    assert np.fromfile(joined / "places.bin", "<u4").tolist() == [1, 600, 6, 1]
    assert np.fromfile(joined / "labels.bin", "<i8").tolist() == [2, 7]
    assert json.loads((joined / "facts.json").read_text())["digest"] == "27aced4da410331eebbac2cd"


def test_options_that_cannot_apply_are_refused(tmp_path):
    for options, message in (
        ({"path": "pipe:curl -s http://127.0.0.1/a.tar"}, "`pipe:` command"),
        ({}, "`path` must be a tar file"),
    ):
        with pytest.raises(dm.OptionError, match=message):
            make(**options)
    with pytest.raises(dm.OptionError, match=r"Name its shards, as in .*train-\*.tar"):
        make(path=tmp_path).setup()
