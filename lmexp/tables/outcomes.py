"""How each run ended: with a score, in failure, or not yet."""

import math
import re
from collections.abc import Iterable
from enum import Enum, auto
from functools import cache
from typing import NamedTuple

from lmexp.direction import ERROR_RATES, word_set, words_of
from lmexp.errors import LmexpError
from lmexp.settings.values import Value
from lmexp.tables.cells import is_number

# Scripts write these for the score of a run that has none.
BELOW_ZERO = (-1, -99, -999, -9999, -99999)
PLACEHOLDERS = (0, *BELOW_ZERO)
_MEANT_AS_NUMBER = re.compile(r"[^\w#]*\d|(tensor|array|np\.float\d*)\(-?\d")


class State(Enum):
    """What a row's `state` or `status` says."""

    FINISHED = auto()
    FAILED = auto()
    RUNNING = auto()
    REVIEWED = auto()  # someone kept or discarded it, which does not say that it ran to its end
    UNSAID = auto()
    UNKNOWN = auto()


# The words of wandb, MLflow, Optuna, Ray Tune and Slurm. A pruned trial was stopped for doing
# badly, so its survivors flatter a configuration as those of a crash do.
_STATE_WORDS = {
    State.FAILED: word_set(
        "fail failed failure crash crashed killed error errored pruned preempted cancelled "
        "canceled aborted timeout oom diverged"
    ),
    State.RUNNING: word_set("running pending waiting queued scheduled paused preempting"),
    State.FINISHED: word_set("finished complete completed terminated success succeeded done ok"),
    State.REVIEWED: word_set("keep kept discard discarded"),
}


@cache
def state_of(cell: Value) -> State:
    if cell is None:
        return State.UNSAID
    words = words_of(str(cell))
    if "not" not in words:
        for state, known_words in _STATE_WORDS.items():
            if known_words.intersection(words):
                return state
    return State.UNKNOWN


def gravest(cells: Iterable[Value]) -> Value:
    """Of what a row's columns of states say, return a failure, or else that it still runs."""
    by_state = {state_of(cell): cell for cell in cells}
    for state in (State.FAILED, State.RUNNING, State.FINISHED):
        if state in by_state:
            return by_state[state]
    return next(iter(by_state.values()), None)


class Outcome(NamedTuple):
    """A run's score, or why it has none."""

    score: float | None
    reason: str = ""
    failed: bool = False
    had_a_number: bool = False  # whether --unfinished would give it a score


def outcomes_of(
    metric: str, cells: list[Value], states: list[Value], higher_is_better: bool, unfinished: bool
) -> list[Outcome]:
    """With `unfinished`, a run that failed or still runs counts by its last score."""
    _check_spelling(metric, cells)
    placeholders = _placeholders(metric, cells, higher_is_better)
    outcomes = []
    for cell, state_cell in zip(cells, states, strict=True):
        state = state_of(state_cell)
        if not is_number(cell) or not math.isfinite(cell):
            outcome = Outcome(None, f"with no number for {metric}", failed=True)
        elif cell in placeholders[state]:
            outcome = Outcome(None, f"at exactly {cell}, as a crash leaves it", failed=True)
        else:
            outcome = Outcome(float(cell))

        has_score = outcome.score is not None
        if state in (State.FAILED, State.RUNNING) and not (unfinished and has_score):
            reason = str(state_cell).lower()
            outcome = Outcome(None, reason, failed=state is State.FAILED, had_a_number=has_score)
        outcomes.append(outcome)
    return outcomes


def _placeholders(
    metric: str, cells: list[Value], higher_is_better: bool
) -> dict[State, tuple[int, ...]]:
    """Return the numbers that stand for no score, in a row of each state."""
    scores = [cell for cell in cells if is_number(cell) and math.isfinite(cell)]
    others = [score for score in scores if score not in PLACEHOLDERS]
    are_counts = all(isinstance(score, int) for score in others)
    usual: tuple[int, ...] = PLACEHOLDERS
    if are_counts:
        usual = ()
    elif max(others) < 0 and higher_is_better:
        usual = (0,)  # it would win among negated losses
    elif min(others) < 0:
        usual = ()
    elif higher_is_better:
        usual = BELOW_ZERO  # an accuracy of 0 can be real, and never wins

    by_state = dict.fromkeys(State, usual)
    by_state[State.FAILED] = PLACEHOLDERS
    by_state[State.RUNNING] = PLACEHOLDERS
    if usual == PLACEHOLDERS and ERROR_RATES.intersection(words_of(metric)):
        by_state[State.FINISHED] = BELOW_ZERO
    return by_state


def _check_spelling(metric: str, cells: list[Value]) -> None:
    """A word such as N/A is a run with no score, but 85% is a score that would be lost."""
    for cell in cells:
        if isinstance(cell, str) and _MEANT_AS_NUMBER.match(cell):
            raise LmexpError(
                f"{metric} has the cell '{cell}', which is not a plain number. Write each score "
                "like 0.85, with no unit, and leave the cell empty for a run that has none."
            )
