"""Save a DataModule's part of a checkpoint, and make its data follow one that is loaded."""

import warnings
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from datamodules.core.classes import Classes
from datamodules.core.splitting import STAGES, Splitter
from datamodules.core.trained import FixedValues, Trained
from datamodules.core.upgrade import DEFAULT, VERSION, VERSION_KEY, upgraded_state
from datamodules.errors import DataError
from datamodules.loader import DataState, begins_run, loaded_options, running, settle_trainer

if TYPE_CHECKING:
    from datamodules.core.base import BaseDataModule


class CheckpointKeeper:
    """Holds the `Trained` that a DataModule's data follows, and has the data opened again when another changes it."""

    def __init__(self, module: "BaseDataModule") -> None:
        self._module = module
        self.trained = Trained()
        self.has_loaders = False
        """Whether loaders were made from the data as it is opened now."""

    def reset(self, splitter: Splitter) -> FixedValues:
        """Start on data that is about to be opened, and return what that data asks for the values of `Trained`."""
        self._splitter, self.has_loaders = splitter, False
        self._fixed = FixedValues(self.trained, self._module.split_to_fit_on, self._module.rules_version)
        splitter.follow_classes(self.trained.class_names)
        return self._fixed

    def follow(self, trained: Trained) -> None:
        """Make the data a function of this `Trained`. It is opened again only if that changes something."""
        changed = self._fixed.changed_by(trained)
        self.trained = trained
        self._fixed.follow(trained)
        if changed:
            self._module.apply_options()
        self._number_classes_as(trained.class_names)

    def begin_stage(self, stage: str | None) -> None:
        """Before a fit, drop the checkpoint if a new run begins, and else go on training from it."""
        if begins_run(self._module.trainer, stage):
            self._module.train_progress = type(self._module.train_progress)()
            self.follow(Trained())
        elif stage == "fit":
            self.follow(replace(self.trained, resumes=True, only_evaluates=False))

    def state(self) -> dict[str, Any]:
        """Return where training stands, and what it has fixed."""
        state = self._progress_state()
        state |= self._module.fixed_in_training(bool(state))
        return state and state | self._fixed.defaults() | {VERSION_KEY: VERSION}

    def load(self, stored: Mapping[str, Any]) -> None:
        """Follow a data state, and unless a Trainer only evaluates, go on from its place."""
        module, trainer = self._module, running(self._module.trainer)
        stage = trainer.state.fn.value if trainer and trainer.state.fn else None
        trained = self._read(stored, resumes=stage == "fit", only_evaluates=stage not in (None, "fit"))
        if self.has_loaders and not trainer:
            self._check_loaders(trained)
        before, was_cut = self.trained, self._splitter.has_cut_train
        self.follow(trained)
        if "epoch" in trained.values:
            try:
                self._number_classes_as(None)  # The fingerprint is of the data's own numbering.
                self._take_progress(trained, stage, was_cut)
            except Exception:
                self.follow(before)
                raise
            self._number_classes_as(trained.class_names)
        if module.labelled_rows:
            module.labelled_rows.warn_of_other_targets()

    def load_for_evaluation(self, stored: Mapping[str, Any]) -> None:
        """Follow a data state, and leave the place in training as it is."""
        self.follow(self._read(stored, resumes=False, only_evaluates=True))

    def _number_classes_as(self, saved: list[str] | None) -> None:
        if saved != self._splitter.classes.saved:
            self._splitter.follow_classes(saved)

    def _progress_state(self) -> dict[str, Any]:
        module, classes = self._module, self._splitter.classes
        if (saved := module.train_progress.saved(module.trainer)) is None:
            return {}
        if loaded := module.train_progress.unchecked:
            return replace(loaded, progress=saved).to_dict()
        needs_names = module.class_names and (classes.are_named or module.classes is not None)
        names = list(map(str, classes.kept or ())) if needs_names else []
        state = DataState(saved, module.fingerprint(), names, module.unsaved_options(), module.consumed_samples)
        return state.to_dict()

    def _read(self, stored: Mapping[str, Any], resumes: bool, only_evaluates: bool) -> Trained:
        module = self._module
        values = upgraded_state(stored, loaded_options(running(module.trainer)))
        if "epoch" in values and not values.setdefault("class_names", []) and module.declared_classes is not None:
            option = values["fingerprint"]["split_options"].get("classes")
            values["class_names"] = Classes(option, module.declared_classes, module.opened_sources).kept
        trained = Trained(values, resumes, only_evaluates)
        module.check_trained(trained)
        return trained

    def _check_loaders(self, trained: Trained) -> None:
        """Loaders that are already made cannot follow a checkpoint that changes their batches."""
        if changed := self._fixed.changed_by(trained):
            options = self._fixed.options_to_match(trained)
            instead = f", or give {' and '.join(options)}" if len(options) == len(changed) else ""
            names = " and ".join(name.replace(DEFAULT, "") for name in changed)
            raise DataError(
                f"The checkpoint was trained with another {names} than the loaders that are already "
                f"made. Load it before making them{instead}."
            )
        if self._fixed.refitted_by(trained):
            warnings.warn("Make the loaders again: they hold other statistics than the checkpoint's.", stacklevel=2)

    def _take_progress(self, trained: Trained, stage: str | None, was_cut: bool) -> None:
        module, state = self._module, DataState.from_dict(trained.values)
        module.warn_of_absent_options(state.unsaved_options, trained.only_evaluates)
        if stage is None or not trained.only_evaluates:
            module.restore_progress(replace(state, advice=module.restart_advice))
            settle_trainer(module, state.progress)
        elif was_cut and (trains := module.opened_sources("train")):
            evaluated = module.splits_named(STAGES[stage][0])
            is_cut_from_train = any(split.source is train for split in evaluated for train in trains)
            state.check_evaluation(module.fingerprint(), is_cut_from_train)
