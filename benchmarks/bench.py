"""What the groups share: the servers, a stopwatch and a row of the table."""

import re
import sys
import time
from dataclasses import dataclass
from pathlib import Path

from tests.harness.processes import PROGRAM, Wire, node_command

FILE_BYTES = 4096


@dataclass(frozen=True)
class Figure:
    name: str
    value: float
    unit: str
    limit: float | None
    basis: str = ""
    aim: float | None = None
    is_floor: bool = False
    """The limit and the aim are the least that the value should be."""

    @classmethod
    def ratio(cls, name, seconds, other_seconds, limit=None, aim=None):
        digits = 2 if other_seconds < 0.02 else 0
        basis = f"{seconds * 1000:,.{digits}f} ms / {other_seconds * 1000:,.{digits}f} ms"
        return cls(name, seconds / other_seconds, "x", limit, basis, aim)

    @property
    def missed(self):
        return self.limit is not None and not self._meets(self.limit)

    def _meets(self, target):
        return self.value >= target if self.is_floor else self.value <= target

    def row(self):
        value = f"{self.value:.{0 if self.unit == ' MiB' else 2}f}{self.unit}"
        target = verdict = ""
        if self.limit is not None:
            target, verdict = f"{self.limit:g}{self.unit}", "missed" if self.missed else "met"
            target = f"at least {target}" if self.is_floor else target
        if self.aim is not None:
            target += f" (aim {self.aim:g}{self.unit})"
            verdict = "aim met" if self._meets(self.aim) else verdict
        return f"| {self.name} | {value} | {target} | {verdict} | {self.basis} |"


def counterfoil(folder, under=(), **options):
    """A server on `folder/project`, with a ledger and an empty configuration of its own."""
    (folder / "project").mkdir(parents=True, exist_ok=True)
    (folder / "config.toml").touch()
    places = ("--state", folder / "state", "--config", folder / "config.toml")
    return Wire([*under, *PROGRAM, "serve", folder / "project", *places], **options)


def reference(folder):
    (folder / "project").mkdir(parents=True, exist_ok=True)
    command = node_command("@modelcontextprotocol/server-filesystem", missing=sys.exit)
    return Wire([*command, folder / "project"])


def bare(folder):
    (folder / "project").mkdir(parents=True, exist_ok=True)
    return Wire([sys.executable, "-P", Path(__file__).with_name("bare.py"), folder])


def text(label):
    """4 KiB of lines. Each label gives other contents, so that none is deduplicated."""
    return (f"{label:<63}\n" * (FILE_BYTES // 64))[:FILE_BYTES]


def timed(work, /, *arguments, **named):
    """The seconds that a call took, and its result."""
    start = time.perf_counter()
    result = work(*arguments, **named)
    return time.perf_counter() - start, result


def carry_out(server, plan):
    result = server.call("rollback", plan=plan)
    while result["status"] == "running":
        result = server.call("rollback", plan=plan)
    assert result["status"] == "recovered", result


def peak_mebibytes(server):
    status = Path(f"/proc/{server.process.pid}/status").read_text()
    return int(re.search(r"VmHWM:\s*(\d+) kB", status)[1]) / 1024
