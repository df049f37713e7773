"""The files that docs/recipes.md reads, in the forms that real ones have. Each writer returns what they mean."""

import struct
from pathlib import Path

import av
import nibabel
import numpy as np
import pandas as pd
import tifffile
from PIL import Image

NO_DATA = 65535
CODECS = [
    ("mp4", "libx264", {"x264-params": "keyint=10:scenecut=0:b-adapt=0:open-gop=1"}),
    ("mkv", "libx264", {"x264-params": "keyint=10:scenecut=0:b-adapt=0"}),
    ("avi", "mpeg4", {"g": "10", "bf": "2", "sc_threshold": "1000000000"}),
    ("webm", "libvpx", {"g": "10"}),
]


def _made(path):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    return str(path)


def _noise(seed, size=(40, 48)):
    return np.random.default_rng(seed).integers(0, 256, (*size, 3), np.uint8)


def write_clinic():
    rows = np.arange(40)
    table = pd.DataFrame({"photo": [f"{n}.png" for n in rows], "age": np.where(rows % 7, 20.0 + rows, np.nan)})
    table = table.assign(site=np.array(["arm", "back", "leg"])[rows % 3], patient=rows // 2, diagnosis=rows // 2 % 2)
    for n in rows:
        Image.fromarray(_noise(n)).save(_made(f"clinic/{n}.png"))
    table.to_csv("clinic/patients.csv", index=False)
    return table


def write_changes():
    """Each place has an image, its negative, and a third, which are paired as (0, 1) and (1, 2)."""
    for place in range(20):
        for time, pixels in enumerate([first := _noise(place), 255 - first, np.clip(first, 1, 254)]):
            Image.fromarray(pixels).save(_made(f"changes/{place}_{time}.png"))
    rows = [(f"{place}_{time}.png", f"{place}_{time + 1}.png", time) for time in (0, 1) for place in range(20)]
    (table := pd.DataFrame(rows, columns=["before", "after", "changed"])).to_csv("changes/pairs.csv", index=False)
    return table


def write_video(path, codec, options, frames, seed=0):
    with av.open(_made(path), "w") as file:
        stream = file.add_stream(codec, 25, options=options | {"threads": "1"})
        stream.width, stream.height, stream.pix_fmt = 48, 32, "yuv420p"
        scene = _noise(seed, (4, 16)).repeat(8, 0).repeat(8, 1)
        for number in range(frames):
            frame = av.VideoFrame.from_ndarray(scene[:, number : number + 48].copy(), "rgb24")
            frame.pts = number
            file.mux(stream.encode(frame))
        file.mux(stream.encode())


def turn_clockwise(path):
    """Give an MP4 file's track the matrix that a phone writes for an upright video."""
    content = Path(path).read_bytes()
    at, matrix = content.rindex(b"tkhd") + 44, struct.pack(">9i", 0, 1 << 16, 0, -1 << 16, 0, 0, 0, 0, 1 << 30)
    Path(path).write_bytes(content[:at] + matrix + content[at + len(matrix) :])


def write_videos():
    for n in range(12):
        ending, codec, options = CODECS[n % 4]
        write_video(f"videos/{'ab'[n // 6]}/v_g{n // 2}_c{n}.{ending}", codec, options, 40 if n else 5, n)


def write_scans():
    """Scans are scaled int16, and masks uint8. They are stored with other axes than each other."""
    meant = {}
    for n in range(20):
        random, stem = np.random.default_rng(n), f"scans/sub-{n // 2:02}/anat/sub-{n // 2:02}_ses-{n % 2}"
        stored = random.integers(0, 4000, (18 + n % 3, 20, 22), np.int16)
        mask = (stored // 1000).astype(np.uint8)
        kind = nibabel.Nifti2Image if n % 5 == 0 else nibabel.Nifti1Image
        scan = kind(stored[::-1, ::-1, :, None], np.diag([-1.0, -1, 2, 1]))  # As DICOM has it: left, back, top.
        scan.header.set_slope_inter(0.5, -1024)
        scan.to_filename(_made(f"{stem}_t1.nii{'.gz' * (n % 2)}"))
        nibabel.Nifti1Image(mask.transpose(2, 0, 1), np.eye(4)[:, [2, 0, 1, 3]]).to_filename(f"{stem}_seg.nii.gz")
        meant[Path(stem).name] = stored * 0.5 - 1024, mask
    return meant


def write_tiles():
    meant = {}
    for n in range(24):
        bands = np.random.default_rng(n).integers(0, 4000, (13, 16, 16), np.uint16)
        bands += (np.arange(13, dtype=np.uint16) * 4000 + 300 * n)[:, None, None]
        bands[:, :2, : n % 4] = NO_DATA
        stored, layout = [
            (bands, {"planarconfig": "separate", "compression": "zlib", "predictor": True}),
            (np.moveaxis(bands, 0, -1), {"planarconfig": "contig", "tile": (16, 16), "byteorder": ">"}),
            (bands, {}),  # A page for each band.
            (np.moveaxis(bands, 0, -1), {}),  # An array that was saved with no word of its bands.
        ][n % 4]
        path, tag = _made(f"tiles/{'ab'[n % 2]}/T{n // 2:02}UMV_{n}.tif"), (42113, "s", 0, str(NO_DATA), True)
        tifffile.imwrite(path, stored, photometric="minisblack", metadata=None, extratags=[tag], **layout)
        meant[Path(path).name] = np.ma.masked_equal(bands, NO_DATA).astype(np.float64)
    return meant


def write_all():
    for write in write_clinic, write_changes, write_videos, write_scans, write_tiles:
        write()
