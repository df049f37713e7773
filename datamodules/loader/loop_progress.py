"""Follow a training loop that has no Trainer, such as Fabric's or a bare `for`."""

import sys
from itertools import islice
from traceback import walk_stack

from datamodules.index import Place, Schedule

_WRAPPERS = "lightning.fabric.wrappers", "lightning_fabric.wrappers", "accelerate.data_loader"


def numbered_by_wrapper() -> bool:
    """Whether the caller, a `set_epoch`, is called by Fabric's or Accelerate's wrapper as that begins a pass.

    Those count their own passes from 0, and know nothing of checkpoints or of earlier loaders.
    """
    callers = islice(walk_stack(sys._getframe(2)), 2)
    return any(f.f_code.co_name == "__iter__" and f.f_globals.get("__name__") in _WRAPPERS for f, _ in callers)


class LoopProgress:
    """Decides where each pass over one loader starts: at the next epoch, unless `set_epoch` names another.

    Args:
        start: Where the run starts.
        restored: Whether a checkpoint said so.
        rewound: Whether the loader was in use before a checkpoint was loaded.
        first: Where the first pass starts, if earlier loaders have taken the run past `start`.
    """

    def __init__(self, start: Place, restored: bool, rewound: bool, first: Place | None = None) -> None:
        self.reached = self._next = first or start
        """The place after the last batch that the loop has had."""
        self.start = start
        self._named, self._rewound = False, rewound
        self._offset: int | None = None
        self._restored, self._passes = restored, 0

    def set_epoch(self, epoch: int) -> None:
        """Make the next pass this epoch.

        A loop may number its passes from 0, whatever was restored. So a first number below the starting epoch is
        taken to mean that epoch, and so is any first number for a rewound loader.
        """
        if self._offset is None:
            self._offset = self.start.epoch - epoch if self._rewound else max(self.start.epoch - epoch, 0)
        epoch += self._offset
        self._next = self.start if epoch == self.start.epoch else Place(epoch)
        self._named = self._offset == 0

    def start_at_step(self, schedule: Schedule, step: int) -> None:
        """Start the next pass at this step of its epoch."""
        self._next, self._named = schedule.advance(Place(self.upcoming(schedule).epoch), step), True

    def take_back(self, start: Place) -> bool:
        """Undo a look that would use up a checkpoint's place, and return whether it was undone.

        Only the first is, as a loop may train on a look at a time.
        """
        if undone := self._restored and self._passes == 1:
            self.reached = self._next = start
        return undone

    def upcoming(self, schedule: Schedule) -> Place:
        """Return where the next pass will start. It moves on from a finished epoch, unless that was asked for."""
        return self._next if self._named else schedule.rolled_over(self._next)

    def begin(self, schedule: Schedule) -> Place:
        """Start a pass, and return where."""
        place = self.upcoming(schedule)
        if self._offset and place != self._next:
            self._offset += 1
        self._next, self._named, self._passes = Place(place.epoch + 1), False, self._passes + 1
        return place
