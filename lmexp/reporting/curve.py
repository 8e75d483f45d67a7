"""The verdict on one key in plain words, for a sweep or a table."""

from dataclasses import asdict, dataclass, field

from lmexp.answer import Record
from lmexp.reporting import bars
from lmexp.reporting.amounts import amount, decimals, failure_verb
from lmexp.reporting.catalogue import Listing
from lmexp.settings.values import Flat, Value
from lmexp.stats import Band
from lmexp.stats.plateau import Judgement, Point, Verdict
from lmexp.wording import counted, label, listed, literal, number

MOST_LEADS = 4  # the other values that the sentence on a winner names


@dataclass
class Curve(Record):
    """The verdict on one key, with every other varied key held at the values in `fixed`."""

    key: str
    fixed: Flat
    ordered: bool
    eps: float
    plateau: Value  # the answer for a key that is ordered
    winner: Value  # the answer for one that is not
    provisional: bool
    values: list[Point]
    summary: str
    warnings: list[str]
    settle: str | None = None  # the command that should decide what is undecided
    data_id: str = ""
    metric: str = "val NLL"
    # The rest is only for showing it, and is no part of the JSON.
    deviations: list[float | None] = field(default_factory=list)  # over each value's seeds
    step_lows: list[float | None] = field(default_factory=list)  # of each value's `step_gain`
    decimals: int = 3
    failure_verb: str = "diverged"
    rise_warning: str | None = None  # one of `warnings`, which the page gives elsewhere

    def as_dict(self) -> dict[str, object]:
        fields = asdict(self)
        for name in ("deviations", "step_lows", "decimals", "failure_verb", "rise_warning"):
            del fields[name]
        return fields

    @property
    def sentence(self) -> str:
        return f"With {label(self.fixed)}: {self.summary}" if self.fixed else self.summary

    @property
    def lines(self) -> list[str]:
        lines = [self.sentence]
        if self.settle:
            lines.append(f"To settle it: {self.settle}")
        return lines + [f"Warning: {warning}" for warning in self.warnings]

    @property
    def rows(self) -> list[dict[str, object]]:
        """A flat row for each value, for CSV."""
        about = {"key": self.key, "fixed": label(self.fixed), "eps": self.eps}
        return [about | asdict(point) | {"tuned": _tuned_label(point)} for point in self.values]

    @property
    def table(self) -> Listing:
        rival = "a larger value" if self.ordered else "the best"
        header = [self.key, self.metric, f"gain of {rival}", "low", "high", "verdict", "at"]
        rows = []
        for point in self.values:
            figures = [point.val_nll, point.gain, point.gain_low, point.gain_high]
            cells = [number(figure, f".{self.decimals}f") for figure in figures]
            verdict = self.failure_verb if point.diverged else point.verdict
            rows.append([literal(point.value), *cells, verdict, _tuned_label(point)])
        return Listing(header, rows)

    @property
    def table_note(self) -> str:
        """What the table's bounds are. It is empty if the table has none."""
        if all(point.gain_low is None for point in self.values):
            return ""
        interval = bars.gain_interval(len(self.values), self.ordered)
        return f"low and high are the ends of the gain's {interval}."


def _tuned_label(point: Point) -> str:
    return " / ".join(map(label, point.tuned))


def judged(key: str, fixed: Flat, judgement: Judgement, doubt: str | None = None) -> Curve:
    """Put the judgement on one key into words.

    `doubt` is a clause that says why these runs can decide nothing. Every verdict is then withheld.
    """
    if doubt:
        judgement.withhold()
    band = judgement.ranking.band
    points = judgement.points
    on_one_seed = [point.value for point in points if point.seeds == 1]
    provisional = bool(on_one_seed) and not judgement.settled

    sentences = []
    if provisional:
        everywhere = all(point.seeds < 2 for point in points)
        where = "" if everywhere else f" for {listed(on_one_seed)}"
        sentences.append(f"Provisional{where}, on one seed.")
    if doubt:
        sentences.append(f"No verdict on {key}: {doubt}.")
    elif judgement.ordered:
        sentences += [_on_plateau(key, judgement), *_on_last_gain(key, judgement)]
    else:
        sentences.append(_on_winner(key, judgement))
    sentences += _on_harm(points, band) + _on_divergences(key, points, band)

    answer = judgement.answer.value if judgement.answer else None
    return Curve(
        key=key,
        fixed=fixed,
        ordered=judgement.ordered,
        eps=band.eps,
        plateau=answer if judgement.ordered else None,
        winner=None if judgement.ordered else answer,
        provisional=provisional,
        values=points,
        summary=" ".join(sentences),
        warnings=[],
        deviations=_deviations(judgement),
        step_lows=[judgement.step_lows.get(point.value) for point in points],
        decimals=decimals(band),
        failure_verb=failure_verb(band),
    )


