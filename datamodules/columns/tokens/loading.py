"""Load the tokenizer that an option gives: a Hugging Face name, a path, a URL or an object. No hub code is run."""

import json
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from datamodules import limits
from datamodules.columns.tokens.tokenizers import END_OF_TEXT, ModelTokenizer, Tokenizer, TrainedTokenizer, copy_of
from datamodules.errors import DataError, MissingDataError, StoreError
from datamodules.extras import optional
from datamodules.rules import refuse
from datamodules.storage.cache import cache_key, cached_folder
from datamodules.storage.files import reading
from datamodules.storage.reads import side_by_side
from datamodules.storage.snapshot import Snapshot
from datamodules.storage.virtual import COPIES_FOLDER, VirtualPath

if TYPE_CHECKING:
    import tokenizers

TOKENIZERS = "a Hugging Face name or a path, or from Python a fast tokenizer"

_MAIN, _CONFIG, _OLD_CONFIG = "tokenizer.json", "tokenizer_config.json", "special_tokens_map.json"
_TEMPLATE, _PROCESSOR_TEMPLATE = "chat_template.jinja", "chat_template.json"
_MORE_TEMPLATES = "additional_chat_templates"
_LONG_ID = re.compile(rb'": ?\d{8}')
_FILES = (
    *(_MAIN, _CONFIG, _OLD_CONFIG, "added_tokens.json", "config.json", _TEMPLATE, _PROCESSOR_TEMPLATE),
    *("vocab.json", "vocab.txt", "merges.txt", "tokenizer.model", "spiece.model", "sentencepiece.bpe.model"),
    *("sentencepiece.model", "spm.model", "tekken.json", "tiktoken.model", "normalizer.json"),
)
_BYTES_TEMPLATE = (
    "{% for m in messages %}{{ m.role + ': ' + m.content + eos_token }}{% endfor %}"
    "{% if add_generation_prompt %}assistant: {% endif %}"
)


def is_tokenizer(given: object) -> bool:
    """Whether this is a name, a path, or a tokenizer of `tokenizers` or of transformers that is built on one."""
    if isinstance(given, str | Path):
        return bool(given)
    return hasattr(getattr(given, "backend_tokenizer", given), "encode_batch_fast")


def load_tokenizer(given: Any) -> TrainedTokenizer:
    """Load a tokenizer.json as it is written. This needs only `tokenizers`, which is quick to import."""
    name = _name_of(given)
    if not isinstance(given, str | os.PathLike):
        settings = getattr(given, "special_tokens_map", {})
        return TrainedTokenizer(copy_of(getattr(given, "backend_tokenizer", given)), name, dict(settings).copy)
    library, place = optional("tokenizers", "text").Tokenizer, located(given)
    if isinstance(place, Path) and place.is_dir() and not (place := place / _MAIN).is_file():
        raise _missing(given)
    with _loading(place):
        backend = library.from_file(str(place)) if isinstance(place, Path) else library.from_pretrained(place)
    return TrainedTokenizer(backend, name, partial(_settings, place.absolute() if isinstance(place, Path) else place))


def load_model_tokenizer(given: Any) -> ModelTokenizer:
    """Load the same through transformers, which adds a model's own rules and chat template. None gives bytes."""
    name = _name_of(given)
    if hasattr(given, "backend_tokenizer"):
        return ModelTokenizer(given, name)
    transformers = optional("transformers", "pretrained")
    wrap = transformers.PreTrainedTokenizerFast
    if given is None:
        return ModelTokenizer(
            wrap(tokenizer_object=_for_bytes(), eos_token=END_OF_TEXT, chat_template=_BYTES_TEMPLATE), name
        )
    if not isinstance(given, str | os.PathLike):
        return ModelTokenizer(wrap(tokenizer_object=given), name)
    place = located(given)
    if isinstance(place, Path) and (main := place if place.is_file() else place / _MAIN).is_file():
        with reading(main):
            if _LONG_ID.search(main.read_bytes()):
                load_tokenizer(main)  # It checks the ids. transformers would first count up to the largest.
    if isinstance(place, Path) and place.name == _MAIN and place.with_name(_CONFIG).is_file():
        place = place.parent
    with _loading(place):
        if isinstance(place, Path) and place.is_file():
            return ModelTokenizer(wrap(tokenizer_file=str(place)), name)
        found = _of_its_class(transformers, place)
        if isinstance(place, Path):
            found.chat_template = _further_templates(place) or found.chat_template or _template_of_processor(place)
        if not hasattr(found, "backend_tokenizer"):
            raise ValueError("it is not built on the `tokenizers` library")
        if len(found) <= len(found.all_special_ids):  # transformers makes an empty one from a model's config alone.
            raise ValueError("it has no vocabulary")
    return ModelTokenizer(found, name)


