"""Turn `storage_options`, as fsspec's packages or obstore spell them, and the environment into a store's settings."""

import inspect
import json
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import datetime, timedelta, timezone
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote, urlsplit

from datamodules.errors import OptionError
from datamodules.storage.remote.aws_login import add_profile
from datamodules.storage.scheme_options import GOOGLE_METHODS, NAMES, cloud_of, plain_name

_GROUPS = "client_kwargs", "config_kwargs", "s3_additional_kwargs", "config", "s3"
"""Options that only hold others."""
_TIMES = "timeout", "connect_timeout", "read_timeout"
_READ_BY_OBSTORE = re.compile("AWS_|AZURE_|GOOGLE_|SERVICE_ACCOUNT")
_CREDENTIAL = re.compile(
    r"(?!.*(sse_|encryption))(.*_)?(key|key_id|secret|token|token_file|credentials|credentials_.*_uri"
    r"|credential_provider|service_account|service_account_path|use_azure_cli|skip_signature)"
)
"""The options, and in lower case the variables, that say who is asking. obstore has several spellings for each."""
_GOES_WITH_CREDENTIALS = re.compile(r".*(_sse_|encryption|credential_type).*")
_LISTING_RETRIES = {
    "max_retries": 3,
    "backoff": {"init_backoff": timedelta(seconds=0.02), "max_backoff": timedelta(seconds=1), "base": 4},
    "retry_timeout": timedelta(minutes=3),
}
"""Only the library can ask again for one page of a listing. All other retries are left to the caller."""


class Address(NamedTuple):
    """The parts of a URL but for its key, and `storage_options`."""

    scheme: str
    login: str
    bucket: str
    query: str
    options: dict[str, Any]


@dataclass(repr=False)
class Settings:
    """What obstore is given."""

    cloud: str
    url: str
    bucket: str
    client: dict[str, Any]
    retries: Any
    config: dict[str, Any] = field(default_factory=dict)
    provider: Any = None
    own: dict[str, Any] = field(default_factory=dict)
    """The options that obstore has no setting for."""
    hidden: list[str] = field(default_factory=list)
    """Variables that must not be mixed with these.

    obstore reads the environment first and then the options, one setting at a time. It would send one account's session
    token with another's keys, or prefer a key from the environment to a given signature.
    """

    def store(self, lists: bool, region: str | None) -> Any:
        """Make a store, to list or to read with."""
        from obstore import store

        # obstore's `timeout` would drop a request whose bytes still flow. Ours is a limit on silence.
        client = {"read_timeout": self.client.get("timeout", "30s"), **self.client, "timeout": "1year"}
        retries = self.retries or (_LISTING_RETRIES if lists else {"max_retries": 0})
        given: Any = {"client_options": client, "retry_config": retries, "credential_provider": self.provider}
        config: Any = self.config | ({"region": region} if region else {})
        with _hidden(self.hidden):
            return store.from_url(self.url, config=config, **given)


def settings_of(place: Address) -> Settings:
    """Return the settings, or refuse by name an option that cannot apply."""
    given, cloud = dict(place.options), cloud_of(place.scheme)
    client = {"allow_http": True, "pool_idle_timeout": "10s", **(given.pop("client_options", None) or {})}
    url = f"{place.scheme if cloud == 'az' else cloud}://{place.bucket}"
    settings = Settings(cloud, url, place.bucket, client, given.pop("retry_config", None))
    for name, value in client.items():
        _check_text(name, value)
    _sort(settings, given)
    settings.provider = settings.own.pop("credential_provider", None)
    {"s3": _for_s3, "gs": _for_google, "az": _for_azure}[cloud](settings, place)
    return settings


