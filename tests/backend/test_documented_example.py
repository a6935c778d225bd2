"""The test in docs/conformance.md passes on the backend in docs/backends.md."""

import sys
from types import ModuleType

import pytest

from counterfoil.backend import Outcome, Verdict
from counterfoil.backend.conformance import CHECKS, BrokenPromise
from tests.test_docs import blocks, text_of

pytestmark = pytest.mark.slow


@pytest.fixture
def page(monkeypatch):
    """The page's test module, which has imported the example backend."""
    for name, source in (("counterfoil_flags", "backends"), ("test_flags", "conformance")):
        monkeypatch.setitem(sys.modules, name, module := ModuleType(name))
        exec(blocks("python", f"docs/{source}.md")[0], vars(module))
    return module


@pytest.mark.parametrize("check", CHECKS, ids=str)
def test_the_example_backend_passes(page, check):
    page.test_conformance(check)


def test_a_failure_reads_as_the_page_shows_it(page, monkeypatch):
    unit = sys.modules["counterfoil_flags"].Unit

    async def apply(self, changes, real=unit.apply):
        await real(self, changes)
        return [Outcome(Verdict.APPLIED, "Its row is there.")]

    async def probe(self, intents):
        return [Outcome(Verdict.ABSENT, "It has no row.")]

    monkeypatch.setattr(unit, "apply", apply)
    monkeypatch.setattr(unit, "probe", probe)
    (check,) = (check for check in CHECKS if check.name == "crash_in_call")
    with pytest.raises(BrokenPromise) as caught:
        page.test_conformance(check)
    (shown,) = blocks("text", "docs/conformance.md")
    assert str(caught.value).startswith(shown)
    assert "Crash after apply, before the receipt, and restart." in str(caught.value)


def test_the_page_lists_every_check():
    table = text_of("docs/conformance.md").partition("| check |")[2].partition("\n\n")[0]
    assert [row.split("`")[1] for row in table.splitlines()[2:]] == list(map(str, CHECKS))
