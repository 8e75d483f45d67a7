"""A sweep's answer in plain words."""

import math
from dataclasses import dataclass

from lmexp.answer import Record
from lmexp.reporting import command_lines, units
from lmexp.reporting.certainty import certainty_of, doubt_of, name_of
from lmexp.reporting.forecast import forecast, foreseeable
from lmexp.reporting.key_effects import key_lines, what_mattered
from lmexp.settings.values import Flat
from lmexp.stats import Candidate, Ranking
from lmexp.store import SweepKind
from lmexp.studies import FRACTION, Answer, Study, answer
from lmexp.studies.answers import holds_longer
from lmexp.wording import counted, label


@dataclass
class Recommendation(Record):
    run: str  # its first seed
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
        lines = [self.summary, *[f"  {self.command}"] * bool(self.command), *self.keys, self.reason]
        return lines + [f"  {self.next_command}"] * bool(self.next_command) + self.outlook

    @property
    def outlook(self) -> list[str]:
        further = [self.further, f"  {self.further_command}"] if self.further else []
        return [self.baseline, *further] if self.baseline else further


def recommend(study: Study, eps: float | None = None) -> Recommendation:
    """For a study of one word list."""
    found = answer(study, eps)
    ranking, tuned = found.ranking, study.sweep.kind == SweepKind.TUNE
    reason, next_command = _standing(found)
    lines = what_mattered(study, ranking.band.eps) if tuned else key_lines(found.study, ranking)
    for scale in foreseeable(study, [*ranking.gaining, FRACTION], ranking.band.eps, times=4):
        lines.append(forecast(scale, ranking.band.eps).summary)
    further, further_command = _further(found) or (None, None)
    return Recommendation(
        run=found.run.id,
        settings=found.run.settings,
        command=command_lines.of_run(study.store, found.run),
        val_nll=ranking.mean_loss[ranking.choice],
        settled=found.settled,
        reason=reason,
        summary=_tuned(found) if tuned else _summary(found),
        loss=ranking.gives_up[ranking.choice],
        loss_high=ranking.gives_up_at_most(ranking.choice),
        keys=lines,
        next_command=next_command,
        baseline=_against_counting(found),
        further=further,
        further_command=further_command,
    )


def _score(found: Answer) -> str:
    folds = found.runs[0].settings["data.folds"]
    over = f" over {folds} folds" if folds != 1 else ""
    nll, settings = found.ranking.mean_loss[found.ranking.choice], found.run.settings
    if unit := units.customary_unit(settings):
        over = f" ({unit} {units.in_customary_unit(nll, settings)}){over}"
    return f"validation loss {nll:.3f}{over}"


def _summary(found: Answer) -> str:
    ranking = found.ranking
    choice, best = ranking.choice, ranking.best
    rated = choice.rate and name_of(choice) != label({"lr": choice.rate})
    text = f"Use {name_of(choice)}{f' at lr={choice.rate:g}' if rated else ''}: {_score(found)}"
    if len(ranking.contenders) == 1:
        return f"{text}." if choice.values else f"This model reaches {_score(found)}."
    if choice is best:
        text += ", the best tried."
    else:
        gap = ranking.mean_loss[choice] - ranking.mean_loss[best]
        how = f"gives up {gap:.3f} to" if gap >= 0.0005 else "is as good as"
        text += f". It {how} {name_of(best, choice)}, {_extra_cost(choice, best)}."
    if other := ranking.close_call:
        text += (
            f" It is a close call between {name_of(choice, other)} and {name_of(other, choice)}."
        )
    return text


def _extra_cost(choice: Candidate, best: Candidate) -> str:
    what = 0 if best.cost[0] > choice.cost[0] else 1
    times = best.cost[what] / choice.cost[what]
    amount = f"{times:.1f} times the" if times >= 1.5 else f"{times - 1:.0%} more"
    return f"which needs {amount} {('parameters', 'training')[what]}"


