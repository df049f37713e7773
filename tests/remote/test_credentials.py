"""Credentials that are given are never mixed with the environment's. All are made up, and go only to loopback."""

import base64
import json
import os
import subprocess
from pathlib import Path

import pytest

import datamodules as dm
from datamodules.storage.locations import Locations
from datamodules.storage.transfer import fetch
from tests.remote.servers import WebServer


class Listening(WebServer):
    """Keeps each request as text. It serves one file under any name, or redirects."""

    def __init__(self):
        super().__init__(None)
        self.heard, self.redirect = [], None

    def answer(self, request):
        self.heard.append(f"{request.path}\n{request.headers}")
        if self.redirect:
            return 307, {"Location": self.redirect + request.path, "Content-Length": 0}, b""
        return 200, {"Content-Length": 4, "ETag": '"1"', "Last-Modified": "Mon, 01 Jan 2024 00:00:00 GMT"}, b"data"


@pytest.fixture
def server():
    with Listening() as running:
        yield running


@pytest.fixture
def other():
    with Listening() as running:
        yield running


@pytest.fixture(autouse=True)
def ambient(monkeypatch, other):
    """Each store has static credentials here, so that no client would look for a metadata service."""
    variables = {
        "AWS_ACCESS_KEY_ID": "ambient-id",
        "AWS_SECRET_ACCESS_KEY": "ambient-secret",
        "AWS_SESSION_TOKEN": "ambient-token",
        "AWS_REGION": "region-of-the-environment",
        "AWS_METADATA_ENDPOINT": other.url,
        "AZURE_STORAGE_ACCOUNT_NAME": "account",
        "AZURE_STORAGE_TOKEN": "ambient-token",
        "AZURE_MSI_ENDPOINT": other.url,
        "GOOGLE_SERVICE_ACCOUNT_KEY": google_account(other),
    }
    for name, value in variables.items():
        monkeypatch.setenv(name, value)


def google_account(server):
    """With `disable_oauth`, the account is known by the server that it names, and no token is fetched."""
    blank = dict.fromkeys(("private_key", "private_key_id", "client_email"), "")
    return json.dumps(blank | {"gcs_base_url": server.url, "disable_oauth": True})


def heard_by(server, url, options):
    assert Locations(options, Path("cache")).path(url).span().fetch() == b"data"
    return server.heard[-1]


KEYS = {"key": "given-id", "secret": "given-secret"}


@pytest.mark.parametrize(
    ("login", "options", "expected"),
    [
        ("", KEYS, "Credential=given-id/"),
        ("", KEYS | {"token": "given-token"}, "x-amz-security-token: given-token"),
        ("", {"AWS_ACCESS_KEY_ID": "given-id", "aws_secret_access_key": "s"}, "Credential=given-id/"),
        ("", {"client_kwargs": {"aws_access_key_id": "given-id", "aws_secret_access_key": "s"}}, "given-id/"),
        ("", {"config": {"access_key_id": "given-id", "secret_access_key": "s"}}, "given-id/"),
        ("given-id:with/slash@", {}, "Credential=given-id/"),
        ("", KEYS | {"anon": False}, "/region-of-the-environment/s3/"),
        ("", {"anon": True}, "/bucket/file"),
    ],
)
def test_s3_gets_only_what_was_given(server, login, options, expected):
    assert expected in heard_by(server, f"s3://{login}bucket/file", options | {"endpoint_url": server.url})
    assert "ambient" not in "".join(server.heard)


@pytest.mark.parametrize("options", [{}, {"anon": False}, {"key": None}, {"sse_kms_key_id": "name"}])
def test_with_none_given_the_environments_are_used_also_after_others(server, options):
    heard_by(server, "s3://bucket/file", KEYS | {"endpoint_url": server.url})
    heard = heard_by(server, "s3://bucket/file", options | {"endpoint_url": server.url})
    assert "Credential=ambient-id/" in heard
    assert "x-amz-security-token: ambient-token" in heard
    assert os.environ["AWS_SESSION_TOKEN"] == "ambient-token"
    assert "AWS_SESSION_TOKEN=ambient-token" in subprocess.check_output(["env"], text=True)


@pytest.mark.parametrize("name", ["key", "secret", "token"])
def test_half_of_a_credential_is_not_completed_from_the_environment(server, name):
    with pytest.raises(dm.OptionError, match="give both `key` and `secret`"):
        heard_by(server, "s3://bucket/file", {name: "given", "endpoint_url": server.url})
    assert not server.heard


