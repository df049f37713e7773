import io
import shutil
import zipfile
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from torch_geometric.data import Batch
from torch_geometric.datasets import TUDataset

from datamodules import DataError, MissingDataError, OptionError, TUGraphDataModule
from tests.graphs.samples import assert_same, tu_tables, write_tu
from tests.support.training import epoch_of

toy = partial(TUGraphDataModule, name="TOY", data_dir=".", download=False, batch_size=16, return_indices=True)


@pytest.fixture(autouse=True)
def host(server, monkeypatch):
    monkeypatch.setattr("datamodules.graphs.tu._HOST", f"{server.url}/official")
    monkeypatch.setattr(TUDataset, "url", f"{server.url}/official")


def assert_like_geometric(module):
    oracle, seen = TUDataset(".", module.name, use_node_attr=True, use_edge_attr=True), 0
    for batch in *module.train_dataloader(), *module.val_dataloader():
        assert_same(batch, Batch.from_data_list([oracle[index] for index in batch.sample_index.tolist()]))
        seen += batch.num_graphs
    assert seen == len(oracle)


@pytest.mark.parametrize(("name", "classes", "features"), [("MUTAG", 2, 7), ("Cuneiform", 30, 10)])
def test_real_batches_equal_pytorch_geometrics(real_data, name, classes, features):
    shutil.copytree(real_data / "graphs" / name, Path(name, "raw"), copy_function=shutil.copyfile)
    Path(name, "raw").chmod(0o755)
    module = toy(name=name, data_dir=real_data / "graphs", batch_size=64)
    assert_like_geometric(module)
    assert (module.num_classes, module.input_shape) == (classes, (features,))


@pytest.mark.parametrize(
    "change",
    [
        {},
        dict.fromkeys(["node_labels", "node_attributes", "edge_labels", "edge_attributes"]),
        {"graph_attributes": np.linspace(0, 1, 60)},
        {"graph_attributes": np.linspace(0, 1, 120).reshape(60, 2)},
        {"graph_labels": np.arange(120).reshape(60, 2) % 3},
        {"graph_labels": None},
    ],
    ids=["every file", "no features", "a target", "two targets", "two tasks", "no target"],
)
def test_loops_repeats_and_an_edgeless_graph_come_out_as_in_pytorch_geometric(change):
    write_tu(Path(), {part: table for part, table in (tu_tables() | change).items() if table is not None})
    assert_like_geometric(toy())


@pytest.mark.parametrize(("edges", "expected"), [([[2, 1], [1, 2]], [[0, 1], [1, 0]]), ([], [[], []])])
def test_the_last_graphs_may_have_no_edge(edges, expected):
    write_tu(Path(), {"A": edges, "graph_indicator": [1, 1, 2, 3, 3]})
    (batch,) = toy(val_split=0, sampler="sequential").train_dataloader()
    assert (batch.edge_index.tolist(), batch.batch.tolist(), batch.num_nodes) == (expected, [0, 0, 1, 2, 2], 5)


def with_gaps():
    """Sixty graphs, whose ids leave out 1, 12, 13 and 40."""
    tables = tu_tables()
    tables["graph_indicator"] = np.setdiff1d(np.arange(65), [1, 12, 13, 40])[tables["graph_indicator"]]
    return tables


@pytest.mark.parametrize(
    "change",
    [{}, {"graph_labels": None}, dict.fromkeys(["node_labels", "node_attributes"])],
    ids=["every file", "no target", "no features"],
)
def test_ids_without_nodes_are_empty_graphs_as_in_pytorch_geometric(change):
    tables = with_gaps() | {"graph_labels": np.arange(64) % 3} | change
    write_tu(Path(), {part: table for part, table in tables.items() if table is not None})
    with pytest.warns(UserWarning, match="no node to 4 of the graph ids up to 64, first before row 1. Each is read"):
        assert_like_geometric(toy())


def test_ids_without_nodes_or_targets_are_no_graphs():
    write_tu(Path("gaps"), with_gaps())
    write_tu(Path())
    with pytest.warns(UserWarning, match="Only the other 60 have targets"):
        assert_like_geometric(toy(data_dir="gaps"))


def test_targets_that_fit_neither_reading_of_the_gaps_are_refused():
    write_tu(Path(), with_gaps() | {"graph_labels": np.arange(62) % 3})
    with pytest.raises(DataError, match=r"TOY_graph_labels\.txt must have 64 or 60 rows, but it has 62"):
        toy().setup()


