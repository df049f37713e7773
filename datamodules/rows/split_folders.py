"""Find the folder of each split, in a folder or an archive that may hold `train/`, `val/` and `test/`."""

from collections.abc import Iterable
from itertools import islice
from os.path import dirname
from pathlib import Path

from datamodules.errors import DataError
from datamodules.rows.layout import (
    SPLIT_FOLDERS,
    check_class_names,
    names_a_part,
    names_a_split,
    names_samples_of_a_split,
)
from datamodules.rows.paths import Given
from datamodules.rules import refuse
from datamodules.storage.archives import is_archive
from datamodules.storage.listing import Suffixes, child, child_among, subfolders


def given_folder(
    root: Path, option: str, suffixes: Suffixes, split: str, also_read: Iterable[Path | None] = ()
) -> Given | None:
    """Return a split's folder in `root`. `also_read` are those that other options name."""
    root = unwrapped(root, suffixes)
    folder = split_folders(root).get(split)
    if split == "train":
        _check_unread_folders(root, option, suffixes, also_read)
    return None if folder is None else Given(split, option, folder, is_folder=True, is_subfolder=True)


def split_folder(root: Path, split: str) -> Path | None:
    """Return a split's folder, under any of its usual names."""
    return child(root, *SPLIT_FOLDERS[split])


def split_folders(root: Path) -> dict[str, Path]:
    """Return the folder of each split that `root` has. If it has only class folders, it is itself that of train."""
    names = subfolders(root)
    found = {split: folder for split, usual in SPLIT_FOLDERS.items() if (folder := child_among(root, names, usual))}
    if not found or (list(found) == ["train"] and _is_a_class(found["train"])):
        return {"train": root}
    if "train" not in found and len(found) < len(names):
        check_class_names(root, names)
        raise DataError(f"{next(iter(found.values()))} lies among class folders. Move those into {root / 'train'}.")
    return found


def has_classes(root: Path, suffixes: Suffixes, others: Iterable[Path]) -> bool:
    """Whether `root` has several class folders to train on, and none of these other folders lies among them."""
    train = split_folder(root := unwrapped(root, suffixes), "train")
    train = root if train is None or _is_a_class(train) else train
    top = train.resolve().parts
    if any(other.resolve().parts[: len(top)] == top for other in others):
        return False
    filled = (name for name in subfolders(train) if _has_files(train / name, suffixes, "**/[!.]*"))
    return len(list(islice(filled, 2))) == 2


def unwrapped(root: Path, suffixes: Suffixes) -> Path:
    """Pass through the one folder that an archive often has around all its content."""
    if is_archive(root):
        while len(names := subfolders(root)) == 1 and not names_a_split(names[0]) and not _has_files(root, suffixes):
            root /= names[0]
    return root


def _check_unread_folders(root: Path, option: str, suffixes: Suffixes, also_read: Iterable[Path | None]) -> None:
    """Refuse folders beside `train/` that look like splits or classes, and would be read as neither."""
    if not (train := split_folder(root, "train")) or not subfolders(train):
        return
    splits = [folder for split in SPLIT_FOLDERS if (folder := split_folder(root, split))]
    used = {str(folder.resolve()) for folder in (*splits, *also_read) if folder}
    used |= set(map(dirname, used))
    others = [root / name for name in subfolders(root) if str((root / name).resolve()) not in used]
    like_splits = (folder for folder in others if names_samples_of_a_split(folder.name))
    if unread := [folder for folder in like_splits if _has_files(folder, suffixes, "**/[!.]*")]:
        refuse(
            f"Only train, val and test are read in {root}, and not {_names(unread)}, which would be left out. Give a "
            "split one of those names (a link will do), give data without labels as `predict_dir`, or move it out."
        )
    elif len(splits) == 1:
        like_classes = (folder for folder in others if not names_a_part(folder.name))
        unread = [f for f in like_classes if _has_files(f, suffixes) or _has_files(f, suffixes, "[!.]*/[!.]*")]
        if len(unread) > 1:
            refuse(
                f"Only train is read in {root}, and not {_names(unread)}. If train is a class as they are, move them "
                f"all into a new folder train. If it is the training split, give {train} as `{option}`."
            )


def _names(folders: list[Path]) -> str:
    return ", ".join(folder.name for folder in folders[:9])


def _is_a_class(train: Path) -> bool:
    """Tell `train/` among `bus/` and `car/` from a split: it has no class folders, and several such neighbours."""
    others = [name for name in subfolders(train.parent) if name != train.name]
    return len(others) > 1 and not any(map(names_a_part, others)) and not subfolders(train)


def _has_files(folder: Path, suffixes: Suffixes, pattern: str = "[!.]*") -> bool:
    return any(path.name.lower().endswith(suffixes) and path.is_file() for path in folder.glob(pattern))
