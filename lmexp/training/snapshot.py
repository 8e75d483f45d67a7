"""A description of everything that a run's code can reach, for telling whether any has changed.

A stack plays its first step again and again, which freezes whatever a model keeps in Python. A
checkpoint holds only tensors and the optimizer's state, which loses the same things. Both are
right if two snapshots are equal: before and after the step, or before saving and after loading.
engines/reach.py takes the snapshots.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class Snapshot:
    values: dict[str, str]  # a short description of each thing, by the path that leads to it
    unexamined: str | None = None  # the first thing that lmexp cannot see into, if there is one
    draws_random: bool = False  # whether the code can draw from Python's or NumPy's generator

    def doubt(self, other: "Snapshot") -> str | None:
        """Say why the two may not be in the same state, or return None if they are."""
        unexamined = self.unexamined or other.unexamined
        if unexamined:
            return f"lmexp cannot examine {unexamined}"
        for path in self.values | other.values:
            if self.values.get(path) != other.values.get(path):
                return f"{path} varies"
        return None
