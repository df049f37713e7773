"""Under `bf16-true` and `64-true`, Lightning changes torch's default dtype for all threads during each step."""

import threading

import pytest
import torch

from datamodules import DigitsDataModule
from datamodules.columns.image.augment.mixing import Mixing
from tests.support.training import Recorder, quiet_trainer


@pytest.mark.parametrize(("precision", "dtype"), [("bf16-true", torch.bfloat16), ("64-true", torch.float64)])
def test_mixing_in_a_thread_during_a_step_gives_the_usual_batches(precision, dtype, monkeypatch):
    options = {"mixup_alpha": 0.4, "cutmix_alpha": 1.0, "label_smoothing": 0.1, "max_batches": 4, "image_size": 10}
    module = DigitsDataModule(seed=0, num_workers=1, **options)
    expected = [[part.to(dtype) for part in batch] for batch in module.with_options().train_dataloader()]
    mix, defaults, may_mix, mixed = Mixing.mix, [], threading.Semaphore(1), threading.Semaphore(0)

    def mix_when_told(*args):
        assert may_mix.acquire(timeout=30)
        defaults.append(torch.get_default_dtype())
        result = mix(*args)
        mixed.release()
        return result

    def step(batch):
        """Have the next batch mixed before this step ends."""
        if not model.trained:
            mixed.acquire()
        if len(model.trained) + 1 < len(expected):
            may_mix.release()
            assert mixed.acquire(timeout=30)
        return list(batch)

    monkeypatch.setattr(Mixing, "mix", mix_when_told)
    model = Recorder(step)
    quiet_trainer(precision=precision, max_epochs=1, limit_val_batches=0).fit(model, datamodule=module)
    assert defaults[1:] == [dtype] * 3
    torch.testing.assert_close(model.trained, expected, rtol=0, atol=0)
