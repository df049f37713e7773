"""What a checkpoint keeps of a CombinedDataModule: its own step, and the state of each part."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from datamodules.errors import DataError
from datamodules.index import Place
from datamodules.loader import SavedProgress, require_version

VERSION = 1


@dataclass(frozen=True)
class CombinedState:
    """What `state_dict` holds. It is primitives only, so it loads with `weights_only=True`."""

    progress: SavedProgress
    """Its own, counted in steps. The parts have the seeds."""
    parts: dict[str, dict[str, Any]]

    def to_dict(self) -> dict[str, Any]:
        """Write the current format."""
        return {
            "version": VERSION,
            "epoch": int(self.progress.place.epoch),
            "step": int(self.progress.place.position),
            "trainer_epoch": self.progress.trainer_epoch,
            "trainer_epoch_finished": self.progress.finished,
            "modules": self.parts,
        }

    @classmethod
    def from_dict(cls, state: dict[str, Any]) -> "CombinedState":
        """Read any format up to the current one."""
        require_version(state, VERSION, "combined state")
        if "modules" not in state:
            raise DataError("This is the state of a single DataModule. Load it into that part.")
        place = Place(state["epoch"], state["step"])
        return cls(
            SavedProgress(0, place, 1, state["trainer_epoch"], state["trainer_epoch_finished"]), state["modules"]
        )

    def check_restart(self, names: Collection[str]) -> None:
        """Stop if parts have come or gone."""
        if set(names) != set(self.parts):
            raise DataError(
                f"Cannot resume: `modules` had {', '.join(self.parts)} and now has {', '.join(names)}. To fine-tune "
                "on these instead, load only the model's weights, with `load_from_checkpoint`."
            )
