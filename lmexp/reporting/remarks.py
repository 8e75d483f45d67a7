"""Remarks on single runs of a sweep: those that overfit, and the finder's."""

from dataclasses import dataclass

from lmexp.reporting import command_lines
from lmexp.store import Run, SweepKind
from lmexp.studies import Study
from lmexp.wording import counted, label


@dataclass(frozen=True)
class OverfitWarning:
    """A warning in three parts, which the page shows in different places."""

    finding: str
    advice: str
    command: str

    @property
    def lines(self) -> list[str]:
        return [f"{self.finding} {self.advice}", f"  {self.command}"]


def overfit_warning(study: Study, runs: list[Run]) -> OverfitWarning | None:
    """Warn of the runs that overfit, if there are any. The worst comes first in `runs`."""
    if not runs:
        return None
    worst, *others = runs
    like_others = f", like {counted(len(others), 'other')}" if others else ""
    finding = (
        f"Warning: {_run_name(study, worst)} overfits{like_others}. Its validation loss was "
        f"lowest at step {worst.metrics.best_step:,}, and ended {worst.overfit:.3f} higher."
    )
    command = command_lines.of_sweep(study.sweep, early_stop="true")
    return OverfitWarning(finding, "To keep the best weights:", command)


def _run_name(study: Study, run: Run) -> str:
    """Name a run by its varied settings, unless it has none or too many for a sentence."""
    if len(study.everything) == 1 or study.sweep.kind is SweepKind.TUNE:
        return f"run {run.id}"
    return study.sweep.label(run.id)


def finder_lines(study: Study, every: bool = False) -> list[str]:
    """Say what each range test suggests, or why it suggests nothing.

    A table of several runs shows their suggestions, so those are repeated only with `every`.
    """
    with_suggestions = every or len(study.runs) == 1
    lines = []
    for run in study.runs:
        if not run.range_test:
            continue
        rate = run.metrics.suggested_lr
        if rate is not None and not with_suggestions:
            continue
        result = run.note or f"Suggested learning rate: lr={rate:g}"
        name = label(study.sweep.runs[run.id])
        lines.append(f"{name}: {result}" if name else result)
    return lines
