"""What the report says about one sweep."""

from lmexp.reporting import commands, findings, listing
from lmexp.reporting.figures import gallery
from lmexp.reporting.figures.gallery import Exhibit
from lmexp.reporting.plateaus import every_curve
from lmexp.reporting.recommendation import overfit_warning, recommend
from lmexp.settings.fields import Flat
from lmexp.terminal import label
from lmexp.tracking import uploads
from lmexp.verdicts.answers import deciding, overfitting
from lmexp.verdicts.study import Study


class Section:
    def __init__(self, study: Study, eps: float | None) -> None:
        self.study, self.eps = study, study.sweep.eps if eps is None else eps
        self.lists = [part for part in study.by_data() if part.trained]
        self.recommendations = [recommend(part, self.eps) for part in self.lists]
        decided = deciding(study)
        self.verdicts = every_curve(study, self.eps)
        self.curves = [curve for found in self.verdicts.values() for curve in found]
        self.exhibits = list(gallery.evidence(study, self.verdicts))
        self.overviews: dict[str, list[Exhibit]] = {}  # by validation words
        parts = study.by_data()
        for number, part in enumerate(parts, 1):
            scored_on = part.runs[0].scored_on
            self.overviews[scored_on] = list(gallery.together([part], self.eps))
            for exhibit in (*self.overviews[scored_on], *gallery.details(part, self.eps)):
                if len(parts) > 1:
                    exhibit.name += f"-{number}"
                    exhibit.caption = f"{study.data_name(scored_on)}: {exhibit.caption}"
                self.exhibits.append(exhibit)
        self.findings = findings.finder_lines(study, every=True) + findings.against_counting(
            decided
        )
        self.overfitting = overfit_warning(decided, overfitting(decided, self.eps))
        self.command = commands.of_sweep(study.sweep)
        self.table = listing.runs_table(study.every_run) if study.every_run else None

    def at(self, place: str) -> list[Exhibit]:
        return [exhibit for exhibit in self.exhibits if exhibit.place == place]

    def log(self) -> None:
        """Send the table, the figures and the verdicts to wandb as one analysis run."""
        study = self.study
        lines = [line for found in self.recommendations for line in found.lines]
        lines += [*(curve.sentence for curve in self.curves), *self.findings, *study.troubles()]
        summary: Flat = {"verdict": "\n".join(lines)}
        for curve in (curve for curve in self.curves if curve.ordered):
            summary[f"plateau/{curve.key} {label(curve.fixed)}".strip()] = curve.plateau
        figures = {exhibit.name: exhibit.file("png") for exhibit in self.exhibits}
        uploads.analysis(study.store, study.sweep, study.every_run, figures, summary)
