"""What lmexp's figures are called in wandb, and where on a server each run is."""

import re
from typing import Literal, NamedTuple

from lmexp.store.folder import Store
from lmexp.store.records import Json, Tracking, encode, places_from

PROJECT = "lmexp"
MODES = {"dryrun": "offline", "run": "online", "shared": "online"}  # wandb's other names for them
_RENAMED = {"train_nll": "train/nll", "val_nll": "val/nll", "batch_loss": "train/batch_loss"}
_RENAMED |= {column: f"finder/{column}" for column in ("loss", "loss_low", "loss_high")}
DIAGNOSTICS = ("saturated", "dead", "grad_norm", "update_ratio")
SERIES = "series"  # a config key that is the same for a configuration's seeds


def series(tracking: Tracking) -> str:
    return re.sub(r" seed=\d+", "", f"{tracking.group} {tracking.name}")


def metric(column: str) -> str:
    """A history column's name in wandb: `dead_2` is `layer2/dead`."""
    name, _, layer = column.rpartition("_")
    if name in DIAGNOSTICS and layer.isdigit():
        return f"layer{layer}/{name}"
    return _RENAMED.get(column, re.sub("^update_ratio_", "update_ratio/", column))


def logged(row: Json) -> Json:
    return {metric(k): value for k, value in row.items() if k != "step" and value is not None}


def first(row: Json) -> Json:
    """The losses again, under names that come first: `wandb leet` orders its panels by name."""
    names = {"val_nll": "NLL/val", "train_nll": "NLL/train", "batch_loss": "NLL/batch"}
    return {name: row[column] for column, name in names.items() if row.get(column) is not None}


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