def _of_its_class(transformers: Any, place: Path | str) -> Any:
    """SigLIP's own class is built on SentencePiece, but the tokenizer.json that is published with it has its rules."""

    def from_file() -> Any:
        main = place / _MAIN if isinstance(place, Path) else _from_hub(place, _MAIN)
        settings = _settings(main) if main and main.is_file() else {}
        if settings.get("tokenizer_class") != "SiglipTokenizer":
            return None
        return transformers.PreTrainedTokenizerFast.from_pretrained(place, processor_class="SiglipProcessor")

    try:
        found = transformers.AutoTokenizer.from_pretrained(place, trust_remote_code=False)
    except ImportError:
        if (found := from_file()) is None:
            raise
    return found if hasattr(found, "backend_tokenizer") else from_file()


def _further_templates(copy: Path) -> dict[str, str]:
    """Name a copy's templates as transformers would, if it has more than the default. A cache entry has no folders."""
    files = {file.stem.partition(".")[2]: file for file in sorted(copy.glob(f"{_MORE_TEMPLATES}.*.jinja"))}
    if files and (copy / _TEMPLATE).is_file():
        files = {"default": copy / _TEMPLATE} | files
    return {name: file.read_text("utf-8") for name, file in files.items()}


def _template_of_processor(folder: Path) -> str | None:
    file = folder / _PROCESSOR_TEMPLATE
    return json.loads(file.read_bytes())["chat_template"] if file.is_file() else None


def _name_of(given: object) -> str:
    if isinstance(given, str | os.PathLike):
        return str(given)
    return Tokenizer.name if given is None else getattr(given, "name_or_path", "") or "that was given"


def located(given: str | os.PathLike[str]) -> Path | str:
    """Return the tokenizer's file or folder on this machine, or else its name on the Hub."""
    if isinstance(given, VirtualPath):
        return _downloaded(given)
    path = Path(given).expanduser()
    _check_sizes(file for file in (path, *(path / name for name in _FILES)) if os.path.isfile(file))
    if path.is_file() or (path / _MAIN).is_file():
        return path
    if isinstance(given, str) and not (path.is_absolute() or given.startswith(".") or given.endswith(".json")):
        return given
    if not path.is_dir():
        raise _missing(path)
    return path


def _downloaded(given: VirtualPath) -> Path:
    """Copy a tokenizer from a store to the cache, since its libraries read only local files."""
    is_file = bool(given.suffix) and given.is_file()
    if is_file and (given.name != _MAIN or given.store.is_signed):
        _check_sizes([given])
        return Path(given)
    top = given.parent if is_file else given
    top.store.look_up(top.key, _FILES)
    named = [*(top / name for name in _FILES), *_unlisted_files(top)]
    files = [file for file, found in zip(named, side_by_side(VirtualPath.is_file, named), strict=True) if found]
    if all(file.name.endswith(("config.json", "_map.json", "_tokens.json", ".jinja")) for file in files):
        top.store.require_known((top / _MAIN).key)
    if not files:
        raise _missing(given)
    _check_sizes(files)

    def copy(folder: Path) -> None:
        for file in files:
            (folder / ".".join(file.parts[len(top.parts) :])).write_bytes(file.span().fetch())

    seen = Snapshot(files)
    entry = given.store.cache_root / COPIES_FOLDER / cache_key(seen.key())
    held = given.store.copies[f"{given.key}/"] = cached_folder(entry, copy, made_from=seen)
    return held / given.name if is_file else entry


