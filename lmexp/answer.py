"""What every answer that lmexp returns has in common."""

from dataclasses import asdict
from typing import Any


class Record:
    """The base of an answer: a dataclass whose field `lines` says it in plain words."""

    def as_dict(self: Any) -> dict[str, object]:
        return asdict(self)

    def _repr_mimebundle_(self: Any, **_: object) -> dict[str, str]:
        """A notebook shows the words instead of the fields."""
        return {"text/plain": "\n".join(self.lines)}
