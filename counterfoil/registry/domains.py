"""Backends that share one lock and one staged view."""

from collections.abc import Iterable

from counterfoil.registry.contract import Backend


def domain_of(backend: Backend) -> str:
    """A backend's own target, unless it names another's as `extends`.

    The unit of a backend that extends another takes that one's steps, reads and intents too.
    """
    return getattr(backend, "extends", backend.target)


def extends_another(backend: Backend) -> bool:
    return domain_of(backend) != backend.target


def is_stepwise(backend: Backend) -> bool:
    """Whether it holds no lock, so that each step is prepared just before it is applied."""
    return getattr(backend, "stepwise", False)


def is_local(backend: Backend) -> bool:
    """Whether its target is on this host, so that its name means something else on another."""
    return getattr(backend, "local", False)


def openers(backends: Iterable[Backend]) -> dict[int, Backend]:
    """By the `id` of each of these backends, the one among them that begins its units."""
    distinct = {id(backend): backend for backend in backends}
    widest = {domain_of(each): each for each in distinct.values() if extends_another(each)}
    return {key: widest.get(domain_of(each), each) for key, each in distinct.items()}
