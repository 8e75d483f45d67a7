"""How older versions of lmexp misread files, to explain why a stored run cannot be repeated.

The old readers themselves are gone. A run's `reader` says which version it had.
"""

from pathlib import Path

from lmexp.data import files
from lmexp.settings.spec import DataSpec


def possible_misreadings(reader: int, spec: DataSpec) -> list[str]:
    """Return what that version of the readers did wrong to files of this kind, as clauses."""
    name = Path(spec.path or spec.url or "")
    is_text = spec.kind == "text"
    has_spaced_columns = spec.column is not None and spec.delimiter in ("auto", "space")

    misreadings = []
    if reader < 2:
        if spec.unit == "word":
            misreadings.append("cut words at combining marks")
        if is_text:
            misreadings.append("kept the licence of a Project Gutenberg book")
        if files.format_of(name, spec) == "fasta":
            misreadings.append("took FASTA headers for words")
        if has_spaced_columns:
            misreadings.append("never parted cells at a single space")
    if reader < 3:
        if not is_text and files.suffix(name) == ".dic":
            misreadings.append("kept the count and the flags of a spelling dictionary")
        if has_spaced_columns and files.suffix(name) not in files.TABLE_SUFFIXES:
            misreadings.append("took a pronouncing dictionary's comments and variants for words")
    return misreadings
