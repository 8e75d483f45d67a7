"""The recommendation and the plateau for another project's table of runs."""

from collections import Counter
from functools import partial
from typing import Any

from lmexp.errors import LmexpError
from lmexp.reporting.certainty import certainty_of, doubt_of
from lmexp.reporting.curve import Curve, judged
from lmexp.reporting.key_effects import clauses_on
from lmexp.reporting.recommendation import Recommendation
from lmexp.settings.values import Flat
from lmexp.stats import Band, Candidate, Ranking, without
from lmexp.stats.plateau import Judgement, along
from lmexp.studies import Table
from lmexp.wording import counted, label, listed

SHOWN = 8
SEEDS_ONLY = "Intervals count seeds only, and not the luck of the evaluation data."


def _doubt(table: Table, ranking: Ranking) -> str | None:
    if len(ranking.contenders) < 2:
        return "there is only one configuration, so nothing is compared"
    if all(len(candidate.losses) < 2 for candidate in ranking.contenders):
        return "with one run a configuration, this is only a ranking"
    if table.mixed:
        return "its repeats may not be repeats"
    chosen = any(name in "".join(table.where) for name in table.shared_rate)
    if table.shared_rate and table.evidence.choices and not chosen:
        return f"every run has {label(table.shared_rate)}, and the rate alone can turn this round"
    if ranking.choice.values in table.diverged:
        return "some of its runs ended with no number, so it may diverge"
    return None if ranking.settled else doubt_of(ranking)


def recommend(table: Table, band: Band, wanted: list[Flat]) -> Recommendation:
    """`wanted` are the runs that would settle it."""
    ranking = Ranking(table.evidence, band)
    choice, best, doubt = ranking.choice, ranking.best, _doubt(table, ranking)

    def name(candidate: Candidate) -> str:
        return f"{label(table.named(candidate.values))}: {table.score(candidate):.4g}"

    summary = f"Use {name(choice)} in {table.metric}, over {counted(len(choice.losses), 'run')}."
    if choice is not best:
        summary += f" It is within eps={band.eps:g} of the best, and cheaper than {name(best)}."
    ranked = sorted(ranking.contenders, key=ranking.mean_loss.__getitem__)
    if len(choice.losses) < 2:
        lines = [f"{place}. {name(c)}" for place, c in enumerate(ranked[:SHOWN], 1)]
    else:
        said = table.named({key: "; ".join(clauses_on(ranking, key)) for key in choice.values})
        lines = [f"{key}: {clauses}." for key, clauses in said.items() if clauses]
        level = [c for c in ranked[:SHOWN] if c is not choice and ranking.gain(c, choice).low < 0]
        level = [c for c in level if ranking.gain(c, choice).high > 0]
        lines += [f"It cannot be told apart from {listed(map(name, level))}."] if level else []
    reason = f"Not settled: {doubt}." if doubt else certainty_of(ranking)
    if table.shared_rate and not doubt:
        reason = reason.replace("Settled", f"Settled at {label(table.shared_rate)}", 1)
    runs = Counter(label(table.named(without(values, "seed"))) for values in wanted if doubt)
    more = [f"{counted(count, 'run')} of {values}" for values, count in runs.items()]
    more = more[:SHOWN] + [f"and {len(more) - SHOWN:,} more"] * (len(more) > SHOWN)
    return Recommendation(
        run="",
        settings=table.named(choice.values),
        command="",
        val_nll=table.score(choice),
        settled=not doubt,
        reason=reason + " These would help to settle it:" * bool(more),
        summary=summary,
        loss=ranking.gives_up[choice],
        loss_high=ranking.gives_up_at_most(choice),
        keys=[*lines, *table.notes, SEEDS_ONLY],
        next_command="\n  ".join(more) or None,
    )


def curves(table: Table, column: str, band: Band) -> list[Curve]:
    key, whole, found = "lr" if column == table.rate else column, Ranking(table.evidence, band), []
    given: Any = {"ordered": key in table.sizes, "usual": whole.estimate.usual}
    judge = partial(Judgement, tokens=table.evidence.tokens, band=band, **given)
    unfair = [f"{doubt_of(whole)}."] if key != "lr" and whole.unfair else []
    for fixed, judgement in along(key, table.options, table.best_of, judge):
        if not _doubt(table, whole):
            judgement.agree_with(whole.choice)
        if table.mixed or unfair or all(point.seeds < 2 for point in judgement.points):
            judgement.answer = None
        for point, candidate in zip(judgement.points, judgement.line.values(), strict=True):
            point.val_nll, point.tuned = table.score(candidate), [*map(table.named, point.tuned)]
        curve = judged(column, fixed, judgement)
        curve.summary, curve.metric = f"{curve.summary} {SEEDS_ONLY}", table.metric
        curve.warnings = [note.removeprefix("Warning: ") for note in table.notes] + unfair
        found.append(curve)
    if not found:
        raise LmexpError(f"No two configurations differ in {column} alone. Name fewer --keys.")
    return found
