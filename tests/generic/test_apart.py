"""A user's Datasets share no sample between splits, and give a label one meaning."""

import copy
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.utils.data import ChainDataset, ConcatDataset, Dataset, Subset, TensorDataset, random_split
from torch_geometric.datasets import FakeDataset
from torchvision.datasets import MNIST, ImageFolder
from torchvision.transforms import ToTensor, v2

from datamodules import DataError, DatasetDataModule, holdout_split
from tests.core.test_unseen import state_of
from tests.generic.test_transforms import Stream
from tests.support.training import fit
from tests.vision.layouts import write_class_folders, write_mnist

pytestmark = pytest.mark.filterwarnings("error::UserWarning:datamodules")
module_of = partial(DatasetDataModule, num_workers=0)


class Unread(Dataset):
    def __init__(self, rows, transform=None, **attributes):
        self.rows, self.transform = rows, transform
        vars(self).update(attributes)

    def __len__(self):
        return len(self.rows)

    def __getitem__(self, index):
        raise AssertionError


def pairs(first, second):
    """Return two sets, with these samples of one whole, in each of the ways that can be traced."""
    rows = np.arange(40)
    whole, other, samples = Unread(rows), Unread(rows.copy()), [(torch.zeros(1), 0) for _ in rows]
    folder, graphs = write_class_folders(Path("photos"), 40), FakeDataset(40, 3)
    Path("link").symlink_to(folder)
    joined, shallow = ConcatDataset([other, whole]), copy.copy(whole)
    shallow.transform, listed = abs, list(graphs)
    twins = {
        "subsets": (whole, whole),
        "nested": (whole, Subset(Subset(joined, range(30, 80)), torch.arange(10, 50))),
        "negative": (whole, Subset(whole, rows - 40)),
        "another transform": (whole, shallow),
        "wrapped": (Unread(whole, abs), whole),
        "folders": (ImageFolder(folder), ImageFolder("link", ToTensor())),
        "published": (
            MNIST(write_mnist(Path("mnist"), packed=False)),
            MNIST(Path("mnist").absolute(), transform=ToTensor()),
        ),
    }
    return {name: (Subset(one, first), Subset(two, second)) for name, (one, two) in twins.items()} | {
        "several": ([other, Subset(whole, first)], [Unread(rows + 1), Subset(whole, second)]),
        "lists": ([samples[n] for n in first], [samples[n] for n in second]),
        "graphs": (graphs[list(first)], graphs[list(second)]),
        "graphs in lists": ([listed[n] for n in first], [listed[n] for n in second]),
    }


@pytest.mark.parametrize("splits", [("train", "val"), ("train", "test"), ("val", "test")])
def test_a_sample_in_two_splits_is_refused(splits):
    for sets in pairs(range(30), range(27, 40)).values():
        with pytest.raises(DataError, match=f"3 of the 13 samples of `{splits[1]}.*in `{splits[0]}` too"):
            module_of(**dict(zip(splits, sets, strict=True))).setup()


def test_other_samples_and_data_to_predict_on_pass():
    for train, val in pairs(range(30), range(30, 40)).values():
        module_of(train=train, val=val, predict=train).setup()
    rows = np.arange(40)
    for train, val in (
        (Unread(rows), Unread(rows.copy())),
        (Unread(rows, period="early"), Unread(rows, period="late")),
        (Unread(whole := Unread(rows), period="early"), Unread(whole, period="late")),
        (MNIST("mnist"), MNIST("mnist", train=False)),
        ([1, 2, 3], [1, 2]),
        (TensorDataset(torch.zeros(1).expand(10**11)), Subset(Unread(rows), [0])),
    ):
        module_of(train=train, val=val).setup()


def test_one_stream_for_two_splits_is_refused():
    stream = Stream(range(9))
    with pytest.raises(DataError, match="`train` and `val` read the same Dataset"):
        module_of(train=ChainDataset([Stream(range(3)), stream]), val=stream).train_dataloader()


def test_a_run_of_an_earlier_release_goes_on_with_its_overlap(tmp_path):
    whole = TensorDataset(torch.arange(40.0)[:, None])
    model = fit(module_of(train=whole, val_split=0), max_epochs=1)
    model.trainer.save_checkpoint(path := tmp_path / "last.ckpt")
    with pytest.raises(DataError, match="in `train` too"):
        fit(module_of(train=whole, val=whole), path, max_epochs=2)
    saved = torch.load(path, weights_only=False)
    state = saved["DatasetDataModule"]
    saved["DatasetDataModule"] = {key: state[key] for key in state if not key.startswith(("default_", "trained_"))}
    torch.save(saved, path)
    with pytest.warns(UserWarning, match="began before this was refused"):
        assert fit(module_of(train=whole, val=whole), path, max_epochs=2).validated


def test_an_index_that_train_has_twice_stays_in_one_split():
    whole, rows = Unread(np.arange(40)), np.arange(80) % 40
    for train in [whole, whole], Subset(whole, rows):
        for options in {}, {"num_folds": 3, "fold": 1}:
            module = module_of(train=train, test_split=0.2, **options)
            assert sum(len(set(rows[module.split_indices(name)])) for name in ("train", "val", "test")) == 40
        for options in {"group_repeats": False}, {"rules_version": 1}:
            assert np.array_equal(module_of(train=train, **options).split_indices("val"), holdout_split(rows * 0)[1])


def folder_of(*classes):
    resized = v2.Compose([v2.Resize((4, 4)), ToTensor()])
    return ImageFolder(write_class_folders(Path("".join(classes)), 6, classes), resized)


