"""The recogniser's losses are transformers', its word error rate is jiwer's, and both are the same in any batches."""

import json
import shutil
from pathlib import Path

import jiwer
import pytest
import soundfile
import torch
import transformers

import datamodules as dm
from datamodules.errors import OptionError
from datamodules.models import SpeechRecognizer
from datamodules.models.word_errors import normalized
from tests.audio import sounds
from tests.audio.speech import said, save_letters, save_wav2vec2, save_whisper, write_manifest
from tests.support.cli import csv_rows, last_checkpoint, logged, run
from tests.support.processes import ROOT, run_ranks
from tests.support.training import quiet_trainer

pytestmark = pytest.mark.filterwarnings("ignore:The vocabulary of")
TEXTS = ["Be a sea", "a", "It's here", "a b c d", "route 66", "be", "far away"]
PLAIN = jiwer.Compose(
    [jiwer.ToLowerCase(), jiwer.RemovePunctuation(), jiwer.SubstituteRegexes({r"\s+": " "}), jiwer.wer_default]
)
MODELS = {"small": lambda: None, "wav2vec2": save_wav2vec2, "whisper": save_whisper}


def data_for(pretrained, texts=TEXTS, seconds=None, **options):
    paths = {
        "path": write_manifest(["a", "be"], name="train", first=50),
        "val_path": write_manifest(texts, seconds, "val"),
    }
    return dm.SpeechDataModule(**paths, preprocessing=pretrained, num_workers=0, seed=0, predict_on="val", **options)


def model_of(pretrained):
    torch.manual_seed(0)
    model = SpeechRecognizer(width=8, layers=2, pretrained=pretrained)
    if pretrained is None:  # So that it says some words.
        model.net.head[1].bias.data[:] = -9
        model.net.head[1].bias.data[list(b"ab ")] = 0
        model.net.head[1].weight.data[ord(" ")] = -model.net.head[1].weight.data[list(b"ab")].sum(0)
    return model


def transcripts(model, data):
    return [text for batch in quiet_trainer().predict(model, data) for text in batch]


def clips_in(path):
    rows = map(json.loads, Path(path).read_text().splitlines())
    return [soundfile.read(row["audio_filepath"], dtype="float32")[0] for row in rows]


@pytest.mark.parametrize("name", MODELS)
def test_the_word_error_rate_is_jiwer_s_in_any_batches(name):
    model = model_of(pretrained := MODELS[name]())
    alone, together = (data_for(pretrained, batch_size=size) for size in (1, 5))
    (first,), (second,) = (quiet_trainer().validate(model, data, verbose=False) for data in (alone, together))
    found = transcripts(model, together)
    assert all(found)
    assert found == transcripts(model, alone)
    assert first["val_wer"] == second["val_wer"] == pytest.approx(jiwer.wer(TEXTS, found, PLAIN, PLAIN))
    assert first["val_loss"] == pytest.approx(second["val_loss"], rel=1e-5)


def test_it_is_scored_against_the_transcripts_and_not_their_labels(monkeypatch):
    """It says just what the labels do, so it is wrong only where the vocabulary lacks a character that counts."""
    texts = ["Well, it\u2019s been a while", "at 9", "and/or they all\xa0went-home"]
    model, data = model_of(name := save_wav2vec2()), data_for(name, texts, [1] * 3, batch_size=2)
    hear = model._hear
    spelled = lambda batch: [row[row > 3].tolist() for row in batch["labels"]]  # noqa: E731
    monkeypatch.setattr(model, "_hear", lambda batch: hear(batch)._replace(ids=spelled(batch)))
    for given in data, data.val_dataloader():
        assert quiet_trainer().validate(model, given, verbose=False)[0]["val_wer"] == pytest.approx(1 / 13)


def test_words_are_compared_as_they_are_spoken():
    assert normalized("It\u02bcs a well-known\tcafe\u0301.").split() == normalized("IT'S A WELL KNOWN CAF\xc9").split()


def validated(paths, **options):
    data = dm.SpeechDataModule(**paths, batch_size=2, num_workers=0)
    return quiet_trainer(**options).validate(model_of(None), data, verbose=False)[0]


def on_ranks(paths):
    return validated(paths, strategy="ddp", devices=3)


def test_the_metrics_are_the_same_on_three_ranks():
    paths = {"path": write_manifest(["a"], first=50), "val_path": write_manifest([*TEXTS, *TEXTS[:3]], name="val")}
    alone = validated(paths)
    assert run_ranks(3, on_ranks, paths) == [alone | {"val_loss": pytest.approx(alone["val_loss"])}] * 3
    assert alone["val_wer"] > 1


