"""`duration`, the augmentations of sound, and a user's transforms."""

import random

import numpy as np
import pytest
import soxr
import torch

import datamodules as dm
from datamodules import limits
from datamodules.errors import DataModuleError, OptionError
from tests.audio.test_features import RATE, in_order, module, noise, saved, table

ALL = {"gain_db": 6, "speed": 0.1, "spec_augment": True}


def ramps(count, length):
    return [np.arange(length, dtype=np.float32) / 2**16] * count


def evaluated(data):
    (batch,) = data.val_dataloader()
    return batch


def test_training_takes_any_stretch_and_evaluation_the_centre():
    data = module([*ramps(31, 804), noise(300)], duration=0.05)
    values, mask = in_order(data).values()
    starts = (values[:-1, 0] * 2**16).astype(int)
    assert set(starts) == set(range(5))
    np.testing.assert_array_equal(values[:-1] * 2**16, starts[:, None] + np.arange(800))
    np.testing.assert_array_equal(values[-1], np.pad(noise(300), (0, 500)))
    assert mask.sum(1).tolist() == [800] * 31 + [300]
    batch = evaluated(module(ramps(8, 804), duration=0.05, val_split=0.5, **ALL))
    np.testing.assert_array_equal(batch["input_values"] * 2**16, np.tile(np.arange(2, 802), (4, 1)))


def test_an_absurd_batch_of_whole_clips_is_refused(monkeypatch):
    monkeypatch.setattr(limits, "BATCH", limits.BATCH._replace(most=100_000))
    with pytest.raises(DataModuleError, match=r"too large.*`duration`"):
        module([noise(9), noise(9000)]).train_dataloader()
    assert in_order(module([noise(9), noise(9000)], duration=0.1))


@pytest.mark.parametrize(("given", "least", "most"), [(6, -6, 6), ([-6, 3], -6, 3), ((2, 2), 2, 2), (0, 0, 0)])
def test_gain_scales_each_clip(given, least, most):
    factors = in_order(module([noise(50)] * 32, gain_db=given))["input_values"] / noise(50)
    np.testing.assert_allclose(factors, factors[:, :1].repeat(50, 1), rtol=1e-6)
    gains = 20 * np.log10(factors[:, 0])
    assert least - 1e-4 < gains.min() < least + 1.5
    assert most - 1.5 < gains.max() < most + 1e-4


@pytest.mark.parametrize(("given", "least", "most"), [(0.1, 0.9, 1.1), (1.25, 0.8, 1.25), ([1, 1.2], 1, 1.2)])
def test_speed_keeps_to_its_range(given, least, most):
    speeds = 4000 / in_order(module([noise(4000)] * 32, speed=given))["attention_mask"].sum(1)
    assert least - 1e-3 < speeds.min() < least + 0.06
    assert most - 0.06 < speeds.max() < most + 1e-3


def test_speed_chooses_from_a_list_and_resamples_as_soxr_does():
    values, mask = in_order(module([noise(990)] * 16, speed=[0.9, 1.0, 1.1])).values()
    assert set(mask.sum(1)) == {1100, 990, 900}
    for row, length in zip(values, mask.sum(1), strict=True):
        np.testing.assert_allclose(row[:length], soxr.resample(noise(990), RATE * 990 / length, RATE), atol=1e-5)


def test_speed_still_fills_duration():
    assert in_order(module([noise(4000)] * 32, speed=2, duration=0.0707))["attention_mask"].all()


def test_spec_augment_masks_bands_and_spans_of_the_real_frames():
    saved("Whisper", chunk_length=2)
    waveforms = [noise(15800)] * 8
    plain, masked = (
        in_order(module(waveforms, preprocessing="model", spec_augment=on))["input_features"] for on in (False, True)
    )
    np.testing.assert_array_equal(plain[..., 100:], masked[..., 100:])
    changed = (plain != masked)[..., :100]
    bands, spans = changed.all(2, keepdims=True), changed.all(1, keepdims=True)
    np.testing.assert_array_equal(changed, bands | spans)
    assert 0 < bands.sum((1, 2)).max() <= 32
    assert 0 < spans.sum((1, 2)).max() <= 22
    assert len(np.unique(bands, axis=0)) == 8


