"""A challenge's verdict in plain words. It says what was ruled out, and claims no more."""

import math
from statistics import fmean, median

from lmexp.reporting import command_lines, scripts
from lmexp.reporting.amounts import amount, effect_on_loss, noun
from lmexp.stats import Band, Gain
from lmexp.stats.duel import Duel, failed_seeds
from lmexp.store import Challenge, Run, Series, Store
from lmexp.store.records import Ground
from lmexp.studies.differences import source_diff
from lmexp.wording import counted, listed, literal

MOST_DIFF_LINES = 30
NOTABLE_COST = 1.1  # times the other side's
NOTABLE_SLOWNESS = 1.5  # for a script, whose only cost is a noisy time
STAYS = "The champion stays."


def verdict_lines(
    store: Store, series: Series, challenge: Challenge, duel: Duel, stopped: str | None
) -> list[str]:
    """Return the verdict as it is printed: the outcome, each side's scores, and what differs.

    `series` does not hold this challenge yet. `stopped` says why it ended early, if it did.
    """
    lines = [_opening(challenge, series.name, duel, stopped)]
    lines += _what_was_ruled_out(challenge, duel)
    lines += _why_no_crown(challenge, duel.band)
    lines += _champions_other_rate(challenge, duel)
    lines += _champions_failures(series, challenge, duel)
    challenger = store.intact(challenge.run)
    if challenger and challenge.ground is not Ground.UNCHANGED:
        scores = _side(store, challenger, challenge.scored, challenge.held, duel.band)
        lines.append(f"Challenger {scores}")
    scope = [scripts.scope(challenger, duel.band)] if challenger and challenger.script else []
    if challenge.outcome == "failed" or challenge.ground is Ground.UNCHANGED:
        scope = []
    if not series.champion:
        return lines + scope

    champion = store.find(series.champion.run)
    scores = _side(store, champion, challenge.champion_scored, series.champion.held, duel.band)
    lines.append(f"Champion   {scores}")
    if duel.champion:
        lines += scripts.changed_data(store, champion, duel.champion[0].entries[0])
    lines += scope
    if not challenger:
        return lines
    if challenge.gain is not None and challenge.outcome == "better":
        lines += _advantages(winner=challenger, loser=champion)
        if len(duel.champion) == 1:
            lines += _unsought_rate(champion, challenger, series.champion.held)
    if challenge.gain is not None and challenge.outcome == "worse":
        lines += _advantages(winner=champion, loser=challenger)
        lines += _unsought_rate(challenger, champion, challenge.held)
    if challenge.differences:
        lines.append(f"What differs: {changes(challenge)}.")
    return lines + _diff_lines(store, champion, challenger)


def _opening(challenge: Challenge, series_name: str, duel: Duel, stopped: str | None) -> str:
    """Return the sentence that gives the outcome."""
    if challenge.outcome == "first":
        return f"First: this is now the champion of the series '{series_name}'."
    if challenge.outcome == "failed":
        return f"Failed: {_why_it_failed(challenge, duel, stopped)}"
    match challenge.ground:
        case Ground.UNCHANGED:
            return "Same: nothing has changed since the champion."
        case Ground.BUDGET_SPENT:
            return f"Undecided. {stopped}. Run the same command again to continue."
        case Ground.DIVERGES:
            return f"Worse: {_divergence(duel)}"
        case Ground.UNRELIABLE:
            return f"Worse: {_unreliability(duel)}"
        case Ground.RUINED:
            return f"Undecided: {_ruin(challenge, duel)} {STAYS}"

    assert challenge.gain is not None
    assert challenge.gain_low is not None and challenge.gain_high is not None
    gain = Gain(challenge.gain, challenge.gain_low, challenge.gain_high)
    effect = effect_on_loss(gain, duel.band)
    if challenge.ground is Ground.MENDS_FAILURES:
        return f"Better: it never fails, and is the new champion. Where both finish, it {effect}."
    if challenge.outcome == "better":
        return f"Better: it {effect}, and is the new champion."
    if challenge.outcome == "worse":
        return f"Worse: it {effect}. {STAYS}"
    if challenge.outcome == "same":
        return f"Same: it {effect}. It is no winner, but not clearly worse. {STAYS}"
    if challenge.ground is Ground.OUT_OF_SEEDS:
        return f"Undecided: it {effect}, after all the seeds that a challenge may have. {STAYS}"
    return f"Undecided: it {effect}. More seeds would hardly crown it. {STAYS}"


