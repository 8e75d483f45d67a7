"""The search of a challenge, which decides after every run what to run next, if anything.

Most edits lose, and a loser needs only to be shown no winner. So the search spends its runs on the
few that may win. docs/method.md explains the rules.

An *option* is one side at one learning rate. To *crown* the challenger is to make it the champion,
which takes a gain that is surely above `band.lower` (0.5 ε). It is *ruled out* at a rate once a
gain of `band.upper` (1.5 ε) is excluded there. The *deciding* seeds are those that chose no rate.
"""

from collections.abc import Callable
from dataclasses import dataclass

from lmexp.search.batch import Batch, Search
from lmexp.search.challenger_rate import CLIFF_SEEDS, RateSearch, runs_at
from lmexp.stats import Candidate, Gain
from lmexp.stats.duel import FEWEST_TO_DEFEND, Duel, deciding, failed_seeds
from lmexp.stats.rate_curve import FIRST_DECIDING_SEED
from lmexp.store.records import Ground, Outcome

CROWN_SEEDS = 10  # a failure on one seed in five goes unseen in ten seeds 11% of the time
MOST_SEEDS = 60
RULING_OUT_SEEDS = 4  # for an edit that will not be crowned, and so only lacks a label
SAME_RATE = 1.05  # the factor within which two rates count as one
# To win by never failing, a challenger must finish on this many seeds where the champion fails.
# One that fails just as often does so by luck 0.4% of the time.
MENDED_FAILURES = 8


@dataclass(frozen=True)
class Rules:
    """What the command and the series allow."""

    finds_rate: bool  # False if the user gave the challenger's rate, or it is lr=auto
    champion_found_rate: bool  # the same, for the challenge that crowned the champion
    rates_are_alike: bool  # whether the series' experience of rates applies to this challenger
    is_an_edit: bool = True  # False if it is the champion itself, at most with another rate


@dataclass(frozen=True)
class Finding:
    """An outcome, with what it rests on."""

    outcome: Outcome
    ground: Ground
    option: Candidate | None = None  # the challenger at the rate that it is judged at
    gain: Gain | None = None


def deciding_seeds(count: int) -> range:
    return range(FIRST_DECIDING_SEED, FIRST_DECIDING_SEED + count)


def challenge(look: Callable[[], Duel], rules: Rules) -> Search:
    """Yield batches until the outcome is decided. `look` reads the runs so far from the store.

    The caller has already run the challenger once, and the champion on its known seeds. Afterwards
    it gets the outcome from `next_step`.
    """
    last_step = None
    while isinstance(step := next_step(look(), rules), Batch):
        assert step != last_step, "a challenge must not ask for the same runs for ever"
        last_step = step
        yield step


def next_step(duel: Duel, rules: Rules) -> Batch | Finding:
    """Return the outcome if the runs so far decide it, and otherwise the runs to add."""
    if any(option.failed for option in duel.challenger):
        return Finding("failed", Ground.CRASHED)
    if duel.champion and len(duel.champion[0].losses) < FEWEST_TO_DEFEND:
        return Finding("failed", Ground.CHAMPION_FAILS)
    if rules.finds_rate:
        return _step_among_rates(duel, rules)

    (option,) = duel.challenger
    if option.diverged:
        return Finding("worse", Ground.DIVERGES)
    if duel.champion and _is_ruled_out(duel, option):
        return _rejection(duel, option, [option])
    return _step_at_rate(duel, rules, option)


