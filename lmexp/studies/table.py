"""Another project's table of runs, as evidence. docs/tables.md is its manual."""

import math
import operator
import os
import re
import shlex
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
import yaml

from lmexp.data import files
from lmexp.data.readers.delimited import csv_rows
from lmexp.errors import LmexpError, unknown
from lmexp.settings.values import Flat, Value, flatten
from lmexp.stats import Candidate, Evidence
from lmexp.stats.rates import at_own_rates, best_by_seeds
from lmexp.wording import counted, listed, literal

OPTIONS = {"table", "metric", "keys", "where", "cost", "maximize", "unfinished"}
_LAST = r"(?i)(.*[\W_])?({})"  # a column's name, after any prefix
RATE, SEED = re.compile(_LAST.format("lr|learning.?rate")), re.compile(_LAST.format("seed"))
_STATE = re.compile(r"(?i)(run.)?(state|status)")
_UNFINISHED = re.compile(r"(?i)crash|fail|running|kill|prune|wait|pend|preempt|sched|cancel|error")
_SCORE = re.compile(r"(?i)loss|acc|nll|ppl|perplex|error|score|reward|metric|^value$")
_RISING = re.compile(r"(?i)acc|reward|auc|bleu|f1|precision|recall")
_NO_SETTING = re.compile(r"(?i)time|date|creat|durat|name|note|tag|\bid\b|_id|^number$|^$|^_")
_ORDERS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}


def matching(table: list[Flat], conditions: Sequence[str]) -> list[Flat]:
    """A row that lacks the column meets no condition on it."""
    known = {key for row in table for key in row}
    for condition in conditions:
        if not (match := re.fullmatch(r"(.+?)(<=|>=|!=|=|<|>)(.*)", condition, re.DOTALL)):
            raise LmexpError(f"'{condition}' is no condition. Write one like 'val_nll<2.2'.")
        key, sign, text = map(str.strip, match.groups())
        if known and key not in known:
            raise unknown("column", key, known)
        table = [row for row in table if key in row and _meets(row[key], sign, text)]
    return table


def _meets(value: Any, sign: str, text: str) -> bool:
    numeric = type(value) in (int, float) and not isinstance(typed(text), str | None)
    ours, theirs = (value, typed(text)) if numeric else (literal(value), text)
    if sign in _ORDERS:
        comparable = numeric or (isinstance(value, str) and isinstance(typed(text), str))
        return comparable and _ORDERS[sign](ours, theirs)  # type: ignore[arg-type]
    return (ours == theirs) == (sign == "=")


def typed(text: str) -> Value:
    with suppress(ValueError):
        if not re.search(r"_|^0\d", text):
            return int(number) if (number := float(text)).is_integer() else number
    return text or None


def read(source: Any) -> list[Flat]:
    """A file or a DataFrame. Cells that hold numbers become those."""
    if is_file := isinstance(source, str | os.PathLike):
        try:
            text = files.read_text(Path(source).expanduser(), "utf-8")
        except LmexpError as error:  # whose advice is about a list of words
            cause = re.split(r"\. [A-Z]", str(error))[0]
            raise LmexpError(f"{cause}. Give --table a CSV or TSV file in UTF-8.") from error
    else:
        text = source.to_csv(index=any(source.index.names), lineterminator="\n")
    lines, path = text.strip("\n").split("\n"), Path(source if is_file else "The table")
    mark = max(",\t;", key=lines[0].count)
    (_, header), *body = csv_rows(lines, mark, path, 0)
    if any(name.endswith("__MIN") for name in header):
        raise LmexpError(
            f"{path} is the export of a wandb chart, with a row for each step. Export the table "
            "of runs instead, which has a row for each run."
        )
    if twice := [name for name, count in Counter(header).items() if name and count > 1]:
        raise LmexpError(f"{path} has two columns named '{twice[0]}'. Rename one.")
    table = []
    for line, cells in (row for row in body if any(row[1]) and row[1] != header):
        if len(cells) != len(header):
            raise LmexpError(
                f"{path}, line {line}: {counted(len(cells), 'cell')} where the table has "
                f"{len(header)}. Mend or remove that row."
            )
        named = dict(zip(map(str.strip, header), map(str.strip, cells), strict=True))
        table.append({k: _cell(v, mark) for k, v in flatten(_opened(named)).items()})
    if not table:
        raise LmexpError(f"{path} has no runs. It needs a header, and then a row for each run.")
    return table


