"""The runs that train nothing, and hold a verdict on other runs."""

import uuid

from lmexp.package import digest
from lmexp.settings.values import Flat
from lmexp.store import Challenge, Run, Store, Sweep, Tracking
from lmexp.tracking.ledger import Destination
from lmexp.tracking.logged import ANALYSIS_PREFIX
from lmexp.tracking.messages import LogAnalysis
from lmexp.wording import label


def analysis_tracking(group: str, runs: list[Run], key: str = "") -> Tracking:
    """Name an analysis, which goes where its runs went. With no `key` its id is a new one."""
    place = runs[-1].tracking
    return tracking_at(Destination(place.project, place.entity), group, key)


def tracking_at(destination: Destination, group: str, key: str = "") -> Tracking:
    return Tracking(
        id=f"{ANALYSIS_PREFIX}{key or uuid.uuid4().hex[:12]}",
        name=f"analysis of {group}",
        group=group,
        project=destination.project,
        entity=destination.entity,
        weights=False,
    )


def of_challenge(
    store: Store,
    series_name: str,
    sweep: Sweep | None,
    challenge: Challenge,
    destination: Destination,
) -> LogAnalysis | None:
    """Return the order that logs a challenge's outcome, unless its runs have been removed.

    The same verdict always has the same id, so that `lmexp sync` knows whether it has arrived.
    """
    verdict: Flat = {
        "outcome": challenge.outcome,
        "gain": challenge.gain,
        "gain_low": challenge.gain_low,
        "gain_high": challenge.gain_high,
    }
    summary = verdict | {
        "series": series_name,
        "verdict": challenge.lines[0] if challenge.lines else None,
        "note": challenge.note,
        "date": challenge.date,
        "seconds": challenge.seconds,
        "runs_trained": challenge.runs_trained,
    }
    failed = challenge.outcome == "failed"
    if not challenge.sweep:  # It trained nothing, so it goes where its champion's run went.
        key = digest(f"{series_name} {challenge.date} {challenge.seconds}")
        champion = store.intact(challenge.champion) if challenge.champion else None
        tracking = tracking_at(destination, series_name, key)
        if champion:
            tracking = analysis_tracking(series_name, [champion], key)
        return LogAnalysis(tracking, [], summary, destination, failed=failed)

    runs = [run for run in map(store.intact, sweep.runs if sweep else []) if run]
    if not runs:
        return None
    key = digest(f"{challenge.sweep} {runs[0].tracking.id} {label(verdict)}")
    tracking = analysis_tracking(challenge.sweep, runs, key)
    return LogAnalysis(tracking, [run.row() for run in runs], summary, destination, failed=failed)
