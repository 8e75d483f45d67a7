"""A script that logs to wandb itself: its run joins the sweep's group, and may give its score."""

import netrc
import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlparse

from lmexp.commands.readings import NoScore, Reading, Readings
from lmexp.settings.values import flatten
from lmexp.store import Tracking
from lmexp.tracking import folder as wandb_folder
from lmexp.tracking import modes, names
from lmexp.tracking.modes import Mode

DEFAULT_SERVER = "https://api.wandb.ai"
_NOT_FINITE = ("NaN", "Infinity", "-Infinity")  # as wandb writes them in JSON


@dataclass(frozen=True)
class ScriptWandb:
    """The executor's OwnWandb."""

    mode: str  # as wandb.mode has it

    def variables(self, tracking: Tracking, folder: Path) -> dict[str, str]:
        """A disabled wandb would keep no summary, so a script is at least offline."""
        variables = {
            "WANDB_DIR": str(folder),
            "WANDB_RUN_GROUP": tracking.group,
            "WANDB_NAME": f"script of {tracking.name}",
            "WANDB_JOB_TYPE": "script",
            "WANDB_PROJECT": tracking.project or names.DEFAULT_PROJECT,
        }
        if tracking.entity:
            variables["WANDB_ENTITY"] = tracking.entity
        mode = modes.resolve(self.mode)
        if mode is not Mode.AUTO or not _may_be_logged_in():
            variables["WANDB_MODE"] = Mode.ONLINE if mode is Mode.ONLINE else Mode.OFFLINE
        return variables

    def readings(self, folder: Path, metric: str) -> Readings:
        logs = list(wandb_folder.logs_under(folder))
        having_it = []
        everything: dict[str, float] = {}
        for log in logs:
            numbers = _numbers_in(wandb_folder.summary_in(log))
            everything |= numbers
            if Readings.of(numbers).name_for(metric):
                having_it.append(log)
        if len(having_it) > 1:
            raise NoScore(
                f"The script logs {metric} in {len(having_it)} runs of wandb. Have it print the "
                f"one that counts, as in `{metric}: 1.23`."
            )
        readings = Readings.of(everything)
        name = readings.name_for(metric)
        if name and having_it:
            points = wandb_folder.points_in(having_it[0], name)
            earlier = [Reading(points[step]) for step in sorted(points)[:-1]]
            readings.by_name[name][:0] = earlier
        return readings


def _numbers_in(summary: Mapping[str, object]) -> dict[str, float]:
    numbers = {}
    for name, value in flatten(summary).items():
        is_a_number = isinstance(value, int | float) and not isinstance(value, bool)
        if not name.startswith("_") and (is_a_number or value in _NOT_FINITE):
            numbers[name] = float(str(value))
    return numbers


def _may_be_logged_in() -> bool:
    """Without a login, a script's wandb.init would fail. Asking wandb would cost a second."""
    if os.getenv("WANDB_API_KEY") or os.getenv("WANDB_IDENTITY_TOKEN_FILE"):
        return True
    host = urlparse(os.getenv("WANDB_BASE_URL") or DEFAULT_SERVER).netloc
    with suppress(OSError, netrc.NetrcParseError):
        return host in netrc.netrc(os.getenv("NETRC")).hosts
    return False
