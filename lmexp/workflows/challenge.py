"""A challenge: are the settings and files, as they are now, better than the series' champion?"""

import sys
import time
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from statistics import median

from lmexp.direction import may_be_a_percentage, same_as_percentage
from lmexp.errors import LmexpError
from lmexp.execution.executor import Executor
from lmexp.execution.jobs import Job
from lmexp.parts.blame import PartError
from lmexp.reporting.verdict import verdict_lines
from lmexp.search.challenge import CROWN_SEEDS, Finding, Rules, challenge, deciding_seeds, next_step
from lmexp.settings.options import Options
from lmexp.settings.values import Flat
from lmexp.stats.duel import Duel
from lmexp.stats.rate_curve import FIRST_DECIDING_SEED
from lmexp.store import Challenge, Run, Series, Store, SweepKind
from lmexp.store.records import Ground
from lmexp.studies.differences import refuse_other_data
from lmexp.studies.series import duel_of, experience_of
from lmexp.terminal import say, show
from lmexp.tracking.mirror import Mirror
from lmexp.workflows import history
from lmexp.workflows.challenge_record import challenge_record
from lmexp.workflows.cost_limit import SECONDS, cost_of, excess, seconds_of
from lmexp.workflows.open_sweep import OpenSweep, open_sweep
from lmexp.workflows.plan import Ending, JobFactory, Plan
from lmexp.workflows.record import Request
from lmexp.workflows.searching import follow, refuse_unsearchable, until_stopped


def run_challenge(plan: Plan, factory: JobFactory, executor: Executor) -> Ending:
    """Set the plan's one job against the champion of its series, and record the verdict.

    That job is the challenger. Its seed does not matter, since the search chooses the seeds.
    """
    refuse_unsearchable(plan, "lmexp.challenge")
    with history.open_series(plan.store, plan.options) as series:
        plan = replace(plan, began=time.monotonic())
        return _challenge(plan, factory, executor, replace(series, script=plan.script))


def record_broken_challenger(options: Options, error: str, began: float) -> Challenge:
    """Add to the series a challenger whose files failed before it had a run."""
    store = Store(options.store)
    with history.open_series(store, options) as series:
        record = history.untrained_failure(series, Ground.DOES_NOT_LOAD, error)
        history.stamp(record, options, began)
        history.add(store, series, record)
    with closing(Mirror(store, options.wandb.mode)) as mirror:
        mirror.verdict(series.name, None, record, *options.wandb.place)
        line = mirror.finish([])
        if line and mirror.problem:
            say(line)
    return record


def _challenge(plan: Plan, factory: JobFactory, executor: Executor, series: Series) -> Ending:
    challenger = plan.jobs[0]
    champion = plan.store.find(series.champion.run) if series.champion else None
    champion_factory = None
    if champion:
        _refuse_another_kind(champion, plan, series)
        _refuse_other_data(champion, challenger)
        champion_factory = _as_stored(factory, champion)
    rules = _rules(plan, series, champion)
    at_better_rate = _runs_at_a_better_rate(plan.store, series) if rules.finds_rate else []
    start = _start(rules, at_better_rate[0] if at_better_rate else champion)
    first_job = factory.job(start)
    if champion_factory and champion_factory.job(start).id == first_job.id:
        rules = replace(rules, is_an_edit=False)
    # Seeking a rate for a champion that was given one, or has missed its best, is a change.
    seeks_rate = rules.finds_rate and (bool(at_better_rate) or not rules.champion_found_rate)
    unchanged = not rules.is_an_edit and not seeks_rate
    if champion and champion_factory and champion.script:  # whose data may have changed
        unchanged = unchanged and champion_factory.job({}).id == champion.id
    known_runs = _known_runs(series, champion_factory, at_better_rate if rules.is_an_edit else [])

    experience = experience_of(series)

    def look() -> Duel:
        return duel_of(sweep.study(), experience)

    plan = replace(plan, jobs=[first_job])
    salt = [champion.id] if champion else []  # against another champion, it is another sweep
    with open_sweep(SweepKind.CHALLENGE, plan, executor, salt) as sweep:
        if reason := excess(plan.store, series, cost_of(first_job, plan.store)):
            record = history.untrained_failure(series, Ground.TOO_COSTLY, reason)
            _publish(sweep, series, record)
            return sweep.finish(record)

        sweep.runner.is_resumed = _is_unfinished(series, sweep.record.id)
        sweep.audit_words([first_job])
        with until_stopped(sweep):
            if unchanged:
                sweep.run([Request(first_job)])
            else:
                sweep.run([Request(first_job), *known_runs])
                if not _is_far_too_slow(sweep, series):
                    search = challenge(look, rules)
                    follow(
                        sweep, search, factory, champion=champion_factory, tolerates_failures=True
                    )

        duel = look()
        finding = Finding("same", Ground.UNCHANGED)
        if not unchanged:
            finding = _finding(sweep, series, duel, rules)
        if champion and finding.option and finding.outcome == "better":
            _refuse_other_units(champion, finding.option.entries)
        record = challenge_record(sweep, series, duel, finding)
        why_stopped = sweep.record.stopped
        if finding.ground is Ground.TOO_COSTLY:
            why_stopped = excess(plan.store, series, record.cost)
        record.lines = verdict_lines(plan.store, series, record, duel, why_stopped)
        if record.ground is Ground.BUDGET_SPENT and plan.options.force:
            record.lines.insert(1, "Leave out force=true for that, or it starts all over again.")
        _publish(sweep, series, record)
        return sweep.finish(record)


def _as_stored(factory: JobFactory, champion: Run) -> JobFactory:
    """A fault in the champion's files must not pass for the challenger's."""
    try:
        return factory.as_stored(champion)
    except PartError as error:
        raise LmexpError(f"The champion, run {champion.id}, no longer loads. {error}") from error


