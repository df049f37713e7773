"""Images in tar shards, as WebDataset lays them out."""

import json
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import ClassVar

import numpy as np

from datamodules.core import as_list
from datamodules.core.labelled_table import Opened
from datamodules.core.table_rows import warn_of_shared_groups
from datamodules.errors import DataError, OptionError
from datamodules.index import Ints, run_starts
from datamodules.loader import Source
from datamodules.storage.patterns import find_paths, is_paths
from datamodules.storage.virtual import real_name
from datamodules.rows.tables.cells import Column
from datamodules.rows.tables.sources import PATH_OPTIONS, Frame
from datamodules.rows.tables.store import Kind, listed
from datamodules.rows.tables.targets import Targets, numbered_like, read_strata
from datamodules.vision.labelled import LabelledPhotos
from datamodules.rows.shard_index import Wanted, shard_index
from datamodules.rows.shards import CLASS_FIELD, CLASS_NUMBER, Shards


@dataclass(kw_only=True, eq=False, repr=False)
class WebDatasetDataModule(LabelledPhotos):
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

    may_have_blocks: ClassVar[bool] = False

    def check_options(self) -> None:
        for option in PATH_OPTIONS.values():
            given = getattr(self, option)
            self.require(option, given is None or is_paths(given), "a tar file, a pattern or a list of those")
            if any(str(entry).startswith("pipe:") for entry in as_list(given)):
                raise OptionError(
                    f"`{option}` is a `pipe:` command, which cannot be read by range. Give its URL alone."
                )
        given = any(getattr(self, option) is not None for option in PATH_OPTIONS.values())
        self.require("path", given or self.predicts_elsewhere(), "a tar file, a pattern or a list of those")
        super().check_options()

    def open_labelled(self, name: str) -> Source | None:
        """Views are for learning without labels too."""
        opened = self.opened_rows(name) if name in ("train", "val") else None
        return opened.rows if opened else self.open_table(name)

    def shard_jobs(self) -> Sequence[Callable[[], object]]:
        paths = (path for option in PATH_OPTIONS.values() if getattr(self, option) for path in self._shards(option))
        return [partial(shard_index, path, self._wanted(), self.cache_root) for path in paths]

    def read_rows(self, name: str, train: Opened | None) -> Opened:
        wanted, option = self._wanted(), PATH_OPTIONS[name]
        shards, groups = Shards(self._shards(option), wanted, self.cache_root), None
        self._check_files(shards)
        if "group_by" in wanted.columns and (name == "train" or not _is_blank(shards, "group_by")):
            with _Values(shards, "group_by", wanted).read() as ([column], rows):
                groups, numbers = np.unique(column.read(Kind.IDENTIFIERS, False), return_inverse=True)
            shards.groups = _looked_up(numbers[rows], shards.codes("group_by"))
        if "stratify_by" in wanted.columns and (name == "train" or not _is_blank(shards, "stratify_by")):
            with _Values(shards, "stratify_by", wanted).read() as ([column], rows):
                shards.strata = read_strata(column, rows[shards.codes("stratify_by")])
        if targets := self._labels(shards, wanted, name, train):
            shards.label(targets)
            for other, earlier in self.kept_apart_from(name).items():
                assert isinstance(earlier.rows, Shards)
                if both := set(map(real_name, shards.paths)).intersection(map(real_name, earlier.rows.paths)):
                    raise DataError(f"`{other}` and `{option}` share {len(both):,} shards, such as {min(both)}.")
                warn_of_shared_groups((earlier.groups, groups), other, f"`{option}`")
        return Opened(shards, [], targets, list(wanted.columns["labels"]), groups)

    def _wanted(self) -> Wanted:
        columns = {"labels": tuple(self.given_labels()) or CLASS_FIELD}
        columns |= {option: (field,) for option in ("group_by", "stratify_by") if (field := getattr(self, option))}
        endings = (self.image_column or "").lower().split(";")
        return Wanted(tuple(ending.strip(" .") for ending in endings if ending), columns)

    def _shards(self, option: str) -> list[Path]:
        paths = find_paths(self.locations.of(getattr(self, option)), option, self.locations.path(self.data_dir))
        for folder in (path for path in paths if path.is_dir()):
            raise OptionError(f"`{option}` is the folder {folder}. Name its shards, as in {folder / 'train-*.tar'}.")
        return paths

    def _check_files(self, shards: Shards) -> None:
        count, *first = shards.facts["imageless"]
        if count and self.on_bad_image == "error":
            raise DataError(
                f"{count:,} samples have a label and no image, such as {first[0]}. A sample's files must lie in one "
                "shard, and share their name up to its first full stop. Or set `on_bad_image` to skip."
            )
        count, *first = shards.facts["strays"]
        if count:
            warnings.warn(f"{count:,} names, such as {first[0]}, have no image, and are left out.", stacklevel=2)

    def _labels(self, shards: Shards, wanted: Wanted, name: str, train: Opened | None) -> Targets | None:
        known, values = train.targets if train else None, shards.facts["values"]["labels"]
        if name == "test" and (_is_blank(shards, "labels") or values["spelled"] in (['["-1"]'], ["[-1]"])):
            return None
        if self.views and self.labels is None and not known and _is_blank(shards, "labels"):
            return None
        if values["are_classes"] and self.wanted_task(name, train) in (None, "multiclass") and not self.label_separator:
            own = Targets("multiclass", list(map(str, range(len(values["spelled"])))), shards.codes("labels"))
            keeps = known is None or self.classes is not None
            return own if keeps else numbered_like(own, known, shards.describe, "")  # type: ignore[arg-type]
        with (table := _Values(shards, "labels", wanted)).read() as (columns, rows):
            targets = self.targets_of(table, columns, name, train)
        if targets and targets.task == "multiclass" and not known and wanted.columns["labels"] == CLASS_FIELD:
            _warn_of_renumbering(shards, targets)
        return targets and replace(targets, values=_looked_up(targets.values[rows], shards.codes("labels")))


