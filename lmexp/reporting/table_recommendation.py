"""The recommendation for another project's runs, in plain words."""

from collections import Counter

from lmexp.reporting.amounts import amount
from lmexp.reporting.certainty import against_the_best, certainty_of, doubt_of
from lmexp.reporting.key_effects import clauses_on
from lmexp.reporting.recommendation import Recommendation
from lmexp.settings.values import Flat
from lmexp.stats import Candidate, without
from lmexp.tables import Table, doubts, notes
from lmexp.wording import counted, label, listed

MOST_SHOWN = 8  # configurations in a list
MOST_VALUES = 30  # of a key, for a line that goes through them


def recommend(table: Table, wanted: list[Flat]) -> Recommendation:
    """Recommend a configuration. `wanted` are the runs that would narrow the intervals."""
    ranking = table.ranking
    choice = ranking.choice
    every_doubt = doubts.of_recommendation(table)
    if not every_doubt and not ranking.settled:
        every_doubt = [doubt_of(ranking)]

    reason = _not_settled(every_doubt) if every_doubt else _settled(table)
    # Until every column is accounted for, it is not known what a repeat would have to repeat.
    runs_would_help = every_doubt and not _is_confounded(table)
    next_runs = _next_runs(table, wanted) if runs_would_help else []
    if next_runs:
        reason += " These would help to settle it:"

    remarks = [*notes.on_the_rows(table), *notes.on_the_columns(table), *notes.on_the_metric(table)]
    return Recommendation(
        run="",
        settings=table.named(choice.values),
        command="",
        val_nll=table.score(choice),
        settled=not every_doubt,
        reason=reason,
        summary=_summary(table),
        loss=ranking.gives_up[choice],
        loss_high=ranking.gives_up_at_most(choice),
        keys=[*_comparisons(table), *remarks, notes.SEEDS_ONLY],
        next_command="\n  ".join(next_runs) or None,
    )


def _is_confounded(table: Table) -> bool:
    """Say whether the differences between the configurations may be due to something else."""
    return bool(doubts.of_columns(table) or doubts.of_data(table, table.keys))


def _name(table: Table, candidate: Candidate) -> str:
    return label(table.named(candidate.values))


def _with_score(table: Table, candidate: Candidate) -> str:
    return f"{_name(table, candidate)}: {amount(table.score(candidate), table.band)}"


def _summary(table: Table) -> str:
    ranking = table.ranking
    runs = counted(len(ranking.choice.losses), "run")
    verb = "As the rows stand, the pick is" if _is_confounded(table) else "Use"
    summary = f"{verb} {_with_score(table, ranking.choice)} in {table.metric.name}, over {runs}."
    if ranking.choice is not ranking.best:
        summary += f" {against_the_best(ranking, _name(table, ranking.best))}"
    return summary


def _not_settled(every_doubt: list[str]) -> str:
    first, *others = every_doubt
    return " ".join([f"Not settled: {first}.", *(f"Also, {doubt}." for doubt in others)])


def _settled(table: Table) -> str:
    certainty = certainty_of(table.ranking)
    if table.shared_rate:
        return f"Settled at {label(table.shared_rate)}{certainty.removeprefix('Settled')}"
    return certainty


def _comparisons(table: Table) -> list[str]:
    """Give a line for each key, or a plain ranking where the runs can support no more."""
    ranking = table.ranking
    leaders = sorted(ranking.contenders, key=table.loss)[:MOST_SHOWN]
    value_counts = [len({c.values[key] for c in ranking.contenders}) for key in table.option_keys]
    if len(ranking.choice.losses) < 2 or max(value_counts) > MOST_VALUES or _is_confounded(table):
        return [f"{place}. {_with_score(table, each)}" for place, each in enumerate(leaders, 1)]

    lines = []
    for key in table.option_keys:
        if key == "lr" and ranking.choice.values[key] is None:
            continue  # this model has no rate
        if clauses := clauses_on(ranking, key):
            lines.append(f"{table.column_of(key)}: {'; '.join(clauses)}.")
    level = []
    for candidate in leaders:
        gain = ranking.gain(candidate, ranking.choice)
        if gain.low < 0 < gain.high:
            level.append(_with_score(table, candidate))
    if level:
        lines.append(f"It cannot be told apart from {listed(level)}.")
    return lines


def _next_runs(table: Table, wanted: list[Flat]) -> list[str]:
    counts = Counter(label(table.named(without(values, "seed"))) for values in wanted)
    lines = [f"{counted(count, 'run')} of {values}" for values, count in counts.items()]
    if len(lines) > MOST_SHOWN:
        return [*lines[:MOST_SHOWN], f"and {len(lines) - MOST_SHOWN:,} more"]
    return lines
