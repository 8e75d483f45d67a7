"""A series' history, to which each challenge is added once its outcome is known."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from datetime import datetime
from difflib import get_close_matches

from lmexp.package import digest
from lmexp.settings.options import Options
from lmexp.stats.rate_curve import FIRST_DECIDING_SEED
from lmexp.store import Challenge, Series, Store
from lmexp.store.records import Ground
from lmexp.terminal import say
from lmexp.wording import listed
from lmexp.workflows.cost_limit import with_limit

DEFAULT_SERIES = "challenge"
MOST_NAMED = 8


def series_of(store: Store, options: Options) -> Series:
    """Return the series that the options name, which is empty if it is new."""
    name = options.name or DEFAULT_SERIES
    known = (series for series in store.all_series() if series.name == name)
    return next(known, Series(name, []))


@contextmanager
def turn(store: Store, options: Options) -> Iterator[Series]:
    """Lock the series that the options name, and yield it. It may be new.

    The challenges of a series take turns, so that each meets the champion that the last left.
    """
    with store.locked(f"series-{digest(options.name or DEFAULT_SERIES)}", wait=True):
        yield series_of(store, options)


@contextmanager
def open_series(store: Store, options: Options) -> Iterator[Series]:
    """Wait for a new challenge's turn, and give it its series."""
    with turn(store, options) as series:
        names = [known.name for known in store.all_series()]
        if names and series.name not in names:
            say(_new_series_line(series.name, names))
        yield with_limit(store, series, options.max_cost)


def _new_series_line(name: str, others: list[str]) -> str:
    """Name the latest series, and any that this name may be a slip for."""
    closest = get_close_matches(name, others, n=1)
    named = dict.fromkeys([*closest, *reversed(others)])
    quoted = [f"'{other}'" for other in named][:MOST_NAMED]
    return (
        f"This starts a new series, '{name}'. The store also has {listed(quoted)}: "
        "name=NAME goes on with one."
    )


def stamp(record: Challenge, options: Options, began: float) -> None:
    """Give the record the user's note and the times. `began` is by time.monotonic()."""
    record.note = options.note or None
    record.date = datetime.now().astimezone().isoformat(timespec="seconds")
    record.seconds = time.monotonic() - began


def untrained_failure(series: Series, ground: Ground, reason: str) -> Challenge:
    """Return the record of a challenger that was refused before anything trained."""
    return Challenge(
        outcome="failed",
        ground=ground,
        run="",
        champion=series.champion.run if series.champion else None,
        sweep="",
        held=False,
        fresh=FIRST_DECIDING_SEED,
        runs_trained=0,
        lines=f"Failed: {reason}".splitlines(),
    )


def add(store: Store, series: Series, record: Challenge) -> Series:
    """Save the series with this challenge at its end, and return that.

    The same challenger may have been here before, as when its budget ran out. The record then
    takes the place of that one, with the runs and the time of both.
    """
    kept = []
    for earlier in series.challenges:
        if not record.sweep or earlier.sweep != record.sweep or earlier.crowned:
            kept.append(earlier)
            continue
        record.note = record.note or earlier.note
        record.backup = earlier.backup
        record.seconds = (record.seconds or 0) + (earlier.seconds or 0)
        record.runs_trained = (record.runs_trained or 0) + (earlier.runs_trained or 0)
    longer = replace(series, challenges=[*kept, record])
    store.save_series(longer)
    return longer