def test_spec_augment_takes_bands_and_spans_out_of_a_waveform():
    values = in_order(module([noise(16000)] * 8, spec_augment=True))["input_values"]
    assert 0.02 < (values == 0).mean() < 0.2
    clips = torch.from_numpy(np.stack([noise(16000), *values]))
    power = torch.stft(clips, 512, window=torch.hann_window(512), return_complex=True).abs().square().mean(2)
    kept = power[1:] / power[0]
    assert (kept.amin(1) < 0.02).all()
    assert (kept.median(1).values > 0.7).all()


def jitter(waveform):
    return waveform + np.random.rand() + random.random() + torch.rand(()).item()  # noqa: NPY002


@pytest.mark.parametrize("model", [None, "Whisper", "SeamlessM4T"])
def test_a_sample_does_not_depend_on_its_batch(model):
    options = ALL | {"train_transform": jitter, "duration": 0.1, "preprocessing": model and saved(model) and "model"}
    waveforms = [noise(1000 + 300 * number) for number in range(4)]
    (whole,), singles = (list(module(waveforms, batch_size=size, **options).train_dataloader()) for size in (4, 1))
    for name, values in whole.items():
        assert torch.equal(values, torch.cat([batch[name] for batch in singles]))


class Halved(torch.nn.Module):
    def forward(self, waveform):
        return waveform.unsqueeze(0)[:, ::2]


@pytest.mark.parametrize(
    "transform",
    [
        lambda waveform: waveform[::2].astype(float),
        lambda samples, sample_rate: samples[:: sample_rate // 8000],
        lambda samples, *, sample_rate=1: samples[:: sample_rate // 8000],
        Halved(),
    ],
)
def test_a_transform_may_change_the_length(transform):
    values, mask = in_order(module([noise(100), noise(60)], train_transform=transform)).values()
    np.testing.assert_array_equal(values[0], noise(100)[::2], strict=True)
    assert mask.sum(1).tolist() == [50, 30]


def test_each_side_has_its_transform_and_duration_holds():
    data = module(ramps(8, 160), val_split=0.5, duration=0.01, eval_transform=lambda waveform: waveform.repeat(2))
    np.testing.assert_array_equal(in_order(data)["input_values"], ramps(4, 160))
    np.testing.assert_array_equal(evaluated(data)["input_values"][0] * 2**16, np.arange(40, 120).repeat(2))


@pytest.mark.parametrize(
    "transform",
    [lambda _: None, lambda w: np.stack([w, w]), lambda w: w[:0], lambda w: w.astype(np.int16), lambda w: w * np.nan],
)
def test_what_a_transform_returns_is_checked(transform):
    with pytest.raises(OptionError, match=r"\.wav.*`train_transform`"):
        in_order(module([noise(100), noise(60)], train_transform=transform))


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("gain_db", [-6, [3, -6], [], ["loud"], True, 1000]),
        ("speed", [-0.1, [0, 1], [1.1, 0.9], 10, [-0.1, 0.1]]),
        ("spec_augment", [-1, 27, "yes"]),
        ("duration", [0, -1, float("inf")]),
    ],
)
def test_wrong_amounts_are_refused(name, values):
    for value in values:
        with pytest.raises(OptionError, match=f"`{name}` must be"):
            dm.AudioColumn(**{name: value})


def test_two_columns_of_sound_make_their_own_draws():
    columns = {key: dm.AudioColumn("audio", gain_db=6) for key in "ab"}
    data = dm.RecordsDataModule(path=table([noise(9), noise(8)]), columns=columns, val_split=0, num_workers=0)
    (batch,) = data.train_dataloader()
    assert torch.equal(batch["a"]["attention_mask"], batch["b"]["attention_mask"])
    assert not torch.equal(batch["a"]["input_values"], batch["b"]["input_values"])