def _sort(settings: Settings, given: Mapping[str, Any]) -> None:
    """Put each option where it applies, by obstore's name for it."""
    for spelled, value in given.items():
        name = plain_name(settings.cloud, spelled)
        if value is None or value == "":
            continue
        if spelled in _GROUPS and isinstance(value, Mapping):
            _sort(settings, value)
            continue
        if name in _TIMES and type(value) in (int, float):
            value = timedelta(seconds=value)
        if name in (*_TIMES, "allow_http", "user_agent"):
            group = settings.client
        elif name in NAMES[settings.cloud].own:
            group = settings.own
        elif isinstance(value, str | bool | os.PathLike) and _is_obstores(settings.cloud, name):
            group, value = settings.config, os.fspath(value) if isinstance(value, os.PathLike) else value
        elif name in NAMES[settings.cloud].of_obstore:
            raise _refusal(spelled, "must be text", "Put it in quotes")
        else:
            way_out = "Remove it, or if it is for another kind of store, put it in a dict under that scheme's name"
            raise _refusal(spelled, f"is not supported at {settings.url}", way_out)
        if isinstance(value, str):
            _check_text(spelled, value, is_endpoint=name in ("endpoint", "base_url"))
            is_switch = name in ("skip_signature", "request_payer", "virtual_hosted_style_request", "use_azure_cli")
            value = value.lower() not in ("false", "0", "no", "off") if is_switch else value
        if group is not settings.client and group.get(name, value) != value:
            raise _refusal(spelled, "is also given under another name, with another value")
        group[name] = value


def _is_obstores(cloud: str, name: str) -> bool:
    """Ask obstore about a rare name. With no bucket, it gets no further than to check that."""
    if name in NAMES[cloud].of_obstore:
        return True
    from obstore import exceptions, store

    try:
        {"s3": store.S3Store, "gs": store.GCSStore, "az": store.AzureStore}[cloud](config={name: ""})
    except Exception as error:
        return not isinstance(error, exceptions.UnknownConfigurationKeyError)
    return True


def _check_text(name: str, value: Any, is_endpoint: bool = False) -> None:
    """Name the settings on which obstore would panic, or fail without a name. Their values may be secret."""
    if type(value) in (int, float):
        raise OptionError(f'`{name}` in `storage_options` must be text in quotes, such as "60s" for a time.')
    if is_endpoint and not re.fullmatch(r"https?://\S+", value):
        raise OptionError(f"`{name}` in `storage_options` must start with http:// or https://, and hold no space.")
    if isinstance(value, str) and value != value.strip() and not value.lstrip().startswith(("{", "-----")):
        raise OptionError(f"`{name}` in `storage_options` starts or ends with a space or a line break.")


def _refusal(name: str, fault: str, way_out: str = "Remove it") -> OptionError:
    return OptionError(f"`{name}` in `storage_options` {fault}. {way_out}.")


def _hide_other_credentials(settings: Settings, is_given: bool = False) -> bool:
    """Return whether any were given."""
    given = any(_CREDENTIAL.fullmatch(name) for name, value in settings.config.items() if value is not False)
    if is_given := is_given or given or settings.provider is not None:
        for name in filter(_READ_BY_OBSTORE.match, os.environ):
            if _CREDENTIAL.fullmatch(name.lower()) or _GOES_WITH_CREDENTIALS.match(name.lower()):
                settings.hidden.append(name)
    return is_given


