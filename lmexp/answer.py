"""What every answer that lmexp returns has in common."""

from dataclasses import asdict
from typing import Any


class Record:
    """An answer, as a dataclass with `lines` in plain words."""

    def as_dict(self: Any) -> dict[str, object]:
        return asdict(self)

    def _repr_mimebundle_(self: Any, **_: object) -> dict[str, str]:
        return {"text/plain": "\n".join(self.lines)}