def _why_no_crown(challenge: Challenge, band: Band) -> list[str]:
    """Explain an interval that looks good enough for a crown, which rests on a wider one."""
    if challenge.crowned or challenge.gain_low is None or challenge.gain_low <= band.lower:
        return []
    if challenge.ground is Ground.RUINED:
        return []
    least = amount(band.lower, band)
    return [f"A crown takes ten fresh seeds, and a wider interval that is still above {least}."]


def _divergence(duel: Duel) -> str:
    first, *other_rates = duel.challenger
    if other_rates:
        return "it diverges at every rate tried."
    rate = "the rate given" if "lr" in first.values else "the script's own rate"
    if not first.losses:
        return f"it diverges at {rate}."
    others = counted(len(first.losses), "other")
    return f"it diverges on seed {first.diverged[0]} at {rate}, and finishes on {others}."


def _why_it_failed(challenge: Challenge, duel: Duel, stopped: str | None) -> str:
    if challenge.ground is Ground.STOPPED:
        return f"{stopped}."
    if challenge.ground is Ground.TOO_COSTLY:
        return stopped or "its first run took far longer than max_cost allows."
    side = duel.champion if challenge.ground is Ground.CHAMPION_FAILS else duel.challenger
    errors = [run.error for option in side for run in option.entries if run.error]
    reason = errors[0].strip().partition("\n")[0] if errors else "it diverges"
    if challenge.ground is Ground.CHAMPION_FAILS:
        return f"the champion no longer trains, so there is nothing to compare with: {reason}"
    return reason


def _unreliability(duel: Duel) -> str:
    curve = duel.curve
    seed = curve.options[curve.ceiling].diverged[0]
    return (
        f"it diverges on seed {seed} even at lr={curve.ceiling:g}, though another seed finishes at "
        f"lr={curve.highest_finished:g}. So a lower rate is no cure."
    )


def _ruin(challenge: Challenge, duel: Duel) -> str:
    option = next(o for o in duel.challenger if any(run.id == challenge.run for run in o.entries))
    seed = duel.ruined_seeds(option)[0]
    loss = option.total([seed]) / duel.tokens.sum()
    score = f"a {noun(duel.band)} of {amount(duel.band.metric.to_score(loss), duel.band)}"
    return f"it is ruined on seed {seed}, with {score}, so more runs could not crown it."


def _what_was_ruled_out(challenge: Challenge, duel: Duel) -> list[str]:
    if challenge.gain is None or challenge.outcome not in ("same", "worse"):
        return []
    if challenge.ground is Ground.UNCHANGED:
        return []
    rates = sorted(duel.curve.usable)
    where = f" at lr={listed(rates)}" if rates else ""
    text = f"A gain of {amount(duel.band.upper, duel.band)} is ruled out{where}"
    if challenge.ground is Ground.FAR_BEHIND:
        text += ". Judging by your earlier runs, no other rate could make up for so much"
    if len(challenge.scored) < 3:
        text += ". It ran on few seeds, so lmexp took the size of luck from your earlier runs"
    lines = [f"{text}."]
    if duel.curve.ceiling < math.inf:
        lines.append(f"It cannot use lr={duel.curve.ceiling:g} or more, since it diverged there.")
    assert challenge.gain_high is not None
    if challenge.outcome == "same" and challenge.gain_high < -duel.band.lower:
        lines.append("It is not called worse, since at another rate it may not be.")
    return lines


