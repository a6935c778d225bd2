"""A real server under a cap on memory and CPU time. One that overruns dies, and its test fails."""

import re
from pathlib import Path

from tests.harness.platforms import require
from tests.harness.processes import Wire
from tests.harness.rig import ToolError

MIB = 1024**2


def cap(pid, memory_mib=1024, cpu_seconds=30):
    """Cap a running process, and those that it starts from now on."""
    import resource

    # Not the address space, of which each thread reserves much that it never uses.
    resource.prlimit(pid, resource.RLIMIT_DATA, (memory_mib * MIB,) * 2)
    # CPU time, which a busy machine does not use up.
    resource.prlimit(pid, resource.RLIMIT_CPU, (cpu_seconds,) * 2)


def peak_mib(pid):
    """The most memory that a running process has held."""
    status = Path(f"/proc/{pid}/status").read_text(encoding="utf-8")
    return int(re.search(r"VmHWM:\s*(\d+)", status)[1]) / 1024


def skip_unless_caps_work():
    require("Linux")


class Capped(Wire):
    """`with Capped(serve_command(rig)) as server`. The caps are for the server's whole life."""

    def __init__(self, command, *, memory_mib=1024, cpu_seconds=30, **options):
        skip_unless_caps_work()
        super().__init__(command, **options)
        cap(self.process.pid, memory_mib, cpu_seconds)

    def refused(self, tool, /, **arguments):
        """The error of a call that must fail."""
        result = self.reply_to(self.start(tool, **arguments))["result"]
        assert result.get("isError"), str(result)[:1000]
        return ToolError(result["content"][0]["text"])

    @property
    def peak_mib(self):
        return peak_mib(self.process.pid)
