"""What the report says about one sweep."""

from functools import cached_property

from lmexp.errors import LmexpError
from lmexp.inference.model import Model
from lmexp.reporting import commands, findings, listing
from lmexp.reporting.figures.gallery import exhibits
from lmexp.reporting.figures.style import render
from lmexp.reporting.lookup import model_of
from lmexp.reporting.plateaus import every_curve
from lmexp.reporting.recommendation import overfit_warning, recommend
from lmexp.settings.fields import Flat
from lmexp.terminal import label
from lmexp.tracking import uploads
from lmexp.verdicts.answers import deciding, overfitting
from lmexp.verdicts.study import Study

SAMPLES = 24


class Section:
    def __init__(self, study: Study, eps: float | None) -> None:
        self.study, self.eps = study, study.sweep.eps if eps is None else eps
        self.lists = [part for part in study.by_data() if part.trained]
        self.recommendations = [recommend(part, self.eps) for part in self.lists]
        decided = deciding(study)
        self.verdicts = every_curve(study, self.eps)
        self.curves = [curve for found in self.verdicts.values() for curve in found]
        self.exhibits = list(exhibits(study, self.verdicts, self.eps))
        self.findings = findings.finder_lines(study, every=True) + findings.against_counting(
            decided
        )
        self.overfitting = overfit_warning(decided, overfitting(decided, self.eps))
        self.command = commands.of_sweep(study.sweep)
        self.table = listing.runs_table(study.every_run) if study.every_run else None

    @cached_property
    def samples(self) -> list[tuple[str, list[str]]]:
        """For each word list, its best run's id and some of that model's words."""
        drawn = []
        for best in map(model_of, self.lists):
            try:
                words = Model(self.study.store, best).sample(SAMPLES, seed=0)
                drawn.append((f"From run {best.id}:", words))
            except LmexpError as error:  # the model's source has changed since
                drawn.append((str(error), []))
        return drawn

    def log(self) -> None:
        """Send the table, the figures and the verdicts to wandb as one analysis run."""
        study = self.study
        lines = [line for found in self.recommendations for line in found.lines]
        lines += [*(curve.sentence for curve in self.curves), *self.findings, *study.troubles()]
        summary: Flat = {"verdict": "\n".join(lines)}
        for curve in (curve for curve in self.curves if curve.ordered):
            summary[f"plateau/{curve.key} {label(curve.fixed)}".strip()] = curve.plateau
        figures = {exhibit.name: render(exhibit.figure, "png") for exhibit in self.exhibits}
        uploads.analysis(study.store, study.sweep, study.every_run, figures, summary)
