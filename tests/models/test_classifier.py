import copy

import pytest
import torch
from torch import nn

from datamodules.models import Classifier


@pytest.mark.parametrize("shape", [(1, 8, 8), (3, 33, 20), (3, 100, 130)])
def test_the_last_pooling_is_not_the_adaptive_one_but_equals_it(shape):
    torch.manual_seed(0)
    model, images = Classifier(5, shape, width=4), torch.randn(4, *shape)
    images[0] = 0  # Its maxima are ties.
    assert not any(isinstance(layer, nn.AdaptiveMaxPool2d) for layer in model.modules())
    adaptive = copy.deepcopy(model)
    adaptive.net[-3] = nn.AdaptiveMaxPool2d(1)

    def logits_and_gradients(net):
        logits = net(images)
        return logits, torch.autograd.grad(logits.square().sum(), list(net.parameters()))

    torch.testing.assert_close(logits_and_gradients(model), logits_and_gradients(adaptive), rtol=0, atol=0)
