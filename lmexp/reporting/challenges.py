"""A series of challenges as a table, and how far it has come."""

from lmexp.reporting import command_lines
from lmexp.reporting.catalogue import Listing
from lmexp.reporting.verdict import changes
from lmexp.store import Series, Store
from lmexp.studies.comparison import since_the_first
from lmexp.wording import number


def table(series: Series) -> Listing:
    """List the challenges of a series, the oldest first."""
    header = ["", "outcome", "run", "val NLL", "gain", "low", "high", "what differs"]
    rows = []
    for place, challenge in enumerate(series.challenges, 1):
        figures = [challenge.val_nll, challenge.gain, challenge.gain_low, challenge.gain_high]
        cells = [number(figure) for figure in figures]
        rows.append([str(place), challenge.outcome, challenge.run, *cells, changes(challenge)])
    return Listing(header, rows)


def progress(store: Store, series: Series) -> str:
    """Say how far the champion has come since the first."""
    champions = [challenge.run for challenge in series.challenges if challenge.crowned]
    if not champions:
        return f"The series '{series.name}' has no champion."
    if len(champions) == 1:
        return f"The series '{series.name}' has its first champion."
    check = command_lines.reading(store, "compare", champions[0], champions[-1], "--split", "test")
    return (
        f"The champion of '{series.name}' gains {since_the_first(store, series)} over the first. "
        f"The validation words chose it, so for a paper check that with `{check}`."
    )
