"""Tables that are long or wide, or have one long cell."""

import hashlib
import pickle
import tracemalloc
from multiprocessing.reduction import ForkingPickler
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch

from datamodules import ArrayDataModule, TableDataModule
from datamodules.errors import DataError
from datamodules.rows.tables import arrow, arrow_file, json_columns, loaded, names, parquet
from datamodules.rows.tables.opening import open_table
from datamodules.rows.tables.stored_rows import StoredRows
from datamodules.storage import digest as digests
from datamodules.storage import shelf
from tests.support.capped import capped
from tests.support.processes import finish, start_python

ROWS = 300


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def all_are_large(monkeypatch):
    monkeypatch.setattr(shelf, "MAPPED_FROM", 0)
    monkeypatch.setattr(shelf, "_PART_BYTES", 3000)
    monkeypatch.setattr(loaded, "_GROUPED_CELLS", 2 * ROWS)
    monkeypatch.setattr(loaded, "LONG", 100)
    monkeypatch.setattr(parquet.ParquetFile, "_rows_at_once", lambda *_: 70)


def mixed(seed=0):
    rng = np.random.default_rng(seed)
    vectors = [None if row == 7 else cell for row, cell in enumerate(rng.random((ROWS, 3)).tolist())]
    return pa.table(
        {
            "y": rng.random(ROWS),
            "single": rng.random(ROWS, np.float32),
            "whole": rng.integers(0, 9, ROWS),
            "unix": 1.7e9 + 100 * rng.random(ROWS),
            "gaps": pa.array(rng.random(ROWS), mask=np.arange(ROWS) % 50 == 9),
            "word": rng.choice(["a", "b", "c"], ROWS),
            "vector": pa.array(vectors, pa.list_(pa.float32())),
            "when": np.datetime64("2020", "s") + rng.permutation(ROWS),
        }
    )


def table(path, **options):
    usual = {"labels": "y", "missing": "impute", "standardize": True, "cache_dir": "cache", "batch_size": 128}
    return TableDataModule(path=path, **usual | options)


def served(data):
    return [*data.train_dataloader(), *data.val_dataloader()]


def assert_same(batches, expected):
    torch.testing.assert_close(batches, expected, rtol=0, atol=0)


def cached():
    return {file: file.stat().st_mtime_ns for file in Path("cache").glob("columns/*/values")}


@pytest.mark.filterwarnings("ignore:`missing")
@pytest.mark.parametrize("options", [{}, {"missing": "drop", "time_by": False}, {"lookback": 3, "horizon": 2}])
def test_a_mapped_table_gives_the_batches_of_one_in_memory(all_are_large, options):
    pq.write_table(mixed(), "rows.parquet", row_group_size=110)
    held, mapped = table(mixed(), **options), table("rows.parquet", **options)
    expected = served(held)
    assert not cached()
    assert_same(served(mapped), expected)
    assert cached()
    assert repr(mapped.state_dict()) == repr(held.state_dict())


