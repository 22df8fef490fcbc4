"""Working on a Dask table, one partition at a time.

Rows can be mapped lazily, reduced to the distinct ones with a count of each, or sampled by group.
The sample is the same however the rows are partitioned.
"""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from causalfair._utils.arrays import Floats, Ints, distinct, first_of_each, slices
from causalfair.inputs.decisions import read_weights
from causalfair.inputs.errors import InputError, InputTypeError
from causalfair.inputs.groups import MAX_GROUPS, check_groups, check_known
from causalfair.inputs.kinds import MAX_LEVELS
from causalfair.inputs.labels import group_codes, sorted_labels
from causalfair.inputs.tables import (
    align,
    check_finite,
    holds_numbers,
    is_partitioned,
    only_column,
    require_columns,
)

ROWS_AT_ONCE = 100_000  # bounds a worker's memory, whatever the size of a partition
_WEIGHT = "sample_weight"
Reduced: TypeAlias = tuple[dict[str, pd.DataFrame], Ints, Floats]  # the inputs, and `Repeats`
SAMPLE_ROWS = 200_000
ROWS_PER_GROUP = 5000


@contextmanager
def within_partition() -> Iterator[None]:
    """Mark an error as being about one partition, since its counts are not the table's."""
    try:
        yield
    except InputError as error:
        raise type(error)(f"In one part of the Dask table: {error}") from None


def map_rows(function: Callable[..., Any], shared: Any, table: Any, meta: Any) -> Any:
    """Build a lazy table of `function(shared, rows)`. Each worker is sent `shared` once."""
    import dask

    once = dask.delayed(shared, traverse=False)
    return table.map_partitions(partial(_in_runs, function, meta), once, meta=meta)


def _in_runs(function: Callable[..., Any], meta: Any, rows: pd.DataFrame, shared: Any) -> Any:
    with within_partition():
        found = [function(shared, rows.iloc[run]) for run in slices(len(rows), 1, ROWS_AT_ONCE)]
    return stack(found) if found else meta


def gather(function: Callable[..., Any], *tables: Any) -> list[Any]:
    """Apply `function` to each partition that has rows, and list the results in order."""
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
    """Compute tables that have the same partitions, in one pass."""
    return [stack(list(parts)) for parts in zip(*gather(_all, *tables), strict=True)]


def _all(*parts: Any) -> tuple[Any, ...]:
    return parts


def stack(parts: list[Any]) -> Any:
    """Concatenate frames or series. Unlike in pandas, categories that differ are joined."""
    from dask.dataframe.dispatch import concat

    return concat(parts)


@dataclass(frozen=True)
class Repeats:
    """For each row of a reduced table, the rows that it stands for. Its weight is their sum."""

    counts: Ints
    concentration: Floats  # the sum of their squared weights, over the square of the sum


def reduce_rows(inputs: Mapping[str, Any]) -> tuple[dict[str, Any], Repeats]:
    """Bring Dask columns into memory, with the equal rows of each partition merged."""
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
    """Merge one partition's equal rows, counting them and adding up their weights."""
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


@dataclass(frozen=True)
class GroupSample:
    rows: pd.DataFrame  # in the table's order
    positions: Ints
    n_rows: int  # of the table

    @property
    def labelled(self) -> pd.DataFrame:
        """The rows, labelled by their position in the table if their own labels repeat."""
        return self.rows if self.rows.index.is_unique else self.rows.set_axis(self.positions)

    @property
    def drawn_from(self) -> int | None:
        """The size of the table, unless the sample is all of it."""
        return self.n_rows if len(self.rows) < self.n_rows else None


