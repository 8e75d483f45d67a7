"""The configurations of sweeps or of a table, as the points that several figures draw."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from lmexp.errors import LmexpError
from lmexp.reporting.figures.palette import SWEEP, Palette, name_among
from lmexp.reporting.figures.style import LOSS
from lmexp.settings.values import Flat
from lmexp.stats.metric import Metric
from lmexp.stats.rates import TUNED
from lmexp.store import Run, Stage, SweepKind
from lmexp.studies import Answer, Study, answer, trained
from lmexp.studies.evidence import scored
from lmexp.studies.study import Entry
from lmexp.tables.table import Table, configuration_of

MOST_POINTS = 2000  # of a table's configurations
MOST_KEYS = 12  # of a table, each of which gets a panel

_STAGES_AFTER_TRIALS: list[Stage] = ["probe", "longer", "final"]
_VALIDATION_LOSS = Metric(LOSS)


@dataclass
class Point:
    """One configuration, with a score for each of its seeds."""

    values: Flat
    scores: list[float]
    recommended: bool
    runs: Sequence[Run] = ()
    sweep: str = ""  # its sweep's name, if several sweeps share the figure
    sweep_id: str = ""

    @property
    def mean(self) -> float:
        return fmean(self.scores)

    def line(self, keys: Sequence[str]) -> Flat:
        """Return what names its line where these keys part the lines, unless the sweeps do."""
        if self.sweep:
            return {SWEEP: self.sweep_id}
        return {key: self.values[key] for key in keys if key in self.values}


@dataclass
class Scatter:
    """The configurations of a table, or of sweeps that share their validation words."""

    points: list[Point]
    keys: list[str]  # the settings that vary
    palette: Palette
    are_trials: bool = False  # A tune's trials differ in many keys at once, so they form no lines.
    ngram: float | None = None  # the baseline's loss
    metric: Metric = _VALIDATION_LOSS
    quantity: str = "Loss"  # what a title calls the metric
    rate: str = "lr"  # the key of the learning rate

    @property
    def untuned_keys(self) -> list[str]:
        """The varied keys, without those that each configuration takes at its best."""
        return [key for key in self.keys if key not in (self.rate, *TUNED)]

    @property
    def are_scripts(self) -> bool:
        """Whether its runs are a user's scripts, which have nothing but a score."""
        return any(run.script for point in self.points for run in point.runs)

    def loss(self, point: Point) -> float:
        return self.metric.to_loss(point.mean)

    def refuse_scripts(self, figure: str) -> None:
        if self.are_scripts:
            raise LmexpError(f"A script gives only its score, so it has no {figure}. Try by_key.")


def has_trials(study: Study) -> bool:
    return study.sweep.kind == SweepKind.TUNE


def of_table(table: Table) -> Scatter:
    """Take the best configurations, less those whose mean is that of their survivors."""
    choice = table.ranking.choice
    with_scores = [option for option in table.ranked_options if option.losses]
    shown = [option for option in with_scores if not option.diverged] or with_scores
    if len(shown) > MOST_POINTS:
        shown.sort(key=lambda option: (option.values != choice.values, table.loss(option)))
    points = []
    for option in shown[:MOST_POINTS]:
        scores = list(configuration_of(option).scores.values())
        is_choice = option.values == choice.values
        points.append(Point(table.named(option.values), scores, recommended=is_choice))
    palette = Palette(table.named(option.values) for option in table.options)
    return Scatter(
        points,
        table.keys[:MOST_KEYS],
        palette,
        metric=table.metric,
        quantity=table.metric.name,
        rate=table.column_of("lr"),
    )


def of_sweeps(
    studies: Sequence[Study], eps: float | None = None, palette: Palette | None = None
) -> Scatter:
    """Gather the sweeps' configurations. A page that shows more than these gives its `palette`."""
    palette = palette or Palette.of(studies)
    keys = list(dict.fromkeys(key for study in studies for key in study.questions))
    points = []
    for study in studies:
        _require_one_word_list(study)
        points += _points_of(study, keys, name_among(study, studies), eps)
    varied_keys = [key for key in keys if _varies(key, points)]
    audits = list(studies[0].audits.values())
    ngram = audits[0]["baselines"]["ngram"] if audits else None
    if studies[0].sweep.script:
        metric = studies[0].metric
        return Scatter(points, varied_keys, palette, metric=metric, quantity=metric.name)
    return Scatter(points, varied_keys, palette, has_trials(studies[0]), ngram)


def _require_one_word_list(study: Study) -> None:
    study.best()  # If no run is trained, this raises the error that says so.
    if len({run.scored_on for run in study.trained}) > 1:
        raise LmexpError(
            f"Sweep {study.sweep.id} uses several word lists or splits, which cannot share a "
            "figure. `lmexp report` draws each of them."
        )


def _points_of(study: Study, keys: list[str], sweep_name: str, eps: float | None) -> list[Point]:
    sweep_answer = answer(study, eps)
    stages = [study.stage]
    if has_trials(study) and study.stage == "grid":
        stages += _STAGES_AFTER_TRIALS

    points = []
    for stage in stages:
        # The choice may appear in several stages, and is marked in the one that decided.
        marks_choice = len(stages) == 1 or stage == sweep_answer.study.stage
        for values, entries in study.at(stage).configurations:
            runs = trained(_counted_entries(study, values, entries, sweep_answer))
            if not runs:
                continue
            settings = runs[0].settings | values
            point = Point(
                values={key: value for key, value in settings.items() if key in keys},
                scores=[run.score for run in runs],
                recommended=marks_choice and values == sweep_answer.ranking.choice.values,
                runs=runs,
                sweep=sweep_name,
                sweep_id=study.sweep.id,
            )
            points.append(point)
    return points


def _counted_entries(
    study: Study, values: Flat, entries: list[Entry], sweep_answer: Answer
) -> list[Entry]:
    """Leave out the seeds that only chose a settling's rate, as its answer and its table do."""
    if study.sweep.kind is SweepKind.SETTLE:
        for candidate in sweep_answer.ranking.evidence.candidates:
            if candidate.values == values:
                return scored(candidate)
    return entries


def _varies(key: str, points: list[Point]) -> bool:
    values = {point.values[key] for point in points if key in point.values}
    return len(values) > 1
