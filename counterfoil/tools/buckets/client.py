"""Building botocore clients that take nothing from the environment, `~/.aws` or the machine."""

from datetime import datetime
from typing import Any

from botocore.config import Config
from botocore.configprovider import (
    BOTOCORE_DEFAUT_SESSION_VARIABLES,
    ConfigValueStore,
    ConstantProvider,
)
from botocore.credentials import CredentialResolver
from botocore.loaders import Loader
from botocore.session import Session
from botocore.utils import parse_timestamp

from counterfoil.tools.buckets.settings import BucketSettings

CONNECTIONS = 8
# The default search starts in ~/.aws/models, whose files can redirect every request.
_LOADER = Loader([Loader.BUILTIN_DATA_PATH], include_default_search_paths=False)


def new_clients(settings: BucketSettings) -> tuple[Any, Any]:
    """Return a client for reads, which retries, and one for writes, which sends each just once."""
    session = _isolated_session()

    def client(attempts: int) -> Any:
        config = Config(
            signature_version="s3v4",
            s3={"addressing_style": settings.addressing},
            retries={"mode": "standard", "total_max_attempts": attempts},
            connect_timeout=min(10, settings.timeout),
            read_timeout=settings.timeout,
            max_pool_connections=CONNECTIONS,
            proxies={},
            ignore_configured_endpoint_urls=True,
            # Many compatible servers refuse the newer checksums. Uploads carry Content-MD5.
            request_checksum_calculation="when_required",
            response_checksum_validation="when_required",
        )
        return session.create_client(
            "s3",
            region_name=settings.region,
            endpoint_url=settings.url,
            verify=settings.ca_file or True,
            aws_access_key_id=settings.access_key_id,
            aws_secret_access_key=settings.secret_access_key,
            aws_session_token=settings.session_token,
            config=config,
        )

    return client(3), client(1)


def _isolated_session() -> Session:
    """Make a session whose settings are constants, and which has nowhere to find credentials."""
    values = {name: entry[2] for name, entry in BOTOCORE_DEFAUT_SESSION_VARIABLES.items()}
    values.update(config_file=None, credentials_file=None)
    constants = {name: ConstantProvider(value) for name, value in values.items()}
    session = Session()
    session.register_component("config_store", ConfigValueStore(constants))
    session.register_component("credential_provider", CredentialResolver([]))
    session.register_component("data_loader", _LOADER)
    parsers = session.get_component("response_parser_factory")
    parsers.set_parser_defaults(timestamp_parser=_parse_time)
    return session


def _parse_time(text: str) -> Any:
    """botocore's own way takes most of the time that it spends on a listing."""
    try:
        return datetime.fromisoformat(text)
    except ValueError:
        return parse_timestamp(text)
