"""A sample by group of a Dask table, which is the same however the rows are partitioned."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from causalfair._utils.arrays import Ints, first_of_each
from causalfair.inputs.dask.partitions import stack, within_partition
from causalfair.inputs.encoding.infer_kinds import MAX_LEVELS
from causalfair.inputs.errors import InputError
from causalfair.inputs.groups import MAX_GROUPS, check_groups
from causalfair.inputs.labels import group_codes, sorted_labels
from causalfair.inputs.tables import check_finite, holds_numbers, require_columns
from causalfair.inputs.unknown_groups import check_known

SAMPLE_ROWS = 200_000
ROWS_PER_GROUP = 5000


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
    """Groups keep their shares, but small ones get more, and no category of `nodes` is missed.

    It reads the table twice: to count each group, and to fetch the rows whose turn was drawn.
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
    """The drawn rows and each category's first, their positions, and which were drawn."""
    (codes, labels), drawn = group_codes(rows[by]), np.zeros(len(rows), dtype=bool)
    for code, label in enumerate(labels):
        drawn[np.flatnonzero(codes == code)[turns[label]]] = True
    kept = drawn.copy()
    for codes in _label_codes(rows, nodes):
        kept[first_of_each(codes)[: MAX_LEVELS + 1]] = True  # with more, the fit is refused
    return rows[kept], offset + np.flatnonzero(kept), drawn[kept]


def _label_codes(rows: pd.DataFrame, nodes: list[Hashable]) -> list[Ints]:
    """Of numbers, all that must not be missed is a gap."""
    labels = (rows[n].isna() if _is_amount(rows[n]) else rows[n] for n in nodes)
    return [pd.factorize(values, use_na_sentinel=False)[0] for values in labels]


def _is_amount(values: pd.Series) -> bool:
    return holds_numbers(values) or values.dtype.kind in "mM"
