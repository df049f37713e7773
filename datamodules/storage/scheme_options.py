"""Say which store each of `storage_options` is for, where a DataModule reads from several kinds."""

import os
import re
from collections.abc import Collection, Mapping
from dataclasses import fields, is_dataclass
from typing import Any

from datamodules.storage.urls import parse_url

GOOGLE_METHODS = "anon", "google_default", "cloud", "cache", "browser"
"""The words that gcsfs takes for `token`."""
_CLOUDS = {"s3a": "s3", "gcs": "gs", "abfs": "az", "abfss": "az", "azure": "az", "https": "http"}
_PREFIXES = {"s3": "aws_", "gs": "google_", "az": "azure_(storage_)?"}


class Names:
    """One cloud's options: obstore's, those that we apply ourselves, and how s3fs, gcsfs or adlfs spell either."""

    def __init__(self, of_obstore: str, own: str, spellings: dict[str, str]) -> None:
        self.of_obstore, self.own, self.spellings = of_obstore.split(), own.split(), spellings


NAMES = {
    "s3": Names(
        """access_key_id secret_access_key token skip_signature endpoint region default_region request_payer s3_express
        virtual_hosted_style_request unsigned_payload server_side_encryption sse_customer_key_base64 sse_kms_key_id
        metadata_endpoint imdsv1_fallback role_arn role_session_name web_identity_token_file sts_endpoint""",
        "credential_provider profile use_ssl verify proxies signature_version addressing_style",
        dict.fromkeys(("key", "username"), "access_key_id")
        | dict.fromkeys(("secret", "password"), "secret_access_key")
        | dict.fromkeys(("requester_pays", "requestpayer"), "request_payer")
        | dict.fromkeys(("endpoint_url", "endpoint_url_s3"), "endpoint")
        | {"session_token": "token", "region_name": "region", "profile_name": "profile"},
    ),
    "gs": Names(
        """service_account service_account_path service_account_key application_credentials bearer_token base_url
        skip_signature""",
        "credential_provider token project requester_pays access",
        {"endpoint": "base_url", "endpoint_url": "base_url", "requests_timeout": "read_timeout"},
    ),
    "az": Names(
        """account_name account_key sas_key token client_id client_secret tenant_id authority_host endpoint use_emulator
        use_azure_cli use_fabric_endpoint msi_endpoint msi_resource_id object_id federated_token_file credential_type
        skip_signature""",
        "credential_provider connection_string credential account_host",
        {"sas_token": "sas_key", "endpoint_url": "endpoint", "connection_timeout": "connect_timeout"},
    ),
}
_OF_S3 = "client_kwargs", "config_kwargs", "s3_additional_kwargs"
_OF_CLOUDS = "retry_config", "config", "timeout", "allow_http"
_OF_ALL = "anon", "client_options", "max_wait"


def cloud_of(scheme: str) -> str:
    """Return one name for the schemes that mean the same store."""
    return _CLOUDS.get(scheme, scheme)


def plain_name(cloud: str, spelled: str) -> str:
    """Return obstore's shortest name for an option."""
    name = re.sub(f"^{_PREFIXES[cloud]}", "", spelled.lower())
    return "skip_signature" if name == "anon" else NAMES[cloud].spellings.get(name, name)


def schemes_in(value: Any) -> set[str]:
    """Return those of the URLs in an option, through its lists of paths, its dicts and its columns."""
    if isinstance(value, str | os.PathLike):
        return {url.scheme} - {"file"} if (url := parse_url(value)) else set()
    if is_dataclass(value) and not isinstance(value, type):
        value = [getattr(value, field.name, None) for field in fields(value) if field.init]
    elif type(value) is dict:
        value = [*value, *value.values()]
    elif type(value) not in (list, tuple) or (value and not isinstance(value[0], str | os.PathLike | list | tuple)):
        return set()
    return set().union(*map(schemes_in, value))


def options_for(scheme: str, options: Mapping[str, Any], schemes: Collection[str]) -> Mapping[str, Any]:
    """Leave out the options that are for another of a DataModule's `schemes`. Any other stays, to apply or be refused.

    Those in a dict under a scheme's name are for that scheme alone.
    """
    cloud = cloud_of(scheme)
    clouds = {cloud, *map(cloud_of, schemes)}
    known = *clouds, *NAMES, "http", "hf"
    groups = {name: value for name, value in options.items() if cloud_of(name) in known and isinstance(value, Mapping)}
    if len(clouds) == 1 and not groups:
        return options
    kept = {
        name: value for name, value in options.items() if name not in groups and cloud in _takers(name, options, clouds)
    }
    return kept | {name: value for group in groups if cloud_of(group) == cloud for name, value in groups[group].items()}


def _takers(name: str, options: Mapping[str, Any], clouds: set[str]) -> set[str]:
    if name in _OF_ALL:
        return clouds
    if name in _OF_CLOUDS:
        return clouds & NAMES.keys() or clouds
    takers = {cloud for cloud in clouds & NAMES.keys() if _takes(cloud, name)}
    if name == "token":
        token = options[name]
        is_googles = not isinstance(token, str) or token in GOOGLE_METHODS or re.match(r"ya29\.|.*\.json$", token)
        meant = "gs" if is_googles or os.path.isfile(token) else "hf" if token.startswith("hf_") else "s3"
        return {meant} & clouds or takers or clouds
    if name == "headers":
        return clouds & {"http"} or clouds
    if "s3" in takers and name.startswith("endpoint"):
        return {"s3"}
    return takers or clouds - {*NAMES, "http"} or clouds


def _takes(cloud: str, name: str) -> bool:
    is_named = plain_name(cloud, name) in NAMES[cloud].of_obstore + NAMES[cloud].own or name in NAMES[cloud].spellings
    return is_named or bool(re.match(_PREFIXES[cloud], name.lower())) or (cloud == "s3" and name in _OF_S3)
