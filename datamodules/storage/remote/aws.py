"""Do what obstore leaves out on S3: read AWS profiles, find a bucket's region, and reach keys of any spelling."""

import os
import re
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime, timedelta, timezone
from pathlib import Path
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

from datamodules.errors import MissingExtraError
from datamodules.extras import optional

if TYPE_CHECKING:
    from datamodules.storage.remote.obstore_settings import Settings

_FILES = {"AWS_CONFIG_FILE": "~/.aws/config", "AWS_SHARED_CREDENTIALS_FILE": "~/.aws/credentials"}
_LOGIN_IN_FILE = re.compile(
    r"^\s*(aws_access_key_id|credential_process|role_arn|sso_\w+|login_session)\s*=", re.I | re.M
)
_OBSTORES_ROLE = "metadata_endpoint", "sts_endpoint", "imdsv1_fallback"
"""Settings of the machine's role that boto3 would pass over."""
_OF_A_SERVICE = "AWS_WEB_IDENTITY_", "AWS_CONTAINER_CREDENTIALS_"
_SECONDS_HELD, _SECONDS_BETWEEN_LOGINS = 60, 1


class LoginError(Exception):
    """There are no credentials to be had now."""


class Login:
    """Gives obstore the credentials that boto3 finds and refreshes.

    obstore's own provider keeps them for 30 minutes, however soon they expire.
    """

    refresh_threshold = timedelta(0)

    def __init__(self, profile: str | None, region: str) -> None:
        self._profile, self._region, self._lock, self._found_at = profile, region, threading.Lock(), 0.0
        self._credentials: Any = None

    def __call__(self) -> dict[str, Any]:
        keys = self.get_frozen_credentials()
        ends_soon = self.ends_within(2 * _SECONDS_HELD)
        # Temporary keys in a file tell no expiry, and another program may replace them.
        is_unsure = keys.token and not hasattr(self._credentials, "refresh_needed")
        until = datetime.now(timezone.utc) + timedelta(seconds=0 if ends_soon else 1 if is_unsure else _SECONDS_HELD)
        named = {"access_key_id": keys.access_key, "secret_access_key": keys.secret_key, "token": keys.token}
        return named | {"expires_at": until}

    def get_frozen_credentials(self) -> Any:
        """Return the keys to sign with now. botocore calls it by this name."""
        with self._lock, _as_login_error():
            if self._credentials is None:
                session, self._found_at = _session(self._profile), time.monotonic()
                session.set_config_variable("region", self._region)  # For STS, where the profile names none.
                self._credentials = session.get_credentials()
            if self._credentials is None:
                raise LoginError("none were found in `storage_options`, the environment, ~/.aws or the machine's role")
            return self._credentials.get_frozen_credentials()

    def ends_within(self, seconds: float) -> bool:
        """Whether the keys are known to expire so soon. boto3 goes on with expired ones if it cannot renew them."""
        return getattr(self._credentials, "refresh_needed", lambda _: False)(seconds)

    def forget(self) -> None:
        """Read the files again for the next request. Of many requests that fail at once, only one has that effect."""
        with self._lock:
            if time.monotonic() > self._found_at + _SECONDS_BETWEEN_LOGINS:
                self._credentials = None


def _session(profile: str | None) -> Any:
    """Return botocore's session, which is what boto3 takes its settings and credentials from."""
    optional("boto3", "remote")
    return optional("botocore.session", "remote").Session(profile=profile)


@contextmanager
def _as_login_error() -> Iterator[None]:
    try:
        yield
    except (LoginError, MissingExtraError):
        raise
    except Exception as error:
        said = " ".join(str(error).split()).rstrip(".")
        raise LoginError(said + ". Run `aws sso login`" * bool(re.search("SSO|sso", said))) from None


