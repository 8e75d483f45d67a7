"""Which settings mattered, and which moved together."""

from lmexp.studies.study import Study, grouped


def importances(study: Study) -> dict[str, float]:
    """From a tuning's probes: how much each setting alone can add to the best trial's loss."""
    entries = study.at("probe").entries
    if not entries or not (base := entries[0].run):
        return {}
    found: dict[str, float] = {}
    for entry in entries[1:]:
        ours = entries[0].values
        moved = [k for k in study.keys if k in ours and entry.values.get(k, ours[k]) != ours[k]]
        if entry.run and moved:
            # The steps follow the other settings where trials get equal compute.
            key = "model" if "model" in moved else min(moved, key=lambda key: key == "steps")
            found[key] = max(found.get(key, 0.0), entry.run.val_nll - base.val_nll)
    return dict(sorted(found.items(), key=lambda item: -item[1]))


def linked(study: Study, key: str) -> list[str]:
    """The settings that follow `key`, as n_hidden does after n_hidden=${emb_dim}."""
    if key in ("model", "experiment", "optimizer", "schedule"):  # each is a choice of several
        return []
    found: dict[str, None] = {}
    for _, line in grouped(study.entries, [other for other in study.sweep.keys if other != key]):
        settings = [entry.run.settings for entry in line if entry.run]
        for own in settings:
            found |= {name: None for name, value in own.items() if value != settings[0].get(name)}
    return [name for name in found if name != key]
