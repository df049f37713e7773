"""Prompts and responses give the batches that transformers would, and the baseline writes whole responses."""

import json
from pathlib import Path

import pandas as pd
import pytest
import torch
import transformers
from tokenizers import Tokenizer

from datamodules import DataError, OptionError, Seq2SeqDataModule
from datamodules.models import TextWriter
from tests.support.cli import csv_rows, last_checkpoint, run
from tests.support.training import quiet_trainer
from tests.text.files import write_records

PROMPTS = [f"Is {n} {'very ' * (n % 4)}large?" for n in range(12)]
RESPONSES = [f"{n} ist {'sehr ' * (n % 3)}groß." for n in range(12)]
LETTERS = "▁abcdefghijklmnopqrstuvwxyzßI0123456789?."
LANGUAGES = {"MBart": ("en_XX", "de_DE"), "MBart50": ("en_XX", "de_DE"), "Nllb": ("eng_Latn", "deu_Latn")}
TINY = {"d_model": 16, "encoder_layers": 1, "decoder_layers": 1, "encoder_ffn_dim": 16, "decoder_ffn_dim": 16}


def table(prompts=PROMPTS, responses=RESPONSES, names=("source", "target"), path="a.jsonl"):
    return write_records(path, [dict(zip(names, row, strict=False)) for row in zip(prompts, responses, strict=True)])


def module(**options):
    return Seq2SeqDataModule(**{"batch_size": 99, "num_workers": 0} | options)


def texts(loader):
    """Decode batches of bytes."""
    return [
        tuple(bytes(row[(row >= 0) & (row < 256)].tolist()).decode() for row in rows)
        for batch in loader
        for rows in zip(*(batch[name] for name in ("input_ids", "labels") if name in batch), strict=True)
    ]


def served(path, **options):
    return texts(module(val_path=path, **options).val_dataloader())


def marking(kind, **languages):
    """Return a tokenizer of letters that marks languages."""
    pieces = ["<s>", "<pad>", "</s>", "<unk>", *LETTERS]
    if kind == "Nllb":
        vocab = {piece: number for number, piece in enumerate(pieces)}
        return transformers.NllbTokenizer(vocab, [], extra_special_tokens=list(LANGUAGES[kind]), **languages)
    codes = transformers.MBartTokenizer().get_added_vocab().keys() - {*pieces} if kind == "MBart" else ()
    return getattr(transformers, f"{kind}Tokenizer")([(own, -1.0) for own in (*pieces, *sorted(codes))], **languages)


def assert_collated(data, tokenizer, prefix="", **cutting):
    rows = [tokenizer(prefix + a, text_target=b, **cutting) for a, b in zip(PROMPTS, RESPONSES, strict=True)]
    (batch,), expected = data.val_dataloader(), dict(transformers.DataCollatorForSeq2Seq(tokenizer)(rows))
    torch.testing.assert_close(batch, expected, rtol=0, atol=0)


@pytest.mark.parametrize(
    "name", ["google-t5/t5-small", pytest.param("facebook/bart-large-cnn", marks=pytest.mark.slow)]
)
def test_batches_are_those_of_transformers_also_when_cut(name):
    words = transformers.AutoTokenizer.from_pretrained(name)
    options = {"val_path": table(), "tokenizer": words}
    assert_collated(module(**options, prompt_prefix="ask: "), words, "ask: ")
    with pytest.warns(UserWarning, match="cut to that"):
        assert_collated(module(**options, seq_length=6, on_too_long="truncate"), words, truncation=True, max_length=6)


@pytest.mark.parametrize("kind", ["MBart", pytest.param("MBart50", marks=pytest.mark.slow), "Nllb"])
def test_each_side_has_the_code_of_its_own_language(kind):
    (source, target), path = LANGUAGES[kind], table()
    oracle = marking(kind, src_lang=source, tgt_lang=target)
    marking(kind).save_pretrained("plain")
    data = module(val_path=path, tokenizer="plain", source_language=source, target_language=target)
    assert_collated(data, oracle)
    data.save_tokenizer("saved")
    assert_collated(module(val_path=path, tokenizer="saved"), oracle)
    for options in {}, {"target_language": target}, {"source_language": source, "target_language": "a"}:
        with pytest.raises(OptionError, match=f"`target_language`, each to one of: .*{target}"):
            module(val_path=path, tokenizer="plain", **options).setup()
    with pytest.raises(OptionError, match=f"alike as {source}"):
        module(val_path=path, tokenizer=Tokenizer.from_file("saved/tokenizer.json")).setup()


def test_languages_are_refused_where_they_would_change_nothing():
    with pytest.raises(OptionError, match="prompt_prefix"):
        served(table(), target_language="de")


