"""What outlasts a schedule: the nurseries and the real servers. Most start when first needed."""

import os
import shutil
import tarfile
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from functools import cached_property
from pathlib import Path

from simulator.processes import Nursery

SERVERS = ("postgres", "mail", "upstream", "s3")
_CHECKOUT = Path(__file__).parents[1]


class Services(ExitStack):
    def __init__(self, parent, servers, sabotage):
        super().__init__()
        self.servers, self._sabotage = servers, sabotage
        made = tempfile.TemporaryDirectory(prefix="counterfoil-", dir=parent)
        self.folder = Path(self.enter_context(made)).resolve()
        self.home = self.folder / "home"
        self.home.mkdir()
        self.environment = {
            "PATH": os.pathsep.join({os.path.dirname(shutil.which("git")): 1, "/bin": 1}),
            "HOME": str(self.home),
            "TMPDIR": str(self.home),
            "PYTHONPATH": str(_CHECKOUT),
            "GIT_CONFIG_NOSYSTEM": "1",
            **{f"GIT_{who}_NAME": "Test" for who in ("AUTHOR", "COMMITTER")},
            **{f"GIT_{who}_EMAIL": "test@example.test" for who in ("AUTHOR", "COMMITTER")},
        }

        if "s3" in servers:
            # Its first bucket takes many seconds, in which other schedules can be played.
            self._late = self.enter_context(ExitStack())
            self.buckets = self.enter_context(ThreadPoolExecutor(1)).submit(self._buckets)

    def _nursery(self, module, code, *words):
        return self.enter_context(closing(Nursery(module, code, self.environment, *words)))

    @cached_property
    def today(self):
        return self._nursery("today", _CHECKOUT, self._sabotage, *self.servers)

    @cached_property
    def released(self):
        with tarfile.open(_CHECKOUT / "tests/release/package-1.tar.xz") as package:
            package.extractall(self.folder / "released", filter="data")
        return self._nursery("released", self.folder / "released")

    @cached_property
    def postgres(self):
        from tests.harness import postgres

        return self.enter_context(postgres.serving())

    @cached_property
    def portal(self):
        from anyio.from_thread import start_blocking_portal

        return self.enter_context(start_blocking_portal())

    def _buckets(self):
        """Without versioning, and with it."""
        from tests.harness import seaweedfs

        server = self._late.enter_context(seaweedfs.serving())
        return [server.bucket(versioned=each) for each in (False, True)]
