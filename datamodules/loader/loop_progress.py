"""Follow a training loop that has no Trainer, such as Fabric's or a bare `for`."""

from datamodules.index import Place, Schedule


class LoopProgress:
    """Decides where each pass over one loader starts: at the next epoch, unless `set_epoch` names another.

    Args:
        start: Where the first pass starts.
        rewound: Whether the loader was in use before a checkpoint was loaded.
    """

    def __init__(self, start: Place, rewound: bool = False) -> None:
        self.reached = start
        """The place after the last batch that the loop has had."""
        self._start = self._next = start
        self._named, self._rewound = False, rewound
        self._offset: int | None = None

    def set_epoch(self, epoch: int) -> None:
        """Make the next pass this epoch.

        Fabric numbers its own passes from 0, whatever was restored. So a first number below the starting epoch is
        taken to mean that epoch, and so is any first number for a rewound loader.
        """
        if self._offset is None:
            self._offset = self._start.epoch - epoch if self._rewound else max(self._start.epoch - epoch, 0)
        epoch += self._offset
        self._next = self._start if epoch == self._start.epoch else Place(epoch)
        self._named = self._offset == 0

    def upcoming(self, schedule: Schedule) -> Place:
        """Return where the next pass will start. It moves on from a finished epoch, unless that was asked for."""
        return self._next if self._named else schedule.rolled_over(self._next)

    def begin(self, schedule: Schedule) -> Place:
        """Start a pass, and return where."""
        place = self.upcoming(schedule)
        if self._offset and place != self._next:
            self._offset += 1
        self._next, self._named = Place(place.epoch + 1), False
        return place
