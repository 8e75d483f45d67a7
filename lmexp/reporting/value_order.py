"""The order in which a legend or a table lists the values of settings."""

from collections import defaultdict
from collections.abc import Iterable

from lmexp.settings.values import Flat, Value


class ValueOrder:
    """Numbers ascend. Other values follow them, in the order in which they were first given."""

    def __init__(self, configurations: Iterable[Flat]) -> None:
        given: dict[str, dict[Value, None]] = defaultdict(dict)
        for values in configurations:
            for key, value in values.items():
                given[key].setdefault(value)
        self._places: dict[str, dict[Value, int]] = {}
        for key, seen in given.items():
            numbers = sorted(value for value in seen if isinstance(value, int | float))
            others = [value for value in seen if not isinstance(value, int | float)]
            self._places[key] = {value: place for place, value in enumerate([*numbers, *others])}

    def count(self, key: str) -> int:
        return len(self._places[key])

    def places(self, values: Flat) -> list[int]:
        """Return the place of each value among those of its key, which is a key for `sorted`."""
        return [self._places[key][value] for key, value in values.items()]
