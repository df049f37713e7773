"""Where the files of a table are found, and folders that a `metadata` file describes."""

import shutil
from pathlib import Path

import pandas as pd
import pytest

from datamodules import AudioColumn, AudioDataModule, DataModuleError, RecordsDataModule, TextColumn
from tests.audio.sounds import waveform, write_sound

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


@pytest.fixture(autouse=True)
def _elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(table, folder, names, first=0, column="file_name", **more):
    for number, name in enumerate(names, first):
        write_sound(Path(folder, name), waveform(number))
    frame = pd.DataFrame({column: names} | (more or {"label": ["xy"[n % 2] for n in range(len(names))]}))
    Path(table).parent.mkdir(parents=True, exist_ok=True)
    if table.endswith(".csv"):
        frame.to_csv(table, index=False)
    else:
        frame.to_json(table, orient="records", lines=True)


def files(split="train", **options):
    module = AudioDataModule(num_workers=0, **options)
    source = module.opened_sources(split)[0]
    return [Path(source.describe(n)).relative_to(Path.cwd()).as_posix() for n in range(len(source))]


def test_names_start_from_data_dir_and_else_beside_the_table():
    write("set/lists/a.csv", "set/lists", ["0.wav"])
    assert files(path="set/lists/a.csv") == files(path="lists/a.csv", data_dir="set") == ["set/lists/0.wav"]
    shutil.copy("set/lists/0.wav", "set")
    assert files(path="lists/a.csv", data_dir="set") == ["set/0.wav"]


def test_an_absolute_name_does_not_decide_where_the_others_start():
    write("set/a.csv", "set", [str(Path("else/0.wav").absolute()), "1.wav"])
    assert files(path="set/a.csv") == ["else/0.wav", "set/1.wav"]


@pytest.mark.parametrize("column", ["audio_filepath", "file"])
def test_a_manifest_in_a_splits_folder_never_gets_trains_files(column):
    for first, split in enumerate(["train", "dev"]):
        write(f"set/{split}/manifest.json", f"set/{split}", ["0.wav"], first, column)
    assert files("val", data_dir="set", path="train/manifest.json", val_path="dev/manifest.json") == ["set/dev/0.wav"]


@pytest.mark.parametrize("sentences", [['"One, he said.', "Two", 'three."', '"Four" it is'], ['"One"', "two"]])
def test_common_voice_has_its_files_in_clips_and_its_quotes_are_text(sentences):
    for number in range(len(sentences)):
        write_sound(Path(f"cv/clips/{number}.mp3"), waveform(number))
    lines = (f"c{number}\t{number}.mp3\t{text}\t2\t\n" for number, text in enumerate(sentences))
    Path("cv/train.tsv").write_text("client_id\tpath\tsentence\tup_votes\tage\n" + "".join(lines))
    module = RecordsDataModule(path="cv/train.tsv", columns={"audio": AudioColumn(), "text": TextColumn()})
    assert module.labelled_rows.of("train").fields["text"].cells == {"sentence": sentences}


@pytest.mark.parametrize("option", ["data_dir", "path"])
@pytest.mark.parametrize("name", ["metadata.csv", "metadata.jsonl"])
def test_a_folder_is_read_by_its_metadata(option, name):
    write(f"flat/{name}", "flat", ["1.wav", "data/0.wav"])
    assert files(**{option: "flat"}) == files(path=f"flat/{name}") == ["flat/1.wav", "flat/data/0.wav"]
    for first, split in enumerate(["train", "validation", "test"]):
        write(f"each/{split}/{name}", f"each/{split}", ["0.wav"], first)
    assert files("val", **{option: "each"}) == ["each/validation/0.wav"]
    write(f"one/{name}", "one", ["train/0.wav", "test/1.wav", "train/2.wav"])
    assert files(**{option: "one"}) == ["one/train/0.wav", "one/train/2.wav"]
    with pytest.raises(DataModuleError, match=rf"{name}, row 2.*'y'"):  # Train lacks that class.
        files("test", **{option: "one"})


def test_metadata_may_lie_in_an_archive():
    write("set/train/metadata.csv", "set/train", ["1.wav", "0.wav"])
    module = AudioDataModule(data_dir=shutil.make_archive("set", "zip", ".", "set"))
    assert list(module.labelled_rows.of("train").fields["audio"].paths) == ["1.wav", "0.wav"]


def test_no_split_is_trained_on_or_left_out_in_silence():
    write("a/metadata.csv", "a", ["data/train/0.wav", "data/test/1.wav"])
    with pytest.raises(DataModuleError, match="looks like held-out data"):
        files(data_dir="a")
    for first, split in enumerate(["train", "dev"]):
        write(f"b/{split}/metadata.csv", f"b/{split}", ["0.wav"], first)
    with pytest.warns(UserWarning, match="dev is not named train, validation or test"):
        files(data_dir="b")


def test_class_folders_stay_the_labels_unless_the_metadata_has_some():
    write("set/metadata.csv", "set", ["cat/0.wav", "dog/1.wav"], speaker=["p", "q"])
    assert AudioDataModule(data_dir="set").class_names == ["cat", "dog"]
    assert AudioDataModule(data_dir="set", labels="speaker").class_names == ["p", "q"]
    write("set/metadata.csv", "set", ["cat/0.wav", "dog/1.wav"])
    assert AudioDataModule(data_dir="set").class_names == ["x", "y"]
    assert RecordsDataModule(data_dir="set", columns={"audio": AudioColumn()}).class_names == ["cat", "dog"]
