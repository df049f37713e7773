"""Images that are not 8-bit RGB give the right pixels, or are named in an error."""

import struct
import zlib
from pathlib import Path

import cv2
import h5py
import numpy as np
import pytest
from PIL import Image

from datamodules import DataError, HDF5ImageDataModule, ImageFolderDataModule, SegmentationDataModule
from tests.vision.layouts import noise, write_photo

pytestmark = pytest.mark.filterwarnings("error::UserWarning:datamodules")

PLAIN = {"normalize": False, "augment": False, "sampler": "sequential", "val_split": 0, "num_workers": 0}
INK = np.uint8([[0, 255, 128], [255, 0, 0]])


@pytest.fixture(autouse=True)
def class_folder(isolated):
    Path("data/a").mkdir(parents=True)


def read(**options):
    return ImageFolderDataModule(val_split=0, **options).splits_named("train")[0].source.read(np.array([0]))[0]


def write_png(values, bits, colour_type, key=None):
    """Pillow cannot write every depth, so this follows the PNG specification."""
    values = np.array(values)
    digits = (values.reshape(len(values), -1, 1) >> np.arange(bits)[::-1] & 1).reshape(len(values), -1)
    chunks = {b"IHDR": struct.pack(">IIBBBBB", values.shape[1], len(values), bits, colour_type, 0, 0, 0)}
    chunks |= {} if key is None else {b"tRNS": np.array(key, ">u2").tobytes()}
    chunks |= {b"IDAT": zlib.compress(b"".join(b"\0" + np.packbits(row).tobytes() for row in digits)), b"IEND": b""}
    parts = (struct.pack(">I", len(c)) + n + c + struct.pack(">I", zlib.crc32(n + c)) for n, c in chunks.items())
    Path("data/a/x.png").write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(parts))


def write_tiff(content, width, bits, photometric=1, channels=1, sample_format=1):
    """One row of pixels, with no other tags than these."""
    tags = {256: width, 257: 1, 258: bits, 259: 1, 262: photometric, 273: 8, 277: channels, 279: len(content)}
    tags[339] = sample_format
    entries = b"".join(struct.pack("<HHIHH", tag, 3, 1, value, 0) for tag, value in tags.items())
    header = b"II*\0" + struct.pack("<I", 8 + len(content))
    Path("data/a/x.tif").write_bytes(header + content + struct.pack("<H", len(tags)) + entries + bytes(4))


@pytest.mark.parametrize(
    ("mode", "ending"), [("RGBA", "png"), ("LA", "png"), ("RGBA", "webp"), ("RGBA", "tif"), ("LA", "tif")]
)
def test_black_ink_on_a_transparent_ground_is_black_on_white(mode, ending):
    image = Image.new(mode, (3, 2))
    image.putalpha(Image.fromarray(INK))
    image.save(f"data/a/x.{ending}", lossless=True)
    assert np.array_equal(read(), np.dstack([255 - INK] * 3))


@pytest.mark.parametrize(
    ("ending", "transparency", "expected"),
    [("gif", 0, [255, 0, 9]), ("png", 0, [255, 0, 9]), ("png", b"\0\x80\xff", [255, 127, 9])],
)
def test_a_palettes_transparency_is_white(ending, transparency, expected):
    image = Image.frombytes("P", (3, 1), bytes([0, 1, 2]))
    image.putpalette([0] * 6 + [9] * 3)
    image.save(f"data/a/x.{ending}", transparency=transparency)
    assert read()[0, :, 0].tolist() == expected


@pytest.mark.parametrize(
    ("values", "bits", "colour_type", "key", "expected"),
    [
        ([0, 1], 1, 0, 1, [0, 255]),
        ([0, 1, 2], 2, 0, 1, [0, 255, 170]),
        ([0, 1, 2], 4, 0, 2, [0, 17, 255]),
        ([0, 1, 2], 8, 0, 0, [255, 1, 2]),
        ([0, 1, 514], 16, 0, 0, [255, 0, 2]),
        ([[0, 0, 0], [0, 0, 1]], 8, 2, [0, 0, 0], [255, 0]),
        ([[256, 2, 3], [256, 2, 4], [0, 514, 771]], 16, 2, [256, 2, 3], [255, 1, 0]),
    ],
)
def test_a_colour_key_is_white_at_every_depth(values, bits, colour_type, key, expected):
    write_png([values], bits, colour_type, key)
    assert read(bit_depth=16)[0, :, 0].tolist() == expected


