"""What a checkpoint keeps of a CombinedDataModule: its own step, and the state of each part."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from datamodules.core.checkpoint import require_version
from datamodules.errors import DataError
from datamodules.index.schedule import Place
from datamodules.loader.trainer_progress import Mark

VERSION = 1


@dataclass(frozen=True)
class CombinedState:
    """It is primitives only, so it loads with `weights_only=True`."""

    mark: Mark
    parts: dict[str, dict[str, Any]]

    def to_dict(self) -> dict[str, Any]:
        """Write the current format."""
        return {
            "version": VERSION,
            "epoch": int(self.mark.place.epoch),
            "step": int(self.mark.place.position),
            "trainer_epoch": self.mark.label,
            "trainer_epoch_finished": self.mark.finished,
            "modules": self.parts,
        }

    @classmethod
    def from_dict(cls, state: dict[str, Any]) -> "CombinedState":
        """Read any format up to the current one."""
        require_version(state, VERSION, "combined state")
        if "modules" not in state:
            raise DataError("This is the state of a single DataModule. Load it into that part.")
        place = Place(state["epoch"], state["step"])
        return cls(Mark(place, 1, state["trainer_epoch"], state["trainer_epoch_finished"]), state["modules"])

    def check_restart(self, names: Collection[str]) -> None:
        """Stop if parts have come or gone."""
        if set(names) != set(self.parts):
            raise DataError(
                f"Cannot resume: `modules` had {', '.join(self.parts)} and now has {', '.join(names)}. To fine-tune "
                "on these instead, load only the model's weights, with `load_from_checkpoint`."
            )
