"""The named numbers in what a script prints, and which of them is the user's metric."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from decimal import Decimal
from functools import lru_cache
from typing import NamedTuple

from lmexp.direction import direction_of, words_of
from lmexp.errors import LmexpError
from lmexp.package import digest

EXACTLY = "^"  # before a metric, it says that the script prints no other word before that name
MOST_NAMES = 10_000  # sampled text can hold any number of words that stand before a number
MOST_LISTED = 20
LONGEST_LINE = 20_000

_WORD = r"[^\W\d][\w/.@-]{0,80}"
_NUMBER = r"(?:\d{1,3}(?:,\d{3})+(?!\d)(?:\.\d*)?|\d+\.?\d*|\.\d+)(?:e[-+]?\d{1,3})?"
_READING = re.compile(
    rf"""
    (?<![\w/.@-])(?P<name>{_WORD}(?:[ ]{_WORD}){{0,5}}?)
    (?:[ ]?\((?P<aside>[^()\d]{{1,12}})\))?         # a unit, as in "Accuracy (%): 97"
    (?:["']?[ \t]*[:=│][ \t]*|[ ](?:is|was|of)[ ]|[ \t]+)
    (?:["']|tensor\(|array\(|np\.float\d+\()?
    (?:(?P<number>[-+]?(?>{_NUMBER}|nan|inf(?:inity)?))|n/?a|none|null)
    (?:/(?P<out_of>[1-9]\d*+))?
    (?:m?s)?(?![\w]|[.,]\d|%\|)                    # "50%|" starts a progress bar
    """,
    re.VERBOSE | re.IGNORECASE,
)
_SPLIT = re.compile(r"(?i)(?<![\w/.-])(train|training|val|valid|validation|test|eval)(?![\w/.-])")
_SPLIT_WORDS = {"train", "training", "val", "valid", "validation", "test", "eval"}
_WORDS_OF_A_RECORD = {"best", "min", "max", "lowest", "highest"}
# Python's report of a crash, and a shell's.
_CRASH = re.compile(
    r"Traceback \(most recent call last\):$|(^|\d )(Killed|Segmentation fault|Aborted)($|  | \(|:)"
)
_HARMLESS_CRASH = ("Exception ignored", "Exception in thread")  # these stand before a traceback
_ESCAPE_CODE = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]|\x08")


class NoScore(LmexpError):
    """The metric's name fits nothing that the script gave, or several things."""


class Reading(NamedTuple):
    value: float
    rounding: float = 0.0  # one unit of its last printed digit
    line: int = 0


class Readings:
    """Every named number of one run, in order. A name is kept as the script first wrote it."""

    def __init__(self) -> None:
        self.by_name: dict[str, list[Reading]] = defaultdict(list)
        self._spellings: dict[tuple[str, ...], str] = {}
        self._lines = 0
        self._previous_line = ""
        self._line_of_last_crash = 0

    @classmethod
    def of(cls, numbers: Mapping[str, float]) -> "Readings":
        """Make them from exact numbers, such as those of a summary in wandb."""
        readings = cls()
        for name, value in numbers.items():
            readings.by_name[name].append(Reading(value))
        return readings

    def add_line(self, line: str) -> None:
        self._lines += 1
        line = plain(line[:LONGEST_LINE])
        if line.startswith("wandb:"):  # its closing summary, with fewer digits than it has logged
            return
        if _CRASH.search(line) and not self._previous_line.startswith(_HARMLESS_CRASH):
            self._line_of_last_crash = self._lines
        self._previous_line = line
        for name, match in _named_numbers(line):
            words = _words(name)
            if not match["number"] and words not in self._spellings:
                continue  # loss=None is a setting, unless the loss has been a number
            if words in self._spellings or len(self._spellings) < MOST_NAMES:
                spelling = self._spellings.setdefault(words, name)
                self.by_name[spelling].append(_reading(match, self._lines))

    def name_for(self, metric: str) -> str | None:
        """Return the one name that the metric means, or None. Raise NoScore if it fits several."""
        wanted = _words(metric)
        fitting = [name for name in self.by_name if _words(name)[-len(wanted) :] == wanted]
        exact = [name for name in fitting if _words(name) == wanted]
        # "val loss" is plainly not "best val loss", but "loss" may be short for either.
        if metric.startswith(EXACTLY):
            fitting = exact
        elif exact and len(wanted) > 1:
            fitting = exact + [name for name in fitting if self._may_supersede(name, exact[0])]
        if len(fitting) > 1:
            choices = [EXACTLY + name if name in exact else name for name in fitting]
            raise NoScore(
                f"metric={metric} fits several things that the script gives. "
                f"Choose one: {_quoted(choices)}."
            )
        if fitting and _ends_with_whole_name(fitting[0], wanted):
            self._refuse_two_in_a_line(fitting[0])
            return fitting[0]
        return None

    def _may_supersede(self, longer: str, name: str) -> bool:
        """A "final val loss" that differs from the last "val loss" may be the one that is meant."""
        if not _ends_with_whole_name(longer, _words(name)):
            return False
        if _WORDS_OF_A_RECORD.intersection(_words(longer)):
            return False
        other = self.by_name[longer][-1]
        last = self.by_name[name][-1]
        return other.line > last.line and abs(other.value - last.value) > 0

    def _refuse_two_in_a_line(self, name: str) -> None:
        *earlier, last = self.by_name[name]
        if (
            earlier
            and earlier[-1].line == last.line > 0
            and abs(earlier[-1].value - last.value) > 0
        ):
            raise NoScore(
                f"The script prints '{name}' twice in one line, as {earlier[-1].value:g} and "
                f"{last.value:g}. Have it print the one that counts under a name of its own."
            )

    def shows_a_crash_after(self, name: str) -> bool:
        return self._line_of_last_crash > self.by_name[name][-1].line > 0

    def latest(self, metric: str) -> float | None:
        """Return the metric's last value so far, if it is clear what that is."""
        try:
            name = self.name_for(metric)
        except NoScore:
            return None
        return self.by_name[name][-1].value if name else None

    def has_diverged(self, name: str) -> bool:
        """Say whether the score is no number, or some loss has turned into NaN."""
        score = self.by_name[name][-1]
        if not math.isfinite(score.value):
            return True
        for other, readings in self.by_name.items():
            if not math.isnan(readings[-1].value) or direction_of(other) is not False:
                continue
            was_a_number = any(math.isfinite(reading.value) for reading in readings)
            if was_a_number or readings[-1].line > score.line:
                return True
        return False

    def fingerprint(self, name: str) -> str:
        """Hash the metric and all other scores. Timings differ even if the seed is ignored."""
        scores = [other for other in self.by_name if other == name or _is_a_score(other)]
        values = []
        for score in sorted(scores):
            # A progress bar repeats a value as often as the clock has it redrawn.
            values.append(list(dict.fromkeys(repr(each.value) for each in self.by_name[score])))
        return digest(repr(values))


def never_seen(metric: str, names: list[str]) -> NoScore:
    """Return the error that lists what the script did give, with any scores first."""
    opening = f"The script neither printed nor logged a number named '{metric}'."
    if not names:
        return NoScore(f"{opening} Have it print a line such as `{metric}: 1.23`.")
    scores_first = sorted(dict.fromkeys(names), key=lambda name: not _is_a_score(name))
    return NoScore(f"{opening} It gave: {_quoted(scores_first)}.")


def plain(text: str) -> str:
    """Remove the codes that colour a terminal's text and move its cursor."""
    return _ESCAPE_CODE.sub("", text)


def _named_numbers(line: str) -> Iterator[tuple[str, re.Match[str]]]:
    """In "val Loss: 0.5 Acc: 0.8", the second number is the val Acc."""
    for match in _READING.finditer(line):
        name = match["name"]
        if match["aside"] and match["aside"].lower() in _SPLIT_WORDS:  # as in "loss (val): 0.5"
            name = f"{match['aside']} {name}"
        splits_before = _SPLIT.findall(line, 0, match.start())
        if splits_before and _is_a_score(name) and not _SPLIT_WORDS.intersection(_words(name)):
            name = f"{splits_before[-1]} {name}"
        yield name, match


def _reading(match: re.Match[str], line: int) -> Reading:
    if not match["number"]:  # which is how R, JSON and others write NaN
        return Reading(math.nan, line=line)
    number = Decimal(match["number"].replace(",", ""))
    if not number.is_finite():
        return Reading(float(number), line=line)
    if match["out_of"]:  # "Accuracy: 9731/10000" is a count, and so exact
        return Reading(float(number / Decimal(match["out_of"])), line=line)
    last_digit = Decimal(1).scaleb(int(number.as_tuple().exponent))
    return Reading(float(number), float(last_digit), line)


@lru_cache(maxsize=MOST_NAMES)
def _words(name: str) -> tuple[str, ...]:
    """val_loss, val/loss and "Val loss" are one name. acc1 and acc5 are two."""
    return tuple(re.findall(r"[^\W_]+", name.lower()))


def _ends_with_whole_name(name: str, wanted: tuple[str, ...]) -> bool:
    """val_loss is the end of "METRIC val_loss", but only a piece of best_val_loss."""
    parts = name.split(" ")
    return any(_words(" ".join(parts[start:])) == wanted for start in range(len(parts)))


@lru_cache(maxsize=MOST_NAMES)
def _is_a_score(name: str) -> bool:
    return direction_of(name) is not None or "score" in words_of(name)


def _quoted(names: list[str]) -> str:
    text = ", ".join(f"'{name}'" for name in names[:MOST_LISTED])
    return f"{text} and others" if len(names) > MOST_LISTED else text
