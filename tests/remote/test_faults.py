"""What goes wrong in a store is retried, or named."""

import gc
import os
import shutil
from datetime import datetime
from functools import partial

import pytest

import datamodules as dm
from datamodules.storage.locations import Locations
from datamodules.storage.remote.obstore_settings import Settings
from tests.remote.families import FAMILIES, moved
from tests.remote.seaweed import options_for
from tests.support.processes import free_port
from tests.support.training import epoch_of, fit
from tests.vision.shards import jpeg, write_shards

shards = partial(dm.WebDatasetDataModule, image_size=16, batch_size=8, num_workers=1)


@pytest.fixture
def url(s3, tmp_path):
    write_shards(tmp_path / "files")
    return s3.upload(tmp_path / "files")


@pytest.mark.parametrize(
    ("family", "key"),
    [
        ("shards", "data/train-001.tar"),
        ("tar", "photos.tar"),
        ("Parquet", "data/train-1.parquet"),
        ("token windows", "corpus.bin"),
    ],
)
def test_an_object_that_changes_during_a_run_is_found_by_its_etag(family, key, s3, tmp_path):
    (root := tmp_path / "files").mkdir()
    make, url = FAMILIES[family](root), s3.upload(root)
    loader = moved(make, root, url)(storage_options=s3.options, batch_size=8).train_dataloader()
    next(iter(loader))
    content = bytearray((root / key).read_bytes())
    content[len(content) // 2] ^= 1
    s3.store.put(s3.key(f"{url}/{key}"), bytes(content), use_multipart=False)
    with pytest.raises(dm.StoreError, match=f"{url}/{key} has changed since it was opened"):
        epoch_of(loader)


def test_a_new_module_reads_a_changed_object_anew(s3, url, tmp_path):
    make = partial(shards, path=f"{url}/train-000.tar", storage_options=s3.options, val_split=0)
    assert len(make().split_indices("train")) == 20
    write_shards(tmp_path / "other", each=7)
    s3.store.put(s3.key(f"{url}/train-000.tar"), (tmp_path / "other/train-000.tar").read_bytes())
    assert len(make().split_indices("train")) == 7


def test_an_object_that_is_removed_during_a_run_is_never_skipped(s3, url):
    loader = shards(path=f"{url}/train-*.tar", storage_options=s3.options, on_bad_image="skip").train_dataloader()
    s3.store.delete(s3.key(f"{url}/train-002.tar"))
    with pytest.raises(dm.StoreError, match=f"{url}/train-002.tar: it has been removed"):
        epoch_of(loader)


def test_a_store_that_stays_down_is_not_taken_for_bad_images(proxy, url, tmp_path):
    module = shards(path=f"{url}/train-*.tar", storage_options=proxy.options | {"max_wait": 0.1}, on_bad_image="skip")
    module.opened_sources("train")
    proxy.failing, proxy.kinds = 1, [503]
    with pytest.raises(dm.StoreError, match=rf"{url}/train-00\d.tar: 503 .*`max_wait`"):
        module.setup()
    proxy.failing = 0
    module.setup()
    assert module.skipped_images == []


def test_a_request_that_times_out_is_retried(s3, proxy, url):
    make = partial(shards, path=f"{url}/train-*.tar")
    expected = epoch_of(make(storage_options=s3.options).train_dataloader())
    proxy.failing, proxy.kinds = 0.1, ["slow"]
    impatient = proxy.options | {"client_options": {"timeout": "500ms"}}
    assert epoch_of(make(storage_options=impatient).train_dataloader()) == expected
    assert proxy.faults


def test_what_is_missing_is_named(s3, url):
    for path, message in (
        (f"{url}/none.tar", f"{url}/none.tar, and there is no such file"),
        (f"{url}/val-*.tar", r"val-\*.tar, and there is no such file"),
        (f"{url}/train-{{000..004}}.tar", f"lacks 2 of its 5 files, such as {url}/train-003.tar"),
    ):
        with pytest.raises(dm.MissingDataError, match=message):
            shards(path=path, storage_options=s3.options).setup()
    with pytest.raises(dm.DataModuleError, match=r"s3://no-such-bucket/a.tar"):
        shards(path="s3://no-such-bucket/a.tar", storage_options=s3.options).setup()


def test_denied_access_is_named_and_not_retried(proxy, url):
    with pytest.raises(dm.StoreError, match=f"{url}/train-000.tar: access is denied .*403"):
        shards(path=f"{url}/train-000.tar", storage_options=options_for(proxy.url, secret="a-wrong-one")).setup()
    assert len(proxy.requests) <= 2


def test_a_store_that_never_answers_is_named(url):
    with pytest.raises(dm.StoreError, match=f"{url}/train-000.tar: .*refused.* Check the URL"):
        shards(path=f"{url}/train-000.tar", storage_options=options_for(f"http://127.0.0.1:{free_port()}")).setup()


def test_an_unknown_setting_or_scheme_is_named(s3, url):
    with pytest.raises(dm.OptionError, match=r"colour.*`storage_options`"):
        shards(path=f"{url}/train-000.tar", storage_options=s3.options | {"colour": "red"}).setup()
    with pytest.raises(dm.OptionError, match="nowhere://data"):
        shards(path="nowhere://data/train-000.tar").setup()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"endpoint_url": "127.0.0.1:9"}, "`endpoint_url` in `storage_options` must start with http://"),
        ({"key": "from-a-file\n"}, "`key` in `storage_options` starts or ends with a space or a line break"),
        ({"key": "two\nlines"}, "the endpoint or a credential.* is malformed"),
        ({"client_options": {"timeout": 60}}, "`timeout` in `storage_options` must be text"),
    ],
)
def test_a_malformed_setting_is_named(change, message, s3, url):
    with pytest.raises(dm.OptionError, match=message):
        shards(path=f"{url}/train-000.tar", storage_options=s3.options | change).setup()


