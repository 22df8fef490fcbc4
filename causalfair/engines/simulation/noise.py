"""Uniform numbers that depend on a row's values and on nothing else about it."""

from collections.abc import Iterable
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray
from scipy.stats import qmc

from causalfair._utils.arrays import Floats, Ints

_BITS = 30
Words = NDArray[np.uint64]


def hashed(start: Words, keys: Iterable[Ints]) -> Words:
    """Fold some keys into each row's hash."""
    for key in keys:
        start = _mix(start + key.astype(np.uint64))
    return start


def seeded(seed: int, dimension: int, n_rows: int) -> Words:
    """Start each row's hash from the seed and from a dimension of the sequence."""
    return _mix(_mix(np.full(n_rows, seed, dtype=np.uint64)) + np.uint64(dimension))


def uniforms(state: Words, dimension: int, n_draws: int) -> Floats:
    """Give each row one coordinate of a Sobol sequence, digitally shifted by its hash.

    The shared sequence spreads a row's draws evenly over all nodes at once. The shift makes
    the remaining errors independent between rows, so that they average out.
    """
    shift = (state >> np.uint64(64 - _BITS)).astype(np.uint32)
    points: Floats = ((shift[:, None] ^ _sobol(dimension, n_draws)) + 0.5) / 2**_BITS
    return points


@lru_cache(maxsize=256)
def _sobol(dimension: int, n_draws: int) -> NDArray[np.uint32]:
    sequence = qmc.Sobol(dimension + 1, scramble=False, bits=_BITS, rng=0)
    points = sequence.random_base2((n_draws - 1).bit_length())[:n_draws, dimension]
    words: NDArray[np.uint32] = (points * 2**_BITS).astype(np.uint32)
    return words


def _mix(x: Words) -> Words:
    """The SplitMix64 finaliser."""
    x = x + np.uint64(0x9E3779B97F4A7C15)
    x = (x ^ (x >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return x ^ (x >> np.uint64(31))
