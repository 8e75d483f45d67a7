"""A command with {NAME} and {NAME=DEFAULT} in the places of its settings."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from lmexp.errors import LmexpError
from lmexp.settings.values import Flat, Value
from lmexp.wording import literal

OUT = "out"  # the one placeholder that is no setting
# ${x}, {{x}} and JSON are not placeholders.
_PLACEHOLDER = re.compile(r"(?<![${])\{([A-Za-z_]\w*)(?:=([^{}]*))?\}", re.ASCII)
_NUMBER_AT_THE_END = re.compile(r"(^|=)-?\d+(\.\d+)?$")
_WHOLE_NUMBER = re.compile(r"0|-?[1-9]\d*", re.ASCII)
_DECIMAL = re.compile(r"-?(\d+\.\d*|\.\d+|\d+(?=e))(e[-+]?\d+)?", re.ASCII | re.IGNORECASE)


@dataclass(frozen=True)
class Template:
    words: tuple[str, ...]

    @classmethod
    def of(cls, words: Sequence[str]) -> "Template":
        if not words:
            raise LmexpError("Nothing follows --. Put a command there, such as python train.py.")
        return cls(tuple(words))

    @cached_property
    def defaults(self) -> dict[str, str | None]:
        """Each placeholder's default as it was typed, or None if it has none."""
        defaults: dict[str, str | None] = {}
        for word in self.words:
            for placeholder in _PLACEHOLDER.finditer(word):
                name, default = placeholder.groups()
                if defaults.get(name) is None:
                    defaults[name] = default
                elif default not in (None, defaults[name]):
                    raise LmexpError(f"{{{name}}} has two defaults in the command. Keep one.")
        if defaults.get(OUT) is not None:
            raise LmexpError("{out} takes no default, since each run gets a folder of its own.")
        return defaults

    @property
    def keys(self) -> list[str]:
        """The names of its settings. Every command has a seed, if only in LMEXP_SEED."""
        names = dict.fromkeys([*self.defaults, "seed"])
        return [name for name in names if name != OUT]

    def filled(self, settings: Flat, out: str = "{out}") -> list[str]:
        """Return the arguments. A value never adds one, and is not searched for placeholders."""
        texts = {key: _as_argument(value) for key, value in settings.items()}
        texts[OUT] = out
        return [_PLACEHOLDER.sub(lambda match: texts[match[1]], word) for word in self.words]

    def without_numbers(self, settings: Flat) -> tuple[str, ...]:
        """Return the arguments with 0 for each plain number, which names no file and is no code."""
        fixed = settings | {key: 0 for key in ("seed", "lr") if key in settings}
        return tuple(_NUMBER_AT_THE_END.sub(r"\g<1>0", word) for word in self.filled(fixed))


def value_of(text: str) -> Value:
    """Read a default as the same text would be read in KEY=VALUE."""
    if _WHOLE_NUMBER.fullmatch(text):
        return int(text)
    if _DECIMAL.fullmatch(text):
        return float(text)
    return {"true": True, "false": False, "null": None}.get(text, text)


def _as_argument(value: Value) -> str:
    """Write a float with a point and no exponent, which every language reads as a float."""
    if isinstance(value, float):
        return np.format_float_positional(value, trim="0")
    return literal(value)
