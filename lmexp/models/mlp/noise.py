"""Dropout's random numbers, as a pure function that every engine and device agrees on."""

from typing import Any

GROUP = 1 << 20  # units are numbered group * GROUP + index
FIRST_LAYER_GROUP = 512  # groups below are the context's positions, by distance from the target


def scramble(key: Any, unit: Any) -> Any:
    """Hash an example's key and a unit's number, as int64 or its tensors, to 32 uniform bits."""
    x = (key + unit * 0x61C88647) & 0xFFFFFFFF
    x = ((x ^ (x >> 16)) * 0x7FEB352D) & 0xFFFFFFFF
    return ((x ^ (x >> 15)) * 0x2C1B3C6D) & 0xFFFFFFFF
