"""One `[buckets.NAME]` table."""

from typing import Annotated, Literal

from pydantic import AfterValidator, AnyHttpUrl, Field, StringConstraints

from counterfoil.backend import Bytes, Resource, Seconds, Settings

# A credential that was pasted, or read from a file, often ends in a line break.
_Credential = Annotated[str, StringConstraints(strip_whitespace=True, pattern=r"^[ -~]+$")]


def _without_secrets(url: AnyHttpUrl) -> AnyHttpUrl:
    if url.username or url.password or url.query or url.fragment:
        raise ValueError("it takes no user, password or query")
    return url


class BucketSettings(Settings):
    bucket: Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.-]{0,254}$")]
    endpoint: Annotated[AnyHttpUrl, AfterValidator(_without_secrets)] | None = None
    region: Annotated[str, Field(pattern=r"^[A-Za-z0-9]+(-[A-Za-z0-9]+)*$")] = "us-east-1"
    addressing: Literal["auto", "path", "virtual"] = "auto"
    access_key_id: _Credential = Field(repr=False)
    secret_access_key: _Credential = Field(repr=False)
    session_token: _Credential | None = Field(None, repr=False)
    ca_file: str | None = None
    save_limit: Bytes = 1024**3
    timeout: Annotated[Seconds, Field(gt=0)] = 60
    settle: Seconds = 120

    @property
    def url(self) -> str | None:
        """The server's address, or None for Amazon's."""
        return str(self.endpoint).rstrip("/") if self.endpoint else None

    @property
    def target(self) -> str:
        return f"{self.url or 's3:/'}/{self.bucket}"

    def resource(self, key: str) -> Resource:
        return Resource(f"{self.target}/{key}", key)
