"""Images of coloured rectangles, with masks and boxes that say exactly where those are."""

import json

import numpy as np
from PIL import Image

COLOURS = np.array([[40, 40, 40], [255, 0, 0], [0, 255, 0], [0, 0, 255]], np.uint8)


def scene(seed):
    """Return a mask, and the xywh box of its one rectangle."""
    random = np.random.default_rng(seed)
    mask = np.zeros(random.integers(40, 70, 2), np.uint8)
    x, y, width, height = (*random.integers(0, 18, 2).tolist(), *random.integers(14, 22, 2).tolist())
    mask[y : y + height, x : x + width] = 1 + seed % 3
    return mask, [x, y, width, height]


def save(pixels, path, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    (pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)).save(path, **options)


def write_masks(root, count=45, images="images", masks="masks", first=0, suffix=".png"):
    for number in range(first, first + count):
        mask, _ = scene(number)
        save(COLOURS[mask], root / images / f"{number:03}{suffix}")
        save(mask, root / masks / f"{number:03}.png")
    return root


def write_mask_splits(root):
    write_masks(root / "train")
    write_masks(root / "test", 9, first=100)
    return root


def write_voc(root):
    folder = write_masks(root / "VOCdevkit/VOC2012", 54, "JPEGImages", "SegmentationClass", suffix=".jpg")
    (lists := folder / "ImageSets/Segmentation").mkdir(parents=True)
    for name, numbers in ("train", range(45)), ("val", range(45, 54)):
        (lists / f"{name}.txt").write_text("".join(f"{number:03}\n" for number in numbers))
    return root


def write_boxes(root, count=45, change=lambda content: None):
    """The categories' ids have gaps, and are listed out of order."""
    categories = [{"id": 9, "name": "blue"}, {"id": 3, "name": "red"}, {"id": 6, "name": "green"}]
    content = {"images": [], "annotations": [], "categories": categories}
    for number in range(count):
        mask, box = scene(number)
        save(COLOURS[mask], root / (name := f"{number:03}.png"))
        content["images"].append({"id": 7 * number, "file_name": name, "height": len(mask), "width": mask.shape[1]})
        content["annotations"].append(
            {"id": number, "image_id": 7 * number, "category_id": 3 * int(mask.max()), "bbox": box}
        )
    change(content)
    (root / "boxes.json").write_text(json.dumps(content))
    return {"data_dir": root, "path": root / "boxes.json"}


def classes_in(images):
    """Return the class whose colour each unnormalised pixel has exactly, -1 for black, and -2 at a blurred edge."""
    pixels = (images * 255).round().permute(0, 2, 3, 1).numpy()
    matches = (pixels[..., None, :] == np.vstack([COLOURS, [0, 0, 0]])).all(-1)
    return np.where(matches.any(-1), np.array([0, 1, 2, 3, -1])[matches.argmax(-1)], -2)
