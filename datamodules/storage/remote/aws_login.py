"""Read AWS profiles, and get the credentials of profiles, roles and SSO through boto3, as AWS's own tools do."""

import os
import re
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime, timedelta, timezone
from pathlib import Path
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

    def __init__(self, profile: str | None, config: dict[str, Any]) -> None:
        self._profile, self._lock, self._found_at = profile, threading.Lock(), 0.0
        self._variables = {"region": config["region"]}  # For STS, where the profile names none.
        if metadata := config.get("metadata_endpoint") or os.environ.get("AWS_METADATA_ENDPOINT"):
            self._variables["ec2_metadata_service_endpoint"] = metadata
        self._credentials: Any = None

    def __call__(self) -> dict[str, Any]:
        keys = self.get_frozen_credentials()
        seconds = 0 if self.ends_within(2 * _SECONDS_HELD) else _SECONDS_HELD
        if keys.token and not hasattr(self._credentials, "refresh_needed"):
            seconds = _SECONDS_BETWEEN_LOGINS  # Temporary keys in a file tell no expiry, and may be replaced.
        until = datetime.now(timezone.utc) + timedelta(seconds=seconds)
        named = {"access_key_id": keys.access_key, "secret_access_key": keys.secret_key, "token": keys.token}
        return named | {"expires_at": until}

    def get_frozen_credentials(self) -> Any:
        """Return the keys to sign with now. botocore calls it by this name."""
        with self._lock, _as_login_error():
            if self._credentials is None:
                session, self._found_at = _session(self._profile), time.monotonic()
                for variable in self._variables.items():
                    session.set_config_variable(*variable)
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


def add_profile(settings: "Settings", profile: str | None, has_credentials: bool, is_whole: bool) -> None:
    """Add what the profile says, where neither the options nor the environment do.

    `is_whole` means that the options have both an endpoint and credentials. The default profile is then not read.
    """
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
        if (files and not is_whole) or is_named or logs_in:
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
        settings.provider = Login(profile, config)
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
