"""LightningCLI with a default model, sized from the data."""

import sys
from pathlib import Path
from typing import Any, NoReturn

from jsonargparse import Namespace
from lightning.pytorch import LightningDataModule, LightningModule, Trainer
from lightning.pytorch.cli import LightningArgumentParser, LightningCLI

from datamodules.commands.defaults import DEFAULT_EPOCHS, LINKED, chosen_data_class, default_model
from datamodules.commands.predictions import PredictionSaver
from datamodules.commands.summary import Summary
from datamodules.errors import MissingDataError


class _Parser(LightningArgumentParser):
    def error(self, message: str, ex: Exception | None = None) -> NoReturn:
        """Leave out the usage, which runs to pages."""
        if not self.exit_on_error:
            super().error(message, ex)
        lines = [line for line in message.splitlines() if line.strip()]
        print("error:", *lines[:8], sep="\n  " if len(lines) > 1 else " ", file=sys.stderr)
        print("`fit --help` lists the options, and `fit --data.help CLASS` those of a DataModule.", file=sys.stderr)
        sys.exit(2)


class DataModulesCLI(LightningCLI):
    """`fit`, `validate`, `test` and `predict`."""

    def __init__(self) -> None:
        from jsonargparse import set_parsing_settings

        set_parsing_settings(docstring_parse_attribute_docstrings=True)
        self._default_model = default_model(chosen_data_class(sys.argv[1:]))
        super().__init__(
            parser_class=_Parser,
            parser_kwargs={"description": "Train, evaluate and predict on exact, fast DataModules."},
            save_config_kwargs={"overwrite": True},
        )

    def add_core_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        parser.add_lightning_class_args(Trainer, "trainer")
        parser.add_lightning_class_args(LightningDataModule, "data", subclass_mode=True)
        parser.add_lightning_class_args(LightningModule, "model", subclass_mode=True, required=not self._default_model)
        if self._default_model:
            parser.set_defaults({"model": {"class_path": self._default_model}})
        for name in LINKED:
            parser.link_arguments(f"data.{name}", f"model.init_args.{name}", apply_on="instantiate")

    def before_instantiate_classes(self) -> None:
        config: Namespace = self.config[str(self.subcommand)]
        checkpoint = str(config.get("ckpt_path") or "last")
        if checkpoint not in ("best", "last", "hpc") and ":" not in checkpoint and not Path(checkpoint).exists():
            raise MissingDataError(f"`--ckpt_path` is {checkpoint}, which does not exist.")
        trainer = config.trainer
        if trainer.max_epochs is None and trainer.max_steps == -1 and trainer.max_time is None:
            trainer.max_epochs = DEFAULT_EPOCHS

    def instantiate_trainer(self, **kwargs: Any) -> Trainer:
        trainer = super().instantiate_trainer(**kwargs)
        trainer.callbacks.insert(0, Summary())  # type: ignore[attr-defined]
        return trainer

    def predict(self, **kwargs: Any) -> None:
        """Predict, and save the result, which LightningCLI would drop."""
        self.trainer.callbacks.append(PredictionSaver())  # type: ignore[attr-defined]
        self.trainer.predict(**kwargs)
