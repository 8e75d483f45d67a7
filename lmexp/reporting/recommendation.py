"""A sweep's answer in plain words: what to use, and whether that is settled."""

from dataclasses import dataclass
from typing import NamedTuple

from lmexp.answer import Record
from lmexp.reporting import command_lines, outlook, scripts, units
from lmexp.reporting.amounts import amount, with_bounds
from lmexp.reporting.certainty import (
    against_the_best,
    certainty_of,
    doubt_of,
    has_unranked_scores,
    name_of,
)
from lmexp.reporting.forecast import forecast, foreseeable
from lmexp.reporting.key_effects import key_lines, what_mattered
from lmexp.settings.values import Flat
from lmexp.stats import Candidate, Ranking
from lmexp.store import Run, Store, SweepKind
from lmexp.studies import FRACTION, Answer, Study, answers
from lmexp.studies.rises import overfits
from lmexp.wording import counted, label

FORECAST_TIMES = 4  # a size that still gains is forecast at this multiple of its largest value


@dataclass
class Recommendation(Record):
    """What `lmexp recommend` gives. docs/method.md explains the fields."""

    run: str  # the id of the recommended configuration's first seed
    settings: Flat
    command: str
    val_nll: float  # the mean over its seeds
    settled: bool
    reason: str  # why it is settled, or what is lacking
    summary: str
    loss: float  # what it is estimated to give up against the best
    loss_high: float
    keys: list[str]  # a line for each
    next_command: str | None  # the one that would help to settle it
    baseline: str = ""  # how it stands against counting
    further: str | None = None  # the largest gain in sight
    further_command: str | None = None
    scope: str = ""  # for a script, what the intervals leave out

    @property
    def lines(self) -> list[str]:
        lines = [self.summary]
        if self.command:
            lines.append(f"  {self.command}")
        lines += [*self.keys, self.reason]
        if self.next_command:
            lines.append(f"  {self.next_command}")
        return lines + self.outlook

    @property
    def outlook(self) -> list[str]:
        """The last lines, which are all there is to say of a single configuration."""
        lines = []
        if self.baseline:
            lines.append(self.baseline)
        if self.scope:
            lines.append(self.scope)
        if self.further:
            lines += [self.further, f"  {self.further_command}"]
        return lines


class Standing(NamedTuple):
    """Why an answer is settled or not, and the command that would help to settle it."""

    reason: str
    next_command: str | None = None


def recommend(study: Study, eps: float | None = None) -> Recommendation:
    """Recommend a configuration from a study of one word list."""
    return in_words(study, answers.answer(study, eps))


def in_words(study: Study, answer: Answer) -> Recommendation:
    """Put the study's answer into words."""
    if study.sweep.kind is SweepKind.TUNE:
        return _of_tuning(study, answer)
    return _of_grid(study, answer)


def _of_grid(study: Study, answer: Answer) -> Recommendation:
    """Word the answer of a grid, with or without settle=true."""
    ranking = answer.ranking
    keys = key_lines(answer.study, ranking) + _forecast_lines(study, ranking)
    standing = _standing_of_runs(answer) or _doubt_of_grid(answer)
    prospect = outlook.largest_prospect(answer)
    return _assemble(answer, _summary_of_grid(answer), keys, standing, prospect)


def _of_tuning(study: Study, answer: Answer) -> Recommendation:
    """Word the answer of a tuning, which has too many keys for a line each and no next step."""
    keys = what_mattered(study, answer.ranking.band.eps)
    standing = _standing_of_runs(answer) or _doubt_of_tuning(answer.ranking)
    return _assemble(answer, _summary_of_tuning(answer), keys, standing, prospect=None)


def _assemble(
    answer: Answer,
    summary: str,
    keys: list[str],
    standing: Standing,
    prospect: outlook.Prospect | None,
) -> Recommendation:
    ranking = answer.ranking
    return Recommendation(
        run=answer.run.id,
        settings=answer.run.settings,
        command=command_lines.of_run(answer.study.store, answer.run),
        val_nll=ranking.band.metric.to_score(ranking.mean_loss[ranking.choice]),
        scope=scripts.scope(answer.run, ranking.band, ranking.one_seed),
        settled=answer.settled,
        reason=standing.reason,
        summary=summary,
        loss=ranking.gives_up[ranking.choice],
        loss_high=ranking.gives_up_at_most(ranking.choice),
        keys=keys,
        next_command=standing.next_command,
        baseline=outlook.against_counting(answer),
        further=prospect.sentence if prospect else None,
        further_command=prospect.command if prospect else None,
    )