class _Values(Frame):
    """A column's distinct values as a table, so that they are read as any table's labels are.

    A value has up to four rows, since whether values repeat tells classes from amounts.
    """

    def __init__(self, shards: Shards, column: str, wanted: Wanted) -> None:
        self._shards, facts, fields = shards, shards.facts["values"][column], wanted.columns[column]
        values = list(map(json.loads, facts["spelled"]))
        for field in (field for n, field in enumerate(fields) if all(value[n] is None for value in values)):
            raise OptionError(
                f"`{column}` is {field!r}, which no sample of {shards.paths[0]} has. They have: "
                f"{listed(shards.facts['fields'])}."
                + " A sample's name ends at its first full stop, so it may hold no other."
                * any(name.endswith(f".{field}") for name in shards.facts["fields"])
                + " To train without labels, set `views`." * (fields == CLASS_FIELD)
            )
        repeats = np.minimum(facts["counts"], 4)
        self._rows = np.minimum(run_starts(repeats), repeats.sum() - 1)
        self._samples, codes = np.repeat(facts["examples"], repeats), np.repeat(np.arange(len(values)), repeats)
        super().__init__({f: [values[code][n] for code in codes] for n, f in enumerate(fields)}, str(shards.paths[0]))

    @contextmanager
    def read(self) -> Iterator[tuple[list[Column], Ints]]:
        """Yield a column for each field, and a row for each value."""
        with self.columns(self.names) as columns:
            yield list(columns.values()), self._rows

    def place(self, row: int, line: bool = True) -> str:
        return self._shards.describe(int(self._samples[row]))


def _warn_of_renumbering(shards: Shards, targets: Targets) -> None:
    facts = shards.facts["values"]["labels"]
    odd = [n for n, value in enumerate(facts["spelled"]) if not CLASS_NUMBER.fullmatch(value)]
    if 0 < len(odd) < len(facts["spelled"]):
        warnings.warn(
            f"The class of {shards.describe(facts['examples'][odd[0]])} is {facts['spelled'][odd[0]][1:-1]}, which is "
            f"no number from 0 to 999,999. So all classes count as names, and get new numbers from 0, in the order "
            f"{listed(targets.names)}.",
            stacklevel=2,
        )


def _is_blank(shards: Shards, column: str) -> bool:
    spelled = shards.facts["values"][column]["spelled"]
    return len(spelled) == 1 and all(value in (None, "") for value in json.loads(spelled[0]))


def _looked_up(values: np.ndarray, codes: Ints) -> np.ndarray:
    """Return `values[codes]`. Where that changes nothing, all ranks go on sharing the mapped codes."""
    return codes if values.dtype == codes.dtype and np.array_equal(values, np.arange(len(values))) else values[codes]
