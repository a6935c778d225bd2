import pytest

from counterfoil.clients import hook_trial, trial


@pytest.fixture
def unproved(monkeypatch):
    """Starting the server takes seconds, and other tests do it."""

    async def count_tools(*given):
        return 0

    monkeypatch.setattr(trial, "count_tools", count_tools)
    monkeypatch.setattr(hook_trial, "prove", lambda *given: None)
