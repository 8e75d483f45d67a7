"""What the reading commands print. Data goes to stdout, and remarks go to stderr."""

import csv
import json
import sys
from collections.abc import Mapping, Sequence
from datetime import datetime
from textwrap import indent
from typing import Any, NamedTuple

from lmexp.data.audit import Audit
from lmexp.inference.evaluation import Scores
from lmexp.inference.model import Score
from lmexp.inference.sampling import Cut
from lmexp.reporting import units
from lmexp.reporting.recommendation import recommend
from lmexp.reporting.scripts import SCORE_STYLE
from lmexp.settings.values import Flat
from lmexp.store import Store
from lmexp.studies import Study
from lmexp.studies.comparison import Comparison
from lmexp.terminal import say, show, table
from lmexp.wording import counted, literal, number

FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
LATEST_SEARCHES = 5
MOST_TOKENS = 60  # of one scored word or text
MOST_CHARACTERS = 120  # of an alphabet


def print_json(content: object) -> None:
    print(json.dumps(content, allow_nan=False))


def print_csv(rows: Sequence[Mapping[str, object]]) -> None:
    """Print the rows under every column that any of them has."""
    columns = dict.fromkeys(column for row in rows for column in row)
    writer = csv.DictWriter(sys.stdout, list(columns), lineterminator="\n")
    writer.writeheader()
    for row in rows:
        writer.writerow({column: _not_a_formula(value) for column, value in row.items()})


def _not_a_formula(value: object) -> object:
    """Mark text as text, because a spreadsheet runs a cell that starts like a formula."""
    if isinstance(value, str) and value.startswith(FORMULA_STARTS):
        return f"'{value}"
    return value


def print_answer(answer: Any, form: str) -> None:
    """Print a recommendation or a forecast, as JSON or in words."""
    if form == "json":
        print_json(answer.as_dict())
    else:
        show("\n".join(answer.lines))


def print_facts(facts: Mapping[str, str]) -> None:
    """Print each line of each fact beside its heading."""
    width = max(map(len, facts)) + 2
    for heading, fact in facts.items():
        for line in fact.split("\n"):
            show(f"{heading:<{width}}{line}")


def print_sweeps(rows: Sequence[Mapping[str, Any]]) -> None:
    """Print the rows of `catalogue.sweep_row`, shortened to fit a terminal."""
    best = "best score" if any("metric" in row for row in rows) else "best NLL"
    header = ["sweep", "runs", "date", "data", best, "MB", "command"]
    table(header, [_sweep_cells(row) for row in rows])


def _sweep_cells(row: Mapping[str, Any]) -> list[str]:
    started = datetime.fromisoformat(row["date"])
    return [
        row["id"],
        str(row["runs"]),
        f"{started:%Y-%m-%d %H:%M}",
        row["data"],
        number(row["best_val_nll"], SCORE_STYLE if "metric" in row else ".3f"),
        f"{row['bytes'] / 1e6:.1f}",
        row["command"].removeprefix("python -m lmexp."),
    ]


def searches(store: Store) -> str:
    """Return the answers of the store's latest searches as Markdown, the latest first."""
    sweeps = [sweep for sweep in store.sweeps() if sweep.kind.is_search]
    blocks = []
    for sweep in reversed(sweeps[-LATEST_SEARCHES:]):
        study = Study.of(store, sweep)
        if study.trained:
            text = "\n".join([sweep.id, *recommend(study).lines])
            blocks.append(indent(text, "    "))  # in a code block, users' text stays text
    return "\n\n".join(blocks)


def print_comparison(comparison: Comparison) -> None:
    """Print the two sides next to each other, what differs in their code, and the verdict."""
    sides = (comparison.a, comparison.b)
    rows = []
    if any(len(run_ids) == 1 for run_ids in sides):
        rows.append(["run", *(run_ids[0] if len(run_ids) == 1 else "-" for run_ids in sides)])
    if any(len(run_ids) > 1 for run_ids in sides):
        rows.append(["seeds", *(str(len(run_ids)) for run_ids in sides)])
    for key, (a_value, b_value) in comparison.differences.items():
        rows.append([key, literal(a_value), literal(b_value)])
    style = SCORE_STYLE if comparison.metric else ".3f"
    scores = [number(comparison.a_nll, style), number(comparison.b_nll, style)]
    rows.append([comparison.metric or f"{comparison.split} NLL", *scores])
    table(["", "A", "B"], rows)
    if comparison.source_diff:
        show()
        show(comparison.source_diff)
    show()
    show("\n".join(comparison.lines))


def print_samples(samples: Sequence[str], is_text: bool) -> None:
    """Print the samples so that it is clear where each ends, and say how many were cut."""
    need_headings = len(samples) > 1 and any("\n" in sample for sample in samples)
    for place, sample in enumerate(samples, 1):
        if need_headings:
            show(f"--- sample {place} ---")
        elif is_text and place > 1:
            show()
        show(sample)
    cut = [sample for sample in samples if isinstance(sample, Cut)]
    if cut:
        length = len(cut[0])
        advice = f"--match '^.{{1,{length}}}$' draws whole words instead"
        say(f"Cut at {length} characters: {len(cut):,} of {len(samples):,}. {advice}.")


