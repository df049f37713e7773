"""Make the requests to S3 that obstore cannot: for a bucket's region, and for keys of any spelling."""

import re
from collections.abc import Iterator
from datetime import datetime, timezone
from types import SimpleNamespace
from typing import Any

from datamodules.extras import optional
from datamodules.storage.remote.aws_login import Login
from datamodules.storage.remote.obstore_settings import Settings


def region_of(settings: Settings, said: str) -> str | None:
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


def _transport(settings: Settings) -> dict[str, Any]:
    proxy = settings.client.get("proxy_url")
    verify = not settings.client.get("allow_invalid_certificates") and settings.own.get("verify", True)
    return {"verify": verify, "proxies": proxy and {"http": proxy, "https": proxy}}


def can_sign(settings: Settings) -> bool:
    """Whether `ExactStore` can ask as obstore does, which keeps to itself the credentials that it fetches."""
    is_known = isinstance(settings.provider, Login) or settings.config.keys() & {"access_key_id", "skip_signature"}
    return settings.cloud == "s3" and bool(is_known)


class ExactStore:
    """The methods of an obstore store that we use, through boto3. It takes any key, at several times the CPU time."""

    def __init__(self, settings: Settings, region: str | None) -> None:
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
        self._common = {"Bucket": settings.bucket}
        if config.get("request_payer"):
            self._common["RequestPayer"] = "requester"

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
    size = found.get("ContentRange", "").rpartition("/")[2] or found.get("ContentLength", found.get("Size", 0))
    changed = found.get("LastModified", datetime.fromtimestamp(0, timezone.utc))
    return {"size": int(size), "e_tag": found.get("ETag"), "last_modified": changed}


def _metas(page: dict[str, Any]) -> Any:
    """Leave out the objects that mark folders."""
    files = (entry for entry in page.get("Contents", ()) if entry["Size"] or not entry["Key"].endswith("/"))
    return [_meta(entry) | {"path": entry["Key"]} for entry in files]
