"""Which of the store's runs have reached a wandb server."""

from lmexp.store.folder import Store
from lmexp.store.formats import encode


def note(store: Store, key: str, delivered: bool) -> None:
    store.write(f"online/{key}.json", encode({"delivered": delivered}))


def started(store: Store, key: str) -> bool:
    return store.read(f"online/{key}.json") is not None


def delivered(store: Store, key: str) -> bool:
    return bool((store.read(f"online/{key}.json") or {}).get("delivered"))
