"""Where returns diminish along one key of another project's runs."""

from collections.abc import Sequence
from functools import partial

from lmexp.errors import LmexpError
from lmexp.reporting.certainty import doubt_of_rate
from lmexp.reporting.curve import Curve, judged
from lmexp.stats import Candidate, Metric
from lmexp.stats.candidates import grouped_without
from lmexp.stats.plateau import Judgement, along
from lmexp.stats.rates import TUNED
from lmexp.tables import Table, doubts, notes
from lmexp.tables.table import ONE_WORD

# Each value of a curve is compared with every other, and each gets a printed row.
MOST_VALUES = 200
MOST_POINTS = 2000


def curves(table: Table, column: str) -> list[Curve]:
    """Return a curve along the column for each combination of the other keys."""
    key = table.key_of(column)
    lines = _lines(table, key)
    whole = table.ranking
    is_settled = not doubts.of_recommendation(table) and whole.settled
    general_doubts = _general_doubts(table, column)
    warnings = [*notes.on_the_rows(table), *notes.on_the_columns(table)]
    remarks = " ".join([*notes.on_the_metric(table), notes.SEEDS_ONLY])
    judge = partial(
        Judgement,
        tokens=ONE_WORD,
        band=table.band,
        ordered=key in table.sizes,
        usual=whole.estimate.usual,
    )

    key_curves = []
    for line in lines:
        options = table.without_idle_failures(line)
        for fixed, judgement in along(key, options, table.at_best_rate, judge):
            if is_settled:
                judgement.agree_with(whole.choice)
            _show_scores(table, judgement)
            every_doubt = _doubts_on_line(table, key, options, judgement) + general_doubts
            doubt = ". Also, ".join(every_doubt) or None
            curve = judged(column, table.named(fixed), judgement, doubt)
            curve.summary += f" {remarks}"
            curve.metric = table.metric.name
            curve.warnings = warnings
            key_curves.append(curve)
    return key_curves


def _lines(table: Table, key: str) -> list[list[Candidate]]:
    """Group the options that differ only in the key and in what is tuned."""
    column = table.column_of(key)
    lines = []
    points = 0
    for options in grouped_without(table.options, key, *TUNED):
        values = len({option.values[key] for option in options})
        if values < 2 or not any(option.losses for option in options):
            continue
        lines.append(options)
        points += values
        if values > MOST_VALUES or points > MOST_POINTS:
            raise LmexpError(
                f"The limit of a plateau is {MOST_VALUES} values of {column} on a curve, and "
                f"{MOST_POINTS:,} on all curves together. Choose fewer with --where."
            )
    if not lines:
        raise LmexpError(f"No two configurations differ in {column} alone. Name fewer --keys.")
    return lines


def _general_doubts(table: Table, column: str) -> list[str]:
    """Return the doubts that hold for every curve."""
    general = doubts.of_data(table, [column]) + doubts.of_columns(table)
    general += doubts.of_idle_seeds(table) + doubts.of_running(table)
    if column != table.rate and table.ranking.unfair:
        general.append(doubt_of_rate(table.ranking.unfair[0]))
    if column in table.sizes:
        general += doubts.of_unequal_rates(table)
    elif column != table.rate:
        general += doubts.of_shared_rate(table)
    return general


def _doubts_on_line(
    table: Table, key: str, options: Sequence[Candidate], judgement: Judgement
) -> list[str]:
    choice = judgement.ranking.choice
    line_doubts = doubts.of_failures(table, options, choice)
    if all(len(option.losses) < 2 for option in options):
        line_doubts.append(doubts.ONLY_A_RANKING)
    elif len(choice.losses) < 2 or len(judgement.ranking.best.losses) < 2:
        line_doubts.append(f"the leading {table.column_of(key)} has only one run")
    return line_doubts


def _within_range(metric: Metric, score: float, margin: float | None) -> float | None:
    """Cut a margin back to the further end of the metric's range, since it serves both sides."""
    if margin is None:
        return None
    below = score - metric.within_range(score - margin)
    above = metric.within_range(score + margin) - score
    return max(below, above)


def _show_scores(table: Table, judgement: Judgement) -> None:
    """Put the metric's plain mean in place of each loss, and the rate's column in place of lr."""
    for point, candidate in zip(judgement.points, judgement.line.values(), strict=True):
        if point.seeds:
            point.val_nll = table.score(candidate)
            point.val_margin = _within_range(table.metric, point.val_nll, point.val_margin)
        point.tuned = [table.named(settings) for settings in point.tuned]
        if not table.has_repeats:  # nothing shows how wide an interval would be
            point.gain_low = None
            point.gain_high = None