def _tuned(found: Answer) -> str:
    size = counted(found.run.n_params, "parameter")
    text = f"Use run {found.run.id}, with {size}: {_score(found)}."
    audit = found.study.audits.get(found.run.scored_on)
    if audit and found.run.settings["data.folds"] != 1:
        part = f"{audit['split_words']['train']:,} of the {audit['words']:,}"
        text += f" That run keeps one fold's model, which was trained on only {part} words."
    return text


def _counting(found: Answer) -> tuple[str, float] | None:
    """The better of the count models, and its score."""
    audit = found.study.audits.get(found.runs[0].scored_on)
    scores = audit and {
        "n-gram": audit["baselines"]["ngram"],
        "bigram": audit["baselines"]["bigram"],
    }
    return min(scores.items(), key=lambda item: item[1]) if scores else None


def _against_counting(found: Answer) -> str:
    if not (counting := _counting(found)):
        return ""
    (name, score), nll = counting, found.ranking.mean_loss[found.ranking.choice]
    text = f"It {'beats' if nll <= score else 'trails'} the {name} by {abs(score - nll):.3f}."
    uniform = math.log(len(found.run.alphabet) + 1)
    return f"{text} Even uniform guessing does better, at {uniform:.3f}." if nll > uniform else text


def _further(found: Answer) -> tuple[str, str] | None:
    """The largest gain that the runs or the counts show to be there, and the way to it."""
    store, ranking, ways = found.study.store, found.ranking, []
    nll, (longer, _) = ranking.mean_loss[ranking.choice], holds_longer(found)
    if longer and found.longer and found.study.stage == "grid":
        run = found.study.at("check").runs[0]
        gain = nll - found.longer.mean_loss[longer]
        ways.append(
            (gain, f"to train longer, which gains {gain:.3f}", command_lines.of_run(store, run))
        )
    if (counting := _counting(found)) and found.study.sweep.kind != SweepKind.TUNE:
        gain, tuning = nll - counting[1], command_lines.of_tuning(store, found.run)
        ways.append((gain, "to close that gap, by tuning all the settings", tuning))
    if not ways or max(ways)[0] < ranking.band.eps:
        return None
    _, what, command = max(ways)
    return f"The largest gain in sight is {what}:", command


def _standing(found: Answer) -> tuple[str, str | None]:
    """Why the answer is settled or not, and the command that would help."""
    ranking, sweep = found.ranking, found.study.sweep
    if found.settled:
        check = f" {_check(found, found.longer)}" if found.longer else ""
        return certainty_of(ranking) + check, None
    if sweep.stopped:
        return f"Not settled. {sweep.stopped}; the same command goes on from here.", None
    if not found.complete:
        return "Not settled: some configurations have no result.", command_lines.of_sweep(sweep)
    if found.overfitting:
        helped = command_lines.of_sweep(sweep, early_stop="true")
        return "Not settled: it rests on runs that overfit.", helped
    if ranking.choice.diverged:
        return "Not settled: every configuration diverges on some seeds. Try a lower lr.", None
    if sweep.kind == SweepKind.TUNE:
        return "The finalists are too close to rank, so this is the cheapest of the leaders.", None
    one_grid = "-m" in sweep.command and len(sweep.stages["grid"]) == len(found.study.entries)
    more = (
        command_lines.of_sweep(sweep, settle="true")
        if sweep.kind == SweepKind.GRID and one_grid
        else None
    )
    doubt = doubt_of(ranking, limit=sweep.kind == SweepKind.SETTLE)
    return f"Not settled: {doubt}." + (" To settle it:" if more else ""), more


def _check(found: Answer, longer: Ranking) -> str:
    runs, (ours, instead) = found.study.at("check").runs, holds_longer(found)
    at = f"at {runs[0].number('steps'):,} steps"
    if ours is None:
        return f"It does not hold {at}: there it diverges."
    if instead:
        gap = longer.mean_loss[ours] - longer.mean_loss[instead]
        how = f"better by {gap:.3f}" if gap > longer.band.eps else "as good"
        return f"It does not hold {at}: there {name_of(instead, ours)} is {how}."
    if any(run.overfit > longer.band.eps for run in runs):
        return f"It holds {at}, though runs that long overfit."
    return f"It holds {at} too, where its loss is {longer.mean_loss[ours]:.3f}."
