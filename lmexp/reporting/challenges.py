"""A series of challenges as a table, and how far it has come."""

from datetime import datetime

from lmexp.reporting import command_lines
from lmexp.reporting.catalogue import Listing
from lmexp.reporting.verdict import changes
from lmexp.store import Challenge, Series, Store
from lmexp.studies.comparison import since_the_first
from lmexp.wording import counted, duration, number


def table(series: Series) -> Listing:
    """List the challenges of a series, the oldest first."""
    header = ["", "ended", "outcome", "run", "val NLL", "gain", "low", "high", "runs", "seconds"]
    rows = []
    for place, challenge in enumerate(series.challenges, 1):
        restorable = challenge.run or challenge.backup or "-"
        row = [str(place), _ended(challenge), challenge.outcome, restorable]
        figures = [challenge.val_nll, challenge.gain, challenge.gain_low, challenge.gain_high]
        row += [number(figure) for figure in figures]
        row += [number(challenge.runs_trained, "d"), number(challenge.seconds, ",.0f")]
        rows.append([*row, _one_line(challenge.note or ""), _details(challenge)])
    return Listing([*header, "note", "what differs, or why it failed"], rows)


def _ended(challenge: Challenge) -> str:
    if challenge.date is None:
        return "-"
    return datetime.fromisoformat(challenge.date).astimezone().strftime("%Y-%m-%d %H:%M")


def _one_line(text: str) -> str:
    return " ".join(text.split())


def _details(challenge: Challenge) -> str:
    if challenge.outcome == "failed" and challenge.lines:
        return challenge.lines[0].removeprefix("Failed: ")
    return changes(challenge)


def effort(series: Series) -> str:
    """Count the series' challenges, and their runs and time if all of those are known."""
    text = counted(len(series.challenges), "challenge")
    runs = 0
    seconds = 0.0
    for challenge in series.challenges:
        if challenge.runs_trained is None or challenge.seconds is None:
            return text
        runs += challenge.runs_trained
        seconds += challenge.seconds
    return f"{text}, {counted(runs, 'run')} in {duration(seconds)}"


def progress(store: Store, series: Series) -> str:
    """Say what the series has taken, and how far the champion has come since the first."""
    limit = f", under max_cost={series.max_cost:g}" if series.max_cost else ""
    opening = f"The series '{series.name}' has had {effort(series)}{limit}."
    if not series.crownings:
        return f"{opening} It has no champion."
    if len(series.crownings) == 1:
        return f"{opening} It has its first champion."
    champions = f"first:{series.name}", f"champion:{series.name}"
    check = command_lines.reading(store, "compare", *champions, "--split", "test")
    return (
        f"{opening} Its champion gains {since_the_first(store, series)} over the first. "
        f"The validation words chose it, so for a paper check that with `{check}`."
    )
