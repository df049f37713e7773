"""The same images and captions in each layout. A writer returns the options that read it."""

import csv
import json

import pyarrow as pa
import pyarrow.parquet as pq

from tests.vision.shards import jpeg, write_tar


def captions_of(number):
    return [f'a "photo", number {number}{", again" * n}' for n in range(1 + number % 3)]


def pairs(count=20, first=0):
    """Return each caption with its image's number. An image's captions lie apart."""
    numbers = range(first, first + count)
    return [(n, captions_of(n)[turn]) for turn in range(3) for n in numbers if turn < len(captions_of(n))]


def write_images(folder, numbers):
    folder.mkdir(parents=True, exist_ok=True)
    for number in numbers:
        (folder / f"{number:04d}.jpg").write_bytes(jpeg(number))
    return folder


def write_csv(path, header, rows):
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([header, *rows])
    return path


def write_lines(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


def lists_of(pairs):
    lists = {}
    for number, caption in pairs:
        lists.setdefault(number, []).append(caption)
    return lists


def table(root, pairs, name="captions.txt"):
    images = write_images(root / "Images", lists_of(pairs))
    rows = [(f"{n:04d}.jpg", caption, f"p{n // 4}") for n, caption in pairs]
    return {"path": write_csv(root / name, ["image", "caption", "owner"], rows), "data_dir": images}


def spelled_lists(root, pairs):
    rows = [(f"{n:04d}.jpg", [repr, json.dumps][n % 2](own)) for n, own in lists_of(pairs).items()]
    return table(root, pairs) | {"path": write_csv(root / "lists.csv", ["filename", "captions"], rows)}


def columns(root, pairs):
    rows = [(f"{n:04d}.jpg", *[*own, "", ""][:3]) for n, own in lists_of(pairs).items()]
    return table(root, pairs) | {
        "path": write_csv(root / "wide.csv", ["image", *"abc"], rows),
        "text_columns": [*"abc"],
    }


def metadata(root, pairs):
    folder = write_images(root / "train", lists := lists_of(pairs))
    records = ({"file_name": f"{n:04d}.jpg", "text": own if own[1:] else own[0]} for n, own in lists.items())
    write_lines(folder / "metadata.jsonl", records)
    return {"data_dir": root}


def parquet(root, pairs):
    images = [{"bytes": jpeg(n), "path": f"{n:04d}.jpg"} for n, _ in pairs]
    root.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table({"image": images, "caption": [own for _, own in pairs]}), root / "all.parquet", 8)
    return {"path": root / "all.parquet"}


def coco(root, pairs, part="train2017", bare=()):
    write_images(root / part, numbers := [*lists_of(pairs), *bare])
    images = [{"id": 7 * n, "file_name": f"{n:04d}.jpg", "license": n // 4} for n in numbers]
    notes = [{"id": row, "image_id": 7 * n, "caption": f"{own} \n"} for row, (n, own) in enumerate(pairs)]
    (path := root / "annotations" / f"captions_{part}.json").parent.mkdir(exist_ok=True)
    path.write_text(json.dumps({"info": {}, "images": images, "annotations": notes}, indent=1))
    return {"path": path}


def files_of(pairs):
    """Each caption has a copy of its image."""
    for row, (number, caption) in enumerate(pairs):
        about = json.dumps({"caption": caption, "status": "success", "owner": f"p{number // 4}"})
        yield from {f"{row:09d}.jpg": jpeg(number), f"{row:09d}.json": about, f"{row:09d}.txt": caption}.items()


def folder(root, pairs):
    root.mkdir(parents=True, exist_ok=True)
    for name, content in files_of(pairs):
        (root / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return {"data_dir": root}


def img2dataset(root, pairs):
    files = list(files_of(pairs))
    for shard, start in enumerate(range(0, len(files), 45)):
        write_tar(root / f"{shard:05d}.tar", files[start : start + 45])
        pq.write_table(pa.table({"url": ["x"], "caption": ["y"]}), root / f"{shard:05d}.parquet")
        (root / f"{shard:05d}_stats.json").write_text('{"count": 15}')
    return {"path": root}


def json_shards(root, pairs):
    each = ({f"{n}.jpg": jpeg(n), f"{n}.json": json.dumps({"captions": own})} for n, own in lists_of(pairs).items())
    return {"path": write_tar(root / "0.tar", [file for files in each for file in files.items()])}