@pytest.mark.parametrize("second", [("bus", "car"), ("ant", "dog")])
def test_joined_classes_are_numbered_by_name(second):
    sets = [folder_of("cat", "dog"), folder_of(*second)]
    module = module_of(train=sets, val_split=0, sampler="sequential")
    ((_, labels),) = module.train_dataloader()
    assert [module.class_names[label] for label in labels] == [Path(p).parent.name for s in sets for p, _ in s.samples]


def test_an_old_run_keeps_the_numbers_that_its_model_learned():
    with pytest.warns(UserWarning, match="label 0 would mean both 'cat' and 'bus'"):
        assert module_of(train=[folder_of("cat", "dog"), folder_of("bus", "car")], rules_version=1).num_classes == 2


def labelled(targets=None, classes=None):
    return Unread(np.arange(12), targets=targets and list(np.resize(targets, 12)), classes=classes and list(classes))


@pytest.mark.parametrize(
    ("sets", "message"),
    [
        ({"train": [labelled(None, "ab"), labelled(None, "cd")]}, "label 0 would mean both 'a' and 'c'"),
        ({"train": [labelled([0, 1], "ab"), labelled([0, 1], "ac"), labelled([0])]}, "label 1 would mean both"),
        ({"train": labelled(None, "abc"), "val": labelled([0, 1], "ac")}, "`train` and `val` list other classes"),
        ({"train": labelled([1, 2, 3], "abc")}, "label 3, but its 3 `classes`"),
        ({"train": Subset(labelled([0, 1, -1], "ab"), range(9))}, "label -1, but its 2 `classes`"),
        ({"train": labelled([0, 1, 2, -1])}, "has -1 beside"),
        ({"train": labelled([0, 1]), "val": labelled([0, 1, -1])}, "`val` has the label -1, which `train` lacks"),
        ({"train": labelled(["a", "b"]), "test": labelled(["a", "c"])}, "`test` has the label 'c'"),
    ],
    ids=range(8),
)
def test_labels_that_do_not_fit_the_classes_are_refused(sets, message):
    with pytest.raises(DataError, match=message):
        module_of(**sets).setup()
    module_of(**sets, labels=False).setup()


def test_ordinary_labels_pass():
    for train in labelled([-1, 1], "ab"), labelled([-1, 0, 1]), labelled([1, 2], [1, 2]), labelled([1, 2], "12"):
        module_of(train=train, test=labelled([-9]), predict=labelled([1, -9])).setup()
    module = module_of(train=labelled([0, 1, 2, -1]), val=labelled([0, 1, 7, -1]), classes=["0", "1", "2"])
    assert module.class_counts("val").tolist() == [3, 3, 0]


def test_tensor_datasets_are_compared_by_the_memory_of_their_rows():
    rows, labels = np.random.default_rng(0).normal(size=(40, 3)), torch.arange(40) % 2

    def of(part, values=rows):
        return TensorDataset(torch.from_numpy(values[part]), labels[part].clone())

    for first, second in (slice(40), slice(40)), (slice(30), slice(24, 40)), (slice(0, 40, 2), slice(0, 40, 3)):
        shared = len(set(range(40)[first]) & set(range(40)[second]))
        with pytest.raises(DataError, match=f"{shared} of the .* samples of `val`"):
            module_of(train=of(first), val=of(second)).setup()
    module_of(train=of(slice(30)), val=of(slice(30, 40))).setup()
    module_of(train=of(slice(0, 40, 2)), val=of(slice(1, 40, 2))).setup()
    grid = torch.zeros(9).expand(40, 9)
    module_of(
        train=TensorDataset(grid, labels, torch.rand(40, 2)), val=TensorDataset(grid, labels, torch.rand(40, 2))
    ).setup()


def scored(module, state):
    module.checkpoint_keeper.load_for_evaluation(state)
    return sum(len(batch[0]) for batch in module.test_dataloader())


@pytest.mark.parametrize("with_train", [True, False])
def test_a_checkpoint_is_not_scored_on_a_random_split_that_is_drawn_again(with_train):
    def drawn(seed, values=0):
        whole = TensorDataset(torch.arange(100.0)[:, None] + values, torch.arange(100) % 5)
        return random_split(whole, [60, 20, 20], torch.Generator().manual_seed(seed))

    def later(train, _, test):
        return module_of(train=train if with_train else None, test=test)

    train, val, _ = drawn(0)
    state = state_of(module_of(train=train, val=val))
    shared = len(set(train.indices) & set(drawn(1)[2].indices))
    with pytest.raises(DataError, match=f"trained on {shared} of the 20 samples of `test`"):
        scored(later(*drawn(1)), state)
    assert scored(later(*drawn(0)), state) == scored(module_of(test=drawn(1, 0.5)[2]), state) == 20


def test_a_split_of_the_same_whole_as_another_train_is_not_scored():
    def cut(start, end, values=None):
        values = torch.arange(100.0) if values is None else values
        return module_of(train=TensorDataset(values[start:end]), test=TensorDataset(values[end:]), val_split=0)

    state = state_of(cut(0, 80))
    assert scored(cut(0, 80), state) == 20
    for other in cut(0, 60), cut(0, 80, torch.arange(100.0).flip(0)):
        with pytest.raises(DataError, match="`train` differs from the checkpoint's"):
            scored(other, state)
    assert scored(module_of(train=TensorDataset(torch.rand(9)), test=TensorDataset(torch.rand(7))), state) == 7
