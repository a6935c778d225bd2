"""Shell commands that an agent runs between two hook events, either of which can be struck."""

import subprocess
from shlex import quote

from simulator.model import Rights
from simulator.moves import Moves
from simulator.promises import Broken
from simulator.world import KINDS


def _edit(path, edits):
    pairs = ((edit["oldText"].strip(), edit["newText"].strip()) for edit in edits)
    script = "; ".join(f"s/^{old}$/{new}/" for old, new in pairs)
    return f"sed '{script}' {path} > {path}.new && mv {path}.new {path}"


_LINES = {
    "edit_file": _edit,
    "write_file": lambda path, content: (
        f"mkdir -p $(dirname {path}); printf {quote(content)} > {path}"
    ),
    "delete_path": lambda path, recursive=False: f"rm {'-r ' * recursive}{path}",
    "move_file": lambda source, destination, overwrite=False: f"mv {source} {destination}",
    "git_commit": lambda message, paths: f"git add {paths[0]}; git commit -qm {message} {paths[0]}",
}
"""By tool, the shell's way to do the same."""


class Commands(Moves):
    def _a_write(self):
        kinds = [kind for kind in self.setting.kinds if kind in ("files", "parts", "names", "git")]
        make = self.random.choice(KINDS[self.random.choice(kinds)].writes)
        write = make(self.random, f"m{next(self.schedule.numbers)}", self.model.cells)
        write.kind += ", by a command"
        change = write.change(self.model.cells)
        is_edit_of_nothing = write.tool == "edit_file" and change.keys() - self.model.cells
        is_empty_commit = write.tool == "git_commit" and len(change) == 1
        is_idle = not change or is_edit_of_nothing or is_empty_commit
        return write if self._is_one_effect(write) and not is_idle else None

    def _is_one_effect(self, write):
        """A scan takes a move over a file, or into a new folder, for two. A write is only one."""
        if write.tool == "move_file":
            destination = self.stage.world.root / write.names[1]
            return destination.parent.exists() and not destination.exists()
        return write.tool in _LINES

    def agent_runs_one(self):
        stage = self.stage
        if not (write := self._a_write()):
            return
        if self.random.random() < 0.3:
            stage.ask("hook", "prompt")
        line = f": {write.mark}; {_LINES[write.tool](**write.arguments)}"
        if "error" in stage.ask("hook", "before", fault=self._fault(), line=line):
            # As with `counterfoil run`, it does not start. A window may have been left open.
            stage.ask("hook", "prompt")
            return
        options = {"cwd": stage.world.root, "env": self.schedule.services.environment}
        subprocess.run(["sh", "-c", line], check=True, **options)
        write.first_try = write.last_try = len(stage.story)
        self.model.engine_left(stage.world.cells(), Rights(make=(write,)))
        self._end(write, line)
        self.model.writes.append(write)
        if not (runs := [claim.run for claim in stage.claims if claim.mark == write.mark]):
            raise Broken(1, f"{write.mark} was run between two events, and is not in the ledger.")
        write.run = runs[0]
        self.schedule.runs[write.run] = "agent"
        stage.reached[f"command: {'uncertain' if write.is_uncertain else 'certain'}"] += 1

    def _fault(self):
        return self.schedule.fault(3, may_pause=False)

    def _end(self, write, line):
        stage, is_reported = self.stage, self.random.random() < 0.8
        if is_reported and "error" not in stage.ask(
            "hook", "after", fault=self._fault(), line=line
        ):
            return
        # The next prompt closes a window whose end was lost.
        write.is_uncertain = all(claim.mark != write.mark for claim in stage.claims)
        stage.ask("hook", "prompt")
