import pickle
import tracemalloc
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal
from scipy.io import savemat

from datamodules import ArrayDataModule, DataError
from tests.science.support import whole
from tests.support.training import epoch_of

RNG = np.random.default_rng(0)
DATA = {
    "field": RNG.normal(size=(12, 3, 4)),
    "wave": RNG.normal(size=(12, 2)) + 1j * RNG.normal(size=(12, 2)),
    "count": RNG.integers(0, 99, (12, 1), np.int32),
    "mask": RNG.random((12, 2)) < 0.5,
}
TYPES = {"field": np.float32, "wave": np.complex64, "count": np.int32, "mask": np.bool_}


def write_hdf5(path, **storage):
    with h5py.File(path, "w") as file:
        for name, array in DATA.items():
            file.create_dataset(name, data=array.astype(array.dtype.newbyteorder(">")), **storage)


def write_mat73(path, **storage):
    with h5py.File(path, "w", userblock_size=512) as file:
        for name, array in DATA.items():
            kind = {"i": "int32", "b": "logical"}.get(array.dtype.kind, "double")
            stored = np.ascontiguousarray(array.T, np.uint8 if kind == "logical" else None)
            stored = stored.view([("real", "f8"), ("imag", "f8")]) if name == "wave" else stored
            file.create_dataset(name, data=stored, **storage).attrs["MATLAB_class"] = np.bytes_(kind)
        file["#refs#/a"] = [0]
    with open(path, "r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")


def write_folder(path):
    path.mkdir()
    for name, array in DATA.items():
        np.save(path / name, np.asfortranarray(array) if name == "field" else array)


WRITERS = {
    "a.npz": lambda path: np.savez_compressed(path, **DATA),
    "a.PT": lambda path: torch.save({name: torch.tensor(array) for name, array in DATA.items()}, path),
    "a.mat": lambda path: savemat(path, DATA),
    "v73.mat": write_mat73,
    "v73-gzip.mat": lambda path: write_mat73(path, compression="gzip"),
    "a.h5": write_hdf5,
    "gzip.hdf5": lambda path: write_hdf5(path, compression="gzip"),
    "folder": write_folder,
}


@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize("name", WRITERS)
def test_every_format_keeps_shapes_complex_values_and_integers(tmp_path, monkeypatch, name, lazy):
    if lazy:
        monkeypatch.setattr("datamodules.columns.arrays.read.lazy.LAZY_FROM", 0)
    WRITERS[name](tmp_path / name)
    inputs, _, _ = whole(ArrayDataModule(path=tmp_path / name, val_split=0, batch_size=5))
    assert inputs.keys() == DATA.keys()
    for key, array in DATA.items():
        assert_array_equal(inputs[key], array.astype(TYPES[key]), strict=True)


@pytest.mark.parametrize("name", ["folder", "a.h5", "gzip.hdf5"])
def test_lazy_files_serve_processes_and_pickle_once_open(tmp_path, monkeypatch, name):
    monkeypatch.setattr("datamodules.columns.arrays.read.lazy.LAZY_FROM", 0)
    WRITERS[name](tmp_path / name)
    options = {"inputs": ["field"], "horizon": 2, "val_split": 0, "batch_size": 4, "standardize": True}
    expected = epoch_of(ArrayDataModule(arrays=DATA, **options).train_dataloader())
    module = ArrayDataModule(path=tmp_path / name, num_workers=1, worker_mode="process", **options)
    assert epoch_of(module.train_dataloader()) == expected
    (loader := pickle.loads(pickle.dumps(module)).train_dataloader()).set_epoch(0)
    assert epoch_of(loader) == expected


@pytest.mark.parametrize("name", ["u.npy", "u.h5"])
def test_a_huge_file_is_not_loaded(tmp_path, name):
    shape, path = (20_000, 512, 1024), tmp_path / name  # 78 GiB, nearly all of it a hole in the file.
    if name == "u.npy":
        np.lib.format.open_memmap(path, "w+", np.float64, shape)[1] = 7
    else:
        with h5py.File(path, "w") as file:
            file.create_dataset("u", shape, np.float64, chunks=(1, *shape[1:]))[1] = 7
    tracemalloc.start()
    module = ArrayDataModule(path=path, batch_size=2, sampler="sequential", val_split=0, num_workers=0)
    batch = next(iter(module.train_dataloader()))
    assert module.state_dict()["fingerprint"]["data"]["length"] == 20_000
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert batch.inputs["u"].mean((1, 2)).tolist() == [0, 7]
    assert peak < 1 << 27
    with pytest.raises(DataError, match="over the limit of 2 GiB"):
        ArrayDataModule(path=path, inputs=["u"], labels=["u"], weights={"u": lambda inputs: 1}).setup()
    path.unlink()


def test_a_matlab_row_is_a_value_for_each_sample_and_its_text_is_classes():
    savemat("a.mat", {"x": np.arange(4.0), "kind": ["ice", "steam", "ice", "steam"]})
    module = ArrayDataModule(path="a.mat", labels=["kind"], val_split=0)
    inputs, labels, _ = whole(module)
    assert inputs["x"].tolist() == [[0], [1], [2], [3]]
    assert (labels["kind"].tolist(), module.class_names) == ([0, 1, 0, 1], ["ice", "steam"])


def test_darcy_has_its_own_test_file(real_data):
    module = ArrayDataModule(data_dir=real_data / "science", path="darcy_train_16.pt", test_path="darcy_test_16.pt")
    assert [len(module.split_indices(name)) for name in ("train", "val", "test")] == [900, 100, 50]
    stored = torch.load(real_data / "science/darcy_test_16.pt", weights_only=True)
    for name, array in whole(module, "test")[0].items():
        assert_array_equal(array, stored[name].numpy(), strict=True)


class Touch:
    def __reduce__(self):
        return Path.touch, (Path("ran"),)


@pytest.mark.parametrize("name", ["a.npz", "a.npy", "a.pt"])
def test_loading_runs_no_code(name):
    objects = np.array([Touch()])
    {"a.npz": np.savez, "a.npy": np.save, "a.pt": lambda path, _: torch.save({"x": Touch()}, path)}[name](name, objects)
    with pytest.raises(DataError, match=f"Cannot read .*{name}"):
        ArrayDataModule(path=name).setup()
    assert not Path("ran").exists()


@pytest.mark.parametrize("kept", [0, 0.05, 0.6])
@pytest.mark.parametrize("name", ["a.npz", "a.PT", "a.mat", "v73.mat", "a.h5", "a.npy"])
def test_a_cut_off_file_is_named(name, kept):
    WRITERS.get(name, lambda path: np.save(path, DATA["field"]))(name)
    content = Path(name).read_bytes()
    Path(name).write_bytes(content[: int(kept * len(content))])
    with pytest.raises(DataError, match=name):
        ArrayDataModule(path=name, inputs=None if name == "a.npy" else list(DATA)).setup()
