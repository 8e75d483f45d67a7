"""The two shapes of settings: nested, as Hydra composes them, and flat, as they are typed."""

from collections.abc import Mapping
from typing import Any

Value = bool | int | float | str | None
Flat = dict[str, Value]  # settings as on the command line: {"data.path": "towns.txt"}
Config = Mapping[str, Any]  # settings as Hydra composes them: nested, and not yet validated


def flatten(nested: Config, prefix: str = "") -> Flat:
    """Turn {"data": {"path": p}} into {"data.path": p}."""
    flat: Flat = {}
    for key, value in nested.items():
        if isinstance(value, dict):
            flat |= flatten(value, f"{prefix}{key}.")
        else:
            flat[prefix + key] = value
    return flat


def nest(flat: Mapping[str, Value]) -> Config:
    """Turn {"data.path": p} into {"data": {"path": p}}."""
    nested: dict[str, Any] = {}
    for key, value in flat.items():
        group, _, name = key.rpartition(".")
        if group:
            nested.setdefault(group, {})[name] = value
        else:
            nested[name] = value
    return nested
