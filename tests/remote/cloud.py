"""A mock of S3, with the services that give out its credentials, for what SeaweedFS does not do."""

import hashlib
import json
import re
import time
from datetime import datetime, timedelta, timezone
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from urllib.parse import parse_qsl, quote_plus, unquote, urlsplit
from xml.sax.saxutils import escape

from tests.remote.seaweed import options_for
from tests.support.server import OnLoopback


def refusal(status, code, more=""):
    return status, {}, f"<Error><Code>{code}</Code>{more}</Error>".encode()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
        self.server.heard.append(f"{self.command} {self.path}\n{self.headers}{self.body}")
        status, headers, body = self.server.overrule(self) or self.server.answer(self)
        self.send_response(status)
        for name, value in ({"Content-Length": len(body)} | headers).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else body)

    do_HEAD = do_POST = do_PUT = do_GET

    def log_message(self, *args):
        pass


class Cloud(OnLoopback):
    """Serves `files` as the bucket `data`. `overrule` may give another answer to a request."""

    request_queue_size = 1024
    block_on_close = False

    def __init__(self):
        super().__init__(_Handler)
        self.files, self.heard, self.options = {"file": b"data"}, [], options_for(self.url)
        self.lists, self.hides_absence, self.denied, self.page_size = True, False, set(), 1000
        self.issued, self.lifetime, self.overrule = 0, 3600, lambda request: None

    def upload(self, folder):
        files = filter(Path.is_file, folder.rglob("*"))
        self.files = {f"top/{file.relative_to(folder).as_posix()}": file.read_bytes() for file in files}
        return "s3://data/top"

    def answer(self, request):
        url = urlsplit(request.path)
        query = dict(parse_qsl(url.query))
        if request.command == "POST" or url.path == "/federation/credentials":
            return self._issue(dict(parse_qsl(request.body)).get("Action"))
        if "list-type" in query:
            return self._listing(query) if self.lists else refusal(403, "AccessDenied")
        key = unquote(url.path).removeprefix("/data/")
        if key in self.denied or (key not in self.files and self.hides_absence):
            return refusal(403, "AccessDenied")
        if (content := self.files.get(key)) is None:
            return refusal(404, "NoSuchKey")
        headers = {"ETag": self._tag(key), "Last-Modified": "Wed, 01 Jan 2025 00:00:00 GMT"}
        if found := re.fullmatch(r"bytes=(\d+)-(\d+)", request.headers.get("Range", "")):
            start, stop = int(found[1]), min(int(found[2]) + 1, len(content))
            return 206, headers | {"Content-Range": f"bytes {start}-{stop - 1}/{len(content)}"}, content[start:stop]
        return 200, headers, content

    def _tag(self, key):
        return f'"{hashlib.md5(self.files[key]).hexdigest()}"'

    def _listing(self, query):
        prefix, after = query.get("prefix", ""), query.get("start-after", "")
        is_encoded, entries = "encoding-type" in query, {}

        def spelled(key):
            return quote_plus(key, "/") if is_encoded else escape(key, {"\r": "&#13;"})

        for key in sorted(key for key in self.files if key.startswith(prefix) and key > after):
            name, slash, _ = key.removeprefix(prefix).partition("/")
            if slash and "delimiter" in query:
                entries[name + slash] = f"<CommonPrefixes><Prefix>{spelled(prefix + name)}/</Prefix></CommonPrefixes>"
            else:
                about = f"<Size>{len(self.files[key])}</Size><ETag>{self._tag(key)}</ETag>"
                about += "<LastModified>2025-01-01T00:00:00Z</LastModified>"
                entries[key] = f"<Contents><Key>{spelled(key)}</Key>{about}</Contents>"
        stop = (start := int(query.get("continuation-token", 0))) + self.page_size
        text = "".join(list(entries.values())[start:stop]) + "<EncodingType>url</EncodingType>" * is_encoded
        text += f"<NextContinuationToken>{stop}</NextContinuationToken>" * (stop < len(entries))
        return 200, {}, f"<ListBucketResult>{text}</ListBucketResult>".encode()

    def _issue(self, action):
        """Answer as STS does, or with no action as SSO does."""
        self.issued += 1
        keys = {"AccessKeyId": f"issued-{self.issued}", "SecretAccessKey": "issued-secret", "SessionToken": "token"}
        if not action:
            keys = {name[0].lower() + name[1:]: value for name, value in keys.items()}
            keys["expiration"] = int(time.time() + self.lifetime) * 1000
            return 200, {}, json.dumps({"roleCredentials": keys}).encode()
        keys["Expiration"] = (datetime.now(timezone.utc) + timedelta(seconds=self.lifetime)).isoformat()
        text = "".join(f"<{name}>{value}</{name}>" for name, value in keys.items())
        result = f"<{action}Result><Credentials>{text}</Credentials></{action}Result>"
        return 200, {}, f"<{action}Response>{result}</{action}Response>".encode()
