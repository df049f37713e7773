"""How copies are found, and what is read to find them. `tests/contract/test_leaks.py` has what follows from them."""

import hashlib
import io
import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import datamodules as dm
from datamodules.columns.arrays.read import lazy
from datamodules.inspection.audit import audit
from datamodules.rows import file_contents
from datamodules.rows.copies import find_copies
from tests.contract.given import put
from tests.vision.shards import write_tar

pytestmark = pytest.mark.filterwarnings("error::UserWarning:datamodules")


def decode(content):
    return np.array([len(content)])


def records(path="files", **options):
    return dm.RecordsDataModule(path=path, columns={"file": dm.FileColumn("bin", decode=decode)}, **options)


def sets_of(module, cache=True):
    (found,) = find_copies(module.opened_sources("train"), module.cache_root if cache else None)
    return sorted(found.indices[found.sets == number].tolist() for number in set(found.sets))


def write(contents, folder="files"):
    for number, content in enumerate(contents):
        put(Path(folder, "kind", f"{number:04}.bin"), content)


def altered(place, size=20_000):
    return bytes(place) + b"x" + bytes(size - place - 1)


@pytest.fixture
def reads(monkeypatch):
    counts = Counter()
    for name in "_middle", "whole_file":
        real = getattr(file_contents, name)
        monkeypatch.setattr(file_contents, name, lambda file, n=name, real=real: counts.update([n]) or real(file))
    return counts


@settings(max_examples=15)
@given(st.lists(st.tuples(st.sampled_from([0, 9_999, 10_000, 19_990]), st.sampled_from([19_999, 20_000])), min_size=1))
def test_files_are_copies_if_their_sha256_is_the_same(shapes):
    shutil.rmtree("files", ignore_errors=True)
    write(contents := [altered(*shape) for shape in shapes])
    digests = [hashlib.sha256(content).digest() for content in contents]
    expected = [[n for n, own in enumerate(digests) if own == digest] for digest in dict.fromkeys(digests)]
    assert sets_of(records()) == [members for members in expected if len(members) > 1]


def test_only_what_can_tell_is_read_and_only_once(reads):
    write([b"a", b"bb", altered(10_000), altered(10_001), altered(0), altered(1), altered(1), b"", b""])
    assert sets_of(records()) == [[5, 6]]
    assert reads == {"_middle": 7, "whole_file": 5}
    assert sets_of(records()) == [[5, 6]]
    assert reads == {"_middle": 7, "whole_file": 5}


def test_nothing_is_read_where_nothing_is_cut_or_given(reads):
    write([b"a"] * 4)
    assert len(records(val_split=0).split_indices("train")) == 4
    assert len(records(val_split=1, group_repeats=False).split_indices("val")) == 1
    assert not reads


def test_a_file_that_is_saved_over_or_replaced_is_noticed():
    write([b"%04d" % number for number in range(600)])
    assert sets_of(records()) == []
    Path("files/kind/0003.bin").write_bytes(b"0000")
    assert sets_of(records()) == [[0, 3]]
    put(Path("new.bin"), b"0002").replace("files/kind/0001.bin")
    assert sets_of(records()) == [[0, 3], [1, 2]]


def test_inspect_trusts_no_cache():
    write([b"%04d" % number for number in range(600)])
    module = records(val_split=0.5)
    train, val = (next(n for n in module.split_indices(name) if n % 3) for name in ("train", "val"))
    Path(f"files/kind/{val:04}.bin").write_bytes(b"%04d" % train)
    assert audit(records(val_split=0.5))[0].leaks.count == 1


def test_a_folder_an_archive_and_shards_have_the_same_copies():
    write(contents := [b"%d" % (number % 17) for number in range(20)])
    shutil.make_archive("files", "zip", "files")
    files = {f"{number:04}.bin": content for number, content in enumerate(contents)}
    write_tar(Path("files.tar"), files | {f"{number:04}.cls": "0" for number in range(20)})
    for path in "files", "files.zip", "files.tar":
        assert sets_of(records(path)) == [[0, 17], [1, 18], [2, 19]]
    write([b"3", b"new", b"other"], "more")
    with pytest.warns(UserWarning, match="^1 train samples"):
        assert 3 not in records(
            "files.tar",
            val_path=write_tar(Path("more.tar"), {"a.bin": b"3", "a.cls": "0", "b.bin": b"x", "b.cls": "0"}),
        ).split_indices("train")
    with pytest.warns(UserWarning, match="^1 train samples"):
        assert 3 not in records("files.zip", val_path="more").split_indices("train")


def test_files_that_are_all_the_same_are_refused_with_the_way_out():
    write([b"a"] * 20)
    with pytest.raises(dm.OptionError, match=r"20 have a copy.*`group_repeats`"):
        records().setup()


