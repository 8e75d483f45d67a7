"""What the commands print: a sweep's closing lines, and the reading commands' tables."""

import csv
import json
import math
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from statistics import fmean, stdev
from textwrap import indent
from typing import Any

from lmexp.data.audit import Audit
from lmexp.errors import LmexpError
from lmexp.inference.model import Cut, Model, Score, Scores
from lmexp.reporting import catalogue
from lmexp.reporting.recommendation import finder_lines, overfit_warning, recommend
from lmexp.settings.spec import Flat
from lmexp.store import Store, SweepKind
from lmexp.studies import Study, answer, trained
from lmexp.studies.comparison import Comparison
from lmexp.studies.study import Entry, deciding, evidence, scored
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
            catalogue.converted(nll, settings),
        ]
        for name, count, nll in rows
    ]
    table([title, "examples", f"{scores['split']} NLL", catalogue.customary(settings)], cells)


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


MAX_ROWS = 16
SAMPLES = 10


def print_all(study: Study) -> None:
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
        from lmexp.reporting.figures.training import save_finder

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
        catalogue.converted(fmean(scores), runs[0].settings) if scores else "",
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
            usual = catalogue.converted(score, settings[scored_on])
            rows.append([name, *[""] * (len(keys) + 2), number(score), "", usual, "", on])
    unit = " or ".join(filter(None, dict.fromkeys(map(catalogue.customary, settings.values()))))
    header = ["parameters", "train NLL", "val NLL", "± seeds", unit, "suggested lr", "note"]
    table(["run", *keys, *header], rows)
    if study.trained:
        show("NLL is the loss per token, in nats; lower is better. val is data not trained on.")
    if hidden := total - len(groups):
        listing = catalogue.reading(study.store, "runs")
        show(f"These are the best {len(groups)}; `{listing}` has the other {hidden:,}.")
