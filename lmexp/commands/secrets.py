"""Keep keys and passwords out of the store, and so out of reports and wandb."""

import os
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from lmexp.commands import file_kinds
from lmexp.errors import LmexpError

SHORTEST = 8  # a shorter value would be found in ordinary output
LARGEST_FILE = 100_000
HIDDEN = b"[secret]"

_SECRET_PATH = re.compile(
    r"""(^|/)(
        \.env(rc|[._-].*)? | [^/]*\.(env|pem|key|p12|pfx|jks|keystore|secret|token|tfvars)
        | id_(rsa|dsa|ecdsa|ed25519)[^/]* | [._]netrc | \.(npmrc|pypirc|pgpass|htpasswd)
        | kaggle\.json | \.(ssh|aws|gnupg|kube|docker)/.* | \.?secrets?(/.*|\.\w+)?
    )$""",
    re.VERBOSE | re.IGNORECASE,
)
_SECRET_WORD = re.compile(
    r"(?i)(?<![a-z])(secrets?|credentials?|creds|passwords?|passwd|token|api[_-]?keys?"
    r"|service[_-]?account)(?![a-z])"
)
_SECRET_VARIABLE = re.compile(
    r"(?i)key|token(?!izer)|secret|passw|credential|auth|dsn|database_url"
)
_KEY = re.compile(
    rb"-----BEGIN [A-Z ]*PRIVATE KEY-----|\b(AKIA[0-9A-Z]{16}|gh[pousr]_[A-Za-z0-9]{36}"
    rb"|hf_[A-Za-z0-9]{34}|sk-(?=[\w-]*\d)[\w-]{32,}|xox[bp]-[\w-]{20,}|wandb_v1_\w{40,})"
    rb"|(?i:wandb)[^\n]{0,30}(?i:key)[^\n]{1,8}\b[0-9a-f]{40}\b"
)
_ASSIGNED = re.compile(rb"""(?m)^(?:[^=:\n]*[=:])?[ \t]*["']?([^\s"']+)["',]*[ \t\r]*$""")
_AMONG_OTHERS = re.compile(rb"""[=:][ \t]*(?:"([^"\n]+)"|'([^'\n]+)'|([^\s"']+)[ \t]+#)""")


def is_secret(path: str) -> bool:
    """token.py is code, while token.txt is a secret."""
    if _SECRET_PATH.search(path):
        return True
    is_a_program = file_kinds.suffix_of(path) in file_kinds.PROGRAMS
    return not is_a_program and bool(_SECRET_WORD.search(path.rpartition("/")[2]))


def holds_a_key(content: bytes) -> bool:
    return bool(_KEY.search(content))


def may_be_secret(variable: str) -> bool:
    return bool(_SECRET_VARIABLE.search(variable.upper().replace("TOKENS", "")))


def refuse_keys_in(arguments: Iterable[str]) -> None:
    """A command is stored and mirrored as the shell has expanded it."""
    command = " ".join(arguments)
    has_a_key = holds_a_key(os.fsencode(command))
    for name, value in os.environ.items():
        is_a_key = _SECRET_WORD.search(name) and len(value) >= SHORTEST and value[0] != "/"
        if is_a_key and value in command:
            has_a_key = True
    if has_a_key:
        raise LmexpError(
            "The command holds what looks like a secret key, and lmexp would store it. "
            "Have the script read the key from an environment variable or from .env."
        )


class Secrets:
    """The values that a script could print or write, from its environment or its secret files."""

    def __init__(self, variables: Mapping[str, str], files: Iterable[Path]) -> None:
        values = set()
        for name, value in variables.items():
            if _SECRET_VARIABLE.search(name):
                values.add(value.encode(errors="surrogateescape"))
        for file in files:
            with suppress(OSError), file.open("rb") as opened:
                content = opened.read(LARGEST_FILE)
                values.update(_ASSIGNED.findall(content))
                for alternatives in _AMONG_OTHERS.findall(content):
                    values.update(alternatives)
        long_enough = [value for value in values if len(value) >= SHORTEST]
        self._values = sorted(long_enough, key=len, reverse=True)

    def hidden_in(self, content: bytes) -> bytes:
        for value in self._values:
            content = content.replace(value, HIDDEN)
        return _KEY.sub(HIDDEN, content)
