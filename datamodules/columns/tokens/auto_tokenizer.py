"""Load a tokenizer as transformers does, for examples that must have its chat template or its special tokens."""

from pathlib import Path
from typing import Any

from datamodules.columns.tokens.loading import local_tokenizer
from datamodules.errors import MissingDataError
from datamodules.extras import optional

END_OF_TEXT = "<|endoftext|>"
_BYTES_TEMPLATE = "{% for m in messages %}{{ m.role + ': ' + m.content + eos_token }}{% endfor %}"
_BYTES_PROMPT = "{% if add_generation_prompt %}assistant: {% endif %}"


def auto_tokenizer(given: Any) -> Any:
    """Return transformers' tokenizer for a name, a path or an object. None gives one for bytes. It runs no hub code."""
    if hasattr(given, "backend_tokenizer"):
        return given
    transformers, given = optional("transformers", "pretrained"), local_tokenizer(given)
    if given is None:
        template = _BYTES_TEMPLATE + _BYTES_PROMPT
        return transformers.PreTrainedTokenizerFast(
            tokenizer_object=_for_bytes(), eos_token=END_OF_TEXT, chat_template=template
        )
    if not isinstance(given, str | Path):
        return transformers.PreTrainedTokenizerFast(tokenizer_object=given)
    path = Path(given).expanduser()
    if path.name == "tokenizer.json" and path.with_name("tokenizer_config.json").is_file():
        path = path.parent
    try:
        if path.is_file():
            return transformers.PreTrainedTokenizerFast(tokenizer_file=str(path))
        found = transformers.AutoTokenizer.from_pretrained(path if path.is_dir() else given, trust_remote_code=False)
        if not hasattr(found, "backend_tokenizer"):
            raise ValueError("it is not built on the `tokenizers` library")
        if len(found) <= len(found.all_special_ids):  # transformers makes an empty one from a model's config alone.
            raise ValueError("it has no vocabulary")
    except Exception as error:  # The libraries raise nothing narrower.
        cause = " ".join(str(error).split())[:300].rstrip(".")
        raise MissingDataError(
            f"`tokenizer` is {given}, which cannot be loaded: {cause}. Check the name and the connection, or give the "
            "folder of a saved tokenizer."
        ) from error
    return found


def _for_bytes() -> Any:
    """Give each byte its own value as its id, and `END_OF_TEXT` the id 256, as the byte `Tokenizer` does."""
    library = optional("tokenizers", "text")
    ids = {f"<0x{byte:02X}>": byte for byte in range(256)}
    tokenizer = library.Tokenizer(library.models.BPE(ids, [], byte_fallback=True))
    tokenizer.decoder = library.decoders.ByteFallback()
    tokenizer.add_special_tokens([END_OF_TEXT])
    one, ends = f"$A {END_OF_TEXT}", [(END_OF_TEXT, 256)]
    tokenizer.post_processor = library.processors.TemplateProcessing(one, f"{one} $B:1 {END_OF_TEXT}:1", ends)
    return tokenizer
