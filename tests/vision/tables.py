"""Small image tables."""

from pathlib import Path

from tests.vision.layouts import CLASSES, OTHER, TRAIN, write_photo

NAMES = "ant", "bee", "cow"


def write_tables(root):
    """Write train.csv and test.csv, whose ids lack the suffix, with a column for each task."""
    for split, numbers in ("train", range(TRAIN)), ("test", range(TRAIN, TRAIN + OTHER)):
        lines = ["id,label,tags,price,weight"]
        for n in numbers:
            write_photo(root / f"{n:03d}.jpg")
            tags = " ".join(name for bit, name in enumerate(NAMES) if n >> bit & 1)
            lines.append(f"{n:03d},{NAMES[n % CLASSES]},{tags},{200_000 + 1000 * n}.5,{n / 4}")
        Path(root, f"{split}.csv").write_text("\n".join(lines) + "\n")
    return {"data_dir": root, "path": root / "train.csv", "test_path": root / "test.csv", "image_size": 24}
