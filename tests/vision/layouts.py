"""Small image data sets, each in its real layout. Every writer returns the `data_dir`."""

import gzip
import json
import pickle
import struct

import h5py
import numpy as np
from PIL import Image
from scipy.io import savemat

TRAIN, OTHER, CLASSES = 45, 9, 3


def noise(seed, *shape):
    return np.random.default_rng(seed).integers(0, 256, shape, dtype=np.uint8)


def write_photo(path, seed=None, size=None):
    seed = sum(ord(letter) * 7**n for n, letter in enumerate(path.parent.name + path.name)) if seed is None else seed
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(noise(seed, 4, 4, 3)).resize(size or (36 + seed % 13, 36 + seed % 7)).save(path)
    return path


def write_class_folders(folder, count=TRAIN, classes=("ant", "bee", "cow")):
    for number in range(count):
        write_photo(folder / classes[number % len(classes)] / f"{folder.name}_{number}.jpg")
    return folder


def write_splits(root, splits=("train", "test")):
    for split in splits:
        write_class_folders(root / split, TRAIN if split == "train" else OTHER)
    return root


def write_cifar100(root):
    folder = root / "cifar-100-python"
    folder.mkdir(parents=True)
    for name, count in ("train", 60), ("test", OTHER):
        content = {
            "data": noise(count, count, 3072),
            "fine_labels": [n % 4 * 33 for n in range(count)],
            "coarse_labels": [0] * count,
        }
        (folder / name).write_bytes(pickle.dumps(content, protocol=2))
    (folder / "meta").write_bytes(pickle.dumps({"fine_label_names": [f"thing{n}" for n in range(100)]}))
    return root


def write_svhn(root):
    root.mkdir(exist_ok=True)
    for name, count in ("train", 50), ("test", OTHER), ("extra", 20):
        savemat(
            root / f"{name}_32x32.mat",
            {"X": noise(count, 32, 32, 3, count), "y": np.uint8(10 - np.arange(count) % 10)[:, None]},
        )
    return root


def write_mnist(root, name="MNIST", packed=True):
    folder = root / name / "raw"
    folder.mkdir(parents=True, exist_ok=True)
    for part, count in ("train", 50), ("t10k", OTHER):
        images = struct.pack(">4I", 0x803, count, 28, 28) + noise(count, count, 28, 28).tobytes()
        labels = struct.pack(">2I", 0x801, count) + bytes(n % 10 for n in range(count))
        for file, content in (f"{part}-images-idx3-ubyte", images), (f"{part}-labels-idx1-ubyte", labels):
            (folder / (file + ".gz" * packed)).write_bytes(gzip.compress(content) if packed else content)
    return root


def write_imagenet16(root):
    (root / "ImageNet16").mkdir(parents=True)
    for seed, name in enumerate([*(f"train_data_batch_{n}" for n in range(1, 11)), "val_data"]):
        content = {"data": noise(seed, 8, 768), "labels": [1, 120, 121, 1000, 1, 120, 7, 7]}
        (root / "ImageNet16" / name).write_bytes(pickle.dumps(content, protocol=2))
    return root


WNIDS = ("n01440764", "n01443537", "n02119789")


def write_imagenet(root, val="sorted"):
    """Validation image n, counted from 1, is of class n % 3. The devkit numbers the classes in another order."""
    folder = root / "imagenet"
    images = folder / "ILSVRC/Data/CLS-LOC" if val == "kaggle" else folder
    write_class_folders(images / "train", classes=WNIDS)
    truth = {f"ILSVRC2012_val_{number:08d}": WNIDS[number % 3] for number in range(1, OTHER + 1)}
    for name, wnid in truth.items():
        write_photo(images / "val" / (wnid if val == "sorted" else "") / f"{name}.JPEG")
    if val == "kaggle":
        rows = [f"{name},{wnid} 1 2 3 4 " for name, wnid in reversed(truth.items())]
        (folder / "LOC_val_solution.csv").write_text("\n".join(["ImageId,PredictionString", *rows]))
    if val == "devkit":
        data = folder / "ILSVRC2012_devkit_t12/data"
        data.mkdir(parents=True)
        fields = [(name, object) for name in ("ILSVRC2012_ID", "WNID", "words", "gloss", "num_children")]
        savemat(
            data / "meta.mat", {"synsets": np.array([(3 - n, w, "a", "b", 0) for n, w in enumerate(WNIDS)], fields)}
        )
        (data / "ILSVRC2012_validation_ground_truth.txt").write_text(
            "".join(f"{3 - WNIDS.index(w)}\n" for w in truth.values())
        )
    return root


