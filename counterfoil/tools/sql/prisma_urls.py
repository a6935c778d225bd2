"""Reading the parameters that Prisma adds to a PostgreSQL URL, which libpq does not know."""

import re
from urllib.parse import unquote

from counterfoil.support.errors import misconfigured

_PARTS = re.compile(r"([^/]*//(?:[^@/]*@)?[^?]*)\??(.*)", re.DOTALL)
_OF_ITS_OWN_POOL = {
    *("connection_limit", "pool_timeout", "socket_timeout", "pgbouncer", "statement_cache_size"),
    *("max_connection_lifetime", "max_idle_connection_lifetime", "single_use_connections"),
}
_ONLY_PRISMAS = {"schema", "sslaccept", "sslidentity", *_OF_ITS_OWN_POOL}


def for_libpq(url: str, origin: str, place: str) -> tuple[str, str | None]:
    """Return a URL as libpq takes it, and the schema that it names, if any."""
    parts = _PARTS.fullmatch(url)
    assert parts is not None
    given = dict(pair.partition("=")[::2] for pair in parts[2].split("&") if pair)
    if _ONLY_PRISMAS.isdisjoint(given):
        return url, None
    if "sslidentity" in given:
        advice = "Export the certificate and its key as PEM files, and give sslcert and sslkey."
        raise misconfigured(origin, place, "sslidentity is not supported", advice)
    kept = {name: value for name, value in given.items() if name not in _ONLY_PRISMAS}
    # To Prisma, sslcert is the server's certificate. To libpq it is the client's, with its sslkey.
    if "sslcert" in kept and kept.keys().isdisjoint(("sslkey", "sslrootcert")):
        kept["sslrootcert"] = kept.pop("sslcert")
    is_strict = given.get("sslaccept", "accept_invalid_certs") != "accept_invalid_certs"
    if is_strict and kept.get("sslmode") != "disable":
        kept = {"sslrootcert": "system", **kept, "sslmode": "verify-full"}
    query = "&".join(f"{name}={value}" for name, value in kept.items())
    return f"{parts[1]}?{query}".removesuffix("?"), unquote(given.get("schema", "")) or None
