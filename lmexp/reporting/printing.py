"""What the reading commands print."""

import csv
import json
import sys
from collections.abc import Mapping, Sequence
from textwrap import indent
from typing import Any

from lmexp.data.audit import Audit
from lmexp.inference.evaluation import Scores
from lmexp.inference.model import Score
from lmexp.inference.sampling import Cut
from lmexp.reporting import units
from lmexp.reporting.recommendation import recommend
from lmexp.settings.values import Flat
from lmexp.store import Store, SweepKind
from lmexp.studies import Study
from lmexp.studies.comparison import Comparison
from lmexp.terminal import say, show, table
from lmexp.wording import counted, literal, number


def print_json(content: object) -> None:
    print(json.dumps(content, allow_nan=False))


def print_answer(found: Any, form: str) -> None:
    return print_json(found.as_dict()) if form == "json" else show("\n".join(found.lines))


def _inert(value: object) -> object:
    """Spreadsheets run a cell that starts like a formula."""
    formula = isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r"))
    return f"'{value}" if formula else value


def print_csv(rows: Sequence[Mapping[str, object]]) -> None:
    columns = dict.fromkeys(key for row in rows for key in row)
    writer = csv.DictWriter(sys.stdout, list(columns), lineterminator="\n")
    writer.writeheader()
    writer.writerows({key: _inert(value) for key, value in row.items()} for row in rows)


def print_sweeps(rows: Sequence[Mapping[str, Any]]) -> None:
    cells = []
    for row in rows:
        about = [row["id"], str(row["runs"]), row["date"][:16].replace("T", " "), row["data"]]
        figures = [number(row["best_val_nll"]), f"{row['bytes'] / 1e6:.1f}"]
        cells.append([*about, *figures, row["command"].removeprefix("python -m lmexp.")])
    table(["sweep", "runs", "date", "data", "best NLL", "MB", "command"], cells)


def print_samples(words: Sequence[str], is_text: bool) -> None:
    apart = len(words) > 1 and "\n" in "".join(words)
    for place, word in enumerate(words, 1):
        show((f"--- sample {place} ---\n" if apart else "\n" * (is_text and place > 1)) + word)
    if cut := [word for word in words if isinstance(word, Cut)]:
        whole = f"--match '^.{{1,{len(cut[0])}}}$' draws whole words instead"
        say(f"Cut at {len(cut[0])} characters: {len(cut):,} of {len(words):,}. {whole}.")


def searches(store: Store) -> str:
    """The answers of the store's latest searches, as Markdown in which users' text stays text."""
    blocks = []
    for sweep in [sweep for sweep in store.sweeps() if sweep.kind != SweepKind.GRID][:-6:-1]:
        if (study := Study.of(store, sweep)).trained:
            blocks.append(indent("\n".join([sweep.id, *recommend(study).lines]), "    "))
    return "\n\n".join(blocks)


def print_evaluation(scores: Scores, settings: Flat) -> None:
    rows: list[tuple[str, int | None, float | None]] = [("all", scores["examples"], scores["nll"])]
    together = len(scores["members"]) > 1
    rows += [(f"run {i} alone", None, nll) for i, nll in scores["members"].items() if together]
    if "ngram_nll" in scores:
        bengios = settings["data.unit"] != "char" and "mixed_nll" in scores
        rows.append((f"{'trigram' if bengios else 'n-gram'} alone", None, scores["ngram_nll"]))
    if "mixed_nll" in scores:
        rows.append((f"mixed, {scores['network_weight']:.0%} network", None, scores["mixed_nll"]))
    if scores["by_position"]:
        *earlier, last = scores["by_position"]
        parts = {"words seen in training": scores["seen"], "words not seen": scores["unseen"]}
        parts |= {f"position {part['position']}": part for part in earlier}
        parts[f"position {last['position']} and on"] = last
        rows += [(name, part["examples"], part["nll"]) for name, part in parts.items()]
    title = "ensemble" if together else f"run {scores['id']}"
    cells = [
        [
            name,
            f"{count:,}" if count else "",
            number(nll, ".4f"),
            units.in_customary_unit(nll, settings),
        ]
        for name, count, nll in rows
    ]
    table([title, "examples", f"{scores['split']} NLL", units.customary_unit(settings)], cells)


def print_scores(scores: Sequence[Score]) -> None:
    rows = []
    for score in scores:
        each = (f"{_one_line(t.token) or '(end)'} {t.log_prob:.2f}" for t in score.tokens[:60])
        figures = number(score.log_prob), number(score.nll)
        rows.append([_one_line(score.word[:60]), *figures, "  ".join(each)])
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
    if audit["unit"] != "char":
        del facts["Rare characters"]
    if audit["warning"]:
        facts["Warning"] = audit["warning"]
    return facts


def print_facts(facts: Mapping[str, str]) -> None:
    width = max(map(len, facts)) + 2
    for name, fact in facts.items():
        for line in fact.split("\n"):
            show(f"{name:<{width}}{line}")
