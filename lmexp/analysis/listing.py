"""What the reading commands print."""

import csv
import json
import sys
from collections.abc import Sequence
from typing import Any

from lmexp.runs.records import Run
from lmexp.terminal import literal, number, say, show, table

NOTABLE = 0.001  # nats


def remark(run: Run) -> str:
    """What a reader of a table should know about this run."""
    if run.trained and (gap := run.metrics["val_nll"] - run.metrics["best_val_nll"]) >= NOTABLE:
        return f"{gap:.3f} worse than its best, at step {run.metrics['best_step']:,}"
    return run.note or ""


def print_json(content: Any) -> None:
    print(json.dumps(content, allow_nan=False))


def _inert(value: Any) -> Any:
    """Spreadsheets run a cell that starts like a formula."""
    formula = isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r"))
    return f"'{value}" if formula else value


def print_csv(runs: Sequence[Run]) -> None:
    rows = [run.row() for run in runs]
    writer = csv.DictWriter(
        sys.stdout, list({key: None for row in rows for key in row}), lineterminator="\n"
    )
    writer.writeheader()
    writer.writerows({key: _inert(value) for key, value in row.items()} for row in rows)


def runs_table(runs: Sequence[Run]) -> tuple[list[str], list[list[str]]]:
    """A header and rows, with the settings that differ."""
    first = runs[0].settings
    differing = {key for run in runs for key, _ in run.settings.items() ^ first.items()}
    keys = [key for key in first if key in differing]
    header = [
        "id",
        "status",
        *keys,
        "ran on",
        "parameters",
        "train NLL",
        "val NLL",
        "suggested lr",
        "seconds",
        "note",
    ]
    return header, [
        [
            run.id,
            run.status,
            *(literal(run.settings.get(key)) for key in keys),
            run.engine if run.device == "cpu" else f"{run.engine}, {run.device}",
            f"{run.n_params:,}",
            *(
                number(run.metrics.get(name), ".4f" if run.trained else ".4g")
                for name in ("train_nll", "val_nll")
            ),
            f"{rate:g}" if (rate := run.metrics.get("suggested_lr")) else "",
            f"{run.seconds:.1f}",
            remark(run),
        ]
        for run in runs
    ]


def print_runs(runs: Sequence[Run]) -> None:
    if runs:
        table(*runs_table(runs))
    else:
        say("No runs to list. Train with `python -m lmexp.train`, or pass --store DIR.")


def print_scores(scores: dict[str, Any]) -> None:
    parts = {
        "all": scores,
        "words seen in training": scores["seen"],
        "words not seen": scores["unseen"],
    }
    for part in scores["by_position"]:
        parts[f"position {part['position']}{' and on' * (part is scores['by_position'][-1])}"] = (
            part
        )
    rows = [
        [name, f"{part['examples']:,}", number(part["nll"], ".4f")] for name, part in parts.items()
    ]
    if "mixed_nll" in scores:
        mixed = f"mixed, {scores['network_weight']:.0%} network"
        rows[1:1] = [
            ["n-gram alone", "", f"{scores['ngram_nll']:.4f}"],
            [mixed, "", f"{scores['mixed_nll']:.4f}"],
        ]
    table([f"run {scores['id']}", "examples", f"{scores['split']} NLL"], rows)


def _some(characters: str, most: int = 120) -> str:
    return f"'{characters[:most]}'" + f" and {len(characters) - most:,} more" * (
        len(characters) > most
    )


def audit_facts(audit: dict[str, Any]) -> dict[str, str]:
    def by_split(name: str) -> str:
        return ", ".join(f"{count:,} {split}" for split, count in audit[name].items())

    scores, alphabet = audit["baselines"], audit["alphabet"]
    return {
        "Words": f"{audit['words']:,} ({by_split('split_words')})",
        "Examples": by_split("split_examples"),
        "Duplicates": f"{audit['duplicates']:,}",
        "Also in training": f"{by_split('also_in_train')} words"
        + "; data.split=grouped keeps copies together" * any(audit["also_in_train"].values()),
        "Vocabulary": f"{len(alphabet) + 1:,}: the boundary and {_some(alphabet)}",
        "Rare characters": _some(audit["rare"]) if audit["rare"] else "none",
        "Lengths": "{min:,} to {max:,}, median {median:g}".format(**audit["lengths"]),
        "Context → target": "   ".join(
            f"{context} → {target}" for context, target in audit["examples"]
        ),
        "Baselines (val NLL)": "uniform {uniform:.3f}, unigram {unigram:.3f}, bigram {bigram:.3f}, "
        "n-gram {ngram:.3f} (context {ngram_context})".format(**scores),
    } | ({"Warning": audit["warning"]} if audit["warning"] else {})


def print_audit(audit: dict[str, Any]) -> None:
    for name, fact in audit_facts(audit).items():
        show(f"{name:<21}{fact}")
