"""Refs that keep a commit for as long as the ledger keeps the effect that needs it.

Each is named for a saved copy of that effect's, so that its expiry shows without a word from the
engine, and for the ledger, so that one ledger leaves another's refs alone.
"""

from typing import Literal

from counterfoil.registry.contract import LostBlob
from counterfoil.registry.values import fingerprint
from counterfoil.tools.git.job import Job
from counterfoil.tools.git.record import Record
from counterfoil.tools.git.repository import OURS, Repository

Why = Literal["undone", "pushed"]


def ref_for(repo: Repository, record: Record, why: Why) -> str:
    return f"{OURS}{why}/{_ledger(repo)}-{record.shown}"


def _ledger(repo: Repository) -> str:
    return fingerprint(repo.stage.workspace.ledger)[:8]


def release_expired(repo: Repository, job: Job) -> None:
    expired = []
    for ref in repo.refs:
        ledger, _, digest = ref.rpartition("/")[2].partition("-")
        if ref.startswith(OURS) and ledger == _ledger(repo):
            try:
                repo.view.blobs.open(digest).close()
            except LostBlob:
                expired.append(f"delete {ref}\n")
    if expired:
        job.run("update-ref", "--stdin", feed="".join(expired).encode())
