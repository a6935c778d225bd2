"""The program that a client runs for each hook. It passes the event on, and prints the answer.

It runs as `python -I -S stub.py --state DIR ...`, with the arguments of `counterfoil hook`. The
client waits for it twice on every edit, so it imports next to nothing. It always exits with 0,
since any other status would block the call in some client.
"""

import sys
import time

import _socket  # isort: skip

PATIENCE_SECONDS = 25
"""How long a client is kept waiting. `install` gives the hook a longer time limit than this."""
FAILURE_NOTE = "hooks/last-failure"
"""In the state folder: why a hook last failed in a way that the ledger could not be told of."""
_START_SECONDS = 15
_PROJECT_VARIABLES = ("CLAUDE_PROJECT_DIR", "GEMINI_PROJECT_DIR")
_os = __import__("nt" if sys.platform == "win32" else "posix")


def socket_name(words: list[str]) -> str:
    """Name the socket for these arguments and this installation. An upgrade gets a new one."""
    identity = repr((words, __file__, _os.stat(__file__).st_mtime_ns)).encode()
    return f"{int.from_bytes(identity, 'big') % (2**61 - 1):x}.sock"


def _request(client: str, event: bytes) -> bytes:
    """Put in front of an event the time, and the folder that the client works in."""
    variable = next((n for n in _PROJECT_VARIABLES if client.upper().startswith(n[:6])), "")
    folder = _os.environ.get(variable if sys.platform == "win32" else variable.encode())
    if not folder:
        try:
            folder = _os.getcwd()
        except OSError:
            folder = ""
    folder = folder if isinstance(folder, bytes) else folder.encode("utf-8", "surrogateescape")
    return b"%f\0%s\0%s" % (time.time(), folder, event)


def _ask(name: str, request: bytes) -> bytes | None:
    """Return the resident process's answer, or None if there is no such process."""
    connection = _socket.socket(_socket.AF_UNIX)
    try:
        connection.settimeout(PATIENCE_SECONDS)
        try:
            connection.connect(name)
        except (FileNotFoundError, ConnectionRefusedError):
            return None
        connection.sendall(request)
        connection.shutdown(_socket.SHUT_WR)
        answer = b"".join(iter(lambda: connection.recv(1 << 16), b""))
    finally:
        connection.close()
    if not answer:
        raise ConnectionError("its process ended without an answer")
    return answer


def _without_a_resident(words: list[str], request: bytes, name: str | None) -> bytes:
    """Start a resident process and ask that. Where there can be none, do the work in a child."""
    import subprocess

    # -E and -P keep Python from importing anything out of the project.
    program = [sys.executable, "-E", "-P", "-m", "counterfoil", "hook", *words]
    if name:
        with open("resident.log", "ab") as log:
            quiet, resident = subprocess.DEVNULL, [*program, "--resident", name]
            started = subprocess.Popen(
                resident, stdin=quiet, stdout=quiet, stderr=log, start_new_session=True
            )
        deadline = time.monotonic() + _START_SECONDS
        # It ends with 0 if another has just started.
        while not started.poll() and time.monotonic() < deadline:
            if (answer := _ask(name, request)) is not None:
                return answer
            time.sleep(0.01)
    ran = subprocess.run(program, input=request, capture_output=True, timeout=PATIENCE_SECONDS)
    if ran.returncode:
        raise OSError(ran.stderr.decode(errors="replace").strip().rpartition("\n")[2])
    return ran.stdout


def _answer(words: list[str], event: bytes) -> bytes:
    request, folder = _request(words[-1], event), f"{words[1]}/hooks"
    try:
        # A socket's path may be only about 100 bytes long, so it is given from its folder.
        _os.chdir(folder)
    except FileNotFoundError:
        import os

        os.makedirs(words[1], 0o700, exist_ok=True)
        os.makedirs(folder, 0o700, exist_ok=True)
        os.chdir(folder)
    name = socket_name(words) if hasattr(_socket, "AF_UNIX") else None
    return (_ask(name, request) if name else None) or _without_a_resident(words, request, name)


def _apology(state: str, error: Exception) -> bytes:
    import json
    from contextlib import suppress

    message = f"Counterfoil is not recording this, so it cannot be undone: {error}"
    with suppress(OSError), open(f"{state}/{FAILURE_NOTE}", "w", encoding="utf-8") as note:
        note.write(message)
    return json.dumps({"systemMessage": message}).encode()


def main() -> None:
    try:
        answer = _answer(sys.argv[1:], sys.stdin.buffer.read())
    except Exception as error:
        answer = _apology(sys.argv[2], error)
    sys.stdout.buffer.write(answer)


if __name__ == "__main__":
    main()
    # The client waits for the exit, and Python's own clearing up would add a tenth to the time.
    sys.stdout.flush()
    _os._exit(0)
