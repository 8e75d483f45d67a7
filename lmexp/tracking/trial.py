"""The one run that a W&B agent waits for from a command, however many runs the command trains.

A lone run is logged as the trial itself. Several are logged as ordinary runs, and the trial gets
their score, as in wandb's own example of cross-validation in a sweep.
"""

import os
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from lmexp.package import digest
from lmexp.store import Run, Store
from lmexp.store.formats import encode
from lmexp.wording import label


class NoScore(Exception):
    """A trial's runs come to no single score. The message says why."""


def agents_sweep() -> str | None:
    """Return the id of the W&B sweep whose agent started this process."""
    return os.environ.get("WANDB_SWEEP_ID") or None


def agent_is_waiting() -> bool:
    """Say whether the agent of a W&B sweep, or of W&B Launch, started this process."""
    return bool(agents_sweep()) or os.environ.get("WANDB_LAUNCH", "").lower() in ("true", "1")


@dataclass(frozen=True)
class Trial:
    run_ids: list[str]  # of the runs that the command starts with
    is_search: bool = False  # which goes on to choose more

    @property
    def lone_run_id(self) -> str | None:
        """The run that is logged as the trial itself, if the command plans no other."""
        if len(self.run_ids) == 1 and not self.is_search:
            return self.run_ids[0]
        return None

    def claim(self, store: Store) -> bool:
        """Take the agent's run, unless an earlier command has filled it with other runs."""
        wandb_id = os.environ.get("WANDB_RUN_ID")
        if not wandb_id:  # wandb then makes a new run each time.
            return True
        name = "trial-" + digest(f"{agents_sweep()}/{wandb_id}")
        with store.locked(name, wait=True):
            if earlier := store.read(f"online/{name}.json"):
                return earlier["runs"] == self.run_ids
            store.write(f"online/{name}.json", encode({"runs": self.run_ids}), lasting=False)
        return True

    def score(self, runs: Sequence[Run]) -> float:
        """Return the validation loss of the best configuration, as the mean over its seeds."""
        if self.is_search:
            raise NoScore("a search chooses its own runs. Search with either the agent or lmexp")
        with_results = {run.id for run in runs if run.status != "failed"}
        if not with_results.issuperset(self.run_ids):
            raise NoScore("some of its runs have no result")
        if len({run.scored_on for run in runs}) > 1:
            raise NoScore("its runs are scored on different words. Give a trial one list and split")

        means = []
        for seeds in _by_configuration(runs):
            if all(run.trained for run in seeds):  # A mean without a diverged seed would flatter.
                means.append(fmean(run.loss for run in seeds))
        if not means:
            raise NoScore("no configuration has a validation loss on every seed")
        script = runs[0].script
        return -min(means) if script and script.maximize else min(means)


def _by_configuration(runs: Sequence[Run]) -> list[list[Run]]:
    groups: dict[str, list[Run]] = defaultdict(list)
    for run in runs:
        settings = {key: value for key, value in run.settings.items() if key != "seed"}
        groups[label(settings)].append(run)
    return list(groups.values())
