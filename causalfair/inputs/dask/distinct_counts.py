"""Dask columns, reduced to their distinct rows and a count of each."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from causalfair._utils.arrays import Floats, Ints, distinct
from causalfair.inputs.dask.partitions import gather, stack
from causalfair.inputs.decisions import read_weights
from causalfair.inputs.errors import InputError, InputTypeError
from causalfair.inputs.tables import align, is_partitioned, only_column

_WEIGHT = "sample_weight"
Reduced: TypeAlias = tuple[dict[str, pd.DataFrame], Ints, Floats]  # the inputs, and `Repeats`


@dataclass(frozen=True)
class Repeats:
    """For each row of a reduced table, the rows that it stands for. Its weight is their sum."""

    counts: Ints
    concentration: Floats  # the sum of their squared weights, over the square of the sum


def reduce_rows(inputs: Mapping[str, Any]) -> tuple[dict[str, Any], Repeats]:
    """The same inputs in memory, with the equal rows of each partition merged."""
    given = {name: value for name, value in inputs.items() if value is not None}
    if local := [name for name, value in given.items() if not is_partitioned(value)]:
        raise InputTypeError(
            f"`{local[0]}` is not a Dask column, but another input is. Take them all from one "
            "Dask frame, or call `.compute()` on each."
        )
    if len({(value.npartitions, value.divisions) for value in given.values()}) > 1:
        raise InputError(
            "The inputs are partitioned differently, so their rows may be different people. "
            "Take them all from one Dask frame."
        )
    merged, repeats = joined(gather(partial(reduce_part, list(given)), *given.values()))
    return dict.fromkeys(inputs) | merged, repeats


def joined(parts: list[Reduced]) -> tuple[dict[str, Any], Repeats]:
    if not parts:
        raise InputError("`scores` has no rows.")
    tables, counts, concentrations = zip(*parts, strict=True)
    merged = {
        name: stack([table[name] for table in tables]).reset_index(drop=True) for name in tables[0]
    }
    return merged, Repeats(np.concatenate(counts), np.concatenate(concentrations))


def reduce_part(names: list[str], *parts: Any) -> Reduced:
    frames = align(dict(zip(names, parts, strict=True)))
    weight, size = frames.pop(_WEIGHT, None), len(parts[0])
    columns = [values for frame in frames.values() for _, values in frame.items()]
    if "cluster" in frames:  # rows without an id are clusters of their own, so must stay apart
        columns.append(np.where(frames["cluster"].isna().any(axis=1), np.arange(size), -1))
    first, same = distinct(columns, size)
    merged = {name: frame.take(first).reset_index(drop=True) for name, frame in frames.items()}
    counts = np.bincount(same)
    if weight is None:
        return merged, counts, 1 / counts
    values = only_column(weight, _WEIGHT)
    scaled = read_weights(values)
    merged[_WEIGHT] = pd.DataFrame(np.bincount(same, values.to_numpy(dtype=float)))
    squares, sums = np.bincount(same, scaled**2), np.bincount(same, scaled)
    return merged, counts, squares / np.where(sums > 0, sums**2, 1.0)
