"""Batches of sound equal what a pretrained model's own extractor makes of each clip."""

import json
import pickle
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers

import datamodules as dm
from datamodules.errors import DataError, OptionError
from tests.audio.sounds import write_sound
from tests.support.cli import run

pytestmark = pytest.mark.filterwarnings("ignore:At least one mel filter")
RATE = 16000


def noise(count, seed=0):
    return np.random.default_rng([count, seed]).normal(0.01, 0.1, count).astype(np.float32)


def table(waveforms, rate=RATE):
    """Write these clips without loss, and a table that lists them."""
    for number, waveform in enumerate(waveforms):
        write_sound(Path(f"data/clips/{number}.wav"), waveform, rate, subtype="FLOAT")
    rows = (f"clips/{number}.wav,{'ab'[number % 2]}\n" for number in range(len(waveforms)))
    Path("rows.csv").write_text("audio,label\n" + "".join(rows))
    return "rows.csv"


def module(waveforms, rate=RATE, **options):
    usual = {"val_split": 0, "num_workers": 0, "return_indices": True, "seed": 0, "group_repeats": False}
    return dm.AudioDataModule(path=table(waveforms, rate), **usual | options)


def in_order(data):
    """Return the first training batch, in the order of the rows."""
    batch = next(iter(data.train_dataloader()))
    order = batch.pop("sample_index").argsort()
    return {name: values[order].numpy() for name, values in batch.items() if name != "labels"}


def saved(kind, **settings):
    (own := getattr(transformers, f"{kind}FeatureExtractor")(**settings)).save_pretrained("model")
    return own


def alone(own, waveform):
    made = own(waveform, sampling_rate=own.sampling_rate, return_tensors="np")
    return {name: values[0] for name, values in made.items()}


@pytest.mark.parametrize("mels", [80, 128])
def test_whisper_s_features_are_its_extractor_s(mels):
    own = saved("Whisper", feature_size=mels, chunk_length=2)
    lengths = 1, 119, 120, 121, 160, 201, 7777, *(32000 - less for less in (401, 400, 361, 201, 41, 1, 0))
    waveforms = [*map(noise, lengths), np.zeros(500, np.float32), noise(900) * 1e-5]
    batch = in_order(module(waveforms, preprocessing="model"))
    assert list(batch) == ["input_features"]
    expected = own(waveforms, sampling_rate=RATE, return_tensors="np")["input_features"]
    np.testing.assert_allclose(batch["input_features"], expected, atol=2e-6, rtol=0, strict=True)


@pytest.mark.parametrize("normalizes", [True, False])
def test_wav2vec2_gets_a_mask_only_if_its_extractor_gives_one(normalizes):
    waveforms = [noise(900), noise(500), noise(1300)]
    own = saved("Wav2Vec2", do_normalize=normalizes, return_attention_mask=True)
    expected = own(waveforms, sampling_rate=RATE, padding=True, return_tensors="np")
    batch = in_order(module(waveforms, preprocessing="model"))
    assert batch.keys() == expected.keys()
    for name, values in batch.items():
        np.testing.assert_array_equal(values, expected[name])
    own = saved("Wav2Vec2", do_normalize=normalizes)
    (values,) = in_order(module(waveforms, preprocessing="model")).values()
    for row, waveform in zip(values, waveforms, strict=True):
        np.testing.assert_array_equal(row, np.pad(alone(own, waveform)["input_values"], (0, 1300 - len(waveform))))


@pytest.mark.parametrize(
    ("kind", "settings"),
    [("AST", {"max_length": 20}), ("SeamlessM4T", {"padding_value": 1}), ("Speech2Text", {}), ("Whisper", {})],
)
def test_any_other_extractor_is_called(kind, settings):
    own = saved(kind, **settings | ({"return_attention_mask": True, "chunk_length": 1} if kind == "Whisper" else {}))
    waveforms = [noise(2000), noise(3000), noise(1200)]
    padding = {"padding": True} if kind == "Speech2Text" else {}
    expected = own(waveforms, sampling_rate=RATE, return_tensors="np", **padding)
    batch = in_order(module(waveforms, preprocessing="model"))
    assert batch.keys() == expected.keys()
    for name, values in batch.items():
        np.testing.assert_allclose(values, expected[name], atol=1e-5)


def test_duration_fixes_the_width_of_features():
    own = saved("SeamlessM4T")
    batch = in_order(module([noise(2000), noise(3000)], preprocessing="model", duration=0.5))
    assert batch["input_features"].shape[1:] == alone(own, noise(8000))["input_features"].shape


def test_a_clip_that_the_extractor_cannot_take_is_named():
    saved("SeamlessM4T")
    with pytest.raises(DataError, match=r"cannot take .*1\.wav.*0\.00625 s"):
        in_order(module([noise(2000), noise(100)], preprocessing="model"))


