"""The `crossval` command."""

import inspect
import json
import sys
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import yaml
from lightning.pytorch import Callback, LightningDataModule, Trainer, seed_everything
from lightning.pytorch.cli import LightningArgumentParser
from lightning.pytorch.utilities.exceptions import SIGTERMException
from lightning.pytorch.utilities.model_helpers import is_overridden

from datamodules.commands import submission
from datamodules.commands.checkpoint import Checkpoint
from datamodules.commands.class_paths import find_class
from datamodules.commands.cli import DataModulesCLI
from datamodules.commands.csv_file import check_output
from datamodules.commands.defaults import find_data_class, settings_in
from datamodules.commands.fold_rows import join_rows
from datamodules.commands.folds import PREDICTED, Fold, FoldCheckpoint, FoldSaver, RunRecord, read_json, write_json
from datamodules.commands.same_model import require_model_of
from datamodules.commands.summary import Summary
from datamodules.commands.user_code import UserCode, modules_named, source_of
from datamodules.core import BaseDataModule
from datamodules.core.upgrade import claim_reports, require_older_code
from datamodules.errors import OptionError
from datamodules.inspection.printing import table
from datamodules.storage.digest import digest
from datamodules.storage.outputs import protecting, require_writable, writing
from datamodules.storage.urls import written_path

DEFAULT_FOLDS = 5
_ROOT = "--trainer.default_root_dir"


def crossval(args: list[str]) -> None:
    """Train a fresh model on each fold, and report the metrics, out-of-fold predictions and mean test predictions."""
    _CrossValidation(["fit", *args])


