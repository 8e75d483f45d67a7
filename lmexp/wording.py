"""Values, counts and lists as they are written in sentences and on the command line."""

import re
from collections.abc import Iterable, Mapping, Sequence

_UNQUOTED_TEXT = re.compile(r"[a-z/][\w./@-]*", re.ASCII | re.IGNORECASE)
_KEYWORDS = ("true", "false", "null", "inf", "nan")  # Hydra does not read these as text


def literal(value: object) -> str:
    """Write a setting's value as it is typed on the command line."""
    if value is None:
        return "null"
    if isinstance(value, bool):
        return str(value).lower()
    return str(value)


def label(values: Mapping[str, object]) -> str:
    """Write settings as "lr=0.1 seed=0"."""
    return " ".join(f"{key}={literal(value)}" for key, value in values.items())


def number(value: float | None, style: str = ".3f") -> str:
    """Format a number, or write a dash for one that is missing."""
    return "-" if value is None else format(value, style)


def counted(count: int, noun: str) -> str:
    """Write "1 run" or "2 runs"."""
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def duration(seconds: float) -> str:
    """Write "40 s", "12 min" or "7.5 h"."""
    if seconds < 100:
        return f"{seconds:.0f} s"
    if seconds < 6000:
        return f"{seconds / 60:.0f} min"
    return f"{seconds / 3600:.1f} h"


def listed(items: Iterable[object], last: str = "and") -> str:
    """Write "a, b and c", with `last` before the last item."""
    *others, final = map(literal, items)
    if not others:
        return final
    return f"{', '.join(others)} {last} {final}"


def some_of(items: Sequence[object], most: int = 3) -> str:
    """Write "a, b, c and 5 more"."""
    if len(items) <= most:
        return listed(items)
    return listed([*items[:most], f"{len(items) - most:,} more"])


def quoted_value(value: object) -> str:
    """Write a value for an override, in quotes where Hydra would read it as something else."""
    if not isinstance(value, str) or not _needs_quotes(value):
        return literal(value)
    # Hydra wants backslashes doubled only where a quote follows them, the closing one included.
    doubled = re.sub(r"(\\+)(?='|\Z)", r"\1\1", value)
    escaped = doubled.replace("'", "\\'")
    return f"'{escaped}'"


def _needs_quotes(text: str) -> bool:
    return text.lower() in _KEYWORDS or not _UNQUOTED_TEXT.fullmatch(text)


def override(key: str, value: object) -> str:
    """Write a setting as it is given on the command line."""
    return f"{key}={quoted_value(value)}"


def by_key(overrides: Iterable[str]) -> dict[str, str]:
    """Index overrides by the key that each one sets, without Hydra's + or ~ before it."""
    return {text.lstrip("+~").partition("=")[0]: text for text in overrides}
