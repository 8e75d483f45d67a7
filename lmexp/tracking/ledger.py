"""The store's record of where in wandb each run has been sent, and whether it arrived."""

from dataclasses import dataclass
from enum import StrEnum, auto
from typing import NamedTuple

from lmexp.store import Store, Tracking
from lmexp.store.formats import encode
from lmexp.store.upgrades import places_from


class State(StrEnum):
    STARTED = auto()
    DELIVERED = auto()
    DELETED = auto()  # on the server, which never accepts its id again


class Destination(NamedTuple):
    """Where the user asks for runs to go. None leaves that part to the defaults."""

    project: str | None = None
    entity: str | None = None


class Place(NamedTuple):
    host: str
    entity: str
    project: str

    def redirected(self, to: Destination | Tracking) -> "Place":
        """Return this place, with the entity and project that `to` names in place of its own."""
        return Place(self.host, to.entity or self.entity, to.project or self.project)


def _file(tracking: Tracking) -> str:
    return f"online/{tracking.id}.json"


def has_been_online(store: Store, tracking: Tracking) -> bool:
    return store.read(_file(tracking)) is not None


@dataclass
class Ledger:
    store: Store
    default_place: Place

    def states(self, tracking: Tracking) -> dict[Place, State]:
        """Return the run's state in each place that it was sent to, with the latest last."""
        assumed = self.default_place.redirected(tracking)  # for a file too old to name its place
        states = {}
        for host, entity, project, state in places_from(self.store.read(_file(tracking)), assumed):
            states[Place(host, entity, project)] = State(state)
        return states

    def note(self, tracking: Tracking, place: Place, state: State) -> None:
        states = self.states(tracking)
        states.pop(place, None)  # so that it goes last
        states[place] = state
        rows = [[*where, state_there] for where, state_there in states.items()]
        # This is too frequent to sync to disk, and losing it only has a run sent again.
        self.store.write(_file(tracking), encode({"places": rows}), lasting=False)