def _opened(row: dict[str, Any]) -> dict[str, Any]:
    """wandb's API writes a run's config and summary as Python dictionaries, in one cell each."""
    for name in row.keys() & {"config", "summary"}:
        with suppress(yaml.YAMLError):
            row[name] = yaml.load(row[name], yaml.BaseLoader) if row[name][:1] == "{" else row[name]
    return row


def _cell(cell: object, mark: str) -> Value:
    """Where semicolons part the cells, a comma is the decimal mark."""
    number = typed(str(cell).replace(",", ".") if mark == ";" else str(cell))
    return str(cell) if isinstance(number, str) else number


class Table:
    """A rate among the keys is called lr in the candidates, and scores are negated to maximize.
    `asked` are the keys that a question is about, which alone bring the rate with them."""

    def __init__(self, given: dict[str, Any], asked: Iterable[str] = ()) -> None:
        if strangers := given.keys() - OPTIONS:
            raise unknown("argument", min(strangers), OPTIONS)
        if (source := given.get("table")) is None:
            raise LmexpError(f"--{min(given)} is for a table. Name one with --table FILE.")
        every, keys, where = read(source), given.get("keys") or [], given.get("where") or []
        self.metric, self.cost = given.get("metric") or "", given.get("cost")
        self.sign, self.notes = -1 if given.get("maximize") else 1, list[str]()
        self.columns = list(dict.fromkeys(key for row in every for key in row))
        self.where: list[str] = [where] if isinstance(where, str) else where
        self.rows = matching(every, self.where)
        self.seed = next(filter(SEED.fullmatch, self.columns), None)
        rates = [*filter(RATE.fullmatch, self.columns)][:1] if asked and not keys else []
        keys = [*(keys.split(",") if isinstance(keys, str) else keys), *asked, *rates]
        self.keys = [key for key in dict.fromkeys(map(str.strip, keys)) if key and key != self.seed]
        if not (self.metric and self.keys):
            raise LmexpError(self._suggestion(source if isinstance(source, str) else "FILE"))
        for name in filter(None, (self.metric, self.cost, *self.keys)):
            if name not in self.columns:
                raise unknown("column", name, self.columns)
        self.rate = min(filter(RATE.fullmatch, self.keys), key=len, default=None)
        self.rows = self._usable(self.metric, given.get("unfinished", False))
        if self.sign > 0 and _RISING.search(self.metric):
            self.notes.append(f"Warning: a lower {self.metric} wins unless you add --maximize.")

    def _varying(self, among: list[Flat]) -> list[str]:
        """The columns that look like settings, and differ among these rows."""
        others = _SCORE.search, _NO_SETTING.search, SEED.fullmatch, _STATE.fullmatch
        settings = [name for name in self.columns if not any(test(name) for test in others)]
        return [name for name in settings if len({row.get(name) for row in among}) > 1]

    def _suggestion(self, file: str) -> str:
        scores = sorted(filter(_SCORE.search, self.columns), key=lambda name: "val" not in name)
        metric = self.metric or next(iter(scores), "COLUMN")
        keys = ",".join(self.keys or self._varying(self.rows)[:6] or ["COLUMN"])
        words = ["--table", file, "--metric", metric, "--keys", keys]
        words += ["--maximize"] * bool(_RISING.search(metric))
        return (
            f"Name the metric and the keys. The columns are: {', '.join(self.columns)}. Perhaps:\n"
            f"  lmexp recommend {shlex.join(words)}"
        )

    def _usable(self, metric: str, unfinished: bool) -> list[Flat]:
        column, kept = next(filter(_STATE.fullmatch, self.columns), ""), dict[object, Flat]()
        lost, self.diverged = Counter[str](), list[Flat]()
        alike = [*self.keys, *self._varying(self.rows), self.seed or "", metric]
        for place, row in enumerate(self.rows):
            state, score = str(row.get(column) or "").lower(), row.get(metric)
            stopped, rounded = _UNFINISHED.search(state), not self.seed and len(str(score)) < 8
            if stopped and not unfinished:
                lost[state] += 1
            elif not isinstance(score, int | float) or not math.isfinite(score):
                lost[f"with no number for {metric}"] += 1
                self.diverged += [self.values(row)] * isinstance(score, float)
            elif score == 0 and (stopped or not (state or self.sign < 0)):
                lost["at exactly 0, as a crash leaves it"] += 1
            elif kept.setdefault(place if rounded else tuple(map(row.get, alike)), row) is not row:
                lost["repeating another row"] += 1
        if reasons := "; ".join(f"{count:,} {why}" for why, count in lost.items()):
            keep = " --unfinished keeps the unfinished." * any(map(_UNFINISHED.match, lost))
            self.notes = [f"Left out {lost.total():,} of {len(self.rows):,} rows: {reasons}.{keep}"]
        if not kept:
            raise LmexpError(" ".join(["No row is left. Check --where and --metric.", *self.notes]))
        return list(kept.values())

    @property
    def shared_rate(self) -> Flat:
        """A rate that is no key, if all the rows have the same."""
        names = (name for name in filter(RATE.fullmatch, self.columns) if not self.rate)
        return {n: self.rows[0].get(n) for n in names if n not in self._varying(self.rows)}

    def values(self, row: Flat) -> Flat:
        return {"lr" if key == self.rate else key: row.get(key) for key in self.keys}

    def named(self, values: Flat) -> Flat:
        return {self.rate if k == "lr" and self.rate else k: v for k, v in values.items()}

    def score(self, candidate: Candidate) -> float:
        """The metric's mean."""
        return self.sign * candidate.rates.get(candidate.rate or 0, candidate).total()

    @cached_property
    def sizes(self) -> list[str]:
        """The keys whose values are all whole numbers, or all large."""
        values = {key: {row.get(key) for row in self.rows} for key in self.keys if key != self.rate}
        numbers = {k: [v for v in own if isinstance(v, int | float)] for k, own in values.items()}
        full = {k: own for k, own in numbers.items() if len(own) == len(values[k]) > 1}
        return [key for key, own in full.items() if min(own) >= 1]

    @cached_property
    def options(self) -> list[Candidate]:
        groups = defaultdict(list)
        for row in self.rows:
            groups[tuple(self.values(row).items())].append(row)
        if mixed := {n: 0 for own in groups.values() for n in self._varying(own) if n != self.cost}:
            self.notes.append(
                f"Warning: rows that count as repeats differ in {listed(mixed)}. If that is a "
                "setting, add it to --keys or choose one value with --where."
            )
        self.mixed = bool(mixed)
        return [self._candidate(dict(values), own) for values, own in groups.items()]

    def _candidate(self, values: Flat, repeats: list[Flat]) -> Candidate:
        losses, turns = {}, Counter[Value]()
        for row in repeats:
            turns[seed := row.get(self.seed or "")] += 1
            score: Any = row[self.metric]
            losses[f"{seed} {turns[seed]}"] = np.array([self.sign * score], float)
        amounts: Any = [row.get(self.cost) for row in repeats] if self.cost else [1]
        if not all(isinstance(amount, int | float) for amount in amounts):
            raise LmexpError(f"{self.cost} is not a number in every row. Choose another --cost.")
        sizes: Any = [values[key] for key in self.sizes if not self.cost]
        rate = values["lr"] if self.rate and isinstance(values["lr"], int | float) else None
        return Candidate(values, (fmean(amounts) * math.prod(sizes), 0), losses, rate=rate)

    def best_of(self, options: Sequence[Candidate]) -> Candidate:
        """Without seeds, the nth repeats of two configurations share no luck."""
        best = best_by_seeds(options)
        own = {(repr(best.values), seed): row for seed, row in best.losses.items()}
        return best if self.seed else replace(best, losses=own)

    @cached_property
    def evidence(self) -> Evidence:
        candidates = at_own_rates(self.options, self.best_of)
        choices = [key for key in self.keys if key not in (self.rate, *self.sizes)]
        return Evidence(candidates, np.ones(1), self.sizes, choices, rate_is_fixed=not self.rate)
