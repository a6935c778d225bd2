"""The two small reads that a rollback makes for each object, at half of their usual cost.

botocore's client spends longer on such a request than a store does. These use only its signer, its
connections and its parser. The client is left to retry, to follow redirects and to word errors.
"""

from collections.abc import Mapping
from typing import Any
from urllib.parse import quote, urlencode

from botocore.auth import S3SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials
from botocore.exceptions import BotoCoreError
from botocore.httpsession import URLLib3Session
from botocore.parsers import create_parser

from counterfoil.backend import Json
from counterfoil.tools.buckets.client import CONNECTIONS
from counterfoil.tools.buckets.settings import BucketSettings


class QuickReads:
    """Each read returns None if the client has to make it again. Calls block."""

    def __init__(self, settings: BucketSettings, client: Any) -> None:
        keys = (settings.access_key_id, settings.secret_access_key, settings.session_token)
        self._signer = S3SigV4Auth(Credentials(*keys), "s3", settings.region)
        self._session = URLLib3Session(
            verify=settings.ca_file or True,
            proxies={},
            timeout=client.meta.config.connect_timeout,
            max_pool_connections=CONNECTIONS,
        )
        self._parser = create_parser("rest-xml")
        self._tagging = client.meta.service_model.operation_model("GetObjectTagging").output_shape
        # The client knows whether the bucket's name goes in the host or in the path.
        url = client.generate_presigned_url("head_object", {"Bucket": settings.bucket, "Key": "k"})
        self._bucket_url: str = url.partition("?")[0].removesuffix("k")

    def headers(self, key: str, version: str) -> Mapping[str, str] | None:
        """Return an object's headers by their names in lower case, or none if it is missing."""
        reply = self._send("HEAD", key, version)
        if reply is None or reply.status_code not in (200, 404):
            return None
        found = reply.headers.items() if reply.status_code == 200 else ()
        return {name.lower(): value for name, value in found}

    def tags(self, key: str, version: str) -> dict[str, str] | None:
        reply = self._send("GET", key, version, tagging="")
        if reply is None or reply.status_code != 200:
            return None
        parts = {"status_code": 200, "headers": {}, "body": reply.content}
        return tags_in(self._parser.parse(parts, self._tagging))

    def _send(self, method: str, key: str, version: str, **query: str) -> Any:
        query |= {"versionId": version} if version else {}
        url = f"{self._bucket_url}{quote(key)}?{urlencode(query, quote_via=quote)}"
        request = AWSRequest(method, url.removesuffix("?"))
        self._signer.add_auth(request)
        try:
            return self._session.send(request.prepare())
        except BotoCoreError:
            return None


def tags_in(reply: Json) -> dict[str, str]:
    return {tag["Key"]: tag["Value"] for tag in reply.get("TagSet", ())}
