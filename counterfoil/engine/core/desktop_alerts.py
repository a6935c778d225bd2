"""Showing a desktop notification when something needs a person, if the system supports that.

This runs the system's own program, found through `Programs` so that it never comes from a root. The
library `desktop-notifier` would add D-Bus, Objective-C or WinRT bindings, and on macOS it shows
nothing from an unsigned Python, such as Homebrew's.
"""

import subprocess
import sys

import anyio

from counterfoil.engine.core.engine import Engine
from counterfoil.ledger.transactions import LedgerTransaction
from counterfoil.support.programs import neutral_folder
from counterfoil.support.values import Json, timestamp, utc_time

_TITLE = "Counterfoil"
_STALE_SECONDS = 600
_TIME_LIMIT_SECONDS = 10
# Only these words and an id are shown. Nothing that an agent wrote reaches a script or a screen.
_WORDS = {
    "awaiting_approval": "waits for your approval",
    "outcome_unknown": "may or may not have happened",
    "undo_failed": "could not undo everything",
    "invariant_broken": "broke an invariant",
    "run_failed": "failed",
    "protected_changed": "changed what git or a client runs",
}
_TOAST = (
    "$n = [Windows.UI.Notifications.ToastNotificationManager, Windows.UI.Notifications, "
    "ContentType = WindowsRuntime]; $x = $n::GetTemplateContent('ToastText02'); "
    "$t = $x.GetElementsByTagName('text'); $t.Item(0).InnerText = '{title}'; "
    "$t.Item(1).InnerText = '{text}'; $n::CreateToastNotifier("
    "'{{1AC14E77-02E7-4E5D-B744-2EB1AE5198B7}}\\WindowsPowerShell\\v1.0\\powershell.exe')"
    ".Show([Windows.UI.Notifications.ToastNotification]::new($x))"
)


def channel(caller: str) -> str:
    """Name a caller's desktop queue. It is separate, so that retrying a webhook repeats nothing."""
    return f"desktop of {caller}"


def command_for(platform: str, text: str) -> list[str]:
    """Return the command that shows `text`, which is not escaped and so must be our own."""
    if platform == "darwin":
        return ["osascript", "-e", f'display notification "{text}" with title "{_TITLE}"']
    if platform == "win32":
        script = _TOAST.format(title=_TITLE, text=text)
        return ["powershell", "-NoProfile", "-NonInteractive", "-Command", script]
    return ["notify-send", f"--app-name={_TITLE}", _TITLE, text]


async def notify(engine: Engine) -> None:
    """Show one notification for all of this caller's recent alerts. It is never retried."""
    queue = channel(engine.caller.name)
    if not await engine.ledger.read(lambda tx: tx.alerts.due(queue)):
        return

    def claim(tx: LedgerTransaction) -> list[Json]:
        due = tx.alerts.due(queue)
        for name, attempts, _ in due:
            tx.alerts.reschedule(name, attempts + 1, None)
        oldest = timestamp(utc_time(tx.now - _STALE_SECONDS))
        return [body for _, _, body in due if body["at"] > oldest]

    if (
        not (fresh := await engine.ledger.write(claim, durable=False))
        or not engine.rules.approvals.notify
    ):
        return
    first, more = fresh[0], f" And {len(fresh) - 1} more." * (len(fresh) > 1)
    text = f"{first['id']} {_WORDS[first['event']]}.{more} Ask the agent to open the review page."
    program, *words = command_for(sys.platform, text)
    if found := engine.programs.find_outside_roots(program):
        quiet = subprocess.DEVNULL
        with anyio.move_on_after(_TIME_LIMIT_SECONDS):
            await anyio.run_process(
                [found, *words],
                stdin=quiet,
                stdout=quiet,
                stderr=quiet,
                check=False,
                cwd=neutral_folder(),
                env=engine.programs.variables(),
            )