class _CrossValidation(DataModulesCLI):
    """Parses the arguments of `fit` once, and makes the data, the model and the Trainer anew for each fold."""

    def __init__(self, args: list[str]) -> None:
        self._code = UserCode()
        self._predicting: Fold | None = None
        super().__init__(args)

    def _prepare_subcommand_parser(self, klass: type, subcommand: str, **kwargs: Any) -> LightningArgumentParser:
        parser = super()._prepare_subcommand_parser(klass, subcommand, **kwargs | {"description": crossval.__doc__})
        usage = "The CSV file for the out-of-fold predictions. By default, crossval/predictions.csv."
        parser.add_argument("--output", type=str | None, help=usage)
        return parser

    def instantiate_classes(self) -> None:
        """Each fold does this for itself."""

    def _run_subcommand(self, subcommand: str) -> None:
        self._settle_options()
        warnings.filterwarnings("ignore", "Checkpoint directory .*fold_.* exists")  # It holds the fold's logs.
        config = self.config.fit.clone()
        root = written_path(config.trainer.default_root_dir or ".", _ROOT).absolute() / "crossval"
        output = self.output or root / "predictions.csv"
        record = RunRecord(root, find_data_class(config.data.class_path))
        record.upgrade(config.data.init_args)
        options = yaml.safe_load(self._parser("fit").dump(config, skip_none=False))
        record.require("options", options, self._defaults())
        folds = [Fold(root, number) for number in range(config.data.init_args.num_folds)]
        if record.predates_code:
            self._require_same_model(record, folds, config)
        unfinished = [fold for fold in folds if not fold.finished]
        has_test = any(config.data.init_args.get(option) for option in PREDICTED)
        # With nothing left to train, one fold is still opened, to see that the data is the same.
        for fold in unfinished or folds[:1]:
            self.config.fit = config.clone()
            if fold.finished and "test_path" in config.data.init_args:  # It takes nothing from train any more.
                self.config.fit.data.init_args.test_path = None
            self._instantiate(fold)
            check_output(output, self.datamodule)
            record.require("data", self.datamodule.fingerprint()["data"])
            if not fold.finished:
                left = self.datamodule.left_out_copies()
                rows = f"{len(left):,} rows" + (f" ({digest(np.array(left))})" if left else "")
                record.require("copies in the test data", {"left out of train": rows})
            self._save_with_code(record)
            if fold.finished:
                has_test = has_test or self._begin_submission(root, output)
                break
            if record.predates_code:
                claim_reports(root)
            with protecting(self.inputs):
                require_writable(output, "--output")
                require_writable(root / "metrics.json", _ROOT)
            if fold is unfinished[0]:
                has_test = self._begin_submission(root, output)
            try:
                self._run_fold(fold, len(folds), output)
            except SIGTERMException:  # Its status is 0, on which a script would go on.
                sys.exit(f"error: stopped in fold {fold.number}. Run the same command again to go on.")
            finally:
                self._save_with_code(record)  # The fold may have imported more.
        if self.trainer.is_global_zero:
            with protecting(self.inputs):
                _report({fold.folder: read_json(fold.result) for fold in folds}, root, output)
        try:
            if has_test:
                self._submit(folds, config, root, output)
        except SIGTERMException:
            sys.exit("error: stopped before the test data was predicted. Run the same command again to go on.")

    def _begin_submission(self, root: Path, output: Path) -> bool:
        """Open the data to predict on, and return whether there is any. A mean of other models or data is removed."""
        table = root / submission.FILE
        has_data = is_overridden("predict_step", self.model) and submission.has_data_to_predict(self.datamodule)
        if output.resolve() == table.resolve():
            raise OptionError(f"`--output` is for the out-of-fold predictions, and {table} for those of the test data.")
        if self.trainer.is_global_zero:
            with protecting(self.inputs):
                submission.clear(table, _ROOT, is_needed=has_data)
        return has_data

    def _submit(self, folds: list[Fold], config: Any, root: Path, output: Path) -> None:
        """Do what `predict` does with each fold's checkpoint, and save the mean."""
        self.save_config_callback, config.trainer.logger = None, False  # The folds have their configs and logs.
        for fold in folds:
            self.config.fit, self._predicting = config.clone(), fold
            self._instantiate(fold)
            if not (fold.number or self._begin_submission(root, output)):
                return
            if cause := submission.why_no_mean(self.datamodule, self.model):
                return submission.tell_no_mean(cause) if self.trainer.is_global_zero else None
            saver = submission.MeanSaver(fold, folds, self.inputs, root / submission.FILE)
            self.trainer.callbacks.append(saver)  # type: ignore[attr-defined]
            self.trainer.predict(self.model, self.datamodule, return_predictions=False, ckpt_path=fold.final)
            if not saver.has_mean:
                return

    def _follow_checkpoint(self, data: LightningDataModule) -> None:
        """Let the fold that predicts say how the data is read, before any of that is opened to size the model."""
        if self._predicting and isinstance(data, BaseDataModule) and not data.fixed_values.has_checkpoint():
            data.follow_checkpoint(Checkpoint(self._predicting.final).data_state(type(data)))

    def _require_same_model(self, record: RunRecord, folds: list[Fold], config: Any) -> None:
        """Compare the user's code with what a folder that has no record of it still shows."""
        fold = next((fold for fold in folds if fold.trained or fold.latest), folds[0])
        self.config.fit = config.clone()
        self._instantiate(fold)  # The same fold, since its data may size the model.
        record.require("data", self.datamodule.fingerprint()["data"])
        modules = self._digests(record)
        # A callback may have changed the model that was saved.
        if type(self.model).__module__ in modules and not config.trainer.callbacks:
            require_model_of(fold.latest or fold.final, self.model)
        if not all(fold.finished for fold in folds):
            require_older_code(record.path, filter(None, map(source_of, sorted(modules))))

    def _digests(self, record: RunRecord) -> dict[str, str]:
        values = [value for _, value in settings_in(self.config.fit)]
        return self._code.digests(modules_named(values, [type(self.model), type(self.datamodule)]), record.modules)

    def _save_with_code(self, record: RunRecord) -> None:
        record.require_code(self._digests(record))
        if self.trainer.is_global_zero:
            record.save()

    def _own_callbacks(self) -> list[Callback]:
        return [Summary()]

    def _settle_options(self) -> None:
        config = self.config.fit
        kind: Any = find_class(config.data.class_path, LightningDataModule)
        options = config.data.get("init_args") or {}
        if not (kind and issubclass(kind, BaseDataModule) and "num_folds" in options):
            raise OptionError("`crossval` needs a DataModule with `num_folds`. Give Datasets to DatasetDataModule.")
        if "num_folds" in kind.inapplicable:
            raise OptionError(f"`crossval` needs folds, and {kind.__name__} cannot be cut into any.")
        if config.get("ckpt_path"):
            raise OptionError(
                "`crossval` takes no `--ckpt_path`. Run the same command again, and it goes on by itself."
            )
        if options["fold"]:
            raise OptionError("`crossval` trains every fold, so leave `fold` out. For one fold, use `fit`.")
        if options["val_split"] is not None:
            raise OptionError("`crossval` validates on folds, so remove `val_split`, or pass `--data.val_split null`.")
        if config.trainer.fast_dev_run:
            raise OptionError("`crossval` would keep the folds of a `fast_dev_run` as results. Try it with `fit`.")
        if options["predict_on"] == "val":  # Each fold predicts that anyway.
            options["predict_on"] = "test"
        if options["num_folds"] is None:
            options["num_folds"] = DEFAULT_FOLDS
        if options["num_folds"] < 2:
            raise OptionError(f"`num_folds` must be a whole number from 2 up, not {options['num_folds']}.")

    def _defaults(self) -> dict[str, Any]:
        """Return the defaults of our own classes and the Trainer, to which a release may have added options."""
        config = self.config.fit
        kinds: dict[str, type] = {"trainer": Trainer}
        for section in "data", "model":
            parents = (find_class(config[section].class_path, object) or object).__mro__
            kinds[section] = next((kind for kind in parents if kind.__module__.startswith("datamodules.")), object)
        return {
            section: {name: parameter.default for name, parameter in inspect.signature(kind).parameters.items()}
            for section, kind in kinds.items()
        }

    def _instantiate(self, fold: Fold) -> None:
        config = self.config.fit
        config.data.init_args.fold = fold.number
        config.trainer.default_root_dir, config.trainer.enable_checkpointing = str(fold.folder), True
        if config.seed_everything is not False:
            seed_everything(config.seed_everything, workers=True, verbose=False)
        vars(self).pop("config_dump", None)  # Lightning takes the hyperparameters that it saves from there.
        self._fold_checkpoint = FoldCheckpoint(fold)
        super().instantiate_classes()
        self._follow_checkpoint(self.datamodule)

    def _instantiate_trainer(self, config: dict[str, Any], callbacks: list[Any]) -> Any:
        return super()._instantiate_trainer(config, [*callbacks, self._fold_checkpoint])

    def _run_fold(self, fold: Fold, count: int, output: Path) -> None:
        trainer, both = self.trainer, {"model": self.model, "datamodule": self.datamodule}
        predicts = is_overridden("predict_step", self.model)
        if not predicts:
            warnings.warn("The model has no `predict_step`, so there are no out-of-fold predictions.", stacklevel=2)
        if trainer.is_global_zero:
            print(f"Fold {fold.number} of 0 to {count - 1}" + (f", from {fold.latest}" if fold.latest else ""))
        if not fold.trained:
            trainer.fit(**both, ckpt_path=fold.latest)
        results = trainer.validate(**both, ckpt_path=fold.final if fold.trained else None, verbose=False)
        metrics = {name: float(value) for result in results for name, value in result.items()}
        if predicts:
            self.datamodule.predict_on = "val"
            trainer.callbacks.append(FoldSaver(fold, metrics, self.inputs, output))  # type: ignore[attr-defined]
            trainer.predict(**both, return_predictions=False)
        elif trainer.is_global_zero:
            write_json(fold.result, {"metrics": metrics})


def _report(folds: dict[Path, dict[str, Any]], root: Path, output: Path) -> None:
    """Print and save the metrics, and join the folds' predictions in sample order."""
    results = list(folds.values())
    lines, summary = [("metric", *(f"fold {number}" for number in range(len(results))), "mean", "std")], {}
    for name in dict.fromkeys(name for result in results for name in result["metrics"]):
        values = [result["metrics"].get(name, np.nan) for result in results]
        mean, std = float(np.mean(values)), float(np.std(values, ddof=1))
        summary[name] = {"folds": values, "mean": mean, "std": std}
        lines.append((name, *(f"{v:.4f}" if v == 0 or abs(v) >= 0.01 else f"{v:.3e}" for v in (*values, mean, std))))
    with writing(root / "metrics.json", _ROOT) as unfinished:
        unfinished.write_text(json.dumps(summary))
    shown = table(lines) if summary else "The model logged no metric in validation."
    print(f"\n{shown}\n\nEach fold's final.ckpt, and these metrics, are in {root}")
    if join_rows(folds, output):
        print(f"Saved the out-of-fold predictions in {output}")
