"""The table that a sweep prints when it ends, with a row for each configuration."""

import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from statistics import fmean, stdev

from lmexp import terminal
from lmexp.reporting import bars, command_lines, units
from lmexp.reporting.scripts import SCORE_STYLE
from lmexp.settings.values import Flat
from lmexp.store import SweepKind
from lmexp.studies import Study, trained
from lmexp.studies.evidence import evidence, scored
from lmexp.studies.study import Entry
from lmexp.wording import literal, number

MOST_ROWS = 16
BEST_ROWS = 12  # what is shown of a longer table, so that the line on the rest saves space
MOST_TUNING_KEYS = 4


@dataclass
class _Configuration:
    values: Flat
    entries: list[Entry]  # one for each seed
    leaves_out_seeds: bool = False  # those that only chose its rate

    @property
    def losses(self) -> list[float]:
        return [run.loss for run in trained(self.entries)]

    @property
    def mean_loss(self) -> float:
        """The mean over its seeds, or infinity without a trained run, so that it sorts last."""
        return fmean(self.losses) if self.losses else math.inf


@dataclass
class _Row:
    """The cells of one row. The terminal leaves out a column that is empty in every row."""

    run: str = ""
    values: list[str] = field(default_factory=list)
    parameters: str = ""
    seeds: str = ""
    train_nll: str = ""
    val_nll: str = ""
    spread: str = ""
    in_unit: str = ""
    suggested_lr: str = ""
    seconds: str = ""
    note: str = ""

    def cells(self) -> list[str]:
        scores = [self.train_nll, self.val_nll, self.spread, self.in_unit]
        ending = [self.suggested_lr, self.seconds, self.note]
        return [self.run, *self.values, self.parameters, self.seeds, *scores, *ending]


def telling_keys(finalists: Study) -> list[str]:
    """Pick a few keys that tell a tuning's finalists apart, since not all fit on a line."""
    keys = []
    for key in finalists.keys:
        distinct_values = {values.get(key) for values, _ in finalists.configurations}
        if len(distinct_values) > 1:
            keys.append(key)
    return keys[:MOST_TUNING_KEYS]


def print_table(study: Study, keys: list[str]) -> None:
    """Print the study's configurations with a column for each of `keys`, and the count models."""
    configurations = _configurations(study)
    shown = configurations
    if len(configurations) > MOST_ROWS:
        ranked = sorted(configurations, key=lambda configuration: configuration.mean_loss)
        shown = ranked[:BEST_ROWS]

    row_of = _script_row if study.sweep.script else _configuration_row
    rows = [row_of(configuration, keys) for configuration in shown]
    if all(row.run for row in rows):  # Each row is one run, so there are no seeds to count.
        rows = [replace(row, seeds="") for row in rows]
    rows += _baseline_rows(study, keys)
    terminal.table(_header(study, keys).cells(), [row.cells() for row in rows])

    if study.trained and not study.sweep.script:
        terminal.show(
            "NLL is the loss, and lower is better. val NLL is on data kept out of training."
        )
    if any(row.spread for row in rows):
        terminal.show("Scores are means, and ± sd is the standard deviation over the seeds.")
    if any(configuration.leaves_out_seeds for configuration in shown):
        terminal.show("A seed that was used to choose the lr is not counted.")
    hidden = len(configurations) - len(shown)
    if hidden:
        listing = command_lines.reading(study.store, "runs")
        terminal.show(f"These are the best {len(shown)}; `{listing}` has the other {hidden:,}.")


def _configurations(study: Study) -> list[_Configuration]:
    if study.sweep.kind is SweepKind.SETTLE and study.trained:
        # Each is shown at its best rate, because the search tried the others only as a means.
        configurations = []
        for candidate in evidence(study).candidates:
            entries = scored(candidate)
            leaves_out_seeds = len(trained(entries)) < len(trained(candidate.entries))
            configurations.append(_Configuration(candidate.values, entries, leaves_out_seeds))
        return configurations
    return [_Configuration(values, entries) for values, entries in study.configurations]


def _header(study: Study, keys: list[str]) -> _Row:
    used_units = dict.fromkeys(units.customary_unit(run.settings) for run in study.runs)
    return _Row(
        run="run",
        values=keys,
        parameters="parameters",
        seeds="seeds",
        train_nll="train NLL",
        val_nll=study.metric.name if study.sweep.script else "val NLL",
        seconds="seconds",
        spread="± sd",
        in_unit=" or ".join(unit for unit in used_units if unit),
        suggested_lr="suggested lr",
        note="note",
    )


def _named_row(configuration: _Configuration, keys: list[str]) -> _Row:
    entries = configuration.entries
    return _Row(
        run=entries[0].id[:8] if len(entries) == 1 else "",
        seeds=bars.finished_seeds(entry.status for entry in entries),
        values=[literal(configuration.values.get(key, "-")) for key in keys],
        note=_unfinished(entries),
    )


def _script_row(configuration: _Configuration, keys: list[str]) -> _Row:
    runs = trained(configuration.entries)
    row = _named_row(configuration, keys)
    row.val_nll = number(_mean(run.score for run in runs), SCORE_STYLE)
    row.seconds = number(_mean(run.seconds for run in runs), ".1f")
    if len(runs) > 1:
        row.spread = f"{stdev(configuration.losses):.2g}"
    return row


def _configuration_row(configuration: _Configuration, keys: list[str]) -> _Row:
    entries = configuration.entries
    losses = configuration.losses
    runs = [entry.run for entry in entries if entry.run]
    row = _named_row(configuration, keys)
    row.parameters = f"{runs[0].n_params:,}" if runs else "-"
    # The figures of a run that diverged are shown only if no seed finished.
    finished = [run for run in runs if run.status == "finished"]
    metrics = [run.metrics for run in finished or runs]
    if any(run.settings["task"] == "train" for run in runs):
        style = ".3f" if losses else ".4g"
        row.train_nll = number(_mean(each.train_nll for each in metrics), style)
        row.val_nll = number(_mean(each.val_nll for each in metrics), style)
    if len(losses) > 1:
        row.spread = bars.deviation_of_loss(losses)
    if losses:
        row.in_unit = units.in_customary_unit(configuration.mean_loss, runs[0].settings)
    suggested_lr = _mean(each.suggested_lr for each in metrics)
    if suggested_lr:
        row.suggested_lr = f"{suggested_lr:.2g}"
    return row


def _unfinished(entries: list[Entry]) -> str:
    """Say what became of the seeds that did not finish, as in "2 diverged, 1 missing"."""
    counts = Counter(entry.status for entry in entries if entry.status != "finished")
    if len(entries) == 1:
        return ", ".join(counts)
    return ", ".join(f"{count} {status}" for status, count in counts.items())


def _mean(figures: Iterable[float | None]) -> float | None:
    known = [figure for figure in figures if figure is not None]
    return fmean(known) if known else None


def _baseline_rows(study: Study, keys: list[str]) -> list[_Row]:
    """Return a row for each count model on each word list."""
    settings_by_list = {run.scored_on: run.settings for run in study.runs}
    rows = []
    for scored_on, audit in study.audits.items():
        on_words = f" on {study.data_name(scored_on)}" if len(study.audits) > 1 else ""
        losses = {"bigram": audit["baselines"]["bigram"], "n-gram": audit["baselines"]["ngram"]}
        for name, loss in losses.items():
            note = f"{name} baseline{on_words}"
            row = _Row(values=[""] * len(keys), val_nll=number(loss), note=note)
            row.in_unit = units.in_customary_unit(loss, settings_by_list[scored_on])
            rows.append(row)
    return rows
