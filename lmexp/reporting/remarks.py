"""Remarks on single runs of a sweep: those that overfit, and the finder's."""

from lmexp.reporting import command_lines
from lmexp.store import Run, SweepKind
from lmexp.studies import Study
from lmexp.wording import counted, label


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
        f"  {command_lines.of_sweep(study.sweep, early_stop='true')}",
    ]


def finder_lines(study: Study, every: bool = False) -> list[str]:
    lines = []
    for run in (run for run in study.runs if run.range_test):
        rate, name = run.metrics.suggested_lr, label(study.sweep.runs[run.id])
        if rate is None or every or len(study.runs) == 1:
            answer = run.note or f"Suggested learning rate: lr={rate:g}"
            lines.append(f"{name}: {answer}" if name else answer)
    return lines
