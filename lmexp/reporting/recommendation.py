"""A sweep's answer in plain words: what to use, and whether that is settled."""

from dataclasses import dataclass
from typing import NamedTuple

from lmexp.answer import Record
from lmexp.reporting import command_lines, outlook, units
from lmexp.reporting.amounts import amount, shows_above_zero
from lmexp.reporting.certainty import certainty_of, doubt_of, name_of
from lmexp.reporting.forecast import forecast, foreseeable
from lmexp.reporting.key_effects import key_lines, what_mattered
from lmexp.settings.values import Flat
from lmexp.stats import Candidate, Ranking
from lmexp.store import SweepKind
from lmexp.studies import FRACTION, Answer, Study, answers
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
    standing = _standing_of_runs(answer) or _doubt_of_tuning()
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
        val_nll=ranking.mean_loss[ranking.choice],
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
    ranking = answer.ranking
    choice = ranking.choice
    if not choice.values:
        return f"This model reaches {_score(answer)}."
    use = f"Use {_name_with_rate(choice)}: {_score(answer)}"
    if len(ranking.contenders) == 1:
        return f"{use}."
    if choice is ranking.best:
        sentences = [f"{use}, the best tried."]
    else:
        sentences = [f"{use}.", against_the_best(ranking)]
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


def against_the_best(ranking: Ranking) -> str:
    """Say what a choice that is not the best gives up, and what it saves."""
    choice = ranking.choice
    best = ranking.best
    gap = ranking.mean_loss[choice] - ranking.mean_loss[best]
    if shows_above_zero(gap, ranking.band):
        relation = f"gives up {amount(gap, ranking.band)} to"
    else:
        relation = "is as good as"
    return f"It {relation} {name_of(best, choice)}, which needs {_extra_cost(choice, best)}."


def _extra_cost(choice: Candidate, best: Candidate) -> str:
    choice_parameters, choice_compute = choice.cost
    best_parameters, best_compute = best.cost
    if best_parameters > choice_parameters:
        return _more_of("parameters", best_parameters / choice_parameters)
    return _more_of("training", best_compute / choice_compute)


def _more_of(resource: str, ratio: float) -> str:
    if ratio >= 1.5:
        return f"{ratio:.1f} times the {resource}"
    return f"{ratio - 1:.0%} more {resource}"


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
    text = f"validation loss {amount(loss, answer.ranking.band)}"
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
    extrapolations = foreseeable(study, keys, ranking.band.eps, times=FORECAST_TIMES)
    return [forecast(extrapolation).summary for extrapolation in extrapolations]


def _standing_of_runs(answer: Answer) -> Standing | None:
    """Return the standing of any kind of sweep, unless all that it lacks is a clear ranking."""
    sweep = answer.study.sweep
    if answer.settled:
        reason = certainty_of(answer.ranking)
        if answer.longer:
            reason += f" {_when_trained_longer(answer, answer.longer)}"
        return Standing(reason)
    if sweep.stopped:
        return Standing(f"Not settled. {sweep.stopped}; the same command goes on from here.")
    if not answer.complete:
        same_command = command_lines.of_sweep(sweep)
        return Standing("Not settled: some configurations have no result.", same_command)
    if answer.overfitting:
        stopping_early = command_lines.of_sweep(sweep, early_stop="true")
        return Standing("Not settled: it rests on runs that overfit.", stopping_early)
    if answer.ranking.choice.diverged:
        return Standing("Not settled: every configuration diverges on some seeds. Try a lower lr.")
    return None


def _doubt_of_tuning() -> Standing:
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
    runs = answer.study.at("check").runs
    at_length = f"at {runs[0].number('steps'):,} steps"
    choice, replacement = answers.holds_longer(answer)
    if choice is None:
        return f"It does not hold {at_length}: there it diverges."
    if replacement:
        gap = longer.mean_loss[choice] - longer.mean_loss[replacement]
        relation = f"better by {amount(gap, band)}" if gap > band.eps else "as good"
        return f"It does not hold {at_length}: there {name_of(replacement, choice)} is {relation}."
    if any(run.overfit > band.eps for run in runs):
        return f"It holds {at_length}, though runs that long overfit."
    return f"It holds {at_length} too, where its loss is {amount(longer.mean_loss[choice], band)}."
