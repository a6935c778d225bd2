"""The `[capture]` section."""

from typing import Annotated

from pydantic import Field

from counterfoil.support.settings import Bytes, Settings


class CaptureSettings(Settings):
    skip: tuple[str, ...] = ()
    """Globs for the names or paths of further folders whose contents need no saving."""
    save: tuple[str, ...] = ()
    """Globs for folders that are saved even if they seem regenerable."""
    max_file: Annotated[Bytes, Field(gt=0)] = 100 * 1024**2
    max_size: Annotated[Bytes, Field(gt=0)] = 2 * 1024**3
    max_entries: int = Field(default=200_000, gt=0)
