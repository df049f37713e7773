import pytest
import torch
from torch.utils.data import DataLoader

from datamodules import CUDAPrefetcher, DigitsDataModule
from tests.loader.batches import SHAPES
from tests.support.training import epoch_of, fit


def test_the_prefetcher_yields_the_same_batches_on_the_gpu():
    loader = CUDAPrefetcher(DigitsDataModule().train_dataloader())
    batches = iter(loader)
    first = next(batches)
    assert first[0].is_cuda
    assert loader.state_dict() == {"epoch": 0, "position": 128}
    assert epoch_of([first, *batches]) == epoch_of(DigitsDataModule().train_dataloader())


def test_a_trainer_gets_the_same_batches_through_it():
    model = fit(DigitsDataModule(seed=0, loader_wrappers=[CUDAPrefetcher]), accelerator="cuda", devices=1, max_epochs=1)
    assert model.trained == epoch_of(DigitsDataModule(seed=0).train_dataloader())


@pytest.mark.filterwarnings("ignore:Sparse")
@pytest.mark.parametrize(("wrap", "unwrap"), SHAPES.values(), ids=SHAPES)
def test_a_batch_of_any_shape_arrives_and_lasts_until_its_step_has_run(wrap, unwrap):
    values, seen = [torch.arange(1.0, 9).view(4, 2) + step for step in range(6)], []
    for batch in CUDAPrefetcher(DataLoader(values, batch_size=None, collate_fn=wrap)):
        assert type(batch) is type(wrap(values[0]))
        torch.cuda._sleep(100_000_000)  # Cycles. The loop drops the batch, and copies more, before this step reads it.
        seen.append(unwrap(batch).clone())
    assert all(tensor.is_cuda for tensor in seen)
    torch.testing.assert_close(seen, values, rtol=0, atol=0, check_device=False)
