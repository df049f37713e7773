"""Tell class folders from folders that only look like them: splits, images beside their masks, and wrappers."""

import re
from collections.abc import Sequence
from pathlib import Path

from datamodules.errors import DataError
from datamodules.rules import refuse

SPLIT_FOLDERS = {
    "train": ("train", "training"),
    "val": ("val", "valid", "validation"),
    "test": ("test", "testing"),
}
_TRAIN = {"train", "training", "trainval"}
_HELD_OUT = {"test", "testing", "val", "valid", "validation", "eval", "evaluation", "holdout", "unlabeled"}
_IMAGES = {"image", "images", "img", "imgs", "photos", "pictures", "frames", "input", "inputs", "rgb", "original"}
_SOUNDS = {"audio", "audios", "clips", "sounds", "recordings", "wav", "wavs", "flac", "ogg"}
_ANSWERS = {"mask", "masks", "label", "labels", "annotation", "annotations", "annot", "ann", "gt", "groundtruth"}
_ANSWERS |= {"truth", "seg", "segmentation", "segmentations", "target", "targets", "trimaps"}
_FILLERS = {"set", "data", "dataset", "split", "folder", "dir", "files", "jpeg", "jpg", "png", "ground", "class"}
_OTHER_PARTS = {"dev", "gallery", "query", "pred", "predict", "public", "private", "extra", "sample", "submission"}
_NO_CLASSES = {"eval", "holdout", "unlabeled", "unlabelled"}
_MAY_BE_SPLIT = re.compile("|".join(_TRAIN | _HELD_OUT | _NO_CLASSES | {"dev"}), re.IGNORECASE)
_NOTE = re.compile(r"(?i)(readme|licen[cs]e|copying|notice|citation|changelog)(\.\w+)?|thumbs\.db|desktop\.ini")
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
    """Refuse class folders that hold masks. `with_files` are the folders below `folder`."""
    inside = _children(with_files)
    for name in sorted(inside[""]):
        _refuse_annotations(folder / name, sorted(inside.get(name, ())))


def check_no_splits(folder: Path, with_files: Sequence[str], has_classes: bool) -> None:
    """Refuse a folder of held-out data at any depth of the training data. Class folders have rules of their own."""
    for parent, children in _children(with_files).items():
        if has_classes and not parent:
            continue
        names = sorted(filter(_MAY_BE_SPLIT.search, children))
        if found := _split_pair(names)[1:] or [name for name in names if _is_held_out(name, names)]:
            refuse(
                f"{folder / parent / found[0]} looks like held-out data, but lies in the training data, and would be "
                "trained on. Put train/, val/ and test/ at the top, with any class folders inside them (links will "
                "do). If it is no split, rename it."
            )
            return


def check_real_classes(folder: Path, with_files: Sequence[str], option: str) -> None:
    """Refuse a class folder of the training data that only wraps the files, or other classes."""
    inside = _children(with_files)
    names, way_out = inside[""], "If it is a class, list the classes in `classes`."
    outer = [name for name in names if not names.isdisjoint(inside.get(name, ()))]
    if len(names) == 1 and sum("/" in path for path in with_files) > 1:
        refuse(
            f"{folder / min(names)} is the only class, so every sample would have the label 0. If it wraps the real "
            f"classes, give it as `{option}`, or move its folders up one level. {way_out}"
        )
    elif holds_no_class(with_files):
        refuse(
            f"{folder / min(names)} is the only class folder, so every sample would have the label 0. Sort its files "
            f"into a folder for each class. {way_out}"
        )
    elif len(names) > 1 and (odd := [name for name in names if name.lower() in _NO_CLASSES]):
        refuse(f"{folder / min(odd)} would be a class, but looks like a split. Move it out. {way_out}")
    elif len(outer) == 1 and len(again := sorted(inside[outer[0]] & names - {outer[0]})) > 1:
        refuse(
            f"{folder / outer[0]} would be a class, but holds the classes {_listed(again)}, as a split or a copy of "
            f"the data does. Move it out. {way_out}"
        )


def holds_no_class(with_files: Sequence[str]) -> bool:
    """Whether all files lie in one folder whose name says nothing of them, such as `images/`."""
    if len(with_files) != 1:
        return False
    return set(_words(with_files[0].partition("/")[0])) <= _IMAGES | _SOUNDS | _FILLERS | _TRAIN | _NO_CLASSES


def is_note(path: str) -> bool:
    """Whether a file is one that lies beside any data, such as a README."""
    return _NOTE.fullmatch(path.rpartition("/")[2]) is not None


def names_samples_of_a_split(name: str) -> bool:
    """Whether a folder is named as a split is, such as `dev` or `test_set`, and not as its masks are."""
    return (names_a_split(name) or _is_held_out(name, ())) and _ANSWERS.isdisjoint(_words(name))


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


def _children(with_files: Sequence[str]) -> dict[str, set[str]]:
    """Return the subfolders of each folder on these paths. The top one is ""."""
    inside: dict[str, set[str]] = {"": set()}
    for path in with_files:
        while path:
            path, _, name = path.rpartition("/")
            inside.setdefault(path, set()).add(name)
    return inside


def _is_held_out(name: str, names: Sequence[str]) -> bool:
    """`test` and `val_images` are. `test_2`, and `valid` beside `invalid`, need not be."""
    if name.lower() in _HELD_OUT | _NO_CLASSES | {"dev"}:
        return name.lower() != "valid" or not _has_invalid(names)
    return not _HELD_OUT.isdisjoint(_words(name)) and _is_plainly_a_split(name, names)


def _has_invalid(names: Sequence[str]) -> bool:
    return any(re.search("(?i)(in|no[nt].?)valid", name) for name in names)


def _is_plainly_a_split(name: str, names: Sequence[str]) -> bool:
    """`test_images` and `train2017` are. `train`, `test_2`, and `valid_images` beside `invalid_images` need not be."""
    words = _words(name)
    if not names_a_split(name) or ("valid" in words and _has_invalid(names)):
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
