"""A part's spelling, as the rows of a table that its runs of characters fall in.

An encoder makes little of a new phone number or price. Their spelling says what they are.
"""

import re
from collections.abc import Sequence
from zlib import crc32

import numpy as np
from scipy.sparse import csr_array

# A stored head's table depends on these, and on the hash, so none of them may change.
SPELLING_ROWS = 1 << 15
_RUNS = (2, 3, 4)
_CHARACTERS_READ = 30
_DIGIT = re.compile("[0-9]")


def spellings(parts: Sequence[str]) -> csr_array:
    """Parts x `SPELLING_ROWS`. A row depends on its own part alone."""
    columns = [_table_rows(part[:_CHARACTERS_READ]) for part in parts]
    counts = np.array([len(own) for own in columns], np.int64)
    flat = np.fromiter((column for own in columns for column in own), np.int64)
    weights, starts = np.repeat(counts**-0.5, counts), np.append(0, np.cumsum(counts))
    return csr_array((weights, flat, starts), (len(parts), SPELLING_ROWS))


def _table_rows(part: str) -> list[int]:
    """Its runs, and the whole of it with every digit as 0."""
    marked = f"<{part}>"
    runs = [marked[at : at + length] for length in _RUNS for at in range(len(marked) - length + 1)]
    shape = _DIGIT.sub("0", f"[{part}]")
    return [crc32(run.encode(errors="replace")) % SPELLING_ROWS for run in (*runs, shape)]