def _refuse_another_kind(champion: Run, plan: Plan, series: Series) -> None:
    if champion.script and not plan.script:
        command = " ".join(champion.script.words)
        raise LmexpError(
            f"The champion of '{series.name}' is your own command. End this one with it too:\n"
            f"  -- {command}"
        )
    if plan.script and not champion.script:
        raise LmexpError(
            f"The champion of '{series.name}' is a model of lmexp's, which a command cannot be set "
            "against. Start another series with name=."
        )


def _refuse_other_units(champion: Run, winners: Sequence[Run]) -> None:
    """An edit that prints 78% in place of 0.81 must not be crowned for that."""
    if not champion.script or not may_be_a_percentage(champion.script.metric):
        return
    score = median(run.score for run in winners if run.trained)
    smaller, larger = sorted([champion.score, score])
    if same_as_percentage(smaller, larger):
        raise LmexpError(
            f"The {champion.script.metric} is {score:g} now and was {champion.score:g}, which "
            "looks like a change between fractions and percentages. Print it as the champion "
            "does, or start another series with name=."
        )


def _is_far_too_slow(sweep: OpenSweep, series: Series) -> bool:
    """One run's time is noisy, so a script's first run ends a challenge only at twice the limit."""
    first_run = sweep.runner.results.get(sweep.plan.jobs[0].id)
    if not (first_run and first_run.script and first_run.trained):
        return False
    return bool(excess(sweep.plan.store, series, {SECONDS: first_run.seconds / 2}))


def _refuse_other_data(champion: Run, challenger: Job) -> None:
    pairs = {key: (champion.settings.get(key), new) for key, new in challenger.settings.items()}
    refuse_other_data(champion, challenger.scored_on, pairs)


def _rules(plan: Plan, series: Series, champion: Run | None) -> Rules:
    settings = plan.jobs[0].settings
    finds_rate = not plan.rate_is_fixed and isinstance(settings.get("lr"), float)
    if not series.champion or not champion:
        return Rules(finds_rate, champion_found_rate=False, rates_are_alike=False)
    champion_has_a_rate = isinstance(champion.settings.get("lr"), float)
    same_optimizer = settings.get("optimizer") == champion.settings.get("optimizer")
    return Rules(
        finds_rate,
        champion_found_rate=champion_has_a_rate and not series.champion.held,
        rates_are_alike=champion_has_a_rate and same_optimizer,
    )


def _start(rules: Rules, champion: Run | None) -> Flat:
    """Return the seed and any rate of the challenger's first run."""
    if not rules.finds_rate:  # with no rate to choose, every seed can help to decide
        return {"seed": FIRST_DECIDING_SEED}
    if champion and rules.rates_are_alike:
        return {"seed": 0, "lr": champion.settings["lr"]}
    return {"seed": 0}


def _runs_at_a_better_rate(store: Store, series: Series) -> list[Run]:
    """Return the champion's runs at the rate where a challenge last found it to do better.

    Without them, every idle edit would find that rate anew, and look like a winner for ten seeds.
    """
    if series.champion is None:
        return []
    for earlier in reversed(series.challenges):
        if earlier.champion == series.champion.run and earlier.champion_better:
            stored = [store.intact(run_id) for run_id in earlier.champion_better]
            return [run for run in stored if run]
    return []


def _known_runs(
    series: Series, champion: JobFactory | None, at_better_rate: list[Run]
) -> list[Request]:
    """Ask for the champion on every seed that it has had. The store usually has them all."""
    if champion is None or series.champion is None:
        return []
    seeds = CROWN_SEEDS
    for earlier in series.challenges:
        if earlier.champion == series.champion.run:
            seeds = max(seeds, earlier.champion_seeds)
    seeds = max(seeds, len(series.champion.scored))
    wanted: list[Flat] = [{"seed": seed} for seed in deciding_seeds(seeds)]
    wanted += [{"seed": run.settings["seed"], "lr": run.settings["lr"]} for run in at_better_rate]
    return [Request(champion.job(values), "champion") for values in wanted]


def _is_unfinished(series: Series, sweep_id: str) -> bool:
    """Say whether the series has this challenge already, with a budget that ran out."""
    grounds = [earlier.ground for earlier in series.challenges if earlier.sweep == sweep_id]
    return Ground.BUDGET_SPENT in grounds


def _finding(sweep: OpenSweep, series: Series, duel: Duel, rules: Rules) -> Finding:
    """Return the outcome of a search that has ended.

    A search that was stopped has decided nothing, since a run that it lacks may change that.
    """
    if _is_far_too_slow(sweep, series):
        return Finding("failed", Ground.TOO_COSTLY, duel.challenger[0])
    if not sweep.record.stopped:
        finding = next_step(duel, rules)
        assert isinstance(finding, Finding)
        winner = finding.option if finding.outcome == "better" else None
        if winner and excess(sweep.plan.store, series, seconds_of(winner.entries)):
            return Finding("failed", Ground.TOO_COSTLY, winner)
        return finding
    if sweep.runner.budget_is_spent:
        return Finding("undecided", Ground.BUDGET_SPENT)
    return Finding("failed", Ground.STOPPED)


def _publish(sweep: OpenSweep, series: Series, record: Challenge) -> None:
    """Add the challenge to its series, print its verdict, and send that to wandb."""
    history.stamp(record, sweep.plan.options, sweep.plan.began)
    history.add(sweep.plan.store, series, record)
    sweep.runner.executor.close()
    if not sweep.plan.quiet:
        show("\n".join(["", *record.lines]))
        sys.stdout.flush()
    sweep.runner.mirror.verdict(series.name, sweep.record, record, *sweep.plan.options.wandb.place)
