"""Who is asking: an agent or a person, with a token or without."""

import re
import threading
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from counterfoil.ledger.tokens import Role
from counterfoil.support.errors import Failure
from counterfoil.support.values import fingerprint

_TOKEN_NAME = re.compile(r"[a-z0-9][a-z0-9._@-]{0,63}")


class CallerName(NamedTuple):
    """The parts of a caller's name. The ledger stores nothing else about a caller.

    An agent without a token is named `USER:DIGEST`, for the system user and the server's targets.
    The holder of a token has the token's name, and a person at a terminal has the system user's.
    """

    user: str
    """The name to show to people: the system user's or the token's."""
    is_token: bool
    """True if the name is a valid token name. The name of an agent without a token never is."""

    @classmethod
    def parse(cls, name: str) -> "CallerName":
        """Split a caller's name as the ledger stores it."""
        return cls(name.partition(":")[0], _TOKEN_NAME.fullmatch(name) is not None)


class Conversation:
    """The work of the one agent that a server without tokens serves. Any thread may use it."""

    def __init__(self) -> None:
        self._runs: dict[str, float] = {}
        self._lock = threading.Lock()

    @property
    def runs(self) -> dict[str, float]:
        """A copy of when the agent last used each run, by the run's id. The latest is last."""
        with self._lock:
            return self._runs.copy()

    def note_use(self, run: str, now: float) -> None:
        """Make a run the most recently used one."""
        with self._lock:
            self._runs.pop(run, None)
            self._runs[run] = now


@dataclass(frozen=True)
class Caller:
    """Who is making a request. Build one with the class methods."""

    name: str
    """The name under which the ledger records the caller's work. See `CallerName`."""
    is_person: bool = False
    """True at a terminal, and with an approver's or operator's token. Never with an agent's."""
    roles: tuple[Role, ...] | None = None
    """The roles of the caller's token. A caller who presented no token needs no role."""
    client: str | None = None
    """The name and version of the program that made the request."""
    conversation: Conversation | None = None
    """None for a person, and for the holder of a token, whose calls may go to any replica."""
    session: str | None = None
    """The client's conversation that the request is part of, if its hooks have said so."""
    means_all_projects: bool = False
    """A person has said that `last` is the latest run of any project."""

    @classmethod
    def local_agent(cls, user: str, targets: Sequence[str]) -> "Caller":
        """Return the single agent of a server that takes no tokens."""
        return cls(f"{user}:{fingerprint(targets)[:8]}", conversation=Conversation())

    @classmethod
    def local_person(cls, user: str) -> "Caller":
        """Return a person at a terminal, or on the review page of their own machine."""
        return cls(user, is_person=True)

    @classmethod
    def token_holder(cls, name: str, roles: Collection[Role]) -> "Caller":
        """Return the agent or person who has presented the token of this name."""
        return cls(name, is_person=Role.AGENT not in roles, roles=tuple(roles))

    @property
    def has_token(self) -> bool:
        """Whether the caller presented a token."""
        return self.roles is not None

    def has_any_role(self, roles: Collection[Role]) -> bool:
        """Whether the caller has one of these roles, or presented no token and so needs none."""
        return self.roles is None or any(role in roles for role in self.roles)

    def require_any_role(self, roles: Collection[Role], action: str) -> None:
        """Raise `denied` unless `has_any_role`. `action` is the subject of the message."""
        if not self.has_any_role(roles):
            problem = f"takes the role of {' or '.join(roles)}, which {self.name} lacks"
            raise Failure(
                "denied",
                f"{action} {problem if roles else 'cannot be done with a token'}.",
                hint="Leave it to someone who has that role.",
            )

    def may_act_for(self, owner: str) -> bool:
        """Whether the caller may handle `owner`'s work. An agent may handle only its own."""
        return self.is_person or self.name == owner

    def may_use_client(self, client: str | None) -> bool:
        """Whether a recorded client may be the caller's own program.

        The versions may differ, and a client with no name matches any other.
        """
        if not (client and self.client):
            return True
        return client.rpartition(" ")[0] == self.client.rpartition(" ")[0]
