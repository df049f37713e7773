"""Sounds in folders and tables as people really keep them."""

import shutil
from pathlib import Path

import pandas as pd
import pytest

import datamodules as dm
from tests.audio.sounds import NAMES, TEST, TRAIN, VAL, encoded, waveform, write_folders, write_table
from tests.vision.shards import write_tar

pytestmark = pytest.mark.filterwarnings("error::UserWarning:datamodules")


def sizes(**options):
    module = dm.AudioDataModule(**options)
    return [len(module.split_indices(name)) if module.has_split(name) else 0 for name in ("train", "val", "test")]


@pytest.mark.parametrize("folder", ["data", "sounds"])
def test_class_folders_in_data_dir_are_trained_on_beside_other_folders(folder):
    write_folders(Path(folder))
    for stray in "README.md", "testing_list.txt", ".DS_Store", "low/notes.txt", "low/._001_p0.wav":
        Path(folder, stray).write_text("No sound.")
    held = write_folders(Path("held"), VAL)
    assert sizes(data_dir=folder) == sizes(data_dir=folder, predict_dir=held) == [54, 6, 0]
    assert sizes(data_dir=folder, val_path=held) == [60, 18, 0]
    assert sizes(data_dir=folder, test_path=shutil.make_archive("held", "zip", held)) == [54, 6, 18]


def test_a_data_dir_that_only_holds_the_other_data_is_not_trained_on():
    write_folders(Path("data/first"), VAL), write_folders(Path("data/second"), TEST)
    assert sizes(test_path="second") == sizes(test_path=write_table(Path("data/test.csv"), TEST)) == [0, 0, 18]


def test_sounds_without_labels_are_refused_with_advice_that_applies():
    write_table(Path("set/train.csv"))
    with pytest.raises(dm.DataError, match="clips is the only class folder"):
        sizes(data_dir="set")
    with pytest.raises(dm.DataError, match=r"no class folders.* in a table, .*`predict_dir`\.$"):
        sizes(data_dir="set/clips")
    with pytest.raises(dm.OptionError, match=r"`labels` is 'cls', .*'txt'\.$"):
        sizes(path=write_tar(Path("a.tar"), {"0.wav": encoded(waveform(0)), "0.txt": "Hush."}))


def test_the_column_of_files_is_found_by_its_cells():
    table = pd.read_csv(write_table(Path("data/train.csv")))
    assert sizes(path=table.rename(columns={"audio": "slice_file_name"})) == [54, 6, 0]
    assert sizes(path=table.assign(file=table.speaker)) == [54, 6, 0]
    with pytest.raises(dm.OptionError, match="Set `audio_column`"):
        sizes(path=table.rename(columns={"audio": "noisy"}).assign(clean=table.audio))
    with pytest.raises(dm.DataError, match="row 1 has several values in the column 'audio', as decoded data does"):
        sizes(path=table.assign(audio=[{"array": waveform(n), "sampling_rate": 8000} for n in TRAIN]))


def test_names_start_from_a_folder_named_after_the_split_or_the_folder_is_pointed_out():
    table = pd.read_csv(write_table(Path("data/meta/train.csv")))
    table["audio"] = table.audio.str.removeprefix("clips/")
    Path("data/meta/clips").rename("data/takes")
    with pytest.raises(dm.MissingDataError, match=r"Some are in data.takes\."):
        sizes(path=table)
    Path("data/takes").rename("data/train_audio")
    assert dm.AudioDataModule(path=table).class_names == list(NAMES)


def test_a_column_of_folds_gives_those_folds():
    table = pd.read_csv(write_table(Path("data/train.csv"))).assign(fold=[n * n % 7 for n in TRAIN])
    modules = (dm.AudioDataModule(path=table, group_by="fold", num_folds=4, fold=fold) for fold in range(4))
    folds = sorted(module.split_indices("val").tolist() for module in modules)
    assert folds == sorted(rows.tolist() for rows in table.groupby("fold").indices.values())
