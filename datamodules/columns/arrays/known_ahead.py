"""The inputs that are known ahead, whose windows cover the horizon too."""

from collections.abc import Sequence

from datamodules.columns.arrays.plan import Plan
from datamodules.columns.arrays.read.store import SampleStore
from datamodules.errors import OptionError
from datamodules.rows.tables.names import folded, listed


def with_future_inputs(plan: Plan, store: SampleStore, inputs: Sequence[str]) -> list[str]:
    """Return the inputs, and after them the future inputs that they lack. Refuse one that has an opposite role."""
    result = list(inputs)
    rivals = {"labels": plan.labels, "exclude": plan.exclude, "id_column": list(filter(None, [plan.id_column]))}
    for name in plan.future_inputs:
        own = store.find(plan.stored(name), "future_inputs")
        for option, names in rivals.items():
            if own in (store.find(plan.stored(other), option) for other in names):
                harm = "the model would be given its answer" if option == "labels" else "it is no input"
                raise OptionError(
                    f"`future_inputs` names {name!r}, but {own!r} is in `{option}` too, so {harm}. Take it out of one."
                )
        if not plan.inputs:  # The batch has the user's spelling.
            result = [name if folded(other) == folded(name) else other for other in result]
        if not _as_inputs(plan, [name], result):
            result.append(name)
    return result


def future_among(plan: Plan, inputs: Sequence[str]) -> list[str]:
    """Return the inputs that are known ahead. Refuse others than a checkpoint's model takes."""
    future = _as_inputs(plan, plan.future_inputs, inputs)
    if plan.known and (len(future) < len(set(plan.future_inputs)) or future != plan.known.future_inputs):
        trained = plan.known.future_inputs
        raise OptionError(
            f"The checkpoint's model knows {listed(trained) if trained else 'no input'} ahead, but `future_inputs` "
            f"is {list(plan.future_inputs)}. Leave it unset."
        )
    return future


def _as_inputs(plan: Plan, names: Sequence[str], inputs: Sequence[str]) -> list[str]:
    """Return the inputs that these names mean: by themselves, or else as other names for the same data."""
    others = {folded(plan.stored(name)) for name in names if name not in inputs and name not in plan.aliases}
    others |= {folded(name) for name in names if name not in inputs}
    return [name for name in inputs if name in names or {folded(name), folded(plan.stored(name))} & others]
