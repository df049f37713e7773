"""A table over a limit is refused before the memory is taken, and one under it is read."""

import gzip
import json
import struct
import zipfile
from pathlib import Path

import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from datamodules import DataError, limits
from datamodules.rows.tables.opening import open_table
from datamodules.rows.tables.record_stream import Records
from datamodules.rules import judged_by
from datamodules.text.read.raw_text import read_documents
from tests.support.capped import capped

MIB = 1 << 20
ROWS = "x,y\n" + "a,b\n" * 300


@pytest.fixture
def low(monkeypatch):
    """Lower the limits, so that a small file passes them by far."""
    lower = dict.fromkeys(["LINE", "CELL", "PACKED_COLUMN", "PACKED_ROWS"], MIB)
    for name, most in (lower | {"WORKBOOK": 8 * MIB, "ROW_LINES": 1000}).items():
        monkeypatch.setattr(limits, name, getattr(limits, name)._replace(most=most))


def cells(path, **options):
    table = open_table(path, "path", ["x"], **options)
    with table.columns(table.names) as columns:
        return {name: column.untrimmed() for name, column in columns.items()}


def records(path):
    return [record for _, record in Records(Path(path)).read()]


def refused(read, path, message, megabytes=64):
    with pytest.raises(DataError, match=message):
        capped(read, path, megabytes=megabytes, seconds=3)


