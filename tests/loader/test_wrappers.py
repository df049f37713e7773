import time
from functools import partial

import pytest
from lightning.fabric import Fabric
from lightning.pytorch.loggers import CSVLogger
from torch.utils.data import DataLoader

from datamodules import CUDAPrefetcher, DigitsDataModule, LoaderWrapper, TimedLoader, is_wrapped, unwrap
from tests.support.training import Recorder, epoch_of, fit, joined, on_ranks, quiet_trainer


class Doubling(LoaderWrapper):
    def iterate(self, batches):
        for images, labels in batches:
            yield images * 2, labels


wrapped = partial(DigitsDataModule, global_batch_size=128, test_split=0.1, loader_wrappers=[Doubling, TimedLoader])


def test_a_wrapper_passes_for_its_loader():
    loader = wrapped().train_dataloader()
    inner = unwrap(loader)
    assert isinstance(loader, DataLoader)
    assert (type(loader), type(loader.dataloader)) == (TimedLoader, Doubling)
    assert unwrap(inner) is inner
    for name in "dataset", "sampler", "batch_size", "batch_sampler", "collate_fn", "num_workers", "worker_mode":
        assert getattr(loader, name) is getattr(inner, name)
    assert len(loader) == len(inner)
    assert [is_wrapped(loader, kind) for kind in (Doubling, TimedLoader, CUDAPrefetcher)] == [True, True, False]
    assert not is_wrapped(inner)
    with pytest.raises(RuntimeError, match="`sampler` cannot be set"):
        loader.sampler = None
    assert LoaderWrapper(DataLoader([]))


def test_wrappers_work_under_trainer_fabric_predict_and_ranks():
    plain = wrapped(loader_wrappers=None)
    expected = epoch_of(Doubling(plain.train_dataloader()))
    assert expected != epoch_of(plain.train_dataloader())
    assert fit(wrapped(), max_epochs=1).trained == joined(on_ranks(wrapped, 2)) == expected
    assert epoch_of(Fabric(accelerator="cpu").setup_dataloaders(wrapped().train_dataloader())) == expected
    assert quiet_trainer().predict(Recorder(), datamodule=wrapped()) == epoch_of(Doubling(plain.test_dataloader()))


def test_the_timer_reports_the_share_spent_waiting(monkeypatch):
    clock = [0.0]
    monkeypatch.setattr("datamodules.loader.timer.perf_counter", lambda: clock[0])

    def takes_a_second(samples):
        clock[0] += 1

    loader = TimedLoader(DataLoader(range(6), collate_fn=takes_a_second))
    for _ in loader:
        clock[0] += 3
    assert loader.wait_share == 0.25


def test_the_timer_logs_to_the_trainers_logger(tmp_path):
    logger = CSVLogger(tmp_path)
    fit(wrapped(), view=lambda batch: time.sleep(0.001), max_epochs=1, logger=logger)
    assert {"train_data_wait", "val_data_wait"} <= set(logger.experiment.metrics_keys)


def test_the_prefetcher_passes_batches_through_on_the_cpu():
    assert fit(DigitsDataModule(loader_wrappers=[CUDAPrefetcher]), max_epochs=1).trained == epoch_of(
        DigitsDataModule().train_dataloader()
    )
