"""Errors that a user can put right, which the command line prints without a traceback."""


class DataModuleError(Exception):
    """The base of every error whose message names a cause and a way out."""


class OptionError(DataModuleError, ValueError):
    """An option has a wrong value, or cannot apply."""


class DataError(DataModuleError, ValueError):
    """The data is damaged, or does not fit the options or the checkpoint."""


class RefusalError(DataError, OptionError):
    """The data would give a wrong result with these options. A run with `rules_version` 1 only gets a warning."""


class StoreError(DataError):
    """A server would not give an object, or the object changed while it was in use."""


class OutOfMemoryError(DataError):
    """Reading needs more memory than there is. That says nothing about the data, so no result may depend on it."""

    @classmethod
    def of(cls, what: object) -> "OutOfMemoryError":
        """Name what was being read."""
        return cls(f"Cannot read {what}: it asks for more memory than there is. Give the process more, or split it.")


class MissingDataError(DataModuleError, FileNotFoundError):
    """Files are absent and could not be fetched."""


class MissingExtraError(DataModuleError, ImportError):
    """An optional dependency is not installed."""
