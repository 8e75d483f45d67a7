"""What only the answers on a user's own script have to say."""

from lmexp.stats import Band
from lmexp.store import Run, Store, snapshots
from lmexp.wording import some_of

SCORE_STYLE = ".5g"  # for a metric of any scale


def scope(run: Run, band: Band, one_seed: bool = False) -> str:
    """Say what the intervals leave out, and what ε and the rates were. It is empty for a model."""
    if not run.script:
        return ""
    direction = "higher" if band.metric.higher_is_better else "lower"
    sentences = [
        f"A {direction} {band.metric.name} is better, and ε is {band.eps:g}.",
        "The intervals count seeds only, and not the luck of the evaluation data.",
    ]
    if one_seed:
        sentences.append("With one seed, any of these differences may be chance.")
    if band.metric.rounding > band.eps / 4:
        rounding = f"{band.metric.rounding:g}"
        sentences.append(f"They allow for its rounding to {rounding}, so print more digits.")
    if "lr" not in run.settings:
        sentences.append("The command has no {lr}, so the rates were the script's own.")
    return " ".join(sentences)


def changed_data(store: Store, then: Run, now: Run) -> list[str]:
    """Return a line if the champion that was crowned `then` has had to run on other data."""
    if not then.script or then.data == now.data:
        return []
    paths = snapshots.of_run(store, then).changed_data(snapshots.of_run(store, now))
    return [
        f"The data has changed since the champion was crowned ({some_of(paths)}), so the "
        "champion has run again on it."
    ]
