"""A sweep's results as text: the table that ends it, and its verdicts."""

import shlex
from collections.abc import Sequence
from statistics import fmean, stdev

from lmexp.analysis.curves import Curve, every_curve
from lmexp.analysis.study import Entry, Study, grouped
from lmexp.runs.records import Run
from lmexp.terminal import counted, label, literal, number, show, table

MAX_ROWS = 40
MAX_CURVES = 4


def _mean(runs: list[Run], name: str) -> float | None:
    values = [value for run in runs if (value := run.metrics.get(name)) is not None]
    return fmean(values) if values else None


def _row(entries: list[Entry], keys: list[str]) -> list[str]:
    runs = [entry.run for entry in entries if entry.run]
    good = [run for run in runs if run.status == "finished"] or runs
    scores = [run.metrics["val_nll"] for run in good if run.trained]
    spread = f" ± {stdev(scores):.3f}" if len(scores) > 1 else ""
    short = [entry.status for entry in entries if entry.status != "finished"]
    notes = [f"{short.count(s)} {s}" if len(entries) > 1 else s for s in dict.fromkeys(short)]
    return [
        entries[0].id[:8] if len(entries) == 1 else counted(len(entries), "seed"),
        *(literal(entries[0].values[key]) for key in keys),
        f"{runs[0].n_params:,}" if runs else "-",
        *(
            [
                number(_mean(good, "train_nll"), ".4g" if short == ["diverged"] else ".3f"),
                number(_mean(good, "val_nll"), ".4g" if short == ["diverged"] else ".3f") + spread,
            ]
            if any(run.settings["task"] == "train" for run in runs)
            else ["", ""]
        ),
        f"{rate:.2g}" if (rate := _mean(good, "suggested_lr")) else "",
        ", ".join(notes),
    ]


def _score(entries: list[Entry]) -> float:
    return _mean([e.run for e in entries if e.run and e.run.trained], "val_nll") or float("inf")


def against_counting(study: Study) -> list[str]:
    """For each data set, how the best configuration's mean compares with the baselines."""
    lines = []
    configurations = grouped(study.entries, study.keys).values()
    for data_id, audit in study.audits.items():
        own = [c for c in configurations if any(e.run and e.run.data == data_id for e in c)]
        if (best := min(map(_score, own))) == float("inf"):
            continue
        name = min(("bigram", "ngram"), key=audit["baselines"].get)
        gap, name = best - audit["baselines"][name], name.replace("ngram", "n-gram")
        on = f" on {study.data_name(data_id)}" * (len(study.audits) > 1)
        lines.append(
            f"Counting beats the network{on}: the {name} is {gap:.3f} nats ahead of the best model."
            if gap > 0
            else f"The best model{on} beats the {name} by {-gap:.3f} nats."
        )
    return lines


def finder_lines(study: Study, every: bool = False) -> list[str]:
    lines = []
    for run in study.runs:
        if run.settings["task"] == "lr_find" and run.status == "finished":
            rate, name = run.metrics["suggested_lr"], label(study.sweep.values(run.id))
            if rate is None or every or len(study.runs) == 1:
                answer = run.note or f"Suggested learning rate: lr={rate:g}"
                lines.append(f"{name}: {answer}" if name else answer)
    return lines


def print_results(study: Study) -> None:
    groups = list(grouped(study.entries, study.keys).values())
    hidden = max(0, len(groups) - MAX_ROWS)
    if hidden:
        groups = sorted(groups, key=_score)[:MAX_ROWS]
    rows = [_row(entries, study.keys) for entries in groups]
    for data_id, audit in study.audits.items():
        on = study.data_name(data_id) * (len(study.audits) > 1)
        for name in ("bigram", "ngram"):
            blank, score = [""] * (len(study.keys) + 2), number(audit["baselines"][name])
            spread = " " * 8 * any("±" in row[-3] for row in rows)
            rows.append([name.replace("ngram", "n-gram"), *blank, score + spread, "", on])
    show()
    table(["run", *study.keys, "parameters", "train NLL", "val NLL", "suggested lr", "note"], rows)
    show()
    lines = [f"These are the best {MAX_ROWS}; `lmexp runs` has the other {hidden:,}."] * bool(
        hidden
    )
    if any("±" in row[-3] for row in rows):
        lines.append("NLL is in nats per character, as the mean ± the deviation over seeds.")
    for line in [*lines, *study.troubles(), *finder_lines(study), *against_counting(study)]:
        show(line)


def print_verdicts(study: Study) -> None:
    shown = []
    for key, found in every_curve(study).items():
        show()
        if len(found) > MAX_CURVES:
            store = study.store.root
            option = f" --store {shlex.quote(str(store))}" * (store != store.cwd() / "runs")
            show(f"`lmexp plateau {key}{option}` judges each of its {len(found)} curves.")
        else:
            shown += found
            for curve in found:
                show(verdict_line(curve))
    for line in advice(shown, study.troubles()):
        show(line)


def verdict_line(curve: Curve) -> str:
    return f"With {label(curve.fixed)}: {curve.summary}" if curve.fixed else curve.summary


def own_warnings(curve: Curve, troubles: Sequence[str]) -> list[str]:
    """Without those that only name a part of the sweep's `troubles` again."""
    named = tuple(line.partition(":")[0] for line in troubles)
    return [warning for warning in curve.warnings if not warning.startswith(named)]


def advice(curves: Sequence[Curve], troubles: Sequence[str] = ()) -> list[str]:
    """The one command that settles every curve, and each warning once."""
    commands = sorted((curve.settle for curve in curves if curve.settle), key=len)
    warnings = dict.fromkeys(w for curve in curves for w in own_warnings(curve, troubles))
    return [*(f"To settle it: {c}" for c in commands[-1:]), *(f"Warning: {w}" for w in warnings)]


def curve_table(curve: Curve) -> tuple[list[str], list[list[str]]]:
    rival = "a larger value" if curve.ordered else "the best"
    return [curve.key, "val NLL", f"gain of {rival}", "low", "high", "verdict", "at"], [
        [
            literal(p.value),
            *map(number, (p.val_nll, p.gain, p.gain_low, p.gain_high)),
            p.verdict,
            " / ".join(map(label, p.tuned)),
        ]
        for p in curve.values
    ]


def print_curve(curve: Curve) -> None:
    table(*curve_table(curve))
    show()
    for line in [verdict_line(curve), *advice([curve])]:
        show(line)
