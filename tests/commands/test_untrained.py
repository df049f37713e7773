"""With no checkpoint, only a baseline that is pretrained in all its parts is evaluated."""

from pathlib import Path

import pytest
import transformers

from tests.support.cli import logged, run

DIGITS = "--data=DigitsDataModule", "--data.test_split=0.2", "--data.max_samples=8"
TEXTS = "--data=TextClassificationDataModule", "--data.path=texts.csv", "--data.seq_length=16", "--data.val_split=4"
TINY = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 8}


@pytest.mark.parametrize("command", ["validate", "test", "predict"])
def test_a_baseline_needs_a_checkpoint_that_is_found(command):
    with pytest.raises(
        SystemExit, match=f"`{command}` needs `--ckpt_path`: without it, the default model is untrained"
    ):
        run(command, *DIGITS)
    with pytest.raises(SystemExit, match="`--ckpt_path` is last, but no such checkpoint"):
        run(command, *DIGITS, "--ckpt_path=last")


def test_a_pretrained_image_model_has_a_new_head():
    config = transformers.ViTConfig(image_size=8, patch_size=4, **TINY)
    transformers.ViTForImageClassification(config).save_pretrained("models/vit")
    transformers.ViTImageProcessor(size={"height": 8, "width": 8}).save_pretrained("models/vit")
    with pytest.raises(SystemExit, match="the new head on models/vit is untrained"):
        run("test", *DIGITS, "--model.pretrained=models/vit")


@pytest.mark.parametrize(
    ("kind", "labels", "whole"),
    [("BertModel", 2, False), ("BertForSequenceClassification", 3, False), ("BertForSequenceClassification", 2, True)],
)
def test_a_text_classifier_is_scored_only_with_its_published_head(kind, labels, whole):
    Path("texts.csv").write_text("text,label\n" + "".join(f"{'a ' * n}b,{'xy'[n % 2]}\n" for n in range(12)))
    getattr(transformers, kind)(transformers.BertConfig(vocab_size=8, num_labels=labels, **TINY)).save_pretrained(
        "bert"
    )
    Path("bert/vocab.txt").write_text("[PAD]\n[UNK]\n[CLS]\n[SEP]\n[MASK]\na\nb\n")
    if whole:
        run("validate", *TEXTS, "--model.pretrained=bert")
        assert len(logged("val_acc")) == 1
    else:
        with pytest.raises(SystemExit, match="the new head on bert is untrained"):
            run("validate", *TEXTS, "--model.pretrained=bert")