def test_groups_that_a_placeholder_chains_together_are_refused_with_the_way_out():
    for number in range(60):
        put(Path(f"files/kind/p{number // 3}_{number}.bin"), b"%d" % number if number % 3 else b"blank")
    with pytest.raises(dm.OptionError, match=r"20 have a copy.*`group_repeats`"):
        records(groups=r"p\d+").setup()
    Path("files/kind/p0_0.bin").write_bytes(b"its own")
    with pytest.raises(dm.OptionError, match=r"only 3 of the 18 .* 19 have a copy"):
        records(groups=r"p\d+", val_split=0.3).setup()


@pytest.mark.parametrize("in_file", [False, True])
def test_arrays_that_differ_in_one_value_far_from_the_middle_are_no_copies(in_file, monkeypatch):
    monkeypatch.setattr(lazy, "LAZY_FROM", 1 if in_file else 1 << 30)
    x = np.zeros((12, 10, 10), np.float32)
    x[:, 0, 0] = [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 2, 3]
    Path("arrays").mkdir()
    np.save("arrays/x.npy", x)
    np.save("arrays/y.npy", np.arange(12.0) == 11)
    assert sets_of(dm.ArrayDataModule(path="arrays", labels="y")) == [[2, 10]]


def test_wine_has_no_row_in_two_splits_and_its_val_split_keeps_its_size(real_data):
    (path,) = real_data.glob("tables/**/winequality-red.csv")
    module = dm.TableDataModule(path=path, labels="quality", stratify_by="quality")
    rows = pd.read_csv(io.StringIO(path.read_text()), sep=None, engine="python")
    train, val = (set(rows.iloc[module.split_indices(name)].itertuples(index=False)) for name in ("train", "val"))
    assert not train & val
    assert len(module.split_indices("val")) == 160
    assert audit(module)[0].passed
    assert not audit(module.with_options(group_repeats=False))[0].passed


def test_rows_that_differ_in_an_excluded_column_are_no_leak():
    rows = pd.DataFrame({"name": [f"n{n}" for n in range(40)], "x": np.arange(40) % 25 / 2, "y": 0.5})
    module = dm.TableDataModule(path=rows, labels="y", exclude="name", val_split=0.5)
    report = audit(module)[0]
    assert sets_of(module) == []
    assert report.passed
    assert "look the same to a model" in report.notes[0]


def test_a_checkpoint_of_many_rows_refuses_some_of_them_when_its_training_data_is_gone():
    rows = pd.DataFrame(np.random.default_rng(0).random((2100, 2)), columns=["x", "y"])
    next(iter((module := dm.TableDataModule(path=rows[:2000], labels="y", val_split=0)).train_dataloader()))
    state = module.state_dict()
    assert len(str(state["trained_samples"])) < 2100
    new, mixed = (dm.TableDataModule(test_path=rows[first:], labels="y") for first in (2000, 1950))
    for module in new, mixed:
        module.follow_checkpoint(state)
    assert len(new.test_dataloader().dataset) == 100
    assert len(mixed.predict_dataloader().dataset) == 150
    with pytest.raises(dm.DataError, match="trained on 6 or more of the 150 test samples"):
        mixed.test_dataloader()


def test_rows_that_mostly_repeat_stay_together_only_on_request():
    x = np.tile(np.arange(40.0), 3)
    for group_repeats, are_apart in (None, False), (True, True):
        module = dm.ArrayDataModule(arrays={"x": x, "y": x}, labels="y", group_repeats=group_repeats)
        assert set(x[module.split_indices("val")]).isdisjoint(x[module.split_indices("train")]) == are_apart


@pytest.mark.parametrize("order", ["C", "F"])
def test_large_arrays_are_compared_with_small_ones_and_hardly_read(order, monkeypatch):
    monkeypatch.setattr(lazy, "LAZY_FROM", 15_000)
    x = np.random.default_rng(0).random((210, 6, 7), np.float32)
    for name, rows in {"a": x[:100], "b": x[100:200], "c": x[[150, *range(200, 210)]]}.items():
        Path(name).mkdir()
        np.save(f"{name}/x.npy", np.asarray(rows, order=order))
    taken, real = [], lazy.MappedArray._read
    monkeypatch.setattr(lazy.MappedArray, "_read", lambda *given: taken.extend(given[-1]) or real(*given))
    with pytest.warns(UserWarning, match="^1 train samples"):
        train = dm.ArrayDataModule(path=["a", "b"], val_path="c", each_file="part").split_indices("train")
    assert set(range(200)) - set(train) == {150}
    assert 0 < len(taken) < 100
