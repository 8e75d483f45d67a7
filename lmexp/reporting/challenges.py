"""A challenge's verdict in plain words, and a series as a table."""

from statistics import fmean

from lmexp.reporting import command_lines
from lmexp.reporting.amounts import effect_on_loss
from lmexp.reporting.catalogue import Listing
from lmexp.stats import Band, Gain
from lmexp.stats.metric import DEFAULT_EPS
from lmexp.stats.ranking import MOST_SEEDS
from lmexp.store import Challenge, Run, Series, Store
from lmexp.studies.comparison import since_the_first
from lmexp.studies.differences import source_diff
from lmexp.wording import counted, listed, literal, number

MOST_DIFF_LINES = 30
NOTABLE_COST = 1.1  # times the other side's


def verdict(store: Store, series: Series, challenge: Challenge, stopped: str | None) -> list[str]:
    """Return the lines that a challenge ends with.

    `series` does not hold this challenge yet. `stopped` says why it ended early, if it did.
    """
    lines = [_opening(challenge, series.name, stopped)]
    challenger = store.find(challenge.run)
    if challenge.run != challenge.champion:
        scores = _side(store, challenger, challenge.scored, challenge.held)
        lines.append(f"Challenger {scores}")
    if not series.champion or not challenge.champion:
        return lines

    champion = store.find(challenge.champion)
    scores = _side(store, champion, challenge.champion_scored, series.champion.held)
    lines.append(f"Champion   {scores}")
    if challenge.gain is not None and challenge.outcome == "better":
        lines += _advantages(winner=challenger, loser=champion)
    if challenge.gain is not None and challenge.outcome == "worse":
        lines += _advantages(winner=champion, loser=challenger)
    if challenge.differences:
        lines.append(f"What differs: {_changes(challenge)}.")
    return lines + _diff_lines(store, champion, challenger)


def _opening(challenge: Challenge, series_name: str, stopped: str | None) -> str:
    """Return the sentence that gives the outcome."""
    if challenge.outcome == "first":
        return f"First: this is now the champion of the series '{series_name}'."
    gain = _gain(challenge)
    if gain is None:
        return _opening_without_a_gain(challenge, stopped)
    if challenge.run == challenge.champion:
        return "Same: nothing has changed since the champion."

    effect = effect_on_loss(gain, Band(DEFAULT_EPS))
    match challenge.outcome:
        case "better":
            return f"Better: it {effect}, and is the new champion."
        case "worse":
            return f"Worse: it {effect}. The champion stays."
        case "same":
            return f"Same: it {effect}, which is too little to matter. The champion stays."
        case "undecided" if stopped:
            return f"Undecided: it {effect}. {stopped}; the same command goes on."
        case "undecided" if len(challenge.scored) >= MOST_SEEDS:
            return f"Undecided: it {effect}. A challenge stops at {MOST_SEEDS} seeds."
        case "undecided":  # it stopped sooner because the words kept the interval wide
            return f"Undecided: it {effect}. More seeds would hardly tell."


def _gain(challenge: Challenge) -> Gain | None:
    if challenge.gain is None or challenge.gain_low is None or challenge.gain_high is None:
        return None
    return Gain(challenge.gain, challenge.gain_low, challenge.gain_high)


def _opening_without_a_gain(challenge: Challenge, stopped: str | None) -> str:
    if challenge.outcome == "worse":
        rates = "the rate given" if challenge.held else "every rate tried"
        return f"Worse: it diverges at {rates}."
    reason = stopped or "Too few seeds finished"
    return f"Undecided. {reason}; the same command goes on."


def _side(store: Store, run: Run, scored_ids: list[str], rate_was_given: bool) -> str:
    """Describe the challenger or the champion: its run, its loss, its rate and its cost."""
    result = f"at lr={literal(run.settings['lr'])}"
    if rate_was_given:
        result += " as given"
    if scored_ids:
        loss = fmean(store.find(run_id).val_nll for run_id in scored_ids)
        result = f"loss {loss:.3f} on {counted(len(scored_ids), 'seed')} {result}"
    cost = f"{run.n_params:,} parameters, {run.number('steps'):,} steps in {run.seconds:.1f} s"
    return f"{run.id}: {result}; {cost}."


def _advantages(winner: Run, loser: Run) -> list[str]:
    """Point out a winner that is larger or trains longer, since that alone may explain it."""
    advantages = []
    size_ratio = winner.n_params / loser.n_params
    if size_ratio > NOTABLE_COST:
        advantages.append(f"has {size_ratio:.1f} times the parameters")
    if _examples_seen(winner) > NOTABLE_COST * _examples_seen(loser):
        length_ratio = _examples_seen(winner) / _examples_seen(loser)
        advantages.append(f"trains {length_ratio:.1f} times as long")
    if not advantages:
        return []
    return [f"The winner {listed(advantages)}, which may be all there is to it."]


def _examples_seen(run: Run) -> float:
    return run.number("steps") * run.number("batch_size")


def _changes(challenge: Challenge) -> str:
    changes = []
    for key, (old, new) in challenge.differences.items():
        changes.append(f"{key} {literal(old)} → {literal(new)}")
    return ", ".join(changes)


def _diff_lines(store: Store, champion: Run, challenger: Run) -> list[str]:
    """Return the start of what differs in their code."""
    lines = source_diff(store, champion, challenger).splitlines()
    if len(lines) <= MOST_DIFF_LINES:
        return lines
    command = command_lines.reading(store, "compare", champion.id, challenger.id)
    return [*lines[:MOST_DIFF_LINES], f"`{command}` has the rest."]


def table(series: Series) -> Listing:
    """List the challenges of a series, the oldest first."""
    header = ["", "outcome", "run", "val NLL", "gain", "low", "high", "what differs"]
    rows = []
    for place, challenge in enumerate(series.challenges, 1):
        figures = [challenge.val_nll, challenge.gain, challenge.gain_low, challenge.gain_high]
        cells = [number(figure) for figure in figures]
        rows.append([str(place), challenge.outcome, challenge.run, *cells, _changes(challenge)])
    return Listing(header, rows)


def progress(store: Store, series: Series) -> str:
    """Say how far the champion has come since the first."""
    champions = [challenge.run for challenge in series.challenges if challenge.crowned]
    if not champions:
        return f"The series '{series.name}' has no champion."
    if len(champions) == 1:
        return f"The series '{series.name}' has its first champion."
    check = command_lines.reading(store, "compare", champions[0], champions[-1], "--split", "test")
    return (
        f"The champion of '{series.name}' gains {since_the_first(store, series)} over the first. "
        f"The validation words chose it, so for a paper check that with `{check}`."
    )
