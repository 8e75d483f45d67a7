"""What a sweep shows beside its recommendation: the baselines and the finder's rates."""

from statistics import fmean

from lmexp.data.audit import TRUSTED_VALIDATION_WORDS
from lmexp.reporting import commands
from lmexp.terminal import label
from lmexp.verdicts.study import Entry, Study, trained


def mean_nll(entries: list[Entry]) -> float:
    return fmean([run.val_nll for run in trained(entries)] or [float("inf")])


def against_counting(study: Study) -> list[str]:
    """For each word list, how the best configuration's mean compares with the baselines."""
    lines = []
    for part in (part for part in study.by_data() if part.trained):
        run = part.best()
        if not (audit := study.audits.get(run.scored_on)):
            continue
        scores = audit["baselines"]
        name, counting = min(
            ("bigram", scores["bigram"]), ("n-gram", scores["ngram"]), key=lambda b: b[1]
        )
        best = min(mean_nll(entries) for _, entries in part.configurations)
        on = f" on {study.data_name(run.scored_on)}" if len(study.audits) > 1 else ""
        if best <= counting:
            lines.append(f"The best model{on} beats the {name} by {counting - best:.3f} nats.")
            continue
        text = f"Counting beats the network{on}: the {name} is {best - counting:.3f} nats ahead."
        if best > scores["uniform"]:
            text += f" Even uniform guessing does better, at {scores['uniform']:.3f}."
        lines.append(text)
        if audit["words"] < 10 * TRUSTED_VALIDATION_WORDS and study.sweep.kind != "tune":
            lines.append(
                f"A short list needs other settings: {commands.of_tuning(study.store, run)}"
            )
    return lines


def finder_lines(study: Study, every: bool = False) -> list[str]:
    lines = []
    for run in (run for run in study.runs if run.range_test):
        rate, name = run.metrics.suggested_lr, label(study.sweep.runs[run.id])
        if rate is None or every or len(study.runs) == 1:
            answer = run.note or f"Suggested learning rate: lr={rate:g}"
            lines.append(f"{name}: {answer}" if name else answer)
    return lines
