"""No prompt and no group of conversations is in two splits."""

from functools import partial

import pandas as pd
import pytest

from datamodules import ChatDataModule, DataError
from datamodules.inspection.audit import audit
from tests.text.files import talk, write_records

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def answered(prompts, answers=("Yes.", "No.", "Maybe.")):
    """All begin alike, and differ only in the last question and its answer."""
    return [
        {"messages": talk("Hello.", "Hi.", f"Is it {n}?", answer), "meta": {"user": n // 4}}
        for n in prompts
        for answer in answers
    ]


def members(data, name):
    (split,) = data.splits_named(name)
    return [n for row in split.indices for n in split.source.members(row)] if data.packing else list(split.indices)


@pytest.mark.parametrize("packing", [False, True])
@pytest.mark.parametrize(("group_by", "size"), [(None, 3), ("meta.user", 12)])
def test_prompts_and_groups_stay_whole_in_cuts_and_folds(packing, group_by, size):
    path = write_records("a.jsonl", answered(range(40)))
    make = partial(ChatDataModule, path=path, packing=packing, seq_length=200, group_by=group_by, test_split=0.2)
    for options in {}, *({"num_folds": 3, "fold": fold} for fold in range(3)):
        data = make(**options)
        splits = [members(data, name) for name in ("train", "val", "test")]
        assert sorted(n for split in splits for n in split) == list(range(120))
        assert sum(len({n // size for n in split}) for split in splits) == 120 // size


def test_inspect_agrees_and_an_old_run_keeps_its_split():
    make = partial(ChatDataModule, path=write_records("a.jsonl", answered(range(40))))
    distinct = ChatDataModule(path=write_records("b.jsonl", answered(range(120), ["Yes."])))
    assert audit(make())[0].passed
    for data in make(group_repeats=False), make(rules_version=1):
        assert members(data, "val") == members(distinct, "val")
        assert not audit(data)[0].passed


def test_copies_of_a_given_split_leave_train_whatever_their_format():
    train = pd.DataFrame({"prompt": [f"Q{n // 2}" for n in range(20)], "completion": ["a", "b"] * 10})
    val = write_records("val.jsonl", [talk(prompt, "c") for prompt in ("Q1", "R", "S")])
    data = ChatDataModule(path=train, val_path=val)
    with pytest.warns(UserWarning, match="2 train samples are left out"):
        assert members(data, "train") == [0, 1, *range(4, 20)]
    assert members(data, "val") == [0, 1, 2]


def test_a_file_or_a_group_in_two_given_splits_is_refused():
    write_records("a-train.jsonl", answered(range(8))), write_records("a-val.jsonl", answered(range(8, 12)))
    with pytest.raises(DataError, match=r"share 1 files, such as .*a-val\.jsonl"):
        ChatDataModule(path=["a-train.jsonl", "a-val.jsonl"], val_path="a-val.jsonl").setup()
    make = partial(ChatDataModule, path="a-train.jsonl", group_by="meta.user")
    make(val_path="a-val.jsonl", test_path=write_records("bare.jsonl", [talk("a", "b")])).setup()
    with pytest.raises(DataError, match="1 groups, such as '1', lie in both `path` and `val_path`"):
        make(val_path=pd.DataFrame({"prompt": ["p"], "completion": ["c"], "meta.user": [1.0]})).setup()


def test_each_conversation_needs_its_group():
    path = write_records("a.jsonl", answered(range(8)))
    with pytest.raises(DataError, match=r"`group_by` is 'user'.* has: .*meta"):
        ChatDataModule(path=path, group_by="user").setup()
    with pytest.raises(DataError, match="line 1, has several values under 'meta'"):
        ChatDataModule(path=path, group_by="meta").setup()
    with pytest.raises(DataError, match=r"line 4, has no value for 'meta\.user'"):
        ChatDataModule(path=write_records("b.jsonl", [*answered([0]), talk("a", "b")]), group_by="meta.user").setup()


def splits_of(data):
    return [set(members(data, name)) for name in ("train", "val")]


def test_white_space_at_a_prompts_ends_makes_no_other_prompt():
    path = write_records("a.jsonl", [talk(form.format(n), form) for n in range(40) for form in ("Q{}", " Q{}\n")])
    train, val = splits_of(ChatDataModule(path=path))
    assert val
    assert not {n // 2 for n in train} & {n // 2 for n in val}


@pytest.mark.parametrize("group_by", [None, "user"])
def test_a_conversation_stays_with_its_beginnings(group_by):
    turns = [talk("Be kind.", f"Q{n}", "A", "Why?", "So.", "Thanks.", "Bye.", first="system") for n in range(40)]
    logged = [{"messages": own[:end], "user": f"{n} {end}"} for n, own in enumerate(turns) for end in (5, 3, 7)]
    make = partial(ChatDataModule, path=write_records("a.jsonl", logged), group_by=group_by)
    for data in make(), *(make(num_folds=3, fold=fold) for fold in range(3)):
        train, val = splits_of(data)
        assert len(train | val) == 120
        assert not {n // 3 for n in train} & {n // 3 for n in val}
    if group_by is None:
        distinct = ChatDataModule(path=write_records("b.jsonl", answered(range(120), ["Yes."])))
        assert splits_of(make(rules_version=1)) == splits_of(make(group_repeats=False)) == splits_of(distinct)


def test_a_greeting_joins_no_conversations():
    turns = [talk("Hi.", f"Hello, {n}.", f"Q{n}", "A", "Why?", "So.") for n in range(40)]
    path = write_records("a.jsonl", [own[:end] for own in turns for end in (2, 4, 6)])
    train, val = splits_of(ChatDataModule(path=path))
    assert len(val) == 12
    assert not {n // 3 for n in train if n % 3} & {n // 3 for n in val if n % 3}
