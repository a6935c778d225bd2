"""Storage for the saved copies that an undo needs."""

from typing import BinaryIO, Protocol


class LostBlob(Exception):
    """A saved copy is missing, or its contents do not match its digest."""


class Blobs(Protocol):
    """Stores bytes under their SHA-256 digest. Calls block, so make large ones in a thread.

    A blob becomes durable together with the intent or the outcome that lists its digest.
    """

    @property
    def is_preview(self) -> bool:
        """Whether the unit will be discarded, so that only what `diff` shows is worth saving."""

    def put(self, data: bytes) -> str:
        """Save bytes, and return their digest."""

    def put_file(self, path: str) -> str:
        """Save a file of any size without holding it in memory, and return its digest."""

    def open(self, digest: str) -> BinaryIO:
        """Open a blob after checking its digest. Raises `LostBlob`."""