def _for_s3(settings: Settings, place: Address) -> None:
    config, own, keys = settings.config, settings.own, ("access_key_id", "secret_access_key")
    if place.login:
        config.update(zip(keys, map(unquote, place.login.split(":", 1)), strict=True))
    if config.keys() & {*keys, "token"} and not config.keys() >= {*keys}:
        raise ValueError("give both `key` and `secret`, since the environment's are never mixed with given ones")
    if type(version := own.get("signature_version", "s3v4")).__name__ == "UNSIGNED":
        config["skip_signature"] = True
    elif version not in ("s3v4", "v4"):
        raise _refusal("signature_version", "can only be s3v4")
    has_credentials = is_given = _hide_other_credentials(settings)
    if not has_credentials and "profile" in own:
        _hide_other_credentials(settings, True)
    elif not has_credentials:
        variables = {name: os.environ.get(f"AWS_{name.upper()}") for name in keys}
        if config.get("skip_signature", os.environ.get("AWS_SKIP_SIGNATURE", "").lower() in ("true", "1")):
            has_credentials = config["skip_signature"] = True
        elif has_credentials := all(variables.values()):
            token = os.environ.get("AWS_SESSION_TOKEN") or os.environ.get("AWS_TOKEN")
            config |= variables | ({"token": token} if token else {})
    if not config.get("skip_signature"):
        config.pop("skip_signature", None)
        settings.hidden.append("AWS_SKIP_SIGNATURE")
    if "endpoint" in config:
        settings.hidden += "AWS_S3_EXPRESS", "AWS_VIRTUAL_HOSTED_STYLE_REQUEST"
    elif os.environ.get("AWS_VIRTUAL_HOSTED_STYLE_REQUEST", "").lower() == "true":
        config.setdefault("virtual_hosted_style_request", True)
    add_profile(settings, own.get("profile"), has_credentials, is_given and "endpoint" in config)
    settings.hidden += "AWS_ENDPOINT", "AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3", "AWS_SESSION_TOKEN", "AWS_TOKEN"
    if "requester" in (variable := os.environ.get("AWS_REQUEST_PAYER", "").lower()) or variable == "true":
        config.setdefault("request_payer", True)
    _add_transport(settings)


def _add_transport(settings: Settings) -> None:
    """Apply boto3's options for the way to S3."""
    config, own = settings.config, settings.own
    scheme, _, host = config.get("endpoint", "https://").partition("://")
    if not own.get("use_ssl", True) and not host:
        raise _refusal("use_ssl", "cannot be false", "Give an `endpoint_url` that starts with http://")
    if own.get("addressing_style") == "virtual" and "virtual_hosted_style_request" not in config:
        config["virtual_hosted_style_request"] = True
        config |= {"endpoint": f"{scheme}://{settings.bucket}.{host}"} if host else {}
    if proxy := own.get("proxies", {}).get(scheme):
        settings.client["proxy_url"] = proxy if "://" in proxy else f"http://{proxy}"
    if (verify := own.get("verify", True)) is False:
        settings.client["allow_invalid_certificates"] = True
    elif verify is not True and scheme == "https":
        own["verify"] = os.path.expanduser(verify)
        settings.client["root_certificate"] = _content_of(
            verify, "`verify`, AWS_CA_BUNDLE or the profile's `ca_bundle`"
        )


def _content_of(path: Any, subject: str) -> bytes:
    try:
        return Path(path).expanduser().read_bytes()
    except OSError as error:
        raise OptionError(f"Cannot read the file that {subject} names: {error.strerror}.") from None


def _for_google(settings: Settings, place: Address) -> None:
    config, own, token = settings.config, settings.own, settings.own.get("token", "google_default")
    if isinstance(token, Mapping):
        if "private_key" not in token:
            raise _refusal("token", "holds no service account's key", "Give the path of its JSON file")
        config["service_account_key"] = json.dumps(dict(token))
    elif hasattr(token, "refresh"):
        from obstore.auth.google import GoogleCredentialProvider

        settings.provider = GoogleCredentialProvider(token)
    elif not isinstance(token, str | os.PathLike) or token in ("cache", "browser"):
        raise _refusal("token", "is of a kind that is not supported", "Run `gcloud auth application-default login`")
    elif token == "anon":
        config["skip_signature"] = True
    elif token == "cloud":
        settings.hidden += "HOME", "APPDATA"  # Where obstore looks for gcloud's login.
    elif isinstance(token, str) and re.fullmatch(r"ya29\..*|[\w-]+", token) and not os.path.exists(token):
        config |= {} if token in GOOGLE_METHODS else {"bearer_token": token}
    else:
        is_account = b'"private_key"' in _content_of(token, "`token` in `storage_options`")
        config["service_account" if is_account else "application_credentials"] = os.path.expanduser(token)
    has_credentials = _hide_other_credentials(settings, token == "cloud")
    emulator = os.environ.get("STORAGE_EMULATOR_HOST", "").replace("default", "")
    if emulator and "base_url" not in config:
        config["base_url"] = emulator if "://" in emulator else f"http://{emulator}"
        config.setdefault("skip_signature", not has_credentials)
    if payer := own.get("requester_pays"):  # `project` has no other bearing on reads.
        payer = payer if isinstance(payer, str) else own.get("project") or os.environ.get("GOOGLE_CLOUD_PROJECT")
        if not payer:
            raise _refusal("requester_pays", "needs a project to bill", "Give `project`")
        settings.client["default_headers"] = {"x-goog-user-project": payer} | settings.client.get("default_headers", {})