def _deviations(judgement: Judgement) -> list[float | None]:
    tokens = judgement.ranking.evidence.tokens.sum()
    deviations = []
    for candidate in judgement.line.values():
        losses = [float(by_word.sum(dtype=float) / tokens) for by_word in candidate.losses.values()]
        deviations.append(bars.deviation(losses))
    return deviations


def _on_plateau(key: str, judgement: Judgement) -> str:
    """Say where returns diminish, or what keeps the runs from showing it."""
    band = judgement.ranking.band
    points = judgement.points
    if judgement.answer:
        return _returns_diminish(key, judgement.answer, points, band)
    first_unclear = next(point for point in points if point.verdict != Verdict.GAINING)
    name = f"{key}={first_unclear.value}"
    if first_unclear is points[-1]:
        return f"Still gaining at {name}, the largest tested (ε = {band.eps:g})."
    if first_unclear.verdict == Verdict.ENOUGH and judgement.settled:
        # It gives up too much together with the other keys.
        return f"{name} would do alone, but the sweep needs the largest."
    from_there = [point for point in points if point.value >= first_unclear.value]
    unfinished = [point.value for point in from_there if point.diverged or not point.seeds]
    if unfinished:
        return f"Undecided from {name}: not every run finished at {listed(unfinished)}."
    return f"Undecided from {name}: {_gain_over(key, first_unclear, band)}; ε is {band.eps:g}."


def _returns_diminish(key: str, plateau: Point, points: list[Point], band: Band) -> str:
    opening = f"Returns diminish at {key}={plateau.value}"
    if plateau.gain_high is None:
        return f"{opening}: no larger value finished on every seed."
    larger = [point for point in points if point.value > plateau.value]
    subject = "no larger value"
    if not all(point.seeds for point in larger):
        subject += " that finished on every seed"
    limit = "anything"
    if plateau.gain_high > 0:
        limit = f"more than {amount(plateau.gain_high, band)}"
    return f"{opening}: {subject} gains {limit} (ε = {band.eps:g})."


def _on_last_gain(key: str, judgement: Judgement) -> list[str]:
    gaining = [point for point in judgement.points if point.verdict == Verdict.GAINING]
    if judgement.answer:  # beyond the plateau, a gain only makes up for a dip
        gaining = [point for point in gaining if point.value < judgement.answer.value]
    if not gaining:
        return []
    return [f"Last worthwhile gain: {_gain_over(key, gaining[-1], judgement.ranking.band)}."]


def _gain_over(key: str, point: Point, band: Band) -> str:
    """Show the most that a larger value gains over this one."""
    gain, low, high = _gain_figures(point, band)
    return f"{key} {point.value} → {point.gain_at} gains {gain} (interval {low} to {high})"


def _gain_figures(point: Point, band: Band) -> list[str]:
    figures = [point.gain, point.gain_low, point.gain_high]
    return [number(figure, f".{decimals(band)}f") for figure in figures]


def _on_winner(key: str, judgement: Judgement) -> str:
    """Say which value of a key without an order wins, or which only leads."""
    behind = [point for point in judgement.points if point.gain is not None]
    if not behind and judgement.answer:
        return f"{label({key: judgement.answer.value})} wins: it alone never diverged."
    if not behind:
        return f"No comparison: only one value of {key} can be ranked."
    behind.sort(key=lambda point: point.gain or 0)
    leader = literal(behind[0].gain_at)
    leads = "; ".join(_lead_over(point, judgement.ranking.band) for point in behind[:MOST_LEADS])
    if judgement.answer:
        return f"{key}={leader} wins: it beats {leads}."
    text = f"No clear winner for {key}: {leader} leads {leads}."
    missing = [point.value for point in judgement.points if not point.seeds and not point.diverged]
    if missing:
        text += f" There is no result for {listed(missing, 'or')}."
    return text


def _lead_over(point: Point, band: Band) -> str:
    gain, low, high = _gain_figures(point, band)
    return f"{literal(point.value)} by {gain} ({low} to {high})"


def _on_harm(points: list[Point], band: Band) -> list[str]:
    harms = {point.value: amount(point.harm, band) for point in points if point.harm}
    if not harms:
        return []
    verb = "are" if len(harms) > 1 else "is"
    by_how_much = listed(harms.values())
    return [f"Larger hurts: {listed(harms)} {verb} worse than a smaller one, by {by_how_much}."]


def _on_divergences(key: str, points: list[Point], band: Band) -> list[str]:
    return [
        f"{label({key: point.value})} {failure_verb(band)} on {counted(point.diverged, 'seed')}."
        for point in points
        if point.diverged
    ]
