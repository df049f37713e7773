"""The reader and the writer of `.bin` and `.idx` pairs."""

import os
import pickle
from pathlib import Path

import numpy as np
import pytest

from datamodules import DataError, GPTDataModule, MissingDataError, RoBERTaDataModule, TokenFile, write_token_file
from tests.text.files import counting, index_bytes, whole, windows

REAL = {
    "meg-gpt2-openwebtext_text_document": (
        ("uint16", 1000, 1_361_845, 193, 21_809, 4999),
        [1411, 918, 1046, 1136, 423],
        [32, 2153, 4994, 802, 1732, 351, 281, 2939, 286, 1215],
    ),
    "ag_news_prompt_inputs_document": (
        ("int32", 100, 5945, 28, 118, 250_627),
        [47, 64, 59, 60, 60],
        [10560, 19248, 7733, 63808, 1119, 26964, 8723, 1021, 93419, 2452],
    ),
}


@pytest.mark.parametrize("name", REAL)
def test_real_pairs_read_as_published_and_rewrite_to_the_same_bytes(real_data, name):
    prefix = real_data / "megatron" / name
    file = TokenFile(prefix)
    sizes = [len(document) for document in file]
    facts = file.tokens.dtype.name, len(file), sum(sizes), min(sizes), max(sizes), file.tokens.max()
    assert (facts, sizes[:5], file[0][:10].tolist()) == REAL[name]
    assert {document[-1] == 4999 for document in file} == {name.startswith("meg")}
    write_token_file("again", file, file.tokens.dtype)
    for ending in ".bin", ".idx":
        assert Path(f"again{ending}").read_bytes() == Path(f"{prefix}{ending}").read_bytes()
    module = GPTDataModule(corpora=[prefix], splits=[1, 0, 0], seq_length=100)
    assert len(windows(module.train_dataloader())) == (sum(sizes) - 1) // 100
    assert module.vocab_size == facts[-1] + 1


def test_the_stored_bytes_never_change():
    write_token_file("a.b", [[[1, 2], [258]], [7]], "uint16")
    assert Path("a.b.bin").read_bytes().hex() == "0100020002010700"
    assert Path("a.b.idx").read_bytes() == bytes.fromhex(
        "4d4d494449445800 00 0100000000000000 08 0300000000000000 0300000000000000  02000000 01000000 01000000"
        "0000000000000000 0400000000000000 0600000000000000  0000000000000000 0200000000000000 0300000000000000"
    )
    file = pickle.loads(pickle.dumps(TokenFile("a.b")))
    assert [[part.tolist() for part in file.sentences(n)] for n in (0, -1)] == [[[1, 2], [258]], [[7]]]
    assert [document.tolist() for document in file] == [[1, 2, 258], [7]]
    assert not file[0].flags.writeable


@pytest.mark.parametrize("dtype", ["uint8", "int16", "int64"])
def test_every_width_of_id_and_empty_documents_are_read(dtype):
    write_token_file("a", [[], [1, 2, 3], [], [127, 5, 6, 7], []], dtype)
    module = GPTDataModule(corpora=["a"], splits=[1, 0, 0], seq_length=6)
    assert windows(module.train_dataloader()).tolist() in ([[1, 2, 3, 127, 5, 6, 7]], [[127, 5, 6, 7, 1, 2, 3]])


@pytest.mark.parametrize("document", [[70_000], [-1], [0.5], "text", [[[1]]]], ids=str)
def test_a_failed_write_leaves_the_old_pair(document):
    write_token_file("corpus/a", [[1, 2]], "uint16")
    with pytest.raises(DataError, match=r"a\.bin: document 1"):
        write_token_file("corpus/a", [[3], document], "uint16")
    assert sorted(os.listdir("corpus")) == ["a.bin", "a.idx"]
    assert TokenFile("corpus/a").tokens.tolist() == [1, 2]


