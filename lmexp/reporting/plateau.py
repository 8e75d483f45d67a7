"""Where returns diminish, in plain words: the verdict on one key."""

from dataclasses import asdict, dataclass
from functools import partial
from statistics import fmean
from typing import Any

from lmexp.answer import Record
from lmexp.errors import LmexpError
from lmexp.reporting import command_lines
from lmexp.settings.values import Flat, Value
from lmexp.stats import Band, Candidate, best_of
from lmexp.stats.plateau import Judgement, Point, along
from lmexp.stats.rates import TUNED
from lmexp.store import Run, SweepKind
from lmexp.studies import FRACTION, Study, answer, trained
from lmexp.studies.effects import linked
from lmexp.studies.study import names_data
from lmexp.wording import counted, label, listed, literal, number


@dataclass
class Curve(Record):
    """The verdict on one key, with every other varied key held at the values in `fixed`."""

    key: str
    fixed: Flat
    ordered: bool
    eps: float
    plateau: Value
    winner: Value
    provisional: bool
    values: list[Point]
    summary: str
    warnings: list[str]
    settle: str | None = None  # the command that should decide what is undecided
    data_id: str = ""
    metric: str = "val NLL"

    @property
    def sentence(self) -> str:
        return f"With {label(self.fixed)}: {self.summary}" if self.fixed else self.summary

    @property
    def lines(self) -> list[str]:
        settle = [f"To settle it: {self.settle}"] if self.settle else []
        return [self.sentence, *settle, *(f"Warning: {warning}" for warning in self.warnings)]

    @property
    def rows(self) -> list[dict[str, object]]:
        """Flat, for CSV."""
        about = {"key": self.key, "fixed": label(self.fixed), "eps": self.eps}
        return [about | asdict(p) | {"tuned": " / ".join(map(label, p.tuned))} for p in self.values]

    @property
    def table(self) -> tuple[list[str], list[list[str]]]:
        rival = "a larger value" if self.ordered else "the best"
        rows = []
        for p in self.values:
            figures = map(number, (p.val_nll, p.gain, p.gain_low, p.gain_high))
            verdict = "diverged" if p.diverged else p.verdict
            rows.append([literal(p.value), *figures, verdict, " / ".join(map(label, p.tuned))])
        return [self.key, self.metric, f"gain of {rival}", "low", "high", "verdict", "at"], rows


def every_curve(study: Study, eps: float) -> dict[str, list[Curve]]:
    """For the keys that a sweep asks about. A tuned key is one only when nothing else varies."""
    keys = [] if study.sweep.kind == SweepKind.TUNE else study.questions
    keys = [key for key in keys if key not in TUNED] or keys
    return {key: found for key in keys if (found := _curves(study, key, eps))}


def curves(study: Study, key: str, eps: float | None) -> list[Curve]:
    eps = study.sweep.eps if eps is None else eps
    if names_data(key) and key in study.keys:
        raise LmexpError(
            f"Runs on different data or splits cannot be compared, so {key} has no verdict."
        )
    if key not in study.keys:
        if leader := next((k for k in study.keys if key in linked(study, k)), None):
            raise LmexpError(f"{key} moves with {leader} in this sweep, so ask about {leader}.")
        varied = f"It varies {', '.join(study.keys)}" if study.keys else "It varies no setting"
        raise LmexpError(
            f"Sweep {study.sweep.id} does not vary {key}. {varied}; name another with --sweep."
        )
    if not (found := _curves(study, key, eps)):
        raise LmexpError(
            f"Sweep {study.sweep.id} has no trained runs that differ only in {key}, or too few "
            f"validation words to compare them. {' '.join(study.troubles())}"
        )
    return found


def _curves(study: Study, key: str, eps: float) -> list[Curve]:
    found, ordered = [], key in (*study.sizes, FRACTION)
    for part in (p for p in study.by_data() if p.trained and len(p.tokens(p.best())) > 1):
        whole, tokens = answer(part, eps), part.tokens(part.best())
        usual = whole.ranking.estimate.usual if whole.study.stage == "grid" else None
        judge = partial(Judgement, tokens=tokens, band=Band(eps), ordered=ordered, usual=usual)
        options = [
            next(iter(part.candidates(some)), Candidate(values, (0, 0), {}, entries=some))
            for values, some in part.configurations
        ]
        for fixed, judgement in along(key, options, best_of, judge):
            if whole.settled:
                judgement.agree_with(whole.ranking.choice)
            found.append(_in_a_sweep(study, judged(key, fixed, judgement), judgement))
    return found


def judged(key: str, fixed: Flat, judgement: Judgement) -> Curve:
    points, eps = judgement.points, judgement.ranking.band.eps
    parts = []
    if single := [point.value for point in points if point.seeds == 1 and not judgement.settled]:
        everywhere = all(point.seeds < 2 for point in points)
        parts.append(f"Provisional{'' if everywhere else f' for {listed(single)}'}, on one seed.")
    parts.append(_plateau(key, judgement, eps) if judgement.ordered else _choice(key, judgement))
    found = judgement.answer.value if judgement.answer else None
    plateau, winner = (found, None) if judgement.ordered else (None, found)
    summary = " ".join(parts + _mishaps(key, points))
    return Curve(
        key, fixed, judgement.ordered, eps, plateau, winner, bool(single), points, summary, []
    )


