"""ImageTextDataModule."""

import json
import pickle
import shutil
from collections import defaultdict

import datasets
import pandas as pd
import pytest
import torch
import transformers
from PIL import Image
from tokenizers.pre_tokenizers import ByteLevel

import datamodules as dm
from tests.vision import captioned
from tests.vision.captioned import captions_of, pairs, write_csv, write_images, write_lines

END = "<|endoftext|>"


def made(**options):
    return dm.ImageTextDataModule(**{"image_size": 16, "batch_size": 8, "val_split": 5, "num_workers": 0} | options)


def texts(data, batch):
    rows = zip(batch["input_ids"], batch["attention_mask"].bool(), strict=True)
    return [data.decode(ids[mask]).removesuffix(END) for ids, mask in rows]


def epoch(data, loader):
    return [text for batch in loader for text in texts(data, batch)]


def number_in(caption):
    return int(caption.split()[3].rstrip(","))


def batches(data):
    train = data.train_dataloader()
    return [*train, *train, *data.val_dataloader()]


@pytest.fixture(scope="module")
def flickr(tmp_path_factory):
    return captioned.table(tmp_path_factory.mktemp("flickr"), pairs())


def test_an_epoch_shows_each_image_once_and_in_time_each_caption(flickr):
    data, seen = made(**flickr), defaultdict(set)
    train, val = data.train_dataloader(), data.val_dataloader()
    held = epoch(data, val)
    assert len(held) == 5
    for _ in range(20):
        shown = epoch(data, train)
        assert sorted(map(number_in, shown + held)) == list(range(20))
        for caption in shown:
            seen[number_in(caption)].add(caption)
    assert seen == {number: set(captions_of(number)) for number in seen}
    assert epoch(data, val) == held == [captions_of(number_in(caption))[0] for caption in held]


