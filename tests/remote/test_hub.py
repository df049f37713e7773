"""`hf://`, on a mock of the Hub and of its CDN."""

import hashlib
import json
import pickle
import re
from collections import Counter
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import parse_qsl, unquote, urlsplit

import pytest

import datamodules as dm
from datamodules.core.request_count import count_requests
from datamodules.storage.locations import Locations
from datamodules.storage.reads import side_by_side
from datamodules.storage.remote import bucket, hub_client, patience
from tests.remote.scripted import Scripted, stored
from tests.support.training import epoch_of
from tests.vision.shards import jpeg, write_shards

REPO, LARGE = "hf://datasets/org/set", bytes(range(256)) * 16


class Hub:
    """Files that end in .tar or .bin are on the CDN. A listing has ten entries to a page."""

    def __init__(self, server, cdn):
        self.server, self.cdn, self.asked = server, cdn, Counter()
        self.commits, self.branches, self.signature, self.refusal = {}, {}, "first", None
        server.answer, cdn.answer = self.answer, self.deliver

    def push(self, files, branch="main"):
        self.branches[branch] = commit = f"{len(self.commits):040x}"
        self.commits[commit] = files

    def options(self, **options):
        return {"endpoint": self.server.url, "token": False} | options

    def path(self, url, cache="cache", **options):
        return Locations(self.options(**options), Path(cache)).path(url)

    def answer(self, request):
        url = urlsplit(request.path)
        verb, revision, name = re.fullmatch(r".*?org/set/(revision|tree|resolve)/([^/]+)/?(.*)", url.path).groups()
        self.asked[verb] += 1
        if self.refusal and (verb == "resolve" or self.refusal[1] != "GatedRepo"):
            return self.refusal[0], {"X-Error-Code": self.refusal[1]}, b""
        if verb == "revision":
            if commit := self.branches.get(unquote(revision)):
                return 200, {}, json.dumps({"sha": commit}).encode()
            return 404, {"X-Error-Code": "RevisionNotFound"}, b""
        if verb == "tree":
            return self.listing(self.commits[revision], unquote(name), dict(parse_qsl(url.query)))
        if name.endswith((".tar", ".bin")):
            bound = request.headers.get("Range", "any")
            return 302, {"Location": f"{self.cdn.url}/{revision}/{name}?{self.signature}&{bound}"}, b""
        return stored(request, self.commits[revision][unquote(name)])

    def listing(self, files, folder, query):
        entries, depth, start = {}, len(Path(folder).parts), int(query.get("cursor", 0))
        for name in (Path(name) for name in files if Path(folder) in Path(name).parents):
            for path in map(str, [name, *name.parents][: len(name.parts) - depth]):
                if query["recursive"] == "True" or len(Path(path).parts) == depth + 1:
                    content, kind = files.get(path, b""), "file" if path in files else "directory"
                    entries[path] = {"type": kind, "path": path, "size": len(content)}
                    entries[path]["oid"] = hashlib.sha1(content).hexdigest()
        more = f'<{self.cdn.url}/elsewhere?recursive={query["recursive"]}&cursor={start + 10}>; rel="next"'
        page = json.dumps(list(entries.values())[start : start + 10]).encode()
        return 200 if entries else 404, {"Link": more} if len(entries) > start + 10 else {}, page

    def deliver(self, request):
        commit, name, signature, bound = re.fullmatch(r"/(\w+)/(.*)\?(.*)&(.*)", request.path).groups()
        if signature != self.signature or bound not in ("any", request.headers["Range"]):
            return 403, {}, b""
        return stored(request, self.commits[commit][unquote(name)])


