"""Numbers that stand for "unknown", such as -999, and not for a quantity."""

import re

import numpy as np

from causalfair._utils.arrays import Floats, Ints

_MOST_CODES = 3  # at each end
_NINES = re.compile(r"-?9+[6-9]?(\.9+|\.0)")
_NEGATIVE = re.compile(r"-((\d)\2*|10+|9+[6-9])\.0")
_NEARBY = 5  # values, whose spacing and counts are the yardstick


def gap_codes(values: Floats, counts: Floats | Ints) -> tuple[float, ...]:
    """Those of a column's distinct `values`, which ascend, that are codes.

    A code is a row of nines, or a negative number such as -1, -88 or -100, and lies far from all
    the rest. Zero is never one, nor is a cap that a long tail leads up to.
    """
    widths = range(min(_MOST_CODES, len(values) - 2), 0, -1)
    low = next((k for k in widths if _are_low_codes(values, counts, k)), 0)
    rest, sizes = values[low:], counts[low:]
    widths = range(min(_MOST_CODES, len(rest) - 2), 0, -1)
    high = next((k for k in widths if _are_high_codes(rest, sizes, k)), 0)
    return (*values[:low].tolist(), *values[len(values) - high :].tolist())


def _are_low_codes(values: Floats, counts: Floats | Ints, k: int) -> bool:
    codes, rest = values[:k], values[k:]
    distance, nines = rest[0] - codes[-1], _all_nines(codes)
    usual = all(_NEGATIVE.fullmatch(repr(code)) for code in codes.tolist())
    if codes[-1] >= 0 or not (nines or (usual and (counts[:k] > 1).all())):
        return False
    if rest[0] < 0:
        return nines and bool(distance > np.ptp(rest))
    near = slice(k, k + _NEARBY + 1)
    apart = distance >= _NEARBY * np.median(np.diff(values[near]))
    # On a short scale, such as -2 to 2, a negative number is a level like any other.
    heaped = len(rest) > 4 * _NEARBY and counts[:k].min() >= _NEARBY * np.median(counts[near])
    return bool(apart or heaped)


def _are_high_codes(values: Floats, counts: Floats | Ints, k: int) -> bool:
    codes, rest = values[-k:], values[:-k]
    if codes[0] <= 0 or not _all_nines(codes) or codes[0] - rest[-1] <= np.ptp(rest):
        return False
    if not (positive := rest > 0).any():
        return True
    logs, weights = np.log(rest[positive]), counts[:-k][positive]
    spread = np.sqrt(np.cov(logs, aweights=weights, ddof=0))
    repeated = counts[-k:].min() > 1 or codes[0] > 10 * rest[-1]
    return bool(repeated and np.log(codes[0]) - logs[-1] > 2 * spread)


def _all_nines(codes: Floats) -> bool:
    return all(_NINES.fullmatch(repr(code)) for code in codes.tolist())
