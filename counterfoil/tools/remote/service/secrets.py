"""Removing a service's credentials from everything that the service sends back."""

import base64
import re
from collections.abc import Iterable
from contextlib import suppress
from urllib.parse import quote, quote_plus

from counterfoil.support.expressions import Unevaluable
from counterfoil.support.values import Json, canonical, encodable, fingerprint
from counterfoil.tools.oauth.grants import Grant

MARK = "[credential removed]"
MAX_DEPTH = 100
TOO_DEEP = f"nests more than {MAX_DEPTH} levels deep"

_LONG_SECRET_CHARACTERS = 8
"""A shorter secret could also be an ordinary word in the user's data. It is removed from data only
where it is labelled as a credential."""
_REMEMBERED_TOKENS = 16
_NAME = re.compile(
    r"authoriz|(?<![a-z])(?:auth|key|jwt|sig)(?![a-z])|apikey|token|secret|passw|cookie|"
    r"session|signature|credential"
)


def names_a_credential(name: str) -> bool:
    return bool(_NAME.search(name.lower()))


def looks_like_a_token(word: str) -> bool:
    """Whether a word has a long run of mixed letters and digits, or a UUID.

    Ordinary words joined by hyphens do not count.
    """
    runs = re.findall(r"[A-Za-z0-9]{16,}|\b[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-\w{12}", word)
    return any(not run.isalpha() and not run.isdigit() for run in runs)


def refuse_mark(value: Json) -> None:
    """Raise `Unevaluable` if a value that is about to be sent contains `MARK`.

    Sending the mark would overwrite the real credential, or address nothing and get a 404.
    """
    if MARK in canonical(value):
        raise Unevaluable(f"a value held a credential, and is now only '{MARK}'")


class Secrets:
    """One service's credentials, in every form in which the service may echo them."""

    def __init__(self, values: Iterable[str] = (), fields: Iterable[str] = ()) -> None:
        """`fields` names the reply fields that hold secrets which the service itself creates."""
        self._fields = frozenset(fields)
        self._configured = _forms(values)
        self._login: list[str] = []
        self._tokens: list[str] = []
        self._index(self._configured)

    def add_grant(self, grant: Grant) -> None:
        """Remove a login's tokens too. Recent ones are kept, for replies that are on their way."""
        self._login = [grant.account.login]
        if not set(grant.secrets).issubset(self._tokens):
            earlier = [token for token in self._tokens if token not in grant.secrets]
            self._tokens = [*grant.secrets, *earlier][:_REMEMBERED_TOKENS]
            self._index(self._configured | _forms(self._tokens))

    def _index(self, forms: set[str]) -> None:
        self._all = sorted(forms, key=len, reverse=True)
        self._long = [form for form in self._all if len(form) >= _LONG_SECRET_CHARACTERS]
        self._short = forms.difference(self._long)

    def stamp(self, salt: str) -> str:
        """Return a digest that identifies these credentials, but is too short to leak them.

        A new login changes it, and a refresh does not.
        """
        return fingerprint([salt, sorted(self._configured), *self._login])[:4]

    def clean_text(self, text: str) -> str:
        """Remove every credential, however short, from text for people, such as an error."""
        for form in self._all:
            text = text.replace(form, MARK)
        return encodable(text)

    def data(self, value: Json, depth: int = 0) -> Json:
        """Remove credentials from a reply. Raises `RecursionError` if it is too deeply nested."""
        if isinstance(value, str):
            for form in self._long:
                value = value.replace(form, MARK)
            for form in self._short:
                if form in value:
                    value = _remove_labelled(form, value)
            return encodable(value)
        if depth > MAX_DEPTH:
            raise RecursionError
        cleaned = value
        if isinstance(value, dict):
            cleaned = {
                self.data(key): MARK if self._is_secret(key, child) else self.data(child, depth + 1)
                for key, child in value.items()
            }
        elif isinstance(value, list):
            cleaned = [self.data(child, depth + 1) for child in value]
        # Return the original if nothing was removed, so that a large reply is not held twice.
        return value if cleaned == value else cleaned

    def _is_secret(self, name: str, value: Json) -> bool:
        short = isinstance(value, str) and value in self._short and names_a_credential(name)
        return short or name in self._fields


def _remove_labelled(secret: str, text: str) -> str:
    """Remove a secret only where it is labelled, as in `api_key=SECRET`."""
    named = rf"""((?i:{_NAME.pattern})[\w-]{{0,40}}["']?\s?[=:]\s?["']?)"""
    return re.sub(rf"{named}{re.escape(secret)}(?!\w)", rf"\1{MARK}", text)


def _forms(values: Iterable[str]) -> set[str]:
    return {form for value in values for form in _spellings(value) if len(form) > 2}


def _spellings(value: str) -> set[str]:
    """Return a secret, its parts, and the encodings in which a service may echo them."""
    scheme, _, rest = value.partition(" ")
    parts = {value, rest.strip() if scheme.isalpha() else value}
    parts.update(re.findall(r'=\s*"?([^;,"\s]{8,})', value))
    if scheme.lower() == "basic":
        with suppress(ValueError):
            pair = base64.b64decode(rest).decode()
            user, _, password = pair.partition(":")
            parts.update((pair, password or user, user if looks_like_a_token(user) else ""))
    escaped = (lambda p: quote(p, safe=""), quote_plus, lambda p: p.replace("/", "\\/"))
    return parts | {escape(part) for part in parts for escape in escaped}
