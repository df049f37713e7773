"""This family's lines of the contract suite. Each blends two corpora, so restarts fall in mid-blend."""

from functools import partial

import datamodules as dm
from tests.text.files import prose, write_jsonl, write_txt


def blended(module, root, **options):
    corpora = [write_txt(root / "a.txt", prose(30)), write_jsonl(root / "b.jsonl", prose(16, seed=1))]
    return partial(module, corpora=corpora, mix_weights=[3, 7], splits=[4, 1, 1], seq_length=48, **options)


CASES = {
    "GPT": partial(blended, dm.GPTDataModule, num_samples=[101, None, 17], eod_mask_loss=True, reset_position_ids=True),
    "BERT": partial(blended, dm.BERTDataModule),
    "RoBERTa": partial(blended, dm.RoBERTaDataModule),
    "T5": partial(blended, dm.T5DataModule),
}
