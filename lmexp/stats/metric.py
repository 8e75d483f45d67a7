"""What is measured, and how small a difference in it still matters."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

from numpy.typing import NDArray

from lmexp.direction import direction_of, is_share
from lmexp.errors import LmexpError

Scores = TypeVar("Scores", float, NDArray[Any])

DEFAULT_EPS = 0.01  # for lmexp's own runs, where it is about 1% of perplexity
EPS_SHARE = 0.005  # of the best score, for any other metric


@dataclass(frozen=True)
class Metric:
    """A score's name, its direction, and the ends of its range where those are known.

    The statistics work on *losses*, of which less is better. A loss is the score itself, or the
    negated score if higher is better.
    """

    name: str
    higher_is_better: bool = False
    lowest: float | None = None
    highest: float | None = None
    rounding: float = 0.0  # one unit of the last digit to which scores are known

    @classmethod
    def of(cls, name: str, higher_is_better: bool, scores: Sequence[float]) -> "Metric":
        """Give the metric a range only where its name tells of one and its scores lie in it."""
        if not scores or min(scores) < 0:
            return cls(name, higher_is_better)
        if is_share(name) and max(scores) <= 100:
            return cls(name, higher_is_better, 0.0, 1.0 if max(scores) <= 1 else 100.0)
        return cls(name, higher_is_better, lowest=0.0 if direction_of(name) is False else None)

    def default_eps(self, scores: Sequence[float]) -> float:
        """Return a share of the best score, or of the largest if the best is 0."""
        best = min(scores, key=self.to_loss)
        scale = abs(best) or max(map(abs, scores)) or 1
        return float(f"{EPS_SHARE * scale:.3g}")

    def to_loss(self, score: Scores) -> Scores:
        return -score if self.higher_is_better else score

    def to_score(self, loss: Scores) -> Scores:
        return -loss if self.higher_is_better else loss

    def within_range(self, score: float) -> float:
        """Move a score, such as the end of an interval, to the nearest one that there can be."""
        if self.lowest is not None:
            score = max(score, self.lowest)
        if self.highest is not None:
            score = min(score, self.highest)
        return score

    @property
    def largest_gain(self) -> float:
        """The width of the range, which no gain can exceed."""
        if self.lowest is None or self.highest is None:
            return math.inf
        return self.highest - self.lowest

    @property
    def least_loss(self) -> float | None:
        """The loss of a perfect score, or None if the range has no known end on that side."""
        perfect = self.highest if self.higher_is_better else self.lowest
        return None if perfect is None else self.to_loss(perfect)


VALIDATION_LOSS = Metric("validation loss", lowest=0.0)


class Gain(NamedTuple):
    """How much lower one loss is than another, with the bounds of that estimate."""

    value: float
    low: float
    high: float

    @property
    def reversed(self) -> "Gain":
        """The same comparison, seen from the other side."""
        return Gain(-self.value, -self.high, -self.low)

    def text(self, decimals: int) -> str:
        """Show the value and its bounds. `Band.decimals` gives enough decimals for any ε."""
        value, low, high = (f"{number:z.{decimals}f}" for number in self)
        return f"{value} ({low} to {high})"

    def __str__(self) -> str:
        return self.text(Band(DEFAULT_EPS).decimals)


@dataclass(frozen=True)
class Band:
    """The smallest gain that matters, ε, in the units of its metric.

    No number of runs can put a gain of exactly ε on one side of ε. So an answer only has to be
    right about the gains outside the band from `lower` to `upper`.
    """

    eps: float
    metric: Metric = VALIDATION_LOSS

    def __post_init__(self) -> None:
        if not 0 < self.eps < math.inf:
            raise LmexpError(f"eps={self.eps} is not valid. Give a gain above 0, such as 0.01.")

    @classmethod
    def of(cls, eps: float | None, default: float = DEFAULT_EPS) -> "Band":
        """Make the band for lmexp's own runs from an ε that the user may have left out."""
        return cls(default if eps is None else eps)

    @property
    def lower(self) -> float:
        return 0.5 * self.eps

    @property
    def upper(self) -> float:
        return 1.5 * self.eps

    @property
    def decimals(self) -> int:
        """The number of decimals that shows a tenth of ε, which is three at ε = 0.01."""
        return max(0, 1 - math.floor(math.log10(self.eps)))

    def is_negligible(self, gain: Gain) -> bool:
        """Say whether the gain is estimated to be within ε of zero, and is surely within 1.5 ε."""
        surely_small = -self.upper < gain.low and gain.high < self.upper
        return abs(gain.value) < self.eps and surely_small

    def worthwhile(self, gain: Gain) -> bool | None:
        """Say whether the gain is worth having, or return None if it is too soon to say."""
        if gain.value > self.eps:
            return True if gain.low > self.lower else None
        return False if gain.high < self.upper else None
