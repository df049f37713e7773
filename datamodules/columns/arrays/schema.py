"""What the training data settled about its columns, so that other data is read the same way, also without it."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any

from datamodules.loader import require_version
from datamodules.rows.tables.dates import DateOrder
from datamodules.rows.tables.forms import Form

VERSION = 1


@dataclass(frozen=True)
class Schema:
    """All names are spelled as in the batch."""

    inputs: list[str]
    label_shapes: dict[str, list[int]]
    """The shape of each label as it is stored, before any transform."""
    class_label: str | None
    class_names: list[str] | None
    precise: list[str]
    """The names for which float32 is not enough."""
    forms: dict[str, Form]
    """What each of a table's inputs holds."""
    texts: list[str]
    """The columns of names, in which neither 007 is a number nor NA a missing value."""
    date_orders: dict[str, DateOrder]
    time_step: float | None
    """The time from one step to the next. For dates, it is in microseconds."""
    layouts: dict[str, str]
    """The units and the axes of each of a cube's variables."""
    classes: dict[str, list[str]] = field(default_factory=dict)
    """The names of each `ClassLabel`, in its order. A state has the entry only if there are any."""
    origin: str = field(default="the checkpoint's training data", compare=False)
    future_inputs: list[str] = field(default_factory=list)
    """The inputs that cover the horizon too. A state has the entry only if there are any."""
    keeps_local: bool | None = None
    """With `time_zone`, whether the steps keep the local time of day. A state has the entry only then."""
    name_parts: int = 1
    """How many parts of its path name a file that is a series. A state has the entry only if those are several."""
    flags: list[str] = field(default_factory=list)
    """With `horizon`, the inputs that have only one value besides empty cells. A state has the entry only if any do."""

    def named(self, form: Form) -> list[str]:
        """Return the inputs that hold this."""
        return [name for name, own in self.forms.items() if own == form]

    def to_state(self) -> dict[str, Any]:
        """Write the current format."""
        left_out = ["origin", *(name for name in ("classes", "future_inputs", "flags") if not getattr(self, name))]
        left_out += ["keeps_local"] * (self.keeps_local is None) + ["name_parts"] * (self.name_parts == 1)
        return {"version": VERSION} | {name: value for name, value in asdict(self).items() if name not in left_out}

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> "Schema":
        """Read any format up to the current one."""
        require_version(state, VERSION, "schema")
        return cls(**{name: value for name, value in state.items() if name != "version"})
