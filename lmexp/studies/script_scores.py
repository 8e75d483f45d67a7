"""What the runs of a user's script show of its metric, and which of its settings are sizes."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from statistics import median_low

from lmexp.direction import word_set, words_of
from lmexp.settings.values import Flat
from lmexp.stats.metric import VALIDATION_LOSS, Metric
from lmexp.store import Run
from lmexp.store.records import Script

_SIZE_WORDS = word_set(
    "width depth size dim dims d hidden units channels filters layer layers blocks head heads embd "
    "embd2 emb embed embedding rank experts params parameters context estimators trees leaves "
    "steps iters iterations epochs tokens examples samples"
)
# With one of these, a larger value need not cost more: batch_size, warmup_steps, step_size.
_NO_SIZE_WORDS = word_set("batch warmup decay step eval log patch kernel stride frozen freeze min")


def metric_of(script: Script | None, runs: Iterable[Run] = ()) -> Metric:
    """Return lmexp's own loss, or a script's metric with the range and rounding of these runs."""
    if script is None:
        return VALIDATION_LOSS
    scored = [run for run in runs if run.trained]
    metric = Metric.of(script.metric.lstrip("^"), script.maximize, [run.score for run in scored])
    return replace(metric, rounding=_rounding(scored))


def _rounding(runs: Sequence[Run]) -> float:
    """An edit may print fewer digits, so the coarsest version of the script counts.

    Within a version the median does, since 0.50 is often printed as 0.5.
    """
    by_version = defaultdict(list)
    for run in runs:
        by_version[run.provenance.source].append(run.metrics.rounding or 0.0)
    return max(map(median_low, by_version.values()), default=0.0)


def is_a_size(key: str) -> bool:
    """lmexp cannot count a script's parameters, so only a setting's name can tell."""
    words = set(words_of(key))
    return bool(words & _SIZE_WORDS) and not words & _NO_SIZE_WORDS


def cost_of(values: Flat) -> tuple[float, float]:
    """Rank configurations by their sizes. Timings are too noisy to choose by."""
    sizes = [value for key, value in values.items() if is_a_size(key) and type(value) is int]
    return math.prod(max(size, 0) + 1 for size in sizes), 1
