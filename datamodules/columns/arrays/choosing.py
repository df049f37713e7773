"""Choose the inputs and the labels among a store's names."""

from collections.abc import Sequence
from dataclasses import replace

from datamodules.columns.arrays.assembly import TIME
from datamodules.columns.arrays.known_ahead import future_among, with_future_inputs
from datamodules.columns.arrays.plan import Plan
from datamodules.columns.arrays.read.store import SampleStore
from datamodules.errors import DataError, OptionError
from datamodules.rows.tables.names import folded, listed
from datamodules.rules import refuse


def expected_names(plan: Plan, inputs: Sequence[str]) -> list[str]:
    """Return the names that the data should have. A table's header is found by them."""
    singles = filter(None, (plan.stratify_by, plan.group_by, plan.time_by, plan.id_column))
    names = map(plan.stored, [*inputs, *plan.future_inputs, *plan.labels, *singles, *plan.series_by])
    return [*names, *plan.aliases.values(), *plan.exclude, *plan.categorical]


def chosen_inputs(plan: Plan, store: SampleStore) -> list[str]:
    """Return the inputs that the options name, or else all names that have no other role."""

    def found(option: str, names: Sequence[str]) -> set[str]:
        return {store.find(plan.stored(name), option) for name in names if name}

    excluded = found("exclude", plan.exclude)
    ids = found("id_column", [plan.id_column or ""])
    if ids & (found("inputs", plan.inputs) | found("labels", plan.labels)):
        raise OptionError(f"`id_column` names {plan.id_column!r}, which is an input or a label. Name another column.")
    inputs = with_future_inputs(plan, store, plan.inputs or _unused_names(plan, store, excluded | ids))
    if not (inputs := [name for name in inputs if excluded.isdisjoint(found("inputs", [name]))]):
        raise DataError(f"Nothing in {store.origin} is left for the inputs. It has: {listed(store.names)}.")
    if strays := found("categorical", plan.categorical) - found("labels", [*inputs, *plan.labels]) - excluded:
        raise OptionError(f"`categorical` names {min(strays)!r}, which is neither an input nor a label.")
    return inputs


def with_trained_inputs(plan: Plan, trained: Sequence[str]) -> Plan:
    """Return the plan with a checkpoint's inputs, in the order that its model knows. Refuse options for others."""
    excluded = {folded(plan.stored(name)) for name in plan.exclude}
    named = [*(plan.inputs or trained), *future_among(plan, trained)]
    asked = [name for name in dict.fromkeys(named) if folded(plan.stored(name)) not in excluded]
    if set(map(folded, asked)) != set(map(folded, trained)):
        refuse(
            f"The checkpoint's model takes the inputs {listed(trained)}, but the options give {listed(asked)}. Leave "
            "out the option that changes them. If an input has another name in this data, give that in `aliases`."
        )
    return replace(plan, inputs=trained, leave_out="train a new model without it")


def with_inputs(plan: Plan, store: SampleStore, inputs: Sequence[str]) -> Plan:
    """Return the plan with these inputs, and with all that follows from them."""
    future = future_among(plan, inputs)
    known = {folded(plan.stored(name)) for name in future}
    labels = [n for n in inputs if folded(plan.stored(n)) not in known] if plan.forecasts_inputs else plan.labels
    declared = [*plan.categorical, *plan.series_by, *(labels if plan.task == "multiclass" else ())]
    categorical = {folded(plan.stored(name)) for name in declared}
    return replace(
        plan,
        inputs=inputs,
        inputs_are_found=plan.inputs_are_found or not plan.inputs,
        future_inputs=future,
        labels=labels,
        categorical=[name for name in (*inputs, *labels) if folded(plan.stored(name)) in categorical],
        grid=inputs if plan.inputs_are_grid else plan.grid,
        time_by=plan.time_by or (store.time_name if plan.lookback else None),
    )


def _unused_names(plan: Plan, store: SampleStore, excluded: set[str]) -> list[str]:
    options = ["weights", "group_by", "time_by", "series_by"]
    if not plan.horizon:  # A forecast's labels are among its inputs.
        options.insert(0, "labels")
    roles = plan.roles()
    used = excluded | {store.find(plan.stored(name), option) for option in options for name in roles.get(option, ())}
    renamed = {store.find(own, "aliases"): name for name, own in plan.aliases.items()}
    inputs = [renamed.get(own, own) for own in store.default_names if own not in used]
    if plan.timestamps is not None and TIME not in inputs and TIME.upper() in inputs:
        raise OptionError(f"`timestamps` cannot tell whether 'T' in {store.origin} is the time. Give `inputs`.")
    if twice := [name for name in renamed.values() if inputs.count(name) > 1]:
        raise OptionError(f"`aliases` gives the name {twice[0]!r}, which {store.origin} has too. Give `inputs`.")
    return inputs