@pytest.mark.parametrize(
    ("ending", "damage", "message"),
    [
        (".bin", lambda data: data[:-1], r"a\.bin has 35 bytes, but a\.idx describes 36"),
        (".bin", lambda data: data * 2, "do not belong together"),
        (".bin", lambda data: b"", r"a\.bin has 0 bytes"),
        (".idx", lambda data: data[:-8], r"a\.idx is cut off"),
        (".idx", lambda data: data[:20], r"a\.idx is cut off"),
        (".idx", lambda data: b"TNTIDX\0\0" + data[8:], "old `lazy`"),
        (".idx", lambda data: data[:9] + b"\2" + data[10:], "version 2"),
        (".idx", lambda data: data[:17] + b"\7" + data[18:], "type code 7"),
        (".idx", lambda data: data[:18] + b"\xff" * 8 + data[26:], "cut off or damaged"),
        (".idx", lambda data: data[:34] + b"\3" + data[35:], "sequence 1 has a wrong start"),
        (".idx", lambda data: index_bytes([2, 3, 4], [0, 2, 1, 3]), "its documents do not run"),
        (".idx", lambda data: index_bytes([2, 3, 4], [0, 1, 4]), "its documents do not run"),
        (".idx", lambda data: index_bytes([2, 3, 4], [1, 2, 3]), "its documents do not run"),
        (".idx", lambda data: index_bytes([2, 3, 4], []), "its documents do not run"),
    ],
)
def test_a_damaged_pair_is_named(ending, damage, message):
    path = Path(counting("a", [2, 3, 4]) + ending)
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(DataError, match=message):
        GPTDataModule(corpora=["a"]).setup()


@pytest.mark.parametrize(("listed", "sizes"), [([0], [2, 3, 4, 5, 6]), ([0, 2], [5, 4, 5, 6])])
def test_sequences_that_an_old_merge_put_in_no_document_are_each_one(listed, sizes):
    """The old `merge_file_` added a part's lengths and ids, and left the list of documents as it was."""
    Path(counting("merged", sizes) + ".idx").write_bytes(index_bytes([2, 3, 4, 5, 6], listed))
    options = {"splits": [1, 0, 0], "seq_length": 3, "seed": 0}
    with pytest.warns(UserWarning, match=rf"merged\.idx puts its last {5 - listed[-1]} of 5 sequences in no document"):
        file, found = TokenFile("merged"), windows(GPTDataModule(corpora=["merged"], **options).train_dataloader())
    assert [len(document) for document in pickle.loads(pickle.dumps(file))] == sizes
    expected = windows(GPTDataModule(corpora=[counting("whole", sizes)], **options).train_dataloader())
    assert found.tolist() == expected.tolist()


def test_half_a_pair_is_named():
    os.remove(counting("a", [2]) + ".idx")
    with pytest.raises(MissingDataError, match=r"a\.idx is missing"):
        GPTDataModule(corpora=["a"]).setup()


def test_the_modes_of_a_multimodal_index_are_passed_over():
    Path(counting("a", [2, 3]) + ".idx").write_bytes(index_bytes([2, 3], [0, 1, 2]) + b"\0\1")
    assert TokenFile("a")[1].tolist() == [2, 3, 4]


def test_a_corpus_past_2_to_the_32_tokens_reads_right_at_its_end():
    sizes = [2**30] * 5 + [9]
    Path("huge.idx").write_bytes(index_bytes(sizes, range(7), code=8, itemsize=2))
    with open("huge.bin", "wb") as file:
        file.seek(2 * (sum(sizes) - 12))
        file.write(np.arange(1, 13, dtype="<u2").tobytes())
    assert TokenFile("huge")[-1].tolist() == list(range(4, 13))
    count = (sum(sizes) - 1) // 8
    options = {"corpora": ["huge"], "seq_length": 8, "batch_size": 2, "vocab_size": 20}
    module = GPTDataModule(**options, splits=[1, 0, 0], sampler="sequential", consumed_samples=count - 2)
    assert windows(module.train_dataloader()).tolist() == [[0, 0, 0, 0, 0, 1, 2, 3, 4], list(range(4, 13))]
    assert len(module.train_dataloader().dataset) == count
    last = RoBERTaDataModule(**options | {"seq_length": 11}, splits=[5, 0, 1], mask_prob=0)
    assert whole(last.test_dataloader())["input_ids"][:, 1:-1].tolist() == [list(range(4, 13))]