def add_profile(settings: "Settings", profile: str | None, has_credentials: bool) -> None:
    """Add what the profile says, where neither the options nor the environment do."""
    config, files = settings.config, ""
    for variable, usual in _FILES.items():
        with suppress(OSError, RuntimeError):
            files += Path(os.environ.get(variable, usual)).expanduser().read_text(errors="replace") + "\n"
    is_named = profile or os.environ.get("AWS_PROFILE") or os.environ.get("AWS_DEFAULT_PROFILE")
    is_needed = profile or (not has_credentials and (is_named or _LOGIN_IN_FILE.search(files)))
    is_obstores = any(name in config or f"AWS_{name.upper()}" in os.environ for name in _OBSTORES_ROLE)
    logs_in = not has_credentials and (is_needed or not is_obstores)
    own: dict[str, Any] = {}
    try:
        if files or is_named or logs_in:
            with _as_login_error():
                core = _session(profile)
                own = dict(core.get_scoped_config())
                own |= core.full_config.get("services", {}).get(own.get("services"), {}).get("s3", {})
    except (MissingExtraError, LoginError):
        if is_needed:
            raise
        logs_in = False
    if logs_in and "mfa_serial" in own:
        raise LoginError(
            'the profile asks for an MFA code. Run `eval "$(aws configure export-credentials --format env)"`'
        )
    _add_addresses(settings, own)
    has_service = is_obstores or any(name.startswith(_OF_A_SERVICE) for name in os.environ)
    if logs_in:
        settings.provider = Login(profile, config["region"])
    elif not (has_credentials or has_service) and os.environ.get("AWS_EC2_METADATA_DISABLED", "").lower() == "true":
        raise LoginError("none were found in `storage_options` or the environment")


def _add_addresses(settings: "Settings", profile: dict[str, Any]) -> None:
    config, client = settings.config, settings.client

    def first(name: str, *variables: str) -> str | None:
        return next(filter(None, map(os.environ.get, variables)), profile.get(name))

    ignores = first("ignore_configured_endpoint_urls", "AWS_IGNORE_CONFIGURED_ENDPOINT_URLS") or ""
    endpoint = first("endpoint_url", "AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT")
    if endpoint and ignores.lower() != "true":
        config.setdefault("endpoint", endpoint)
    usual = config.pop("default_region", None) or first("region", "AWS_DEFAULT_REGION") or "us-east-1"
    config.setdefault("region", os.environ.get("AWS_REGION") or usual)
    if isinstance(s3 := profile.get("s3"), dict) and "addressing_style" in s3:
        settings.own.setdefault("addressing_style", s3["addressing_style"])
    if (bundle := first("ca_bundle", "AWS_CA_BUNDLE")) and "root_certificate" not in client:
        settings.own.setdefault("verify", bundle)


def region_of(settings: "Settings", said: str) -> str | None:
    """Return the region that a refusal names. obstore shows no headers, so that may take an unsigned request."""
    if found := re.search(r"<Region>([\w-]+)<", said):
        return found[1]
    import requests

    config, bucket = settings.config, settings.bucket
    endpoint = config.get("endpoint", f"https://s3.{config['region']}.amazonaws.com").rstrip("/")
    url = endpoint if "endpoint" in config and config.get("virtual_hosted_style_request") else f"{endpoint}/{bucket}"
    try:
        reply = requests.head(url, timeout=30, auth=lambda unsigned: unsigned, **_transport(settings))
        if reply.status_code == 429 or reply.status_code >= 500:
            reply.raise_for_status()
    except requests.RequestException as error:
        raise OSError(0, f"its region could not be asked for ({type(error).__name__})") from None
    return reply.headers.get("x-amz-bucket-region")


def _transport(settings: "Settings") -> dict[str, Any]:
    proxy = settings.client.get("proxy_url")
    verify = not settings.client.get("allow_invalid_certificates") and settings.own.get("verify", True)
    return {"verify": verify, "proxies": proxy and {"http": proxy, "https": proxy}}


def can_sign(settings: "Settings") -> bool:
    """Whether `ExactStore` can ask as obstore does, which keeps to itself the credentials that it fetches."""
    is_known = isinstance(settings.provider, Login) or settings.config.keys() & {"access_key_id", "skip_signature"}
    return settings.cloud == "s3" and bool(is_known)


