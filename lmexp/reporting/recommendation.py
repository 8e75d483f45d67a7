"""A sweep's answer in plain words, with a line on what each key's other values would change."""

import math
from dataclasses import dataclass

from lmexp.reporting import catalogue
from lmexp.reporting.returns import forecast, foreseeable
from lmexp.settings.spec import Flat, Record
from lmexp.stats import Candidate, Ranking, without
from lmexp.stats.recommendation import same_results, switch
from lmexp.store import Run, SweepKind
from lmexp.studies import FRACTION, Answer, Study, answer
from lmexp.studies.study import holds_longer, importances, linked, names_data
from lmexp.wording import counted, label, listed, literal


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
        command=catalogue.of_run(study.store, found.run),
        val_nll=ranking.nll[ranking.choice],
        settled=found.settled,
        reason=reason,
        summary=_tuned(found) if tuned else _summary(found),
        loss=ranking.loss[ranking.choice],
        loss_high=ranking.high(ranking.choice),
        keys=lines,
        next_command=next_command,
        baseline=_against_counting(found),
        further=further,
        further_command=further_command,
    )


def name_of(candidate: Candidate, beside: Candidate | None = None) -> str:
    """Beside another, only where the two differ."""
    same = beside.values.items() if beside else ()
    own = {k: v for k, v in candidate.values.items() if (k, v) not in same and not names_data(k)}
    return label(without(own, "lr") or own) or "this model"


def _score(found: Answer) -> str:
    folds = found.runs[0].settings["data.folds"]
    over = f" over {folds} folds" if folds != 1 else ""
    nll, settings = found.ranking.nll[found.ranking.choice], found.run.settings
    if unit := catalogue.customary(settings):
        over = f" ({unit} {catalogue.converted(nll, settings)}){over}"
    return f"validation loss {nll:.3f}{over}"


def _summary(found: Answer) -> str:
    ranking = found.ranking
    choice, best = ranking.choice, ranking.best
    rated = choice.rate and name_of(choice) != label({"lr": choice.rate})
    text = f"Use {name_of(choice)}{f' at lr={choice.rate:g}' if rated else ''}: {_score(found)}"
    if len(ranking.field) == 1:
        return f"{text}." if choice.values else f"This model reaches {_score(found)}."
    if choice is best:
        text += ", the best tried."
    else:
        gap = ranking.nll[choice] - ranking.nll[best]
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
    (name, score), nll = counting, found.ranking.nll[found.ranking.choice]
    text = f"It {'beats' if nll <= score else 'trails'} the {name} by {abs(score - nll):.3f}."
    uniform = math.log(len(found.run.alphabet) + 1)
    return f"{text} Even uniform guessing does better, at {uniform:.3f}." if nll > uniform else text


def _further(found: Answer) -> tuple[str, str] | None:
    """The largest gain that the runs or the counts show to be there, and the way to it."""
    store, ranking, ways = found.study.store, found.ranking, []
    nll, (longer, _) = ranking.nll[ranking.choice], holds_longer(found)
    if longer and found.longer and found.study.stage == "grid":
        run = found.study.at("check").runs[0]
        gain = nll - found.longer.nll[longer]
        ways.append(
            (gain, f"to train longer, which gains {gain:.3f}", catalogue.of_run(store, run))
        )
    if (counting := _counting(found)) and found.study.sweep.kind != SweepKind.TUNE:
        gain, tuning = nll - counting[1], catalogue.of_tuning(store, found.run)
        ways.append((gain, "to close that gap, by tuning all the settings", tuning))
    if not ways or max(ways)[0] < ranking.band.eps:
        return None
    _, what, command = max(ways)
    return f"The largest gain in sight is {what}:", command


def overfit_warning(study: Study, runs: list[Run]) -> list[str]:
    """`runs` are those that overfit, worst first."""
    if not runs:
        return []
    worst, labelled = runs[0], len(study.everything) > 1 and study.sweep.kind != SweepKind.TUNE
    which = study.sweep.label(worst.id) if labelled else f"run {worst.id}"
    others = f", like {counted(len(runs) - 1, 'other')}" if runs[1:] else ""
    return [
        f"Warning: {which} overfits{others}. Its validation loss was lowest at step "
        f"{worst.metrics.best_step:,}, and ended {worst.overfit:.3f} higher. "
        "To keep the best weights:",
        f"  {catalogue.of_sweep(study.sweep, early_stop='true')}",
    ]


