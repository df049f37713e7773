"""`each_file`: a file as a part of one whole, as a series, or as one sample."""

import shutil
import zipfile

import numpy as np
import pandas as pd
import pytest
import torch

from datamodules import ArrayDataModule, DataModuleError, TableDataModule, limits
from datamodules.columns.arrays.read import lazy
from datamodules.columns.arrays.read.arrays import is_in_file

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


def test_an_array_of_another_length_is_a_parameter_only_if_it_is_named(tmp_path):
    path = runs(tmp_path, numbers=[0, 3], force=lambda n: np.arange(4.0) + n)
    with pytest.raises(DataModuleError, match=r"'force' in .*run0.npz has 4 rows, but 'u' has 5 steps"):
        ArrayDataModule(path=path, **WINDOWS).setup()
    data = ArrayDataModule(path=path, inputs=["u", "force"], **WINDOWS)
    assert whole(data.val_dataloader(), name="force").shape == (3, 2, 4)


def test_folds_and_groups_hold_out_whole_files(tmp_path):
    path = runs(tmp_path, nu=lambda n: n // 2)
    folds = [ArrayDataModule(path=path, group_by="nu", num_folds=3, fold=fold, **WINDOWS) for fold in range(3)]
    assert sorted(sorted(numbers(data.val_dataloader())) for data in folds) == [[0, 1], [2, 3], [4, 5]]
    with pytest.raises(DataModuleError, match="counts files"):
        ArrayDataModule(path=path, val_split=6, **WINDOWS).setup()


@pytest.mark.parametrize("suffix", [".npz", ".csv"])
def test_dates_and_named_times_cut_every_file_unless_the_file_is_the_group(tmp_path, suffix):
    days = np.datetime64("2024-01-01") + np.arange(7)
    kind = TableDataModule if suffix == ".csv" else ArrayDataModule
    for name, times, options in ("dates", days, {}), ("numbers", np.arange(7), {"time_by": "t"}):
        options |= {"path": runs(tmp_path / name, suffix, [2, 5], t=lambda n, times=times: times), "inputs": "u"}
        assert windows(kind(val_split=1, **options, **WINDOWS).val_dataloader()) == [(204, 205, 206), (504, 505, 506)]
        held = kind(val_split=1, group_by="file", **options, **WINDOWS).val_dataloader()
        assert windows(held) in (windows_of([2]), windows_of([5]))


def test_statistics_are_those_of_the_train_files(tmp_path):
    path = runs(tmp_path)
    trained = numbers(ArrayDataModule(path=path, val_split=2, **WINDOWS).train_dataloader())
    data = ArrayDataModule(path=path, val_split=2, standardize=True, **WINDOWS)
    np.testing.assert_allclose(data.standardizer.mean["u"], np.concatenate(list(map(run, trained))).mean(0))


@pytest.mark.parametrize("options", [{}, {"time_by": "t"}])
def test_other_runs_may_have_the_times_and_the_names_of_the_trained_ones(tmp_path, options):
    path = runs(tmp_path / "train", numbers=[0, 1], t=lambda n: np.arange(len(run(n))))
    save(other := tmp_path / "val" / "run0.npz", u=run(3), t=np.arange(5))
    options = options | WINDOWS | {"path": path, "inputs": "u"}
    assert windows(ArrayDataModule(val_path=other, **options).val_dataloader()) == windows_of([3])
    with pytest.raises(DataModuleError, match="share 1 files"):
        ArrayDataModule(val_path=tmp_path / "train" / "run0.npz", **options).setup()


def test_a_table_has_series_within_its_files_and_may_have_a_column_called_file(tmp_path):
    for number in range(3):
        rows = {"file": ["a"] * 3 + ["b"] * 3, "u": 100 * number + np.array([0, 1, 2, 10, 11, 12])}
        pd.DataFrame(rows).to_csv(tmp_path / f"{number}.csv", index=False)
    data = TableDataModule(path=tmp_path / "*.csv", series_by="file", val_split=0, **WINDOWS)
    assert windows(data.train_dataloader()) == [(n, n + 1, n + 2) for n in (0, 10, 100, 110, 200, 210)]


def test_without_windows_the_rows_of_a_file_stay_in_one_split(tmp_path):
    data = ArrayDataModule(path=runs(tmp_path, nu=float), labels="nu", each_file="series", val_split=0.3)
    train, val = (set(whole(loader, 1, "nu")) for loader in (data.train_dataloader(), data.val_dataloader()))
    assert train == set(range(6)) - val
    assert val


def fields(folder, suffix=".npz", count=6, **more):
    for number in range(count):
        arrays = {name: of(number) for name, of in more.items()}
        save(folder / f"run{number}{suffix}", u=np.full((4, 3), number, "f4"), **arrays)
    return str(folder / f"run*{suffix}")


@pytest.mark.parametrize("suffix", [".npz", ".pt", ".mat", ".h5", "", ".nc", ".zarr"])
def test_each_file_is_a_sample_with_its_arrays_whole(tmp_path, suffix):
    path = fields(tmp_path, suffix, 3, nu=lambda n: n / 2)
    data = ArrayDataModule(path=path, labels="nu", each_file="sample", val_split=0, num_workers=0)
    ((inputs, labels, _),) = data.train_dataloader()
    assert sorted(labels["nu"].flatten().tolist()) == [0, 0.5, 1]
    assert torch.equal(inputs["u"], 2 * labels["nu"].reshape(3, 1, 1).expand(3, 4, 3))


@pytest.mark.parametrize(
    ("name", "options"), [("values", {}), ("a", {"inputs": "a"}), ("a", {"aliases": {"a": "values"}})]
)
def test_a_folder_of_bare_arrays_has_one_name(tmp_path, name, options):
    fields(tmp_path / "runs", ".npy")
    for each_file, shape in ("sample", (6, 4, 3)), ("part", (24, 3)):
        data = ArrayDataModule(path=tmp_path / "runs", each_file=each_file, val_split=0, **options)
        assert whole(data.train_dataloader(), name=name).shape == shape


@pytest.mark.parametrize(
    ("arrays", "fault"),
    [
        ({"u": np.zeros((5, 3), "f4")}, r"shape \(5, 3\) in .*run5.npz"),
        ({"u": np.full((4, 3), np.nan, "f4")}, "run5.npz has NaN"),
        ({"v": np.zeros((4, 3), "f4")}, "run5.npz has no such array"),
        (None, "run5.npz has changed"),
    ],
)
def test_a_file_is_read_only_for_its_batch_and_is_named_if_it_is_wrong(tmp_path, arrays, fault):
    path = fields(tmp_path, count=10)
    if arrays:
        save(tmp_path / "run5.npz", **arrays)
    data = ArrayDataModule(path=path, each_file="sample", val_split=0, num_workers=0)
    data.setup()
    if not arrays:
        save(tmp_path / "run5.npz", u=np.ones((4, 3)))
    with pytest.raises(DataModuleError, match=fault):
        list(data.train_dataloader())


def test_samples_have_classes_statistics_names_and_copies(tmp_path):
    path = fields(tmp_path, count=8, kind=lambda n: ["calm", "turbulent"][n % 2])
    for number in range(8):
        shutil.copy(tmp_path / f"run{number}.npz", tmp_path / f"run{number + 8}.npz")
    options = {"path": path, "labels": "kind", "each_file": "sample", "val_split": 4}
    plain, scaled = ArrayDataModule(**options), ArrayDataModule(standardize=True, **options)
    train, val = whole(plain.train_dataloader()), whole(plain.val_dataloader())
    assert set(train.flat).isdisjoint(val.flat)
    assert plain.class_names == ["calm", "turbulent"]
    assert (whole(plain.val_dataloader(), 1, "kind") == val[:, 0, 0] % 2).all()
    np.testing.assert_allclose(scaled.standardizer.mean["u"], train.mean(0))
    assert plain.splits_named("val")[0].source.row_ids.values[10] == "run10.npz"


@pytest.mark.parametrize(
    ("suffix", "options"),
    [(".npz", {}), (".npz", {"lookback": 2, "horizon": 1}), (".npz", {"labels": "v"}), (".npy", {})],
)
def test_it_asks_what_array_files_are(tmp_path, suffix, options):
    for path in fields(tmp_path / "runs", suffix, v=lambda n: np.zeros((4, 3))), tmp_path / "runs":
        with pytest.raises(DataModuleError, match="Set `each_file`"):
            ArrayDataModule(path=path, **options).setup()


def test_a_run_of_the_last_release_keeps_its_meaning(tmp_path):
    path = fields(tmp_path / "runs", ".npy").removesuffix("run*.npy")
    with pytest.warns(UserWarning, match="let pass"):
        assert len(ArrayDataModule(path=path, val_split=0, rules_version=1).input_shapes) == 6
    assert list(ArrayDataModule(path=path, inputs=["run0", "run1"]).input_shapes) == ["run0", "run1"]


def test_files_are_parts_if_a_time_joins_them_or_their_names_say_so(tmp_path):
    path = fields(tmp_path, y=lambda n: np.arange(4) + 4 * n)
    data = ArrayDataModule(path=path, time_by="y", lookback=2, horizon=1, val_split=0)
    assert len(whole(data.train_dataloader())) == 22
    with pytest.raises(DataModuleError, match="Set `each_file`"):  # Each may be a mesh, with a value at each point.
        ArrayDataModule(path=path, labels="y").setup()
    for name in "part_", "shardless", "train-Shard":
        for number, file in enumerate(sorted(tmp_path.glob("*.npz"))):
            file.rename(tmp_path / f"{name}{number}.npz")
        data = ArrayDataModule(path=str(tmp_path / "*.npz"), labels="y", val_split=0)
        if name != "train-Shard":
            with pytest.raises(DataModuleError, match="Set `each_file`"):
                data.setup()
    assert len(whole(data.train_dataloader())) == 24


def test_a_checkpoint_keeps_the_option_and_predictions_name_the_files(tmp_path):
    data = ArrayDataModule(path=runs(tmp_path / "train", nu=float), standardize=True, **WINDOWS)
    next(iter(data.train_dataloader()))
    later = ArrayDataModule(test_path=runs(tmp_path / "new", numbers=[7, 9], nu=float), num_workers=0)
    later.load_state_dict(data.state_dict())
    (split,) = later.splits_named("predict")
    assert split.source.window_columns(split.indices)["file"].tolist() == ["run7.npz"] * 4 + ["run9.npz"] * 3


def kind_of(suffix):
    return TableDataModule if suffix == ".csv" else ArrayDataModule


def copy(folder, number, to, suffix):
    to.parent.mkdir(exist_ok=True)
    (shutil.copy if suffix else shutil.copytree)(folder / f"run{number}{suffix}", to)
    return to


def state_of(data):
    next(iter(data.train_dataloader()))
    return data.state_dict()


@pytest.mark.parametrize("suffix", [".npz", "", ".csv"])
def test_a_run_that_is_saved_twice_stays_in_one_split(tmp_path, suffix):
    options = WINDOWS | {"path": runs(tmp_path, suffix, range(3)), "inputs": "u", "num_folds": 3}
    for number in range(3):
        copy(tmp_path, number, tmp_path / f"run{number + 3}{suffix}", suffix)
    held = [windows(kind_of(suffix)(fold=fold, **options).val_dataloader()) for fold in range(3)]
    assert sorted(held) == [windows_of([number] * 2) for number in range(3)]
    with pytest.raises(DataModuleError, match="same bytes count as one"):
        kind_of(suffix)(**options | {"num_folds": 6}).setup()
    apart = kind_of(suffix)(group_repeats=False, **options | {"num_folds": 6})
    assert windows(apart.val_dataloader()) in [windows_of([number]) for number in range(3)]
    rows = kind_of(suffix)(**options | {"lookback": None, "horizon": None})
    assert set(whole(rows.train_dataloader()).flat).isdisjoint(whole(rows.val_dataloader()).flat)


@pytest.mark.parametrize("suffix", [".npz", ".csv"])
def test_a_run_leaves_train_for_its_copy_in_a_given_split(tmp_path, suffix):
    path = runs(tmp_path / "train", suffix, range(3), nu=lambda n: 0)
    options = WINDOWS | {"path": path, "inputs": "u", "standardize": True}
    twin = copy(tmp_path / "train", 0, tmp_path / "val" / f"run9{suffix}", suffix)
    data = kind_of(suffix)(val_path=runs(tmp_path / "val", suffix, [5], nu=float), **options)
    with pytest.warns(UserWarning, match="3 train samples are left out"):
        assert len(data.split_indices("train")) == len(windows_of([1, 2]))
    np.testing.assert_allclose(data.standardizer.mean["u"], np.r_[run(1), run(2)].mean())
    with pytest.raises(DataModuleError, match="3 of the 3 test samples are copies"):
        kind_of(suffix)(test_path=twin, **options).setup()


@pytest.mark.parametrize(("suffix", "dated"), [(".npz", True), (".csv", False)])
def test_a_checkpoint_knows_its_runs_without_them(tmp_path, suffix, dated):
    more = {"t": lambda n: np.datetime64("2024-01-01") + np.arange(len(run(n)))} if dated else {}
    options = {"inputs": "u", "val_split": 1, "group_by": "file" if dated else None} | WINDOWS
    data = kind_of(suffix)(path=runs(tmp_path / "train", suffix, range(3), **more), **options)
    state, (held,) = state_of(data), numbers(data.val_dataloader())

    def scored(name, number, **options):
        given = copy(tmp_path / "train", number, tmp_path / f"{name}{len(options)}{number}{suffix}", suffix)
        later = kind_of(suffix)(**{f"{name}_path": given}, num_workers=0, **options)
        later.load_state_dict(state)
        return windows(getattr(later, f"{name}_dataloader")())

    assert scored("test", held) == windows_of([held])
    assert scored("test", (held + 1) % 3, group_repeats=False, seed=0)
    for options in {}, {"path": runs(tmp_path / "other", suffix, [7, 8], **more)}:
        with pytest.raises(DataModuleError, match="checkpoint was trained on"):
            scored("test", (held + 1) % 3, **options)


def test_a_column_split_makes_no_copies_of_a_file(tmp_path):
    for number in range(2):
        rows = {"u": 100 * number + np.arange(8), "split": ["train"] * 4 + ["val"] * 4}
        pd.DataFrame(rows).to_csv(tmp_path / f"{number}.csv", index=False)
    data = TableDataModule(path=tmp_path / "*.csv", **WINDOWS)
    assert [len(data.split_indices(name)) for name in ("train", "val")] == [4, 4]


@pytest.mark.parametrize("suffix", [".npz", ".csv"])
@pytest.mark.parametrize("option", ["path", "test_path"])
def test_a_file_that_its_folder_names_keeps_its_scale_when_it_comes_alone(tmp_path, suffix, option):
    for number, folder in (2, "a"), (5, "b"):
        save(tmp_path / folder / f"x{suffix}", u=run(number), t=np.datetime64("2024-01-01") + np.arange(7))
    options = {"inputs": "u", "val_split": 1, "standardize": True, "standardize_over": "series"} | WINDOWS
    state = state_of(kind_of(suffix)(path=tmp_path / "*" / f"x{suffix}", **options))
    later = kind_of(suffix)(**{option: tmp_path / "b" / f"x{suffix}"}, predict_on="future", **options)
    later.load_state_dict(state)
    trained = run(5)[:6, 0]
    expected = (run(5)[5:, 0] - trained.mean()) / trained.std()
    np.testing.assert_allclose(whole(later.predict_dataloader())[0, :, 0], expected, rtol=1e-5)


@pytest.mark.parametrize("suffix", [".npz", ".npy", ".h5", "", ".hdf5"])
def test_small_runs_stay_in_their_files_if_they_are_large_together(tmp_path, monkeypatch, suffix):
    monkeypatch.setattr(lazy, "LAZY_FROM", 90)
    monkeypatch.setattr(lazy, "_JOINED_OVER_ONE", 2)
    monkeypatch.setattr(lazy, "_KEPT_OPEN", 2)
    h5py = pytest.importorskip("h5py")
    for number in range(6):
        if suffix == ".hdf5":
            with h5py.File(tmp_path / f"run{number}.hdf5", "w") as file:
                file.create_dataset("u", data=run(number), compression="gzip")
        else:
            save(tmp_path / f"run{number}{suffix}", u=np.asarray(run(number), order="CF"[number % 2]), nu=number)
    options, opened = {"path": tmp_path / f"run*{suffix}", "inputs": "u", "val_split": 0}, h5py.h5f.get_obj_count()
    data = ArrayDataModule(**options, **WINDOWS)
    assert is_in_file(data.opened_sources("train")[0].inputs["u"])
    assert windows(data.train_dataloader()) == windows_of(range(6))
    assert h5py.h5f.get_obj_count() <= opened
    for rules_version in 1, None:
        parts = ArrayDataModule(each_file="part", rules_version=rules_version, sampler="sequential", **options)
        assert is_in_file(parts.opened_sources("train")[0].inputs["u"]) == (rules_version is None)
        assert (whole(parts.train_dataloader()) == np.concatenate(list(map(run, range(6))))).all()


@pytest.mark.parametrize("suffix", [".npz", ".pt", ".mat"])
def test_runs_that_must_be_loaded_are_refused_at_the_first_file_past_the_limit(tmp_path, monkeypatch, suffix):
    monkeypatch.setattr(limits, "LOADED_ARRAY", limits.LOADED_ARRAY._replace(most=200))
    monkeypatch.setattr(np, "savez", np.savez_compressed)
    with pytest.raises(DataModuleError, match=rf"run0{suffix}, which cannot be read in part.*`np.save`"):
        ArrayDataModule(path=runs(tmp_path, suffix), **WINDOWS).setup()


def test_a_batch_opens_each_sample_once(tmp_path, monkeypatch):
    data = ArrayDataModule(path=fields(tmp_path, nu=float), labels="nu", each_file="sample", val_split=0)
    (source,), opened, real = data.opened_sources("train"), [], zipfile.ZipFile
    monkeypatch.setattr(zipfile, "ZipFile", lambda path: opened.append(path.name) or real(path))
    inputs, labels, _ = source.read(np.array([4, 1]))
    assert inputs["u"][:, 0, 0].tolist() == labels["nu"].tolist() == [4, 1]
    assert opened == ["run4.npz", "run1.npz"]
