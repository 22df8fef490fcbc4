"""Working on a Dask table, one partition at a time."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from causalfair._utils.arrays import slices
from causalfair.inputs.errors import InputError

ROWS_AT_ONCE = 100_000  # bounds a worker's memory, whatever the size of a partition


@contextmanager
def within_partition() -> Iterator[None]:
    """The counts in a message are then not those of the whole table, so it must say so."""
    try:
        yield
    except InputError as error:
        raise type(error)(f"In one part of the Dask table: {error}") from None


def map_rows(function: Callable[..., Any], shared: Any, table: Any, meta: Any) -> Any:
    """A lazy table of `function(shared, rows)`. Each worker is sent `shared` once."""
    import dask

    once = dask.delayed(shared, traverse=False)
    return table.map_partitions(partial(_in_runs, function, meta), once, meta=meta)


def _in_runs(function: Callable[..., Any], meta: Any, rows: pd.DataFrame, shared: Any) -> Any:
    with within_partition():
        found = [function(shared, rows.iloc[run]) for run in slices(len(rows), 1, ROWS_AT_ONCE)]
    return stack(found) if found else meta


def gather(function: Callable[..., Any], *tables: Any) -> list[Any]:
    """What `function` makes of each partition that has rows, in order."""
    import dask
    from dask import dataframe

    boxes = dataframe.map_partitions(
        partial(_boxed, function), *tables, meta=pd.Series(dtype=object), enforce_metadata=False
    )
    # Dask's optimiser would give each table a shuffle or a reading of its own, and their rows
    # would then be different people, under what may be the same index.
    tasks = boxes.to_delayed(optimize_graph=len(tables) == 1)
    # Joined here and not on a worker, whose memory may be capped.
    return [found for box in dask.compute(*tasks) for found in box]


def _boxed(function: Callable[..., Any], *parts: Any) -> pd.Series:
    box = np.empty(int(any(map(len, parts))), dtype=object)
    if len(box):
        with within_partition():
            box[0] = function(*parts)
    return pd.Series(box, dtype=object)


def in_memory(*tables: Any) -> list[Any]:
    """Tables with the same partitions, computed in one pass."""
    return [stack(list(parts)) for parts in zip(*gather(_all, *tables), strict=True)]


def _all(*parts: Any) -> tuple[Any, ...]:
    return parts


def stack(parts: list[Any]) -> Any:
    """Frames or series, one below another. Unlike in pandas, categories that differ are joined."""
    from dask.dataframe.dispatch import concat

    return concat(parts)
