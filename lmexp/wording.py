"""Values, counts and lists as they are written in sentences and on the command line."""

import re
from collections.abc import Iterable, Mapping

_PLAIN = re.compile(r"(?!(true|false|null|inf|nan)$)[a-z/][\w./@-]*", re.ASCII | re.IGNORECASE)


def literal(value: object) -> str:
    """A setting's value as it is typed on the command line."""
    if value is None:
        return "null"
    return str(value).lower() if isinstance(value, bool) else str(value)


def label(values: Mapping[str, object]) -> str:
    return " ".join(f"{key}={literal(value)}" for key, value in values.items())


def number(value: float | None, style: str = ".3f") -> str:
    return "-" if value is None else format(value, style)


def counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def listed(items: Iterable[object], last: str = "and") -> str:
    *others, final = map(literal, items)
    return f"{', '.join(others)} {last} {final}" if others else final


def override(key: str, value: object) -> str:
    """key=value, quoted where Hydra's grammar would read the value as something else."""
    if isinstance(value, str) and not _PLAIN.fullmatch(value):
        escaped = re.sub(r"(\\*)('|$)", lambda m: 2 * m[1] + m[2].replace("'", "\\'"), value)
        return f"{key}='{escaped}'"
    return f"{key}={literal(value)}"