def test_the_environment_neither_reroutes_nor_unsigns_nor_adds_to_a_request(server, other, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL_S3", other.url)
    monkeypatch.setenv("AWS_SKIP_SIGNATURE", "true")
    monkeypatch.setenv("AWS_SERVER_SIDE_ENCRYPTION", "sse-c")
    monkeypatch.setenv("AWS_SSE_CUSTOMER_KEY_BASE64", base64.b64encode(b"k" * 32).decode())
    heard = heard_by(server, "s3://bucket/file", KEYS | {"endpoint_url": server.url})
    assert "Credential=given-id/" in heard
    assert "encryption" not in heard
    assert not other.heard


@pytest.mark.parametrize(
    ("query", "options", "expected"),
    [
        ("", {"account_key": base64.b64encode(b"given").decode()}, "SharedKey account:"),
        ("", {"sas_token": "sig=given"}, "?sig=given"),
        ("?sig=given", {}, "?sig=given"),
        ("", {"anon": True}, "/container/file"),
    ],
)
def test_azure_gets_only_what_was_given(server, query, options, expected):
    assert expected in heard_by(server, f"az://container/file{query}", options | {"endpoint": server.url})
    assert "ambient" not in "".join(server.heard)


def test_google_gets_only_the_account_that_was_given(server, other):
    Path("account.json").write_text(google_account(server))
    assert heard_by(server, "gs://bucket/file", {"service_account": "account.json"}).startswith("/bucket/file")
    assert not other.heard


@pytest.mark.parametrize(
    "url", ["s3://bucket/file?X-Amz-Signature=given", "gs://bucket/file?sig=given", "az://me:given@container/file"]
)
def test_a_secret_that_the_store_would_drop_is_refused(server, url):
    with pytest.raises(dm.OptionError, match="cannot hold a") as raised:
        heard_by(server, url, {"endpoint": server.url})
    assert "given" not in str(raised.value)
    assert not server.heard


@pytest.mark.parametrize(("login", "options"), [("me:given@", {}), ("", {"headers": {"Authorization": "Bearer a"}})])
def test_a_web_login_does_not_follow_a_redirect_to_another_server(server, other, login, options):
    server.redirect = other.url
    assert "authorization" in heard_by(server, f"{server.url.replace('//', f'//{login}')}/file", options).lower()
    assert other.heard
    assert "authorization" not in "".join(other.heard).lower()


@pytest.mark.parametrize(
    ("options", "expected"),
    [({}, ["Bearer hf_ambient"]), ({"token": "hf_given"}, ["Bearer hf_given"]), ({"anon": True}, [None])],
)
def test_the_hub_gets_the_environments_token_only_if_nothing_is_given(server, options, expected, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "hf_ambient")
    monkeypatch.setattr("huggingface_hub.constants.ENDPOINT", server.url)
    for name, value in {"OFFLINE": False, "DISABLE_IMPLICIT_TOKEN": False, "DISABLE_TELEMETRY": True}.items():
        monkeypatch.setattr(f"huggingface_hub.constants.HF_HUB_{name}", value)
    sent = set()
    server.answer = lambda request: sent.add(request.headers["Authorization"]) or (403, {"Content-Length": 0}, b"")
    with pytest.raises(dm.StoreError, match="access is denied"):
        Locations(options | {"endpoint": server.url}, Path("cache")).path("hf://datasets/me/mine/file").stat()
    assert list(sent) == expected


@pytest.mark.parametrize(("login", "expected"), [("me:given@", b"me:given"), ("", b"me:ambient")])
def test_a_download_takes_netrc_only_if_its_url_has_no_login(server, login, expected, monkeypatch):
    Path("netrc").write_text("machine 127.0.0.1 login me password ambient")
    monkeypatch.setenv("NETRC", "netrc")
    redirect = 307, {"Location": "/moved", "Content-Length": 0}, b""
    answer = server.answer
    server.answer = lambda request: [answer(request), redirect][request.path == "/file"]
    fetch(f"{server.url.replace('//', f'//{login}')}/file", Path("part"), checked_later=False)
    assert [f"Basic {base64.b64encode(expected).decode()}\n" in heard for heard in server.heard] == [True, True]


def test_a_refused_login_is_named_as_the_cause(server):
    server.answer = lambda request: (401, {"Content-Length": 0}, b"")
    with pytest.raises(dm.StoreError, match=r"401.* the login in the URL") as caught:
        Locations(None, Path("cache")).path(f"{server.url.replace('//', '//me:wrong@')}/file").stat()
    assert "wrong" not in str(caught.value)
