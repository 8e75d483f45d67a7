"""How a search asks for runs."""

from collections.abc import Generator
from dataclasses import dataclass, field

from lmexp.settings.values import Flat
from lmexp.store import Run, Stage


@dataclass
class Batch:
    """The runs that a search wants next, and why.

    Each run is given by the settings in which it differs from the user's command.
    """

    why: str
    wanted: list[Flat]
    stage: Stage = "grid"
    wanted_of_champion: list[Flat] = field(default_factory=list)  # in a challenge


# A search yields batches, and each is answered with its runs, in order.
Search = Generator[Batch, list[Run], None]
