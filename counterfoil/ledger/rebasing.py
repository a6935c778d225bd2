"""Storing payloads anew, so that they no longer rest on a base that is to be erased."""

import io
from collections.abc import Iterable
from functools import partial

from counterfoil.ledger import packing
from counterfoil.ledger.holds import DIFFERENCE, Holds
from counterfoil.ledger.payloads import Payloads
from counterfoil.ledger.store import Sql, Store


def rebase(store: Store, work: str, digests: Iterable[str]) -> None:
    """Store the first of a base's differences whole, and the others as differences from that.

    Each payload can be read at every step, and holds whichever base it may be resting on. `work`
    has to hold the payloads. Blocks, and raises `LostBlob`.
    """
    payloads, base, base_data = Payloads(store.payload_store), None, b""

    def hold(digest: str, base: str, sql: Sql) -> None:
        Holds(sql, store.payload_store).add({DIFFERENCE + digest: [base]}, {})

    def release(digest: str, base: str | None, size: int, sql: Sql) -> None:
        Holds(sql, store.payload_store).note_stored_anew(digest, base, size)

    for digest in digests:
        data, small = payloads.get(digest), None
        if base and (small := packing.difference(digest, data, base, base_data)):
            store.write_blocking(partial(hold, digest, base))
        stored = small or packing.packed(digest, data)
        store.payload_store.store_large(digest, io.BytesIO(stored), work)
        store.write_blocking(partial(release, digest, base if small else None, len(small or data)))
        if not small:
            base, base_data = digest, data
