"""LightningCLI with a default model for each DataModule, which gets sizes such as `num_classes` from the data."""

import pickle
import sys
from pathlib import Path
from typing import Any

from jsonargparse import Namespace
from lightning.pytorch import LightningDataModule, LightningModule, Trainer
from lightning.pytorch.cli import LightningArgumentParser, LightningCLI

from datamodules.commands.defaults import find_class, given_options
from datamodules.commands.parser import Parser
from datamodules.commands.predictions import PredictionSaver
from datamodules.commands.summary import Summary
from datamodules.core import BaseDataModule
from datamodules.errors import DataError, MissingDataError, OptionError

DEFAULT_EPOCHS = 10


class DataModulesCLI(LightningCLI):
    """`fit`, `validate`, `test` and `predict`."""

    def __init__(self) -> None:
        self._given = given_options(sys.argv[1:])
        super().__init__(
            parser_class=Parser,
            parser_kwargs={"description": "Train, evaluate and predict on exact, fast DataModules."},
            save_config_kwargs={"overwrite": True},
        )

    @staticmethod
    def subcommands() -> dict[str, set[str]]:
        """Offer only the subcommand that was asked for, since each one's parser is slow to build."""
        known = LightningCLI.subcommands()
        return {name: skipped for name, skipped in known.items() if name in sys.argv[1:2]} or known

    def add_core_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        """Add the trainer, the data and the model, whose default is the baseline of the chosen DataModule."""
        # If the DataModule is missing or misspelt, any baseline will do: parsing stops with an error.
        data_class = find_class(self._given["data"].get("class_path"), LightningDataModule) or BaseDataModule
        options, baseline = self._given["model"], getattr(data_class, "baseline", None)
        model = baseline and find_class(baseline, LightningModule)  # Once imported, it can be given by name too.
        if named := options.get("class_path"):
            # The user's model would inherit the baseline's defaults (`lr`, `width`), so it becomes the default itself.
            model = find_class(named, LightningModule)
        parser.add_lightning_class_args(Trainer, "trainer")
        parser.add_lightning_class_args(LightningDataModule, "data", subclass_mode=True)
        parser.add_lightning_class_args(LightningModule, "model", subclass_mode=True, required=not model)
        if model:
            parser.set_defaults({"model": {"class_path": f"{model.__module__}.{model.__qualname__}"}})
        for name in getattr(data_class, "linked_to_model", BaseDataModule.linked_to_model):
            if options.get(name) is None:  # A link would silently overrule the user's own value.
                parser.link_arguments(f"data.{name}", f"model.init_args.{name}", apply_on="instantiate")

    def _parse_ckpt_path(self) -> None:
        try:
            super()._parse_ckpt_path()
        except (pickle.UnpicklingError, RuntimeError, EOFError, OSError, LookupError) as error:
            path = self.config[self.config.subcommand].ckpt_path
            raise DataError(
                f"`--ckpt_path` is {path}, which is not a whole checkpoint of tensors and plain values."
            ) from error

    def before_instantiate_classes(self) -> None:
        config: Namespace = self.config[str(self.subcommand)]
        checkpoint = str(config.get("ckpt_path") or "last")
        if checkpoint not in ("best", "last", "hpc") and ":" not in checkpoint and not Path(checkpoint).exists():
            raise MissingDataError(f"`--ckpt_path` is {checkpoint}, which does not exist.")
        trainer = config.trainer
        if trainer.max_epochs is None and trainer.max_steps == -1 and trainer.max_time is None:
            trainer.max_epochs = DEFAULT_EPOCHS

    def instantiate_trainer(self, **kwargs: Any) -> Trainer:
        try:
            trainer = super().instantiate_trainer(**kwargs)
        except ValueError as error:
            raise OptionError(str(error)) from error
        trainer.callbacks.insert(0, Summary())  # type: ignore[attr-defined]
        return trainer

    def predict(self, **kwargs: Any) -> None:
        """Predict and save the predictions, which LightningCLI would discard."""
        self.trainer.callbacks.append(PredictionSaver())  # type: ignore[attr-defined]
        self.trainer.predict(**kwargs)
