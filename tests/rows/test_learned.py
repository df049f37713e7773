"""A text that is learned, such as a transcript, which rows to predict on lack."""

import json
from dataclasses import dataclass

import pandas as pd
import pytest

from datamodules import DataError, FileColumn, OptionError, RecordsDataModule, TextColumn
from tests.vision.shards import write_tar

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
ODD = ["7", "007", "None", "NA", "true", "1.50", "null", "nan"]


@dataclass(eq=False)
class Learned(TextColumn):
    def wanted(self):
        return super().wanted()._replace(is_learned=True)


def opened(tmp_path, name=None, **options):
    columns = {"file": FileColumn(decode=list), "words": Learned(name)}
    return RecordsDataModule(columns=columns, data_dir=tmp_path, num_workers=0, **options)


def texts_of(module, split):
    return next(iter(module.labelled_rows.of(split).fields["words"].cells.values()))


def write(root, container, name, texts):
    """A text that is None is left out."""
    files = {f"{name}{n}.bin": f"{name}{n}".encode() for n in range(len(texts))}
    rows = [{"file": file} | ({} if text is None else {"text": text}) for file, text in zip(files, texts, strict=True)]
    if container in ("folder", "tar"):
        files |= {row["file"].replace(".bin", ".txt"): row["text"].encode() for row in rows if "text" in row}
    if container == "tar":
        write_tar(path := root / f"{name}.tar", files)
        return path
    (folder := root / name if container == "folder" else root).mkdir(exist_ok=True)
    for file, content in files.items():
        (folder / file).write_bytes(content)
    if container == "json":
        (root / f"{name}.json").write_text("".join(json.dumps(row) + "\n" for row in rows))
    elif container == "csv":
        pd.DataFrame(rows).to_csv(root / f"{name}.csv", index=False)
    return folder if container == "folder" else root / f"{name}.{container}"


@pytest.mark.parametrize("container", ["csv", "json", "folder", "tar"])
@pytest.mark.parametrize("lacking", [None, ""])
def test_test_rows_without_it_are_only_predicted_on(tmp_path, container, lacking):
    paths = write(tmp_path, container, "a", ODD), write(tmp_path, container, "b", [lacking] * 3)
    module = opened(tmp_path, path=paths[0], test_path=paths[1])
    assert texts_of(module, "train") == ODD
    assert module.labelled_rows.of("test") is None
    assert list(module.labelled_rows.of("predict").fields) == ["file"]
    assert [list(batch) for batch in module.predict_dataloader()] == [["file"]]


@pytest.mark.parametrize("container", ["json", "folder", "tar"])
def test_an_absent_one_is_an_error_and_an_empty_one_is_counted(tmp_path, container):
    with pytest.raises(DataError, match=r"1 rows have no 'te?xt', such as .*(row 2|a1\.bin)"):
        opened(tmp_path, path=write(tmp_path, container, "a", ["yes", None, "no"])).labelled_rows.of("train")
    with pytest.warns(UserWarning, match="1 rows have no text"):
        assert texts_of(opened(tmp_path, path=write(tmp_path, container, "b", ["yes", ""])), "train") == ["yes", ""]


def test_a_folder_to_predict_on_needs_none(tmp_path):
    paths = write(tmp_path, "csv", "a", ODD), write(tmp_path, "folder", "b", [None] * 3)
    (batch,) = opened(tmp_path, "text", path=paths[0], predict_dir=paths[1]).predict_dataloader()
    assert {key: len(own) for key, own in batch.items()} == {"file": 3}


def test_json_may_mix_numbers_and_text(tmp_path):
    module = opened(tmp_path, path=write(tmp_path, "json", "a", [7, "seven", True, 1.5]))
    assert texts_of(module, "train") == ["7", "seven", "true", "1.5"]


def test_neither_the_files_nor_another_column_is_taken_for_it(tmp_path):
    path = write(tmp_path, "csv", "a", ODD)
    path.write_text(path.read_text().replace("file,text", "file,label"))
    with pytest.raises(OptionError, match="Set `name` to the text"):
        opened(tmp_path, path=path).labelled_rows.of("train")
