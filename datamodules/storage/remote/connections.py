"""Make single HTTP requests over connections that are kept open.

This is on `http.client`. urllib3 would respell a URL's escapes, which can break a signature, and log its query.
"""

import base64
import os
import socket
import ssl
import time
import weakref
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cached_property
from http.client import HTTPConnection, HTTPException, HTTPResponse
from typing import Any
from urllib import request
from urllib.parse import SplitResult, unquote, urlsplit

from requests import certs, utils
from urllib3.util.ssltransport import SSLTransport

from datamodules.errors import OptionError
from datamodules.storage.reads import IN_FLIGHT
from datamodules.storage.remote.patience import seconds_of

_SILENCE, _CONNECTING, _IDLE = 30.0, 10.0, 10.0
_DRAINED = 1 << 16
"""Bytes. The rest of an answer up to this size is read, so that its connection can be used again."""
_SETTINGS = (
    *("timeout", "read_timeout", "connect_timeout", "allow_http", "allow_invalid_certificates", "root_certificate"),
    *("proxy_url", "proxy_excludes", "proxy_ca_certificate", "default_headers", "user_agent"),
)
_ONLY_FOR_BUCKETS = "http1_", "http2_", "pool_", "randomize_addresses", "default_content_type"
_VARIABLES = [spell(f"{kind}_proxy") for kind in ("http", "https", "all", "no") for spell in (str.lower, str.upper)]

_shared: weakref.WeakValueDictionary[str, "Connections"] = weakref.WeakValueDictionary()


def connections_for(settings: Mapping[str, Any]) -> "Connections":
    """Return those for these `client_options`. All URLs share them, whatever their logins and signatures."""
    name = repr((settings, [os.environ.get(variable) for variable in _VARIABLES]))
    return _shared.get(name) or _shared.setdefault(name, Connections(settings))


def basic_login(login: str) -> str:
    """Return the header's value for a URL's `name:password`."""
    return f"Basic {base64.b64encode(unquote(login).encode()).decode()}"


