"""The token files and the tokenizer that text is timed on."""

from typing import Any

import numpy as np

from benchmarks.measure import Folders
from datamodules import TokenFile, write_token_file

COPIES, WEIGHTS = (24, 16, 8), [0.5, 0.3, 0.2]
VOCABULARY = 30_522
SPECIAL = {
    "pad_token": "[PAD]",
    "unk_token": "[UNK]",
    "cls_token": "[CLS]",
    "sep_token": "[SEP]",
    "mask_token": "[MASK]",
}


def prefixes(folders: Folders) -> list[Any]:
    """Return the three corpora to blend."""
    return [folders.scratch / f"text-{number}" for number in range(len(COPIES))]


def write(folders: Folders) -> None:
    """Write the corpora, and a WordPiece tokenizer of BERT's size in which every fifth id continues a word."""
    from tokenizers import Tokenizer, models

    real = TokenFile(folders.samples / "megatron/meg-gpt2-openwebtext_text_document")
    documents = [real[number] for number in range(len(real))]
    for prefix, copies in zip(prefixes(folders), COPIES, strict=True):
        write_token_file(prefix, documents * copies, "uint16")
    # One document of short sentences, so that our rows are as full as the collator's.
    write_token_file(folders.scratch / "sentences", [np.array_split(np.tile(real.tokens, 6), 400_000)], "uint16")
    names = [f"{'##' * (number % 5 == 0)}w{number}" for number in range(VOCABULARY - len(SPECIAL))]
    tokenizer = Tokenizer(models.WordPiece({name: n for n, name in enumerate([*names, *SPECIAL.values()])}))
    tokenizer.add_special_tokens(list(SPECIAL.values()))
    tokenizer.save(str(folders.scratch / "tokenizer.json"))
