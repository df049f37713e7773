"""Refuse to evaluate a checkpoint on documents that it may have trained on."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from datamodules.checks import is_number
from datamodules.core.trained import Trained
from datamodules.core.unseen import ONLY_WEIGHTS
from datamodules.errors import DataError, MissingDataError
from datamodules.storage.virtual import real_name
from datamodules.text.apart import files_of
from datamodules.text.blend_history import Identity
from datamodules.text.blending import saved_blend
from datamodules.text.cutting import CorpusCutter, SharedCorpus
from datamodules.text.library import Library
from datamodules.text.options import CORPORA_OPTIONS
from datamodules.text.read.folders import named
from datamodules.text.read.raw_text import is_raw_text

FILES = "corpus_files"
"""The entry of a data state that holds `trained_files`."""


def require_unseen_text(cutter: CorpusCutter, name: str, trained: Trained, predicts: bool, may_add: bool) -> None:
    """Raise if the "val" or "test" split may hold such documents. `may_add` says that other corpora are new text."""
    saved, option, blend = trained.get("fingerprint"), CORPORA_OPTIONS[name], saved_blend(trained)
    whole = Identity("", saved["data"]["corpora"], saved["split"]["documents"])
    known = {corpus.content: corpus for corpus in (blend.corpora if blend else [whole])}
    if sets := cutter.held_out.get(name):
        for path in [] if predicts else [path for paths in sets for path in paths]:
            if cutter.library.digest([path]) in known:
                raise DataError(
                    f"`{option}` has {path}, which the checkpoint was trained on. Give other text, or give this as "
                    f"`corpora`, with the run's `splits`, to cut the run's {name} split."
                )
            _check_files(cutter, option, path, trained)
        return
    place = list(CORPORA_OPTIONS).index(name)
    if not any(corpus.shares[place] for corpus in cutter.corpora):
        return
    # A checkpoint that does not list its corpora knows them only all together.
    parts = [[corpus] for corpus in cutter.corpora] if blend else [cutter.corpora]
    contents = [cutter.library.digest([corpus.path for corpus in part]) for part in parts]
    has_all, paths = known.keys() <= set(contents), {corpus.path for corpus in known.values()}
    for part, content in zip(parts, contents, strict=True):
        path, weight, shares = part[0]
        if not any(corpus.shares[place] for corpus in part):
            continue
        if content in known:
            _check_cut(cutter, name, part, known[content], saved["split_options"]["splits"])
        elif not (has_all or ((may_add or weight == 0 or not shares[0]) and str(path) not in paths)):
            raise DataError(
                f"The corpus {path} differs from the checkpoint's, and the {name} split is cut from it anew, so it may "
                f"hold documents that the model was trained on. Use the run's `corpora`, or give new text as "
                f"`{option}`. {ONLY_WEIGHTS}"
            )
        elif weight != 0 and not predicts:
            _check_files(cutter, "corpora", path, trained)


def trained_files(cutter: CorpusCutter, trained: Trained) -> str:
    """Return a digest of each file of the corpora that a run trains on, or that it did before its blend changed."""
    used = (corpus.path for corpus in cutter.corpora if corpus.shares[0] and corpus.weight != 0)
    keys = [key for path in used for key in cutter.library.file_keys(path)]
    return " ".join(dict.fromkeys([*(trained.get(FILES) or "").split(), *keys]))


def _check_files(cutter: CorpusCutter, option: str, path: Path, trained: Trained) -> None:
    """Refuse a file of the run's corpora, wherever it lies now. Raw text that train still has is judged as a copy."""
    library, saved = cutter.library, trained.get(FILES)
    files = library.file_keys(path)
    known = _files_in_place(library, files.values(), trained) if saved is None else set(saved.split())
    found = {key: file for key, file in files.items() if key in known}
    for other, weight, shares in cutter.corpora if found else ():
        with suppress(MissingDataError):
            if shares[0] and weight != 0 and other != path:
                own = library.file_keys(other)
                found = {key: file for key, file in found.items() if key not in own or not is_raw_text(file)}
    if found:
        raise DataError(
            f"`{option}` has {named(list(found.values()))}, which the checkpoint's run had in its `corpora`, and may "
            "have trained on. Give other text, or only the run's `corpora` and `splits`, to cut the run's own split."
        )


def _files_in_place(library: Library, files: Iterable[Path], trained: Trained) -> set[str]:
    """If a checkpoint lists only corpora, return the keys of the unchanged ones that hold any of these files."""
    names, found = set(map(real_name, files)), set[str]()
    for name, content, _ in blend.corpora if (blend := saved_blend(trained)) else ():
        pairs, texts = files_of(path := Path(name), library)
        can_read = library.tokenizer or not texts
        if can_read and not names.isdisjoint(map(real_name, pairs + texts)) and library.digest([path]) == content:
            found.update(library.file_keys(path))
    return found


def _check_cut(cutter: CorpusCutter, name: str, part: Sequence[SharedCorpus], identity: Identity, splits: Any) -> None:
    """Find the shares that give the run's train documents. Those come first in each file."""
    had = [(949, 50, 1), (1, 0, 0)] if splits is None else [splits] if any(map(is_number, splits)) else splits
    for run in part, *([corpus._replace(shares=shares) for corpus in part] for shares in had):
        if cutter.digests(run)[1] == identity.documents:
            ends = {file: own.stop for portion in cutter.portions("train", run) for file, own in portion.documents}
            evaluated = (pair for portion in cutter.portions(name, part) for pair in portion.documents)
            if all(not own or own.start >= ends.get(file, 0) for file, own in evaluated):
                return
    raise DataError(
        f"The checkpoint was trained on another split of {part[0].path} (`splits` was {splits} and is now "
        f"{list(part[0].shares)}), so the {name} split holds documents that were trained on. Give the run's options "
        f"or its config.yaml, or new text as `{CORPORA_OPTIONS[name]}`."
    )