def test_a_long_table_has_its_categories_and_its_totals_found(monkeypatch):
    words = np.array(["b", None, " a", "c"], object)[np.arange(ROWS) % 4]
    rows = pd.DataFrame({"y": np.arange(ROWS) / 7, "word": words, "coded": pd.Categorical(words), "id": "r"})
    rows["id"] += rows.index.astype(str)
    rows.to_parquet("rows.parquet")
    monkeypatch.setattr(loaded, "LONG", 100)
    data = table("rows.parquet", id_column="id", val_split=0, batch_size=ROWS, return_indices=True)
    (batch,) = data.train_dataloader()
    for name in "word", "coded":
        assert batch.inputs[name][batch.sample_index.argsort(), 0].tolist() == [2, 0, 1, 3] * (ROWS // 4)
    rows.loc[ROWS] = rows["y"].sum(), "Total", "c", "last"
    rows.to_parquet("rows.parquet")
    with pytest.raises(DataError, match="row 301 is a total"):
        table("rows.parquet", id_column="id").setup()


def test_the_cache_is_written_once_and_follows_the_file(all_are_large):
    pq.write_table(mixed(), "rows.parquet")
    served(table("rows.parquet"))
    first = cached()
    served(table("rows.parquet"))
    assert cached() == first
    pq.write_table(mixed(1), "rows.parquet")
    assert_same(served(table("rows.parquet")), served(table(mixed(1))))


@pytest.mark.parametrize("options", [{"cache_limit": 1000}, {"cache_dir": "rows.parquet/cache"}])
def test_a_table_that_the_cache_cannot_take_is_held_in_memory(all_are_large, options, caplog):
    pq.write_table(mixed(), "rows.parquet")
    assert_same(served(table("rows.parquet", **options)), served(table(mixed())))
    assert not cached()
    assert "held in memory" in caplog.text


def test_a_spawned_worker_is_sent_no_copy_of_the_columns(monkeypatch):
    monkeypatch.setattr(shelf, "MAPPED_FROM", 0)
    pq.write_table(numbers(20_000, 4).append_column("id", pa.array(np.arange(20_000))), "rows.parquet")
    data = table("rows.parquet", id_column="id")
    source = data.recipe(data.splits_named("train")[0], True).source
    sent = ForkingPickler.dumps(source)
    assert len(sent) < 20_000
    rows = np.array([19_999, 3])
    np.testing.assert_equal(pickle.loads(sent).read(rows), source.read(rows))
    assert pickle.loads(sent).row_ids.values[rows].tolist() == ["19999", "3"]


def numbers(rows, columns):
    rng = np.random.default_rng(0)
    return pa.table({"y": rng.random(rows)} | {f"x{number}": rng.random(rows) for number in range(columns - 1)})


def epoch(path):
    data, summary = table(path, batch_size=1000), hashlib.sha256()
    for batch in data.train_dataloader():
        summary.update(b"".join(values.numpy().tobytes() for part in batch for values in part.values()))
    return summary.hexdigest(), data.state_dict()["fingerprint"]


def peak_of(function, *args):
    tracemalloc.start()
    try:
        function(*args)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_only_a_few_columns_are_in_memory_at_once(monkeypatch):
    for name, size in ("MAPPED_FROM", 1 << 20), ("_PART_BYTES", 1 << 19), ("_ENTRY_BYTES", 1 << 19):
        monkeypatch.setattr(shelf, name, size)
    pq.write_table(numbers(20, 2), "small.parquet")
    pq.write_table(large := numbers(40_000, 40), "large.parquet", use_dictionary=False)
    epoch("small.parquet")
    assert peak_of(lambda: table("large.parquet", standardize=False).train_dataloader()) < large.nbytes / 3


@pytest.mark.slow
def test_a_table_of_three_times_a_cap_trains_under_it():
    pq.write_table(numbers(2000, 50), "small.parquet")
    pq.write_table(numbers(1_000_000, 50), "large.parquet", use_dictionary=False)
    epoch("small.parquet")
    assert capped(epoch, "large.parquet", megabytes=125, seconds=60) == epoch(pq.read_table("large.parquet"))


@pytest.mark.slow
def test_arrow_reserves_no_gigabyte_of_a_limit_on_data():
    pq.write_table(numbers(2000, 5), "small.parquet")
    program = """if True:
        import resource, numpy, pandas, psutil
        from datamodules import TableDataModule
        resource.setrlimit(resource.RLIMIT_DATA, (psutil.Process().memory_info().data + (1500 << 20), -1))
        TableDataModule(path="small.parquet", labels="x0").setup()
        numpy.empty(1000 << 20, bool)"""
    finish(start_python("-c", program))


@pytest.mark.parametrize("compression", [None, "lz4"])
@pytest.mark.parametrize("writer", [pa.ipc.new_file, pa.ipc.new_stream])
def test_a_large_arrow_batch_is_read_in_slices(writer, compression, monkeypatch):
    monkeypatch.setattr(arrow_file, "_LARGE_BATCH", 0)
    monkeypatch.setattr(arrow_file, "_BYTES_AT_ONCE", 0)
    halves = np.random.default_rng(0).random((4000, 100)).astype(np.float16)
    rows = pa.table({"x": pa.ListArray.from_arrays(np.arange(4001) * 100, halves.ravel()), "y": np.arange(4000.0)})
    with writer("t.arrow", rows.schema, options=pa.ipc.IpcWriteOptions(compression=compression)) as file:
        file.write_table(rows, 2000)
    with open_table("t.arrow", "path").columns(["x"]) as columns:
        start, most, found = pa.total_allocated_bytes(), 0, []
        for piece in columns["x"].loaded.pieces():
            most = max(most, pa.total_allocated_bytes() - start)
            found.append(piece.flatten().to_numpy().copy())
    assert np.array_equal(np.concatenate(found), halves.ravel())
    assert most < halves.nbytes * (0.8 if compression else 0.2)


@pytest.mark.parametrize("error", [MemoryError, duckdb.OutOfMemoryException])
def test_a_lack_of_memory_names_the_file_and_hides_no_copies(error, monkeypatch):
    def fail(*_):
        raise error

    pq.write_table(mixed(), "t.parquet")
    monkeypatch.setattr(arrow, "without_halves", fail)
    with pytest.raises(DataError, match=r"t\.parquet: it asks for more memory"):
        StoredRows(open_table("t.parquet", "path")).digests(np.arange(3))


def test_a_query_that_is_over_duckdbs_bound_is_asked_again_with_a_looser_one(monkeypatch):
    monkeypatch.setattr(loaded, "_MEGABYTES", 1)
    monkeypatch.setattr(loaded, "_MEGABYTES_A_THREAD", 0)
    pq.write_table(pa.table({"id": np.arange(100_000)}), "rows.parquet")
    with open_table("rows.parquet", "path").columns(["id"], spills=True) as columns:
        assert columns["id"].distinct_count() == 100_000


def test_lists_of_unlike_lengths_are_refused_in_any_row_group(all_are_large):
    cells = [[[1.0, 2.0], [3.0] if row == 250 else [3.0, 4.0]] for row in range(ROWS)]
    pq.write_table(pa.table({"y": np.arange(ROWS) / 7, "grid": cells}), "rows.parquet", row_group_size=100)
    with pytest.raises(DataError, match=r"row 251, column 'grid'.* is not a list of 2"):
        served(table("rows.parquet"))


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_a_wide_table_takes_few_queries_and_keeps_its_columns_apart(suffix, monkeypatch):
    rng, asked, folded = np.random.default_rng(0), [], []
    frame = pd.DataFrame({f"x{n}": rng.choice(["a", "b"], 20) if n % 2 else rng.integers(0, 9, 20) for n in range(200)})
    getattr(frame, f"to_{suffix}")(f"wide.{suffix}", index=False)
    relation, fold = loaded.Loaded.relation.fget, names.folded
    monkeypatch.setattr(loaded.Loaded, "relation", property(lambda column: asked.append(1) or relation(column)))
    monkeypatch.setattr(names, "folded", lambda name: folded.append(1) or fold(name))
    data = table(f"wide.{suffix}", labels="x0", standardize=False, return_indices=True)
    batch = next(iter(data.train_dataloader()))
    assert len(asked) < 60
    assert len(folded) < 20 * 200
    expected = frame.iloc[batch.sample_index].replace({"a": 1, "b": 2}).drop(columns="x0")
    assert {name: rows[:, 0].tolist() for name, rows in batch.inputs.items()} == expected.to_dict("list")


def test_json_lines_keep_their_types_from_part_to_part(monkeypatch):
    monkeypatch.setattr(json_columns, "_MOST_RECORDS", 2)
    Path("rows.jsonl").write_text('{"y": 1, "a": 1}\n' * 2 + '{"y": 2, "a": 2.5, "b": 7}\n' * 3)
    data = table("rows.jsonl", standardize=False, val_split=0, return_indices=True)
    (batch,) = data.train_dataloader()
    rows = torch.hstack([batch.inputs["a"], batch.inputs["b"]])[batch.sample_index.argsort()]
    assert rows.tolist() == [[1, 7]] * 2 + [[2.5, 7]] * 3


@pytest.mark.parametrize(
    ("kind", "option"), [(TableDataModule, "group_by"), (TableDataModule, "labels"), (ArrayDataModule, "id_column")]
)
def test_one_long_cell_does_not_widen_the_others(kind, option):
    columns = {"x": np.arange(2000) / 7, "y": np.arange(2000) / 3, "note": ["long" * 2500] * 2 + ["a", "b", "c"] * 666}
    given = {"path": pa.table(columns)} if kind is TableDataModule else {"arrays": columns}

    def load():
        data = kind(**given, **{"labels": "y", "inputs": "x", option: "note"}, cache_dir="cache")
        next(iter(data.train_dataloader()))
        data.state_dict()

    load()
    assert peak_of(load) < 20_000_000  # As NumPy's text, the column takes 80 MB.


def test_text_has_the_digest_of_numpys_own_type(monkeypatch):
    texts = ["", "é" * 40, *map(str, range(500))]
    monkeypatch.setattr(digests, "_READ_AT_ONCE", 1000)
    whole = np.array(texts)
    expected = hashlib.sha256(b"<U40(502,)" + whole.tobytes()).hexdigest()[:16]
    assert digests.digest(np.array(texts, object)) == digests.digest(whole) == expected
