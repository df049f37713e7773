"""AudioDataModule with its default model and the commands."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
import transformers
from transformers.audio_utils import mel_filter_bank

import datamodules as dm
from datamodules.loader.mels import mel_filters
from datamodules.models import AudioClassifier
from tests.audio import sounds
from tests.audio.sounds import NAMES, TEST, TRAIN, about, waveform
from tests.models.cases import SMALL, saved
from tests.support.cli import csv_rows, last_checkpoint, logged, run
from tests.support.processes import ROOT

WAV2VEC2 = SMALL | {
    "conv_dim": [4] * 7,
    "intermediate_size": 8,
    "num_conv_pos_embeddings": 4,
    "num_conv_pos_embedding_groups": 2,
}
WHISPER = {"d_model": 8, "encoder_layers": 1, "encoder_attention_heads": 2, "encoder_ffn_dim": 8}
WHISPER |= {"decoder_layers": 0, "decoder_attention_heads": 2, "max_source_positions": 50}
PRETRAINED = {
    "Wav2Vec2": (WAV2VEC2, {}),
    "Whisper": (WHISPER, {"chunk_length": 1}),
    "AST": (
        SMALL | {"intermediate_size": 8, "max_length": 32, "num_mel_bins": 16},
        {"max_length": 32, "num_mel_bins": 16},
    ),
}


def published(kind):
    """Save a tiny random model and its feature extractor."""
    model, extractor = PRETRAINED[kind]
    getattr(transformers, f"{kind}FeatureExtractor")(**extractor).save_pretrained(
        folder := saved(f"{kind}Model", **model)
    )
    return folder


def padded(clips, more=0):
    lengths = torch.tensor(list(map(len, clips)))
    values = torch.nn.functional.pad(torch.nn.utils.rnn.pad_sequence(clips, batch_first=True), (0, more))
    return {"input_values": values, "attention_mask": (torch.arange(values.shape[1]) < lengths[:, None]).long()}


@pytest.mark.parametrize(("rate", "size", "bands"), [(16000, 400, 80), (44100, 2048, 40), (1500, 256, 20)])
def test_the_mel_filters_are_those_of_transformers(rate, size, bands):
    theirs = mel_filter_bank(size // 2 + 1, bands, 0, rate / 2, rate, norm="slaney", mel_scale="slaney")
    np.testing.assert_allclose(mel_filters(rate, size, bands), theirs.T, rtol=0, atol=1e-12)


@pytest.mark.parametrize(("rate", "kind"), [(50, None), (8000, None), (44100, None), (16000, "Wav2Vec2")])
def test_a_clips_outputs_depend_neither_on_padding_nor_on_its_batch(rate, kind):
    torch.manual_seed(0)
    model = AudioClassifier(3, rate, width=8, pretrained=kind and published(kind))
    clips = [torch.randn(length) for length in (1, 79, 80, 441, 1000, 4321)] + [torch.zeros(300)]
    for batch in padded(clips), padded(clips[:1]):
        assert model(batch).isfinite().all()
    alone = torch.cat([model.eval()(padded([clip])) for clip in clips])
    torch.testing.assert_close(model(batch := padded(clips, more=777)), alone)
    torch.testing.assert_close(model({"input_values": batch["input_values"]})[:-1], alone[:-1])
    assert len(alone.unique(dim=0)) == len(clips)


def test_the_config_learns_classes_and_predicts_them_without_the_training_data():
    sounds.write_folders(Path("data"))
    new = sounds.write_folders(Path("new"), TEST)
    run("fit", f"--config={ROOT}/configs/audio.yaml", "--data.sample_rate=8000", "--trainer.max_epochs=4")
    shutil.rmtree("data")
    run("predict", checkpoint := f"--ckpt_path={last_checkpoint()}", f"--data.predict_dir={new}", "--output=p.csv")
    rows = csv_rows("p.csv")
    assert [row["class"] for row in rows] == [Path(row["name"]).parent.name for row in rows] == sorted(NAMES * 6)
    with pytest.raises(SystemExit, match="`sample_rate` is 16000, but the model's is 8000"):
        run("test", checkpoint, f"--data.test_path={new}", "--data.sample_rate=16000")


def test_crossval_predicts_numbers_for_speakers_that_it_has_not_heard():
    data = "--data=AudioDataModule", f"--data.path={sounds.write_table(Path('data/train.csv'))}", "--data.labels=pitch"
    folds = "--data.group_by=speaker", "--data.num_folds=2", "--data.batch_size=8", "--data.num_workers=0"
    run("crossval", *data, *folds, "--trainer.max_epochs=5", "--model.width=32", "--seed_everything=0")
    table = pd.read_csv("crossval/predictions.csv")
    truth = pd.DataFrame(about(int(Path(name).name[:3])) for name in table["name"])
    assert (table.groupby(truth.speaker).fold.nunique() == 1).all()
    assert len(table) == len(TRAIN)
    assert (table.pitch - truth.pitch).abs().mean() < 200


@pytest.mark.parametrize("kind", PRETRAINED)
def test_a_pretrained_model_is_fine_tuned_on_tags_and_saved_for_transformers(kind):
    torch.manual_seed(0)
    folder, path = published(kind), sounds.write_table(Path("data/train.csv"), range(12))
    options = {"path": path, "labels": "tags", "label_separator": " ", "num_workers": 0, "val_split": 3}
    given = (f"--data.{name}={value}" for name, value in options.items())
    run("fit", "--data=AudioDataModule", *given, f"--model.pretrained={folder}", "--trainer.max_epochs=1")
    model = AudioClassifier.load_from_checkpoint(last_checkpoint()).eval()
    before = transformers.AutoModel.from_pretrained(folder)
    before, slow = before.encoder if kind == "Whisper" else before, model.pretrained_layers()
    torch.testing.assert_close(slow.state_dict(), before.state_dict(), rtol=0, atol=1e-4)
    assert set(model.net.classifier.parameters()) <= set(model.parameter_groups()[1]["params"])

    model.save_pretrained("tuned", dm.AudioDataModule(**options))
    theirs = transformers.AutoModelForAudioClassification.from_pretrained("tuned")
    extractor = transformers.AutoFeatureExtractor.from_pretrained("tuned")
    batch = dict(extractor(waveform(0, 16000, 0.3), sampling_rate=16000, return_tensors="pt"))
    torch.testing.assert_close(theirs(**batch).logits, model(batch))
    assert list(theirs.config.id2label.values()) == list(NAMES)
    if kind != "Wav2Vec2":
        with pytest.raises(dm.OptionError, match="Set `preprocessing` to"):
            model(padded([torch.randn(500)]))
        with pytest.raises(dm.OptionError, match=r"Name that model in `--model\.pretrained`"):
            AudioClassifier(3)(batch)


@pytest.mark.parametrize("epochs", [4, pytest.param(None, marks=pytest.mark.slow)])
def test_with_only_a_manifest_the_spoken_digits_are_learned(real_data, epochs):
    files = sorted((real_data / "speech").glob("*.wav"))
    table = pd.DataFrame({"audio": files, "label": [file.name[0] for file in files]})
    is_test = np.array([int(file.stem.rpartition("_")[2]) < 5 for file in files])
    table[~is_test].to_csv("train.csv", index=False), table[is_test].to_csv("test.csv", index=False)
    data = "--data=AudioDataModule", "--data.path=train.csv", "--data.test_path=test.csv"
    run("fit", *data, *[f"--trainer.max_epochs={epochs}"] * bool(epochs), "--seed_everything=0")
    run("test", f"--ckpt_path={last_checkpoint()}")
    assert logged("test_acc")[0] > (0.85 if epochs else 0.95)