def _summary_of_grid(answer: Answer) -> str:
    if not answer.ranking.choice.values:
        return f"This model reaches {_score(answer)}."
    return summary_of(answer.ranking, _score(answer), costs_are_counted=not answer.run.script)


def summary_of(ranking: Ranking, score: str, costs_are_counted: bool = True) -> str:
    """Say what to use, and how that stands against the best. `score` is the choice's, in words."""
    choice = ranking.choice
    best = ranking.best
    use = f"Use {_name_with_rate(choice)}: {score}"
    if len(ranking.contenders) == 1:
        return f"{use}."
    if choice is not best:
        extra_cost = _extra_cost(choice, best) if costs_are_counted else None
        gap = against_the_best(ranking, name_of(best, choice), extra_cost)
        sentences = [f"{use}.", gap]
    elif has_unranked_scores(ranking):
        sentences = [f"{use}, the best of those that finished on every seed."]
    else:
        sentences = [f"{use}, the best tried."]
    if ranking.close_call:
        choice_name = name_of(choice, ranking.close_call)
        other_name = name_of(ranking.close_call, choice)
        sentences.append(f"It is a close call between {choice_name} and {other_name}.")
    return " ".join(sentences)


def _name_with_rate(candidate: Candidate) -> str:
    name = name_of(candidate)
    is_named_by_rate = name == label({"lr": candidate.rate})
    if candidate.rate is None or is_named_by_rate:
        return name
    return f"{name} at lr={candidate.rate:g}"


def _extra_cost(choice: Candidate, best: Candidate) -> str | None:
    """Say how many more parameters the best needs, or else how much more training."""
    resources = zip(("parameters", "training"), best.cost, choice.cost, strict=True)
    for resource, best_needs, choice_needs in resources:
        ratio = best_needs / choice_needs
        if ratio >= 1.5:
            return f"{ratio:.1f} times the {resource}"
        if ratio >= 1.01:
            return f"{ratio - 1:.0%} more {resource}"
    return None


def _summary_of_tuning(answer: Answer) -> str:
    run = answer.run
    text = f"Use run {run.id}, with {counted(run.n_params, 'parameter')}: {_score(answer)}."
    audit = answer.study.audits.get(run.scored_on)
    if audit and run.settings["data.folds"] != 1:
        share = f"{audit['split_words']['train']:,} of the {audit['words']:,}"
        text += f" That run keeps one fold's model, which was trained on only {share} words."
    return text


def _score(answer: Answer) -> str:
    """Show the choice's loss, as in "validation loss 4.700 (perplexity 109.9) over 5 folds"."""
    loss = answer.ranking.mean_loss[answer.ranking.choice]
    band = answer.ranking.band
    text = f"{band.metric.name} {amount(band.metric.to_score(loss), band)}"
    if answer.run.script:
        return text
    unit = units.customary_unit(answer.run.settings)
    if unit:
        text += f" ({unit} {units.in_customary_unit(loss, answer.run.settings)})"
    folds = answer.runs[0].settings["data.folds"]
    if folds != 1:
        text += f" over {folds} folds"
    return text


def _forecast_lines(study: Study, ranking: Ranking) -> list[str]:
    """Say what more words, and more of each size that still gains, would reach."""
    keys = [*ranking.gaining, FRACTION]
    lines = []
    for extrapolation in foreseeable(study, keys, ranking.band.eps, times=FORECAST_TIMES):
        line = forecast(extrapolation).summary
        # A forecast holds the other keys at their best values, and the choice may be cheaper.
        is_about_the_choice = extrapolation.fixed.items() <= ranking.choice.values.items()
        if not is_about_the_choice:
            line += f" That is with {label(extrapolation.fixed)}."
        lines.append(line)
    return lines