def _in_a_sweep(study: Study, curve: Curve, judgement: Judgement) -> Curve:
    """With what only lmexp's own runs can tell."""
    key, runs, edges = curve.key, [], []
    for point, chosen in zip(curve.values, judgement.line.values(), strict=True):
        runs += (own := trained(chosen.entries))
        point.train_nll = fmean(run.metrics.train_nll or 0 for run in own) if own else None
        for name, best in (point.tuned[0] if point.tuned and not judgement.settled else {}).items():
            grid: Any = {e.values[name] for e in study.entries if e.values.get(key) == point.value}
            if best and "auto" not in grid and best in (min(grid), max(grid)):
                edges.append(f"{name}={best} for {label({key: point.value})}")
    if followers := linked(study, key):
        curve.summary += f" {listed(followers)} moved with {key}, so each gain is shared."
    curve.summary += f" {_scope(curve, runs)}"
    sure = judgement.settled or (judgement.answer and not curve.provisional)
    if study.sweep.kind == SweepKind.GRID and not sure:
        # settle=true takes one word list, and has nothing to add to its own sweep.
        more = {"settle": "true"} if len(study.by_data()) == 1 else {"seed": "0,1,2"}
        curve.settle = command_lines.of_sweep(study.sweep, **more)
    held = [e for e in study.entries if curve.fixed.items() <= (curve.fixed | e.values).items()]
    curve.warnings, curve.data_id = study.troubles(held), runs[-1].data
    if edges:
        curve.warnings.append(f"The best is at the grid's edge ({'; '.join(edges)}). Widen it.")
    if (run := max(runs, key=lambda run: run.overfit)).overfit > curve.eps:
        curve.warnings.append(
            f"{study.sweep.label(run.id)} overfits: it ended {run.overfit:.3f} above its best, so "
            "this verdict is not settled. Add early_stop=true."
        )
    return curve


def _scope(curve: Curve, runs: list[Run]) -> str:
    text = f"Scope: {curve.key} {', '.join(literal(point.value) for point in curve.values)}"
    if curve.key != "steps":
        steps = sorted({run.number("steps") for run in runs})
        text += f" at {listed(f'{n:,}' for n in steps)} steps"
    text += f", {counted(min(point.seeds for point in curve.values if point.seeds), 'seed')}"
    if tuned := next((point.tuned[0] for point in curve.values if point.tuned), None):
        return f"{text}, each at its best {listed(tuned)}."
    rates = dict.fromkeys(run.settings["lr"] for run in runs)
    return f"{text}." if curve.key == "lr" else f"{text}, at lr={listed(rates)}."


def _mishaps(key: str, points: list[Point]) -> list[str]:
    lost = [(label({key: p.value}), counted(p.diverged, "seed")) for p in points if p.diverged]
    found = [f"{name} diverged on {seeds}." for name, seeds in lost]
    if worse := [point for point in points if point.harm]:
        values, harms = listed(p.value for p in worse), listed(f"{p.harm:.3f}" for p in worse)
        verb = "are" if len(worse) > 1 else "is"
        return [f"Larger hurts: {values} {verb} worse than a smaller one, by {harms}.", *found]
    return found


def _gain(key: str, p: Point) -> str:
    interval = f"interval {p.gain_low:.3f} to {p.gain_high:.3f}"
    return f"{key} {p.value} → {p.gain_at} gains {p.gain:.3f} ({interval})"


def _plateau(key: str, judgement: Judgement, eps: float) -> str:
    points = judgement.points
    gaining = [point for point in points if point.verdict == "gaining"]
    last = f" Last worthwhile gain: {_gain(key, gaining[-1])}." if gaining else ""
    if at := judgement.answer:
        most = "anything" if (at.gain_high or 0) <= 0 else f"more than {at.gain_high:.3f}"
        bound = f"no larger value gains {most} (ε = {eps:g})"
        return f"Returns diminish at {key}={at.value}: {bound}.{last}"
    unclear = next(point for point in points if point.verdict != "gaining")
    if gaining and unclear is points[-1]:
        return f"Still gaining at {key}={unclear.value}, the largest tested (ε = {eps:g}).{last}"
    if unclear.verdict == "enough":  # but it gives up too much together with the other keys
        return f"{key}={unclear.value} would do alone, but the sweep needs the largest.{last}"
    if lacking := [p.value for p in points if not p.seeds and p.value >= unclear.value]:
        return f"Undecided from {key}={unclear.value}: no runs finish at {listed(lacking)}.{last}"
    return f"Undecided from {key}={unclear.value}: {_gain(key, unclear)}; ε is {eps:g}.{last}"


def _choice(key: str, judgement: Judgement) -> str:
    others = sorted((p for p in judgement.points if p.gain is not None), key=lambda p: p.gain or 0)
    if not others and judgement.answer:
        return f"{label({key: judgement.answer.value})} wins: it alone never diverged."
    if not others:
        return f"No comparison: only one value of {key} has finished runs."
    best = literal(others[0].gain_at)
    leads = "; ".join(
        f"{literal(p.value)} by {p.gain:.3f} ({p.gain_low:.3f} to {p.gain_high:.3f})"
        for p in others[:4]
    )
    if judgement.answer is None:
        return f"No clear winner for {key}: {best} leads {leads}."
    return f"{key}={best} wins: it beats {leads}."
