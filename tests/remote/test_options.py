"""The options of s3fs, gcsfs and adlfs work, or are refused by name. All go only to loopback."""

import base64
import json
import os
import time
from pathlib import Path
from types import SimpleNamespace

import botocore
import pytest

import datamodules as dm
from datamodules.storage.locations import Locations
from datamodules.storage.remote.obstore_settings import Address, settings_of
from tests.remote.cloud import Cloud

KEY = base64.b64encode(b"made-up").decode()
ACCOUNT = dict.fromkeys(("private_key", "private_key_id", "client_email"), "") | {"disable_oauth": True}
USUAL = {"s3": {"key": "given-id", "secret": "s"}, "gs": {"token": "anon"}, "az": {"account_name": "me"}}


@pytest.fixture(scope="module")
def cloud():
    with Cloud() as running:
        yield running


def heard(cloud, scheme, options):
    assert Locations(options, Path("cache")).path(f"{scheme}://data/file").span().fetch() == b"data"
    return cloud.heard[-1]


class TokenCredential:
    def get_token(self, scope):
        return SimpleNamespace(token=f"for-{scope}", expires_on=time.time() + 3600)


@pytest.mark.parametrize(
    ("scheme", "options", "expected"),
    [
        ("s3", {"requester_pays": True}, "x-amz-request-payer: requester"),
        ("s3", {"s3_additional_kwargs": {"RequestPayer": "requester"}}, "x-amz-request-payer: requester"),
        ("s3", {"key": None, "secret": None, "username": "user-id", "password": "s"}, "Credential=user-id/"),
        ("s3", {"use_ssl": False, "client_kwargs": {"region_name": "eu-west-3", "verify": False}}, "/eu-west-3/s3/"),
        ("s3", {"config_kwargs": {"s3": {"addressing_style": "path"}, "signature_version": "s3v4"}}, "GET /data/file"),
        ("s3", {"config_kwargs": {"user_agent": "mine", "read_timeout": 60, "connect_timeout": 2.5}}, "agent: mine"),
        ("gs", {"project": "mine"}, "GET /data/file"),
        ("gs", {"project": "mine", "requester_pays": True}, "x-goog-user-project: mine"),
        ("gs", {"project": "mine", "requester_pays": "theirs"}, "x-goog-user-project: theirs"),
        ("gs", {"token": "ya29.made-up"}, "Bearer ya29.made-up"),
        ("gs", {"token": ACCOUNT}, "GET /data/file"),
        ("gs", {"token": Path("account.json")}, "GET /data/file"),
        ("az", {"credential": KEY}, "SharedKey me:"),
        ("az", {"credential": "?sv=1&sig=given"}, "sig=given"),
        ("az", {"credential": SimpleNamespace(signature="sv=1&sig=held")}, "sig=held"),
        ("az", {"credential": {"account_name": "me", "account_key": KEY}}, "SharedKey me:"),
        ("az", {"credential": TokenCredential()}, "Bearer for-https://storage.azure.com/.default"),
    ],
)
def test_an_option_takes_effect(scheme, options, expected, cloud):
    Path("account.json").write_text(json.dumps(ACCOUNT))
    assert expected in heard(cloud, scheme, USUAL[scheme] | {"endpoint_url": cloud.url} | options)


def test_an_azure_application_fetches_its_token(cloud, monkeypatch):
    token = 200, {}, b'{"access_token": "fetched", "expires_in": 3600}'
    monkeypatch.setattr(cloud, "overrule", lambda request: request.path.startswith("/tenant/") and token)
    options = {"tenant_id": "tenant", "client_id": "c", "client_secret": "s", "authority_host": cloud.url}
    assert "Bearer fetched" in heard(cloud, "az", USUAL["az"] | options | {"endpoint": cloud.url})


@pytest.mark.parametrize(
    ("part", "expected"),
    [(f"AccountName=me;AccountKey={KEY}", "SharedKey me:"), ("SharedAccessSignature=sv=1&sig=given", "sig=given")],
)
def test_a_connection_string_is_an_option_or_a_variable(part, expected, cloud):
    text = f"DefaultEndpointsProtocol=http;{part};BlobEndpoint={cloud.url};"
    assert expected in heard(cloud, "az", {"connection_string": text})
    os.environ["AZURE_STORAGE_CONNECTION_STRING"] = text
    assert expected in heard(cloud, "az", {})


def test_googles_emulator_is_found_by_its_variable(cloud):
    os.environ["STORAGE_EMULATOR_HOST"] = cloud.url.removeprefix("http://")
    assert "authorization" not in heard(cloud, "gs", {})


@pytest.mark.parametrize(
    ("scheme", "options", "expected"),
    [
        ("s3", {"config_kwargs": {"signature_version": botocore.UNSIGNED}}, {"skip_signature": True}),
        (
            "s3",
            {
                "anon": True,
                "endpoint_url": "https://s3.invalid",
                "config_kwargs": {"s3": {"addressing_style": "virtual"}},
            },
            {"endpoint": "https://data.s3.invalid", "virtual_hosted_style_request": True},
        ),
        (
            "az",
            {"connection_string": f"AccountName=me;AccountKey={KEY};EndpointSuffix=core.invalid"},
            {"endpoint": "https://me.blob.core.invalid", "account_key": KEY},
        ),
        ("az", {"account_host": "me.invalid", "anon": True}, {"endpoint": "https://me.invalid"}),
    ],
)
def test_addresses_that_no_mock_can_have(scheme, options, expected):
    assert settings_of(Address(scheme, "", "data", "", options)).config.items() >= expected.items()


@pytest.mark.parametrize(
    ("scheme", "options", "name"),
    [
        ("s3", {"default_block_size": 5}, "default_block_size"),
        ("s3", {"version_aware": True}, "version_aware"),
        ("s3", {"session": object()}, "session"),
        ("s3", {"config_kwargs": {"retries": {"max_attempts": 3}}}, "retries"),
        ("s3", {"config_kwargs": {"signature_version": "s3"}}, "signature_version"),
        ("s3", {"s3_additional_kwargs": {"ACL": "private"}}, "ACL"),
        ("s3", {"client_kwargs": {"aws_access_key_id": "another"}}, "aws_access_key_id"),
        ("s3", {"project": "mine"}, "project"),
        ("gs", {"profile": "work"}, "profile"),
        ("gs", {"token": "browser"}, "token"),
        ("gs", {"token": "keys/absent.json"}, "token"),
        ("gs", {"token": {"refresh_token": "made-up"}}, "token"),
        ("gs", {"requester_pays": True}, "requester_pays"),
        ("az", {"credential": object()}, "credential"),
        ("az", {"anon": True, "location_mode": "secondary"}, "location_mode"),
        ("az", {"connection_string": "made-up"}, "connection_string"),
        ("az", {"connection_string": f"AccountName=other;AccountKey={KEY}"}, "connection_string"),
    ],
)
def test_any_other_is_refused_by_name(scheme, options, name, cloud):
    cloud.heard.clear()
    with pytest.raises(dm.OptionError, match=f"`{name}`") as raised:
        heard(cloud, scheme, USUAL[scheme] | {"endpoint_url": cloud.url} | options)
    assert "made-up" not in str(raised.value)
    assert not cloud.heard