def print_scores(scores: Sequence[Score]) -> None:
    """Print the log-probability of each word, and of its first tokens."""
    rows = []
    for score in scores:
        tokens = []
        for scored in score.tokens[:MOST_TOKENS]:
            token = _on_one_line(scored.token) or "(end)"
            tokens.append(f"{token} {scored.log_prob:.2f}")
        word = _on_one_line(score.word[:MOST_TOKENS])
        rows.append([word, number(score.log_prob), number(score.nll), "  ".join(tokens)])
    table(["word", "log prob", "NLL per token", "log prob of each token"], rows)


class _Evaluated(NamedTuple):
    """One row of an evaluation: a model, or a part of the examples."""

    name: str
    nll: float | None
    examples: int | None = None


def print_evaluation(scores: Scores, settings: Flat) -> None:
    """Print the loss overall, of each model alone, and on each part of the examples."""
    overall = _Evaluated("all", scores["nll"], scores["examples"])
    rows = []
    for row in [overall, *_by_model(scores, settings), *_by_part(scores)]:
        examples = f"{row.examples:,}" if row.examples else ""
        in_unit = units.in_customary_unit(row.nll, settings)
        rows.append([row.name, examples, number(row.nll, ".4f"), in_unit])
    title = "ensemble" if len(scores["members"]) > 1 else f"run {scores['id']}"
    unit = units.customary_unit(settings) or ""
    table([title, "examples", f"{scores['split']} NLL", unit], rows)


def _by_model(scores: Scores, settings: Flat) -> list[_Evaluated]:
    rows = []
    if len(scores["members"]) > 1:
        for run_id, nll in scores["members"].items():
            rows.append(_Evaluated(f"run {run_id} alone", nll))
    is_mixed = "mixed_nll" in scores
    if "ngram_nll" in scores:
        # A model of words is mixed with an interpolated trigram, as in Bengio's paper.
        name = "trigram" if is_mixed and settings["data.unit"] != "char" else "n-gram"
        rows.append(_Evaluated(f"{name} alone", scores["ngram_nll"]))
    if is_mixed:
        name = f"mixed, {scores['network_weight']:.0%} network"
        rows.append(_Evaluated(name, scores["mixed_nll"]))
    return rows


def _by_part(scores: Scores) -> list[_Evaluated]:
    if not scores["by_position"]:
        return []  # a text has no words to divide it by
    parts = {"words seen in training": scores["seen"], "words not seen": scores["unseen"]}
    *earlier, last = scores["by_position"]
    for part in earlier:
        parts[f"position {part['position']}"] = part
    parts[f"position {last['position']} and on"] = last
    return [_Evaluated(name, part["nll"], part["examples"]) for name, part in parts.items()]


def audit_facts(audit: Audit) -> dict[str, str]:
    """Return an audit as text under headings, for `lmexp data` and the page."""
    is_list = audit["kind"] == "list"
    facts = {}
    if is_list:
        facts["Words"] = f"{audit['words']:,} ({_by_split(audit['split_words'])})"
    facts["Examples"] = _by_split(audit["split_examples"])
    if is_list:
        facts["Duplicates"] = f"{audit['duplicates']:,}"
        facts["Also in training"] = _leaks(audit["also_in_train"])
    facts["Vocabulary"] = _vocabulary(audit["alphabet"])
    if audit["unit"] == "char":
        facts["Rare characters"] = _quoted(audit["rare"]) if audit["rare"] else "none"
    if is_list:
        facts["Lengths"] = "{min:,} to {max:,}, median {median:g}".format(**audit["lengths"])
    examples = [f"{context} → {target}" for context, target in audit["examples"]]
    facts["Context → target"] = _on_one_line("   ".join(examples))
    facts["Baselines (val NLL)"] = (
        "uniform {uniform:.3f}, unigram {unigram:.3f}, bigram {bigram:.3f}, "
        "n-gram {ngram:.3f} (context {ngram_context})"
    ).format(**audit["baselines"])
    if audit["warning"]:
        facts["Warning"] = audit["warning"]
    return facts


def _by_split(counts: dict[str, int]) -> str:
    return ", ".join(f"{count:,} {split}" for split, count in counts.items())


def _leaks(also_in_train: dict[str, int]) -> str:
    text = f"{_by_split(also_in_train)} words"
    if any(also_in_train.values()):
        text += "; data.split=grouped keeps copies together"
    return text


def _vocabulary(alphabet: str | list[str]) -> str:
    size = len(alphabet) + 1  # the boundary is a token too
    if isinstance(alphabet, str):
        return f"{size:,}: the boundary and {_quoted(alphabet)}"
    return counted(size, "word")


def _quoted(characters: str) -> str:
    text = f"'{characters[:MOST_CHARACTERS]}'"
    if len(characters) > MOST_CHARACTERS:
        text += f" and {len(characters) - MOST_CHARACTERS:,} more"
    return text


def _on_one_line(text: str) -> str:
    return text.replace("\n", "⏎")
