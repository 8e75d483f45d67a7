"""Tables of runs, for the terminal, the report and a paper."""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from statistics import fmean, stdev
from typing import Any

from lmexp.settings.defaults import GROUPS
from lmexp.settings.spec import Flat
from lmexp.store.folder import Store
from lmexp.store.records import METRICS, Run
from lmexp.terminal import literal, number, printable

NOTABLE = 0.001  # nats


def remark(run: Run) -> str:
    """What a reader of a table should know about this run."""
    if run.overfit >= NOTABLE:
        return f"{run.overfit:.3f} worse than its best, at step {run.metrics.best_step:,}"
    if run.metrics.kept_step:
        return f"weights of step {run.metrics.kept_step:,}"
    return (run.note or "").partition("\n")[0]


def varied(runs: Sequence[Run]) -> tuple[list[str], list[list[str]]]:
    """What sets the runs apart, and each one's values of that. Two versions of a file, or of the
    words under one path, are never taken for one."""
    rows = [run.settings | {"source": run.provenance.source, "data_id": run.data} for run in runs]

    def differs(key: str, within: Callable[[str], bool]) -> bool:
        seen: dict[object, object] = {}
        groups = (tuple(v for k, v in row.items() if within(k)) for row in rows)
        pairs = zip(groups, rows, strict=True)
        return any(seen.setdefault(g, row[key]) != row[key] for g, row in pairs if key in row)

    named = dict.fromkeys(key for run in runs for key in run.settings)
    keys = [key for key in named if len({row[key] for row in rows if key in row}) > 1]
    keys += ["source"] * differs("source", within=lambda key: key in GROUPS)
    keys += ["data_id"] * differs("data_id", within=lambda key: key.startswith("data."))
    return keys, [[literal(row.get(key, "-")) for key in keys] for row in rows]


def runs_table(runs: Sequence[Run]) -> tuple[list[str], list[list[str]]]:
    """A header and rows, with the settings that differ."""
    keys, values = varied(runs)
    rows = []
    for run, own in zip(runs, values, strict=True):
        form, metrics = ".4f" if run.trained else ".4g", run.metrics
        place = run.engine if run.device == "cpu" else f"{run.engine}, {run.device}"
        scores = number(metrics.train_nll, form), number(metrics.val_nll, form)
        rest = f"{metrics.suggested_lr or ''}", f"{run.seconds:.1f}", remark(run)
        rows.append([run.id, run.status, *own, place, f"{run.n_params:,}", *scores, *rest])
    figures = ["parameters", "train NLL", "val NLL", "suggested lr", "seconds"]
    return ["id", "status", *keys, "ran on", *figures, "note"], rows


def customary(settings: Flat) -> str:
    """Its name, or nothing for a list."""
    if settings["data.kind"] == "list":
        return ""
    return "perplexity" if settings["data.unit"] != "char" else "bits per character"


def converted(nll: float | None, settings: Flat) -> str:
    if nll is None or nll > 100 or not (name := customary(settings)):
        return ""
    return f"{math.exp(nll):.1f}" if name == "perplexity" else f"{nll / math.log(2):.3f}"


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


def runs_frame(runs: Sequence[Run]) -> Any:
    import pandas as pd  # which is slow

    frame = pd.DataFrame(map(Run.row, runs), columns=None if runs else ["id", "status", *METRICS])
    return frame.astype(dict.fromkeys(METRICS, float))


def history_frame(store: Store, runs: Sequence[Run]) -> Any:
    import pandas as pd  # which is slow

    rows = [{"id": run.id} | row for run in runs for row in store.history(run)]
    frame = pd.DataFrame(rows, columns=None if rows else ["id", "step"])
    return frame.astype(dict.fromkeys(frame.columns[2:], float))