def test_usual_pairs_are_found_and_two_must_be_chosen_from():
    both = list(zip(PROMPTS, RESPONSES, strict=True))
    frame = pd.DataFrame({"source": "web", "Answer": RESPONSES, "Question": PROMPTS})
    assert served(frame) == served(table(names=("article", "highlights"))) == both
    assert served(table(names=("review", "summary")), prompt_column="review") == both
    with pytest.raises(OptionError, match=r"`prompt_column` and `response_column`.*'instruction'"):
        served(pd.DataFrame({"instruction": PROMPTS, "input": "x", "output": RESPONSES}))
    with pytest.raises(OptionError, match="both 'source'"):
        served(table(), prompt_column="source", response_column="source")


@pytest.mark.parametrize("suffix", ["jsonl", "parquet"])
def test_parts_of_a_nested_column_are_columns(suffix):
    def write(stem, rows):
        frame, path = pd.DataFrame(rows), f"{stem}.{suffix}"
        frame.to_parquet(path) if suffix == "parquet" else frame.to_json(path, orient="records", lines=True)
        return path

    pairs = list(zip(PROMPTS, RESPONSES, strict=True))
    path = write("a", [{"id": f"r{n}", "translation": {"de": b, "en": a}} for n, (a, b) in enumerate(pairs)])
    names = {"prompt_column": "translation.en", "response_column": "translation.de"}
    data = module(val_path=path, test_path=write("b", [{"translation": {"en": "New"}}]), id_column="id", **names)
    assert texts(data.val_dataloader()) == pairs
    assert texts(data.predict_dataloader()) == [("New",)]
    assert "r3" in data.file_names("val")[3]
    with pytest.raises(DataError, match=r"no such column.*'translation.de'"):
        served(path, **names | {"response_column": "translation.fr"})
    with pytest.raises(OptionError, match=r"translation\.en"):
        served(path)


def test_numbers_stay_as_they_are_typed():
    Path("a.csv").write_text("question,answer\na,007\nb,1.50\nc,18\nd,NA\n")
    assert [answer for _, answer in served("a.csv")] == ["007", "1.50", "18", "NA"]
    for answers in [18, 2.5, 3.0], [18, True, 10**30]:
        assert [answer for _, answer in served(table("abc", answers))] == list(map(json.dumps, answers))


def test_a_missing_response_is_refused_and_an_empty_one_counted():
    with pytest.raises(DataError, match=r"1 rows have no 'target', such as a.jsonl, \w+ 2"):
        served(table("ab", ["x", None]))
    with pytest.warns(UserWarning, match="1 rows have no text"):
        assert served(table("ab", ["x", ""])) == [("a", "x"), ("b", "")]
    with pytest.raises(DataError, match=r"'target' of .*a.jsonl is empty in every row"):
        served(table("ab", ["", " "]))


def test_rows_with_one_prompt_share_a_split_and_give_way_to_test():
    path = table(PROMPTS * 3, [f"answer {n % 5}" for n in range(36)])
    data = module(path=path, test_path=table([PROMPTS[0].upper(), "x", "y"], "abc", path="b.jsonl"), val_split=0.3)
    with pytest.warns(UserWarning, match="3 train samples are left out"):
        train, val = texts(data.train_dataloader()), texts(data.val_dataloader())
    assert len(train) + len(val) == 33
    assert sorted([*dict(train), *dict(val)]) == sorted(PROMPTS[1:])


@pytest.mark.parametrize("noun", ["prompts", "responses"])
def test_each_side_is_held_to_seq_length(noun):
    sides = ["a", "b" * 9, "c"], ["x", "y", "z"]
    path = table(*sides[:: 1 if noun == "prompts" else -1])
    with pytest.raises(DataError, match=f"1 of 3 {noun}.*on_too_long"):
        served(path, seq_length=5)
    with pytest.warns(UserWarning, match=f"1 of 3 {noun}"):
        assert len(served(path, seq_length=5, on_too_long="drop")) == 2
    with pytest.warns(UserWarning, match=f"1 of 3 {noun}"):
        assert len(texts(module(test_path=path, seq_length=5).predict_dataloader())) == 3


def test_the_small_model_writes_what_it_would_score_highest():
    torch.manual_seed(0)
    data, model = module(test_path=table(), seq_length=30), TextWriter(257, 30, width=32).eval()
    for block in model.decoder.blocks:  # Or it would repeat one token whatever it reads.
        torch.nn.init.normal_(block.cross.out.weight)
        torch.nn.init.normal_(block.own.out.weight)
    (batch,), scored = data.predict_dataloader(), []
    with torch.no_grad():
        rows = torch.tensor(model._written(batch, []))
        model.decoder.register_forward_hook(lambda *call: scored.append(call[2] @ model.embedding.weight.T))
        model(batch | {"labels": rows})
        end = int(rows[0, 5])
        assert model._written(batch, [end]) == [row[: [*row, end].index(end)] for row in rows.tolist()]
    assert torch.equal(scored[0].argmax(-1), rows)
    assert len(rows.unique(dim=0)) > 1


