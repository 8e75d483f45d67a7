"""Where on a wandb server each of the store's runs is."""

from typing import Literal, NamedTuple

from lmexp.store.folder import Store
from lmexp.store.formats import encode, places_from
from lmexp.store.records import Tracking

State = Literal["started", "delivered", "deleted"]


class Place(NamedTuple):
    host: str
    entity: str
    project: str


def _name(key: str) -> str:
    return f"online/{key}.json"


def knows(store: Store, key: str) -> bool:
    return store.read(_name(key)) is not None


def states(store: Store, own: Tracking, usual: Place) -> dict[Place, State]:
    """The latest last. `own` is the run's stored tracking, and `usual` where runs go by default."""
    assumed = Place(usual.host, own.entity or usual.entity, own.project or usual.project)
    rows = places_from(store.read(_name(own.id)), assumed)
    return {Place(*place): state for *place, state in rows}


def note(store: Store, own: Tracking, usual: Place, place: Place, state: State) -> None:
    earlier = [[*other, s] for other, s in states(store, own, usual).items() if other != place]
    store.write(_name(own.id), encode({"places": [*earlier, [*place, state]]}))
