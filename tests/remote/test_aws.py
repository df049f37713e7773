"""Profiles, roles, SSO and regions, as in AWS's own tools. All keys are made up, and go only to loopback."""

import hashlib
import json
import os
import re
import sys
from pathlib import Path

import pytest

import datamodules as dm
from datamodules.storage.locations import Locations
from tests.remote.cloud import Cloud, refusal
from tests.support.capped import capped

KEYS = "aws_access_key_id = {}\naws_secret_access_key = made-up\n"
ROLE = "role_arn = arn:aws:iam::123456789012:role/reader\n"
SSO = "sso_account_id = 123456789012\nsso_role_name = reader\n"
SESSION = "sso_start_url = https://example.invalid/start\nsso_region = us-east-1\n"
PROFILES = f"""
[default]
region = eu-north-1
[profile assumed]
{ROLE}source_profile = work
[profile web]
{ROLE}web_identity_token_file = web-token
[profile program]
credential_process = cat program.json
[profile sso]
{SSO}sso_session = office
[sso-session office]
{SESSION}
[profile older-sso]
{SSO}{SESSION}
[profile mfa]
{ROLE}source_profile = work
mfa_serial = arn:aws:iam::123456789012:mfa/me
"""


@pytest.fixture
def cloud(monkeypatch, tmp_path):
    Path("config").write_text(PROFILES)
    Path("credentials").write_text(f"[default]\n{KEYS.format('default-id')}[work]\n{KEYS.format('work-id')}")
    Path("web-token").write_text("made-up")
    Path("program.json").write_text(json.dumps({"Version": 1, "AccessKeyId": "program-id", "SecretAccessKey": "s"}))
    log_in("2999")
    for owner in "credentials.SSOProvider", "tokens.SSOTokenProvider":
        monkeypatch.setattr(f"botocore.{owner}._SSO_TOKEN_CACHE_DIR", str(tmp_path))
    with Cloud() as running:
        files = {
            "AWS_CONFIG_FILE": str(tmp_path / "config"),
            "AWS_SHARED_CREDENTIALS_FILE": str(tmp_path / "credentials"),
        }
        os.environ.update(files, HOME=str(tmp_path), AWS_ENDPOINT_URL=running.url, AWS_MAX_ATTEMPTS="1")
        yield running


def log_in(year):
    for name in b"office", b"https://example.invalid/start":
        token = {"accessToken": "made-up", "expiresAt": f"{year}-01-01T00:00:00Z"}
        Path(f"{hashlib.sha1(name).hexdigest()}.json").write_text(json.dumps(token))


def opened(**options):
    file = Locations(options, Path("cache")).path("s3://data/file")
    assert file.span().fetch() == b"data"
    return file


@pytest.mark.parametrize(
    ("variables", "options", "expected"),
    [
        ({}, {}, "default-id/.*/eu-north-1/"),
        ({"AWS_REGION": "us-west-2"}, {}, "default-id/.*/us-west-2/"),
        ({"AWS_PROFILE": "work"}, {}, "work-id/.*/us-east-1/"),
        ({"AWS_PROFILE": "work", "AWS_ACCESS_KEY_ID": "env-id", "AWS_SECRET_ACCESS_KEY": "s"}, {}, "env-id"),
        ({"AWS_ACCESS_KEY_ID": "env-id", "AWS_SECRET_ACCESS_KEY": "s"}, {}, "env-id/.*/eu-north-1/"),
        ({"AWS_ACCESS_KEY_ID": "env-id", "AWS_SECRET_ACCESS_KEY": "s"}, {"profile": "work"}, "work-id"),
        ({"AWS_PROFILE": "none"}, {"key": "given-id", "secret": "s"}, "given-id"),
        *(({}, {"profile": name}, "issued-1/") for name in ("assumed", "web", "sso", "older-sso")),
        ({"AWS_WEB_IDENTITY_TOKEN_FILE": "web-token", "AWS_ROLE_ARN": ROLE[11:-1]}, {}, "issued-1/"),
        ({}, {"profile": "program"}, "program-id"),
    ],
)
def test_who_asks(variables, options, expected, cloud):
    os.environ.update(variables)
    opened(**options)
    assert re.search(f"Credential={expected}", cloud.heard[-1])


@pytest.mark.parametrize("lines", ["endpoint_url = {}", "services = mine\n[services mine]\ns3 =\n  endpoint_url = {}"])
def test_an_endpoint_comes_from_the_options_then_the_environment_then_the_profile(lines, cloud):
    with Cloud() as other:
        Path("config").write_text(f"[default]\n{lines.format(other.url)}\n")
        opened()
        assert not other.heard
        del os.environ["AWS_ENDPOINT_URL"]
        opened()
        assert len(other.heard) == 2
        os.environ.update(dict.fromkeys(("AWS_ENDPOINT", "AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3"), other.url))
        os.environ.update(AWS_VIRTUAL_HOSTED_STYLE_REQUEST="true", AWS_S3_EXPRESS="true")
        opened(client_kwargs={"endpoint_url": cloud.url})
        assert len(other.heard) == 2


