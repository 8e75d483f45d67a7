"""What an answer from a table assumed and left out, in sentences."""

from lmexp.stats.metric import EPS_SHARE
from lmexp.tables.doubts import MOST_NAMED, failure_of
from lmexp.tables.table import Table
from lmexp.wording import counted, listed

MOST_COLUMNS = 8  # in one sentence
SEEDS_ONLY = "Intervals count seeds only, and not the luck of the evaluation data."


def on_the_metric(table: Table) -> list[str]:
    """Say which direction and ε were taken, unless the user gave them."""
    sentences = []
    if table.question.maximize is None:
        way, other = "Lower", "--maximize"
        if table.metric.higher_is_better:
            way, other = "Higher", "--minimize"
        sentences.append(
            f"{way} is better, going by the name {table.metric.name}; else add {other}."
        )
    if table.question.eps is None:
        share = f"{EPS_SHARE:.1%} of the score"
        sentences.append(f"A gain counts from ε = {table.band.eps:g}, which is {share}.")
    return [" ".join(sentences)] if sentences else []


def on_the_rows(table: Table) -> list[str]:
    """Account for the rows that are not one scored run each."""
    return [*_left_out(table), *_screened(table), *_reruns(table), *_failures(table)]


def _left_out(table: Table) -> list[str]:
    left_out = table.left_out
    if not left_out:
        return []
    rows = len(table.sheet) + table.selection.strays.total()
    reasons = "; ".join(f"{count:,} {reason}" for reason, count in left_out.items())
    text = f"Left out {left_out.total():,} of {rows:,} rows: {reasons}."
    if any(outcome.had_a_number for outcome in table.outcomes):
        text += " --unfinished keeps the unfinished that have a score."
    return [text]


def _screened(table: Table) -> list[str]:
    rows = len(table.screened_failures)
    if not rows:
        return []
    return [
        f"--where leaves out {counted(rows, 'row')} by how the run ended. Such a run counts as a "
        "failure, unless its seed has another."
    ]


def _reruns(table: Table) -> list[str]:
    runs = sum(len(configuration.scores) for configuration in table.configurations)
    if runs == len(table.scored_rows):
        return []
    return [
        "Repeats with the same seed, or with no seed and the very same score, are one run. So "
        f"{len(table.scored_rows):,} rows are {counted(runs, 'run')}."
    ]


def _failures(table: Table) -> list[str]:
    failing = [option for option in table.options if option.diverged]
    clauses = [failure_of(table, option) for option in failing[:MOST_NAMED]]
    if len(failing) > MOST_NAMED:
        clauses.append(f"and there are failures in {len(failing) - MOST_NAMED:,} more")
    return [f"Failures: {'; '.join(clauses)}."] if clauses else []


def on_the_columns(table: Table) -> list[str]:
    """Name the columns that vary, and that were judged not to stand in the answer's way."""
    sentences = []
    followers: dict[str, list[str]] = {}
    for confounder in table.confounders:
        if confounder.is_harmless:
            followers.setdefault(confounder.key, []).append(confounder.column)
    for size, columns in followers.items():
        sentences.append(f"Moving with {size}, and so sharing in its gains: {_some_of(columns)}.")
    named = table.question.columns
    measured = [column for column in table.roles.by_values_alone if column not in named]
    if measured and not table.has_repeats:  # with repeats, they are doubts
        sentences.append(
            f"Taken for measurements, since each run has a value of its own: {_some_of(measured)}."
        )
    return sentences


def on_numbers_that_move(table: Table) -> list[str]:
    """Name the settings that a forecast takes to go on changing with the sizes as they have."""
    columns = [c.column for c in table.confounders if c.is_scaled and not c.is_harmless]
    if not columns:
        return []
    return [f"It assumes that these go on changing with size as they have: {_some_of(columns)}."]


def _some_of(columns: list[str]) -> str:
    if len(columns) <= MOST_COLUMNS:
        return listed(columns)
    return listed([*columns[:MOST_COLUMNS], f"{len(columns) - MOST_COLUMNS:,} more"])