def write_flowers(root):
    folder, ids = root / "flowers-102", np.random.default_rng(0).permutation(TRAIN + 2 * OTHER) + 1
    for number in ids:
        write_photo(folder / f"jpg/image_{number:05d}.jpg")
    savemat(folder / "imagelabels.mat", {"labels": np.uint8(np.arange(len(ids)) % 3 * 50 + 1)})
    savemat(
        folder / "setid.mat",
        dict(zip(("trnid", "valid", "tstid"), np.split(np.uint16(ids), [TRAIN, -OTHER]), strict=True)),
    )
    return root


def write_food(root):
    folder = root / "food-101"
    (folder / "meta").mkdir(parents=True)
    for split, count in ("train", 15), ("test", 3):
        listed = {dish: [f"{dish}/{split}{n}" for n in range(count)] for dish in ("waffles", "apple_pie", "pho")}
        (folder / f"meta/{split}.json").write_text(json.dumps(listed))
        for path in (path for paths in listed.values() for path in paths):
            write_photo(folder / f"images/{path}.jpg")
    return root


def write_aircraft(root):
    folder, variants = root / "fgvc-aircraft-2013b/data", ("707-320", "Cessna 172", "F/A-18")
    for first, split, count in (0, "train", TRAIN), (100, "val", OTHER), (200, "test", OTHER):
        names = [write_photo(folder / f"images/{first + n:07d}.jpg").stem for n in range(count)]
        (folder / f"images_variant_{split}.txt").write_text(
            "".join(f"{name} {variants[n % 3]}\n" for n, name in enumerate(names))
        )
    (folder / "variants.txt").write_text("\n".join(variants) + "\n")
    return root


def write_mit67(root):
    for split, count in ("Train", TRAIN), ("Test", OTHER):
        paths = [f"{('gym', 'bar', 'casino')[n % 3]}/{split} {n}.jpg" for n in range(count)]
        for path in [*paths, "bar/unlisted.jpg"]:
            write_photo(root / "mit67/Images" / path)
        (root / f"mit67/{split}Images.txt").write_text("\n".join(paths))
    return root


def write_sport8(root):
    write_class_folders(root / "sport8/event_img", 54, ("RockClimbing", "badminton", "polo"))
    return root


def write_cars(root, layout="torchvision"):
    folder, classes = root / "stanford_cars", np.array([["AM General 2000", "Audi TT 2012", "smart 2012"]], object)
    (folder / "devkit").mkdir(parents=True)
    if layout == "joint":
        rows = [(f"car_ims/{n:06d}.jpg", n % 3 + 1, int(n >= TRAIN)) for n in range(TRAIN + OTHER)]
        fields = [(name, object) for name in ("relative_im_path", "class", "test")]
        savemat(folder / "cars_annos.mat", {"annotations": np.array(rows, fields), "class_names": classes})
        for path, *_ in rows:
            write_photo(folder / path)
        return root
    savemat(folder / "devkit/cars_meta.mat", {"class_names": classes})
    for part, file, count in (
        ("cars_train", "devkit/cars_train_annos.mat", TRAIN),
        ("cars_test", "cars_test_annos_withlabels.mat", OTHER),
    ):
        images = folder / part / (part if layout == "kaggle" else "")
        rows = [(np.uint8(n % 3 + 1), write_photo(images / f"{n:05d}.jpg").name) for n in range(count)]
        if layout != "kaggle" or part == "cars_train":
            savemat(folder / file, {"annotations": np.array(rows, [("class", object), ("fname", object)])})
    return root


def write_coco(root):
    """Image n has a large person if n % 3 is 0, one of exactly 0.5% if it is 1, and else a large dog."""
    (root / "coco/annotations").mkdir(parents=True)
    for part, count in ("train2014", TRAIN), ("val2014", OTHER):
        names = [write_photo(root / f"coco/{part}/COCO_{part}_{n:012d}.jpg", size=(50, 40)).name for n in range(count)]
        images = [{"id": n, "file_name": name, "width": 50, "height": 40} for n, name in enumerate(names)]
        found = [
            {"image_id": n, "category_id": (1, 1, 18)[n % 3], "area": (10.5, 10, 900)[n % 3]} for n in range(count)
        ]
        (root / f"coco/annotations/instances_{part}.json").write_text(
            json.dumps({"images": images[::-1], "annotations": found})
        )
    return root


def write_hdf5(root, grouped=False, shape=(16, 20, 3)):
    root.mkdir(exist_ok=True)
    for split, count in ("train", TRAIN), ("test", OTHER):
        with h5py.File(root / f"{split}.h5", "w") as file:
            if not grouped:
                file.update(images=noise(count, count, *shape), labels=np.arange(count) % CLASSES)
            for n in range(count * grouped):
                file.create_group(str(n)).update(data=noise(n + 100 * count, 30 + n % 5, 40, 3), target=n % CLASSES)
    return root
