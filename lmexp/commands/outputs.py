"""The user's files that a script has turned out to write, which no later run is offered.

lmexp sees only that a file changed during a run, and the user may have changed it. So the file is
a suspect until the next run, which goes without it, has written it too.
"""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from lmexp.errors import LmexpError
from lmexp.package import digest
from lmexp.store import Store
from lmexp.store.formats import encode
from lmexp.wording import some_of


class StartAgain(LmexpError):
    """The files that runs are offered have changed, and with them the id of every job."""


@dataclass
class Outputs:
    store: Store
    file_name: str
    confirmed: set[str]
    suspects: set[str]

    @classmethod
    def of(cls, store: Store, project_root: Path) -> "Outputs":
        file_name = f"snapshots/outputs-{digest(str(project_root))}.json"
        stored = store.read(file_name) or {"confirmed": [], "suspects": []}
        return cls(store, file_name, set(stored["confirmed"]), set(stored["suspects"]))

    def __contains__(self, path: str) -> bool:
        return path in self.confirmed or path in self.suspects

    def suspect(self, paths: Collection[str]) -> StartAgain:
        self.suspects.update(paths)
        self._save()
        return StartAgain(
            f"{some_of(sorted(paths))} changed during a run, so that run does not count. If the "
            "script writes there, no run may start from what another has left."
        )

    def check_suspects(self, written: Collection[str]) -> None:
        """Hear what a run wrote when it was not offered the suspects."""
        cleared = self.suspects.difference(written)
        self.confirmed |= self.suspects.intersection(written)
        self.suspects = set()
        self._save()
        if cleared:
            raise LmexpError(
                f"{some_of(sorted(cleared))} changed during a run, but the next run did not write "
                "there. If the change was yours, run the command again. If the script reads it "
                "and then overwrites it, have it write to {out}."
            )

    def _save(self) -> None:
        content = {"confirmed": sorted(self.confirmed), "suspects": sorted(self.suspects)}
        self.store.write(self.file_name, encode(content))
