"""What the reading commands print."""

import csv
import json
import sys
from collections.abc import Mapping, Sequence

from lmexp.inference.evaluation import Scores
from lmexp.inference.model import Score
from lmexp.reporting import tables
from lmexp.reporting.plateaus import Curve
from lmexp.settings.fields import Flat
from lmexp.store.datasets import Audit
from lmexp.store.records import Run
from lmexp.studies.comparison import Comparison
from lmexp.terminal import counted, literal, number, say, show, table


def print_json(content: object) -> None:
    print(json.dumps(content, allow_nan=False))


def _inert(value: object) -> object:
    """Spreadsheets run a cell that starts like a formula."""
    formula = isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r"))
    return f"'{value}" if formula else value


def print_csv(rows: Sequence[Mapping[str, object]]) -> None:
    writer = csv.DictWriter(
        sys.stdout, list({key: None for row in rows for key in row}), lineterminator="\n"
    )
    writer.writeheader()
    writer.writerows({key: _inert(value) for key, value in row.items()} for row in rows)


def print_runs(runs: Sequence[Run]) -> None:
    if runs:
        table(*tables.runs_table(runs))
    else:
        say("No runs to list. Train with `python -m lmexp.train`, or pass --store DIR.")


def print_curve(curve: Curve) -> None:
    table(*curve.table)
    show(f"\n{curve.sentence}")
    if curve.settle:
        show(f"To settle it: {curve.settle}")
    for warning in curve.warnings:
        show(f"Warning: {warning}")


def print_evaluation(scores: Scores, settings: Flat) -> None:
    rows: list[tuple[str, int | None, float | None]] = [("all", scores["examples"], scores["nll"])]
    together = len(scores["members"]) > 1
    rows += [(f"run {i} alone", None, nll) for i, nll in scores["members"].items() if together]
    if "mixed_nll" in scores:
        counts = "trigram" if settings["data.unit"] == "word" else "n-gram"
        rows.append((f"{counts} alone", None, scores["ngram_nll"]))
        rows.append((f"mixed, {scores['network_weight']:.0%} network", None, scores["mixed_nll"]))
    if scores["by_position"]:
        *earlier, last = scores["by_position"]
        parts = {"words seen in training": scores["seen"], "words not seen": scores["unseen"]}
        parts |= {f"position {part['position']}": part for part in earlier}
        parts[f"position {last['position']} and on"] = last
        rows += [(name, part["examples"], part["nll"]) for name, part in parts.items()]
    title = "ensemble" if together else f"run {scores['id']}"
    table(
        [title, "examples", f"{scores['split']} NLL", tables.customary(settings)],
        [
            [
                name,
                "" if n is None else f"{n:,}",
                number(nll, ".4f"),
                tables.converted(nll, settings),
            ]
            for name, n, nll in rows
        ],
    )


def print_word_scores(scores: Sequence[Score]) -> None:
    rows = [
        [
            _one_line(score.word[:60]),
            number(score.log_prob),
            number(score.nll),
            "  ".join(
                f"{_one_line(t.token) or '(end)'} {t.log_prob:.2f}" for t in score.tokens[:60]
            ),
        ]
        for score in scores
    ]
    table(["word", "log prob", "NLL per token", "log prob of each token"], rows)


def print_comparison(found: Comparison) -> None:
    def side(ids: list[str]) -> str:
        return ids[0] if len(ids) == 1 else counted(len(ids), "seed")

    rows = [["runs", side(found.a), side(found.b)]]
    rows += [[key, *map(literal, pair)] for key, pair in found.differences.items()]
    table(["", "A", "B"], [*rows, [f"{found.split} NLL", number(found.a_nll), number(found.b_nll)]])
    if found.source_diff:
        show(f"\n{found.source_diff}")
    show("\n".join(["", *found.lines]))


def _one_line(text: str) -> str:
    return text.replace("\n", "⏎")


def _some(characters: str, most: int = 120) -> str:
    rest = f" and {len(characters) - most:,} more" if len(characters) > most else ""
    return f"'{characters[:most]}'{rest}"


def _by_split(counts: dict[str, int]) -> str:
    return ", ".join(f"{count:,} {split}" for split, count in counts.items())


def audit_facts(audit: Audit) -> dict[str, str]:
    scores, alphabet = audit["baselines"], audit["alphabet"]
    leaked = f"{_by_split(audit['also_in_train'])} words"
    if any(audit["also_in_train"].values()):
        leaked += "; data.split=grouped keeps copies together"
    facts = {
        "Words": f"{audit['words']:,} ({_by_split(audit['split_words'])})",
        "Examples": _by_split(audit["split_examples"]),
        "Duplicates": f"{audit['duplicates']:,}",
        "Also in training": leaked,
        "Vocabulary": f"{len(alphabet) + 1:,}: the boundary and {_some(alphabet)}"
        if isinstance(alphabet, str)
        else counted(len(alphabet) + 1, "word"),
        "Rare characters": _some(audit["rare"]) if audit["rare"] else "none",
        "Lengths": "{min:,} to {max:,}, median {median:g}".format(**audit["lengths"]),
        "Context → target": "   ".join(
            _one_line(f"{c} → {target}") for c, target in audit["examples"]
        ),
        "Baselines (val NLL)": "uniform {uniform:.3f}, unigram {unigram:.3f}, bigram {bigram:.3f}, "
        "n-gram {ngram:.3f} (context {ngram_context})".format(**scores),
    }
    if audit["kind"] == "text":
        for name in ("Words", "Duplicates", "Also in training", "Lengths"):
            del facts[name]
    if audit["unit"] == "word":
        del facts["Rare characters"]
    if audit["warning"]:
        facts["Warning"] = audit["warning"]
    return facts


def print_facts(facts: Mapping[str, str]) -> None:
    width = max(map(len, facts)) + 2
    for name, fact in facts.items():
        for line in fact.split("\n"):
            show(f"{name:<{width}}{line}")
