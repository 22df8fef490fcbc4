"""The compiled loop that merges the equal draws of each row; see `simulation.py`."""

import numpy as np
from numpy.typing import NDArray

from causalfair._utils.arrays import ODD_MULTIPLIER, Floats, Ints
from causalfair._utils.jit import compiled

_HALF = np.uint64(32)


def distinct_by_owner(owner: Ints, columns: Floats) -> tuple[Ints, Ints]:
    """Do as `distinct_rows`, but keep the rows of different owners apart. `owner` ascends.

    One owner's rows are few, so their hash table stays in the processor's cache.
    """
    slots = np.full(2 << int(np.bincount(owner).max()).bit_length(), -1)
    first, codes = np.empty((2, len(owner)), dtype=np.intp)
    words = np.ascontiguousarray(columns.T).view(np.uint64)
    return first[: _number(owner, words, slots, first, codes)], codes


@compiled
def _number(owner: Ints, words: NDArray[np.uint64], slots: Ints, first: Ints, codes: Ints) -> int:
    """Fill `first` and `codes`, and count the distinct rows. `words` is by column and row."""
    count, start, mask = 0, 0, len(slots) - 1
    for row in range(len(owner)):
        if owner[row] != owner[start]:
            start = row  # a slot that holds an earlier row now counts as empty
        mixed = np.uint64(0)
        for column in range(len(words)):
            mixed = (mixed ^ words[column, row]) * ODD_MULTIPLIER
            mixed ^= mixed >> _HALF
        at = np.int64(mixed * ODD_MULTIPLIER >> _HALF) & mask
        while slots[at] >= start and not _equal(words, slots[at], row):
            at = (at + 1) & mask
        if slots[at] >= start:
            codes[row] = codes[slots[at]]
        else:
            slots[at], first[count], codes[row] = row, row, count
            count += 1
    return count


@compiled
def _equal(words: NDArray[np.uint64], row: int, other: int) -> bool:
    equal = True
    for column in range(len(words)):
        equal &= words[column, row] == words[column, other]
    return equal
