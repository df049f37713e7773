"""A slow link or a store that is down does not end a run, and a wrong address does so at once."""

import os
import pickle
import signal
import threading
import time
from email.utils import formatdate
from pathlib import Path
from types import SimpleNamespace

import pytest
from lightning.pytorch.callbacks import LambdaCallback

import datamodules as dm
from datamodules.storage.locations import Locations
from datamodules.storage.reads import Fetchers, side_by_side
from datamodules.storage.remote import bucket, patience
from tests.remote.scripted import VERSION, Scripted, stored
from tests.remote.test_window import picture, write_zip
from tests.support.training import Recorder, quiet_trainer

CONTENT, PAUSES, MAX_WAIT = b"0123456789", bucket.PAUSES, patience.MAX_WAIT
BOTH = pytest.mark.parametrize("scheme", ["http", "s3"])


@pytest.fixture
def server():
    with Scripted(lambda request: stored(request, CONTENT)) as running:
        yield running


@pytest.fixture
def clock(monkeypatch):
    """Only pauses move it on. The settings are the real ones."""

    def pause(seconds):
        clock.pauses.append(seconds)
        clock.now += seconds
        return True

    clock = SimpleNamespace(now=0.0, pauses=[], monotonic=lambda: clock.now)
    for module, name, value in (
        *((module, "time", clock) for module in (bucket, patience)),
        (patience, "pause", pause),
        (patience, "MAX_WAIT", MAX_WAIT),
        (bucket, "PAUSES", PAUSES),
    ):
        monkeypatch.setattr(module, name, value)
    return clock


def file_on(server, scheme="http", **options):
    if scheme == "s3":
        options |= {"endpoint_url": server.url, "key": "test-key", "secret": "test-secret", "region": "here"}
    return Locations(options, Path("cache")).path("s3://data/file" if scheme == "s3" else f"{server.url}/file")


@BOTH
def test_a_request_is_dropped_only_on_silence(scheme, server):
    def trickle(gaps):
        for gap, byte in zip(gaps, CONTENT, strict=True):
            time.sleep(gap)
            yield bytes([byte])

    path, stalls = file_on(server, scheme, client_options={"timeout": "300ms"}), iter([[0] * 9 + [600]])
    span = path.span()
    server.answer = lambda request: (200, VERSION | {"Content-Length": 10}, trickle(next(stalls, [0.04] * 10)))
    assert span.fetch() == CONTENT
    assert len(server.paths) >= 3


@BOTH
@pytest.mark.parametrize("down", [(503, {}, b""), None])
def test_a_store_that_has_answered_is_waited_for_also_by_a_copy(scheme, down, server, clock, caplog):
    span = pickle.loads(pickle.dumps(file_on(server, scheme).span()))
    server.answer = lambda request: down if clock.now < 100 else stored(request, CONTENT)
    assert span.fetch() == CONTENT
    assert 100 <= clock.now < 111
    assert clock.pauses[0] <= 0.05 < clock.pauses[2] < clock.pauses[4] < 5 <= clock.pauses[-1]
    assert "Waiting for up to 10 minutes more. `max_wait`" in caplog.messages[0]
    assert [message.endswith("answers again.") for message in caplog.messages] == [False, False, True]


@pytest.mark.parametrize(("given", "seconds"), [(None, 600), ("1min 30s", 90), (20, 20), (0, 0)])
def test_the_wait_has_an_end(given, seconds, server, clock):
    server.answer = lambda request: (429, {}, b"")
    with pytest.raises(dm.StoreError, match=r"file: 429 .* set `max_wait`"):
        file_on(server, max_wait=given).stat()
    assert clock.now == pytest.approx(seconds)


@pytest.mark.parametrize("given", ["soon", -1, True, "5 parsecs"])
def test_a_wrong_wait_is_named(given, server):
    with pytest.raises(dm.OptionError, match="`max_wait` in `storage_options` must be a time"):
        file_on(server, max_wait=given)


@BOTH
def test_a_store_that_has_never_answered_is_not_waited_for(scheme, server, clock, caplog):
    server.answer = lambda request: None
    with pytest.raises(dm.StoreError, match="Check the URL"):
        file_on(server, scheme).stat()
    assert clock.now <= 2
    assert not caplog.messages