def sample_by_group(table: Any, by: Sequence[Hashable], nodes: Iterable[Hashable]) -> GroupSample:
    """Draw a sample in which groups keep their shares, but small ones get more rows.

    No category of `nodes` is missed. The table is read twice: to count each group, and to fetch
    the rows whose turn was drawn.
    """
    import dask

    require_columns(table._meta, by, "The graph's node")
    parts, nodes = table.to_delayed(), [node for node in nodes if node in table.columns]
    found = dask.compute(*(dask.delayed(_count)(part, list(by), nodes) for part in parts))
    labels = sorted_labels({label for counts in found for label in counts})
    if not labels:
        raise InputError("`data` has no rows.")
    counts = np.array([[own.get(label, 0) for label in labels] for own in found])
    edges = np.vstack([np.zeros(len(labels), int), counts.cumsum(axis=0)])
    rng = np.random.default_rng(0)
    turns = [
        np.sort(rng.choice(size, quota, replace=False))
        for size, quota in zip(edges[-1], _quotas(edges[-1]), strict=True)
    ]
    tasks = []
    for part, before, after in zip(parts, edges, edges[1:], strict=False):
        if (after > before).any():
            own = [t[(t >= a) & (t < b)] - a for t, a, b in zip(turns, before, after, strict=True)]
            wanted = dask.delayed(dict(zip(labels, own, strict=True)), traverse=False)
            tasks.append(dask.delayed(_fetch)(part, list(by), nodes, wanted, int(before.sum())))
    frames, positions, drawn = zip(*dask.compute(*tasks), strict=True)
    rows, chosen = stack(list(frames)), np.concatenate(drawn)
    kept = chosen.copy()
    for codes in _label_codes(rows, nodes):
        first = first_of_each(codes)
        kept[first[np.bincount(codes, chosen) == 0]] = True
    return GroupSample(rows[kept], np.concatenate(positions)[kept], int(edges[-1].sum()))


def _quotas(sizes: Ints) -> Ints:
    least = np.minimum(sizes, min(ROWS_PER_GROUP, max(1, SAMPLE_ROWS // len(sizes))))
    if sizes.sum() <= SAMPLE_ROWS:
        return sizes
    # The largest share of every group that leaves room for the small ones' extra rows.
    low, high = 0.0, 1.0
    for _ in range(50):
        share = (low + high) / 2
        fits = np.maximum(least, share * sizes).sum() <= SAMPLE_ROWS
        low, high = (share, high) if fits else (low, share)
    return np.asarray(np.maximum(least, (low * sizes).round().astype(np.intp)))


def _count(rows: pd.DataFrame, by: list[Hashable], nodes: list[Hashable]) -> dict[Hashable, int]:
    if not len(rows):
        return {}
    with within_partition():
        check_known(rows, by)
        check_finite((name, rows[name]) for name in (*by, *nodes))
        for name in (name for name in by if rows[name].nunique() > MAX_GROUPS):
            check_groups(f"The sensitive column {name!r}", list(rows[name].unique()))
    codes, labels = group_codes(rows[by])
    return dict(zip(labels, np.bincount(codes).tolist(), strict=True))


def _fetch(
    rows: pd.DataFrame,
    by: list[Hashable],
    nodes: list[Hashable],
    turns: dict[Hashable, Ints],
    offset: int,
) -> tuple[pd.DataFrame, Ints, Any]:
    """Take the drawn rows and each category's first, with their positions and which were drawn."""
    (codes, labels), drawn = group_codes(rows[by]), np.zeros(len(rows), dtype=bool)
    for code, label in enumerate(labels):
        drawn[np.flatnonzero(codes == code)[turns[label]]] = True
    kept = drawn.copy()
    for codes in _label_codes(rows, nodes):
        kept[first_of_each(codes)[: MAX_LEVELS + 1]] = True  # with more, the fit is refused
    return rows[kept], offset + np.flatnonzero(kept), drawn[kept]


def _label_codes(rows: pd.DataFrame, nodes: list[Hashable]) -> list[Ints]:
    """Code each node's labels. Of numbers and dates, only whether they are missing is coded."""
    labels = (rows[n].isna() if _is_amount(rows[n]) else rows[n] for n in nodes)
    return [pd.factorize(values, use_na_sentinel=False)[0] for values in labels]


def _is_amount(values: pd.Series) -> bool:
    return holds_numbers(values) or values.dtype.kind in "mM"
