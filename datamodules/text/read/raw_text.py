"""Find the documents in `.txt` and `.jsonl` files, and the sentences in a document."""

import gzip
import io
import json
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TextIO

from datamodules.errors import DataError
from datamodules.storage.files import reading

ENDINGS = (".txt", ".jsonl", ".txt.gz", ".jsonl.gz")

_LONGEST_DOCUMENT = 1 << 16  # In characters, so that a text file with no blank line can be split too.
_LFS_POINTER = b"version https://git-lfs.github.com/spec/v1"
_UNREADABLE = re.compile("[\0\ud800-\udfff]")  # Bytes that are not UTF-8 are read as lone surrogates.
# White space goes with the sentence after it, as byte-pair tokenizers join a space to the word after it.
_SENTENCE_END = re.compile(
    r"""(?: (?<=[.!?]) | (?<=[.!?]["')\]\u2019\u201d]) ) (?=\s+\S)
      | (?<=\S) (?=[^\S\n]*\n\s*\S)
      | (?<=[\u3002\uff01\uff1f]) (?=\w)""",
    re.VERBOSE,
)


def is_raw_text(path: Path) -> bool:
    """Whether the name has one of the endings that can be read."""
    return path.name.lower().endswith(ENDINGS)


def split_sentences(document: str) -> list[str]:
    """Cut at line ends, and after a full stop, `!` or `?`. The pieces join to give the document again."""
    return _SENTENCE_END.split(document)


def read_documents(path: Path, advance: Callable[[int], object]) -> Iterator[str]:
    """Yield a file's non-blank documents. `advance` is called with each count of bytes read, to show progress."""
    name, told = path.name.lower(), 0
    with reading(path), path.open("rb") as stored:
        if stored.peek().startswith(_LFS_POINTER):
            raise DataError(f"{path} is a Git LFS pointer, and not the text itself. Fetch it with `git lfs pull`.")
        data = gzip.GzipFile(fileobj=stored) if name.endswith(".gz") else stored
        with io.TextIOWrapper(data, "utf-8-sig", "surrogateescape") as text:  # type: ignore[arg-type]
            for document in (_records if name.removesuffix(".gz").endswith(".jsonl") else _paragraphs)(text, path):
                if document.strip():
                    yield document
                advance(stored.tell() - told)
                told = stored.tell()


def _paragraphs(text: TextIO, path: Path) -> Iterator[str]:
    lines: list[str] = []
    size, number = 0, 1
    while line := text.readline(_LONGEST_DOCUMENT):
        _check_encoding(line, path, number)
        number += line.endswith("\n")
        blank = line.isspace()
        if not blank:
            lines.append(line)
            size += len(line)
        if blank or size >= _LONGEST_DOCUMENT:
            document, rest = "".join(lines), ""
            if not blank and not line.endswith("\n") and (space := line.rfind(" ")) > 0:
                document, rest = document[: space - len(line)], line[space:]
            yield document.removesuffix("\n")
            lines, size = [rest], len(rest)
    yield "".join(lines).removesuffix("\n")


def _records(text: TextIO, path: Path) -> Iterator[str]:
    for number, line in enumerate(text, 1):
        if line.isspace():
            continue
        _check_encoding(line, path, number)
        try:
            record = json.loads(line)
        except (ValueError, RecursionError) as error:
            cause = f"{error.msg}, column {error.pos + 1}" if isinstance(error, json.JSONDecodeError) else error
            raise DataError(f"{path}, line {number}, is not JSON ({cause}). Each line must be one object.") from None
        if not isinstance(record, dict) or not isinstance(record.get("text"), str):
            raise DataError(f'{path}, line {number}, is not an object with a string under "text": {line.strip():.80}')
        try:
            record["text"].encode()
        except UnicodeEncodeError:
            raise DataError(f"{path}, line {number}, has half of a \\u surrogate pair in its text.") from None
        yield record["text"]


def _check_encoding(line: str, path: Path, number: int) -> None:
    if "\0" in line or (not line.isascii() and _UNREADABLE.search(line)):
        raise DataError(f"{path}, line {number}, is not UTF-8 text, or holds a NUL. Save the file as UTF-8.")
