"""Masking passwords and tokens in the settings of git and of coding clients."""

import codecs
import os
import re
from collections.abc import Callable

from counterfoil.tools.files.access import client_files

MARK = "[credential removed]"
MAX_MASKED_BYTES = 1024 * 1024

_NAME = (
    r"(?i:[\w.-]{0,60}?(?:token|secret|pass(?:word|wd|phrase)?|pwd|key|auth|authorization|cookie"
    r"|credentials?|bearer|signature|sig))"
)
# Any environment variable that a server is started with may hold a secret.
_VARIABLE = r"(?!(?:PATH|HOME|NODE_ENV|LOG_LEVEL)\b)[A-Z][A-Z0-9_]{1,80}"
_QUOTED = r"""(?P<secret>(?<=")(?:[^"\\\n]|\\.)+|(?<=')[^'\n]+)"""
_BARE = r"""(?P<secret>[^\s"'&;\\]+)"""
_PATTERNS = [
    re.compile(pattern, re.MULTILINE)
    for pattern in (
        # A password in a URL often has an unescaped slash or @. Digits up to a slash are a port.
        r"""://[^/\s:@"'\[]{0,200}:(?!\d+/)(?P<secret>(?:(?!://)[^\s"']){1,4000})@""",
        r"""https?://(?P<secret>[^/\s:@"']{16,2000})(?::\[credential removed\]|:)?@""",
        rf"""(?<![\w.-])(?:{_NAME}|{_VARIABLE})["']?[ \t]*[:=][ \t]*["']{_QUOTED}""",
        rf"""["']--?{_NAME}["'],[\s+-]{{0,200}}["'](?!-){_QUOTED}""",
        rf"(?<![\w.-]){_NAME}={_BARE}",
        rf"(?<![\w-])--{_NAME}[ \t]+(?!-){_BARE}",
        rf"""^[ \t+-]{{0,40}}(?!(?i:signingkey)){_NAME}[ \t]*=[ \t]*(?P<secret>[^\s"'\[{{].*)""",
        rf"""(?<![\w.-]){_NAME}:[ \t]*(?P<secret>[^\s"'\\/{{\[][^\r\n"'\\]*)""",
        rf"(?i:\bbearer)[ \t]+{_BARE}",
        # Known prefixes, and long runs of mixed letters and digits that are not a commit's id.
        r"(?<![\w-])(?P<secret>(?:gh[pousr]_|github_pat_|glpat-|sk[-_]|xox[a-z]-|AKIA)[\w-]{12,})",
        r"(?<![A-Za-z0-9])(?=[A-Za-z]{0,99}\d)(?=[0-9a-f]{0,99}[g-zA-Z])(?P<secret>[A-Za-z0-9]{32,})",
    )
]
_ARGUMENTS = re.compile(
    r"""(?<![\w-])(?:args|command)["']?\s*[:=]\s*\[(?:[^\[\]]|\[cred[a-z ]+\]){0,8000}"""
)
_ARGUMENT = re.compile(r""""((?:[^"\\\n]|\\.)*)"|'([^'\n]*)'""")
# One word, with nothing in it that a shell or an interpreter would run, so that masking it hides
# no code from a person who approves the file.
_PASSWORD = re.compile(r"(?=.*[A-Za-z])(?=.*[\d!#%^*?~])[\w!#%^*?~+][\w!#%^*?~+@.:-]{4,}")
_NO_PASSWORD = re.compile(
    r"(?a)[a-z][a-z\d]*([._-][a-z\d]+)+|[\w.-]+[@:]([v^~]?\d[\w.-]*|latest)|v?\d+(\.\d+)+[\w.-]*"
    r"|[\w.-]+\.[a-z]{1,4}|(python|node|sqlite|utf|oauth|http|ipv|context)\d+|\d+[A-Za-z]{1,3}"
)
"""Names of packages, files, hosts and regions, versions, and sizes."""
_NO_SECRET = re.compile(
    r"(?i)(bearer )?(\$\w+|\$\{\w+(:\w[\w-]*)?\}[\w/.-]*|\{(env|file):.*\}|true|false|\d{1,3})\s*"
)
_PATCH_HEADER = re.compile(r"diff --(?:git|cc) (.*)")
# The first line of a hunk may be the value of a flag that is just above the hunk.
_OPENS_A_HUNK = re.compile(r"""(?m)^(@@.*\n \s*["'])(?!-)(?:[^"'\\\n]|\\.)+(?=["'],?\s*$)""")
_PATCH_START = re.compile(r"(?m)^(?=diff --(?:git|cc) )")


def is_credential_file(path: str) -> bool:
    """Whether a path's name suggests that the file holds credentials."""
    return client_files.may_hold_credentials(["", *path.lower().replace(os.sep, "/").split("/")])


def masked_text(text: str) -> str:
    """Replace each secret with `MARK`, keeping the lines. A reference such as `${TOKEN}` stays."""

    def hide(found: re.Match[str]) -> str:
        secret, (start, end) = found["secret"], found.span("secret")
        if _NO_SECRET.fullmatch(secret) or secret.startswith(MARK.split()[0]):
            return found[0]
        return found.string[found.start() : start] + MARK + found.string[end : found.end()]

    for pattern in _PATTERNS:
        text = pattern.sub(hide, text)
    return _ARGUMENTS.sub(_without_passwords, text)


def _without_passwords(found: re.Match[str]) -> str:
    """Mask the words in a command's list of arguments that have the shape of a password."""
    head, bracket, listed = found[0].partition("[")

    def hide(argument: re.Match[str]) -> str:
        quote, word = argument[0][0], argument[0][1:-1]
        is_password = _PASSWORD.fullmatch(word) and not _NO_PASSWORD.fullmatch(word)
        return f"{quote}{MARK}{quote}" if is_password else argument[0]

    return head + bracket + _ARGUMENT.sub(hide, listed)


def masked(data: bytes) -> bytes:
    """Like `masked_text`, for the bytes of a file."""
    is_wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    text = data.decode("utf-16" if is_wide else "latin-1", "replace")
    hidden = masked_text(text)
    return data if hidden == text else hidden.encode("utf-16" if is_wide else "latin-1")


def masked_patch(patch: str, applies: Callable[[str], bool]) -> str:
    """Mask a git patch, in the files whose names `applies` accepts."""

    def section(text: str) -> str:
        header = _PATCH_HEADER.match(text)
        names = header[1].replace('"', "").removeprefix("a/").split(" b/") if header else ()
        if not any(map(applies, names)):
            return text
        return _OPENS_A_HUNK.sub(lambda found: found[1] + MARK, masked_text(text))

    return "".join(map(section, _PATCH_START.split(patch)))
