"""Open the training data, and read other data as that was read."""

import warnings
from dataclasses import replace

from datamodules.columns.arrays.assembly import OpenedArrays, assemble
from datamodules.columns.arrays.choosing import chosen_inputs, expected_names, with_inputs
from datamodules.columns.arrays.forecasting import NoWindowError
from datamodules.columns.arrays.plan import Plan
from datamodules.columns.arrays.read.source import ArraySource
from datamodules.columns.arrays.read.store import SampleStore
from datamodules.columns.arrays.schema import Schema
from datamodules.columns.column import Fixing
from datamodules.errors import OptionError
from datamodules.rows.tables.names import folded, listed
from datamodules.rows.tables.targets import Task


class ArrayReader:
    """Turns stores into sources. The `Schema` of the training data, or a checkpoint's, says how to read the others.

    Args:
        plan: What the options ask for.
        fixed: Gives a checkpoint's schema, task and classes.
        owner: What messages say that the options were given to.
    """

    def __init__(self, plan: Plan, fixed: Fixing, owner: str) -> None:
        self.plan, self.fixed, self._owner = plan, fixed, owner
        self.train: ArraySource | None = None
        """The training data, once it is open."""
        self._labelled_share: float | None = None

    def saved_schema(self) -> Schema | None:
        """Return the checkpoint's schema. A resumed run has none, so that its fingerprint notices other options."""
        state = self.fixed.known("schema", on_resume=False)
        return None if state is None else Schema.from_state(state)

    def has_saved_schema(self) -> bool:
        """Whether a checkpoint can stand in for the training data."""
        return self.saved_schema() is not None

    @property
    def schema(self) -> Schema:
        """That of the training data, or else the checkpoint's."""
        if (schema := self.train.schema if self.train else self.saved_schema()) is None:
            raise OptionError(f"{self._owner} needs `path`, or a checkpoint that says how to read other data.")
        return schema

    @property
    def task(self) -> Task | None:
        """The option `task`, or else the one that the checkpoint's run was given."""
        return self.plan.task or self.fixed.known("task", on_resume=False)

    @property
    def tag_labels(self) -> frozenset[str]:
        """The labels that hold tags."""
        return frozenset(self.schema.label_shapes if self.task == "multilabel" else ())

    def expected_names(self, is_train: bool) -> list[str]:
        """Return the names that a store should have."""
        return expected_names(self.plan, self.plan.inputs if is_train else self.schema.inputs)

    def open_train(self, store: SampleStore) -> OpenedArrays:
        """Choose the inputs, find what each holds, and read the samples."""
        inputs, saved = chosen_inputs(self.plan, store), self.saved_schema()
        if saved and not self.plan.inputs and sorted(map(folded, inputs)) == sorted(map(folded, saved.inputs)):
            inputs = saved.inputs  # The model knows them in this order.
        classes = self._saved_classes(saved)
        plan = replace(self.plan, task=self.task, known=saved, known_classes=frozenset(classes))
        opened = assemble(store, plan := with_inputs(plan, store, inputs), None)
        train = self.train = opened.source
        assert train
        # A checkpoint that arrives later with other values has the data opened again.
        self.fixed.settle("schema", train.schema.to_state, on_resume=False)
        if plan.stratify_by and not saved and not plan.keeps_some_classes:
            self.fixed.settle("class_names", lambda: train.schema.class_names or [], on_resume=False)
        if classes and train.class_names is None:
            warnings.warn(
                f"The checkpoint was trained on the classes {listed(classes)}, but {plan.stratify_by!r} now holds "
                "other values, so it is served as plain numbers.",
                stacklevel=2,
            )
        if plan.lookback and not plan.time_by and (dates := train.schema.named("dates")):
            warnings.warn(
                f"The rows of {store.origin} are taken as they come, with no check for gaps. To order them by "
                f"{dates[0]!r}, name that in `time_by`.",
                stacklevel=2,
            )
        return opened

    def open_other(self, store: SampleStore) -> OpenedArrays:
        """Read data to evaluate on."""
        return assemble(store, self._other_plan(store), self.schema)

    def open_test(self, store: SampleStore) -> OpenedArrays:
        """Read the test data, or say why it can only be predicted on."""
        if not self._share_of_labels(store):
            labels = listed(list(self.schema.label_shapes))
            return OpenedArrays(None, why_untested=f"{store.origin} has none of the `labels`, {labels}.")
        try:
            return self.open_other(store)
        except NoWindowError as error:
            return OpenedArrays(None, why_untested=str(error))

    def open_unlabelled(self, store: SampleStore) -> ArraySource | None:
        """Read the test data without its labels, to predict on. Return None if the test split has all its samples."""
        plan = replace(self._other_plan(store), is_compared=False, compared_groups=None)
        if self._share_of_labels(store) == 1:
            try:
                if plan.lookback:
                    assemble(store, replace(plan, serves_predict=True), self.schema)
                return None
            except NoWindowError:
                pass
        return assemble(store, replace(plan, labels=(), weights={}, stratify_by=None), self.schema).source

    def _saved_classes(self, saved: Schema | None) -> list[str]:
        """Return the classes that a checkpoint has from `stratify_by`. A few samples may not look like classes."""
        if (by := self.plan.stratify_by) is None or self.task is not None:
            return []
        if saved is None:
            return self.fixed.known("class_names", on_resume=False) or []
        is_their_source = folded(self.plan.stored(saved.class_label or by)) == folded(self.plan.stored(by))
        return (saved.class_names or []) if is_their_source else []

    def _other_plan(self, store: SampleStore) -> Plan:
        """Data to evaluate on need not have what only cuts the training data."""
        schema = self.schema
        plan = with_inputs(replace(self.plan, task=self.task, known=schema), store, schema.inputs)
        by = plan.stratify_by if plan.keeps_some_classes and not schema.class_label else None
        return replace(plan, labels=list(schema.label_shapes), forecasts_inputs=False, stratify_by=by, group_by=None)

    def _share_of_labels(self, store: SampleStore) -> float:
        """Return the share of the test data's label cells that hold a value. It is counted once."""
        if self._labelled_share is None:
            schema = self.schema
            stored = {label: self.plan.stored(label) for label in schema.label_shapes}
            if stored and not any(map(store.has, stored.values())):
                return 0
            found = {label: store.find(own, "labels") for label, own in stored.items() if label not in schema.inputs}
            texts = [own for label, own in found.items() if label in schema.texts]
            self._labelled_share = store.filled_share(list(dict.fromkeys(found.values())), texts) if found else 1
        return self._labelled_share
