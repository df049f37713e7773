"""Make single HTTP requests through urllib3, with obstore's `client_options`."""

import base64
import os
import ssl
import time
import weakref
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cached_property
from http.client import HTTPException
from typing import Any
from urllib.parse import SplitResult, unquote, urlsplit

import urllib3
from requests import certs, utils

from datamodules.errors import OptionError
from datamodules.storage.reads import IN_FLIGHT
from datamodules.storage.remote.patience import seconds_of

Answer = urllib3.HTTPResponse

_SILENCE, _CONNECTING, _IDLE = 30.0, 10.0, 10.0
_DRAINED = 1 << 16
"""Bytes. The rest of an answer up to this size is read, so that its connection can be used again."""
_SETTINGS = (
    *("timeout", "read_timeout", "connect_timeout", "allow_http", "allow_invalid_certificates", "root_certificate"),
    *("proxy_url", "proxy_excludes", "proxy_ca_certificate", "default_headers", "user_agent"),
)
_ONLY_FOR_BUCKETS = "http1_", "http2_", "pool_", "randomize_addresses", "default_content_type"
_VARIABLES = [spell(f"{kind}_proxy") for kind in ("http", "https", "all", "no") for spell in (str.lower, str.upper)]
_RAW = dict.fromkeys(("retries", "redirect", "assert_same_host", "preload_content", "decode_content"), False)

_target: ContextVar[str] = ContextVar("target")
_shared: weakref.WeakValueDictionary[str, "Connections"] = weakref.WeakValueDictionary()


def connections_for(settings: Mapping[str, Any]) -> "Connections":
    """Return those for these `client_options`. All URLs share them, whatever their logins and signatures."""
    name = repr((settings, [os.environ.get(variable) for variable in _VARIABLES]))
    return _shared.get(name) or _shared.setdefault(name, Connections(settings))


def basic_login(login: str) -> str:
    """Return the header's value for a URL's `name:password`."""
    return f"Basic {base64.b64encode(unquote(login).encode()).decode()}"


class Connections:
    """The open connections to each server. A request fails on silence, however long it takes in all."""

    def __init__(self, given: Mapping[str, Any]) -> None:
        self._settings = settings = {name.lower(): value for name, value in given.items()}
        if unknown := [name for name in settings if name not in _SETTINGS and not name.startswith(_ONLY_FOR_BUCKETS)]:
            raise OptionError(f"`{unknown[0]}` is not among the `client_options` in `storage_options`.")
        silence = seconds_of(settings.get("timeout"), "timeout", _SILENCE)
        self._timeout = urllib3.Timeout(
            connect=seconds_of(settings.get("connect_timeout"), "connect_timeout", min(silence, _CONNECTING)),
            read=seconds_of(settings.get("read_timeout"), "read_timeout", silence),
        )
        self._pools: dict[tuple[int, str], tuple[Any, bool]] = {}
        self._used = time.monotonic()

    @contextmanager
    def request(self, method: str, url: SplitResult, headers: dict[str, str]) -> Iterator[Answer]:
        """Yield the answer, before its body is read. An error is that of the system or of `http.client`."""
        if time.monotonic() > self._used + _IDLE:  # A router may have forgotten them, and would then stay silent.
            self._pools = {}
        self._used, host = time.monotonic(), url.netloc.encode("idna").decode()
        if (name := (os.getpid(), server := f"{url.scheme}://{host}")) not in (pools := self._pools):
            pools.setdefault(name, self._pool(server))
        pool, is_forwarded = pools[name]
        _target.set(server * is_forwarded + (url.path or "/") + (url.query and f"?{url.query}"))
        try:
            answer = pool.urlopen(method, "/", headers={"Host": host, **headers}, **_RAW)
            try:
                yield answer
                if answer.length_remaining is not None and answer.length_remaining <= _DRAINED:
                    answer.drain_conn()
            finally:
                answer.close()
                answer.release_conn()
        except urllib3.exceptions.HTTPError as error:
            raise _cause_of(error) from None

    def _pool(self, server: str) -> tuple[Any, bool]:
        """Also return whether it leads to a proxy that must be told the whole URL."""
        if server.startswith("http:") and self._is_set("allow_http", False):
            raise ValueError("`allow_http` is false")
        if not (proxy := self._settings.get("proxy_url")):
            proxy = utils.select_proxy(server, utils.get_environ_proxies(server))
        elif utils.should_bypass_proxies(server, self._settings.get("proxy_excludes", ",")):
            proxy = None
        proxy = proxy and utils.prepend_scheme_if_needed(proxy, "http")
        options = {"maxsize": 8 * IN_FLIGHT, "timeout": self._timeout}
        if server.startswith("https") or (proxy and proxy.startswith("https")):
            options |= {"ssl_context": self._tls, "cert_reqs": self._tls.verify_mode}
        if proxy:
            login = urlsplit(proxy).netloc.rpartition("@")[0]
            options |= {"proxy_headers": {"Proxy-Authorization": basic_login(login)} if login else {}}
            options |= {"proxy_ssl_context": options.get("ssl_context")}
        manager = urllib3.ProxyManager(proxy, **options) if proxy else urllib3.PoolManager(**options)  # type: ignore[arg-type]
        pool: Any = manager.connection_from_url(server)
        pool.ConnectionCls = type("Connection", (_AsSpelled, pool.ConnectionCls), {})
        return pool, bool(proxy) and server.startswith("http:")

    def _is_set(self, name: str, value: bool) -> bool:
        return str(self._settings.get(name)).lower() == str(value).lower()

    @cached_property
    def _tls(self) -> ssl.SSLContext:
        """It trusts the system's authorities and those of requests, since on macOS Python may find none."""
        context = ssl.create_default_context()
        context.load_verify_locations(os.environ.get("REQUESTS_CA_BUNDLE") or certs.where())
        for text in filter(None, map(self._settings.get, ("root_certificate", "proxy_ca_certificate"))):
            try:
                context.load_verify_locations(cadata=text.decode() if isinstance(text, bytes) else text)
            except ssl.SSLError:
                raise ValueError("a certificate in `client_options` is not the text of a PEM file") from None
        if self._is_set("allow_invalid_certificates", True):
            context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        return context


class _AsSpelled:
    """Keeps the path and the query from urllib3, which would respell their escapes, and log a signature."""

    def putrequest(self, method: str, url: str, *args: Any, **kwargs: Any) -> None:
        super().putrequest(method, _target.get(), *args, **kwargs)  # type: ignore[misc]


def _cause_of(error: BaseException) -> BaseException:
    while isinstance(error, urllib3.exceptions.HTTPError):
        wrapped = (part for part in (error.__cause__, *error.args, error.__context__) if isinstance(part, Exception))
        if not (inner := next(wrapped, None)):
            return error if isinstance(error, ValueError | HTTPException) else ConnectionError(str(error))
        error = inner
    return error