@pytest.mark.parametrize("profile", ["assumed", "sso"])
def test_keys_are_renewed_before_they_expire_and_a_failed_renewal_is_tried_again(profile, cloud, monkeypatch):
    monkeypatch.setattr("datamodules.storage.remote.aws_login._SECONDS_BETWEEN_LOGINS", 0)
    cloud.lifetime = 30
    file, failures = opened(profile=profile), [refusal(403, "AccessDenied"), refusal(500, "InternalFailure")]
    renewed, cloud.lifetime = f"Credential=issued-{cloud.issued + 1}/", 3600

    def overrule(request):
        if "/data/" in request.path:
            return renewed not in request.headers["Authorization"] and refusal(400, "ExpiredToken")
        return failures and failures.pop()

    cloud.overrule = overrule
    assert [file.span().fetch() for _ in range(3)] == [b"data"] * 3
    assert not failures


def test_a_forked_process_renews_its_own(cloud):
    file = opened(profile="assumed")
    assert capped(file.span().fetch, megabytes=4096) == b"data"
    assert "Credential=issued-2/" in cloud.heard[-1]


def test_expired_keys_are_read_from_their_file_again(cloud, monkeypatch):
    monkeypatch.setattr("datamodules.storage.remote.aws_login._SECONDS_BETWEEN_LOGINS", 0)
    Path("credentials").write_text(f"[default]\n{KEYS.format('old-id')}aws_session_token = old\n")
    file = opened()
    Path("credentials").write_text(f"[default]\n{KEYS.format('new-id')}aws_session_token = new\n")
    cloud.overrule = lambda request: "old-id" in request.headers["Authorization"] and refusal(400, "ExpiredToken")
    assert file.span().fetch() == b"data"


@pytest.mark.parametrize(
    ("profile", "message"),
    [
        ("nobody", r"profile \(nobody\) could not be found"),
        ("sso", "expired.*aws sso login"),
        ("assumed", "NoSuchEntity.*AssumeRole"),
        ("mfa", "asks for an MFA code"),
        (None, "none were found"),
    ],
)
def test_no_credentials_at_the_start_fail_at_once(profile, message, cloud):
    log_in("2001")
    Path("credentials").write_text(f"[work]\n{KEYS.format('work-id')}")
    cloud.overrule = lambda request: (404, {}, b"<ErrorResponse>%b</ErrorResponse>" % refusal(0, "NoSuchEntity")[2])
    with pytest.raises(dm.StoreError, match=f"s3://data/a.csv: .*credentials.*{message}"):
        dm.TableDataModule(path="s3://data/a.csv", storage_options={"profile": profile}).setup()
    assert len(cloud.heard) == (profile == "assumed")


@pytest.mark.parametrize(
    ("url", "name"), [("s3://data/a.csv", "metadata_endpoint"), ("az://data/a.csv", "msi_endpoint")]
)
def test_a_machine_without_a_role_is_not_a_missing_file(url, name, cloud):
    Path("config").unlink()
    Path("credentials").unlink()
    os.environ["AZURE_STORAGE_ACCOUNT_NAME"] = "account"
    cloud.overrule = lambda request: (404, {}, b"")
    with pytest.raises(dm.StoreError, match=r"credentials.*404"):
        dm.TableDataModule(path=url, storage_options={"endpoint": cloud.url, name: cloud.url}).setup()
    assert len(cloud.heard) == 1


def test_boto3_is_asked_for_only_where_a_profile_must_log_in(cloud, monkeypatch):
    monkeypatch.setitem(sys.modules, "boto3", None)
    with pytest.raises(ImportError, match="boto3, which comes with the `remote` extra"):
        opened()
    opened(**cloud.options)
    os.environ.update(AWS_ACCESS_KEY_ID="env-id", AWS_SECRET_ACCESS_KEY="s")
    opened()


@pytest.mark.parametrize(
    "wrong",
    [
        (301, {"x-amz-bucket-region": "af-south-1"}, b""),
        refusal(400, "AuthorizationHeaderMalformed", "<Region>af-south-1</Region>"),
        (400, {"x-amz-bucket-region": "af-south-1"}, refusal(400, "IllegalLocationConstraintException")[2]),
    ],
)
def test_a_buckets_region_is_found_once(wrong, cloud):
    cloud.overrule = lambda request: "/af-south-1/" not in request.headers.get("Authorization", "") and wrong
    opened(**cloud.options)
    cloud.heard.clear()
    assert list(opened(**cloud.options).parent.store.below("")) == ["file"]
    assert len(cloud.heard) == 3


def test_a_redirect_that_names_no_region_is_not_retried(cloud):
    cloud.overrule = lambda request: refusal(301, "PermanentRedirect")
    with pytest.raises(dm.StoreError, match="region"):
        opened(**cloud.options)
    assert len(cloud.heard) == 2


def test_a_profile_signs_for_odd_keys_too(cloud):
    cloud.files = {"a//b": b"data"}
    folder = Locations({"profile": "work"}, Path("cache")).path("s3://data/a")
    assert [file.span().fetch() for file in folder.iterdir()] == [b"data"]
    assert all("Credential=work-id/" in heard for heard in cloud.heard)


def test_a_store_that_is_given_whole_takes_no_region_from_the_default_profile(cloud):
    opened(**cloud.options)
    assert "/us-east-1/s3/" in cloud.heard[-1]
