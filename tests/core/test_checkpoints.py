"""The opened data is a function of the options and the checkpoint, whenever that arrives."""

from dataclasses import dataclass

import pytest
import torch

from datamodules import CombinedDataModule, DataError, DigitsDataModule, OptionError
from tests.support.training import Recorder, fit, quiet_trainer


@dataclass(kw_only=True, eq=False, repr=False)
class Toned(DigitsDataModule):
    """Takes its tone from a checkpoint, and notes each opening of train."""

    own_tone: str = "plain"

    def __post_init__(self):
        self.openings = []
        super().__post_init__()

    def tone(self):
        return self.fixed_values.settle("tone", lambda: self.own_tone)

    def open_source(self, name):
        if name == "train":
            self.openings.append(self.tone())
        return super().open_source(name)

    def fixed_in_training(self, has_begun):
        return {"tone": self.tone()} if has_begun else {}


def state_of(module):
    next(iter(module.train_dataloader()))
    return module.state_dict()


@pytest.mark.parametrize(("tone", "openings"), [("plain", ["plain"]), ("dark", ["plain", "dark"])])
def test_a_checkpoint_after_setup_has_the_data_opened_again_only_if_it_differs(tone, openings):
    module = Toned()
    module.setup()
    module.load_state_dict(state_of(Toned(own_tone=tone)))
    module.train_dataloader()
    assert module.openings == openings


def test_a_new_run_after_an_evaluation_opens_the_data_once_and_as_its_own(tmp_path):
    trainer = quiet_trainer(max_steps=1)
    trainer.fit(Recorder(), datamodule=Toned(own_tone="dark"))
    trainer.save_checkpoint(path := tmp_path / "dark.ckpt")
    module = Toned()
    module.follow_checkpoint(torch.load(path)["Toned"])
    fit(module, max_steps=1)
    assert module.openings == ["plain"]
    quiet_trainer().validate(Recorder(), datamodule=module, ckpt_path=path, verbose=False)
    fit(module, max_steps=1)
    assert module.openings == ["plain", "dark", "plain"]


def test_a_state_that_is_refused_changes_nothing():
    module = Toned()
    module.train_dataloader()
    with pytest.raises(DataError, match="the split differs"):
        module.load_state_dict(state_of(Toned(split_seed=1)))
    assert not module.fixed_values.has_checkpoint()


def test_an_option_that_was_changed_before_a_checkpoint_is_still_checked():
    module = Toned()
    module.setup()
    module.batch_size = 0
    module.load_state_dict(state_of(Toned(own_tone="dark")))
    with pytest.raises(OptionError, match="`batch_size`"):
        module.setup()


def test_a_part_keeps_its_checkpoint_when_the_whole_changes_an_option():
    module = CombinedDataModule(modules={"a": Toned()}, num_workers=0)
    module.load_state_dict(state_of(CombinedDataModule(modules={"a": Toned(own_tone="dark")})))
    module.return_indices = True
    module.setup()
    assert module.parts["a"].tone() == "dark"


def test_the_parts_follow_a_checkpoint_that_is_only_evaluated():
    module = CombinedDataModule(modules={"a": Toned(), "b": Toned()})
    module.follow_checkpoint(state_of(CombinedDataModule(modules={"a": Toned(own_tone="dark")})))
    assert [part.tone() for part in module.parts.values()] == ["dark", "plain"]
