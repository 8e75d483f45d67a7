"""A sweep's answer in plain words."""

from dataclasses import asdict, dataclass
from textwrap import indent

from lmexp.reporting import commands, effects, units
from lmexp.settings.fields import Flat
from lmexp.store.folder import Store
from lmexp.store.records import Run
from lmexp.terminal import counted, label, listed
from lmexp.verdicts.advice import Advice, Candidate
from lmexp.verdicts.answers import Answer, answer
from lmexp.verdicts.study import Study, names_data


@dataclass
class Recommendation:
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

    def as_dict(self) -> dict[str, object]:
        return asdict(self)

    @property
    def lines(self) -> list[str]:
        advice = [f"  {self.next_command}"] if self.next_command else []
        return [self.summary, f"  {self.command}", *self.keys, self.reason, *advice]


def recommend(study: Study, eps: float | None = None) -> Recommendation:
    """For a study of one word list."""
    found = answer(study, eps)
    advice, tuned = found.advice, study.sweep.kind == "tune"
    reason, next_command = _standing(found)
    return Recommendation(
        run=found.run.id,
        settings=found.run.settings,
        command=commands.of_run(study.store, found.run),
        val_nll=advice.nll[advice.choice],
        settled=found.settled,
        reason=reason,
        summary=_tuned(found) if tuned else _summary(found),
        loss=advice.loss[advice.choice],
        loss_high=advice.high(advice.choice),
        keys=effects.what_mattered(study, advice.eps)
        if tuned
        else effects.key_lines(found.study, advice),
        next_command=next_command,
    )


def searches(store: Store) -> str:
    """The answers of the store's latest searches, as Markdown in which users' text stays text."""
    blocks = []
    for sweep in [sweep for sweep in store.sweeps() if sweep.kind != "grid"][:-6:-1]:
        if (study := Study.of(store, sweep)).trained:
            blocks.append(indent("\n".join([sweep.id, *recommend(study).lines]), "    "))
    return "\n\n".join(blocks)


def _name(candidate: Candidate, beside: Candidate | None = None) -> str:
    """Beside another, only where the two differ."""
    same = beside.values.items() if beside else ()
    own = {k: v for k, v in candidate.values.items() if (k, v) not in same and not names_data(k)}
    return label(own) or "this model"


def _score(found: Answer) -> str:
    folds = found.runs[0].settings["data.folds"]
    over = f" over {folds} folds" if folds != 1 else ""
    nll, settings = found.advice.nll[found.advice.choice], found.run.settings
    if unit := units.customary(settings):
        over = f" ({unit} {units.converted(nll, settings)}){over}"
    return f"validation loss {nll:.3f}{over}"


def _summary(found: Answer) -> str:
    advice = found.advice
    choice, best = advice.choice, advice.best
    text = f"Use {_name(choice)}: {_score(found)}"
    if len(advice.field) == 1:
        return f"{text}." if choice.values else f"This model reaches {_score(found)}."
    if choice is best:
        text += ", the best tried."
    else:
        gap = advice.nll[choice] - advice.nll[best]
        text += f". It gives up {gap:.3f} to {_name(best, choice)}, {_extra_cost(choice, best)}."
    if other := advice.close_call:
        text += f" It is a close call between {_name(choice, other)} and {_name(other, choice)}."
    return text


def _extra_cost(choice: Candidate, best: Candidate) -> str:
    what = 0 if best.cost[0] > choice.cost[0] else 1
    times = best.cost[what] / choice.cost[what]
    amount = f"{times:.1f} times the" if times >= 1.5 else f"{times - 1:.0%} more"
    return f"which needs {amount} {('parameters', 'training')[what]}"


def _tuned(found: Answer) -> str:
    size = counted(found.run.n_params, "parameter")
    return f"Use run {found.run.id}, with {size}: {_score(found)}."


