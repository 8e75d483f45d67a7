"""A sweep's part of a page, logged to wandb as one analysis run."""

from lmexp.reporting.html.findings import Findings
from lmexp.reporting.html.page import Page
from lmexp.settings.values import Flat
from lmexp.tracking.commands import log_report
from lmexp.wording import label


def log_analysis(sweep: Findings, page: Page) -> None:
    """Send the sweep's table of runs, its figures and its verdicts."""
    study = sweep.study
    pngs = {}
    for figure in page.figures:
        if figure.owner == study.sweep.id:
            pngs[figure.name] = figure.exhibit.file("png")
    log_report(study.store, study.sweep.id, study.every_run, pngs, _summary(sweep))


def _summary(sweep: Findings) -> Flat:
    lines = []
    for recommendation in sweep.recommendations:
        lines += recommendation.lines
    lines += [curve.sentence for curve in sweep.curves]
    lines += sweep.finder_lines
    lines += sweep.study.troubles()

    summary: Flat = {"verdict": "\n".join(lines)}
    for curve in sweep.curves:
        if curve.ordered:
            name = f"plateau/{curve.key} {label(curve.fixed)}".strip()
            summary[name] = curve.plateau
    return summary
