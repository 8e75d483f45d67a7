"""Which settings mattered in a tuning, and which settings moved together in a sweep."""

from lmexp.settings.values import Flat
from lmexp.studies.study import Study, grouped

BUNDLES = ("model", "experiment", "optimizer", "schedule")  # each sets several others by design


def importances(study: Study) -> dict[str, float]:
    """Return how much each setting alone can add to the best trial's loss, largest first.

    The first of a tuning's probes is the best trial, and each of the others moves one setting.
    """
    probes = study.at("probe").entries
    if not probes or not probes[0].run:
        return {}
    best_values = probes[0].values
    best_loss = probes[0].run.val_nll
    added_loss: dict[str, float] = {}
    for probe in probes[1:]:
        key = _probed_key(study.keys, best_values, probe.values)
        if key and probe.run:
            added_loss[key] = max(added_loss.get(key, 0.0), probe.run.val_nll - best_loss)
    return dict(sorted(added_loss.items(), key=lambda item: item[1], reverse=True))


def _probed_key(keys: list[str], best: Flat, probe: Flat) -> str | None:
    """Return the setting that a probe moved on purpose. Others may have followed it."""
    shared = [key for key in keys if key in best and key in probe]
    moved = [key for key in shared if probe[key] != best[key]]
    if "model" in moved:
        return "model"
    if len(moved) > 1 and "steps" in moved:
        moved.remove("steps")  # where trials get equal compute, the steps follow the others
    return moved[0] if moved else None


def linked(study: Study, key: str) -> list[str]:
    """Return the settings that follow `key`, as n_hidden does after n_hidden=${emb_dim}."""
    if key in BUNDLES:
        return []
    other_keys = [other for other in study.sweep.keys if other != key]
    followers = []
    for _, line in grouped(study.entries, other_keys):
        runs = [entry.run for entry in line if entry.run]
        for run in runs[1:]:
            for name, value in run.settings.items():
                if name != key and value != runs[0].settings.get(name):
                    followers.append(name)
    return list(dict.fromkeys(followers))