def _step_among_rates(duel: Duel, rules: Rules) -> Batch | Finding:
    """Do as `next_step` does, for a challenger whose rate has to be found."""
    curve = duel.curve
    search = RateSearch(duel, rules.rates_are_alike)
    if curve.fails_at_any_rate:
        return Finding("worse", Ground.UNRELIABLE)
    if wanted := search.after_divergence():
        return Batch("Finding out why it diverges", wanted)
    if curve.best is None or curve.chosen is None:
        return Finding("worse", Ground.DIVERGES)

    at_best = curve.usable[curve.best]
    if search.is_hopeless():
        return Finding("worse", Ground.FAR_BEHIND, at_best, duel.hopeful_gain(at_best))
    if wanted := search.to_find_it():
        return Batch("Finding its best lr", wanted)
    option = curve.usable.get(curve.chosen)
    if not duel.champion:
        return _step_at_rate(duel, rules, option or _untried(curve.chosen))

    if option is None:  # the best rate lies between two that were tried
        may_win = duel.hopeful_gain(at_best).high + search.room_between() >= duel.band.upper
    else:
        may_win = not _is_ruled_out(duel, option)
    if may_win:
        if wanted := search.to_make_sure():
            return Batch("Making sure of its best lr", wanted)
        return _step_at_rate(duel, rules, option or _untried(curve.chosen))

    for other in curve.usable.values():
        if not _is_ruled_out(duel, other):
            if wanted := search.another_seed(other):
                return Batch("Another lr could still be its best", wanted)
            return Finding("undecided", Ground.NO_HELP, other, duel.hopeful_gain(other))
    room = search.room_between() if option is None else 0.0
    finishing = [other for other in duel.challenger if other.losses]
    rejection = _rejection(duel, option or at_best, finishing, room)
    retry = search.to_retry_the_cliff() if rejection.outcome == "worse" else []
    return Batch("Trying again at the lr that diverged", retry) if retry else rejection


def _untried(rate: float) -> Candidate:
    """Return an option that has no runs yet."""
    return Candidate({"lr": rate}, (0, 0), {}, rate=rate)


def _is_ruled_out(duel: Duel, option: Candidate) -> bool:
    """Say whether the challenger can no longer win at this rate."""
    gain = duel.hopeful_gain(option)
    if gain.high >= duel.band.upper:
        return False
    is_worse = gain.high < -duel.band.lower
    return is_worse or not _could_win_by_never_failing(duel)


def _could_win_by_never_failing(duel: Duel) -> bool:
    """Say whether the champion is on course for MENDED_FAILURES failures in MOST_SEEDS seeds."""
    champion = duel.champion[0]
    failures = len(failed_seeds(champion))
    seeds = failures + len(champion.losses)
    on_course = MENDED_FAILURES * seeds / MOST_SEEDS
    luck = 2 * (1 - seeds / MOST_SEEDS)  # failures that it may lack so far, by chance
    return failures > 0 and failures >= on_course - luck


def _rejection(
    duel: Duel, option: Candidate, finishing: list[Candidate], room: float = 0.0
) -> Finding:
    """Tell `worse` from `same`, for a challenger that is ruled out.

    It is worse only if it is so at every rate that has `finishing` seeds, even one where it has
    diverged on others. `room` is what a rate between those tried could still gain.
    """
    most_hopeful = max(duel.hopeful_gain(other).high for other in finishing) + room
    outcome: Outcome = "worse" if most_hopeful < -duel.band.lower else "same"
    return Finding(outcome, Ground.MEASURED, option, duel.hopeful_gain(option))


