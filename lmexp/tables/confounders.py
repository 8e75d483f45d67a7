"""The columns that are not among the keys, and yet may have changed the scores."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

from lmexp.direction import word_set, words_of
from lmexp.settings.values import Value
from lmexp.tables.cells import is_number
from lmexp.tables.configurations import Configuration
from lmexp.tables.roles import SIZE_WORDS, is_length, is_rate
from lmexp.tables.sheet import Role
from lmexp.wording import literal

# A run's length may follow these keys. If it follows another, the runs were stopped unequally.
LENGTH_WORDS = word_set("step steps epoch epochs iters iterations tokens batch bs examples samples")
RATE_WORDS = word_set("lr rate")


class Pattern(Enum):
    """How a column varies."""

    AMONG_REPEATS = auto()
    WITH_KEYS = auto()  # each configuration has one value
    WITH_SIZE = auto()  # each has one value, which rises with a size


@dataclass(frozen=True)
class Confounder:
    column: str
    role: Role
    pattern: Pattern
    examples: tuple[Value, Value]
    key: str = ""  # the key that it changes with

    @property
    def is_harmless(self) -> bool:
        """A column that follows a size is a part of what that size means."""
        return self.pattern is Pattern.WITH_SIZE

    @property
    def is_scaled(self) -> bool:
        """Whether it is a number that each configuration sets, as a scaling recipe does."""
        is_numeric = all(map(is_number, self.examples))
        return is_numeric and self.pattern is not Pattern.AMONG_REPEATS


class Step(NamedTuple):
    """Two configurations, by their numbers, that are neighbours in the order of one size."""

    before: int
    after: int
    is_larger: bool  # False if the two have the same size


class Design:
    """The configurations that have scores, against which each other column is examined."""

    def __init__(
        self,
        configurations: Sequence[Configuration],
        keys: list[str],
        sizes: list[str],
        paired: bool,
    ) -> None:
        self.configurations = [each for each in configurations if each.rows]
        self.keys = keys
        self.sizes = sizes
        self.paired = paired

    def examine(self, column: str, role: Role, cells: list[Value]) -> Confounder | None:
        """Return how the column varies, or None if it does so in no way that matters."""
        names_the_seeds = False
        for configuration in self._repeated:
            values = list(dict.fromkeys(cells[row] for row in configuration.rows))
            if len(values) == 1:
                continue
            if role is Role.SEED:
                return None
            if role is Role.NAME and self.paired and len(values) == len(configuration.rows):
                names_the_seeds = True
                continue
            return Confounder(column, role, Pattern.AMONG_REPEATS, (values[0], values[1]))
        if names_the_seeds or (role in (Role.NAME, Role.SEED) and not self._repeated):
            return None

        values = [cells[configuration.rows[0]] for configuration in self.configurations]
        other = next((place for place, value in enumerate(values) if value != values[0]), None)
        if other is None:
            return None
        if role is Role.NAME and self._are_made_of_keys(values):
            return None
        examples = values[0], values[other]
        if size := self._size_followed(column, values, role):
            return Confounder(column, role, Pattern.WITH_SIZE, examples, size)
        return Confounder(
            column, role, Pattern.WITH_KEYS, examples, self._key_behind(values, other)
        )

    @cached_property
    def _repeated(self) -> list[Configuration]:
        return [each for each in self.configurations if len(each.rows) > 1]

    def _are_made_of_keys(self, names: list[Value]) -> bool:
        """Say whether the names differ only in the keys' values, as try-adam and try-sgd do."""
        remainders = set()
        for name, configuration in zip(names, self.configurations, strict=True):
            remainder = literal(name).lower()
            for value in sorted(map(literal, configuration.values), key=len, reverse=True):
                remainder = remainder.replace(value.lower(), "", 1)
            remainders.add(remainder)
        return len(remainders) == 1

    def _key_behind(self, values: list[Value], other: int) -> str:
        """Name the key that decides the value, or else one in which the two examples differ."""
        first_values = self.configurations[0].values
        other_values = self.configurations[other].values
        differing = [p for p in range(len(self.keys)) if first_values[p] != other_values[p]]
        for place in differing:
            if is_function([each.values[place] for each in self.configurations], values):
                return self.keys[place]
        return self.keys[differing[0]]

    def _size_followed(self, column: str, values: list[Any], role: Role) -> str | None:
        if role is Role.SEED or not all(map(is_number, values)):
            return None
        for size in self.sizes:
            if not _may_be_part_of(size, column, role, min(values)):
                continue
            # The steps of a run fall as its batches grow.
            signs = (1, -1) if role is Role.LENGTH else (1,)
            for steps in self._steps[size]:
                if any(_follows(steps, values, sign) for sign in signs):
                    return size
        return None

    @cached_property
    def _steps(self) -> dict[str, list[list[Step]]]:
        """For each size, the steps along it: over all configurations, and at equal other sizes."""
        steps = {}
        for size in self.sizes:
            other_sizes = [other for other in self.sizes if other != size]
            steps[size] = [self._steps_along(size, [])]
            if other_sizes:
                steps[size].append(self._steps_along(size, other_sizes))
        return steps

    def _steps_along(self, size: str, fixed: list[str]) -> list[Step]:
        """Pair each configuration with the next along `size` that has the same `fixed` keys."""
        sizes: list[Any] = [each.values[self.keys.index(size)] for each in self.configurations]
        fixed_places = [self.keys.index(key) for key in fixed]
        lines = defaultdict(list)
        for number in sorted(range(len(sizes)), key=sizes.__getitem__):
            values = self.configurations[number].values
            lines[tuple(values[place] for place in fixed_places)].append(number)
        steps = []
        for line in lines.values():
            steps += [Step(a, b, sizes[a] < sizes[b]) for a, b in pairwise(line)]
        return steps


def _may_be_part_of(size: str, column: str, role: Role, least: float) -> bool:
    """Parameters are a part of a width. Its epochs, its rate and its dropout were chosen apart."""
    words = words_of(column)
    if role is Role.SCORE:
        return True
    if role is Role.LENGTH or is_length(column):
        return not LENGTH_WORDS.isdisjoint(words_of(size))
    if is_rate(size) or not RATE_WORDS.isdisjoint(words):
        return is_rate(size) and not RATE_WORDS.isdisjoint(words)
    return least >= 1 or not SIZE_WORDS.isdisjoint(words)


def _follows(steps: list[Step], values: list[float], sign: int) -> bool:
    """Say whether the value moves one way at every step up in size, and never at equal size."""
    for before, after, is_larger in steps:
        change = sign * (values[after] - values[before])
        as_expected = change > 0 if is_larger else change == 0
        if not as_expected:
            return False
    return any(step.is_larger for step in steps)


def is_function(inputs: Sequence[object], outputs: Sequence[object]) -> bool:
    """Say whether equal inputs always have equal outputs."""
    seen: dict[object, object] = {}
    return all(seen.setdefault(a, b) == b for a, b in zip(inputs, outputs, strict=True))
