"""The rows gathered into configurations, each with one score for each of its seeds."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import fmean

from lmexp.settings.values import Value
from lmexp.tables.outcomes import Outcome

Cells = tuple[Value, ...]
CHANCE_DIGITS = 6  # two runs may share a score of so many significant digits by chance


@dataclass(eq=False, slots=True)
class Configuration:
    values: Cells  # of the keys
    scores: dict[str, float]  # by seed, or by its turn for a run that has no seed
    failed: list[str]  # the seeds that have no score in any row
    rows: list[int]  # those with a score
    usual_counts: list[int] = field(default_factory=list)  # of scores, in each run with no failure
    retried_counts: list[int] = field(default_factory=list)  # and in each that also has a failure

    @property
    def runs(self) -> int:
        return len(self.scores) + len(self.failed)


def seeds_pair_runs(values: Sequence[Cells], seeds: Sequence[Cells]) -> bool:
    """Say whether some seed is in two configurations. If none is, the seeds only count runs."""
    seeded = {(value, seed) for value, seed in zip(values, seeds, strict=True) if _is_given(seed)}
    return len({seed for _, seed in seeded}) < len(seeded)


def configurations_of(
    values: Sequence[Cells], seeds: Sequence[Cells], outcomes: Sequence[Outcome], paired: bool
) -> list[Configuration]:
    """Gather the rows by the values of their keys. A run that is still running is in none."""
    rows_by_values = defaultdict(list)
    for row, outcome in enumerate(outcomes):
        if outcome.score is not None or outcome.failed:
            rows_by_values[values[row]].append(row)

    configurations = []
    for key_values, rows in rows_by_values.items():
        scored_rows = [row for row in rows if outcomes[row].score is not None]
        configuration = Configuration(key_values, {}, [], scored_rows)
        for turn, run_rows in enumerate(_runs(rows, seeds, outcomes)):
            seed = seeds[run_rows[0]]
            name = str(seed) if paired and _is_given(seed) else f"run {turn}"
            scores = [score for row in run_rows if (score := outcomes[row].score) is not None]
            if scores:
                configuration.scores[name] = fmean(scores)
                is_whole = len(scores) == len(run_rows)
                counts = configuration.usual_counts if is_whole else configuration.retried_counts
                counts.append(len(scores))
            else:
                configuration.failed.append(name)
        configurations.append(configuration)
    return configurations


def _runs(rows: list[int], seeds: Sequence[Cells], outcomes: Sequence[Outcome]) -> list[list[int]]:
    """Return the rows of each run of one configuration. The reruns of a seed are one run."""
    by_seed = defaultdict(list)
    unseeded = []
    for row in rows:
        if _is_given(seeds[row]):
            by_seed[seeds[row]].append(row)
        else:
            unseeded.append(row)
    # Rows that all have the very same score are reruns of a seed that was not recorded.
    distinct_scores = {outcomes[row].score for row in unseeded}
    if len(distinct_scores) == 1 and None not in distinct_scores:
        return [*by_seed.values(), unseeded]
    by_score = defaultdict(list)
    single_runs = []
    for row in unseeded:
        score = outcomes[row].score
        if score is not None and float(f"{score:.{CHANCE_DIGITS}g}") != score:
            by_score[score].append(row)
        else:
            single_runs.append([row])
    return [*by_seed.values(), *by_score.values(), *single_runs]


def _is_given(seed: Cells) -> bool:
    return seed.count(None) < len(seed)
