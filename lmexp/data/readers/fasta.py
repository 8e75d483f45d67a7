"""FASTA, in which a header line comes before each sequence, and a sequence may be wrapped."""

from itertools import groupby

from lmexp.data.readers.table import Column


def sequences(lines: list[str], skipped: int) -> Column:
    """Return each sequence as one cell."""
    joined, first_lines = [], []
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