def test_the_rate_follows_the_model():
    own = saved("Clap", max_length_s=1, truncation="rand_trunc")
    waveforms = [noise(5000), noise(9000)]
    data = module(waveforms, 48000, preprocessing="model")
    assert data.sample_rate == 48000
    features = in_order(data)["input_features"]
    np.testing.assert_allclose(features[1], alone(own, waveforms[1])["input_features"], atol=1e-4)
    with pytest.raises(OptionError, match=r"`sample_rate` is 16000.*takes 48000"):
        in_order(module(waveforms, preprocessing="model", sample_rate=16000))


@pytest.mark.parametrize(
    ("kind", "settings", "longest"), [("Whisper", {"chunk_length": 1}, 16000), ("AST", {"max_length": 20}, 3599)]
)
def test_a_longer_clip_than_the_model_takes_is_never_cut_in_silence(kind, settings, longest):
    saved(kind, **settings)
    assert in_order(module([noise(900), noise(longest)], preprocessing="model", speed=[0.5, 0.9]))
    waveforms = [noise(900), noise(longest + 1)]
    with pytest.raises(DataError, match=r"1 of the 2 train clips are too long.*1\.wav.*Set `duration`"):
        in_order(module(waveforms, preprocessing="model"))
    assert in_order(module(waveforms, preprocessing="model", duration=0.1))
    with pytest.raises(OptionError, match="`duration` must be at most"):
        in_order(module(waveforms, preprocessing="model", duration=1.5))


def test_a_column_can_drop_long_clips_and_serves_a_collate_fn():
    own = saved("Whisper", chunk_length=1)
    columns = {"sound": dm.AudioColumn("audio", preprocessing="model", on_too_long="drop")}
    path = table([noise(900), noise(16001), noise(900, 1), noise(16000)])
    data = dm.RecordsDataModule(path=path, columns=columns, val_split=0, collate_fn=list, num_workers=0)
    with pytest.warns(UserWarning, match="1 of the 4 train clips are too long"):
        (samples,) = data.train_dataloader()
    (kept,) = (sample["sound"]["input_features"] for sample in samples if sample["labels"] == 1)
    assert len(samples) == 3
    torch.testing.assert_close(kept, torch.from_numpy(alone(own, noise(16000))["input_features"]))


def test_what_is_no_model_of_sound_is_refused():
    transformers.ViTImageProcessor().save_pretrained("model")
    for given, cause in ("model", "cannot be used"), ("./absent", "no preprocessor_config.json there"):
        with pytest.raises(OptionError, match=f"`preprocessing` is .*{cause}"):
            in_order(module([noise(9), noise(8)], preprocessing=given))


def test_a_checkpoint_keeps_the_model_and_the_duration():
    saved("Whisper", chunk_length=1)
    waveforms = [noise(2000 + number) for number in range(4)]
    trained = module(waveforms, preprocessing="model", duration=0.1, val_split=0.5, spec_augment=True)
    in_order(trained)
    torch.save(trained.state_dict(), "state.pt")
    (later := dm.AudioDataModule(path="rows.csv", val_split=0.5, num_workers=0, group_repeats=False)).setup()
    later.load_state_dict(torch.load("state.pt", weights_only=True))
    (batch,), (expected,) = later.val_dataloader(), trained.val_dataloader()
    assert torch.equal(batch["input_features"], expected["input_features"])


@pytest.mark.parametrize("kind", ["Whisper", "Wav2Vec2", "SeamlessM4T"])
def test_threads_and_a_pickled_recipe_give_the_same_batch(kind):
    saved(kind)
    options = {"preprocessing": "model", "speed": 0.1, "gain_db": 6, "spec_augment": True}
    loader = module([noise(2000), noise(3000)], num_workers=2, worker_mode="thread", **options).train_dataloader()
    ticket, recipe = next(loader.sampler.tickets(peek=True)), pickle.loads(pickle.dumps(loader.dataset.recipe))
    (batch,) = loader
    del batch["sample_index"]
    torch.testing.assert_close(recipe.batch(ticket), batch, rtol=0, atol=0)


def test_a_column_is_given_in_yaml(capsys):
    saved("Whisper", chunk_length=1)
    settings = {"preprocessing": "model", "duration": 0.1, "gain_db": [-6, 3], "speed": 0.1, "spec_augment": True}
    columns = {"sound": {"class_path": "datamodules.AudioColumn", "init_args": settings}}
    given = {"path": table([noise(900 + number) for number in range(20)]), "columns": columns, "num_workers": 0}
    Path("a.yaml").write_text(json.dumps({"data": {"class_path": "datamodules.RecordsDataModule", "init_args": given}}))
    more = "--data.columns.sound.spec_augment=0.5", "--data.columns.sound.speed=[0.9, 1, 1.1]"
    run("fit", "--config=a.yaml", "--trainer.fast_dev_run=1", "--model=tests.support.training.Recorder", *more)
    assert "train " in capsys.readouterr().out