def test_a_server_that_tells_no_version_gets_a_warning(web):
    web.has_versions = False
    write_shards(web.root, shards=1)
    with pytest.warns(UserWarning, match=f"{web.url} gives neither an ETag nor a time"):
        assert len(shards(path=f"{web.url}/train-000.tar").split_indices("train")) == 18


def test_modules_of_one_store_share_their_connections(s3, url):
    gc.collect()
    modules, before = [], len(os.listdir("/proc/self/fd"))
    for fold in range(10):
        modules.append(shards(path=f"{url}/train-*.tar", storage_options=s3.options, num_folds=10, fold=fold))
        epoch_of(modules[-1].train_dataloader())
    assert len(os.listdir("/proc/self/fd")) - before < 60 + 20  # A request for each sample, at the most.


@pytest.mark.parametrize("kind", ["table", "shards"])
def test_a_checkpoint_predicts_without_access_to_its_training_bucket(kind, s3, tmp_path):
    (root := tmp_path / "files").mkdir()
    write_shards(root, shards=2)
    (root / "a.csv").write_text("x,y\n" + "".join(f"{n},{n / 7}\n" for n in range(30)))
    (root / "b.csv").write_text("x,y\n" + "".join(f"{n},{n / 7}\n" for n in range(30, 40)))
    url = s3.upload(root)
    make = {
        "table": partial(dm.TableDataModule, path=f"{url}/a.csv", labels=["y"], test_path=root / "b.csv"),
        "shards": partial(shards, path=f"{url}/train-000.tar", test_path=root / "train-001.tar"),
    }[kind]
    trained, denied = make(storage_options=s3.options), make(storage_options=s3.options | {"secret": "a-wrong-one"})
    fit(trained, max_steps=1)
    denied.follow_checkpoint(trained.state_dict())
    with pytest.warns(UserWarning, match="Going on without the data .* access is denied"):
        assert epoch_of(denied.test_dataloader()) == epoch_of(trained.test_dataloader())


def test_a_server_that_ignores_ranges_is_named_but_serves_small_files(web):
    web.follows_ranges = False
    write_shards(web.root, shards=1)
    with pytest.raises(dm.StoreError, match=f"{web.url}/train-000.tar: the server ignores Range"):
        epoch_of(shards(path=f"{web.url}/train-000.tar").train_dataloader())
    (web.root / "a.csv").write_text("x,y\n" + "1,2.5\n" * 30)
    assert len(dm.TableDataModule(path=f"{web.url}/a.csv", labels=["y"]).split_indices("train")) == 27


def test_listings_are_paged(s3, proxy, tmp_path):
    for name, count in ("a", 1030), ("b", 3):
        (folder := tmp_path / "files" / name).mkdir(parents=True)
        (folder / "0.jpg").write_bytes(jpeg(0, (8, 8)))
        for number in range(1, count):
            shutil.copy(folder / "0.jpg", folder / f"{number}.jpg")
    (tmp_path / "files/all.csv").write_text("image,label\n" + "".join(f"a/{n},{n % 2}\n" for n in range(1030)))
    url, proxy.failing = s3.upload(tmp_path / "files"), 0.2
    options = {"data_dir": url, "storage_options": proxy.options, "val_split": 0}
    assert dm.ImageFolderDataModule(**options).class_counts("train").tolist() == [1030, 3]
    assert len(dm.ImageTableDataModule(path=f"{url}/all.csv", **options).split_indices("train")) == 1030


@pytest.mark.parametrize("kind", ["sorted", "unsorted", "ignores the offset"])
def test_a_listing_that_breaks_off_loses_and_repeats_nothing(kind, monkeypatch, tmp_path):
    keys, failures = [f"{n:04d}" for n in range(3500)], [1, 2]
    order = keys[::-1] if kind == "unsorted" else keys

    class Store:
        def list(self, prefix, offset, chunk_size):
            rest = [key for key in order if kind == "ignores the offset" or key > (offset or "")]
            failing = failures.pop(0) if failures else None
            for number, first in enumerate(range(0, len(rest), chunk_size)):
                if number == failing:
                    raise OSError("cut")
                about = {"size": 1, "e_tag": "a", "last_modified": datetime.now()}
                yield [about | {"path": key} for key in rest[first : first + chunk_size]]

    monkeypatch.setattr(Settings, "store", lambda *_: Store())
    assert list(Locations({"anon": True}, tmp_path).path("s3://data").store.below("")) == keys
    assert not failures
