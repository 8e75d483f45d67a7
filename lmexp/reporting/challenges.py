"""A challenge's verdict in plain words, and a series as a table."""

from statistics import fmean

from lmexp.reporting import command_lines
from lmexp.stats import Gain
from lmexp.store import Challenge, Run, Series, Store
from lmexp.studies.comparison import since_the_first
from lmexp.studies.differences import source_diff
from lmexp.wording import counted, listed, literal, number

DIFF_LINES = 30
NOTABLY = 1.1  # times the other side's cost


def _changes(found: Challenge) -> str:
    pairs = found.differences.items()
    return ", ".join(f"{key} {literal(old)} → {literal(new)}" for key, (old, new) in pairs)


def _opening(found: Challenge, series: str, stopped: str | None) -> str:
    if found.outcome == "first":
        return f"First: this is now the champion of the series '{series}'."
    if found.gain is None or found.gain_low is None or found.gain_high is None:
        if found.outcome == "worse":
            return f"Worse: it diverges at {'the rate given' if found.held else 'every rate'}."
        return f"Undecided. {stopped or 'Too few seeds finished'}; the same command goes on."
    if found.run == found.champion:
        return "Same: nothing has changed since the champion."
    gain = Gain(found.gain, found.gain_low, found.gain_high)
    way, amount = ("lowers", gain) if gain.value >= 0 else ("raises", gain.reversed)
    effect = f"{way} the loss by {amount}"
    why = f"{stopped}; the same command goes on" if stopped else "More seeds would hardly tell"
    return {
        "better": f"Better: it {effect}, and is the new champion.",
        "worse": f"Worse: it {effect}. The champion stays.",
        "same": f"Same: it {effect}, which is too little to matter. The champion stays.",
        "undecided": f"Undecided: it {effect}. {why}.",
    }[found.outcome]


def _side(name: str, run: Run, scored: list[Run], held: bool) -> str:
    text = f"at lr={literal(run.settings['lr'])}{' as given' * held}"
    if scored:
        nll, seeds = fmean(run.val_nll for run in scored), counted(len(scored), "seed")
        text = f"loss {nll:.3f} on {seeds} {text}"
    cost = f"{run.n_params:,} parameters, {run.number('steps'):,} steps in {run.seconds:.1f} s"
    return f"{name} {run.id}: {text}; {cost}."


def _advantages(winner: Run, loser: Run) -> list[str]:
    size = winner.n_params / loser.n_params
    tokens = [run.number("steps") * run.number("batch_size") for run in (winner, loser)]
    found = [f"has {size:.1f} times the parameters"] if size > NOTABLY else []
    if tokens[0] > NOTABLY * tokens[1]:
        found.append(f"trains {tokens[0] / tokens[1]:.1f} times as long")
    return [f"The winner {listed(found)}, which may be all there is to it."] if found else []


def verdict(store: Store, series: Series, found: Challenge, stopped: str | None) -> list[str]:
    """`series` is as it was before."""
    ours, lines = store.find(found.run), [_opening(found, series.name, stopped)]
    if found.run != found.champion:
        lines.append(_side("Challenger", ours, [*map(store.find, found.scored)], found.held))
    if series.champion and found.champion:
        theirs, scored = store.find(found.champion), [*map(store.find, found.champion_scored)]
        lines.append(_side("Champion  ", theirs, scored, series.champion.held))
        if found.gain is not None and found.outcome in ("better", "worse"):
            lines += _advantages(*((ours, theirs) if found.crowned else (theirs, ours)))
        lines += [f"What differs: {_changes(found)}."] if found.differences else []
        diff = source_diff(store, theirs, ours).splitlines()
        whole = command_lines.reading(store, "compare", theirs.id, ours.id)
        lines += diff[:DIFF_LINES] + [f"`{whole}` has the rest."] * (len(diff) > DIFF_LINES)
    return lines


def table(series: Series) -> tuple[list[str], list[list[str]]]:
    rows = []
    for place, found in enumerate(series.challenges, 1):
        figures = map(number, (found.val_nll, found.gain, found.gain_low, found.gain_high))
        rows.append([str(place), found.outcome, found.run, *figures, _changes(found)])
    return ["", "outcome", "run", "val NLL", "gain", "low", "high", "what differs"], rows


def progress(store: Store, series: Series) -> str:
    crowned = [found.run for found in series.challenges if found.crowned]
    if len(crowned) < 2:
        return f"The series '{series.name}' has {'its first' if crowned else 'no'} champion."
    check = command_lines.reading(store, "compare", crowned[0], crowned[-1], "--split", "test")
    return (
        f"The champion of '{series.name}' gains {since_the_first(store, series)} over the first. "
        f"The validation words chose it, so for a paper check that with `{check}`."
    )
