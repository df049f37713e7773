"""Make single requests to S3, Google Cloud Storage or Azure, through obstore, from any process."""

import hashlib
import os
import re
from typing import Any

from datamodules.storage.remote.obstore_requests import TOO_MANY_FILES, About, OtherRegion, answer, disconnect
from datamodules.storage.remote.obstore_settings import Address
from datamodules.storage.remote.relay import relayed

__all__ = ["SCHEMES", "TOO_MANY_FILES", "About", "ObstoreClient"]

SCHEMES = "s3", "s3a", "gs", "gcs", "az", "abfs", "abfss", "azure"
_VARIABLES = re.compile("AWS_|AZURE_|GOOGLE_|SERVICE_ACCOUNT|STORAGE_EMULATOR_HOST|HOME$|.*_PROXY$")

_used_in: list[int] = []
"""The process in which obstore has started its threads."""
_regions: dict[str, str] = {}
"""Where buckets were found to be."""


class ObstoreClient:
    """A failure is an `OSError`, whose `errno` is the HTTP status, 0 with no answer, -1 for wrong options, or
    `TOO_MANY_FILES`. If credentials could not be had or renewed, its cause starts with "no credentials"."""

    def __init__(self, scheme: str, login: str, host: str, query: str, options: dict[str, Any]) -> None:
        # Clients with the same settings share their connections, or a module for each fold would use up the files.
        self._place = Address(scheme, login, host, query, options)
        environment = sorted(item for item in os.environ.items() if _VARIABLES.match(item[0].upper()))
        self._name = hashlib.sha256(repr((self._place, environment)).encode()).hexdigest()

    def __del__(self) -> None:
        disconnect(self._name)

    def about(self, key: str) -> About:
        """Ask for an object's size and version."""
        return self._call("about", key)

    def read(self, key: str, span: tuple[int, int] | None) -> tuple[bytes | memoryview, About]:
        """Return a range of an object, or all of it."""
        return self._call("read", key, span)

    def children(self, key: str) -> tuple[list[str], list[tuple[str, About]]]:
        """Return the keys of the folders and of the objects in a folder."""
        return self._call("children", key)

    def page(self, key: str, after: str | None) -> tuple[list[tuple[str, About]], bool]:
        """Return the next objects at any depth in a folder, and whether more may follow."""
        return self._call("page", key, after)

    def _call(self, *request: Any) -> Any:
        if not _used_in:
            _used_in.append(os.getpid())
        ask = answer if _used_in[0] == os.getpid() else relayed
        try:
            return ask(self._name, self._place, _regions.get(self._name), *request)
        except OtherRegion as moved:
            _regions[self._name] = moved.filename
        return ask(self._name, self._place, _regions[self._name], *request)
