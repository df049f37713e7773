"""Images in tar shards, as WebDataset lays them out."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from datamodules.columns.image.column import SOFT_LABELS
from datamodules.core import NEEDS_ONE_CLASS, LabelledRows, LabelOptions, check_labels, held
from datamodules.loader import Source
from datamodules.rows import PATH_OPTIONS, check_paths, shard_rows
from datamodules.rows.shard_rows import refuse_pipes, shard_jobs
from datamodules.storage.patterns import is_paths
from datamodules.vision.images import ImageDataModule
from datamodules.vision.labelled import open_photos, wanted_images
from datamodules.vision.photos import OwnPhotoOptions


@dataclass(kw_only=True, eq=False, repr=False)
class WebDatasetDataModule(LabelOptions, OwnPhotoOptions, ImageDataModule):
    """Images and labels in tar shards, read in place and fully shuffled. A sample is the files that share a name."""

    path: str | Path | list[str | Path] | None = None
    """The training shards: a tar file, a pattern, a range such as `train-{000..127}.tar`, or a list of those. A
    relative path that is not in the working folder is looked for in `data_dir`."""
    val_path: str | Path | list[str | Path] | None = None
    """Shards to validate on, in place of a part of `path`."""
    test_path: str | Path | list[str | Path] | None = None
    """Shards to test on. If they have no labels, they are only predicted on."""
    labels: list[str] | str | None = None
    """What to learn: the endings of files that hold a value each, or fields of a JSON file, as in `json.label`. By
    default, `cls`."""
    image_column: str | None = None
    """The ending of the images to read, such as `jpg`, `left.png` or `jpg;png`, if a sample has several."""

    linked_to_model = (*ImageDataModule.linked_to_model, "task", "num_outputs")

    def check_options(self) -> None:
        super().check_options()
        check_paths(self, is_paths, "a tar file, a pattern or a list of those", self.predict_dir is not None)
        for option in PATH_OPTIONS.values():
            refuse_pipes(option, getattr(self, option))
        check_labels(self, (*NEEDS_ONE_CLASS, *SOFT_LABELS))

    @held
    def labelled_rows(self) -> LabelledRows:
        return LabelledRows(
            self,
            shard_rows,
            wanted_images(self.image_column, self.on_bad_image),
            labels_are="spared" if self.views else "needed",
            predicts_elsewhere=self.predict_dir is not None,
        )

    def open_source(self, name: str) -> Source | None:
        return open_photos(self, name, self.predict_dir)

    def shard_jobs(self) -> Sequence[Callable[[], object]]:
        with self.opening():
            return self.labelled_rows.jobs(shard_jobs)

    def missing_split_advice(self, name: str) -> str:
        other = "`predict_dir` or `test_path`" if name == "predict" else f"`{name}_path` to data with labels"
        return f"{super().missing_split_advice(name)} For other images, set {other}."
