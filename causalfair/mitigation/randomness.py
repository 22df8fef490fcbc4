"""Random numbers that depend on a row's values, and not on its batch, position or label."""

from numbers import Number

import numpy as np
import pandas as pd

from causalfair._utils.arrays import Floats, Ints, distinct
from causalfair.engines.simulation.noise import uniforms
from causalfair.inputs.errors import warn

_NOTABLE_ERROR = 0.02


def row_uniforms(X: pd.DataFrame, seed: int, stream: int = 0) -> Floats:
    """One number in (0, 1) per row. Equal rows get equal numbers; streams are independent."""
    keys = [np.full(len(X), stream), *(_keys(values) for _, values in X.items())]
    return uniforms(seed, 0, keys, len(X), 1)[:, 0]


def derived_uniforms(source: Floats, stream: int) -> Floats:
    """Further independent numbers for the same rows, without hashing the table again."""
    return uniforms(stream, 0, [_bits(source)], len(source), 1)[:, 0]


def check_lottery(X: pd.DataFrame, groups: Ints, variances: Floats, remedy: str) -> None:
    """Warn where equal rows, which share one draw, are too many for the draws to average out.

    `variances` is what each row's draw adds to the variance of a rate.
    """
    codes = distinct((values for _, values in X.items()), len(X))[1]
    twins = np.bincount(codes)[codes] - 1
    error = (np.sqrt(np.bincount(groups, twins * variances)) / np.bincount(groups)).max()
    if error > _NOTABLE_ERROR:
        warn(
            f"This correction draws lots, and equal rows share one draw. `X` has only "
            f"{codes.max() + 1:,} distinct rows, so a group's rate may miss its target by about "
            f"{error:.2f}. {remedy}"
        )


def _keys(values: pd.Series) -> Ints:
    """A word per value, the same however the column is stored."""
    if values.dtype.kind in "iufb":
        return np.where(values.isna(), 0, _bits(values.to_numpy(dtype=float, na_value=0.0)))
    codes, seen = pd.factorize(values)
    words = pd.util.hash_array(np.array([str(label) for label in seen], dtype=object))
    numbers = [i for i, label in enumerate(seen) if isinstance(label, Number | np.bool_)]
    words[numbers] = _bits(np.array([seen[i] for i in numbers], dtype=float))
    keys: Ints = np.append(words, np.uint64(0))[codes]  # a missing value has the code -1
    return keys


def _bits(numbers: Floats) -> Ints:
    return (numbers + 0.0).view(np.uint64)
