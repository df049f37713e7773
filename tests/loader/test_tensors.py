import pytest
import torch

from datamodules.loader.tensors import map_tensors
from tests.loader.batches import SHAPES, packed

pytestmark = pytest.mark.filterwarnings("ignore:Sparse")


@pytest.mark.parametrize(("wrap", "unwrap"), SHAPES.values(), ids=SHAPES)
def test_each_tensor_is_changed_once_in_a_copy_of_the_batch(wrap, unwrap):
    values = torch.arange(8.0).view(4, 2)
    batch = wrap(values.clone())
    doubled = map_tensors(batch, lambda tensor: tensor * 2 if tensor.is_floating_point() else tensor)
    assert type(doubled) is type(batch)
    assert torch.equal(unwrap(doubled), values * 2)
    assert torch.equal(unwrap(batch), values)


def test_a_packed_sequence_keeps_its_batch_sizes_on_the_cpu():
    moved = map_tensors(packed(torch.ones(4, 2)), lambda tensor: tensor.to("meta"))
    assert [part.device.type for part in moved] == ["meta", "cpu", "meta", "meta"]
