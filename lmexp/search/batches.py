"""How a search talks to whoever runs things."""

from collections.abc import Generator
from dataclasses import dataclass

from lmexp.settings.fields import Flat
from lmexp.store.records import Run, Stage


@dataclass
class Batch:
    why: str
    wanted: list[Flat]  # each run's settings, beside those that the command holds fixed
    stage: Stage = "grid"


# Each batch is answered with its runs, in order.
Search = Generator[Batch, list[Run], None]
