"""Execute a part's source, and gather all that belongs to it.

That is the user's other files that it imports, and the variables and paths that it reads.
"""

import re
import sys
from collections.abc import Mapping
from dataclasses import replace
from importlib import invalidate_caches
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType

from lmexp.parts import isolation, syntax, watching
from lmexp.parts.blame import PartError, blamed
from lmexp.parts.importer import Importer, SearchingImporter, package_of
from lmexp.parts.likeness import differences
from lmexp.parts.patching import torch_unpatched
from lmexp.parts.reads import Read, Target
from lmexp.parts.source import Source
from lmexp.parts.watching import ReadLog

# These open their files through Python, where lmexp sees it, except in the functions below.
_WATCHED_PACKAGES = {"numpy", "torch"}
_UNWATCHED_FUNCTIONS = re.compile(r"from_file|\bjit\b")


def execute(source: Source) -> ModuleType:
    """Execute the source afresh, so that no run finds what another has left behind.

    The caller must be inside `isolation.isolated`.
    """
    if not source.bundled:
        watching.prepare()
    with blamed(source):
        return Importer(ReadLog(source)).execute()


def gather(main: Source) -> Source:
    """Return the whole source of one of the user's files, and mark it as trusted."""
    importer = _search_imports(main)
    imports = tuple(sorted(importer.texts.items()))
    locations = (*main.locations, *importer.locations.items())
    source = Source(main.path, main.text, imports, locations=locations)
    source.trust()
    return with_reads(source)


def _search_imports(main: Source) -> SearchingImporter:
    """Find the user's files that it imports. That takes executing it: it may add to sys.path."""
    importer = SearchingImporter(ReadLog(main, recording=True))
    watching.prepare()
    invalidate_caches()  # a file may be newer than Python's list of its folder
    with isolation.isolated(), blamed(main), torch_unpatched(main):
        importer.execute()
        # An import inside a function has not been executed, so the texts are searched too.
        searched: set[str] = set()
        while waiting := (main.files | importer.texts).keys() - searched:
            path = min(waiting)
            searched.add(path)
            text = importer.texts.get(path, main.text)
            for name in syntax.imported_names(text, package_of(path)):
                importer.path_of(name)
        _refuse_changed_modules(main, importer.specs)
    return importer


def _refuse_changed_modules(main: Source, specs: Mapping[str, ModuleSpec]) -> None:
    """Refuse if a notebook or a script has changed one of these modules, as in config.WIDTH = 8."""
    for name, spec in specs.items():
        live = sys.modules.get(name)
        is_imported = spec.origin and getattr(live, "__file__", None) == spec.origin
        if not is_imported or _was_edited_since_import(spec):
            continue
        first = SearchingImporter(ReadLog(main, recording=True)).module(name)
        second = SearchingImporter(ReadLog(main, recording=True)).module(name)
        never_the_same = differences(name, first, second)  # such as the time of the import
        for path in differences(name, live, first):
            if path not in never_the_same:
                raise PartError(
                    f"{main.path} imports {name}, and {path} is otherwise in this Python than in "
                    "its file, which is all that a run reads. Change it in the file, or make it a "
                    f"setting. Then call importlib.reload({name})."
                )


def _was_edited_since_import(spec: ModuleSpec) -> bool:
    """Python writes a module's bytecode as it imports it, so an edit makes the file the newer."""
    if not spec.cached or not Path(spec.cached).exists():
        return False
    return Path(str(spec.origin)).stat().st_mtime_ns > Path(spec.cached).stat().st_mtime_ns


def with_reads(source: Source) -> Source:
    """Execute the source, and return it with what it may read. It needs that in order to train."""
    log = ReadLog(source, recording=True)
    watching.prepare()
    with isolation.isolated(), blamed(source):
        isolation.seed(0)
        Importer(log).execute()
    reads = log.recorded | _named_variables(source) | _named_files(source)
    return replace(source, reads=frozenset(reads))


def _named_variables(source: Source) -> set[Read]:
    """Return a read of each environment variable that the source names.

    A variable whose name is spelt out counts from the start, so it may be read at any time.
    """
    names = set()
    for text in source.files.values():
        names |= syntax.named_variables(text)
    return {Read(Target.VARIABLE, name) for name in names}


def _named_files(source: Source) -> set[Read]:
    """Return a read of each file that the source names, if it could open one unwatched.

    Compiled code can open a file unseen, so then each file that the source names counts.
    """
    texts = source.files.values()
    has_unwatched_call = any(_UNWATCHED_FUNCTIONS.search(text) for text in texts)
    if source.packages <= _WATCHED_PACKAGES and not has_unwatched_call:
        return set()
    reads = set()
    for text in texts:
        for name in syntax.named_files(text):
            beside_the_part = Path(source.path).parent / name
            reads.add(Read.at(Target.PATH, name))
            reads.add(Read.at(Target.PATH, str(beside_the_part)))
    return reads
