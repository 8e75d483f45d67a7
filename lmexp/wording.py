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


def quoted_value(value: object) -> str:
    """Write a value for an override, in quotes where Hydra would read it as something else."""
    if not isinstance(value, str) or _PLAIN.fullmatch(value):
        return literal(value)
    # Hydra wants backslashes doubled only where a quote follows them, the closing one included.
    escaped = re.sub(r"(\\+)('|$)", r"\1\1\2", value).replace("'", "\\'")
    return f"'{escaped}'"


def override(key: str, value: object) -> str:
    """Write a setting as it is given on the command line."""
    return f"{key}={quoted_value(value)}"


def by_key(overrides: Iterable[str]) -> dict[str, str]:
    """Index overrides by the key that each one sets, without Hydra's + or ~ before it."""
    return {text.lstrip("+~").partition("=")[0]: text for text in overrides}
