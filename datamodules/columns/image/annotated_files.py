"""What the sources of images with masks and with boxes share."""

from collections.abc import Callable, Sequence
from pathlib import Path

from datamodules.columns.image.augment.crops import Size
from datamodules.columns.image.photos import IMAGES, ImageFiles
from datamodules.columns.image.pictures import UPRIGHT, Picture
from datamodules.errors import DataError, MissingDataError
from datamodules.rows import Contents, FolderFiles, Rows
from datamodules.rows.labels import group_by_pattern
from datamodules.storage.path_array import Paths

_NAMED = 10
_TURNED = (
    "is turned by its EXIF orientation, and its size does not show whether it was annotated before or after that. The "
    "annotation is turned with it. If `inspect` shows that to be wrong, save the image upright"
)


class AnnotatedFiles(ImageFiles):
    """Image files whose annotations were drawn on the stored pixels, or on the upright ones."""

    files: FolderFiles

    def __init__(self, root: Path, paths: Paths, class_names: Sequence[str] | None = None) -> None:
        super().__init__(FolderFiles(root, paths, IMAGES), None, class_names)
        self.rows = Rows(fields={"image": self.files}, origin=str(root), place=self.files.describe)

    def group(self, pattern: str | None, may_miss: Callable[[], bool]) -> None:
        """Keep copies together, and the images in whose paths a pattern finds the same, if there is one."""
        self.identities = self.files.identities()
        if pattern is not None:
            group_by_pattern(self.rows, pattern, may_miss)
            self.groups = self.rows.groups

    def contents(self) -> Contents | None:
        """Return what tells these images from those of another split."""
        return self.rows.contents()

    def turn_of(self, index: int, picture: Picture, drawn_on: Size | None, what: str) -> int:
        """Return the EXIF orientation by which to turn an annotation of this size, so that it fits the picture."""
        upright, turn = picture.full_size, UPRIGHT.get(picture.orientation)
        stored = upright[::-1] if turn and turn[0] else upright
        if drawn_on not in (None, stored, upright):
            assert drawn_on is not None
            raise DataError(
                f"{self.describe(index)} has {upright[1]}x{upright[0]} pixels, but {what} is for "
                f"{drawn_on[1]}x{drawn_on[0]}. Give the images at the size at which they were annotated."
            )
        if turn and (drawn_on is None or stored == upright):
            self.warn_of(index, [_TURNED])
        return picture.orientation if drawn_on in (None, stored) else 1


def some(names: Sequence[object]) -> str:
    """List the first few for a message."""
    return ", ".join(map(str, names[:_NAMED])) + (f" and {len(names) - _NAMED:,} more" if len(names) > _NAMED else "")


def require_none_missing(missing: Sequence[str], what: str, folder: Path, advice: str) -> None:
    """Report all missing files together."""
    if missing:
        raise MissingDataError(f"{folder.absolute()} lacks {len(missing):,} {what}: {some(missing)}. {advice}".strip())