def _standing(found: Answer) -> tuple[str, str | None]:
    """Why the answer is settled or not, and the command that would help."""
    ranking, sweep = found.ranking, found.study.sweep
    if found.settled:
        check = f" {_check(found, found.longer)}" if found.longer else ""
        return certainty_of(ranking) + check, None
    if sweep.stopped:
        return f"Not settled. {sweep.stopped}; the same command goes on from here.", None
    if not found.whole:
        return "Not settled: some configurations have no result.", catalogue.of_sweep(sweep)
    if found.overfitting:
        helped = catalogue.of_sweep(sweep, early_stop="true")
        return "Not settled: it rests on runs that overfit.", helped
    if ranking.choice.diverged:
        return "Not settled: every configuration diverges on some seeds. Try a lower lr.", None
    if sweep.kind == SweepKind.TUNE:
        return "The finalists are too close to rank, so this is the cheapest of the leaders.", None
    one_grid = "-m" in sweep.command and len(sweep.stages["grid"]) == len(found.study.entries)
    more = (
        catalogue.of_sweep(sweep, settle="true")
        if sweep.kind == SweepKind.GRID and one_grid
        else None
    )
    doubt = doubt_of(ranking, limit=sweep.kind == SweepKind.SETTLE)
    return f"Not settled: {doubt}." + (" To settle it:" if more else ""), more


def doubt_of(ranking: Ranking, limit: bool = False) -> str:
    """With `limit`, more seeds have been tried."""
    for first in ranking.unfair[:1]:
        name = "the best lr" + f" of {name_of(first)}" * (first.values.keys() != {"lr"})
        if first.at_edge:
            return f"{name}, {first.rate:g}, is at the edge of those tried"
        return f"{name} has not been found, and the rate alone can turn such a comparison round"
    if ranking.unlucky:
        return f"{name_of(ranking.unlucky[0])} does as well at a rate that diverges on some seeds"
    if ranking.gaining:
        return f"{listed(ranking.gaining)} may gain more beyond the largest value tried"
    if ranking.one_seed:
        return "one seed cannot show how much of this is chance"
    if (ours := ranking.doubts[0].subject) is ranking.choice:
        text = f"it may give up as much as {ranking.high(ours):.3f}"
    else:
        text = f"the cheaper {name_of(ours, ranking.choice)} may be as good"
    return f"{text}, and there are too few validation words to tell" if limit else text


def certainty_of(ranking: Ranking) -> str:
    if len(ranking.field) == 1:
        return "No other configuration trained on all its seeds, so there is none to compare."
    rates = {rate for candidate in ranking.field for rate in candidate.rates}
    text = f"Settled at lr={min(rates):g}" if len(rates) == 1 else "Settled"
    text += ": nothing tried is better"
    if (high := ranking.high(ranking.choice)) >= 0.0005:
        text += f" by more than {high:.3f}"
    return text + (", and everything cheaper is worse." if ranking.cheaper else ".")


def _check(found: Answer, longer: Ranking) -> str:
    runs, (ours, instead) = found.study.at("check").runs, holds_longer(found)
    at = f"at {runs[0].number('steps'):,} steps"
    if ours is None:
        return f"It does not hold {at}: there it diverges."
    if instead:
        gap = longer.nll[ours] - longer.nll[instead]
        how = f"better by {gap:.3f}" if gap > longer.band.eps else "as good"
        return f"It does not hold {at}: there {name_of(instead, ours)} is {how}."
    if any(run.overfit > longer.band.eps for run in runs):
        return f"It holds {at}, though runs that long overfit."
    return f"It holds {at} too, where its loss is {longer.nll[ours]:.3f}."


def finder_lines(study: Study, every: bool = False) -> list[str]:
    lines = []
    for run in (run for run in study.runs if run.range_test):
        rate, name = run.metrics.suggested_lr, label(study.sweep.runs[run.id])
        if rate is None or every or len(study.runs) == 1:
            answer = run.note or f"Suggested learning rate: lr={rate:g}"
            lines.append(f"{name}: {answer}" if name else answer)
    return lines


NAMED = 3  # values or settings in one clause


def key_lines(study: Study, ranking: Ranking) -> list[str]:
    found, ours = [], ranking.choice.values
    for key in (key for key in ours if not names_data(key) and key != "task"):
        if key == FRACTION:
            found += _more_words(ranking)
        elif key == "lr" and len(ours) > 1 and study.sweep.kind == SweepKind.SETTLE:
            continue  # the other rates were only a means
        elif clauses := clauses_on(ranking, key):
            followers = linked(study, key)
            name = f"{key}, with {listed(followers)} moving too" if followers else key
            found.append(f"{name}: {'; '.join(clauses)}.")
    return found


def clauses_on(ranking: Ranking, key: str) -> list[str]:
    ours, line = ranking.choice, ranking.line(key)
    if key == "lr" and len(ours.values) > 1:
        return _rates(ranking)
    if line and all(same_results(ours, other) for other in line):
        return ["it has no effect, since every value gave the very same results"]
    if isinstance(ours.values[key], bool) and (worth := switch(ranking, key)):
        on, cells = sum(lead > 0 for lead in worth.leads), len(worth.leads)
        value, leading = ("true", on) if worth.gain.value > 0 else ("false", cells - on)
        gain = worth.gain if worth.gain.value > 0 else worth.gain.reversed
        where = f" on average, and leads in {leading} of {cells} pairs" if cells > 1 else ""
        return [f"{value} is worth {gain}{where}", *_divergences(ranking, key)]
    clauses = _size(ranking, key) if key in ranking.evidence.sizes else _choice(ranking, key)
    return clauses + _divergences(ranking, key)


