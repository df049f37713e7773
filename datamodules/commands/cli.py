"""LightningCLI with a default model for each DataModule, which gets sizes such as `num_classes` from the data."""

import pickle
import sys
import warnings
from pathlib import Path
from typing import Any

import torch
from jsonargparse import ArgumentParser, Namespace
from lightning.pytorch import LightningDataModule, LightningModule, Trainer
from lightning.pytorch.cli import ArgsType, LightningArgumentParser, LightningCLI

from datamodules.commands.defaults import find_class, given_options
from datamodules.commands.parser import Parser
from datamodules.commands.predictions import PredictionSaver
from datamodules.commands.summary import Summary
from datamodules.core import BaseDataModule
from datamodules.errors import DataError, MissingDataError, OptionError

DEFAULT_EPOCHS = 10
_DAMAGE = pickle.UnpicklingError, RuntimeError, EOFError, OSError, LookupError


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
        checkpoint = self._given["ckpt_path"].get("path")
        model = baseline and find_class(baseline, LightningModule)  # Once imported, it can be given by name too.
        if named := options.get("class_path") or _peek(checkpoint, "hyper_parameters").get("_class_path"):
            # The user's model, or the checkpoint's, would inherit the baseline's defaults, so it becomes the default.
            model = find_class(named, LightningModule)
        parser.add_lightning_class_args(Trainer, "trainer")
        parser.add_lightning_class_args(LightningDataModule, "data", subclass_mode=True)
        parser.add_lightning_class_args(LightningModule, "model", subclass_mode=True, required=not model)
        if model:
            parser.set_defaults({"model": {"class_path": f"{model.__module__}.{model.__qualname__}"}})
        self._linked = getattr(data_class, "linked_to_model", BaseDataModule.linked_to_model)
        takes = _parameters(model) if named and model else None
        for name in self._linked:
            # A link would silently overrule the user's own value, and is saved among the model's hyperparameters.
            if options.get(name) is None and (takes is None or name in takes):
                of_classes = name == "num_classes" and issubclass(data_class, BaseDataModule)
                source, compute = ("data", self._num_classes) if of_classes else (f"data.{name}", None)
                parser.link_arguments(source, f"model.init_args.{name}", compute, apply_on="instantiate")

    def _num_classes(self, data: BaseDataModule) -> int | None:
        """A model that is evaluated has its checkpoint's classes, of which the data may have only some."""
        state = _peek(self.config[self.subcommand].get("ckpt_path"), type(data).__qualname__)
        if self.subcommand != "fit" and "fingerprint" in state:
            data.use_classes_of(state)
        return data.num_classes

    def parse_arguments(self, parser: LightningArgumentParser, args: ArgsType) -> None:
        """Parse the command line, and then take the model's options from `--ckpt_path`."""
        super().parse_arguments(parser, args)
        command = self.config.subcommand
        if options := _model_options(self.config[command].get("ckpt_path")):
            self.config = parser.parse_object({command: {"model": options}}, self.config)
        model = self.config[command].get("model")
        if not model or not (kind := find_class(model.class_path, LightningModule)) or not model.get("dict_kwargs"):
            return
        # Earlier checkpoints list all that the data offered the model, whether it took it or not.
        for name in set(self._linked) - _parameters(kind):
            model.dict_kwargs.pop(name, None)

    def _parse_ckpt_path(self) -> None:
        """`parse_arguments` has done this. Lightning 2.5 lacks the step, or fails on a checkpoint's class path."""

    def before_instantiate_classes(self) -> None:
        config: Namespace = self.config[str(self.subcommand)]
        checkpoint = str(config.get("ckpt_path") or "last")
        if checkpoint not in ("best", "last", "hpc") and ":" not in checkpoint and not Path(checkpoint).exists():
            raise MissingDataError(f"`--ckpt_path` is {checkpoint}, which does not exist.")
        trainer = config.trainer
        if trainer.max_epochs is None and trainer.max_steps == -1 and trainer.max_time is None:
            trainer.max_epochs = DEFAULT_EPOCHS
        if str(trainer.precision) in ("64", "64-true"):
            # The model's sizes come from a first reading in float32. The Trainer has the data read again in float64.
            warnings.filterwarnings("ignore", ".* is cast to float32, in which |float32 has few values", UserWarning)

    def instantiate_trainer(self, **kwargs: Any) -> Trainer:
        try:
            trainer = super().instantiate_trainer(**kwargs)
        except ValueError as error:
            raise OptionError(str(error)) from error
        trainer.callbacks.insert(0, Summary())  # type: ignore[attr-defined]
        return trainer

    def _warn_if_untrained(self) -> None:
        if not self.config[self.subcommand].get("ckpt_path"):
            warnings.warn(
                f"There is no `--ckpt_path`, so `{self.subcommand}` runs an untrained model, unless that loads its "
                "weights by itself.",
                stacklevel=2,
            )

    before_validate = before_test = _warn_if_untrained

    def predict(self, **kwargs: Any) -> None:
        """Predict and save the predictions, which LightningCLI would discard."""
        if not kwargs.get("ckpt_path"):
            if type(self.model).__module__.startswith("datamodules.models."):
                raise OptionError("`predict` needs `--ckpt_path`: without it, the default model is untrained.")
            self._warn_if_untrained()
        self.trainer.callbacks.append(PredictionSaver())  # type: ignore[attr-defined]
        self.trainer.predict(**kwargs)


def _parameters(model: type) -> set[str]:
    """Name what a model's constructor takes, through `**kwargs` too."""
    return set(ArgumentParser().add_class_arguments(model, fail_untyped=False))


def _model_options(checkpoint: Any) -> dict[str, Any]:
    """Return a checkpoint's hyperparameters in the form that `--model` takes."""
    if not checkpoint or not Path(checkpoint).is_file():
        return {}
    try:
        options = dict(torch.load(checkpoint, "cpu", weights_only=True).get("hyper_parameters", {}))
    except _DAMAGE as error:
        raise DataError(
            f"`--ckpt_path` is {checkpoint}, which is not a whole checkpoint of tensors and plain values."
        ) from error
    options.pop("_instantiator", None)
    class_path = options.pop("_class_path", None)
    return {"class_path": class_path, "dict_kwargs": options} if class_path else options


def _peek(checkpoint: Any, key: str) -> dict[str, Any]:
    """Return one entry of a checkpoint, reading none of its weights. A fault in the file is reported later."""
    try:
        return dict(torch.load(str(checkpoint), "meta", weights_only=True)[key]) if checkpoint else {}
    except _DAMAGE:
        return {}
