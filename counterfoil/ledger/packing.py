"""How a payload's bytes are stored: as they are, compressed, or as a difference from another.

A packed payload is a header and a Zstandard frame. The header is a frame that `zstd -d` skips. It
holds the payload's own digest, which no unpacked payload can start with, and that of its base. A
base is never itself a difference, so reading a payload takes at most two.
"""

import hashlib
import io
import struct
from typing import BinaryIO, NamedTuple, cast

import zstandard

from counterfoil.support.durable import CHUNK_BYTES
from counterfoil.support.errors import Failure

MAX_DIFFERENCE_BYTES = 16 * 1024 * 1024
"""A larger payload is neither a difference nor a base, since both have to be in memory."""
DAMAGE = zstandard.ZstdError

_SKIPPED_FRAME = struct.pack("<II", 0x184D2A5C, 64)
_NO_BASE = bytes(32)
_HEADER_BYTES = len(_SKIPPED_FRAME) + 64
_WORTH_PACKING_BYTES = 8 * 1024
_WORTH_PACKING_SHARE = 0.9
_WORTH_A_BASE_SHARE = 0.25


class Header(NamedTuple):
    base: str | None


def _header(digest: str, base: str | None = None) -> bytes:
    return _SKIPPED_FRAME + bytes.fromhex(digest) + (bytes.fromhex(base) if base else _NO_BASE)


def read_header(digest: str, stored: BinaryIO) -> Header | None:
    """Read past the header of a stored payload. If it has none, rewind it and return None."""
    start = stored.read(_HEADER_BYTES)
    if len(start) == _HEADER_BYTES and start[:8] == _SKIPPED_FRAME and start[8:40].hex() == digest:
        return Header(None if start[40:] == _NO_BASE else start[40:].hex())
    stored.seek(0)
    return None


def packed(digest: str, data: bytes) -> bytes:
    """Return the bytes to store for a payload: compressed, if that saves enough."""
    if len(data) < _WORTH_PACKING_BYTES:
        return data
    small = _header(digest) + zstandard.compress(data, 1)
    return small if len(small) < _WORTH_PACKING_SHARE * len(data) else data


def difference(digest: str, data: bytes, base: str, base_data: bytes) -> bytes | None:
    """Return a payload as its difference from a base, or None if they have too little in common."""
    window = max(len(data), len(base_data)).bit_length() + 1
    # The table has to be large enough to find a match anywhere in the base.
    settings = zstandard.ZstdCompressionParameters.from_level(
        3, window_log=window, hash_log=window - 3, chain_log=window - 3
    )
    packer = zstandard.ZstdCompressor(compression_params=settings, dict_data=_prefix(base_data))
    small = packer.compress(data)
    is_tiny = len(small) < len(data) / 100
    is_worth_it = is_tiny or len(small) < _WORTH_A_BASE_SHARE * len(packed(digest, data))
    return _header(digest, base) + small if is_worth_it else None


def _prefix(base_data: bytes) -> zstandard.ZstdCompressionDict:
    return zstandard.ZstdCompressionDict(base_data, zstandard.DICT_TYPE_RAWCONTENT)


def unpacking(stored: BinaryIO, base_data: bytes | None) -> BinaryIO:
    """Return a stream of the payload whose header has been read. Closing it closes `stored`."""
    unpacker = zstandard.ZstdDecompressor(None if base_data is None else _prefix(base_data))
    return cast(BinaryIO, unpacker.stream_reader(stored))


def packing(digest: str, source: BinaryIO) -> BinaryIO:
    """Return a stream of the bytes to store for a payload of any size.

    Reading it to its end raises if the source does not have the digest.
    """
    sample = source.read(CHUNK_BYTES)
    source.seek(0)
    checked = cast(BinaryIO, io.BufferedReader(_Checked(digest, source)))
    if packed(digest, sample) is sample:
        return checked
    frame = cast(BinaryIO, zstandard.ZstdCompressor(1).stream_reader(checked))
    return cast(BinaryIO, io.BufferedReader(_Prefixed(_header(digest), frame)))


class _Checked(io.RawIOBase):
    def __init__(self, digest: str, source: BinaryIO) -> None:
        self._digest = digest
        self._source = source
        self._seen = hashlib.sha256()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: memoryview) -> int:  # type: ignore[override]
        self._seen.update(data := self._source.read(len(buffer)))
        if not data and self._seen.hexdigest() != self._digest:
            message = "A file changed while it was being saved."
            raise Failure("conflict", message, hint="Try the call again.")
        buffer[: len(data)] = data
        return len(data)


class _Prefixed(io.RawIOBase):
    def __init__(self, prefix: bytes, rest: BinaryIO) -> None:
        self._prefix = io.BytesIO(prefix)
        self._rest = rest

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: memoryview) -> int:  # type: ignore[override]
        data = self._prefix.read(len(buffer)) or self._rest.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)
