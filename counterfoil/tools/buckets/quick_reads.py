"""The small reads that a rollback makes for each object, at half of their usual cost.

botocore's client spends longer on such a request than a store does. These use only its signer and
its parser. The client is left to retry, to follow redirects and to word errors.
"""

from collections.abc import Mapping
from functools import lru_cache, partial
from typing import Any
from urllib.parse import quote, urlencode, urlsplit

import urllib3
from botocore.auth import S3SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials
from botocore.httpsession import get_cert_path
from botocore.parsers import ResponseParserError, create_parser

from counterfoil.backend import Json
from counterfoil.tools.buckets.client import CONNECTIONS
from counterfoil.tools.buckets.settings import BucketSettings

_QUERIES = {"get_object_tagging": "tagging", "get_object_acl": "acl"}


class QuickReads:
    """Each read returns None if the client has to make it again. Calls block."""

    def __init__(self, settings: BucketSettings, client: Any) -> None:
        keys = (settings.access_key_id, settings.secret_access_key, settings.session_token)
        self._signer = S3SigV4Auth(Credentials(*keys), "s3", settings.region)
        # Most objects have the same tags and the same access list.
        self._parsed = lru_cache(16)(partial(_parsed, client.meta))
        # The client knows whether the bucket's name goes in the host or in the path.
        url = client.generate_presigned_url("head_object", {"Bucket": settings.bucket, "Key": "k"})
        self._bucket_url: str = url.partition("?")[0].removesuffix("k")
        self._bucket_path = urlsplit(self._bucket_url).path
        self._pool = urllib3.PoolManager(
            maxsize=CONNECTIONS,
            timeout=client.meta.config.connect_timeout,
            ca_certs=get_cert_path(settings.ca_file or True),
        ).connection_from_url(self._bucket_url)

    def headers(self, key: str, version: str) -> Mapping[str, str] | None:
        """Return an object's headers by their names in lower case, or none if it is missing."""
        reply = self._send("HEAD", key, version)
        if reply is None or reply.status not in (200, 404):
            return None
        found = reply.headers.items() if reply.status == 200 else ()
        return {name.lower(): value for name, value in found}

    def ask(self, operation: str, key: str, version: str) -> Json:
        """Read an object's tags or its access list. The reply is shared, so do not change it."""
        reply = self._send("GET", key, version, **{_QUERIES[operation]: ""})
        return self._parsed(operation, reply.data) if reply and reply.status == 200 else None

    def _send(self, method: str, key: str, version: str, **query: str) -> Any:
        query |= {"versionId": version} if version else {}
        rest = f"{quote(key)}?{urlencode(query, quote_via=quote)}".removesuffix("?")
        request = AWSRequest(method, self._bucket_url + rest)
        self._signer.add_auth(request)
        path, headers = self._bucket_path + rest, dict(request.headers.items())
        try:
            return self._pool.urlopen(method, path, headers=headers, retries=False, redirect=False)
        except urllib3.exceptions.HTTPError:
            return None


def _parsed(meta: Any, operation: str, body: bytes) -> Json:
    shape = meta.service_model.operation_model(meta.method_to_api_mapping[operation]).output_shape
    parts = {"status_code": 200, "headers": {}, "body": body}
    try:
        return create_parser("rest-xml").parse(parts, shape)
    except ResponseParserError:
        return None
