"""revert=true: put the champion's files back once an edit has lost."""

from dataclasses import dataclass
from typing import Self

from lmexp.commands import restoring
from lmexp.errors import LmexpError
from lmexp.reporting import command_lines
from lmexp.reporting.restoration import restoration_lines
from lmexp.settings.options import Options
from lmexp.store import Challenge, Run, Series, Store
from lmexp.store.backups import Files
from lmexp.store.records import Ground
from lmexp.store.restoring import content_at
from lmexp.wording import listed
from lmexp.workflows import history

NOT_LOST = (Ground.BUDGET_SPENT, Ground.UNCHANGED, Ground.CHAMPION_FAILS)


@dataclass(frozen=True)
class Reverter:
    """It is made before the challenger's files are read, to know them from any later edit."""

    store: Store
    options: Options
    as_challenged: dict[str, bytes | None]  # what was at the place of each of the champion's files

    @classmethod
    def before_challenge(cls, store: Store, options: Options) -> Self:
        series = history.series_of(store, options)
        contents = {}
        if series.champion:
            champion = store.find(series.champion.run)
            for location in restoring.files_of(store, champion, options.trust_source):
                contents[location] = content_at(location)
        return cls(store, options, contents)

    def after(self, record: Challenge) -> list[str]:
        """Revert if the verdict calls for it, and return the lines that this adds to the record."""
        if record.crowned or record.ground in NOT_LOST:
            return []
        with history.turn(self.store, self.options) as series:
            # Another challenge may have come between, so the record is found again.
            copies = [challenge for challenge in series.challenges if challenge == record]
            try:
                lines = self._revert(series, record)
            except LmexpError as error:
                lines = [f"Not reverted. {error}"]
            record.lines += lines
            for copy in copies:
                copy.lines = record.lines
                copy.backup = record.backup
            self.store.save_series(series)
        return lines

    def _revert(self, series: Series, record: Challenge) -> list[str]:
        if not series.champion:
            return []
        champion = self.store.find(series.champion.run)
        files = restoring.files_of(self.store, champion, self.options.trust_source)
        edited = [location for location in files if self._has_changed(location)]
        command = command_lines.reading(self.store, "restore", champion.id)
        if edited:
            raise LmexpError(
                f"{listed(edited)} changed while the challenge ran, and that edit has had no "
                f"verdict. `{command}` reverts all the same."
            )
        if unused := self._unused_edits(files, champion, record):
            raise LmexpError(
                f"This challenge did not use {listed(unused)}, so the edit there has had no "
                f"verdict. `{command}` reverts all the same."
            )
        restoration = restoring.put_back(self.store, files, champion)
        record.backup = restoration.backup
        return restoration_lines(self.store, restoration, "the champion")

    def _unused_edits(self, files: Files, champion: Run, record: Challenge) -> list[str]:
        """Return the edited files of each part for which the challenger named another file."""
        challenger = self.store.intact(record.run) if record.run else None
        if challenger is None:
            return []
        used = {location for part in challenger.locations.values() for location in part.values()}
        unused = []
        for kind, part in champion.locations.items():
            if challenger.settings.get(kind) != champion.settings.get(kind):
                unused += [location for location in part.values() if location not in used]
        edited = {name for name, wanted in files.items() if self.as_challenged[name] != wanted}
        return sorted(edited.intersection(unused))

    def _has_changed(self, location: str) -> bool:
        if location not in self.as_challenged:  # it belongs to a champion that was crowned since
            return True
        return content_at(location) != self.as_challenged[location]