def _rates(ranking: Ranking) -> list[str]:
    ours = ranking.choice
    others = {rate: option for rate, option in ours.rates.items() if rate != ours.rate}
    clauses = [f"{ours.rate} is its best{', at the edge of those tried' * ours.at_edge}"]
    if lost := [rate for rate, option in others.items() if option.diverged]:
        clauses.append(f"{listed(lost)} diverged")
    return clauses


def _behind(ranking: Ranking, other: Candidate) -> float:
    return ranking.nll[other] - ranking.nll[ranking.choice]


def _worse(ranking: Ranking, key: str, others: list[Candidate]) -> str:
    values = listed(other.values[key] for other in others[:NAMED])
    amounts = listed(f"{_behind(ranking, other):.3f}" for other in others[:NAMED])
    rest = f", like {counted(len(others) - NAMED, 'other')}" if len(others) > NAMED else ""
    return f"{values} {'are' if len(others) > 1 else 'is'} worse by {amounts}{rest}"


def _size(ranking: Ranking, key: str) -> list[str]:
    def size(candidate: Candidate) -> float:
        return float(candidate.values[key] or 0)

    ours, line = ranking.choice.values[key], sorted(ranking.line(key), key=size)
    smaller = [other for other in line if size(other) < size(ranking.choice)]
    larger = line[len(smaller) :]
    clauses = []
    if smaller:
        step = _behind(ranking, smaller[-1])
        effect = f"lowers the loss by {step:.3f} ({1 - math.exp(-step):.0%} in perplexity)"
        effect = effect if len(ranking.evidence.tokens) > 1 else f"gains {step:.3f}"
        clauses.append(f"going from {smaller[-1].values[key]} to {ours} {effect}")
    if key in ranking.gaining:
        clauses.append("larger values may gain more")
    hurting = [other for other in larger if _behind(ranking, other) > ranking.band.eps]
    if harmless := [other for other in larger if other not in hurting]:
        most = -min(_behind(ranking, other) for other in harmless)
        values = listed(other.values[key] for other in harmless)
        verb = "add" if len(harmless) > 1 else "adds"
        clauses.append(f"{values} {verb} {f'only {most:.3f}' if most >= 0.0005 else 'nothing'}")
    if hurting:
        clauses.append(f"larger hurts: {_worse(ranking, key, hurting)}")
    return clauses


def _choice(ranking: Ranking, key: str) -> list[str]:
    line = ranking.line(key)
    worse = [other for other in line if _behind(ranking, other) > ranking.band.eps]
    worse = [other for other in worse if ranking.gain(other, ranking.choice).low > 0]
    clauses = []
    for other in [other for other in line if other not in worse][:NAMED]:
        gain = ranking.gain(other, ranking.choice)
        side = f"behind by {gain}" if gain.value >= 0 else f"ahead by {gain.reversed}"
        clauses.append(f"{literal(other.values[key])} is {side}")
    return [*clauses, _worse(ranking, key, worse)] if worse else clauses


def _divergences(ranking: Ranking, key: str) -> list[str]:
    """Of the configurations that differ from the choice in this key alone."""
    found = []
    for other in ranking.evidence.candidates:
        alike = without(other.values, key, "lr") == without(ranking.choice.values, key, "lr")
        if other.diverged and alike and other is not ranking.choice:
            lost, seeds = len(other.diverged), len(other.diverged) + len(other.losses)
            share = f" on {lost} of {seeds} seeds" if seeds > 1 else ""
            found.append(f"{literal(other.values[key])} diverged{share}")
    return found[:NAMED]


def _more_words(ranking: Ranking) -> list[str]:
    line = sorted([ranking.choice, *ranking.line(FRACTION)], key=lambda c: c.values[FRACTION] or 0)
    if len(line) < 2 or len(ranking.evidence.tokens) < 2:
        return []
    fewer, most = line[-2:]
    verdict = {
        True: "More words would help",
        False: "More words would add little",
        None: "It is unclear whether more words would help",
    }[ranking.band.worthwhile(found := ranking.gain(fewer, most))]
    return [
        f"{verdict}: going from {fewer.values[FRACTION]:.0%} to {most.values[FRACTION]:.0%} of "
        f"them lowers the loss by {found}."
    ]


def what_mattered(study: Study, eps: float) -> list[str]:
    def amount(value: float) -> str:
        return f"{value:.3f}" if math.isfinite(value) else "divergence"

    found = importances(study)
    much = [f"{key} ({amount(value)})" for key, value in found.items() if value >= eps]
    little = [key for key, value in found.items() if value < eps]
    parts = []
    if much:
        parts.append(f"What mattered, by the loss at the worse end of its range: {listed(much)}.")
    if little:
        parts.append(f"Under {eps:g}: {listed(little)}.")
    return [" ".join(parts)] if parts else []