@pytest.mark.parametrize("options", [{}, {"cache": True}, {"augment_on_device": True, "flip": "horizontal"}])
def test_pixels_are_those_of_a_folder_of_the_same_images(flickr, tmp_path, options):
    for number in range(20):
        write_images(tmp_path / "data" / "ab"[number // 10], [number])
    options = options | {"image_size": 16, "val_split": 0, "sampler": "shuffle", "return_indices": True}
    data, folder = (
        made(**flickr, **options),
        dm.ImageFolderDataModule(data_dir=tmp_path / "data", batch_size=8, **options),
    )
    for own, other in zip(data.train_dataloader(), folder.train_dataloader(), strict=True):
        own, (pixels, _, numbers) = data.on_after_batch_transfer(own, 0), folder.on_after_batch_transfer(other, 0)
        assert own.keys() == {"pixel_values", "input_ids", "attention_mask", "sample_index"}
        assert torch.equal(own["pixel_values"], pixels)
        assert list(map(number_in, texts(data, own))) == numbers.tolist()


@pytest.mark.parametrize(
    "layout", ["spelled_lists", "columns", "metadata", "parquet", "coco", "folder", "img2dataset", "json_shards"]
)
def test_each_layout_gives_the_same_batches(flickr, tmp_path, layout):
    (data := made(**getattr(captioned, layout)(tmp_path / "data", pairs()))).setup()
    found = batches(pickle.loads(pickle.dumps(data)))
    torch.testing.assert_close(found, batches(made(**flickr)), rtol=0, atol=0)


def test_shards_are_found_among_their_notes_and_grouped_as_a_table_is(flickr, tmp_path):
    root, expected = (
        captioned.img2dataset(tmp_path / "data", pairs())["path"],
        batches(made(**flickr, group_by="owner")),
    )
    for options in {"data_dir": root}, {"path": root / "*"}, {"path": root / "*.tar"}:
        found = batches(data := made(**options, group_by="json.owner"))
        torch.testing.assert_close(found, expected, rtol=0, atol=0)
    owners = [{number_in(own) // 4 for own in epoch(data, part)} for part in (found[:2], found[-1:])]
    assert owners[0].isdisjoint(owners[1])


@pytest.mark.parametrize("layout", ["parquet", "img2dataset"])
@pytest.mark.filterwarnings("ignore:`shuffle_window` keeps")
def test_merged_rows_are_cached_and_read_in_a_window(tmp_path, layout):
    options = getattr(captioned, layout)(tmp_path, sorted(pairs())) | {"augment": False, "return_indices": True}
    for cache in False, True:
        (whole,) = made(**options, val_split=0, sampler="sequential", batch_size=20, cache=cache).train_dataloader()
        data = made(**options, shuffle_window=24, cache=cache)
        found = [*data.train_dataloader(), *data.val_dataloader()]
        assert sorted(map(number_in, epoch(data, found))) == list(range(20))
        for batch in found:
            assert torch.equal(batch["pixel_values"], whole["pixel_values"][batch["sample_index"]])


def test_flickrs_images_are_found_beside_its_table(flickr):
    assert made(path=flickr["path"]).file_names("train") == made(**flickr).file_names("train")


def test_a_folders_captions_show_which_files_are_samples(tmp_path):
    root = captioned.folder(tmp_path / "data", pairs(2)[:2])["data_dir"]
    for ending in "jpg", "txt":
        (root / f"000000001.{ending}").rename(root / f"000000000.v2.{ending}")
    shutil.copy(write_images(tmp_path, [9]) / "0009.jpg", root / "000000000.mask.jpg")
    with pytest.warns(UserWarning, match=r"1 images .*000000000\.mask\.jpg, have no caption"):
        shown = epoch(data := made(data_dir=root, val_split=0), data.train_dataloader())
    assert sorted(map(number_in, shown)) == [0, 1]


def test_one_metadata_file_serves_all_splits_and_workers(tmp_path):
    places = {n: "train" if n < 6 else "val" for n in range(8)}
    for number, name in places.items():
        write_images(tmp_path / "data" / name, [number])
    rows = ({"file_name": f"{name}/{n:04d}.jpg", "captions": captions_of(n)} for n, name in places.items())
    write_lines(tmp_path / "data/metadata.jsonl", rows)
    (data := made(data_dir=tmp_path / "data", val_split=None)).setup()
    data = pickle.loads(pickle.dumps(data))
    assert epoch(data, data.val_dataloader()) == [captions_of(6)[0], captions_of(7)[0]]


def test_a_copy_joins_the_groups_of_both_its_names(tmp_path):
    options = captioned.table(tmp_path, [*pairs(), (99, 'a "photo", number 0, copied')])
    shutil.copy(tmp_path / "Images/0000.jpg", tmp_path / "Images/0099.jpg")
    rows = [*options["path"].read_text().splitlines()[:-1], "0099.jpg,copied,p4"]
    options["path"].write_text("\n".join(rows))
    folds = [made(**options, group_by="owner", val_split=None, num_folds=4, fold=n) for n in range(4)]
    held = [data.split_indices("val").tolist() for data in folds]
    assert sorted(held) == [[0, 1, 2, 3, 16, 17, 18, 19], [4, 5, 6, 7], [8, 9, 10, 11], [12, 13, 14, 15]]
    assert len(made(**options, val_split=0, group_repeats=False).split_indices("train")) == 21


def test_copies_of_a_given_split_leave_train_with_all_their_captions(flickr, tmp_path):
    val = captioned.parquet(tmp_path, pairs(5, first=19))["path"]
    data = made(**flickr, val_split=None, val_path=val)
    with pytest.warns(UserWarning, match="1 train samples are left out, as copies of val"):
        assert sorted(map(number_in, epoch(data, data.train_dataloader()))) == list(range(19))


def test_empty_captions_and_images_without_any_are_counted(tmp_path):
    options = captioned.table(tmp_path, [(3, " "), *pairs(), (30, ""), (30, ""), (31, "[]")])
    with pytest.warns(UserWarning, match="left out") as told:
        shown = epoch(data := made(**options), batches(data))
    assert set(map(number_in, shown)) == set(range(20))
    assert [str(own.message)[:10] for own in told] == ["2 images o", "1 captions"]
    assert "0030.jpg" in str(told[0].message)
    assert "captions.txt, row 1 " in str(told[1].message)


def test_coco_counts_bare_images_and_finds_each_splits_folder(tmp_path):
    train, val = captioned.coco(tmp_path, pairs(), bare=[50]), captioned.coco(tmp_path, pairs(4, 30), "val2017")
    for root in {}, {"data_dir": tmp_path}:
        data = made(**train, **root, val_path=val["path"], val_split=None, id_column="id", group_by="license")
        with pytest.warns(UserWarning, match=r"1 images of .*captions_train2017\.json, such as .*0050\.jpg, have no"):
            data.setup()
        assert data.file_names("val") == [str(tmp_path / f"val2017/{n:04d}.jpg") for n in range(30, 34)]


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda text: text.replace('"image_id": 7,', '"image_id": 8,'), "annotation 1 does not have a listed image"),
        (lambda text: text.replace('"caption"', '"bbox"'), "annotation 0 does not have a caption"),
        (lambda text: text.replace('"id": 14,\n   "file', '"id": 7,\n   "file'), "two of its images have one id"),
        (lambda text: text[:-40], "captions_train2017.json.*COCO's captions are JSON"),
        (lambda text: text.replace("0003.jpg", "gone.jpg"), "image 21: 'gone.jpg'"),
    ],
)
def test_a_wrong_coco_file_is_named(tmp_path, edit, message):
    path = captioned.coco(tmp_path, pairs())["path"]
    path.write_text(edit(path.read_text()))
    with pytest.raises(dm.DataModuleError, match=message):
        made(path=path).setup()


def test_only_a_whole_list_of_quoted_texts_is_a_list(flickr, tmp_path):
    cells = ["[sic] a dog", "['a'] or ['b']", "['it\\'s' \"b\"\n 'c']", json.dumps(["\U0001f600/", None]), "42", "NA"]
    path = write_csv(tmp_path / "odd.csv", ["image", "text"], [(f"{n:04d}", cell) for n, cell in enumerate(cells)])
    data = made(**flickr | {"path": path}, val_split=0)
    train = data.train_dataloader()
    found = {text for _ in range(20) for text in epoch(data, train)}
    assert found == {*cells[:2], "it's", "b", "c", "\U0001f600/", "42", "NA"}


def test_tuples_and_sets_are_lists_and_other_brackets_are_text(flickr, tmp_path):
    plain = ["[Photo] a dog", "(left) a cat", "{x} a fox", "('90s) hats", '("Untitled")', "(None)", "a (b)", "c", "d"]
    cells = [*plain, "('e', 'f')", "('g',)", "{'h', 'i'}"]
    path = write_csv(tmp_path / "odd.csv", ["image", "text"], [(f"{n:04d}", cell) for n, cell in enumerate(cells)])
    train = (data := made(**flickr | {"path": path}, val_split=0)).train_dataloader()
    assert {text for _ in range(12) for text in epoch(data, train)} == {*plain, *"efghi"}


@pytest.mark.parametrize(
    "cells",
    [
        ["['a']", "['b', 'c']", "[Photo] d", "['e', 'f"],
        ["", "", "", '[{"raw": "a"}, {"raw": "b"}]'],
        ["('a',)", "('b',)", "('c',)", "(['d'], ['e'])"],
    ],
)
def test_a_cut_or_nested_list_is_named(flickr, tmp_path, cells):
    path = write_csv(tmp_path / "odd.csv", ["image", "text"], [(f"{n:04d}", cell) for n, cell in enumerate(cells)])
    with pytest.raises(dm.DataError, match=r"odd\.csv, row 4 .* not a plain list"):
        made(**flickr | {"path": path}).setup()


def test_flickrs_own_files_give_the_same_batches(flickr, tmp_path):
    lists = {f"{n:04d}.jpg": own for n, own in captioned.lists_of(pairs()).items()}
    tokens = "".join(f"{name}#{n}\t{text}\n" for name, own in lists.items() for n, text in enumerate(own))
    images = [
        {"filepath": "Images", "filename": name, "sentences": [{"raw": text, "tokens": []} for text in own]}
        for name, own in lists.items()
    ]
    contents = {
        "Flickr8k.token.txt": tokens,
        "with_header.token": f"name\tcaption\n{tokens}",
        "plain.csv": pd.Series(lists).explode().to_csv(header=False),
        "dataset_flickr8k.json": json.dumps({"images": images, "dataset": "flickr8k"}),
        "by_name.json": json.dumps(lists),
    }
    expected = batches(made(**flickr))
    for name, content in contents.items():
        (tmp_path / name).write_text(content)
        root = flickr["data_dir"].parent if name.startswith("dataset") else flickr["data_dir"]
        torch.testing.assert_close(batches(made(path=tmp_path / name, data_dir=root)), expected, rtol=0, atol=0)


def test_karpathys_file_chooses_the_splits(tmp_path):
    images = []
    for n, split in enumerate(["test", "restval", "val", "train"] * 2):
        folder = write_images(tmp_path / ("train2014" if split == "train" else "val2014"), [n]).name
        sentences = [{"raw": text} for text in captions_of(n)]
        images.append({"filepath": folder, "filename": f"{n:04d}.jpg", "split": split, "sentences": sentences})
    data = made(path=write_lines(tmp_path / "dataset_coco.json", [{"images": images}]), val_split=None)
    loaders = data.train_dataloader(), data.val_dataloader(), data.test_dataloader()
    assert [sorted(map(number_in, epoch(data, own))) for own in loaders] == [[1, 3, 5, 7], [2, 6], [0, 4]]


def test_a_frame_of_pillow_images_is_shown_a_way_that_works():
    frame = pd.DataFrame({"image": [Image.new("RGB", (8, 8), n) for n in range(2)], "caption": ["a", "b"]})
    with pytest.raises(dm.DataError, match=r"holds Pillow images.*from_dict"):
        made(path=frame).setup()
    data = made(path=datasets.Dataset.from_dict(frame.to_dict("list")), val_split=0)
    assert sorted(epoch(data, data.train_dataloader())) == ["a", "b"]


def test_long_captions_are_refused_cut_or_dropped(flickr):
    with pytest.raises(dm.DataError, match=r"29 of 39 captions, such as .*captions\.txt, row 21 "):
        made(**flickr, seq_length=20).setup()
    data = made(**flickr, seq_length=20, on_too_long="drop", val_split=0)
    with pytest.warns(UserWarning, match=r"29 of 39 captions.* are left out"):
        train = data.train_dataloader()
    assert {text for _ in range(4) for text in epoch(data, train)} == {captions_of(n)[0] for n in range(10)}
    with pytest.warns(UserWarning, match="are cut to that"):
        batch = made(**flickr, seq_length=8, on_too_long="truncate").sample_batch(4)
    assert batch["input_ids"].tolist() == [[*b'a "phot', 256]] * 4


def test_a_bad_image_is_named_or_skipped_with_its_captions(tmp_path):
    options = captioned.table(tmp_path, pairs()) | {"val_split": 0}
    (bad := tmp_path / "Images/0005.jpg").write_bytes(b"no image")
    with pytest.raises(dm.DataError, match=r"0005\.jpg"):
        list(made(**options).train_dataloader())
    with pytest.warns(UserWarning, match="Skipped 1 of the 20 train images"):
        shown = epoch(data := made(**options, on_bad_image="skip"), data.train_dataloader())
    assert (set(map(number_in, shown)), data.skipped_images) == (set(range(20)) - {5}, [str(bad)])


def test_images_without_captions_are_predicted_on(flickr, tmp_path):
    path = write_lines(tmp_path / "new.jsonl", [{"image": "0003.jpg"}, {"image": "0004.jpg"}])
    for options, count in ({"test_path": path}, 2), ({"predict_dir": write_images(tmp_path / "new", [40])}, 1):
        (batch,) = made(**flickr, **options).predict_dataloader()
        assert {name: own.shape for name, own in batch.items()} == {"pixel_values": (count, 3, 16, 16)}


def test_a_tiny_clip_takes_the_batch_that_its_processor_makes(flickr):
    spellings = [*(letters := sorted(ByteLevel.alphabet())), *(f"{own}</w>" for own in letters), "<|startoftext|>", END]
    tokenizer = transformers.CLIPTokenizer({own: n for n, own in enumerate(spellings)}, [], model_max_length=77)
    images = transformers.CLIPImageProcessor(size={"shortest_edge": 16}, crop_size=16)
    (processor := transformers.CLIPProcessor(images, tokenizer)).save_pretrained("clip")
    (batch,) = (data := made(**flickr, tokenizer="clip", preprocessing="clip")).val_dataloader()
    photos, first = map(Image.open, data.file_names("val")), [captions_of(n)[0] for n in data.split_indices("val")]
    expected = processor(text=first, images=list(photos), padding=True, return_tensors="pt")
    torch.testing.assert_close(batch, dict(expected), rtol=0, atol=0.04)
    assert (data.seq_length, data.vocab_size) == (77, len(spellings))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["google/siglip-base-patch16-224", "google/siglip2-base-patch16-224"])
def test_siglips_rows_have_their_full_length_and_no_mask(flickr, name):
    (batch,) = (data := made(**flickr, tokenizer=name, preprocessing=name, image_size=None)).val_dataloader()
    first = [captions_of(n)[0] for n in data.split_indices("val")]
    tokenizer = transformers.PreTrainedTokenizerFast.from_pretrained(name)
    assert batch["input_ids"].tolist() == tokenizer(first, padding="max_length", max_length=64).input_ids
    assert batch["attention_mask"].all()
    assert batch["pixel_values"].shape == (5, 3, 224, 224)
    data.save_tokenizer("saved")
    assert torch.equal(next(iter(made(**flickr, tokenizer="saved").val_dataloader()))["input_ids"], batch["input_ids"])


@pytest.mark.parametrize(
    "options",
    [
        {"mixup_alpha": 0.2},
        {"label_smoothing": 0.1},
        {"classes": [0]},
        {"sampler": "weighted"},
        {"text_columns": []},
    ],
)
def test_options_that_cannot_apply_are_refused(options):
    with pytest.raises(dm.OptionError, match=f"`{next(iter(options))}`"):
        made(path="captions.csv", **options)
