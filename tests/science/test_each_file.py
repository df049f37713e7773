"""`each_file`: a file as a part of one whole, as a series, or as one sample."""

import numpy as np
import pandas as pd
import pytest
import torch

from datamodules import ArrayDataModule, TableDataModule

WINDOWS = {"lookback": 2, "horizon": 1, "each_file": "series", "num_workers": 0}


def run(number):
    """A step's values say which run it is in, and when."""
    steps = 5 + number % 3
    return np.broadcast_to((100 * number + np.arange(steps, dtype="f4"))[:, None], (steps, 3)).copy()


def save(path, **arrays):
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".npz":
        np.savez(path, **arrays)
    elif path.suffix == ".npy":
        np.save(path, arrays["u"])
    elif path.suffix == ".pt":
        torch.save({name: torch.tensor(values) for name, values in arrays.items()}, path)
    elif path.suffix == ".mat":
        pytest.importorskip("scipy.io").savemat(path, arrays)
    elif path.suffix == ".h5":
        with pytest.importorskip("h5py").File(path, "w") as file:
            file.update(arrays)
    elif path.suffix == ".csv":
        pd.DataFrame(arrays | {"u": arrays["u"][:, 0]}).to_csv(path, index=False)
    elif not path.suffix:
        for name, values in arrays.items():
            save(path / f"{name}.npy", u=values)
    else:
        variables = {name: (("time", "x")[: np.ndim(values)], values) for name, values in arrays.items()}
        cube = pytest.importorskip("xarray").Dataset(variables, {"time": np.arange(len(arrays["u"]))})
        cube.to_netcdf(path, engine="h5netcdf") if path.suffix == ".nc" else cube.to_zarr(path, consolidated=False)


def runs(folder, suffix=".npz", numbers=range(6), **more):
    for number in numbers:
        save(folder / f"run{number}{suffix}", u=run(number), **{name: of(number) for name, of in more.items()})
    return str(folder / f"run*{suffix}")


def whole(loader, part=0, name="u"):
    return torch.cat([batch[part][name] for batch in loader]).numpy()


def windows(loader):
    """Return the first value of each step of each window."""
    steps = [torch.cat([batch.inputs["u"], batch.labels["u"]], 1) for batch in loader]
    return sorted(map(tuple, torch.cat(steps)[:, :, 0].tolist()))


def numbers(loader):
    return {int(window[0] // 100) for window in windows(loader)}


def windows_of(numbers):
    return sorted(tuple(run(n)[at : at + 3, 0].tolist()) for n in numbers for at in range(len(run(n)) - 2))


@pytest.mark.parametrize("suffix", [".npz", ".npy", ".pt", ".mat", ".h5", "", ".nc", ".zarr", ".csv"])
def test_windows_stay_in_a_file_and_whole_files_are_held_out(tmp_path, suffix):
    kind = TableDataModule if suffix == ".csv" else ArrayDataModule
    data = kind(path=runs(tmp_path, suffix, range(4)), inputs="u", val_split=1, test_split=1, **WINDOWS)
    loaders = data.train_dataloader(), data.val_dataloader(), data.test_dataloader()
    held = list(map(numbers, loaders))
    assert list(map(len, held)) == [2, 1, 1]
    assert set.union(*held) == set(range(4))
    assert list(map(windows, loaders)) == list(map(windows_of, held))


def test_parameters_are_inputs_and_no_labels(tmp_path):
    path = runs(tmp_path, nu=lambda n: n / 2, x=lambda n: np.arange(5.0))  # As long as the steps of some files.
    inputs, labels, _ = next(iter(ArrayDataModule(path=path, val_split=0, **WINDOWS).train_dataloader()))
    assert list(labels) == ["u"]
    assert inputs["x"].shape[1:] == (2, 5)
    assert torch.equal(inputs["nu"], inputs["u"][:, :, 0] // 100 / 2)
