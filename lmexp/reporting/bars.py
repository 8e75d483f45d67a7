"""What a bar, a band or a ± means, in the words that every figure and table uses.

There are two kinds. On a score, it is one standard deviation over the seeds. On a gain or a
forecast, it is the interval that the verdict used, so that no figure can contradict a verdict.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from statistics import stdev

from lmexp.stats.duel import CROWN_RISK, DROP_RISK
from lmexp.stats.estimator import ALPHA


def _level(one_sided_risk: float) -> str:
    return f"{1 - 2 * one_sided_risk:.0%}"


GAIN_INTERVAL = f"{_level(ALPHA)} interval"
FORECAST_INTERVAL = "90% interval"
# The words are the same at each of a challenge's looks, so their risk is the whole challenge's.
CHALLENGE_INTERVAL = (
    f"{_level(DROP_RISK.words)} interval, or {_level(CROWN_RISK.words)} for a new champion"
)


def gain_interval(values: int, ordered: bool) -> str:
    """Name the interval of the gains between so many values of one key."""
    if values <= 2:
        return GAIN_INTERVAL
    if ordered:
        return f"{GAIN_INTERVAL}, with the low end for all values at once"
    return f"{GAIN_INTERVAL}, for all pairs at once"


def deviation(scores: Sequence[float]) -> float | None:
    """Return the standard deviation of the seeds' scores. One seed has none."""
    return stdev(scores) if len(scores) > 1 else None


def deviation_of_loss(losses: Sequence[float]) -> str:
    """Write it with the decimals of a loss, or with more where those would show only zeros."""
    size = stdev(losses)
    return f"{size:.4f}" if size < 0.0005 else f"{size:.3f}"


def finished_seeds(statuses: Iterable[str]) -> str:
    """Count the seeds behind a table's mean, as in "3", or "2 of 3" if one did not finish."""
    counts = Counter(statuses)
    finished = counts["finished"]
    return str(finished) if finished == counts.total() else f"{finished} of {counts.total()}"


def spread_in_words(seeds: Iterable[int]) -> str:
    """Say what the marks and bars show, given the number of seeds behind each."""
    count = _count_of_seeds(seeds)
    if count == "1":
        return "One seed each, so the spread is unknown."
    return f"Mean ± standard deviation over {count} seeds."


def mean_in_words(seeds: Iterable[int]) -> str:
    """Say the same of marks that have no bars."""
    count = _count_of_seeds(seeds)
    return "One seed each." if count == "1" else f"Mean over {count} seeds."


def _count_of_seeds(seeds: Iterable[int]) -> str:
    counts = sorted(seeds)
    fewest, most = counts[0], counts[-1]
    return str(most) if fewest == most else f"{fewest} to {most}"
