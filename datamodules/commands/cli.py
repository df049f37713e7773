"""LightningCLI with a default model for each DataModule, which gets sizes such as `num_classes` from the data."""

import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

from jsonargparse import Namespace
from lightning.pytorch import Callback, LightningDataModule, LightningModule, Trainer
from lightning.pytorch.cli import ArgsType, LightningArgumentParser, LightningCLI
from lightning.pytorch.utilities.model_helpers import is_overridden

from datamodules.commands.checkpoint import Checkpoint
from datamodules.commands.class_paths import class_path, find_class, is_baseline, parameters, takes_option
from datamodules.commands.closing import Closing
from datamodules.commands.config_file import ConfigSaver
from datamodules.commands.csv_file import check_output
from datamodules.commands.defaults import given_options
from datamodules.commands.inputs import Inputs, check_loggers
from datamodules.commands.parser import Parser
from datamodules.commands.predictions import PredictionSaver
from datamodules.commands.summary import Summary
from datamodules.commands.untrained import TrainedWeights
from datamodules.core import BaseDataModule
from datamodules.core.splitting import STAGES
from datamodules.errors import MissingDataError, OptionError
from datamodules.extras import optional
from datamodules.storage.urls import parse_url, written_path

DEFAULT_EPOCHS = 10


class DataModulesCLI(LightningCLI):
    """`fit`, `validate`, `test` and `predict`."""

    def __init__(self, args: list[str]) -> None:
        self._args = _checkpoint_last(args)
        self._given = given_options(self._args)
        self._checkpoint = Checkpoint(self._given["ckpt_path"].get("path"))
        self._command = next((arg for arg in args if arg in LightningCLI.subcommands()), None)
        super().__init__(
            parser_class=Parser,
            parser_kwargs={"description": "Train, evaluate and predict on exact, fast DataModules."},
            save_config_callback=ConfigSaver,  # type: ignore[arg-type]
        )

    def subcommands(self) -> dict[str, set[str]]:  # type: ignore[override]
        """Offer only the subcommand that was asked for, since each one's parser is slow to build."""
        known = LightningCLI.subcommands()
        return {name: skipped for name, skipped in known.items() if name in self._args[:1]} or known

    def add_core_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        """Add the trainer, the data and the model. The defaults are the checkpoint's, or else the data's baseline."""
        data, model = self._chosen_classes()
        self._linked = (data if data and issubclass(data, BaseDataModule) else BaseDataModule).linked_to_model
        parser.add_lightning_class_args(Trainer, "trainer")
        saved = data and self._checkpoint.has_data_of(data)
        parser.add_lightning_class_args(LightningDataModule, "data", subclass_mode=True, required=not saved)
        if data and saved:
            options = self._checkpoint.data_options(data, self._given["data"])
            parser.set_defaults({"data": {"class_path": class_path(data), "init_args": options}})
        parser.add_lightning_class_args(LightningModule, "model", subclass_mode=True, required=not (model or data))
        if model:
            sizes = self._model_options(model) if self._is_trained_baseline(model) else {}
            parser.set_defaults({"model": {"class_path": class_path(model), "init_args": sizes}})
        self._link(parser, data or BaseDataModule, model)

    def _chosen_classes(self) -> tuple[type | None, type | None]:
        """Find the DataModule and the model. If one is missing or misspelt, parsing will stop with an error."""
        data, model = (self._given[section].get("class_path") for section in ("data", "model"))
        restores = not self._given["unread"]  # A config in a pipe may name the classes.
        if data:
            data = find_class(data, LightningDataModule)
        elif restores:
            _require_checkpoint(path := self._checkpoint.path)
            if parse_url(path):
                raise OptionError("`--ckpt_path` is a URL. Download it, or give the data's options in a `--config`.")
            data = self._checkpoint.data_class()
        named = self._baseline_of(data or BaseDataModule)
        baseline = find_class(named, LightningModule) if named else None  # Once imported, it can be given by name too.
        # The user's model, or the checkpoint's, would inherit the baseline's defaults, so it becomes the default.
        if model:
            return data, find_class(model, LightningModule)
        return data, (restores and self._checkpoint.model_class()) or baseline

    def _baseline_of(self, data: type) -> str | None:
        """Return the class path of the data's default model. A subclass's `baseline` overrules `baseline_with`."""
        for kind in data.__mro__:
            for option, model in vars(kind).get("baseline_with", {}).items():
                if self._given["data"].get(option, self._checkpoint.data_option(option)) not in (None, "null"):
                    return model
            if "baseline" in vars(kind):
                return vars(kind)["baseline"]
        return None

    def _link(self, parser: LightningArgumentParser, data: type, model: type | None) -> None:
        """Pass the data's sizes to a model that takes them."""
        takes = parameters(model) if model and not self._given["unread"] else self._linked
        trained = self._is_trained_baseline(model)
        for name in self._linked:
            # A link would silently overrule the user's own value, and is saved among the model's hyperparameters.
            known = self._given["model"].get(name) is not None or (trained and self._checkpoint.has_model_option(name))
            if name in takes and not known:
                is_ours = issubclass(data, BaseDataModule)
                source, compute = ("data", self._reader_of(name)) if is_ours else (f"data.{name}", None)
                parser.link_arguments(source, f"model.init_args.{name}", compute, apply_on="instantiate")

    def _is_trained_baseline(self, model: type | None) -> bool:
        """Whether a baseline is evaluated. It takes its sizes from the checkpoint, and needs no training data."""
        return bool(self._command != "fit" and self._checkpoint.content and model and is_baseline(model))

    def _model_options(self, model: Any) -> dict[str, Any]:
        return self._checkpoint.model_options(model, self._given["model"], self._linked)

    def _reader_of(self, name: str) -> Callable[[LightningDataModule], Any]:
        """Return what reads a linked value from the data, as the checkpoint that is evaluated has fixed it."""

        def read(data: LightningDataModule) -> Any:
            if not isinstance(data, BaseDataModule):  # A config in a pipe may have named any class.
                return getattr(data, name)
            self._follow_checkpoint(data)
            return data.linked_value(name, predicts=self.subcommand == "predict")

        return read

    def _follow_checkpoint(self, data: LightningDataModule) -> None:
        """For evaluation, give the data what the checkpoint's run fixed."""
        state = self._checkpoint.content.get(type(data).__qualname__, {})
        if self.subcommand != "fit" and isinstance(data, BaseDataModule) and "fingerprint" in state:
            data.follow_checkpoint(self._checkpoint.data_state(type(data)))

    def _prepare_subcommand_parser(self, klass: type, subcommand: str, **kwargs: Any) -> LightningArgumentParser:
        parser = super()._prepare_subcommand_parser(klass, subcommand, **kwargs)
        if subcommand == "predict":
            parser.add_argument("--output", type=str | None, help="A CSV file for the names and their predictions.")
        return parser

    def parse_arguments(self, parser: LightningArgumentParser, args: ArgsType) -> None:
        """Parse the command line, and then take the model's options from `--ckpt_path`."""
        self.config = parser.parse_args(self._args)
        command = self.config.subcommand
        if str(path := self.config[command].get("ckpt_path")) != str(self._checkpoint.path):
            self._checkpoint = Checkpoint(path)
        if not (model := self.config[command].get("model")):
            name = self.config[command].data.class_path.rpartition(".")[2]
            raise OptionError(
                f"{name} has no default model. Name your LightningModule with `--model`, or give a `--config` that "
                "does, such as the config.yaml that `fit` saved."
            )
        kind = self._checkpoint.content and find_class(model.class_path, LightningModule)
        if kind and (options := self._model_options(kind)):
            saved, asked = {"class_path": model.class_path, "dict_kwargs": options}, model.clone()
            self.config = parser.parse_object({command: {"model": saved}}, self.config)
            for name in self._given["model"]:
                if (kept := self.config[command].model.get(key := f"init_args.{name}")) != asked.get(key, kept):
                    warnings.warn(
                        f"`--model.{name}` is ignored: it stays {kept!r:.80}, as in the checkpoint.", stacklevel=2
                    )
        # It is kept out of the saved config, which the other commands must be able to read.
        output = self.config[command].pop("output", None)
        self.output = None if output is None else written_path(output, "--output")
        self._follow_pretrained(self.config[command])

    def _follow_pretrained(self, config: Namespace) -> None:
        """Give a pretrained model its own preprocessing or tokenizer, unless the checkpoint was trained without it."""
        name, data = config.get("model.init_args.pretrained"), config.get("data.init_args") or {}
        kind = find_class(config.data.class_path, LightningDataModule)
        option = kind.set_by_pretrained if kind and issubclass(kind, BaseDataModule) else None
        unset = option and takes_option(kind, option) and option in data and data[option] is None
        if name and isinstance(name, str) and unset and not self._checkpoint.lacked(str(option)):
            data[option] = name
            if option == "tokenizer":  # Or the tokenizer would ask for its own extra, which is not enough.
                optional("transformers", "pretrained")

    def _parse_ckpt_path(self) -> None:
        """`parse_arguments` has done this. Lightning 2.5 lacks the step, or fails on a checkpoint's class path."""

    def before_instantiate_classes(self) -> None:
        config: Namespace = self.config[str(self.subcommand)]
        _require_checkpoint(config.get("ckpt_path"))
        trainer = config.trainer
        if trainer.max_epochs is None and trainer.max_steps == -1 and trainer.max_time is None:
            trainer.max_epochs = DEFAULT_EPOCHS

    def instantiate_trainer(self, **kwargs: Any) -> Trainer:
        config = self.config[str(self.subcommand)]
        splits = STAGES[str(self.subcommand)]
        self.inputs = self.save_config_kwargs["inputs"] = Inputs(self._args, config, [self.datamodule], splits)
        check_loggers(config.trainer.logger, self.inputs)
        try:
            trainer = super().instantiate_trainer(**kwargs)
        except ValueError as error:
            raise OptionError(str(error)) from error
        trainer.callbacks[:0] = self._own_callbacks()  # type: ignore[attr-defined]
        return trainer

    def _own_callbacks(self) -> list[Callback]:
        command = str(self.subcommand)
        return [Summary(), Closing()] if command == "fit" else [TrainedWeights(command, self.config[command].ckpt_path)]

    def _prepare_subcommand_kwargs(self, subcommand: str) -> dict[str, Any]:
        if subcommand != "fit":
            warnings.filterwarnings("ignore", "The dirpath has changed|Be aware that when using `ckpt_path`, callbacks")
            self._follow_checkpoint(self.datamodule)  # Lightning would do so only after `setup`.
        kwargs = super()._prepare_subcommand_kwargs(subcommand)
        if kwargs.get("ckpt_path") and kwargs.get("weights_only", True) is None:
            kwargs["weights_only"] = True  # Lightning would unpickle whatever a URL holds.
        return kwargs

    def predict(self, **kwargs: Any) -> None:
        """Predict and save the predictions, which LightningCLI would discard."""
        written_path(self.trainer.default_root_dir, "--trainer.default_root_dir")
        if self.output:
            check_output(self.output, self.datamodule)
            if "predict" in self.datamodule.streams():
                raise OptionError("`--output` names each sample, and a stream has no names. Use predictions.pt.")
        self.trainer.callbacks.append(PredictionSaver(self.output, self.inputs))  # type: ignore[attr-defined]
        # Lightning would keep them all in memory too, which only a user's own hook may need.
        owners = self.model, *self.trainer.callbacks  # type: ignore[attr-defined]
        has_hook = any(is_overridden("on_predict_epoch_end", owner) for owner in owners)
        if kwargs.get("return_predictions") is None and not has_hook:
            kwargs["return_predictions"] = False
        self.trainer.predict(**kwargs)


def _require_checkpoint(path: Any) -> None:
    name = str(path or "last")
    if name not in ("best", "last", "hpc", "null") and ":" not in name and not Path(name).exists():
        raise MissingDataError(f"`--ckpt_path` is {name}, which does not exist.")


def _checkpoint_last(args: list[str]) -> list[str]:
    """Move `--ckpt_path` to the end, so that it overrules the `ckpt_path` in a saved config."""
    for place, arg in reversed(list(enumerate(args))):
        end = place + 1 + (arg == "--ckpt_path")
        if arg.partition("=")[0] == "--ckpt_path" and end <= len(args):
            return [*args[:place], *args[end:], *args[place:end]]
    return args
