"""`inspect` on sound and captions. Oracles are the files as they were written, SciPy, transformers and the loaders."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import soundfile
import yaml
from PIL import Image
from scipy import signal

import datamodules as dm
from datamodules.inspection import drawings, spectrograms
from tests.support.cli import run

COUNT = 24
TEXTS = r"costs $5, or $\frac{6", "今日はいい天気ですね" * 9, "مرحبا שלום", "a sentence that goes on and on " * 9


def seconds_of(number):
    return 0.2 + 0.03 * number


def pitch_of(number):
    return 500 + 100 * number


@pytest.fixture
def rows():
    """Tones, of which every fourth is in stereo and at another rate."""
    for n in range(COUNT):
        rate, channels = (8000, 1) if n % 4 else (22050, 2)
        tone = 0.5 * np.sin(2 * np.pi * pitch_of(n) / rate * np.arange(round(seconds_of(n) * rate)))
        soundfile.write(f"{n}.wav", np.tile(tone[:, None], channels), rate)
    return [{"audio": f"{n}.wav", "text": TEXTS[n % 4], "label": "ab"[n % 2]} for n in range(COUNT)]


@pytest.fixture
def figures(monkeypatch):
    """The figures by name. None is rendered, which is what takes the time."""
    found, made = {}, drawings._figures

    def kept(*arguments):
        found.update(made(*arguments))
        return ()

    monkeypatch.setattr(drawings, "_figures", kept)
    return found


def table(rows, name="rows.jsonl"):
    Path(name).write_text("\n".join(map(json.dumps, rows)))
    return name


def inspected(kind, **options):
    data = {"class_path": f"datamodules.{kind}DataModule", "init_args": options}
    Path("data.yaml").write_text(yaml.safe_dump({"data": data}))
    run("inspect", "--config=data.yaml")
    return report()


def report():
    return json.loads(Path("inspection/report.json").read_text())


def panels(figure):
    """Yield each spectrogram with the number of its file."""
    assert figure.axes
    return ((int(Path(axes.get_xlabel().split("\n")[1]).stem), axes, axes.images[0]) for axes in figure.axes)


@pytest.mark.parametrize(("kind", "options"), [("Audio", {}), ("Audio", {"duration": 0.5}), ("Speech", {})])
def test_durations_and_padding_are_those_of_the_files_and_the_batches(kind, options, rows, figures, capsys):
    options = options | {"path": table(rows), "batch_size": 4, "val_split": 4, "num_workers": 0}
    found, data = inspected(kind, **options), getattr(dm, f"{kind}DataModule")(**options)
    for name in "train", "val":
        clips, numbers = found["splits"][name]["column_clips"]["audio"], data.split_indices(name)
        seconds, stereo = seconds_of(numbers), int((numbers % 4 == 0).sum())
        stated = [clips[f"{figure}_seconds"] for figure in ("total", "least", "median", "longest")]
        assert stated == pytest.approx([seconds.sum(), seconds.min(), np.median(seconds), seconds.max()], abs=1e-3)
        assert clips["sample_rates"].get("22050", 0) == clips["channels"].get("2", 0) == stereo
        assert clips["sample_rates"]["8000"] == len(numbers) - stereo
        masks = np.concatenate([batch["attention_mask"].ravel() for batch in getattr(data, f"{name}_dataloader")()])
        assert clips["share_padded"] == pytest.approx(1 - masks.mean())
        assert found["splits"][name]["statistics"]["audio"]["std"] == pytest.approx([0.5 / 2**0.5], abs=0.01)
    assert f"{found['splits']['train']['column_clips']['audio']['share_padded']:.1%}" in capsys.readouterr().out
    assert len(figures["durations_audio.png"].axes[0].patches) == 2
    assert not [name for name in figures if name.startswith("histograms")]
    for number, axes, image in panels(figures["spectrograms_audio.png"]):
        assert image.get_extent() == pytest.approx([0, min(seconds_of(number), options.get("duration", 9)), 0, 8], 1e-3)
        power = image.get_array().mean(1)
        assert power.argmax() / (len(power) - 1) * 8000 == pytest.approx(pitch_of(number), abs=25)
        assert axes.get_title().startswith("ab"[number % 2] if kind == "Audio" else TEXTS[number % 4][:12])


def test_the_spectrogram_is_scipys():
    noise = np.random.default_rng(0).normal(size=4000)
    spectra = signal.stft(noise, nperseg=400, noverlap=240, padded=False)[2] * 200  # It divides by the window's sum.
    np.testing.assert_allclose(spectrograms.decibels(noise, 16000), 20 * np.log10(np.abs(spectra)), atol=1e-6)


def test_whispers_features_are_drawn_without_padding_and_long_clips_are_listed(rows, figures, capsys):
    from transformers import WhisperFeatureExtractor

    (extractor := WhisperFeatureExtractor(chunk_length=1)).save_pretrained("whisper")
    for n in range(COUNT):
        noise = np.random.default_rng(n).normal(0, 0.1, 24000 if n == 7 else round(seconds_of(n) * 16000))
        soundfile.write(f"{n}.wav", noise, 16000)
    sound = {"class_path": "AudioColumn", "init_args": {"preprocessing": "whisper"}}
    found = inspected("Records", path=table(rows), val_split=4, columns={"sound": sound})
    assert [(Path(one["sample"]).name, one["seconds"]) for one in found["too_long"]["listed"]] == [("7.wav", 1.5)]
    assert "Clips too long for the model: 1" in capsys.readouterr().out
    for number, _, image in panels(figures["spectrograms_sound.png"]):
        if number != 7:
            waveform = soundfile.read(f"{number}.wav", dtype="float32")[0]
            features = extractor(waveform, sampling_rate=16000).input_features[0]
            np.testing.assert_allclose(image.get_array(), features[:, : round(100 * seconds_of(number))], atol=1e-4)


def test_bad_clips_and_leaks_are_named(rows, figures, monkeypatch):
    monkeypatch.setattr("datamodules.columns.audio.shown._READ_AT_ONCE", 5000)
    Path("3.wav").write_text("damaged")
    Path("5.wav").write_bytes(Path("5.wav").read_bytes()[:999])
    soundfile.write("6.wav", np.r_[np.zeros(9000), np.nan], 8000, "FLOAT")
    shutil.copy("1.wav", "20.wav")
    paths = {"path": table(rows[:7]), "val_path": table(rows[20:], "val.jsonl")}
    with pytest.raises(SystemExit, match="unreadable samples"):
        inspected("Speech", **paths, group_repeats=False, on_bad_audio="skip")
    reasons = {Path(one["sample"]).name: one["reason"] for one in report()["unreadable"]["listed"]}
    assert list(reasons) == ["3.wav", "5.wav", "6.wav"]
    assert "cut off" in reasons["5.wav"]
    assert [[Path(one["sample"]).name for one in leak] for leak in report()["leaks"]["listed"]] == [["1.wav", "20.wav"]]
    assert {number for number, *_ in panels(figures["spectrograms_audio.png"])} == {0, 1, 2, 4, 20, 21, 22, 23}


@pytest.mark.filterwarnings("error::UserWarning:datamodules.inspection")
def test_any_transcript_is_drawn_as_text(rows):
    found = inspected("Speech", path=table(rows[:4]), val_split=0)
    assert {Path(path).stem for path in found["pictures"]} == {"durations_audio", "spectrograms_audio", "samples_text"}
    assert all(np.asarray(Image.open(path)).std() > 10 for path in found["pictures"])


def test_an_image_is_drawn_above_its_caption_and_all_captions_are_counted(figures):
    for n in range(4):
        Image.new("RGB", (20, 20), (60 * n, 0, 0)).save(f"{n}.png")
    rows = [{"image": f"{n}.png", "caption": text} for n in range(4) for text in (TEXTS[n], TEXTS[n] + "!" * 50)]
    found = inspected("ImageText", path=table(rows), val_split=0, image_size=8)
    longest = max(len(row["caption"].encode()) for row in rows)
    assert 0 <= found["splits"]["train"]["column_tokens"]["caption"]["longest"] - longest <= 2  # Its special tokens.
    drawn = [axes for axes in figures["samples_pixel_values.png"].axes if axes.images]
    assert len(drawn) == 4
    for axes in drawn:
        name, *lines = axes.texts[0].get_text().split("\n")
        assert axes.images[0].get_array()[0, 0, 0] == pytest.approx(60 * int(name[0]) / 255, abs=0.01)
        assert lines[0].startswith(TEXTS[int(name[0])][:9])
        assert max(map(len, lines)) < 40


@pytest.mark.parametrize("grouped", [False, True])
def test_the_padding_is_that_of_the_captions_that_are_drawn(grouped, figures):
    for n in range(COUNT):
        Image.new("RGB", (8, 8), (10 * n, 0, 0)).save(f"{n}.png")
    lengths = np.random.default_rng(0).integers(1, 60, (COUNT, 3))
    rows = [{"image": f"{n}.png", "caption": ["a" * length for length in own]} for n, own in enumerate(lengths)]
    options = {"path": table(rows), "image_size": 8, "batch_size": 4, "val_split": 6, "num_workers": 0, "seed": 3}
    found = inspected("ImageText", **options, group_by_length=grouped)
    data = dm.ImageTextDataModule(**options, group_by_length=grouped)
    for name in "train", "val":
        masks = np.concatenate([batch["attention_mask"].ravel() for batch in getattr(data, f"{name}_dataloader")()])
        assert found["splits"][name]["column_tokens"]["caption"]["share_padded"] == pytest.approx(1 - masks.mean())