def _for_azure(settings: Settings, place: Address) -> None:
    config, own = settings.config, settings.own
    if place.query:
        config["sas_key"] = place.query
    if "account_host" in own:
        config.setdefault("endpoint", f"https://{own['account_host']}")
    if (credential := own.get("credential")) is not None:
        _add_credential(settings, credential)
    has_credentials = _hide_other_credentials(settings)
    if text := own.get("connection_string", not has_credentials and os.environ.get("AZURE_STORAGE_CONNECTION_STRING")):
        found = _connection(text)
        account = config.get("account_name") or place.bucket.partition("@")[2].partition(".")[0]
        if not account or account == found.get("account_name", account):
            secrets = ("account_key", "sas_key") if has_credentials else ()
            settings.config = {name: value for name, value in found.items() if name not in secrets} | config
            _hide_other_credentials(settings)
        elif "connection_string" in own:
            raise _refusal("connection_string", "is for another account than `account_name` or the URL names")
    if "endpoint" in settings.config:
        settings.hidden.append("AZURE_STORAGE_USE_EMULATOR")


def _add_credential(settings: Settings, credential: Any) -> None:
    """Take each form of adlfs's `credential`."""
    if isinstance(text := getattr(credential, "signature", credential), str):
        settings.config["sas_key" if "sig=" in text else "account_key"] = text
    elif isinstance(credential, Mapping):
        _sort(settings, credential)
    elif hasattr(credential, "named_key"):
        settings.config.update(zip(("account_name", "account_key"), credential.named_key, strict=True))
    elif hasattr(credential, "get_token") and not inspect.iscoroutinefunction(credential.get_token):

        def provider() -> dict[str, Any]:
            found = credential.get_token("https://storage.azure.com/.default")
            return {"token": found.token, "expires_at": datetime.fromtimestamp(found.expires_on, timezone.utc)}

        settings.provider = provider
    else:
        way_out = "Give a key, a signature, or a credential of azure.identity, and not of its `aio`"
        raise _refusal("credential", "is of a kind that is not supported", way_out)


def _connection(text: str) -> dict[str, Any]:
    """Return what an Azure connection string says."""
    parts = {name.strip().lower(): value for name, _, value in (part.partition("=") for part in text.split(";"))}
    if parts.get("usedevelopmentstorage", "").lower() == "true":
        return {"use_emulator": True}
    account, endpoint = parts.get("accountname"), parts.get("blobendpoint")
    if not (account or endpoint):
        raise OptionError(
            "`connection_string`, or AZURE_STORAGE_CONNECTION_STRING, has no AccountName or BlobEndpoint."
        )
    host = f"{account}.blob.{parts.get('endpointsuffix', 'core.windows.net')}"
    found = {
        "account_name": account or urlsplit(str(endpoint)).netloc.partition(".")[0],
        "endpoint": endpoint or f"{parts.get('defaultendpointsprotocol', 'https')}://{host}",
        "account_key": parts.get("accountkey"),
        "sas_key": parts.get("sharedaccesssignature"),
    }
    return {name: value for name, value in found.items() if value}


@contextmanager
def _hidden(names: list[str]) -> Iterator[None]:
    """Hide variables from native code. obstore cannot be told to pass them over. `os.environ` stays as it is."""
    values = {name: os.environ[name] for name in names if name in os.environ}
    try:
        for name in values:
            os.unsetenv(name)
        yield
    finally:
        for name, value in values.items():
            os.putenv(name, value)
