"""Go on with a checkpoint's special tokens, where the tokenizer now declares others."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from datamodules.core.trained import Trained
from datamodules.errors import RefusalError
from datamodules.text.library import Library


@dataclass(frozen=True)
class KeptTokens:
    """Compares a checkpoint's special tokens with the tokenizer's own."""

    library: Library
    """The corpora, read with the tokenizer's own."""
    train_paths: Sequence[Path]

    def of(self, trained: Trained) -> dict[str, str] | None:
        """Return the checkpoint's declared tokens, or None if the tokenizer's own serve as well.

        A run that lists none found them by their usual spellings.
        """
        try:
            return self._of(trained)
        except RefusalError:  # An old run has the data opened again, and any other meets this when it reads the data.
            return None

    def _of(self, trained: Trained) -> dict[str, str] | None:
        library, saved, declared = self.library, trained.get("fingerprint"), trained.get("declared_tokens") or {}
        if saved is None or library.tokenizer_name is None or not (tokenizer := library.tokenizer):
            return None
        if not self.changed(declared) or any(tokenizer.find(token) is None for token in declared.values()):
            return None
        may_open = not trained.only_evaluates or all(map(library.is_open, self.train_paths))
        if may_open and not library.by_sentence and any(library.corpus(path).texts for path in self.train_paths):
            # Tokenised text has the end token in it, so the same digest shows that the run was given this one.
            return None if saved["data"].get("corpora") == library.digest(self.train_paths) else dict(declared)
        return dict(declared)

    def changed(self, declared: dict[str, str]) -> list[str]:
        """Name the tokens in use that are not the tokenizer's own."""
        names = {name for name, _ in declared.items() ^ self.library.declared_tokens.items()}
        if self.library.given_eod is not None or self.library.by_sentence:
            names.discard("eos_token")
        return sorted(names)

    def option_for(self, declared: dict[str, str] | None) -> str | None:
        """Name the option that gives these tokens, if one does."""
        if declared is None or self.changed(declared) != ["eos_token"] or not (tokenizer := self.library.tokenizer):
            return None
        end = tokenizer.find(declared["eos_token"]) if "eos_token" in declared else tokenizer.eod_token
        return None if end is None else f"`eod_token={end}`"