def test_pngsuite_follows_the_specifications_formula(real_data):
    source = ImageFolderDataModule(data_dir=real_data / "images").open_source("train")
    for index in np.flatnonzero(source.labels == 1):
        if not (image := Image.open(source.describe(index))).mode.startswith("I"):
            colour, alpha = np.split(np.asarray(image.convert("RGBA"), float), [3], axis=2)
            expected = colour * alpha / 255 + 255 - alpha
            assert np.abs(source.read(np.array([index]))[0] - expected).max() <= 0.51


def test_white_ink_that_vanishes_is_named():
    Image.fromarray(np.dstack([np.full_like(INK, 255), INK])).save("data/a/x.png")
    with pytest.raises(DataError, match=r"x\.png comes out blank"):
        read()


@pytest.mark.parametrize("depth", [8, 12, 14])
@pytest.mark.parametrize("kind", ["grey", "colour", "alpha", "int32", "ppm", "pgm", "raw.tif", "lzw.tif", "jp2"])
def test_a_deep_image_that_uses_few_bits_needs_bit_depth(kind, depth):
    grey = np.linspace(0, 2**depth - 1, 300).astype(np.uint16)[None]
    values = np.dstack([grey, grey[:, ::-1], grey // 2] if kind in ("colour", "ppm", "raw.tif", "lzw.tif") else [grey])
    if kind in ("int32", "jp2"):
        Image.fromarray(grey if kind == "jp2" else np.int32(grey)).save(f"data/a/x.{'jp2' if kind == 'jp2' else 'tif'}")
    elif kind in ("ppm", "pgm"):
        header = f"P{5 + (kind == 'ppm')} 300 1 65535\n".encode()
        Path(f"data/a/x.{kind}").write_bytes(header + values.astype(">u2").tobytes())
    elif kind.endswith("tif"):
        cv2.imwrite("data/a/x.tif", values[:, :, ::-1], [cv2.IMWRITE_TIFF_COMPRESSION, 5 if "lzw" in kind else 1])
    else:
        stored = np.dstack([grey, np.full_like(grey, 65535)]) if kind == "alpha" else values
        write_png(stored, 16, {"grey": 0, "colour": 2, "alpha": 4}[kind])
    with pytest.raises(DataError, match=r"a/x\.\w+ has 16 bits.*`bit_depth`"):
        read(on_bad_image="skip")
    assert np.abs(read(bit_depth=depth) - values * (255 / (2**depth - 1))).max() <= 0.501
    with pytest.raises(DataError, match=rf"has the value {2**depth - 1}.*`bit_depth` of {depth - 1}"):
        read(bit_depth=depth - 1, on_bad_image="skip")


@pytest.mark.parametrize("cache", [False, True])
def test_one_scale_holds_for_all_images(cache):
    def levels(**options):
        ((images, _),) = ImageFolderDataModule(**PLAIN, image_size=4, cache=cache, **options).train_dataloader()
        return (images.mean((1, 2, 3)) * 255).round().tolist()

    for name, value in ("x", 0), ("y", 1028), ("z", 4095):
        Image.fromarray(np.full((4, 4), value, np.uint16)).save(f"data/a/{name}.png")
    Image.new("L", (4, 4), 200).save("data/a/w.png")
    assert levels(bit_depth=12) == [200, 0, 64, 255]
    assert levels(bit_depth=16) == [200, 0, 4, 16]
    for _ in range(2):
        with pytest.warns(UserWarning, match="dim or black"):
            assert levels(rules_version=1) == [200, 0, 4, 16]
    with pytest.raises(DataError, match="`bit_depth`"):
        levels()
    Image.fromarray(np.full((4, 4), 51400, np.uint16)).save("data/a/w.png")
    with pytest.raises(DataError, match="`bit_depth`"):
        levels()
    for number in range(5):  # With three in four that use all the bits, the others are merely dark.
        Image.fromarray(np.full((4, 4), 65535 - number, np.uint16)).save(f"data/a/{number}.png")
    assert levels() == [255] * 5 + [200, 0, 4, 16]


@pytest.mark.parametrize(("ending", "extremes"), [("tif", False), ("tif", True), ("jp2", True), ("png", False)])
def test_a_band_that_is_marked_as_alpha_is_refused(ending, extremes):
    bands = noise(0, 16, 16, 4) // 2 + 20
    if extremes:
        bands[:10, :, 3], bands[10, :3, 3] = 0, 255
    Image.fromarray(bands).save(f"data/a/x.{ending}")
    with pytest.raises(DataError, match=rf"x\.{ending} has a last band that is marked as alpha"):
        read(on_bad_image="skip")
    bands[:, :, 3] = np.uint8([0] * 8 + [90, 180] + [255] * 6)
    Image.fromarray(bands).save(f"data/a/x.{ending}")
    assert (read()[:, :8] == 255).all()
    assert np.array_equal(read()[:, 10:], bands[:, 10:, :3])


@pytest.mark.parametrize(("bands", "bits"), [(13, 16), (2, 16), (5, 8), (3, 32)])
def test_a_tiff_of_other_bands_is_not_skipped_as_damaged(bands, bits):
    write_photo(Path("data/a/y.jpg"))
    write_tiff(bytes(bands * bits // 2), 4, bits, channels=bands)
    with pytest.raises(DataError, match=rf"x\.tif has {bands} bands"):
        ImageFolderDataModule(**PLAIN, on_bad_image="skip").setup()
    with pytest.warns(UserWarning, match="Skipped 1"):
        ImageFolderDataModule(**PLAIN, on_bad_image="skip", rules_version=1).setup()
    Path("data/a/x.tif").write_bytes(Path("data/a/x.tif").read_bytes()[:30])
    with pytest.warns(UserWarning, match="Skipped 1"):
        ImageFolderDataModule(**PLAIN, on_bad_image="skip").setup()


@pytest.mark.parametrize("ending", ["AVIF", "jp2", "qoi", "pcx", "tga", "pnm"])
def test_further_formats_are_read_but_not_by_a_run_that_began_without_them(ending):
    if Image.registered_extensions().get(f".{ending.lower()}") not in Image.SAVE:
        ending = "jp2"  # An older Pillow.
    Image.fromarray(noise(0, 24, 32, 3)).save(path := Path(f"data/a/x.{ending}"))
    write_photo(Path("data/a/y.jpg"))
    assert np.array_equal(read(), Image.open(path))
    with pytest.warns(UserWarning, match="in a format that is not read"):
        assert len(ImageFolderDataModule(**PLAIN, rules_version=1).file_names("train")) == 1
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(DataError, match=rf"Cannot read .*x\.{ending}"):
        read()


def test_a_tiffs_tags_say_what_its_numbers_mean():
    write_tiff(bytes([0x00, 0x08, 0x00, 0xFF, 0xF0, 0x10]), 4, 12)
    assert read()[0, :, 0].tolist() == [0, 128, 255, 1]
    write_tiff(np.array([0, 65535], "<u2").tobytes(), 2, 16, photometric=0)
    assert read()[0, :, 0].tolist() == [255, 0]
    write_tiff(bytes([1, 2, 3, 0, 4, 5, 6, 99]), 2, 8, photometric=2, channels=4)
    with pytest.raises(DataError, match=r"x\.tif has a further band"):
        read()
    with pytest.warns(UserWarning, match=r"x\.tif has a further band"):
        assert read(rules_version=1).tolist() == [[[1, 2, 3], [4, 5, 6]]]
    Image.fromarray(np.uint8([[7, 255]])).save("data/a/x.tif", tiffinfo={42113: "255"})
    with pytest.warns(UserWarning, match=r"x\.tif marks some pixels as missing"):
        read()
    Image.fromarray(np.uint8([[7, 255]])).save("data/a/x.tif", tiffinfo={42113: "7"})
    with pytest.raises(DataError, match=r"x\.tif marks some pixels as missing"):
        read()
    write_tiff(np.int8([5, -5]).tobytes(), 2, 8, sample_format=2)
    with pytest.raises(DataError, match=r"x\.tif.*negative"):
        read()


@pytest.mark.parametrize("values", [np.float32([[0, 255]]), np.float32([[0, np.nan]]), np.int32([[0, 70_000]])])
def test_values_with_no_known_white_are_refused(values):
    Image.fromarray(values).save("data/a/x.tif")
    with pytest.raises(DataError, match=r"x\.tif.*not within"):
        read()


@pytest.mark.parametrize("mode", ["CMYK", "LAB", "RGBA", "YCbCr"])
def test_other_opaque_colour_spaces_keep_their_colour(mode):
    Image.new("RGB", (4, 4), (200, 90, 30)).convert(mode).save("data/a/x.tif", compression="tiff_lzw")
    assert np.abs(read() - np.array([200, 90, 30])).max() <= 2


@pytest.mark.parametrize("ending", ["tif", "gif", "png", "webp"])
def test_frames_that_would_be_left_out_are_refused(ending):
    first, second = (Image.new("RGB", (4, 4), colour) for colour in ("red", "blue"))
    first.save(f"data/a/x.{ending}", save_all=True, append_images=[second], lossless=True)
    fault = f"x.{ending} {'has several pages' if ending == 'tif' else 'is an animation'}"
    with pytest.raises(DataError, match=fault):
        read()
    with pytest.warns(UserWarning, match=fault):
        assert np.array_equal(read(rules_version=1), first)
    write_photo(Path("data/a/y.jpg"))
    with pytest.raises(DataError, match=fault) if ending == "tif" else pytest.warns(UserWarning, match="Skipped 1"):
        ImageFolderDataModule(**PLAIN, on_bad_image="skip").setup()


def test_a_mask_of_several_pages_is_refused():
    write_photo(Path("pairs/images/x.jpg"), size=(4, 4))
    Path("pairs/masks").mkdir()
    Image.new("L", (4, 4), 1).save("pairs/masks/x.tif", save_all=True, append_images=[Image.new("L", (4, 4), 2)])
    with pytest.raises(DataError, match=r"mask .*x\.tif has several pages"):
        SegmentationDataModule(data_dir="pairs", val_split=0).setup()


@pytest.mark.parametrize("sides", [(0, 30), (20, 0)])
def test_a_jpeg_with_a_side_of_zero_is_named_or_skipped(sides):
    write_photo(Path("data/a/good.jpg"))
    path = write_photo(Path("data/a/x.jpg"), size=(30, 20))
    path.write_bytes(path.read_bytes().replace(struct.pack(">BHH", 8, 20, 30), struct.pack(">BHH", 8, *sides), 1))
    with pytest.raises(DataError, match=r"x\.jpg: its header gives it"):
        list(ImageFolderDataModule(**PLAIN, image_size=4).train_dataloader())
    with pytest.warns(UserWarning, match=r"Skipped 1 .*x\.jpg"):
        ImageFolderDataModule(**PLAIN, on_bad_image="skip").setup()


def hdf5_batch(images, labels, grouped, image_attrs=(), label_attrs=(), **options):
    Path("x.h5").unlink(missing_ok=True)  # An earlier DataModule may still hold it open.
    with h5py.File("x.h5", "w") as file:
        groups = [(f"{n}/data", f"{n}/target", *pair) for n, pair in enumerate(zip(images, labels, strict=True))]
        for image_name, label_name, image, label in groups if grouped else [("images", "labels", images, labels)]:
            file.create_dataset(image_name, data=image).attrs.update(image_attrs)
            file.create_dataset(label_name, data=label).attrs.update(label_attrs)
    ((pixels, numbers),) = HDF5ImageDataModule(**PLAIN, data_dir="x.h5", **options).train_dataloader()
    return (pixels * 255).round().permute(0, 2, 3, 1).numpy(), numbers.tolist()


@pytest.mark.parametrize("grouped", [False, True])
def test_hdf5_is_not_served_raw_against_its_attributes(grouped):
    images, labels = noise(0, 3, 8, 8, 3) // 2, np.int16([0, 10, 20])
    harmless = {"scale_factor": np.float32(1 / 255), "_FillValue": np.uint8(255), "valid_range": [0, 200]}
    packed = {"scale_factor": np.float32(0.1), "add_offset": 1.0, "_FillValue": -1}
    pixels, numbers = hdf5_batch(images, labels, grouped, harmless, packed)
    assert np.array_equal(pixels, images)
    assert numbers == [1, 2, 3]
    for name, value in ("_FillValue", 20), ("missing_value", [7, 20]), ("valid_max", 19):
        with pytest.raises(DataError, match=rf"x\.h5.*missing value.* 20, which .* its `{name}`"):
            hdf5_batch(images, labels, grouped, label_attrs={name: value})
    for name in "scale_factor", "add_offset", "IMAGE_WHITE_IS_ZERO":
        with pytest.raises(DataError, match=rf"x\.h5.*{name}"):
            hdf5_batch(images, labels, grouped, {name: 2})
    images[1, 0, 0] = 255
    with pytest.raises(DataError, match=r"image 1 of .*x\.h5.*_FillValue"):
        hdf5_batch(images, labels, grouped, harmless)
    with pytest.warns(UserWarning, match="Skipped 1"):
        assert hdf5_batch(images, labels, grouped, harmless, on_bad_image="skip")[1] == [0, 20]


@pytest.mark.parametrize("grouped", [False, True])
def test_hdf5s_fourth_channel_is_refused_unless_it_is_opaque(grouped):
    images = noise(0, 2, 8, 8, 4)
    with pytest.raises(DataError, match=r"image 0 of .*x\.h5 has a further band"):
        hdf5_batch(images, [0, 2], grouped)
    images[..., 3] = 255
    assert np.array_equal(hdf5_batch(images, [0, 2], grouped)[0], images[..., :3])
    assert HDF5ImageDataModule(data_dir="x.h5").open_source("train").class_names == ["0", "1", "2"]