def _standing_of_runs(answer: Answer) -> Standing | None:
    """Return the standing of any kind of sweep, unless all that it lacks is a clear ranking."""
    sweep = answer.study.sweep
    if answer.settled:
        reason = certainty_of(answer.ranking)
        if answer.longer:
            reason += f" {_when_trained_longer(answer, answer.longer)}"
        return Standing(reason)
    if sweep.stopped:
        return Standing(f"Not settled. {sweep.stopped}. Run the same command again to continue.")
    if not answer.complete:
        same_command = command_lines.of_sweep(sweep)
        return Standing("Not settled: some configurations have no result.", same_command)
    if answer.failed:
        reason = f"Not settled: it failed on {counted(len(answer.failed), 'seed')}."
        return Standing(reason, command_lines.of_sweep(sweep))
    if answer.risen:
        stopping_early = command_lines.of_sweep(sweep, early_stop="true")
        trouble = _what_they_do(answer.study.store, answer.risen)
        return Standing(f"Not settled: it rests on runs that {trouble}.", stopping_early)
    if answer.ranking.choice.diverged:
        # A search that was free to choose the rate has tried lower ones already.
        has_searched = sweep.kind is SweepKind.SETTLE and not sweep.rate_is_fixed
        advice = "A lower lr does not prevent it." if has_searched else "Try a lower lr."
        return Standing(f"Not settled: {doubt_of(answer.ranking)}. {advice}")
    return None


def _what_they_do(store: Store, risen: list[Run]) -> str:
    """Describe runs that ended above their best by a verb that is true of them all."""
    return "overfit" if all(overfits(store, run) for run in risen) else "end above their best"


def _doubt_of_tuning(ranking: Ranking) -> Standing:
    if ranking.one_seed:
        return Standing(f"Not settled: {doubt_of(ranking)}.")
    return Standing("The finalists are too close to rank, so this is the cheapest of the leaders.")


def _doubt_of_grid(answer: Answer) -> Standing:
    sweep = answer.study.sweep
    doubt = doubt_of(answer.ranking, limit=sweep.kind is SweepKind.SETTLE)
    if not _can_be_settled(answer.study):
        return Standing(f"Not settled: {doubt}.")
    settling = command_lines.of_sweep(sweep, settle="true")
    return Standing(f"Not settled: {doubt}. To settle it:", settling)


def _can_be_settled(study: Study) -> bool:
    """Say whether settle=true can take up the sweep: a plain grid, all on this word list."""
    sweep = study.sweep
    on_one_list = len(sweep.stages["grid"]) == len(study.entries)
    return not sweep.kind.is_search and "-m" in sweep.command and on_one_list


def _when_trained_longer(answer: Answer, longer: Ranking) -> str:
    """Say whether the answer holds in the longer check that ends a settling."""
    band = longer.band
    check = answer.study.at("check")
    at_length = f"at {check.runs[0].number('steps'):,} steps"
    checked = [values for values, _ in check.configurations]
    if answer.ranking.choice.values not in checked:  # the search was run with another ε
        return f"It is not among those that were checked {at_length}."
    choice, replacement = answers.holds_longer(answer)
    if choice is None or choice.diverged:
        return f"It does not hold {at_length}: there it diverges."
    if replacement:
        return _on_replacement(longer, choice, replacement, at_length)

    loss = amount(longer.mean_loss[choice], band)
    at_most = longer.gives_up_at_most(choice)
    if at_most >= band.upper:
        doubt = f"it may give up as much as {amount(at_most, band)}"
        return f"Its loss {at_length} is {loss}, and there {doubt}."
    risen = [run for run in check.runs if run.rise > band.eps]
    if risen:
        trouble = _what_they_do(check.store, risen)
        return f"The answer holds {at_length}, though runs that long {trouble}."
    return f"The answer holds {at_length} too, where the loss is {loss}."


def _on_replacement(
    longer: Ranking, choice: Candidate, replacement: Candidate, at_length: str
) -> str:
    """Say how surely another configuration is better in the longer check, or cheaper and equal."""
    band = longer.band
    name = name_of(replacement, choice)
    lead = longer.gain(choice, replacement)
    if lead.value > band.lower and lead.low > 0:
        gap = amount(lead.value, band)
        return f"It does not hold {at_length}: there {name} is better by {gap}."
    if lead.value > band.lower:
        return f"It may not hold {at_length}: there {name} is ahead by {with_bounds(lead, band)}."
    if lead.reversed.high < band.upper:
        return f"It does not hold {at_length}: there {name} is as good."
    return f"It may not hold {at_length}: there {name} may be as good."
