"""Arrow files, float16, compressed text and JSON lists, through each kind of DataModule that reads them."""

import bz2
import json
import lzma
import re
import zipfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from datamodules import DataError, TableDataModule, TextClassificationDataModule
from datamodules.rows.tables import json_records
from datamodules.rows.tables.opening import open_table
from datamodules.rows.tables.record_stream import Records
from datamodules.rules import judged_by
from datamodules.text.read.raw_text import read_documents
from tests.science.support import whole


def saved(table, name):
    if name.endswith(".parquet"):
        pq.write_table(table, name)
    else:
        with (pa.ipc.new_stream if name.endswith(".arrows") else pa.ipc.new_file)(name, table.schema) as writer:
            writer.write_table(table, max_chunksize=3)
    return name


@pytest.mark.parametrize("form", ["t.parquet", "t.arrow", "frame"])
def test_float16_keeps_its_values(form):
    halves = np.array([0.1, -65504, 6e-8, 1 / 3, 2, 5, 7.7, 1e-3], np.float16)
    pairs = pa.FixedSizeListArray.from_arrays(pa.array(halves), 2)
    lists = pa.ListArray.from_arrays(np.arange(5, dtype=np.int32), pairs)
    table = pa.table({"x": halves[:4], "pair": pairs, "nested": lists, "y": halves[4:]})
    module = TableDataModule(path=table if form == "frame" else saved(table, form), labels=["y"], val_split=0)
    inputs, labels, _ = whole(module)
    assert inputs["nested"].shape == (4, 1, 2)
    assert inputs["pair"].ravel().tolist() == inputs["nested"].ravel().tolist() == halves.tolist()
    assert [*inputs["x"].ravel(), *labels["y"].ravel()] == halves.tolist()


@pytest.mark.parametrize("name", ["t.arrow", "t.arrows"])
def test_an_arrow_file_names_its_classes_except_to_an_old_run(name):
    about = {"info": {"features": {"y": {"_type": "ClassLabel", "names": ["good", "bad"]}}}}
    table = pa.table({"text": list("abcdefgh"), "y": [0, 1] * 4}, metadata={"huggingface": json.dumps(about)})
    assert TextClassificationDataModule(path=saved(table, name), val_split=0).class_names == ["good", "bad"]
    with judged_by(lambda: True):
        assert open_table(name, "path").class_names("y") is None


def test_an_empty_arrow_part_is_passed_over():
    parts = [saved(pa.table({}), "a.feather"), saved(pa.table({"x": [0.5, 0.25]}), "b.feather")]
    assert whole(TableDataModule(path=parts, val_split=0))[0]["x"].ravel().tolist() == [0.5, 0.25]


def test_a_corpus_is_read_from_each_form():
    texts = [f"text {number}" for number in range(7)]
    lines, plain = "".join(json.dumps({"text": text}) + "\n" for text in texts).encode(), "\n\n".join(texts).encode()
    Path("a.jsonl.bz2").write_bytes(bz2.compress(lines))
    Path("a.TXT.Xz").write_bytes(lzma.compress(plain))
    with zipfile.ZipFile("a.jsonl.zip", "w") as archive:
        archive.writestr("a.jsonl", lines)
    table = pa.table({"id": range(7), "text": pa.array(texts).dictionary_encode()})
    for name in "a.jsonl.bz2", "a.TXT.Xz", "a.jsonl.zip", saved(table, "a.feather"), saved(table, "a.arrows"):
        assert list(read_documents(Path(name), "text", float)) == texts


def test_an_arrow_file_whose_offsets_point_outside_it_is_refused():
    content = Path(saved(pa.table({"x": ["abc", "de", "f"]}), "t.arrow")).read_bytes()
    Path("t.arrow").write_bytes(content.replace(np.int32([3, 5]).tobytes(), np.int32([1 << 30, 5]).tobytes()))
    with pytest.raises(DataError, match=r"Cannot read t\.arrow"):
        TableDataModule(path="t.arrow").setup()


@pytest.mark.parametrize("at_once", [1, 40, 1000])
def test_a_json_list_is_read_as_the_json_module_reads_it(monkeypatch, at_once):
    """Wherever a read ends, and with the same place and cause for each fault."""
    monkeypatch.setattr(json_records, "_AT_ONCE", at_once)
    records = [{"a": 'é😀 "], ' * 5, "b": [1.5e-7, None, True]}, -123456.5e30, [], "x", float("-inf"), False]
    records[:0] = {"a": 1}, {"a": 2}, {"a": [{"a": 3}, {"a": ', {"a"'}]}
    sound = json.dumps(records, indent=1)
    cut = (sound[:end] for end in range(1, len(sound), 29))
    for text in sound, json.dumps(records), "\n [ ] ", "[1 2]", "[1,,2]", "[1]\n x", sound.replace("true", "t"), *cut:
        Path("t.json").write_text(text)
        try:
            expected = json.loads(text)
        except json.JSONDecodeError as error:
            fault = f"line {error.lineno}, is not JSON ({error.msg}, column {error.colno})"
            with pytest.raises(DataError, match=re.escape(fault)):
                list(Records(Path("t.json")).read())
        else:
            assert list(Records(Path("t.json")).read()) == list(enumerate(expected, 1))
