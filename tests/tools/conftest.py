import pytest

from counterfoil.tools.remote import reading


@pytest.fixture(autouse=True)
def _no_pauses(monkeypatch):
    monkeypatch.setattr(reading, "PAUSES_SECONDS", (0, 0, 0))
