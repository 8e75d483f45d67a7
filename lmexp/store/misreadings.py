"""How older versions of lmexp misread files, to explain why a stored run cannot be repeated.

The old readers themselves are gone. A run's `reader` says which version it had.
"""

import re
from pathlib import Path

from lmexp.data import files
from lmexp.settings.spec import DataSpec
from lmexp.store.records import Run

_SIGN_OF_CLUTTER = re.compile(r"[-\d*+–—•·‣▪◦●`=]")  # in the alphabet of a run that learnt some


def possible_misreadings(run: Run, spec: DataSpec) -> list[str]:
    """Return what the run's readers did wrong to files of its kind, as clauses."""
    name = Path(spec.path or spec.url or "")
    is_text = spec.kind == "text"
    has_spaced_columns = spec.column is not None and spec.delimiter in ("auto", "space")

    misreadings = []
    if run.reader < 2:
        if spec.unit == "word":
            misreadings.append("cut words at combining marks")
        if is_text:
            misreadings.append("kept the licence of a Project Gutenberg book")
        if has_spaced_columns:
            misreadings.append("never parted cells at a single space")
    if run.reader < 3:
        if ">" in run.alphabet and (not is_text or files.format_of(name, spec) == "fasta"):
            misreadings.append("took FASTA headers for words")
        if not is_text and _SIGN_OF_CLUTTER.search("".join(run.alphabet)):
            misreadings.append("learnt a list's numbering, its bullets or the lines that frame it")
        if spec.weight is not None:
            misreadings.append("took a totals row for a word")
        if not is_text and files.suffix(name) == ".dic":
            misreadings.append("kept the count and the flags of a spelling dictionary")
        if has_spaced_columns and files.suffix(name) not in files.TABLE_SUFFIXES:
            misreadings.append("took a pronouncing dictionary's comments and variants for words")
    return misreadings
