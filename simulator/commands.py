"""Shell commands that an agent runs between two hook events, either of which can be struck."""

import subprocess
from shlex import quote

from simulator import writes
from simulator.model import Broken, Rights

_KINDS = (writes.edit_line, writes.edit_line, writes.write_file, writes.delete_file)


def _line_for(write):
    given, path = write.arguments, write.arguments["path"]
    if write.tool == "edit_file":
        old, new = (text.strip() for text in given["edits"][0].values())
        action = f"sed 's/^{old}$/{new}/' {path} > {path}.new && mv {path}.new {path}"
    elif write.tool == "write_file":
        action = f"mkdir -p $(dirname {path}); printf {quote(given['content'])} > {path}"
    else:
        action = f"rm {path}"
    return f": {write.mark}; {action}"


class Commands:
    def __init__(self, schedule):
        self._schedule, self._stage, self._random = schedule, schedule.stage, schedule.random

    def agent_runs_one(self):
        schedule, stage, model = self._schedule, self._stage, self._stage.model
        write = self._random.choice(_KINDS)(self._random, f"m{next(schedule.numbers)}", model.cells)
        is_edit_of_nothing = write.tool == "edit_file" and write.wanted({}).keys() - model.cells
        if is_edit_of_nothing or not write.change(model.cells):
            return
        if self._random.random() < 0.3:
            stage.ask("hook", "prompt")
        line = _line_for(write)
        if "error" in stage.ask("hook", "before", fault=schedule.fault(3), line=line):
            # As with `counterfoil run`, it does not start. A window may have been left open.
            stage.ask("hook", "prompt")
            return
        subprocess.run(["sh", "-c", line], cwd=stage.world.root, check=True)
        write.first_try = write.last_try = len(stage.story)
        model.engine_left(stage.world.cells(), Rights(make=(write,)))
        self._end(write, line)
        model.writes.append(write)
        if not (runs := [claim.run for claim in stage.claims if claim.mark == write.mark]):
            raise Broken(1, f"{write.mark} was run between two events, and is not in the ledger.")
        write.run = runs[0]
        schedule.runs += {write.run} - set(schedule.runs)
        stage.reached[f"command: {'uncertain' if write.is_uncertain else 'certain'}"] += 1

    def _end(self, write, line):
        stage = self._stage
        is_reported = self._random.random() < 0.8
        if is_reported:
            answer = stage.ask("hook", "after", fault=self._schedule.fault(3), line=line)
            if "error" not in answer:
                return
        # The next prompt closes a window whose end was lost.
        write.is_uncertain = all(claim.mark != write.mark for claim in stage.claims)
        stage.ask("hook", "prompt")