def overfit_warning(study: Study, runs: list[Run]) -> list[str]:
    """`runs` are those that overfit, worst first."""
    if not runs:
        return []
    worst, several = runs[0], len(study.everything) > 1
    which = (
        study.sweep.label(worst.id) if several and study.sweep.kind != "tune" else f"run {worst.id}"
    )
    others = (
        f", as {'does' if len(runs) == 2 else 'do'} {counted(len(runs) - 1, 'other')}"
        if runs[1:]
        else ""
    )
    return [
        f"Warning: {which} overfits{others}. Its validation loss was lowest at step "
        f"{worst.metrics.best_step:,}, and ended {worst.overfit:.3f} higher. "
        "To keep the best weights:",
        f"  {commands.of_sweep(study.sweep, early_stop='true')}",
    ]


def _standing(found: Answer) -> tuple[str, str | None]:
    """Why the answer is settled or not, and the command that would help."""
    advice, sweep = found.advice, found.study.sweep
    if found.settled:
        return _settled(found), None
    if sweep.stopped:
        return f"Not settled. {sweep.stopped}; the same command goes on from here.", None
    if not found.whole:
        return "Not settled: some configurations have no result.", commands.of_sweep(sweep)
    if found.overfitting:
        helped = commands.of_sweep(sweep, early_stop="true")
        return "Not settled: it rests on runs that overfit.", helped
    if advice.choice.diverged:
        return "Not settled: every configuration diverges on some seeds. Try a lower lr.", None
    if sweep.kind == "tune":
        return "The finalists are too close to rank, so this is the cheapest of the leaders.", None
    more: str | None = commands.of_sweep(sweep, settle="true")
    if (
        sweep.kind == "settle"
        or "-m" not in sweep.command
        or len(found.study.sweep.stages["grid"]) > len(found.study.entries)
    ):
        more = None  # it has run, or this is no grid on one word list
    if advice.gaining:
        doubt = f"{listed(advice.gaining)} may gain more beyond the largest value tried"
    elif advice.one_seed:
        doubt = "one seed cannot show how much of this is chance"
    else:
        doubt = _doubt(advice, limit=sweep.kind == "settle")
    return f"Not settled: {doubt}." + (" To settle it:" if more else ""), more


def _doubt(advice: Advice, limit: bool) -> str:
    ours, _ = advice.doubts[0].pair
    if ours is advice.choice:
        text = f"it may give up as much as {advice.high(ours):.3f}"
    else:
        text = f"the cheaper {_name(ours, advice.choice)} may be as good"
    return f"{text}, and the list has too few words to tell" if limit else text


def _settled(found: Answer) -> str:
    advice = found.advice
    if len(advice.field) == 1:
        return "No other configuration trained on all its seeds, so there is none to compare."
    high = advice.high(advice.choice)
    text = (
        f"Settled: nothing tried is better by more than {high:.3f}"
        if high >= 0.0005
        else "Settled: nothing tried is better"
    )
    text += ", and everything cheaper is worse." if advice.cheaper else "."
    if found.longer:
        text += f" {_check(found, found.longer)}"
    return text


def _check(found: Answer, longer: Advice) -> str:
    check = found.study.at("check")
    ours = next((c for c in longer.field if c.values == found.advice.choice.values), None)
    at = f"at {4 * found.run.number('steps'):,} steps"
    if ours is None:
        return f"It does not hold {at}: there it diverges."
    if ours is not longer.choice:
        cheaper_will_do = (
            longer.choice.cost < ours.cost and longer.loss[longer.choice] < longer.eps / 2
        )
        if cheaper_will_do or longer.loss[ours] > 1.5 * longer.eps:
            gap = longer.nll[ours] - longer.nll[longer.choice]
            how = f"better by {gap:.3f}" if gap > longer.eps else "as good"
            return f"It does not hold {at}: there {_name(longer.choice, ours)} is {how}."
    if any(run.overfit > longer.eps for run in check.trained):
        return f"It holds {at}, though runs that long overfit."
    return f"It holds {at} too."
