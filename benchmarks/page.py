"""Whether a long run or a large diff stalls the review page.

The figure is the longest gap between the ticks of a 5 ms timer in headless Chromium, from following
a link until half a second after the page shows. Each is opened once.
"""

import json
import shutil
import subprocess
import sys

from playwright.sync_api import sync_playwright

from benchmarks.bench import Figure, counterfoil, timed
from tests.harness.processes import PROGRAM

EFFECTS = 10_000
_WATCH = """
window.longest = 0;
let last = performance.now();
setInterval(() => {
  longest = Math.max(longest, performance.now() - last);
  last = performance.now();
}, 5);
"""


def measure(folder):
    with counterfoil(folder) as server:
        small = server.call("write_file", path="small.txt", content="1\n")
        lines = "".join(f"{number:099}\n" for number in range(50_000))
        large = server.call("write_file", path="large.txt", content=lines)
        run = server.call("begin_run", goal="Many files")["run"]
        for first in range(0, EFFECTS, 1000):
            steps = [
                {"tool": "write_file", "arguments": {"path": f"{first}/{n}", "content": "x"}}
                for n in range(1000)
            ]
            server.call("create_directory", path=str(first), run=small["run"])
            draft = server.call("stage_draft", steps=steps, run=run)["draft"]
            while server.call("commit_draft", draft=draft)["status"] == "running":
                pass
    cases = {
        "a one-line diff": (small["effect"], ".lines"),
        "a 5 MB diff": (large["effect"], ".lines"),
        f"a run of {EFFECTS:,} effects": (run, ".timeline li"),
        f"the plan for those {EFFECTS:,}": (f"rollback/{run}", ".rows li"),
    }
    found = dict(_open_each(folder, cases))
    _, least = found.pop("a one-line diff")
    for name, (seconds, stall) in found.items():
        basis = f"{stall:.0f} ms / {least:.0f} ms; shown after {seconds:.1f} s"
        yield Figure(
            f"Page's longest stall, {name} / a one-line diff", stall / least, "x", None, basis
        )


def _open_each(folder, cases):
    command = [*PROGRAM, "console", "--no-browser", "--json", "--state", folder / "state"]
    chromium = shutil.which("chromium") or sys.exit("The page's benchmark needs chromium.")
    with subprocess.Popen(command, stdout=subprocess.PIPE) as console, sync_playwright() as driver:
        try:
            address = json.loads(b"".join(console.stdout.readline() for _ in range(3)))["url"]
            browser = driver.chromium.launch(executable_path=chromium)
            for name, (subject, selector) in cases.items():
                page = browser.new_page()
                page.goto(address)
                page.wait_for_selector("h1")
                page.evaluate(_WATCH + f"location.hash = '#/{subject}'")
                seconds, _ = timed(page.wait_for_selector, selector, timeout=120_000)
                page.wait_for_timeout(500)
                yield name, (seconds, page.evaluate("longest"))
                page.close()
        finally:
            console.kill()