def _step_at_rate(duel: Duel, rules: Rules, option: Candidate) -> Batch | Finding:
    """Add deciding seeds at the rate where the challenger may still win, or crown it."""
    seeds = len(deciding(option))
    if not duel.champion:
        if seeds < CROWN_SEEDS:
            return _more_seeds(duel, option, CROWN_SEEDS)
        return Finding("first", Ground.MEASURED, option)
    if not option.losses:
        return _more_seeds(duel, option, 1)

    if duel.ruined_seeds(option):  # which no crown can have
        return Finding("undecided", Ground.RUINED, option, duel.hopeful_gain(option))
    if seeds >= CROWN_SEEDS and _beats_it_at_its_own_rate(duel, option):
        if wanted := _champion_at_its_rate(duel, rules, option):
            return wanted
        gain = duel.proven_gain(option)
        if gain.low > duel.band.lower:
            return Finding("better", Ground.MEASURED, option, gain)
        if _mends_failures(duel, option):
            return Finding("better", Ground.MENDS_FAILURES, option, gain)
    if seeds >= MOST_SEEDS:
        return Finding("undecided", Ground.OUT_OF_SEEDS, option, duel.hopeful_gain(option))
    if _more_would_not_help(duel, option):
        return Finding("undecided", Ground.NO_HELP, option, duel.hopeful_gain(option))

    # A likely winner gets all the seeds that a crown needs at once, since they train faster so.
    is_promising = duel.hopeful_gain(option).low > duel.band.lower
    target = CROWN_SEEDS if is_promising and seeds < CROWN_SEEDS else seeds + 1
    return _more_seeds(duel, option, target)


def _more_seeds(duel: Duel, option: Candidate, count: int) -> Batch:
    """Bring both sides up to this many deciding seeds, which they share."""
    seeds = deciding_seeds(count)
    of_champion = []
    if duel.champion:
        for rival in dict.fromkeys([duel.champion[0], duel.defender]):
            of_champion += runs_at(rival, seeds)
    why = "Scoring it on fresh seeds"
    return Batch(why, runs_at(option, seeds), wanted_of_champion=of_champion)


def _beats_it_at_its_own_rate(duel: Duel, option: Candidate) -> bool:
    """Say whether the challenger passes the first test for a crown, before any other rate's."""
    return duel.surely_beats(option, duel.champion[0]) or _mends_failures(duel, option)


def _champion_at_its_rate(duel: Duel, rules: Rules, option: Candidate) -> Batch | None:
    """Ask for the champion at the rate that the challenger found, a seed at a time.

    An edit must not win by a rate that the champion missed, never sought, or lost to one bad seed.
    """
    own_rate = duel.champion[0].rate
    if not (rules.finds_rate and rules.is_an_edit and own_rate and option.rate):
        return None
    factor = max(option.rate / own_rate, own_rate / option.rate)
    if factor <= SAME_RATE:
        return None
    known = (other for other in duel.champion if other.rate == option.rate)
    rival = next(known, _untried(option.rate))
    if len(rival.losses) >= FEWEST_TO_DEFEND:  # so the crown is already judged against it
        return None
    if rival.losses and duel.surely_beats(option, rival):
        return None
    if not rival.losses and len(failed_seeds(rival)) >= CLIFF_SEEDS:
        return None
    wanted = runs_at(rival, deciding_seeds(CROWN_SEEDS))[:1]
    if not wanted:
        return None
    return Batch("Trying the champion at that lr too", [], wanted_of_champion=wanted)


def _mends_failures(duel: Duel, option: Candidate) -> bool:
    """Say whether it finishes where the champion fails, and is surely no worse elsewhere."""
    mended = [seed for seed in failed_seeds(duel.champion[0]) if seed in option.losses]
    return len(mended) >= MENDED_FAILURES and duel.proven_gain(option).low > -duel.band.upper


def _more_would_not_help(duel: Duel, option: Candidate) -> bool:
    """Say whether even MOST_SEEDS seeds would probably not crown it.

    Ruling it out would not change the champion either, so that is worth only a few seeds.
    """
    seeds = len(deciding(option))
    if seeds < FEWEST_TO_DEFEND or _could_win_by_never_failing(duel):
        return False
    drift = duel.standard_error(option)
    could_be_crowned = duel.proven_gain(option, MOST_SEEDS).low + drift > duel.band.lower
    if seeds >= RULING_OUT_SEEDS:
        return not could_be_crowned
    could_be_dropped = duel.hopeful_gain(option, MOST_SEEDS).high - drift < duel.band.upper
    return not (could_be_crowned or could_be_dropped)