class Connections:
    """The idle connections to each server. A request fails on silence, however long it takes in all."""

    def __init__(self, given: Mapping[str, Any]) -> None:
        self._idle: dict[tuple[int, str, str], deque[tuple[float, HTTPConnection]]] = {}
        self._proxies: dict[tuple[str, str], SplitResult | None] = {}
        self._settings = settings = {name.lower(): value for name, value in given.items()}
        if unknown := [name for name in settings if name not in _SETTINGS and not name.startswith(_ONLY_FOR_BUCKETS)]:
            raise OptionError(f"`{unknown[0]}` is not among the `client_options` in `storage_options`.")
        silence = seconds_of(settings.get("timeout"), "timeout", _SILENCE)
        self._silence = seconds_of(settings.get("read_timeout"), "read_timeout", silence)
        self._connecting = seconds_of(settings.get("connect_timeout"), "connect_timeout", min(silence, _CONNECTING))

    def __del__(self) -> None:
        for idle in self._idle.values():
            for _, connection in idle:
                connection.close()

    @contextmanager
    def request(self, method: str, url: SplitResult, headers: dict[str, str]) -> Iterator[HTTPResponse]:
        """Yield the answer, before its body is read. The path and the query are sent as they are spelled."""
        target, headers = (url.path or "/") + (url.query and f"?{url.query}"), {"Host": _host(url), **headers}
        if url.scheme == "http" and (proxy := self._proxy(url)):
            target, headers = f"http://{_host(url)}{target}", headers | _login_of(proxy)
        idle = self._idle.setdefault((os.getpid(), url.scheme, url.netloc), deque())
        connection = response = None
        try:
            if connection := _take(idle):
                with suppress(ConnectionError, ssl.SSLError, HTTPException):  # The server may have closed it meanwhile.
                    connection.request(method, target, headers=headers)
                    response = connection.getresponse()
            if not (connection and response):
                if connection:
                    connection.close()
                connection = self._connect(url)
                connection.request(method, target, headers=headers)
                response = connection.getresponse()
            yield response
            if not response.isclosed() and response.length is not None and response.length <= _DRAINED:
                with suppress(OSError, HTTPException):
                    response.read()
            if response.isclosed() and connection.sock and not response.length and len(idle) < IN_FLIGHT:
                idle.append((time.monotonic(), connection))
                connection = None
        finally:
            for opened in response, connection:
                if opened:
                    opened.close()

    def _connect(self, url: SplitResult) -> HTTPConnection:
        for idle in list(self._idle.values()):
            _close_old(idle)
        if url.scheme == "http" and str(self._settings.get("allow_http")).lower() == "false":
            raise ValueError("`allow_http` is false")
        first = (proxy := self._proxy(url)) or url
        link: Any = socket.create_connection((first.hostname or "", _port(first)), self._connecting)
        try:
            link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
            link.settimeout(self._silence)
            if first.scheme == "https":
                link = self._tls.wrap_socket(link, server_hostname=first.hostname)
            if proxy and url.scheme == "https":
                _tunnel(link, url, proxy)
                if proxy.scheme == "https":
                    link = SSLTransport(link, self._tls, url.hostname)
                else:
                    link = self._tls.wrap_socket(link, server_hostname=url.hostname)
        except BaseException:
            link.close()
            raise
        connection = HTTPConnection("")
        connection.sock, connection.auto_open = link, False
        return connection

    def _proxy(self, url: SplitResult) -> SplitResult | None:
        if (server := (url.scheme, url.netloc)) not in self._proxies:
            address, given = f"{url.scheme}://{url.netloc}", self._settings.get("proxy_url")
            if not given:
                given = utils.select_proxy(address, utils.get_environ_proxies(address))
            elif request.proxy_bypass_environment(url.netloc, {"no": self._settings.get("proxy_excludes", "")}):  # type: ignore[attr-defined]
                given = None
            proxy = urlsplit(given if "://" in given else f"http://{given}") if given else None
            if proxy and proxy.scheme not in ("http", "https"):
                raise ValueError(f"the proxy is of the kind {proxy.scheme}, and only http and https can be used")
            self._proxies[server] = proxy
        return self._proxies[server]

    @cached_property
    def _tls(self) -> ssl.SSLContext:
        """It trusts the system's authorities and those of requests, since on macOS Python may find none."""
        context = ssl.create_default_context()
        with suppress(OSError):
            context.load_verify_locations(os.environ.get("REQUESTS_CA_BUNDLE") or certs.where())
        for text in filter(None, map(self._settings.get, ("root_certificate", "proxy_ca_certificate"))):
            try:
                context.load_verify_locations(cadata=text.decode() if isinstance(text, bytes) else text)
            except ssl.SSLError:
                raise ValueError("a certificate in `client_options` is not the text of a PEM file") from None
        if str(self._settings.get("allow_invalid_certificates")).lower() == "true":
            context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        return context


def _take(idle: deque[tuple[float, HTTPConnection]]) -> HTTPConnection | None:
    _close_old(idle)
    try:
        return idle.pop()[1]
    except IndexError:
        return None


def _close_old(idle: deque[tuple[float, HTTPConnection]]) -> None:
    """A router may have forgotten them, and a request would then meet silence."""
    with suppress(IndexError):
        while idle[0][0] < time.monotonic() - _IDLE:
            idle.popleft()[1].close()


def _tunnel(link: socket.socket, url: SplitResult, proxy: SplitResult) -> None:
    place = _host(url) if url.port else f"{_host(url)}:{_port(url)}"
    lines = [f"CONNECT {place} HTTP/1.1", f"Host: {place}", *map(": ".join, _login_of(proxy).items()), "", ""]
    link.sendall("\r\n".join(lines).encode())
    with HTTPResponse(link, method="CONNECT") as answer:
        answer.begin()
    if answer.status != 200:
        raise ConnectionError(f"the proxy answers {answer.status} {answer.reason}")


def _host(url: SplitResult) -> str:
    return url.netloc if url.netloc.isascii() else url.netloc.encode("idna").decode()


def _port(url: SplitResult) -> int:
    return url.port or (443 if url.scheme == "https" else 80)


def _login_of(proxy: SplitResult) -> dict[str, str]:
    return {"Proxy-Authorization": basic_login(login)} if (login := proxy.netloc.rpartition("@")[0]) else {}
