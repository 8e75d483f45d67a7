"""FASTA, in which a header line comes before each sequence, and a sequence may be wrapped."""

import re
from itertools import groupby, pairwise

from lmexp.data.readers.table import HEAD, Column

_RESIDUES = re.compile(r"[A-Za-z*-]+")


def is_fasta(lines: list[str]) -> bool:
    """Say whether a file of another name starts with headers, each followed by a sequence."""
    head = [line.strip() for line in lines[:HEAD] if line.strip()]
    headers = sum(map(_is_header, head))
    if headers < 2 or not head[0].startswith(">"):
        return False
    for line, next_line in pairwise(head):
        if _is_header(line) and _is_header(next_line):
            return False
    return all(_is_header(line) or _RESIDUES.fullmatch(line) for line in head)


def sequences(lines: list[str], skipped: int) -> Column:
    """Return each sequence as one cell."""
    joined = []
    first_lines = []
    number = skipped + 1
    for is_header, group in groupby(lines, key=_is_header):
        wrapped = [line.strip() for line in group]
        if not is_header:
            joined.append("".join(wrapped))
            first_lines.append(number)
        number += len(wrapped)
    return Column.unweighted(joined, first_lines)


def _is_header(line: str) -> bool:
    return line.startswith((">", ";"))
