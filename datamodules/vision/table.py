"""Images that a table labels."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from datamodules.columns.image.column import SOFT_LABELS
from datamodules.core import NEEDS_ONE_CLASS, LabelledRows, LabelOptions, check_labels, held
from datamodules.loader import Source
from datamodules.rows import check_paths, table_rows
from datamodules.rows.table_rows import table_jobs
from datamodules.rows.tables.opening import ALLOWED, is_table
from datamodules.vision.images import ImageDataModule
from datamodules.vision.labelled import open_photos, wanted_images
from datamodules.vision.photos import OwnPhotoOptions


@dataclass(kw_only=True, eq=False, repr=False)
class ImageTableDataModule(LabelOptions, OwnPhotoOptions, ImageDataModule):
    """Images with a class, several tags or numbers to predict, from a CSV or Parquet file, data frame or `Dataset`."""

    image_column: str | None = None
    """The column that holds the images, or their file names from `data_dir` on, with or without the suffix. By
    default, the only one that holds images or has a name such as `image` or `id`."""

    linked_to_model = (*ImageDataModule.linked_to_model, "task", "num_outputs")

    def check_options(self) -> None:
        super().check_options()
        check_paths(self, is_table, ALLOWED, has_other_data=self.predict_dir is not None)
        check_labels(self, (*NEEDS_ONE_CLASS, *SOFT_LABELS))

    @held
    def labelled_rows(self) -> LabelledRows:
        return LabelledRows(
            self,
            table_rows,
            wanted_images(self.image_column, self.on_bad_image),
            labels_are="spared" if self.views else "needed",
            predicts_elsewhere=self.predict_dir is not None,
        )

    def open_source(self, name: str) -> Source | None:
        return open_photos(self, name, self.predict_dir)

    def shard_jobs(self) -> Sequence[Callable[[], object]]:
        with self.opening():
            return self.labelled_rows.jobs(table_jobs)

    def missing_split_advice(self, name: str) -> str:
        other = "`predict_dir` or `test_path`" if name == "predict" else f"`{name}_path` to data with labels"
        return f"{super().missing_split_advice(name)} For other images, set {other}."
