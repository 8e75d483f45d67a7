"""The trials of a W&B sweep are separate commands, which share one record in the store."""

import math
from collections.abc import Sequence
from dataclasses import replace

from lmexp.settings.values import Flat, Value
from lmexp.store import Store, Sweep
from lmexp.wording import by_key, quoted_value
from lmexp.workflows.record import Request, values_of


def save_shared(store: Store, wandb_sweep: str, own: Sweep, requests: Sequence[Request]) -> Sweep:
    """Add this trial's runs to the record, to which other agents may be adding too."""
    name = f"wandb-{wandb_sweep}"
    with store.locked(name, wait=True):
        runs = next((sweep.runs for sweep in store.sweeps() if sweep.id == name), {})
        for job, _ in requests:
            values = values_of(job)
            runs[job.id] = {key: values[key] for key in job.overrides if key in values}
        varied = _varied_values(list(runs.values()))
        is_a_grid = math.prod(len(values) for values in varied.values()) == len(runs)
        shared = replace(
            own,
            id=name,
            name=name,
            command=_grid_command(own.command, varied) if is_a_grid else own.command,
            keys=list(varied),
            runs=runs,
            stages={"grid": list(runs)},
        )
        store.save_sweep(shared)
    return shared


def _varied_values(runs: list[Flat]) -> dict[str, list[Value]]:
    """Return the distinct values of each key that has several."""
    distinct: dict[str, list[Value]] = {}
    for run in runs:
        for key, value in run.items():
            values = distinct.setdefault(key, [])
            if value not in values:
                values.append(value)
    return {key: values for key, values in distinct.items() if len(values) > 1}


def _grid_command(trial_command: list[str], varied: dict[str, list[Value]]) -> list[str]:
    """Return the -m command that repeats all the trials."""
    overrides = by_key([word for word in trial_command if word != "-m"])
    for key, values in varied.items():
        overrides[key] = f"{key}={','.join(map(quoted_value, values))}"
    return ["-m", *overrides.values()]
