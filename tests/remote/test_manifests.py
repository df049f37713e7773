"""A table in a bucket finds its recordings there, and cuts their parts as a local copy does."""

import pandas as pd
import pytest

from datamodules import SpeechDataModule
from tests.audio.sounds import waveform, write_sound
from tests.support.training import epoch_of


@pytest.mark.parametrize(
    ("table", "column", "option", "given"),
    [("train.json", "audio_filepath", "path", "/train.json"), ("metadata.jsonl", "file_name", "data_dir", "")],
)
def test_a_bucket_gives_the_batches_of_a_local_copy(table, column, option, given, s3, tmp_path):
    for number in range(3):
        write_sound(tmp_path / f"set/long/{number}.flac", waveform(number, seconds=1))
    rows = [{column: f"long/{n % 3}.flac", "offset": n // 3 / 4, "duration": 0.25, "text": str(n)} for n in range(12)]
    pd.DataFrame(rows).to_json(tmp_path / "set" / table, orient="records", lines=True)
    local = SpeechDataModule(**{option: f"{tmp_path}/set{given}"}, num_workers=0)
    remote = SpeechDataModule(
        **{option: s3.upload(tmp_path / "set") + given}, num_workers=0, storage_options=s3.options
    )
    assert len(remote.split_indices("val")) == 4
    assert epoch_of(remote.train_dataloader()) == epoch_of(local.train_dataloader())
