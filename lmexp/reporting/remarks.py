"""Remarks on single runs of a sweep: those that ended above their best, and the finder's."""

from dataclasses import dataclass

from lmexp.reporting import command_lines
from lmexp.store import Run, SweepKind
from lmexp.studies import Study
from lmexp.studies.rises import Cause, cause_of_rise
from lmexp.wording import counted, label


@dataclass(frozen=True)
class RiseWarning:
    """A warning in three parts, which the page shows in different places."""

    finding: str
    advice: str
    command: str

    @property
    def lines(self) -> list[str]:
        return [f"{self.finding} {self.advice}", f"  {self.command}"]


def rise_warning(study: Study, runs: list[Run]) -> RiseWarning | None:
    """Warn of the runs that ended above their best, if any did. The worst is first in `runs`."""
    if not runs:
        return None
    worst, *others = runs
    cause = cause_of_rise(study.store, worst)
    alike = [run for run in others if cause_of_rise(study.store, run) is cause]
    like_others = f", like {counted(len(alike), 'other')}" if alike else ""
    finding = (
        f"Warning: {_run_name(study, worst)} {symptom(cause)}{like_others}. Its validation loss "
        f"was lowest at step {worst.metrics.best_step:,}, and ended {worst.rise:.3f} higher."
    )
    if cause is Cause.UNSTABLE_TRAINING:
        finding += " Its training loss rose too, so try a lower lr or a schedule that lowers it."
    command = command_lines.of_sweep(study.sweep, early_stop="true")
    return RiseWarning(finding, "To keep the best weights:", command)


def symptom(cause: Cause) -> str:
    """Say what a run that ended above its best does, as a verb."""
    return "overfits" if cause is Cause.OVERFITTING else "gets worse as it trains"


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
