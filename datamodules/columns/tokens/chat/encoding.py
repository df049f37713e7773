"""Read a split's conversations, and tokenise them into the cache with the tokens that carry no loss marked."""

import hashlib
import re
import warnings
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from datamodules.columns.tokens.chat.formats import EXPECTED_COLUMNS, Conversation, conversation_of
from datamodules.columns.tokens.chat.template import Span, Template, lacks_reasoning, lacks_text
from datamodules.columns.tokens.entries import content_key
from datamodules.columns.tokens.token_rows import TokenRows, cached_rows
from datamodules.columns.tokens.tokenizers import TrainedTokenizer
from datamodules.errors import DataError, DataModuleError
from datamodules.rows.tables.records import Records, holds_records, library_of
from datamodules.rows.tables.sources import find_files, open_table
from datamodules.storage.cache import cache_key
from datamodules.storage.files import reading
from datamodules.storage.snapshot import Snapshot
from datamodules.text.read.tokenising import bundles, overlapped

_VERSION = 2
"""Of the cache's entries. It changes with the rules that read conversations and find their turns."""

_DOUBTS = {
    "left out": "have a message that the chat template leaves out",
    "reasoning": "end with reasoning that the chat template leaves out, so it is not learned",
    "tools": "have `tools` that the chat template does not list",
    "empty": "have an empty answer, which teaches a model to say nothing",
    "special": "spell out a special token, which is read as that token, as transformers does",
}


class _Cells(Records):
    """The rows of a CSV or TSV file."""

    def __init__(self, path: Path, expected: tuple[str, ...]) -> None:
        super().__init__(path)
        self._expected = expected

    def read(self, field: str | None = None) -> Iterator[tuple[int, Any]]:
        table = open_table(self.path, "path", self._expected, prose=True)
        with table.columns([table.find(name, "path") for name in table.names]) as columns:
            cells = [column.untrimmed() for column in columns.values()]
        return enumerate((dict(zip(table.names, row, strict=True)) for row in zip(*cells, strict=True)), 1)