class ExactStore:
    """The methods of an obstore store that we use, through boto3. It takes any key, at several times the CPU time."""

    def __init__(self, settings: "Settings", region: str | None) -> None:
        optional("boto3", "remote")
        import botocore.config
        import botocore.session

        config, transport = settings.config, _transport(settings)
        endpoint, is_virtual = config.get("endpoint"), config.get("virtual_hosted_style_request")
        own = botocore.config.Config(
            signature_version=botocore.UNSIGNED if config.get("skip_signature") else "s3v4",
            s3={"addressing_style": "virtual" if is_virtual else "path"},
            retries={"total_max_attempts": 1},
            max_pool_connections=128,
            proxies=transport["proxies"],
            response_checksum_validation="when_required",
            ignore_configured_endpoint_urls=True,
        )
        # The profile has been read already.
        core = botocore.session.Session({"profile": (None, None, None, None)})
        self._client = core.create_client(
            "s3",
            region_name=region or config["region"],
            endpoint_url=endpoint.replace(f"//{settings.bucket}.", "//", 1) if endpoint and is_virtual else endpoint,
            verify=transport["verify"],
            aws_access_key_id=config.get("access_key_id", "none"),
            aws_secret_access_key=config.get("secret_access_key", "none"),
            aws_session_token=config.get("token"),
            config=own,
        )
        if login := settings.provider:
            self._client.meta.events.register(
                "before-call.s3",
                lambda context, **_: context.setdefault("signing", {}).update(request_credentials=login),
            )
        self._common = {"Bucket": settings.bucket} | (
            {"RequestPayer": "requester"} if config.get("request_payer") else {}
        )

    def head(self, key: str) -> dict[str, Any]:
        return _meta(self._asked("head_object", Key=key))

    def get(self, key: str, options: dict[str, Any] | None) -> Any:
        span = {"Range": "bytes={}-{}".format(options["range"][0], options["range"][1] - 1)} if options else {}
        found = self._asked("get_object", Key=key, **span)
        return SimpleNamespace(meta=_meta(found), bytes=found["Body"].read)

    def list_with_delimiter(self, folder: str | None) -> dict[str, Any]:
        pages = list(self._pages(folder, Delimiter="/"))
        folders = [entry["Prefix"][:-1] for page in pages for entry in page.get("CommonPrefixes", ())]
        return {"common_prefixes": folders, "objects": [meta for page in pages for meta in _metas(page)]}

    def list(self, folder: str | None, offset: str | None, chunk_size: int) -> Iterator[Any]:
        return map(_metas, self._pages(folder, **({"StartAfter": offset} if offset else {})))

    def _pages(self, folder: str | None, **more: str) -> Iterator[dict[str, Any]]:
        while True:
            yield (page := self._asked("list_objects_v2", Prefix=f"{folder}/" if folder else "", **more))
            if not page.get("NextContinuationToken"):
                return
            more["ContinuationToken"] = page["NextContinuationToken"]

    def _asked(self, operation: str, **arguments: Any) -> dict[str, Any]:
        """A refusal is worded as obstore's is."""
        try:
            return getattr(self._client, operation)(**self._common, **arguments)
        except self._client.exceptions.ClientError as error:
            status, said = error.response["ResponseMetadata"]["HTTPStatusCode"], error.response.get("Error", {})
            raise OSError(f"status code: {status}: <Code>{said.get('Code')}</Code> {said.get('Message')}") from None


def _meta(found: dict[str, Any]) -> dict[str, Any]:
    size = found.get("ContentRange", "").rpartition("/")[2] or found.get("ContentLength", found.get("Size"))
    changed = found.get("LastModified", datetime.fromtimestamp(0, timezone.utc))
    return {"size": int(size), "e_tag": found.get("ETag"), "last_modified": changed}


def _metas(page: dict[str, Any]) -> Any:
    """Leave out the objects that mark folders."""
    files = (entry for entry in page.get("Contents", ()) if entry["Size"] or not entry["Key"].endswith("/"))
    return [_meta(entry) | {"path": entry["Key"]} for entry in files]
