"""Tell class folders from folders that only look like them: splits, images beside their masks, and wrappers."""

import re
import warnings
from collections.abc import Sequence
from pathlib import Path

from datamodules.errors import DataError

SPLIT_FOLDERS = {
    "train": ("train", "training"),
    "val": ("val", "valid", "validation"),
    "test": ("test", "testing"),
}
_TRAIN = {"train", "training", "trainval"}
_HELD_OUT = {"test", "testing", "val", "valid", "validation", "eval", "evaluation", "holdout", "unlabeled"}
_IMAGES = {"image", "images", "img", "imgs", "photos", "pictures", "frames", "input", "inputs", "rgb", "original"}
_ANSWERS = {"mask", "masks", "label", "labels", "annotation", "annotations", "annot", "ann", "gt", "groundtruth"}
_ANSWERS |= {"truth", "seg", "segmentation", "segmentations", "target", "targets", "trimaps"}
_FILLERS = {"set", "data", "dataset", "split", "folder", "dir", "files", "jpeg", "jpg", "png", "ground", "class"}
_OTHER_PARTS = {"dev", "gallery", "query", "pred", "predict", "public", "private", "extra", "sample", "submission"}
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+|[^\W\d_]+")
_JOINED = re.compile(r"(train|training|test|testing|val|valid|validation)(set|data|images?|imgs?|annot|masks?)")


def check_class_names(folder: Path, names: Sequence[str]) -> None:
    """Refuse subfolders whose names show that they are splits, or images and their annotations."""
    if splits := _split_pair(names) or [name for name in names if _is_plainly_a_split(name, names)]:
        raise DataError(
            f"{folder} holds {_listed(splits)}: that looks like a split of the data, and not like a class. Name the "
            "splits train, val and test (links will do), with a folder for each class directly in them, and set "
            "`data_dir` to the folder above them. If it is a class, rename it."
        )
    _refuse_annotations(folder, names)


def check_nesting(folder: Path, with_files: Sequence[str]) -> None:
    """Refuse class folders that hold masks, and warn of wrappers. `with_files` are the folders below `folder`."""
    inside: dict[str, set[str]] = {}
    for name, *below in (path.split("/") for path in with_files):
        inside.setdefault(name, set()).update(below[:1])
    for name, children in inside.items():
        _refuse_annotations(folder / name, sorted(children))
    if len(inside) == 1 and sum("/" in path for path in with_files) > 1:
        warnings.warn(
            f"{folder / next(iter(inside))} is the only class, so every image has the label 0. If it wraps the real "
            "classes, set `data_dir` to it, or move its folders up one level.",
            stacklevel=2,
        )
    elif len(inside) == 1 and set(_words(name := next(iter(inside)))) <= _IMAGES | _FILLERS:
        warnings.warn(f"{folder / name} is the only class folder, so every image has the label 0.", stacklevel=2)
    for name, children in inside.items():
        if pair := _split_pair(sorted(children)):
            warnings.warn(
                f"The class folder {folder / name} holds {_listed(pair)}, whose images are pooled. To keep them "
                "apart, put the class folders inside train, val and test.",
                stacklevel=2,
            )
            break


def names_a_split(name: str) -> bool:
    """Whether a name has a split's word and nothing that a class would have, as `test1` and `seg_train` do."""
    words = _words(name)
    rest = [word for word in words if word not in _TRAIN | _HELD_OUT]
    return len(rest) < len(words) and all(
        word.isdigit() or len(word) == 1 or word in _FILLERS | _IMAGES | _ANSWERS for word in rest
    )


def names_a_part(name: str) -> bool:
    """Whether a name has only words for the parts of a data set, as `test1`, `masks` and `gallery` do."""
    return names_a_split(name) or set(_words(name)) <= _FILLERS | _IMAGES | _ANSWERS | _OTHER_PARTS


def _is_plainly_a_split(name: str, names: Sequence[str]) -> bool:
    """`test_images` and `train2017` are. `train`, `test_2`, and `valid_images` beside `invalid_images` need not be."""
    words = _words(name)
    if not names_a_split(name) or ("valid" in words and any(re.search("(?i)(in|no[nt].?)valid", n) for n in names)):
        return False
    if words == ["train", "set"] and len(names) > 2:  # The toy.
        return False
    return any(word in _FILLERS | _IMAGES | _ANSWERS or re.fullmatch(r"20\d\d", word) for word in words)


def _split_pair(names: Sequence[str]) -> list[str]:
    """Find two names that differ only in their split's word. `train_station` and `test_tube` differ in more."""
    return _pair(names, _TRAIN, _HELD_OUT, set())


def _refuse_annotations(folder: Path, names: Sequence[str]) -> None:
    pair = _pair(names, _IMAGES, _ANSWERS, _FILLERS | _IMAGES)
    # Among many others, `image` and `label` may well be two kinds of thing.
    if pair and (len(names) == 2 or {"images", "imgs"}.intersection(_words(pair[0]))):
        raise DataError(
            f"{folder} holds {_listed(pair)}, which look like images and their annotations. This DataModule reads "
            "a folder of images for each class and nothing else; give other data to `DatasetDataModule`. If they "
            "are classes, rename one."
        )


def _pair(names: Sequence[str], first: set[str], second: set[str], ignored: set[str]) -> list[str]:
    """Return a name with a word of `first` and one with a word of `second` whose other words agree, or none."""
    found: dict[tuple[str, ...], dict[bool, str]] = {}
    known = first | second | ignored
    for name in names:
        words = _words(name)
        if (is_second := not second.isdisjoint(words)) or not first.isdisjoint(words):
            sides = found.setdefault(tuple(word for word in words if word not in known and not word.isdigit()), {})
            sides.setdefault(is_second, name)
            if len(sides) == 2:
                return [sides[False], sides[True]]
    return []


def _words(name: str) -> list[str]:
    words: list[str] = []
    for word in map(str.lower, _WORD.findall(name)):
        words += joined.groups() if (joined := _JOINED.fullmatch(word)) else [word]
    return words


def _listed(names: Sequence[str]) -> str:
    return " and ".join(f"{name}/" for name in names[:3])
