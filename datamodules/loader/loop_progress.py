"""Where each pass over a loader starts when no Trainer says so."""

from datamodules.index.schedule import Place, Schedule


class Passes:
    """Counts passes: each is the next epoch, unless `set_epoch` names one."""

    def __init__(self, start: Place) -> None:
        self.reached = start
        """The place after the last batch that was handed out."""
        self._start = self._next = start
        self._named = False
        self._offset: int | None = None

    def set_epoch(self, epoch: int) -> None:
        """Make the next pass this epoch.

        Fabric counts from 0 even after a restart, so a first number below the starting epoch is
        taken to mean that epoch.
        """
        if self._offset is None:
            self._offset = max(self._start.epoch - epoch, 0)
        epoch += self._offset
        self._next = self._start if epoch == self._start.epoch else Place(epoch)
        self._named = self._offset == 0

    def upcoming(self, schedule: Schedule) -> Place:
        """Return where the next pass will start. A finished epoch gives way to the next, unless it was asked for."""
        return self._next if self._named else schedule.rolled_over(self._next)

    def begin(self, schedule: Schedule) -> Place:
        """Start a pass."""
        place = self.upcoming(schedule)
        if self._offset and place != self._next:
            self._offset += 1
        self._next, self._named = Place(place.epoch + 1), False
        return place
