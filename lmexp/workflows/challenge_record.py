"""What a series keeps of one challenge."""

from statistics import fmean

from lmexp.search.challenge import Finding
from lmexp.stats import Candidate, Gain
from lmexp.stats.duel import Duel, failed_seeds, spread_of
from lmexp.stats.rate_curve import FIRST_DECIDING_SEED, is_deciding
from lmexp.store import Challenge, Run, Series
from lmexp.store.records import Ground
from lmexp.studies.differences import differences
from lmexp.workflows.cost_limit import cost_of, seconds_of
from lmexp.workflows.open_sweep import OpenSweep


def challenge_record(sweep: OpenSweep, series: Series, duel: Duel, finding: Finding) -> Challenge:
    """Return the record, still without its lines."""
    plan = sweep.plan
    champion = plan.store.find(series.champion.run) if series.champion else None
    record = Challenge(
        outcome=finding.outcome,
        ground=finding.ground,
        run=plan.jobs[0].id,
        champion=champion.id if champion else None,
        sweep=sweep.record.id,
        held=plan.rate_is_fixed,
        fresh=FIRST_DECIDING_SEED,
        cost=cost_of(plan.jobs[0], plan.store),
        runs_trained=sweep.runner.runs_trained,
    )
    if finding.ground is Ground.UNCHANGED:
        assert series.champion
        record.run = series.champion.run
        record.val_nll = series.champion.val_nll
        _set_gain(record, Gain(0.0, 0.0, 0.0))
        return record

    option = finding.option or _furthest_on(duel)
    if option:
        _describe_challenger(record, duel, option, champion)
    if duel.champion:
        _describe_champion(record, duel)
    if finding.gain:
        _set_gain(record, finding.gain)
    return record


def _set_gain(record: Challenge, gain: Gain) -> None:
    record.gain = gain.value
    record.gain_low = gain.low
    record.gain_high = gain.high


def _furthest_on(duel: Duel) -> Candidate | None:
    """Return the option that stands for a challenger whose finding names none."""
    if duel.curve.best:
        return duel.curve.usable[duel.curve.best]
    return duel.challenger[0] if duel.challenger else None


def _describe_challenger(
    record: Challenge, duel: Duel, option: Candidate, champion: Run | None
) -> None:
    """Fill in the record's fields on the challenger.

    A crown rests on the deciding seeds alone, and a rejection on every seed at its rate.
    """
    runs: list[Run] = list(option.entries)
    scored = [run for run in runs if run.trained]
    if record.crowned:
        scored = [run for run in scored if is_deciding(run.settings["seed"])]
    run = (scored or runs)[0]
    record.run = run.id
    record.scored = [run.id for run in scored]
    record.val_nll = fmean(run.score for run in scored) if scored else None
    if run.script and scored:
        record.cost = seconds_of(runs)
    if champion:
        unshared = run.settings.keys() ^ champion.settings.keys()
        record.differences = differences(champion, run, "seed", "data_id", *unshared)
    record.cliff = duel.curve.cliff.rate if duel.curve.cliff else None
    record.spread = spread_of(option, duel.tokens, duel.band)
    record.bend = duel.curve.bend


def _describe_champion(record: Challenge, duel: Duel) -> None:
    at_own_rate = duel.champion[0]
    record.champion_scored = [run.id for run in at_own_rate.entries if run.trained]
    if duel.better_rate:
        record.champion_better = [run.id for run in duel.better_rate.entries]
    record.champion_seeds = len(at_own_rate.entries)
    record.champion_failures = len(failed_seeds(at_own_rate))
