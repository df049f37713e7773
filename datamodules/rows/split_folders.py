"""Find the folder of each split, in a folder or an archive that may hold `train/`, `val/` and `test/`."""

import warnings
from pathlib import Path

from datamodules.errors import DataError
from datamodules.rows.layout import SPLIT_FOLDERS, check_class_names, names_a_part, names_a_split
from datamodules.rows.paths import Given
from datamodules.storage.archives import is_archive
from datamodules.storage.listing import Suffixes, child, subfolders


def given_folder(
    root: Path, option: str, suffixes: Suffixes, split: str, also_read: Path | None = None
) -> Given | None:
    """Return a split's folder in `root`. `also_read` is one that another option names."""
    root = unwrapped(root, suffixes)
    folder = split_folders(root).get(split)
    if split == "train":
        _warn_of_unread_folders(root, suffixes, also_read)
    return None if folder is None else Given(split, option, folder, is_folder=True, is_subfolder=True)


def split_folder(root: Path, split: str) -> Path | None:
    """Return a split's folder, under any of its usual names."""
    return child(root, *SPLIT_FOLDERS[split])


def split_folders(root: Path) -> dict[str, Path]:
    """Return the folder of each split that `root` has. If it has only class folders, it is itself that of train."""
    found = {split: folder for split in SPLIT_FOLDERS if (folder := split_folder(root, split))}
    if not found or (list(found) == ["train"] and _is_a_class(found["train"])):
        return {"train": root}
    if "train" not in found and len(found) < len(subfolders(root)):
        check_class_names(root, subfolders(root))
        raise DataError(f"{next(iter(found.values()))} lies among class folders. Move those into {root / 'train'}.")
    return found


def unwrapped(root: Path, suffixes: Suffixes) -> Path:
    """Pass through the one folder that an archive often has around all its content."""
    if is_archive(root):
        while len(names := subfolders(root)) == 1 and not names_a_split(names[0]) and not _has_files(root, suffixes):
            root /= names[0]
    return root


def _warn_of_unread_folders(root: Path, suffixes: Suffixes, also_read: Path | None) -> None:
    """Name the folders beside `train/` that look like splits or classes, and are read as neither."""
    if not (train := split_folder(root, "train")) or not subfolders(train):
        return
    splits = [folder for split in SPLIT_FOLDERS if (folder := split_folder(root, split))]
    used = {folder.resolve() for folder in (*splits, also_read) if folder}
    others = [root / name for name in subfolders(root) if (root / name).resolve() not in used]
    unread = [folder for folder in others if names_a_split(folder.name) and _has_files(folder, suffixes, "**/[!.]*")]
    if not unread and len(splits) == 1:
        like_classes = [folder for folder in others if _has_files(folder, suffixes)]
        unread = like_classes if len(like_classes) > 1 else []
    if unread:
        warnings.warn(
            f"Only train, val and test are read in {root}, and not {', '.join(f.name for f in unread[:9])}. Give a "
            "split one of those names, and put class folders inside them.",
            stacklevel=2,
        )


def _is_a_class(train: Path) -> bool:
    """Tell `train/` among `bus/` and `car/` from a split: it has no class folders, and several such neighbours."""
    others = [name for name in subfolders(train.parent) if name != train.name]
    return len(others) > 1 and not any(map(names_a_part, others)) and not subfolders(train)


def _has_files(folder: Path, suffixes: Suffixes, pattern: str = "[!.]*") -> bool:
    return any(path.name.lower().endswith(suffixes) and path.is_file() for path in folder.glob(pattern))
