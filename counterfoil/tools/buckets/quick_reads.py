"""The two small reads that a rollback makes for each object, at half of their usual cost.

botocore's client spends longer on such a request than a store does. These use only its signer and
its parser. The client is left to retry, to follow redirects and to word errors.
"""

from collections.abc import Mapping
from typing import Any
from urllib.parse import quote, urlencode, urlsplit

import urllib3
from botocore.auth import S3SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials
from botocore.httpsession import get_cert_path
from botocore.parsers import create_parser

from counterfoil.backend import Json
from counterfoil.tools.buckets.client import CONNECTIONS
from counterfoil.tools.buckets.settings import BucketSettings


class QuickReads:
    """Each read returns None if the client has to make it again. Calls block."""

    def __init__(self, settings: BucketSettings, client: Any) -> None:
        keys = (settings.access_key_id, settings.secret_access_key, settings.session_token)
        self._signer = S3SigV4Auth(Credentials(*keys), "s3", settings.region)
        self._parser = create_parser("rest-xml")
        self._tagging = client.meta.service_model.operation_model("GetObjectTagging").output_shape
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

    def tags(self, key: str, version: str) -> dict[str, str] | None:
        reply = self._send("GET", key, version, tagging="")
        if reply is None or reply.status != 200:
            return None
        parts = {"status_code": 200, "headers": {}, "body": reply.data}
        return tags_in(self._parser.parse(parts, self._tagging))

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


def tags_in(reply: Json) -> dict[str, str]:
    return {tag["Key"]: tag["Value"] for tag in reply.get("TagSet", ())}