def _unlisted_files(top: VirtualPath) -> list[VirtualPath]:
    """Return what may be further templates, and versions of tokenizer.json.

    Where nothing can be listed, those templates are tried that a conversation can select.
    """
    with suppress(StoreError):  # Reading may be allowed, and listing not.
        if top.store.can_list:
            return [*top.glob("tokenizer.*.json"), *top.glob(f"{_MORE_TEMPLATES}/*.jinja")]
    return [top / _MORE_TEMPLATES / f"{name}.jinja" for name in ("default", "tool_use")]


def _check_sizes(files: Iterable[Path | VirtualPath]) -> None:
    for file in files:
        limits.TOKENIZER_FILE.check(file.stat().st_size, f"{file}, of the `tokenizer`,")


def _missing(place: object) -> MissingDataError:
    return MissingDataError(f"`tokenizer` is {place}, and there is no tokenizer.json there.")


@contextmanager
def _loading(place: Path | str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # The libraries raise nothing narrower.
        cause = " ".join(str(error).split())[:300].rstrip(".")
        if isinstance(place, Path) and place.is_file():
            raise DataError(f"`tokenizer` is {place}, which is not a tokenizer.json: {cause}.") from error
        raise MissingDataError(
            f"`tokenizer` is {place}, which cannot be loaded: {cause}. Check the name and the connection, or give the "
            "folder of a saved tokenizer."
        ) from error


def _settings(place: Path | str) -> dict[str, Any]:
    """Read the settings beside a tokenizer.json as transformers would, which ignores the old file in new saves."""
    config = _read_settings(place, _CONFIG)
    return config if "added_tokens_decoder" in config else config | _read_settings(place, _OLD_CONFIG)


def _read_settings(place: Path | str, file_name: str) -> dict[str, Any]:
    if isinstance(place, str):
        path = _from_hub(place, file_name)
    else:  # The settings in a folder describe its tokenizer.json, and no other file.
        path = place.with_name(file_name) if place.name == _MAIN else None
    if path is None or not path.exists():
        return {}
    with reading(path):
        return {**json.loads(path.read_bytes())}


def _from_hub(name: str, file_name: str) -> Path | None:
    """Return a file of the revision that tokenizer.json just came from, or None if the Hub has none."""
    hub, errors = optional("huggingface_hub", "text"), optional("huggingface_hub.utils", "text")
    if (cached := hub.try_to_load_from_cache(name, file_name)) is not None:
        return Path(cached) if isinstance(cached, str) else None
    try:
        return Path(hub.hf_hub_download(name, file_name))
    except (OSError, errors.EntryNotFoundError) as error:
        absent = isinstance(error, errors.EntryNotFoundError) and not isinstance(error, errors.LocalEntryNotFoundError)
        if file_name == _CONFIG and not absent:
            refuse(
                f"Cannot fetch the {_CONFIG} of {name} ({type(error).__name__}), so its special tokens could only be "
                "guessed by their spelling. Check the connection, or give the tokenizer's folder."
            )
        return None


def _for_bytes() -> "tokenizers.Tokenizer":
    """Give each byte its own value as its id, and `END_OF_TEXT` the id 256, as the byte `Tokenizer` does."""
    library = optional("tokenizers", "text")
    ids = {f"<0x{byte:02X}>": byte for byte in range(256)}
    tokenizer = library.Tokenizer(library.models.BPE(ids, [], byte_fallback=True))
    tokenizer.decoder = library.decoders.ByteFallback()
    tokenizer.add_special_tokens([END_OF_TEXT])
    one, ends = f"$A {END_OF_TEXT}", [(END_OF_TEXT, 256)]
    tokenizer.post_processor = library.processors.TemplateProcessing(one, f"{one} $B:1 {END_OF_TEXT}:1", ends)
    return tokenizer
