"""The recipes of the manual give the right values. Oracles are what the files were written from, and a whole decode."""

import io
import re
import sys
from pathlib import Path
from types import ModuleType

import av
import numpy as np
import pytest
import tifffile
import torch
from PIL import Image

import datamodules as dm
from tests.generic import recipe_files as files
from tests.support.processes import ROOT

MEAN, STD = np.array([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[:, :, None, None]


@pytest.fixture
def recipe(monkeypatch):
    def run(name):
        """Run the block that makes this DataModule, alone, and return it with what the block defines."""
        blocks = re.findall(r"^```python\n(.*?)^```", (ROOT / "docs/recipes.md").read_text(), re.M | re.S)
        monkeypatch.setitem(sys.modules, "recipe", module := ModuleType("recipe"))
        exec(next(block for block in blocks if f"\n{name} = " in block), vars(module))
        return getattr(module, name).with_options(val_split=0.3, batch_size=5, num_workers=0, return_indices=True)

    return run


@pytest.fixture(scope="module")
def tile_column():
    block = re.findall(
        r"^```python\n(.*?)^tiles = ", (ROOT / "docs/recipes.md").read_text().split("## Satellite")[1], re.M | re.S
    )
    exec(block[0], names := {})
    return names["TileColumn"]()


def samples(data, name):
    """Yield each sample of an epoch with its file's name, and require the same batches from a worker process."""
    names = dict(zip(data.split_indices(name).tolist(), data.file_names(name), strict=True))
    batches = list(getattr(data, f"{name}_dataloader")())
    if name == "train":
        in_worker = data.with_options(num_workers=1, worker_mode="process").train_dataloader()
        torch.testing.assert_close(list(in_worker), batches, rtol=0, atol=0)
    for batch in batches:
        for sample in dm.loader.samples_of(batch, len(batch["sample_index"])):
            yield Path(names[int(sample["sample_index"])]), sample


def are_apart(data, pattern):
    train, val = ({re.search(pattern, Path(file).name)[0] for file in data.file_names(s)} for s in ("train", "val"))
    return train and val and train.isdisjoint(val)


def test_an_image_beside_table_columns(recipe):
    table, data = files.write_clinic(), recipe("lesions")
    train, val = (table.iloc[data.split_indices(name)] for name in ("train", "val"))
    assert set(train.patient).isdisjoint(val.patient)
    assert len(list(samples(data, "train"))) == len(train)
    filled = train.age.fillna(fill := train.age.median())
    for file, sample in samples(data, "val"):
        row = table.iloc[int(file.stem)]
        pixels = np.array(Image.open(file).resize((64, 64), Image.Resampling.BILINEAR)).transpose(2, 0, 1) / 255
        np.testing.assert_allclose(sample["image"].numpy() * STD + MEAN, pixels, atol=1.01 / 255)
        age = (np.nan_to_num(row.age, nan=fill) - filled.mean()) / filled.std(ddof=0)
        assert sample["facts"]["age"].item() == pytest.approx(age, abs=1e-5)
        assert (sample["facts"]["site"].item(), sample["labels"]) == (1 + int(file.stem) % 3, row.diagnosis)


def test_pairs_move_together_and_share_no_image_across_splits(recipe):
    table, data = files.write_changes(), recipe("pairs")
    train, val = (set(table.iloc[data.split_indices(s)][["before", "after"]].stack()) for s in ("train", "val"))
    assert val
    assert train.isdisjoint(val)

    def differences(data):
        sums = ((one["before"] + one["after"]).numpy() * STD + 2 * MEAN for _, one in samples(data, "train"))
        return [np.abs(both - 1).max() for both in sums]  # An image and its negative add up to white.

    assert max(differences(data)) < 0.02
    assert min(differences(data.with_options(augment_alike=False))) > 0.2


def test_a_given_split_may_not_have_an_image_of_train_in_another_column():
    table = files.write_changes()
    columns = {key: dm.ImageColumn(key) for key in ("before", "after")}
    data = dm.RecordsDataModule(path=table[:20], val_path=table[20:], data_dir="changes", columns=columns)
    with pytest.raises(dm.DataError, match=r"20 rows have an image that `path` has too.*0_1\.png"):
        data.val_dataloader()


def all_frames(file):
    with av.open(str(file)) as video:
        frames = [frame.to_ndarray(width=32, height=32, format="rgb24") for frame in video.decode(video=0)]
    return np.moveaxis(frames, 3, 1).astype(np.float32) / 255


def test_video_clips_are_frames_of_a_whole_decode(recipe):
    files.write_videos()
    data, starts = recipe("videos"), {}
    assert are_apart(data, r"g\d+")
    for name in "train", "val":
        for file, sample in samples(data, name):
            frames, clip = all_frames(file), sample["video"].numpy()
            if len(frames) == 5:
                np.testing.assert_array_equal(clip, frames[[0, 2, 4, 4, 4, 4, 4, 4]])
                continue
            (start,) = (n for n in range(26) if np.array_equal(frames[n : n + 15 : 2], clip))
            starts.setdefault(name, set()).add(start)
    assert starts["val"] == {13}
    assert len(starts["train"]) > 3


def test_any_clip_of_a_video_is_exact_and_upright_and_little_else_is_decoded(recipe):
    files.write_videos()
    column = recipe("videos").columns["video"]
    for file in sorted(Path("videos/b").iterdir())[:4]:
        frames = all_frames(file)
        for start in range(26):
            clip = column.read(file.read_bytes(), (start + 0.5) / 26)
            np.testing.assert_array_equal(clip, frames[start : start + 15 : 2])

    files.write_video(file := Path("long.mp4"), *files.CODECS[1][1:], 80)
    frames, content = all_frames(file), bytearray(file.read_bytes())
    with av.open(str(file)) as video:
        packets = [packet for packet in video.demux() if packet.size]
    for packet in *packets[10:30], *packets[55:]:  # No decoder would take these.
        content[packet.pos : packet.pos + packet.size] = b"\xff" * packet.size
    file.write_bytes(content)
    files.turn_clockwise(file)
    np.testing.assert_array_equal(column.read(file.read_bytes()), np.rot90(frames[33:48:2], -1, (2, 3)))
    with pytest.raises(av.FFmpegError):
        all_frames(file)


def test_nifti_volumes_are_scaled_and_turned_and_a_mask_gives_its_scans_patch(recipe):
    meant, data = files.write_scans(), recipe("scans")
    assert are_apart(data, r"sub-\d+")
    assert "labels" not in data.sample_batch(1)
    for file, sample in samples(data, "val"):
        scan, mask = meant[file.name.partition("_t1")[0]]
        torch.testing.assert_close(sample["scan"], torch.tensor(scan).float(), rtol=0, atol=0)
        torch.testing.assert_close(sample["mask"], torch.tensor(mask).long())
    corners = set()
    for file, sample in samples(data, "train"):
        scan, mask = meant[file.name.partition("_t1")[0]]
        patches = np.lib.stride_tricks.sliding_window_view(scan, (16,) * 3)
        ((x, y, z),) = np.argwhere((patches == sample["scan"].numpy()).all((3, 4, 5)))
        np.testing.assert_array_equal(sample["mask"], mask[x : x + 16, y : y + 16, z : z + 16])
        corners.add((x, y, z))
    assert len(corners) > 5


def test_tiles_in_any_layout_are_standardised_by_train_alone(recipe):
    meant, data = files.write_tiles(), recipe("tiles")
    assert are_apart(data, r"T\d+")
    train = np.ma.concatenate([meant[Path(file).name] for file in data.file_names("train")], 1).reshape(13, -1)
    mean, std = train.mean(1)[:, None, None], train.std(1)[:, None, None]
    seen = [*samples(data, "train"), *samples(data, "val")]
    assert len(seen) == len(meant)
    for file, sample in seen:
        np.testing.assert_allclose(sample["tile"], ((meant[file.name] - mean) / std).filled(0), atol=1e-5)


@pytest.mark.parametrize(
    ("kind", "tag", "missing", "near"),
    [
        ("float32", "-3.4028234663852886e+38", np.finfo("float32").min, -1e30),
        ("float32", "-3.40282e+38", np.finfo("float32").min, -1e30),
        ("float32", "-3.40282e+38", -3.40282e38, -1e30),
        ("float64", "-1.79769e+308", np.finfo("float64").min, -1e30),
        ("float32", "-9999.9", -9999.9, -9999.8),
        ("float32", "nan", np.nan, 1),
        ("int16", "-9999.0", -9999, -9998),
        ("int16", "-9999", -9999, -9998),
        ("uint16", "65535", 65535, 65534),
        ("uint16", "-9999", None, 55537),
        ("uint16", None, None, 1),
    ],
)
def test_only_a_tiles_pixels_without_data_are_missing(tile_column, kind, tag, missing, near):
    stored, file = np.tile(np.array([missing or 7, near, 0], kind), (13, 2, 1)), io.BytesIO()
    tags = [(42113, "s", 0, tag, True)] if tag else []
    tifffile.imwrite(file, stored, photometric="minisblack", planarconfig="separate", extratags=tags)
    expected = np.tile(np.float32([np.nan if missing else 7, near, 0]), (13, 2, 1))
    np.testing.assert_array_equal(tile_column.read(file.getvalue()), expected, strict=True)