@dataclass(frozen=True)
class Encoding:
    """How conversations become tokens."""

    tokenizer: TrainedTokenizer
    template: Template
    template_key: object
    """All that the template's output depends on, besides a conversation."""
    columns: tuple[str, str] | None
    scores_all: bool
    cache: Path

    def cached(self, given: Any, option: str, root: Path) -> tuple[TokenRows, list[str]]:
        """Return the conversations that an option gives, and how messages name each file or table of it.

        Their fact `copies` pairs each repeated conversation with its first occurrence. Files may also lie in `root`.
        """
        if library_of(given):
            files = [Records(given, f"`{option}`")]
        else:
            paths, expected = find_files(given, option, root), self.columns or EXPECTED_COLUMNS
            files = [Records(path) if holds_records(path) else _Cells(path, expected) for path in paths]
        settings = self.tokenizer.digest, self.template_key, self.columns, self.scores_all
        folder = self.cache / f"chat-{cache_key(_VERSION, [*map(self._content_of, files)], settings)}"
        seen, origins = Snapshot.joined([file.snapshot for file in files]), [file.origin for file in files]
        rows = cached_rows(folder, partial(self._tokenise, files), seen)
        if not len(rows):
            raise DataError(f"`{option}` holds no conversation: {origins[0]}.")
        for doubt, (count, first) in rows.facts["doubts"].items():
            example = name_of(rows, origins, first)
            warnings.warn(f"{count:,} conversations, such as {example}, {_DOUBTS[doubt]}.", stacklevel=2)
        return rows, origins

    def _content_of(self, file: Records) -> object:
        if file.path:
            with reading(file.path):
                digest = content_key(file.path, self.cache)
            return "".join(file.path.suffixes[-2:]).lower(), digest
        summary = hashlib.sha256()
        for _, record in file.read():
            summary.update(repr(record).encode())
        return summary.hexdigest()

    def _tokenise(self, files: list[Records], facts: dict[str, Any]) -> Iterator[np.ndarray]:
        written = tqdm(self._written(files, facts), f"Tokenising {Path(files[0].origin).name}", unit=" conversations")
        for encoded in overlapped(self._encoded, bundles(written, lambda item: len(item[0]))):
            yield from encoded

    def _written(self, files: list[Records], facts: dict[str, Any]) -> Iterator[tuple[str, list[Span]]]:
        facts |= {"files": [], "doubts": {}, "copies": []}
        seen: dict[bytes, int] = {}
        index = 0
        for file in files:
            skips: list[tuple[int, int]] = []  # Where the records' numbers jump, as they do after a blank line.
            first, expected = index, None
            for number, record in file.read():
                try:
                    conversation = conversation_of(record, self.columns)
                    text, spans = self._write(self.template.with_arguments_parsed(conversation))
                    self.template.require_tool_calls(conversation)
                    doubts = self._doubts(conversation, text)
                    digest = hashlib.sha256(text.encode()).digest()[:16]
                except DataModuleError:
                    raise
                except UnicodeEncodeError:
                    raise DataError(f"{file.place(number)}, has half of a \\u surrogate pair in its text.") from None
                except ValueError as error:
                    raise DataError(f"{file.place(number)}, {error}.") from error
                for doubt in doubts:
                    facts["doubts"].setdefault(doubt, [0, index])[0] += 1
                if seen.setdefault(digest, index) != index:
                    facts["copies"].append((index, seen[digest]))
                if number != expected:
                    skips.append((index, number))
                index, expected = index + 1, number + 1
                yield text, spans
            facts["files"].append({"first": first, "noun": file.noun, "numbers": skips})

    def _write(self, conversation: Conversation) -> tuple[str, list[Span]]:
        if not self.scores_all:
            return self.template.generated(conversation)
        text = self.template.render(conversation)
        return text, [(0, len(text))]

    def _doubts(self, conversation: Conversation, text: str) -> list[str]:
        messages = conversation.messages
        found = {
            "left out": lacks_text(conversation, text),
            "reasoning": lacks_reasoning(conversation, text),
            "tools": self.template.ignores_tools(conversation),
            "empty": any(
                not messages[n]["content"].strip() and "tool_calls" not in messages[n] for n in conversation.learned
            ),
            "special": any(self._special.search(message["content"]) for message in messages),
        }
        return [doubt for doubt, holds in found.items() if holds]

    @cached_property
    def _special(self) -> re.Pattern[str]:
        return re.compile("|".join([*map(re.escape, self.tokenizer.special), r"(?!)"]))

    def _encoded(self, written: list[tuple[str, list[Span]]]) -> list[np.ndarray]:
        """The template has written any start token, so the tokenizer must add none."""
        encodings, rows = self.tokenizer.encodings([text for text, _ in written], offsets=not self.scores_all), []
        for encoding, (_, spans) in zip(encodings, written, strict=True):
            ids = np.array(encoding.ids, np.int32)
            row, offsets = ids.copy() if self.scores_all else ~ids, [] if self.scores_all else encoding.offsets
            for start, end in spans if offsets else ():
                first, stop = (
                    bisect_right(offsets, start, key=itemgetter(1)),
                    bisect_left(offsets, end, key=itemgetter(0)),
                )
                row[first:stop] = ids[first:stop]
            row[:1] = ~ids[:1]  # Nothing of its own conversation comes before it, so it cannot be predicted.
            rows.append(row)
        return rows


def name_of(rows: TokenRows, origins: list[str], index: int) -> str:
    """Name a conversation in a message."""
    files = rows.facts["files"]
    number = bisect_right(files, index, key=itemgetter("first")) - 1
    skips = files[number]["numbers"]
    start, record = skips[bisect_right(skips, index, key=itemgetter(0)) - 1]
    return f"{origins[number]}, {files[number]['noun']} {record + index - start}"
