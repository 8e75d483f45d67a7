"""A series of challenges as a table, and how far it has come."""

from datetime import datetime

from lmexp.reporting import bars, command_lines
from lmexp.reporting.amounts import with_bounds
from lmexp.reporting.catalogue import Listing
from lmexp.reporting.scripts import SCORE_STYLE
from lmexp.reporting.verdict import changes
from lmexp.stats import Band
from lmexp.store import Challenge, Series, Store
from lmexp.studies.comparison import champions_runs, since_the_first
from lmexp.studies.differences import changed_data
from lmexp.studies.script_scores import metric_of
from lmexp.wording import counted, duration, number

TABLE_NOTE = f"low and high are the ends of the gain's {bars.CHALLENGE_INTERVAL}."


def table(series: Series) -> Listing:
    """List the challenges of a series, the oldest first."""
    score = series.script.metric if series.script else "val NLL"
    style = SCORE_STYLE if series.script else ".3f"
    header = ["", "ended", "outcome", "run", score, "gain", "low", "high", "runs", "seconds"]
    rows = []
    for place, challenge in enumerate(series.challenges, 1):
        restorable = challenge.run or challenge.backup or "-"
        row = [str(place), _ended(challenge), challenge.outcome, restorable]
        figures = [challenge.val_nll, challenge.gain, challenge.gain_low, challenge.gain_high]
        row += [number(figure, style) for figure in figures]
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
    if series.script:
        return f"{opening} {_progress_of_script(store, series)}"
    champions = f"first:{series.name}", f"champion:{series.name}"
    check = command_lines.reading(store, "compare", *champions, "--split", "test")
    return (
        f"{opening} Its champion gains {since_the_first(store, series)} over the first, "
        f"with a {bars.GAIN_INTERVAL}. "
        f"It was chosen on the validation words. Before you report that gain, run `{check}`."
    )


def _progress_of_script(store: Store, series: Series) -> str:
    first, last = champions_runs(store, series)
    if changed_data(store, first[0], last[0]):
        return "The data has changed since its first champion, so the two do not compare."
    metric = metric_of(series.script, last)
    band = Band(metric.default_eps([run.score for run in last]), metric)
    return (
        f"Its champion gains {with_bounds(since_the_first(store, series), band)} over the first. "
        "It was chosen on the script's evaluation data, so check it on other data too."
    )
