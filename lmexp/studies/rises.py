"""Why a run's validation loss ended above its best."""

from enum import Enum, auto

from lmexp.store import Run, Store


class Cause(Enum):
    """What the training loss did while the validation loss rose."""

    OVERFITTING = auto()  # it went on falling
    UNSTABLE_TRAINING = auto()  # it rose too
    UNKNOWN = auto()  # the run's history does not say


def cause_of_rise(store: Store, run: Run) -> Cause:
    """Compare the final training loss with that at the step of the best validation loss."""
    training_losses = {row["step"]: row.get("train_nll") for row in store.history(run)}
    at_best_step = training_losses.get(run.metrics.best_step)
    at_the_end = run.metrics.train_nll
    if at_best_step is None or at_the_end is None:
        return Cause.UNKNOWN
    return Cause.OVERFITTING if at_the_end < at_best_step else Cause.UNSTABLE_TRAINING


def overfits(store: Store, run: Run) -> bool:
    """Say whether a run that has risen is known to have done so by overfitting."""
    return cause_of_rise(store, run) is Cause.OVERFITTING
