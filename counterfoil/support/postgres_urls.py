"""The address of a PostgreSQL database, and keeping its password out of every message."""

import re
from typing import TYPE_CHECKING
from urllib.parse import quote

from counterfoil.support.errors import misconfigured, missing_extra

if TYPE_CHECKING:
    import psycopg

SCHEME = re.compile(r"postgres(?:ql)?(?:\+\w+)?://")


class Address:
    """A parsed PostgreSQL URL. `target` names the database without any credentials."""

    def __init__(self, url: str, origin: str, place: str) -> None:
        """Parse a `url` that starts with `SCHEME`. `origin` and `place` locate it, for errors."""
        try:
            import psycopg
        except ImportError:
            raise missing_extra(origin, place, "PostgreSQL needs psycopg", "postgres") from None
        invalid = misconfigured(
            origin,
            place,
            "it is not a valid URL",
            "In a password, write @ as %40, / as %2F, ? as %3F and % as %25. "
            "After the ?, give only what psql would take, such as sslmode.",
        )
        try:
            self._parts = psycopg.conninfo.conninfo_to_dict(SCHEME.sub("postgresql://", url, 1))
        except (psycopg.Error, ValueError):
            # libpq's own message may quote the password.
            raise invalid from None
        host, port, name = (str(self._parts.get(part) or "") for part in ("host", "port", "dbname"))
        # These signs mean that part of a password was parsed as the host, port or database.
        if "@" in host + name or port.strip("0123456789,"):
            raise invalid
        host = host or str(self._parts.get("hostaddr") or "local")
        self.user = str(self._parts.get("user") or "")
        self.target = f"postgresql://{host}:{port or 5432}/{name or self.user}"

    def connect(self, **defaults: str | int) -> "psycopg.Connection":
        """Connect. The URL's own options win over `defaults`. Raises `psycopg.Error`."""
        import psycopg

        options = {**defaults, **self._parts, "client_encoding": "UTF8"}
        return psycopg.connect(psycopg.conninfo.make_conninfo("", **options))

    def scrubbed(self, text: str) -> str:
        """Return the text with this address's passwords replaced by asterisks."""
        for secret in filter(None, map(self._parts.get, ("password", "sslpassword"))):
            for spelling in (str(secret), quote(str(secret), safe="")):
                text = text.replace(spelling, "***")
        return text
