"""The few runs of a sweep whose insides are drawn, each in a panel of its own."""

import numpy as np

from lmexp.reporting.figures.points import has_trials
from lmexp.reporting.value_order import ValueOrder
from lmexp.store import Run, word_lists
from lmexp.studies import Study
from lmexp.studies.study import grouped
from lmexp.wording import label

MAX_PANELS = 8
# The settings that act on the layers, with the strongest first.
_LAYER_SETTINGS = ("init_scale", "activation", "batchnorm", "model", "n_layers", "lr")


def specimens(study: Study) -> dict[str, Run]:
    """Return, by its label, the best run at each value of the key that acts most on the layers."""
    if study.sweep.script:
        word_lists.refuse_script(study.best())
    entries = [entry for entry in study.entries if entry.run and _has_layers(entry.run)]
    if not entries:
        study.best()  # This raises the error that says that no run is trained.
    groups = grouped(entries, _panel_keys(study))
    order = ValueOrder(values for values, _ in groups)
    groups.sort(key=lambda group: order.places(group[0]))
    evenly_spaced = np.linspace(0, len(groups) - 1, MAX_PANELS).round().astype(int)

    chosen = {}
    for index in np.unique(evenly_spaced):
        values, group = groups[index]
        runs = [entry.run for entry in group if entry.run]
        best = min(runs, key=lambda run: run.val_nll)
        name = label(values) or f"run {best.id[:8]}"
        if not best.trained:
            name += ", diverged"
        chosen[name] = best
    return chosen


def _has_layers(run: Run) -> bool:
    return run.status != "failed" and not run.range_test


def _panel_keys(study: Study) -> list[str]:
    """Return the one key whose values get a panel each, or none for a single panel."""
    if has_trials(study):
        return []
    varied = [key for key in (*_LAYER_SETTINGS, *study.keys) if key in study.questions]
    return varied[:1]
