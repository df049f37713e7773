from pathlib import Path

import pytest

import datamodules as dm


@pytest.mark.parametrize("kind", [dm.ChatDataModule, dm.TextClassificationDataModule])
def test_saving_a_tokenizer_replaces_none_of_the_users(kind):
    module = kind(path="unread.jsonl")
    module.save_tokenizer("saved")
    module.save_tokenizer("saved")
    Path("saved/tokenizer.json").write_text("mine")
    with pytest.raises(dm.OptionError, match=r"Cannot write over saved/tokenizer\.json"):
        module.save_tokenizer("saved")
    assert Path("saved/tokenizer.json").read_text() == "mine"
