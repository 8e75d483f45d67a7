"""The files that `lmexp restore` and revert=true put back, for a script as for a model."""

import os
import stat
from pathlib import Path

from lmexp.commands import trust
from lmexp.commands.project import top_of_the_project
from lmexp.commands.template import Template
from lmexp.errors import LmexpError
from lmexp.store import Run, Store, restoring, snapshots
from lmexp.store.backups import Files


def files_of(store: Store, run: Run, trusted: bool) -> Files:
    """Return a script's source, and so none of its data, logs or results."""
    if not run.script:
        return restoring.files_of(store, run, trusted)
    snapshot = snapshots.of_run(store, run)
    arguments = Template.of(run.script.words).without_numbers(run.settings)
    if not (trusted or trust.is_trusted(arguments, snapshot)):
        raise LmexpError(
            f"The files of run {run.id} were never yours. `lmexp show {run.id}` says where to "
            "read them. Then pass --trust-source (or, to a challenge, trust_source=true)."
        )
    top = top_of_the_project()
    files = {}
    for path in snapshot.sources:
        files[os.path.relpath(top / path)] = snapshots.content_of(store, snapshot, path)
    return files


def put_back(store: Store, files: Files, run: Run | None = None) -> restoring.Restoration:
    """A script's project is its whole repository, which may reach above the current folder."""
    is_of_a_model = run and not run.script
    top = Path.cwd() if is_of_a_model else top_of_the_project()
    restoration = restoring.put_back(store, files, top)
    if run and run.script:
        for path in snapshots.of_run(store, run).executables:
            if os.path.relpath(top / path) in restoration.written:
                (top / path).chmod((top / path).stat().st_mode | stat.S_IXUSR)
    return restoration
