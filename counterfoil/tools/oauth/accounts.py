"""Whose login an effect was made with, and whether another login is the same account's."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Self

from counterfoil.support.values import Json, JsonObject, canonical, clip, fingerprint

_CLAIMS = ("iss", "sub", "tid", "tenant", "tenant_id", "org_id", "workspace_id", "team_id")
"""The claims that name a user and, where one user can have several, their organisation."""


@dataclass(frozen=True)
class Account:
    """What is known of who a login acts as. It is stored in undo data, and holds no credential."""

    login: str
    """A random id. Each login has a new one, and a refresh keeps it."""
    ids: dict[str, str] = field(default_factory=dict)
    """A digest of the account's id, under each source that told it."""
    name: str = ""
    """What to call the account, or empty if no source told it."""

    def is_same(self, other: Self) -> bool | None:
        """Whether both are one account, or None if nothing tells."""
        if self.login == other.login:
            return True
        sources = self.ids.keys() & other.ids.keys()
        return all(self.ids[each] == other.ids[each] for each in sources) if sources else None

    @property
    def key(self) -> Json:
        """A value that is equal only for logins that are surely the same account's."""
        return self.ids or self.login

    def with_tokens(self, tokens: Mapping[str, Json]) -> "Account":
        """Add what those of the tokens that are JWTs say of their subject."""
        ids, name = dict(self.ids), self.name
        for kind, token in tokens.items():
            if (claims := _claims_of(token)).get("sub"):
                ids[kind] = fingerprint([claims.get(each) for each in _CLAIMS])
                name = name or str(claims.get("email") or claims["sub"])
        return Account(self.login, ids, clip(name, 100))

    def with_answer(self, question: JsonObject, answer: Json) -> "Account":
        """Add the service's answer to a read. Only answers to the same read are compared."""
        ids = {**self.ids, f"read {fingerprint(question)[:16]}": fingerprint(answer)}
        name = answer if isinstance(answer, str) else canonical(answer)
        return Account(self.login, ids, clip(name, 100))


def _claims_of(token: Json) -> JsonObject:
    import jwt

    try:
        # The token came straight from the token endpoint, so a signature would prove no more.
        return jwt.decode(token, options={"verify_signature": False})
    except jwt.InvalidTokenError:
        return {}