@pytest.mark.parametrize("name", ["wav2vec2", "whisper"])
def test_the_loss_is_the_model_s_own(name):
    model = model_of(pretrained := MODELS[name]()).eval()
    batch = next(iter(data_for(pretrained, seconds=[0.5] * len(TEXTS)).val_dataloader()))
    loss, count = model.measure(batch)["loss"]
    torch.testing.assert_close(loss * count if name == "wav2vec2" else loss, model.net(**batch).loss)


@pytest.mark.filterwarnings("ignore:.*empty")
@pytest.mark.parametrize("name", MODELS)
def test_silence_has_a_loss_and_its_words_are_errors(name):
    model, texts = model_of(pretrained := MODELS[name]()), ["", "be", ""]
    (metrics,) = quiet_trainer().validate(model, data := data_for(pretrained, texts, batch_size=1), verbose=False)
    assert 0 < metrics["val_loss"] < 1e4
    assert metrics["val_wer"] == jiwer.wer(texts, transcripts(model, data), PLAIN, PLAIN)


@pytest.mark.parametrize(
    ("name", "texts", "seconds"), [("small", ["three", "see the sea"], [0.01, 0.05]), ("wav2vec2", "es", [0.03, 0.05])]
)
def test_very_short_clips_train_with_a_finite_loss(name, texts, seconds):
    model = model_of(pretrained := MODELS[name]())
    for batch in data_for(pretrained, list(texts), seconds, batch_size=1).val_dataloader():
        (loss := model.measure(batch)["loss"][0]).backward()
        assert 1 < loss < 1000
    assert all(own.grad.isfinite().all() for own in model.parameters() if own.grad is not None)


@pytest.mark.parametrize(("name", "language"), [("wav2vec2", None), ("whisper", None), ("whisper", "zh")])
def test_transformers_transcribes_with_the_saved_model_as_we_do(name, language):
    """Before training, Whisper detects a language. After enough of it, it starts as the labels do."""
    model, data = model_of(pretrained := MODELS[name]()), data_for(pretrained, TEXTS[:2], [1, 0.9], language=language)
    starts = []
    if name == "whisper":
        weights = model.net.proj_out.weight.data
        weights[262] = weights[258:260].mean(0)  # As in a published model, some language is likelier.
        model.net.get_decoder().embed_tokens.register_forward_pre_hook(lambda _, ids: starts.append(ids[0][0].tolist()))
    for steps in (0, 1, 12) if name == "whisper" and not language else (0, 1):
        if steps:
            model._pretrained_lr_scale = 10 if steps > 1 else 0.006
            quiet_trainer(max_epochs=steps, limit_val_batches=0).fit(model, data)
        starts.clear()
        ours = transcripts(model, data)
        if name == "whisper":
            assert starts[1] == [257, 259, 261, 262] if language else len(starts[1]) == (2 if steps > 1 else 4)
        model.save_pretrained("saved", data)
        pipeline = transformers.pipeline("automatic-speech-recognition", "saved", device="cpu")
        theirs = [pipeline(clip, **{"num_beams": 1} if starts else {})["text"] for clip in clips_in("val.jsonl")]
        for special in "<unk>", "<s>", "</s>":
            theirs = [text.replace(special, "") for text in theirs]
        assert [text.split() for text in theirs] == [text.split() for text in ours]


def test_each_clip_of_a_batch_has_the_start_that_whisper_expects_for_it():
    model, starts = model_of(name := save_whisper()), set()
    net, batch = model.net.eval(), next(iter(data_for(name, batch_size=7).val_dataloader()))
    with torch.no_grad():
        logits = net(**batch).logits[:, 0]
    shift = (logits[:, 258:260].amax(1) - logits[:, 262]).quantile(0.4)
    net.proj_out.register_forward_hook(lambda _, __, logits: logits + shift * (torch.arange(263) == 262))
    net.get_decoder().embed_tokens.register_forward_pre_hook(lambda _, ids: starts.add(ids[0].shape[1]))
    assert transcripts(model, data_for(name, batch_size=7)) == transcripts(model, data_for(name, batch_size=1))
    assert starts == {1, 2, 4}


@pytest.mark.slow
def test_wav2vec2_trains_on_two_ranks():
    """Its convolutions are frozen, and it leaves out layers at random."""
    paths = {"path": write_manifest(TEXTS), "val_path": write_manifest(TEXTS, name="val", first=20)}
    first, second = run_ranks(2, tuned_on_ranks, paths, save_wav2vec2())
    assert first == second
    assert 0 < first["val_loss"] < 1e4


