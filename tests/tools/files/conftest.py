import os
import tempfile
from pathlib import Path

import pytest

from tests.harness.platforms import require


@pytest.fixture
def other_volume(tmp_path):
    """An empty folder that no rename from the test's own folder can reach."""
    require("Linux")
    if not os.path.isdir("/dev/shm") or os.stat("/dev/shm").st_dev == tmp_path.stat().st_dev:
        pytest.skip("/dev/shm is not a second volume here")
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        yield Path(folder).resolve()
