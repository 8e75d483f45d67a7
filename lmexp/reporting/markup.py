"""Runs as a table for a document, in Markdown or LaTeX, with one row for each configuration.

The cells hold users' text, such as file names, so most of the work is escaping. pandas and
tabulate cannot do it: they escape nothing in Markdown, and leave |, [ and * alone in LaTeX.
"""

import math
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, stdev

from lmexp.errors import LmexpError
from lmexp.reporting import bars
from lmexp.reporting.catalogue import distinguishing_keys, score_name, values_of
from lmexp.reporting.scripts import SCORE_STYLE
from lmexp.reporting.value_order import ValueOrder
from lmexp.store import Run
from lmexp.terminal import printable

FIGURES = ["parameters", "seeds", "validation NLL", "perplexity"]
ALWAYS_SHOWN = ("steps", "lr")  # A reader cannot judge a score without them, varied or not.

# An underscore inside a word starts no emphasis, so n_hidden needs no backslash.
_MARKDOWN_SPECIALS = re.compile(r"[\\`*\[\]<>|&$~]|\b_|_\b")

_LATEX_ESCAPES = str.maketrans(
    {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "±": r"$\pm$",
        # At the start of a row, these two would be read as options of the \\ before them.
        "[": "{[}",
        "*": "{*}",
        **{mark: f"\\{mark}" for mark in "_%&#${}"},
    }
)


@dataclass(frozen=True)
class _Table:
    """Each row has its values of `keys`, and then its `figures`."""

    keys: list[str]
    figures: list[str]
    rows: list[list[str]]
    note: str  # goes under the table, and says what its figures are

    @property
    def header(self) -> list[str]:
        return [*self.keys, *self.figures]


def markdown(runs: Sequence[Run]) -> str:
    """Return the runs as a Markdown table."""
    table = _fold_seeds(runs)
    alignments = ["---"] * len(table.keys) + ["---:"] * len(table.figures)
    lines = [_markdown_row(table.header), _markdown_row(alignments)]
    lines += [_markdown_row(row) for row in table.rows]
    if table.note:
        lines += ["", table.note]
    return "\n".join(lines)


def _markdown_row(cells: list[str]) -> str:
    escaped = [_MARKDOWN_SPECIALS.sub(r"\\\g<0>", cell) for cell in cells]
    return f"| {' | '.join(escaped)} |"


def latex(runs: Sequence[Run]) -> str:
    """Return the runs as a LaTeX table, which needs the booktabs package."""
    table = _fold_seeds(runs)
    alignments = "l" * len(table.keys) + "r" * len(table.figures)
    lines = [
        r"\begin{tabular}{" + alignments + "}",
        r"\toprule",
        _latex_row(table.header),
        r"\midrule",
        *map(_latex_row, table.rows),
        r"\bottomrule",
    ]
    if table.note:
        note = r"\footnotesize " + table.note.translate(_LATEX_ESCAPES)
        lines.append(rf"\multicolumn{{{len(table.header)}}}{{l}}{{{note}}}")
    lines.append(r"\end{tabular}")
    return "\n".join(lines)


def _latex_row(cells: list[str]) -> str:
    escaped = [cell.translate(_LATEX_ESCAPES) for cell in cells]
    return " & ".join(escaped) + r" \\"


def in_order_of_values(runs: Sequence[Run]) -> list[Run]:
    """Sort the runs by the table's columns, since a search trains them in no useful order."""
    keys = _keys(runs)
    settings = {run.id: {key: run.settings.get(key) for key in keys} for run in runs}
    order = ValueOrder(settings.values())
    return sorted(runs, key=lambda run: order.places(settings[run.id]))


def _keys(runs: Sequence[Run]) -> list[str]:
    varied = [key for key in distinguishing_keys(runs) if key not in ("seed", *ALWAYS_SHOWN)]
    return varied + [key for key in ALWAYS_SHOWN if any(key in run.settings for run in runs)]


def _fold_seeds(runs: Sequence[Run]) -> _Table:
    """Make one row of the runs that differ only in their seed."""
    keys = _keys(runs)
    are_scripts = any(run.script for run in runs)
    if are_scripts and len({run.scored_on for run in runs}) > 1:
        raise LmexpError("These runs have different metrics. Choose one sweep with --sweep.")
    figures_of = _figures_of_script if are_scripts else _figures
    configurations = defaultdict(list)
    for run in runs:
        configurations[tuple(values_of(run, keys))].append(run)
    rows = []
    for values, repeats in configurations.items():
        cells = dict(zip(keys, map(printable, values), strict=True))
        if cells.get("lr") == "auto":
            cells["lr"] += _rates_found(repeats)
        rows.append([*cells.values(), *figures_of(repeats)])

    notes = []
    if any("±" in cell for row in rows for cell in row[len(keys) :]):
        notes.append("Mean ± standard deviation over seeds.")
    if not are_scripts:
        notes.append("NLL is in nats per token.")
    figures = ["seeds", score_name(runs)] if are_scripts else FIGURES
    return _Table(keys, figures, rows, " ".join(notes))


def _rates_found(repeats: list[Run]) -> str:
    """Give the rates that lr=auto chose, as in " (0.1, 0.2)"."""
    rates = sorted({run.metrics.suggested_lr for run in repeats if run.metrics.suggested_lr})
    return f" ({', '.join(f'{rate:g}' for rate in rates)})" if rates else ""


def _seeds(repeats: list[Run]) -> str:
    return bars.finished_seeds(run.status for run in repeats)


def _figures_of_script(repeats: list[Run]) -> list[str]:
    scores = [run.score for run in repeats if run.trained]
    mean = format(fmean(scores), SCORE_STYLE) if scores else "-"
    spread = f" ± {stdev(scores):.2g}" if len(scores) > 1 else ""
    return [_seeds(repeats), mean + spread]


def _figures(repeats: list[Run]) -> list[str]:
    """Return the cells under `FIGURES` for the seeds of one configuration."""
    parameters = f"{repeats[0].n_params:,}"
    losses = [run.val_nll for run in repeats if run.trained]
    seeds = _seeds(repeats)
    if not losses:
        return [parameters, seeds, "-", "-"]
    mean = fmean(losses)
    spread = f" ± {bars.deviation_of_loss(losses)}" if len(losses) > 1 else ""
    return [parameters, seeds, f"{mean:.3f}{spread}", f"{math.exp(mean):.2f}"]