def tuned_on_ranks(paths, folder):
    (model := model_of(folder)).net.config.layerdrop = 0.5
    trainer = quiet_trainer(strategy="ddp", devices=2, max_epochs=3)
    trainer.fit(model, dm.SpeechDataModule(**paths, preprocessing=folder, batch_size=2, num_workers=0, seed=0))
    return {name: trainer.callback_metrics[name].item() for name in ("val_loss", "val_wer")}


def test_a_model_without_a_head_learns_the_data_s_vocabulary():
    folder, letters = save_wav2vec2(has_head=False), save_letters("letters", "abes")
    options = f"--data.path={write_manifest(['a', 'be', 'sea'] * 4)}", f"--model.pretrained={folder}"
    run("fit", "--data=SpeechDataModule", *options, f"--data.tokenizer={letters}", "--trainer.max_steps=1")
    run("validate", f"--ckpt_path={(checkpoint := last_checkpoint())}")
    model = SpeechRecognizer.load_from_checkpoint(checkpoint)
    assert model.untrained_part()
    assert [group.get("lr") for group in model.parameter_groups()] == [pytest.approx(3e-5), None]
    model.save_pretrained("saved", dm.SpeechDataModule.load_from_checkpoint(checkpoint))
    assert transformers.AutoModelForCTC.from_pretrained("saved").lm_head.out_features == 9
    assert transformers.AutoProcessor.from_pretrained("saved").tokenizer("be").input_ids == [6, 7]


@pytest.mark.parametrize(
    ("pretrained", "preprocessing", "message"),
    [
        ("small", "whisper", "give the model `pretrained`"),
        ("wav2vec2", "small", "set the data's `preprocessing`"),
        ("wav2vec2", "whisper", "the model has other ids"),
    ],
)
def test_data_for_another_model_is_refused(pretrained, preprocessing, message):
    with pytest.raises(OptionError, match=message):
        quiet_trainer().validate(model_of(MODELS[pretrained]()), data_for(MODELS[preprocessing]()))


def test_the_config_learns_and_predicts_without_its_training_data():
    path = sounds.write_table(Path("data/rows.csv"), about=lambda n: {"text": ("=1", "b,c", "07")[n % 3]})
    options = f"--data.path={path}", "--data.batch_size=6", "--data.num_workers=0", "--model.width=24"
    run("fit", f"--config={ROOT / 'configs/speech.yaml'}", *options, "--model.lr=0.02", "--model.layers=2")
    assert logged("val_wer")[-1] == 0
    checkpoint = f"--ckpt_path={last_checkpoint()}"
    shutil.rmtree("data")
    sounds.write_table(Path("data/new.csv"), range(3), about=lambda n: {})
    for source in "--data.test_path=data/new.csv", "--data.predict_dir=data/clips":
        run("predict", checkpoint, source, "--output=said.csv")
        rows = [(Path(row["name"]).name, row["transcript"]) for row in csv_rows("said.csv")]
        assert rows == [("000_p0.wav", "'=1"), ("001_p0.wav", "b,c"), ("002_p0.wav", "07")]


def test_crossval_writes_each_transcript_beside_the_true_one():
    path = sounds.write_table(Path("data/rows.csv"), range(12), about=said)
    options = f"--data.path={path}", "--data.group_by=speaker", "--data.num_folds=2", "--data.num_workers=0"
    run("crossval", "--data=SpeechDataModule", *options, "--model.width=4", "--trainer.max_epochs=1")
    rows = csv_rows("crossval/predictions.csv")
    assert list(rows[0]) == ["name", "index", "fold", "label", "transcript"]
    assert [row["label"] for row in rows] == [said(n)["text"] for n in range(12)]
    assert "val_wer" in json.loads(Path("crossval/metrics.json").read_text())


@pytest.mark.slow
@pytest.mark.parametrize("name", ["openai/whisper-tiny", "facebook/wav2vec2-base-960h"])
def test_fine_tuning_on_the_spoken_digits_helps_with_a_speaker_held_out(name, real_data):
    words = "zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"
    files = {str(file): file.stem.split("_") for file in sorted(real_data.glob("speech/*.wav"))}
    rows = ({"audio_filepath": file, "text": words[int(n)], "speaker": who} for file, (n, who, _) in files.items())
    Path("digits.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    options = "--data=SpeechDataModule", "--data.path=digits.jsonl", "--data.group_by=speaker", "--seed_everything=0"
    options += f"--model.pretrained={name}", "--data.max_samples=48", "--data.batch_size=2"
    run("validate", *options)
    before = logged("val_loss")[0], logged("val_wer")[0]
    run("fit", *options, "--trainer.max_epochs=1", "--trainer.num_sanity_val_steps=0")
    print("val_loss and val_wer:", before, "and then", after := (logged("val_loss")[0], logged("val_wer")[0]))
    assert after[0] < 0.8 * before[0]