@pytest.fixture
def hub(monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", False)
    with Scripted() as server, Scripted() as cdn:
        yield Hub(server, cdn)


@pytest.fixture
def all_are_large(monkeypatch):
    monkeypatch.setattr("datamodules.storage.remote.hub.SMALL", 0)


def test_shards_give_the_local_batches_for_one_request_each(hub, all_are_large, tmp_path):
    pattern = write_shards(tmp_path / "data", shards=2, each=8).with_name("train-*.tar")
    hub.push(files := {f"data/{file.name}": file.read_bytes() for file in pattern.parent.glob("*.tar")})
    make = partial(dm.WebDatasetDataModule, image_size=8, batch_size=4, num_workers=0, val_split=0)
    loader = make(path=f"{REPO}/data/train-*.tar", storage_options=hub.options(token="hf_given")).train_dataloader()
    local, before = make(path=pattern).train_dataloader(), hub.cdn.sent
    assert [epoch_of(loader), epoch_of(loader)] == [epoch_of(local), epoch_of(local)]
    assert hub.cdn.sent - before <= 2 * sum(map(len, files.values()))
    assert hub.asked["resolve"] <= 2 * len(files)
    assert {heard["Authorization"] for heard in hub.server.heard} == {"Bearer hf_given"}
    assert {heard["Authorization"] for heard in hub.cdn.heard} == {None}


def test_loose_images_are_fetched_once_for_all_epochs_and_ranks(hub):
    hub.push({f"photos/{'ab'[n % 2]}/{n} +%.jpg": jpeg(n) for n in range(12)})
    make = partial(dm.ImageFolderDataModule, data_dir=f"{REPO}/photos", image_size=8, val_split=0, num_workers=0)
    loader = make(storage_options=hub.options()).train_dataloader()
    assert count_requests(loader).requests == 0
    first = epoch_of(loader)
    assert hub.asked["resolve"] == 12
    hub.asked.clear()
    assert epoch_of(make(storage_options=hub.options()).train_dataloader()) == first
    assert hub.asked == {"revision": 1}


def test_many_folders_take_few_listings(hub):
    hub.push({f"photos/{n}/0.jpg": b"a" for n in range(100)})
    assert len(list(hub.path(f"{REPO}/photos").glob("*/*.jpg"))) == 100
    assert hub.asked["tree"] <= 10 + 8 + 20


def test_a_range_takes_only_its_bytes_and_a_link_is_renewed(hub, all_are_large):
    hub.push({"a.bin": LARGE})
    path = hub.path(f"{REPO}/a.bin", max_wait=0)
    for renewals in 1, 2:
        hub.signature = str(renewals)
        assert b"".join(side_by_side(lambda at: path.span(at, at + 1).fetch(), range(40))) == LARGE[:40]
        assert (hub.asked["resolve"], hub.cdn.sent) == (renewals, 40 * renewals)


def test_a_large_file_that_is_not_on_the_cdn_is_copied_after_many_short_reads(hub, all_are_large):
    hub.push({"a.txt": LARGE})
    path = hub.path(f"{REPO}/a.txt")
    assert b"".join(path.span(at, at + 1).fetch() for at in range(100)) == LARGE[:100]
    assert hub.asked["resolve"] < 40


def test_a_copy_that_was_evicted_is_not_made_again_for_each_range(hub):
    hub.push({"a.bin": LARGE})
    path = hub.path(f"{REPO}/a.bin")
    assert path.span(0, 5).fetch() == LARGE[:5]
    path.copy_entry.rename("gone")
    assert path.span(5, 9).fetch() == LARGE[5:9]
    assert hub.cdn.sent == len(LARGE) + 4


def test_a_run_and_its_workers_keep_to_one_commit(hub):
    hub.push({"a/one": b"old", "b/two": b"old"})
    (path := hub.path(f"{REPO}/a/one")).stat()
    hub.push({"a/one": b"new", "b/two": b"new"})
    assert (pickle.loads(pickle.dumps(path)) / "../../b/two").read_bytes() == path.read_bytes() == b"old"
    assert hub.path(f"{REPO}/a/one").read_bytes() == b"new"


@pytest.mark.parametrize(
    ("url", "branch"),
    [
        (f"{REPO}@refs/convert/parquet", "refs/convert/parquet"),
        (f"{REPO}@refs%2Fconvert%2Fparquet", "refs/convert/parquet"),
        (f"{REPO}@refs/pr/12", "refs/pr/12"),
        ("hf://org/set@v1.0", "v1.0"),
        ("hf://spaces/org/set", "main"),
    ],
)
def test_a_url_means_what_it_does_to_the_hubs_library(url, branch, hub):
    from huggingface_hub import hf_hub_url

    hub.push({"a/b@%20 c.csv": b"data"}, branch)
    assert hub.path(f"{url}/a/b@%20 c.csv").read_bytes() == b"data"
    kind = {"datasets": "dataset", "spaces": "space"}.get(url.split("/")[2])
    expected = hf_hub_url("org/set", "a/b@%20 c.csv", repo_type=kind, revision="0" * 40)
    assert hub.server.paths[-1] == urlsplit(expected).path
    assert not hub.path(f"{url}/none/b.csv").exists()


@pytest.mark.parametrize(
    ("refusal", "token", "message"),
    [
        ((401, "RepoNotFound"), False, "It is private, .* No token was sent"),
        ((404, "RepoNotFound"), "hf_given", "It is private, .* Check that the token is valid"),
        ((403, "GatedRepo"), "hf_given", "It is gated"),
        ((404, "RevisionNotFound"), False, "no such branch"),
    ],
)
def test_what_may_not_be_read_is_not_called_missing(refusal, token, message, hub):
    hub.push({"a.csv": b"x,y\n1,2\n"})
    hub.refusal = refusal
    with pytest.raises(dm.StoreError, match=f"{REPO}: .*{message}"):
        dm.TableDataModule(path=f"{REPO}/a.csv", storage_options=hub.options(token=token)).setup()


@pytest.mark.parametrize("others", [0, 5])
def test_the_quota_is_kept_and_waited_for_if_others_have_used_it(others, hub, monkeypatch):
    def answer(request):
        if "/resolve/" not in request.path:
            return hub.answer(request)
        used[window := clock.now // 300] += 1
        quota = {"RateLimit": f'"resolvers";r={max(5 - used[window], 0)};t={int(300 - clock.now % 300)}'}
        status, headers, body = hub.answer(request) if used[window] <= 5 else (429, {}, b"")
        statuses.append(status)
        return status, headers | quota, body

    clock, used, statuses = SimpleNamespace(now=0, monotonic=lambda: clock.now), Counter({0: others}), []
    for module in bucket, hub_client, patience:
        monkeypatch.setattr(module, "time", clock)
    monkeypatch.setattr(patience, "pause", lambda seconds: setattr(clock, "now", clock.now + seconds) or True)
    hub.push(files := {str(n): b"%d" % n for n in range(18)})
    hub.server.answer, folder = answer, hub.path(REPO, max_wait="10min")
    assert {name: (folder / name).read_bytes() for name in files} == files
    assert statuses.count(429) == bool(others)
    assert clock.now // 300 == 3 + bool(others)
