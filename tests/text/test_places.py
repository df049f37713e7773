"""Where corpora are looked for, alone and as a part."""

from functools import partial
from pathlib import Path

import pytest

from datamodules import (
    CombinedDataModule,
    DataError,
    DatasetDataModule,
    DigitsDataModule,
    GPTDataModule,
    MissingDataError,
)
from tests.support.datasets import Counter
from tests.support.training import epoch_of
from tests.text.files import counting, prose, write_txt

gpt = partial(GPTDataModule, splits=[1, 0, 0], seq_length=16, batch_size=4)


@pytest.mark.parametrize("options", [{}, {"data_dir": "data"}, {"data_dir": Path("data")}])
def test_a_corpus_is_looked_for_in_the_working_folder_and_then_in_data_dir(options):
    make = partial(gpt, corpora=["a.txt", "tokens"], vocab_size=400, **options)
    early = make()  # The files need not exist yet.
    Path("data").mkdir()
    write_txt("data/a.txt", prose(9))
    counting("data/tokens", [50, 60], first=147)  # It ends with the id 256, as bytes do.
    assert [str(path) for path, *_ in early.documents("train")] == ["data/a.txt", "data/tokens"]
    write_txt("a.txt", prose(3))
    if isinstance(options.get("data_dir"), Path):
        with pytest.raises(DataError, match=r"a\.txt is in the working folder and in `data_dir`"):
            make().setup()
    else:
        found = [(str(path), len(own)) for path, _, own in make().documents("train")]
        assert found == [("a.txt", 3), ("data/tokens", 2)]
    with pytest.raises(MissingDataError, match=r"b\.txt does not exist, and data/b\.txt does not exist"):
        make(corpora=["b.txt"]).setup()


def test_a_text_part_takes_the_combined_data_dir():
    Path("corpora").mkdir()
    write_txt("corpora/a.txt", prose(9))
    module = CombinedDataModule(modules={"text": gpt(corpora=["a.txt"])}, data_dir="corpora")
    expected = epoch_of(gpt(corpora=["corpora/a.txt"]).train_dataloader())
    assert epoch_of(batch["text"] for batch in module.train_dataloader()) == expected
    assert module.parts["text"].hparams["vocab_size"] is None


def test_a_combined_fingerprint_has_those_of_its_parts():
    write_txt("a.txt", prose(9))
    parts = {
        "text": gpt(corpora=["a.txt"]),
        "images": DigitsDataModule(),
        "stream": DatasetDataModule(train=Counter(5)),
    }
    data = CombinedDataModule(modules=parts).fingerprint()["data"]
    assert data["text: corpora"] == parts["text"].fingerprint()["data"]["corpora"]
    assert data["images: length"] == 1797
