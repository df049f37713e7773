"""Make single requests to the Hugging Face Hub, within its quotas.

It counts calls of its API, and requests to resolve a file, in windows of five minutes: 500 and 3,000 without a token.
The CDN to which it sends a large file's reader counts none.
"""

import json
import os
import re
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urljoin

from datamodules.errors import OptionError, StoreError
from datamodules.extras import optional
from datamodules.storage.reads import is_wanted
from datamodules.storage.remote.connections import Answer
from datamodules.storage.remote.patience import BusyError
from datamodules.storage.remote.web_client import (
    UnsizedError,
    WebClient,
    blocks_of,
    content_of,
    location_of,
    quota_of,
    range_header,
    require_success,
    without_login,
)

_AT_ONCE = 16
"""More would only use up a quota sooner, and overshoot it further."""


@dataclass
class _Quota:
    left: float = float("inf")
    renewed: float = 0
    under_way: int = 0
    turns: threading.Semaphore = field(default_factory=lambda: threading.Semaphore(_AT_ONCE))
    counting: threading.Lock = field(default_factory=threading.Lock)


class HubClient:
    """Takes paths from the Hub's address, and has the errors of `ObstoreClient`."""

    def __init__(self, options: Mapping[str, Any]) -> None:
        self._library = optional("huggingface_hub.utils", "text")
        self._constants = optional("huggingface_hub.constants", "text")
        if "revision" in options:
            raise OptionError("`revision` is not for `storage_options`. Write hf://datasets/OWNER/NAME@REVISION/PATH.")
        endpoint = options.get("endpoint") or os.environ.get("HF_ENDPOINT") or self._constants.ENDPOINT
        self.endpoint = str(endpoint).rstrip("/")
        self._token = False if options.get("anon") else options.get("token")
        self._hub, self._cdn = WebClient(options), WebClient(options)
        self._cdn.headers = without_login(self._cdn.headers)
        self._quotas: dict[tuple[int, str], _Quota] = {}
        self._links: dict[str, str] = {}
        self._locks: dict[tuple[int, str], threading.Lock] = {}

    def lock(self, name: str) -> threading.Lock:
        """Return this process's lock for something that only one thread should ask for."""
        return self._locks.setdefault((os.getpid(), name), threading.Lock())

    def call(self, path: str, repo: str) -> tuple[Any, str]:
        """Return an answer of the API, and the path of its next page, if any."""
        with self._opened("api", "GET", path, repo) as answer:
            require_success(answer)
            body, links = b"".join(blocks_of(answer)), answer.headers.get("Link", "")
        try:
            found = json.loads(body)
        except ValueError:
            raise OSError(-1, f"{self.endpoint} does not answer as the Hub does") from None
        # Only the query is taken, since a mirror may name the Hub itself, and the token must stay here.
        more = re.search(r'<[^>?]*(\?[^>]*)>;\s*rel="?next', links)
        return found, urljoin(path, more[1]) if more else ""

    def link(self, path: str, repo: str) -> str:
        """Return a file's address on the CDN, or nothing if the Hub serves it itself. It is asked for once."""
        with self.lock(path):
            if (known := self._links.get(path)) is not None:
                return known
            # Asked for with a range, the link may be signed for that range alone.
            with self._opened("resolvers", "HEAD", path, repo) as answer:
                if not (link := location_of(answer)):
                    require_success(answer)
            self._links[path] = link
        return link

    def read(self, path: str, repo: str, span: tuple[int, int] | None, *, may_renew: bool = True) -> tuple[bytes, int]:
        """Return a range of a file, or all of it, and the file's size."""
        try:
            if not (link := self.link(path, repo) if span else ""):
                with self._opened("resolvers", "GET", path, repo, range_header(span)) as answer:
                    if not (link := location_of(answer)):
                        content, about = content_of(answer, span)
                        return content, about[0]
            try:
                content, about = self._cdn.read(link, span)
            except OSError as error:
                if error.errno not in (400, 401, 403, 404):
                    raise
                if self._links.get(path) == link:
                    self._links.pop(path, None)
                if may_renew:  # A link expires.
                    return self.read(path, repo, span, may_renew=False)
                raise OSError(0, f"the Hub's CDN refuses its own link with {error.strerror}") from None
        except UnsizedError:
            raise OSError(-1, f"{self.endpoint} sends it compressed, which the Hub does not") from None
        return content, about[0]

    @contextmanager
    def _opened(
        self, kind: str, method: str, path: str, repo: str, headers: Mapping[str, str] | None = None
    ) -> Iterator[Answer]:
        """Ask the Hub, unless that would pass the quota. Its answers say what is left, of all ranks' share."""
        if self._constants.HF_HUB_OFFLINE:
            raise OptionError(f"Cannot read {repo}, since HF_HUB_OFFLINE is set. Unset it, or give a local copy.")
        token = self._found_token()
        sent = {**({"Authorization": f"Bearer {token}"} if token else {}), **(headers or {})}
        quota = self._quotas.setdefault((os.getpid(), kind), _Quota())
        with quota.turns, _counted(quota), self._hub.opened(method, self.endpoint + path, sent, leaves=False) as answer:
            if found := quota_of(answer.headers):
                with quota.counting:
                    # The other requests may not be counted yet, and an answer may overtake an earlier one.
                    left, renewed = found[0] - (quota.under_way - 1), time.monotonic() + found[1] + 1
                    quota.left = min(left, quota.left) if renewed < quota.renewed + 1 else left
                    quota.renewed = renewed
            _require_access(answer, repo, bool(token))
            yield answer

    def _found_token(self) -> str | None:
        """It is looked for each time, since the library renews one that came from a login in the browser."""
        try:
            return self._library.get_token_to_send(self._token)
        except OSError as error:
            raise OSError(0, f"no credentials were found: {str(error).partition('.')[0]}") from None


@contextmanager
def _counted(quota: _Quota) -> Iterator[None]:
    if not is_wanted():
        raise OSError(0, "it is no longer wanted")
    with quota.counting:
        if quota.left <= 0 < (seconds := quota.renewed - time.monotonic()):
            raise BusyError(429, "its quota of requests is used up", seconds)
        quota.left, quota.under_way = quota.left - 1, quota.under_way + 1
    try:
        yield
    finally:
        with quota.counting:
            quota.under_way -= 1


def _require_access(answer: Answer, repo: str, has_token: bool) -> None:
    """The Hub answers alike for a repository that is private and for one that does not exist."""
    code = answer.headers.get("X-Error-Code", "")
    if code == "RevisionNotFound":
        raise StoreError(f"Cannot read {repo}: it has no such branch, tag or commit. A slash in one is written %2F.")
    if "Retry-After" in answer.headers or (answer.status not in (401, 403) and code != "RepoNotFound"):
        return
    causes = {"GatedRepo": "It is gated: accept its terms on its page", "DisabledRepo": "It has been disabled"}
    cause = causes.get(code, "It is private, or there is none of that name")
    advice = "Check that the token is valid, and may read it" if has_token else "No token was sent"
    raise StoreError(
        f"Cannot read {repo}: access is denied ({answer.status} {answer.reason}). {cause}. {advice}. A token comes "
        "from `token` in `storage_options`, from HF_TOKEN, or from `hf auth login`."
    )