def test_ten_folds_of_mutag_partition_it_and_keep_the_class_shares(real_data):
    folds = [toy(name="MUTAG", data_dir=real_data / "graphs", num_folds=10, fold=fold) for fold in range(10)]
    assert sorted(np.concatenate([fold.split_indices("val") for fold in folds])) == list(range(188))
    assert all(np.abs(fold.class_counts("val") - [6.3, 12.5]).max() < 1 for fold in folds)
    assert folds[0].class_names == ["-1", "1"]


def test_classes_are_chosen_by_their_labels_in_the_file():
    write_tu(Path())
    for batch in toy(classes=["5", "-1"]).train_dataloader():
        assert batch.y.tolist() == [{2: 0, 0: 1}[index % 3] for index in batch.sample_index.tolist()]


@pytest.mark.parametrize(
    "save",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: "\n" + text.replace("\n", " \n\n") + " \t\n",
        lambda text: text.replace(", ", ",").rstrip(),
    ],
    ids=["BOM and CRLF", "blank lines", "no spaces or last newline"],
)
def test_files_saved_another_way_give_the_same_batches(save):
    write_tu(Path())
    clean = epoch_of(toy().train_dataloader())
    for file in Path("TOY/raw").iterdir():
        file.write_bytes(save(file.read_text()).encode())
    assert epoch_of(toy().train_dataloader()) == clean


@pytest.mark.parametrize(
    ("part", "text", "message"),
    [
        ("A", b"from, to\n1, 2\n", "line 1, has 'from, to'"),
        ("A", b"1, 2\n\n2; 1\n", "line 3, has '2; 1'"),
        ("A", b"1, 2\n2\n", "line 2, has 1 numbers, and the lines before it have 2"),
        ("A", b"1, 2, 1\n", "3 numbers in a row, and must have 2"),
        ("A", b"1, 2\n0, 1\n", "row 2, has 0, 1, but the nodes .* from 1 to 4"),
        ("A", b"2, 3\n", "row 1, has 2, 3, but those nodes are in different graphs"),
        ("A", "1, 2\n".encode("utf-16"), "UTF-8"),
        ("graph_indicator", b"0\n0\n1\n1\n", "row 1, has 0, but graphs must be numbered from 1"),
        ("graph_indicator", b"1\n2\n1\n2\n", "row 3, has 1, .* in order"),
        ("graph_indicator", b"1\n1\n2\n9999999999999\n", "before row 4. That is more empty graphs than"),
        ("graph_indicator", b"", "is empty"),
        ("graph_labels", b"1\n", "1 rows for the 2 graphs of TOY_graph_indicator.txt"),
        ("edge_labels", b"", "0 rows for the 1 edges of TOY_A.txt"),
        ("node_labels", b"1\n2\n2.5\n1\n", "row 3, has 2.5, but these must be whole"),
    ],
)
def test_a_damaged_file_is_named_with_its_fault(part, text, message):
    write_tu(Path(), {"A": [[1, 2]], "graph_indicator": [1, 1, 2, 2]})
    Path(f"TOY/raw/TOY_{part}.txt").write_bytes(text)
    with pytest.raises(DataError, match=f"TOY_{part}.txt.*{message}"):
        toy().setup()


@pytest.mark.parametrize("place", ["official", "mirror"])
def test_it_downloads_once(server, place):
    write_tu(Path("origin"), folder="TOY")
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for file in Path("origin/TOY").iterdir():
            archive.write(file, f"TOY/{file.name}")
    server.files[f"/{place}/TOY.zip"] = buffer.getvalue()
    options = {"data_dir": "data", "download": True, "mirror": f"{server.url}/mirror" if place == "mirror" else None}
    for _ in range(2):
        assert epoch_of(toy(**options).train_dataloader()) == epoch_of(toy(data_dir="origin").train_dataloader())
    assert server.requests == [f"/{place}/TOY.zip"]


@pytest.mark.parametrize(("download", "message"), [(False, "TOY_A.txt is missing"), (True, "404")])
def test_missing_files_say_where_to_put_the_archive(download, message):
    with pytest.raises(MissingDataError, match=rf"(?s){message}.*TOY\.zip and put it in"):
        toy(download=download).setup()


@pytest.mark.parametrize(("option", "value"), [("name", None), ("name", "data/MUTAG"), ("mirror", "nearby")])
def test_a_wrong_option_is_named(option, value):
    with pytest.raises(OptionError, match=f"`{option}` must be"):
        toy(**{option: value})