@pytest.mark.parametrize(
    ("kind", "architecture"),
    [("MBart", "MBart"), pytest.param("MBart50", "MBart", marks=pytest.mark.slow), ("Nllb", "M2M100")],
)
def test_a_pretrained_model_starts_in_the_target_language_and_is_saved_so(kind, architecture):
    torch.manual_seed(0)
    (source, target), words = LANGUAGES[kind], marking(kind)
    net = getattr(transformers, f"{architecture}ForConditionalGeneration")
    net = net(net.config_class(vocab_size=len(words), decoder_start_token_id=2, **TINY))
    net.generation_config.update(min_length=9, max_length=12)
    net.save_pretrained("tiny")
    data = module(test_path=table(), tokenizer=words, seq_length=40, source_language=source, target_language=target)
    model = TextWriter(data.vocab_size, 40, pretrained="tiny")
    (written,), (batch,) = quiet_trainer().predict(model, data), data.test_dataloader()
    loss = quiet_trainer().test(model, data, verbose=False)[0]["test_loss"]
    assert loss == pytest.approx(net.eval()(**batch).loss.item())
    model.save_pretrained("saved", data)
    del batch["labels"]
    ids = transformers.AutoModelForSeq2SeqLM.from_pretrained("saved").generate(**batch)
    code = words.convert_tokens_to_ids(target)
    assert ids[0, :2].tolist() == [2, code] or (kind, ids[0, 0]) == ("MBart", code)
    assert ids.shape[1] == 41
    assert words.batch_decode(ids, skip_special_tokens=True) == written


def test_a_decoder_alone_is_sent_to_chats():
    transformers.GPT2Config().save_pretrained("tiny")
    with pytest.raises(OptionError, match="ChatDataModule"):
        TextWriter(257, 30, pretrained="tiny")


def test_the_commands_learn_and_write_whole_responses():
    answers = "The quick brown fox jumps, and lands.", "A heron waits."
    path = table([f"{'xy'[n % 2] * 6}{n}" for n in range(40)], answers * 20, ("question", "answer"))
    options = "--data=Seq2SeqDataModule", f"--data.path={path}", "--data.prompt_prefix=q: ", "--data.batch_size=4"
    run("fit", *options, "--model.layers=1", "--model.lr=0.02", "--trainer.max_steps=90", "--seed_everything=0")
    run("inspect", *options)
    assert {"lengths_prompt.png", "lengths_response.png"} < {path.name for path in Path("inspection").iterdir()}
    Path("new.csv").write_text("question\nxxxxxx41\nyyyyyy42\n")
    run("predict", f"--ckpt_path={last_checkpoint()}", "--data.test_path=new.csv", "--output=p.csv")
    rows = [(row["prompt"], row["prediction"]) for row in csv_rows("p.csv")]
    assert rows == list(zip(["xxxxxx41", "yyyyyy42"], answers, strict=True))


@pytest.mark.parametrize("header", ["", "source\n"])
def test_a_text_file_has_a_prompt_to_predict_on_in_each_line(header):
    prompts = ["Source, or not?", "Two; three"] if not header else ["One", "Two"]
    Path("new.txt").write_text(header + "\n\n".join(prompts))
    assert texts(module(path=table(), test_path="new.txt").predict_dataloader()) == [(own,) for own in prompts]


def test_generated_ids_are_written_as_text():
    data = module(test_path=pd.DataFrame({"source": ["a", "b"]}))
    rows = [torch.tensor([256, *b"Ja", 256]), torch.tensor([*b"Nein", -100])]
    assert data.prediction_columns(*data.splits_named("predict"), rows, Path("p.csv"))["prediction"] == ["Ja", "Nein"]


def test_ids_that_only_new_rows_have_name_them():
    trained, new = module(path=table()), pd.DataFrame({"id": ["k"], "source": ["a"]})
    next(iter(trained.train_dataloader()))
    data = module(path=table(), test_path=new, id_column="id")
    data.load_state_dict(trained.state_dict())
    assert texts(data.predict_dataloader()) == [("a",)]
    assert list(data.opened_sources("predict")[0].row_ids.values) == ["k"]
    (data := module(path=table(), test_path=new, id_column="key")).load_state_dict(trained.state_dict())
    with pytest.raises(DataError, match="'key', which neither"):
        data.predict_dataloader()
