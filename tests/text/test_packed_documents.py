"""With `reset_position_ids`, a model of transformers keeps the documents of a row apart."""

import warnings

import pytest
import torch
from lightning.fabric.utilities import move_data_to_device
from lightning.pytorch.utilities.data import extract_batch_size
from torch.utils.data import default_collate

from datamodules import DataError, GPTDataModule, write_token_file


def batch_of(first, **options):
    write_token_file("a", [[*first, 9], [4, 5, 6, 7, 9]] * 4)
    options = {"eod_token": 9, "num_workers": 0} | options
    module = GPTDataModule(val_corpora=["a"], seq_length=8, reset_position_ids=True, **options)
    return next(iter(module.val_dataloader()))


@pytest.mark.parametrize("collate_fn", [None, default_collate])
def test_a_default_llama_does_not_see_the_document_before(collate_fn):
    from transformers import LlamaConfig, LlamaForCausalLM

    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    model = LlamaForCausalLM(LlamaConfig(vocab_size=10, initializer_range=0.5, **sizes)).eval()
    alone = model(input_ids=torch.tensor([[4, 5, 6, 7, 9]])).logits[0]
    for first in [1, 2], [3, 8]:
        batch = batch_of(first, collate_fn=collate_fn, num_workers=0)
        logits = model(**{name: value.to("cpu", copy=True) for name, value in batch.items()}).logits
        torch.testing.assert_close(logits[0, 3:], alone, atol=1e-4, rtol=0)


@pytest.mark.parametrize("collate_fn", [None, default_collate])
def test_use_cache_stays_false_and_passes_for_a_column(collate_fn):
    batch = batch_of([1, 2], collate_fn=collate_fn, num_workers=1, worker_mode="process")
    torch.save(batch, "batch.pt")
    halved = {name: value[:2] for name, value in batch.items()}
    for form in batch, move_data_to_device(batch, torch.device("cpu")), torch.load("batch.pt"), halved:
        assert not form["use_cache"]
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert extract_batch_size(batch) == 3


def test_documents_that_end_with_another_id_are_named():
    with pytest.raises(DataError, match=r"a\.bin do not end with `eod_token` \(0\)"):
        batch_of([1, 2], eod_token=0)
