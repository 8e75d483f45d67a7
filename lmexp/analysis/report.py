"""One self-contained HTML page for one or more sweeps."""

import base64
from collections.abc import Sequence
from functools import cached_property
from io import BytesIO
from pathlib import Path

import jinja2
from PIL import Image

from lmexp.analysis import listing, sentences, summary
from lmexp.analysis.curves import every_curve
from lmexp.analysis.figures.gallery import Exhibit, exhibits
from lmexp.analysis.figures.style import render
from lmexp.analysis.study import Study
from lmexp.errors import LmexpError
from lmexp.runs.model import Model
from lmexp.runs.store import replace_file
from lmexp.terminal import counted, label, printable
from lmexp.tracking import uploads

SAMPLES = 24


class Section:
    """What the report says about one sweep."""

    def __init__(self, study: Study, eps: float) -> None:
        self.study, self.verdicts, self.eps = study, every_curve(study, eps), eps
        self.curves = [curve for found in self.verdicts.values() for curve in found]
        self.exhibits = list(exhibits(study, self.verdicts, eps))
        self.command = sentences.command(study.sweep)
        self.table = listing.runs_table(study.runs) if study.runs else None

    @cached_property
    def findings(self) -> list[str]:
        """What there is to say beside the verdicts."""
        lines = summary.finder_lines(self.study, every=True)
        if self.study.trained and len(self.study.audits) < 2:
            best = self.study.best()
            name = self.study.sweep.label(best.id)
            which = f"The best run, {name}," if len(self.study.entries) > 1 else "The model"
            lines.append(f"{which} scores a validation NLL of {best.metrics['val_nll']:.3f}.")
        return lines + summary.against_counting(self.study)

    @cached_property
    def samples(self) -> list[tuple[str, list[str]]]:
        """For each word list, its best run's id and some of that model's words."""
        drawn = []
        for best in (part.best() for part in self.study.by_data() if part.trained):
            try:
                drawn.append(
                    (f"From run {best.id}:", Model(self.study.store, best).sample(SAMPLES, seed=0))
                )
            except LmexpError as error:  # the model's source has changed since
                drawn.append((str(error), []))
        return drawn

    def log(self) -> None:
        """Send the table, the figures and the verdicts to wandb as one analysis run."""
        lines = [*map(summary.verdict_line, self.curves), *self.findings, *self.study.troubles()]
        found = {
            f"plateau/{c.key} {label(c.fixed)}".strip(): c.plateau for c in self.curves if c.ordered
        }
        figures = {exhibit.name: render(exhibit.figure, "png") for exhibit in self.exhibits}
        uploads.analysis(
            self.study.store,
            self.study.sweep,
            self.study.runs,
            figures,
            found | {"verdict": "\n".join(lines)},
        )


def _panels(exhibit: Exhibit) -> list[tuple[str, str]]:
    """Each panel's title and image. Apart, they can stack on a phone and stay legible."""
    figure, found = exhibit.figure, []
    whole = Image.open(BytesIO(render(figure, "tiff")))  # which takes no time to compress
    for panel in (panel for panel in figure.subfigs if panel.axes):
        left, bottom, right, top = panel.bbox_relative.extents
        box = (
            left * whole.width,
            (1 - top) * whole.height,
            right * whole.width,
            (1 - bottom) * whole.height,
        )
        content = BytesIO()
        whole.crop(box).convert("RGB").save(content, "png")
        found.append(
            (panel.axes[0].get_title("left"), base64.b64encode(content.getvalue()).decode())
        )
    return found


def write(sections: Sequence[Section], out: Path, figures: Path | None, form: str) -> None:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: printable(value) if type(value) is str else value,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    page = environment.get_template("report.html").render(
        sections=sections,
        panels=_panels,
        audit_facts=listing.audit_facts,
        counted=counted,
        verdict_line=summary.verdict_line,
        curve_table=summary.curve_table,
        own_warnings=summary.own_warnings,
    )
    files = {out: page.encode(errors="backslashreplace")}
    for section in sections:
        for exhibit in section.exhibits if figures else ():
            path = Path(figures or "", f"{section.study.sweep.id}-{exhibit.name}.{form}")
            files[path] = render(exhibit.figure, form)
    for path, content in files.items():
        try:
            replace_file(path, content)
        except OSError as error:
            raise LmexpError(
                f"Cannot write {path}: {error.strerror}. Choose another place for it."
            ) from error