@BOTH
@pytest.mark.parametrize("asked", ["90", formatdate(1090, usegmt=True)])
def test_retry_after_is_followed(scheme, asked, server, clock):
    span, times = file_on(server, scheme).span(), []
    busy = 503, {"Retry-After": asked, "Date": formatdate(1000, usegmt=True)}, b""
    server.answer = lambda request: times.append(clock.now) or (busy if clock.now < 90 else stored(request, CONTENT))
    assert span.fetch() == CONTENT
    assert set(times[:-1]) == {0}
    assert 90 <= times[-1] < 96


def test_retry_after_holds_back_every_url_of_the_server(server, clock, monkeypatch):
    locations, pause = Locations(None, Path("cache")), patience.pause
    one, other = (locations.path(f"{server.url}/file?signature={n}").span() for n in range(2))
    server.answer = lambda request: (429, {"Retry-After": 60}, b"")
    monkeypatch.setattr(patience, "pause", lambda seconds: False)
    with pytest.raises(dm.StoreError):
        one.fetch()
    monkeypatch.setattr(patience, "pause", pause)
    server.answer = lambda request: stored(request, CONTENT)
    assert other.fetch() == CONTENT
    assert clock.now >= 60


def test_a_pause_that_is_too_long_is_named_at_once(server, clock):
    server.answer = lambda request: (429, {"Retry-After": 3600}, b"")
    with pytest.raises(dm.StoreError, match="asks for a pause of 60 minutes"):
        file_on(server).stat()
    assert (clock.now, len(server.paths)) == (0, 1)


def test_credentials_that_have_worked_are_waited_for(server, clock, monkeypatch):
    def call(client, *request):
        if clock.now < 60:
            raise OSError(401, "no credentials: the service is down")
        return real(client, *request)

    span, real = file_on(server, "s3").span(), bucket.ObstoreClient._call
    monkeypatch.setattr(bucket.ObstoreClient, "_call", call)
    with pytest.raises(dm.StoreError, match="the service is down"):
        file_on(server, "s3").stat()
    assert clock.now <= 2
    assert span.fetch() == CONTENT


def test_closing_ends_the_wait_also_of_threads_that_work_for_others(server):
    span, asked = file_on(server, max_wait="1h").span(), threading.Event()
    server.answer = lambda request: asked.set() or (503, {"Retry-After": 600}, b"")
    with Fetchers() as fetchers:
        waiting = fetchers.submit(lambda: list(side_by_side(type(span).fetch, [span] * 2)))
        asked.wait()
    assert isinstance(waiting.exception(30), dm.StoreError)


@BOTH
def test_ctrl_c_ends_a_request_that_hangs(scheme, server):
    span, ended = file_on(server, scheme, client_options={"timeout": "1h"}).span(), threading.Event()

    def hang(request):
        time.sleep(0.05)
        os.kill(os.getpid(), signal.SIGINT)
        waits.append(ended.wait(30))
        return stored(request, CONTENT)

    server.answer, waits, handler = hang, [], signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            span.fetch()
        assert not waits
    finally:
        ended.set()
        signal.signal(signal.SIGINT, handler)


def test_s3s_timeout_is_tried_again_though_its_status_is_400(server):
    (file := file_on(server, "s3")).stat()
    answers = iter([(400, {}, b"<Error><Code>RequestTimeout</Code></Error>")])
    server.answer = lambda request: next(answers, None) or stored(request, CONTENT)
    assert file.span().fetch() == CONTENT


@pytest.mark.parametrize("terminated", [False, True])
def test_a_run_that_an_outage_ends_leaves_a_checkpoint(terminated, server, tmp_path, monkeypatch):
    def down(request):
        trainer._signal_connector.received_sigterm = terminated
        return 503, {}, b""

    content = write_zip(tmp_path / "a.zip", {f"c{n % 2}/{n}.png": picture(n) for n in range(40)}).read_bytes()
    monkeypatch.setattr("datamodules.storage.virtual.SMALL", 0)
    server.answer = lambda request: stored(request, content)
    trainer = quiet_trainer(callbacks=LambdaCallback(on_train_start=lambda *_: setattr(server, "answer", down)))
    waits = {"max_wait": 500 if terminated else 0}
    module = dm.ImageFolderDataModule(data_dir=f"{server.url}/a.zip", storage_options=waits, image_size=8)
    with pytest.raises(dm.StoreError, match="told to stop" if terminated else "503"):
        trainer.fit(Recorder(len), datamodule=module)
    assert module.state_dict()["trained_samples"]["are_all"]