def _champions_other_rate(challenge: Challenge, duel: Duel) -> list[str]:
    """Explain a gain that is smaller than the difference between the two losses below it."""
    if challenge.gain is None or challenge.ground is Ground.UNCHANGED:
        return []
    if duel.defender is duel.champion[0]:
        return []
    return [f"The champion counts at lr={duel.defender.rate:g}, where it does better too."]


def _champions_failures(series: Series, challenge: Challenge, duel: Duel) -> list[str]:
    """Return a line on the seeds where the champion fails, if there are any.

    A champion that has ever failed is named in every verdict, even one that trains nothing.
    """
    if challenge.champion_failures:
        seeds = listed(sorted(failed_seeds(duel.champion[0]), key=str))
        share = f"{challenge.champion_failures} of its {challenge.champion_seeds} seeds"
        ending = f"Its {noun(duel.band)} is that of the others."
        return [f"The champion fails on {share} ({seeds}). {ending}"]
    for earlier in reversed(series.challenges):
        if earlier.champion == challenge.champion and earlier.champion_failures:
            share = f"{earlier.champion_failures} of its {earlier.champion_seeds} seeds"
            return [f"The champion has failed on {share}."]
    return []


def _side(store: Store, run: Run, scored_ids: list[str], rate_was_given: bool, band: Band) -> str:
    """Describe the challenger or the champion: its run, its loss, its rate and its cost."""
    result = f"at lr={literal(run.settings['lr'])}" if "lr" in run.settings else "at its own rate"
    if rate_was_given:
        result += " as given"
    if scored_ids:
        score = amount(fmean(store.find(run_id).score for run_id in scored_ids), band)
        result = f"{noun(band)} {score} on {counted(len(scored_ids), 'seed')} {result}"
    if run.script:
        return f"{run.id}: {result}; {_seconds(store, run, scored_ids):.1f} s a run."
    cost = f"{run.n_params:,} parameters, {run.number('steps'):,} steps"
    return f"{run.id}: {result}; {cost}."


def _seconds(store: Store, run: Run, scored_ids: list[str]) -> float:
    return median([store.find(run_id).seconds for run_id in scored_ids] or [run.seconds])


def _advantages(winner: Run, loser: Run) -> list[str]:
    """Point out a winner that is larger or trains longer, since that alone may explain it."""
    if winner.script:
        ratio = winner.seconds / loser.seconds
        is_slower = ratio > NOTABLE_SLOWNESS and winner.seconds > 1
        return [f"The winner takes {ratio:.1f} times as long."] if is_slower else []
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


def _unsought_rate(loser: Run, winner: Run, was_given: bool) -> list[str]:
    """Point out a loser that never had its best rate sought, nor was tried at the winner's."""
    rate = loser.settings.get("lr")
    if rate in (None, winner.settings.get("lr")) or not (was_given or rate == "auto"):
        return []
    return [f"The loser ran only at lr={literal(rate)}, which may be all there is to it."]


def _examples_seen(run: Run) -> float:
    return run.number("steps") * run.number("batch_size")


def changes(challenge: Challenge) -> str:
    """List the settings that differ from the champion's, each with its two values."""
    texts = []
    for key, (old, new) in challenge.differences.items():
        texts.append(f"{key} {literal(old)} → {literal(new)}")
    return ", ".join(texts)


def _diff_lines(store: Store, champion: Run, challenger: Run) -> list[str]:
    """Return the start of what differs in their code."""
    lines = source_diff(store, champion, challenger).splitlines()
    if len(lines) <= MOST_DIFF_LINES:
        return lines
    if champion.script:  # one run of a script is too few for `lmexp compare`
        return [*lines[:MOST_DIFF_LINES], f"... and {len(lines) - MOST_DIFF_LINES:,} more lines."]
    command = command_lines.reading(store, "compare", champion.id, challenger.id)
    return [*lines[:MOST_DIFF_LINES], f"`{command}` has the rest."]
