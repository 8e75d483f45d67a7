"""The lines that a sweep prints when it ends: its table, and its answer."""

import math
from contextlib import suppress
from statistics import fmean, stdev

from lmexp.errors import LmexpError
from lmexp.inference.model import Model
from lmexp.reporting import command_lines, units
from lmexp.reporting.recommendation import recommend
from lmexp.reporting.remarks import finder_lines, overfit_warning
from lmexp.settings.values import Flat
from lmexp.store import SweepKind
from lmexp.studies import Study, answer, trained
from lmexp.studies.answers import deciding
from lmexp.studies.evidence import evidence, scored
from lmexp.studies.study import Entry
from lmexp.terminal import show, table
from lmexp.wording import counted, literal, number

MAX_ROWS = 16


SAMPLES = 10


def print_closing_lines(study: Study) -> None:
    parts = [part for part in study.by_data() if part.trained]
    tuned = study.sweep.kind == SweepKind.TUNE and bool(parts)
    shown = deciding(study)
    answers = [answer(part) for part in parts]
    warning = overfit_warning(shown, [run for found in answers for run in found.overfitting])
    for line in ["", *warning] if warning else ():
        show(line)
    show()
    _print_table(shown, _telling(shown) if tuned else list(shown.keys))
    show()
    lines = [*shown.troubles(limit=3), *finder_lines(study)]
    for part in parts:
        if len(parts) > 1:
            lines += ["", f"On {study.data_name(part.best().scored_on)}:"]
        found = recommend(part)
        if warning and found.next_command and found.next_command in warning[-1]:
            found.next_command = None
        lines += found.lines if len(study.configurations) > len(parts) or tuned else found.outlook
    if tuned:
        with suppress(LmexpError):  # its file was edited meanwhile
            words = Model(study.store, answer(study).run).sample(SAMPLES, seed=0)
            text = answer(study).run.settings["data.kind"] == "text"
            lines.append(f"A sample: {words[0]}" if text else f"Samples: {', '.join(words)}")
    for line in lines:
        show(line)
    if any(run.range_test for run in study.runs):
        from lmexp.reporting.figures.finder import save_finder

        show(f"The curve is in {save_finder(study)}")


def _telling(finalists: Study) -> list[str]:
    """A search varies more keys than fit on a line, so show a few that tell its finalists apart."""
    rows = [values for values, _ in finalists.configurations]
    return [key for key in finalists.keys if len({row.get(key) for row in rows}) > 1][:4]


def _mean(values: list[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return fmean(known) if known else None


def _row(values: Flat, entries: list[Entry], keys: list[str]) -> list[str]:
    runs = [entry.run for entry in entries if entry.run]
    metrics = [run.metrics for run in [run for run in runs if run.status == "finished"] or runs]
    scores = [run.val_nll for run in trained(entries)]
    short = [entry.status for entry in entries if entry.status != "finished"]
    notes = [f"{short.count(s)} {s}" if len(entries) > 1 else s for s in dict.fromkeys(short)]
    train_nll = val_nll = ""
    if any(run.settings["task"] == "train" for run in runs):
        style = ".3f" if scores else ".4g"
        train_nll = number(_mean([m.train_nll for m in metrics]), style)
        val_nll = number(_mean([m.val_nll for m in metrics]), style)
    rate = _mean([m.suggested_lr for m in metrics])
    return [
        entries[0].id[:8] if len(entries) == 1 else counted(len(entries), "seed"),
        *(literal(values[key]) if key in values else "-" for key in keys),
        f"{runs[0].n_params:,}" if runs else "-",
        train_nll,
        val_nll,
        f"{stdev(scores):.3f}" if len(scores) > 1 else "",
        units.in_customary_unit(fmean(scores), runs[0].settings) if scores else "",
        f"{rate:.2g}" if rate else "",
        ", ".join(notes),
    ]


def _print_table(study: Study, keys: list[str]) -> None:
    groups = study.configurations
    if study.sweep.kind == SweepKind.SETTLE and study.trained:  # the other rates were only a means
        groups = [(candidate.values, scored(candidate)) for candidate in evidence(study).candidates]
    total = len(groups)
    if len(groups) > MAX_ROWS:
        groups = sorted(groups, key=lambda g: _mean([r.val_nll for r in trained(g[1])]) or math.inf)
        groups = groups[: MAX_ROWS - 4]
    rows = [_row(values, entries, keys) for values, entries in groups]
    settings = {run.scored_on: run.settings for run in study.runs}
    for scored_on, audit in study.audits.items():
        on = study.data_name(scored_on) if len(study.audits) > 1 else ""
        scores = {"bigram": audit["baselines"]["bigram"], "n-gram": audit["baselines"]["ngram"]}
        for name, score in scores.items():
            usual = units.in_customary_unit(score, settings[scored_on])
            rows.append([name, *[""] * (len(keys) + 2), number(score), "", usual, "", on])
    unit = " or ".join(filter(None, dict.fromkeys(map(units.customary_unit, settings.values()))))
    header = ["parameters", "train NLL", "val NLL", "± seeds", unit, "suggested lr", "note"]
    table(["run", *keys, *header], rows)
    if study.trained:
        show("NLL is the loss per token, in nats; lower is better. val is data not trained on.")
    if hidden := total - len(groups):
        listing = command_lines.reading(study.store, "runs")
        show(f"These are the best {len(groups)}; `{listing}` has the other {hidden:,}.")