def packed(name, start, filler, mebibytes=400):
    Path(name).write_bytes(gzip.compress(start.encode()) + gzip.compress(filler * (MIB // len(filler))) * mebibytes)
    return name


@pytest.mark.parametrize(
    ("name", "start", "filler", "message"),
    [
        ("t.csv.gz", "x,y\n1,", b"a", r"Line 2 of t\.csv\.gz is too large.* 1 MiB"),
        ("t.csv.gz", ROWS.replace("\n", "\r"), b"a", "Line 302 of"),
        ("t.jsonl.gz", '{"x": 1}\n{"x": "', b"a", r"Line 2 of t\.jsonl\.gz is too large"),
        ("t.jsonl.gz", "", b" ", "Line 1 of"),
        ("t.json.gz", '[{"x": 1}, {"x": "', b"a", r"Record 2 of t\.json\.gz is too large"),
        ("t.json.gz", "[[", b"1,\n", "Record 1 of"),
    ],
)
def test_a_long_line_is_refused(low, name, start, filler, message):
    refused(cells, packed(name, start, filler), message, megabytes=200)


def test_the_real_limit_takes_little_memory():
    refused(cells, packed("t.csv.gz", ROWS + '"', b"a" * 1023 + b"\n"), "from line 302 .* 64 MiB", megabytes=200)
    refused(records, packed("t.jsonl.gz", '{"x": "', b"a"), "Line 1 .* 64 MiB", megabytes=100)


@pytest.mark.parametrize(
    ("rest", "message"),
    [
        ('"' + ("a" * 9999 + "\n") * 300 + '",b\n', r"The row from line 302 of t\.csv is too large.* 1 MiB"),
        ('"a,b\n' + "a,b\n" * 2000, "line 302 .* 1,000 lines.* starts with a quote"),
        ("a" * 2 * MIB + ",b\n", r"Line 302 of t\.csv is too large"),
        ('"a,b\n' + "a,b\n" * 5, "line 302: a cell starts with a quote"),
    ],
    ids=["many lines", "open quote", "one line", "short open quote"],
)
def test_a_long_row_far_down_is_named(low, rest, message):
    Path("t.csv").write_text(ROWS + rest)
    with pytest.raises(DataError, match=message):
        cells("t.csv", prose=True)


@pytest.mark.parametrize("separator", ",\t")
def test_a_long_cell_full_of_commas_is_read(separator):
    text = "a, b" * 600_000
    Path("t.csv").write_text(f'x;y\na;b\n"{text}";b\n'.replace(";", separator))
    assert cells("t.csv") == {"x": ["a", text], "y": ["b", "b"]}


def test_only_a_record_is_bounded_and_not_a_list_or_a_text(low):
    listed = [{"x": "a" * (MIB - 20)}] * 3
    Path("t.json").write_text(json.dumps(listed))
    assert records("t.json") == listed
    assert sum(map(len, read_documents(Path(packed("t.txt.gz", "", b" abc", 2)), "text", float))) == 2 * MIB


def test_an_old_run_may_keep_a_long_line(low):
    Path("t.jsonl").write_text(json.dumps(record := {"x": "a" * 2 * MIB}))
    with judged_by(lambda: True), pytest.warns(UserWarning, match="is too large") as warned:
        assert records("t.jsonl") == [record]
    assert len(warned) == 1


def test_too_many_columns_are_refused(monkeypatch):
    refused(cells, packed("t.csv.gz", "x", b",1", 10), "line 1 of .* 100,000 columns")
    monkeypatch.setattr(limits, "COLUMNS", limits.COLUMNS._replace(most=2))
    Path("t.jsonl").write_text('{"a": 1}\n{"b": 1}\n{"c": 1}\n')
    for path in "t.jsonl", *both_formats(pa.table({"a": [1], "b": [1], "c": [1]})):
        with pytest.raises(DataError, match=rf"{path}, .* 3 .* 2 columns"):
            cells(path)


def test_records_with_keys_of_their_own_are_refused(monkeypatch):
    monkeypatch.setattr(limits, "SPARSE_JSON", limits.SPARSE_JSON._replace(most=10**6))
    Path("t.jsonl").write_text("".join(f'{{"k{number}": 1}}\n' for number in range(9000)))
    refused(cells, "t.jsonl", "columns that are mostly empty")


def both_formats(table):
    pq.write_table(table, "t.parquet", compression="zstd", store_schema=False)
    with pa.ipc.new_file("t.arrow", table.schema, options=pa.ipc.IpcWriteOptions(compression="zstd")) as writer:
        writer.write_table(table)
    return "t.parquet", "t.arrow"


PACKED = {
    "a long cell": (lambda: ["a" * 8 * MIB] + ["b"] * 99, "unpacks to 8,38"),
    "a repeated cell": (lambda: pa.DictionaryArray.from_arrays([0] * 5000, ["a" * 200_000]), "unpacks to 1,000,0"),
    "many rows": (lambda: pa.nulls(2_000_000), "stand for 2,000,000 rows"),
}


@pytest.mark.parametrize("kind", PACKED)
def test_few_bytes_do_not_unpack_to_many(low, kind):
    for path in both_formats(pa.table({"x": PACKED[kind][0]()})):
        for read in cells, records:
            refused(read, path, PACKED[kind][1], megabytes=150)


def test_a_long_cell_is_named_and_matters_only_if_it_is_read(low):
    text = np.random.default_rng(0).bytes(MIB).hex()
    for path in both_formats(pa.table({"x": ["a", "b", text, "c"], "text": list("abcd")})):
        with pytest.raises(DataError, match=rf"{path}, row 3, column 'x', is too large"):
            cells(path)
        assert list(read_documents(Path(path), "text", float)) == list("abcd")


def workbook(**far_cells):
    book = openpyxl.Workbook()
    book.active.append(["x", "y"])
    book.active.append([1, 2])
    book.active["XFD1000000"].number_format = "0.00"  # Only a style.
    for sheet, places in far_cells.items():
        sheet = book[sheet] if sheet in book else book.create_sheet(sheet)
        for place in places:
            sheet[place] = "note"
    book.save("t.xlsx")
    return "t.xlsx"


def test_a_stray_cell_is_named_or_harmless():
    refused(cells, workbook(Sheet=["XFD1048576"]), r"'Sheet' of t\.xlsx, .* row 1048576 and column XFD, .* stray")
    refused(cells, workbook(Notes=["A1", "Z1048576"]), "'Notes' of .* column Z")
    assert cells("t.xlsx", sheet="Sheet") == {"x": ["1"], "y": ["2"]}
    assert capped(lambda: open_table(workbook(Notes=["XFD1048576"]), "path", ["x"]).names, megabytes=64) == ["x", "y"]


def zipped(name, members):
    with zipfile.ZipFile(name, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for member, content in members.items():
            archive.writestr(member, content)
    return name


@pytest.mark.parametrize(
    ("member", "filler", "count", "message"),
    [
        ("styles", "<a/>", 3 * MIB, "which unpacks to 12,"),
        ("worksheets/sheet1", "a", 4 * MIB, r"A cell of t\.xlsx is too large"),
        ("sharedStrings", "a", 4 * MIB, r"A cell of t\.xlsx is too large"),
        ("sharedStrings", "a", 30_000, "whose cells hold 9,0"),
    ],
)
def test_a_workbook_does_not_unpack_to_any_size(low, member, filler, count, message):
    with zipfile.ZipFile(workbook()) as book:
        members = {name: book.read(name).decode() for name in book.namelist()}
    rows = "".join(f'<row r="{row}"><c r="A{row}" t="s"><v>0</v></c></row>' for row in range(1, 301))
    members["xl/worksheets/sheet1.xml"] = f"<worksheet><sheetData>{rows}</sheetData></worksheet>"
    members[f"xl/{member}.xml"] = f"<sst><si><t>{filler * count}</t></si></sst>"
    refused(cells, zipped("t.xlsx", members), message)


def ods(gap, last):
    cell = '<table:table-cell office:value-type="float" office:value="7"/>'
    empty = '<table:table-cell table:number-columns-repeated="90"/>'
    rows = f"""<table:table-row>{cell}</table:table-row>
        <table:table-row table:number-rows-repeated="{gap}">{empty}</table:table-row>
        <table:table-row>{empty}{cell * last}</table:table-row>"""
    content = f'<office:document-content><table:table table:name="S">{rows}</table:table></office:document-content>'
    kind = "application/vnd.oasis.opendocument.spreadsheet"
    return zipped("t.ods", {"mimetype": kind, "META-INF/manifest.xml": "<a/>", "content.xml": content})


def xlsb(*places):
    def record(kind, content=b""):
        return bytes([kind % 128 + 128, kind // 128] if kind > 127 else [kind]) + bytes([len(content)]) + content

    def text(value):
        return struct.pack("<I", len(value)) + value.encode("utf-16-le")

    rows = (record(0, struct.pack("<I13x", row)) + record(5, struct.pack("<I4xd", at, 7)) for row, at in places)
    members = {
        "xl/workbook.bin": record(156, bytes(8) + text("r1") + text("S")) + record(144) + record(157),
        "xl/_rels/workbook.bin.rels": '<a><Relationship Id="r1" Target="worksheets/s.bin"/></a>',
        "xl/worksheets/s.bin": record(148, bytes(16)) + record(145) + b"".join(rows) + record(146) + record(130),
    }
    return zipped("t.xlsb", members)


def test_other_workbooks_are_measured_too():
    refused(cells, ods(999_998, last=1), r"'S' of t\.ods, which reaches to row 1000000 and column CM")
    refused(cells, xlsb((0, 0), (999_999, 90)), r"'S' of t\.xlsb, which reaches to row 1000000 and column CM")
    assert cells(ods(999_998, last=0)) == cells(xlsb((0, 0))) == {"column0": ["7"]}
