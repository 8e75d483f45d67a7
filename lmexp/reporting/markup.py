"""Runs as a table for a document, in Markdown or LaTeX."""

import math
import re
from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean, stdev

from lmexp.reporting.catalogue import varied
from lmexp.store import Run
from lmexp.terminal import printable

_LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}


_LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "±": r"$\pm$"}


_LATEX |= {"[": "{[}", "*": "{*}"} | {mark: f"\\{mark}" for mark in "_%&#${}"}


def _folded(runs: Sequence[Run]) -> tuple[int, list[list[str]]]:
    """The number of settings' columns, and the header and rows."""
    (keys, table), groups = varied(runs), defaultdict(list)
    for run, own in zip(runs, table, strict=True):
        groups[tuple(v for key, v in zip(keys, own, strict=True) if key != "seed")].append(run)
    keys = [key for key in keys if key != "seed"]
    rows = [[*keys, "parameters", "seeds", "validation NLL", "perplexity"]]
    for values, some in groups.items():
        scores = [run.val_nll for run in some if run.trained]
        seeds = str(len(some)) if len(scores) == len(some) else f"{len(scores)} of {len(some)}"
        figures = ["-", "-"]
        if scores:
            spread = f" ± {stdev(scores):.3f}" if len(scores) > 1 else ""
            figures = [f"{fmean(scores):.3f}{spread}", f"{math.exp(fmean(scores)):.2f}"]
        rows.append([*map(printable, values), f"{some[0].n_params:,}", seeds, *figures])
    return len(keys), rows


def markdown(runs: Sequence[Run]) -> str:
    keys, rows = _folded(runs)
    special = re.compile(r"[\\`*\[\]<>|&$~]|\b_|_\b")
    lines = [[special.sub(r"\\\g<0>", cell) for cell in row] for row in rows]
    lines.insert(1, ["---"] * keys + ["---:"] * 4)
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def latex(runs: Sequence[Run]) -> str:
    """It needs the booktabs package."""
    keys, rows = _folded(runs)
    escaped = (" & ".join(cell.translate(str.maketrans(_LATEX)) for cell in row) for row in rows)
    header, *body = (rf"{line} \\" for line in escaped)
    opening = rf"\begin{{tabular}}{{{'l' * keys}rrrr}}"
    closing = [r"\bottomrule", r"\end{tabular}"]
    return "\n".join([opening, r"\toprule", header, r"\midrule", *body, *closing])
