"""Small corpora whose every token says where it came from, and a writer that shares no code with ours."""

import json
import struct
from pathlib import Path

import numpy as np

WORDS = "the a fox heron mill river carried counted beneath unhurriedly stones letters over slept and nobody".split()  # noqa: SIM905


def index_bytes(lengths, bounds, code=4, itemsize=4):
    lengths = np.asarray(lengths, np.int64)
    header = b"MMIDIDX\0\0" + struct.pack("<QBQQ", 1, code, len(lengths), len(bounds))
    columns = lengths.astype("<i4"), (np.cumsum(lengths) - lengths) * itemsize, np.asarray(bounds, "<i8")
    return header + b"".join(column.tobytes() for column in columns)


def counting(prefix, documents, first=0):
    """Write documents of the given lengths, or lists of sentence lengths, whose ids count up from `first`."""
    documents = [np.atleast_1d(document) for document in documents]
    lengths = np.concatenate(documents)
    Path(f"{prefix}.idx").write_bytes(index_bytes(lengths, np.cumsum([0, *map(len, documents)])))
    Path(f"{prefix}.bin").write_bytes(np.arange(first, first + lengths.sum(), dtype="<i4").tobytes())
    return str(prefix)


def lengths(count, seed=0, longest=30):
    return np.random.default_rng(seed).integers(1, longest, count)


def prose(count, seed=0):
    rng = np.random.default_rng(seed)

    def sentence():
        return " ".join(rng.choice(WORDS, rng.integers(2, 7))).capitalize() + "."

    return [" ".join(sentence() for _ in range(rng.integers(2, 6))) for _ in range(count)]


def write_txt(path, documents):
    Path(path).write_text("\n\n".join(documents) + "\n", encoding="utf-8")
    return str(path)


def write_jsonl(path, documents):
    Path(path).write_text("".join(json.dumps({"text": text}) + "\n" for text in documents))
    return str(path)


def whole(loader):
    """Join an epoch's batches into one array for each key."""
    batches = list(loader)
    return {name: np.concatenate([batch[name].numpy() for batch in batches]) for name in batches[0]}


def windows(loader):
    """Return an epoch of GPT samples, each with its last token."""
    batch = whole(loader)
    return np.concatenate([batch["input_ids"], batch["shift_labels"][:, -1:]], 1)


def write_records(path, records):
    Path(path).write_text("".join(json.dumps(record) + "\n" for record in records))
    return str(path)


def talk(*texts, first="user"):
    """Return messages that alternate between the user and the assistant."""
    roles = ["system"] * (first == "system") + ["user", "assistant"] * len(texts)
    return [{"role": role, "content": text} for role, text in zip(roles, texts, strict=False)]


def talks(count, seed=0):
    """Return different conversations, of one to three exchanges."""
    rng = np.random.default_rng(seed)
    words = (
        [" ".join(rng.choice(WORDS, rng.integers(1, 4))) for _ in range(2 * rng.integers(1, 4))] for _ in range(count)
    )
    return [{"messages": talk(f"{seed}.{n} {first}", *rest)} for n, (first, *rest) in enumerate(words)]


def labelled(count, seed=0):
    """Return texts whose first word tells their label."""
    names = "fox", "heron", "mill"
    return [
        {"text": f"{names[n % 3]} {seed}.{n} {text[: 30 + n % 20]}", "label": names[n % 3]}
        for n, text in enumerate(prose(count, seed))
    ]
