"""Copies, bands and monotone transforms: columns that one other column fixes."""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy import special
from scipy.interpolate import PchipInterpolator

from causalfair._utils.arrays import Bools, Floats, distinct_rows, spread_sample
from causalfair.inputs.encoding.columns import Column, Kind
from causalfair.mechanisms.derived.arithmetic import TRANSFORMS, fit_arithmetic
from causalfair.mechanisms.derived.formula import Formula

_SCREEN_ROWS = 600
_BEYOND_CHANCE = 30.0  # minus the log of the chance that unrelated columns would agree so
_ROWS_PER_LEVEL = 5
_MEASURED = (Kind.CONTINUOUS, Kind.POINT_MASS)


class Table(Formula):
    """The values seen in training: constant between cuts, or along a curve through them."""

    def __init__(self, column: Column, source: Column, knots: Floats, heights: Floats) -> None:
        recorded = source.gap_state(knots) == 0
        self.at_gaps = dict(zip(knots[~recorded], heights[~recorded], strict=True))
        knots, heights = knots[recorded], heights[recorded]
        changes = np.flatnonzero(np.diff(heights))
        smooth = column.kind in _MEASURED and source.kind in _MEASURED
        coarser = "grouping" if source.unordered else "bands"
        family = "transform" if smooth else "copy" if len(set(heights)) == len(knots) else coarser
        words = {"transform": "a monotone function of", "bands": "bands of"}
        super().__init__(
            column, [source], family, f"{words.get(family, f'a {family} of')} {source.name}"
        )
        self.curve = PchipInterpolator(knots, heights) if smooth else None
        self.heights = heights[np.r_[0, changes + 1]]
        self.cuts = np.zeros(0) if smooth else _cuts(knots[changes], knots[changes + 1])

    def __call__(self, x: Floats) -> Floats:
        if self.curve is None:
            values = self.heights[np.searchsorted(self.cuts, x[:, 0], side="right")]
        else:
            values = self.curve(np.clip(x[:, 0], *self.curve.x[[0, -1]]))
            values = self.column.make_valid(values, np.full(len(x), self.column.values[0]))
        for gap, height in self.at_gaps.items():
            values[x[:, 0] == gap] = height
        return np.asarray(values)


def _cuts(below: Floats, above: Floats) -> Floats:
    """Where each band starts: at the roundest number between its lowest value and the last."""
    cuts = np.array([_roundest(*ends) for ends in zip(below, above, strict=True)])
    # A cut that the data show to belong to the lower band says how the others are closed.
    lower = (cuts == below) | ((cuts == below).sum() > (cuts == above).sum()) & (cuts < above)
    return np.where(lower, np.nextafter(cuts, np.inf), cuts)


def _roundest(low: float, high: float) -> float:
    largest = int(np.ceil(np.log10(max(abs(low), abs(high)))))
    for power in range(largest, largest - 16, -1):
        for unit in (10.0**power, 10.0**power / 2):
            if low <= (value := round(round((low + high) / 2 / unit) * unit, 1 - power)) <= high:
                return value
    return high


def one_source_relations(columns: Sequence[Column], rows: Floats) -> list[list[Formula]]:
    """Each relation between two columns, in the one or two directions that it has."""
    few, n_distinct = rows[spread_sample(len(rows), _SCREEN_ROWS)], len(distinct_rows(rows)[0])
    found: dict[frozenset[int], list[Formula]] = {}
    for i, source in enumerate(columns):
        # Repeated rows make any column that tells them apart seem to fix the rest.
        by_level = len(source.values) * _ROWS_PER_LEVEL <= len(rows) and (
            len(source.values) < max(n_distinct, 13) and source.kind not in _MEASURED
        )
        for j in np.flatnonzero(_fixed_by(source, few[:, i], few, columns, by_level)).tolist():
            y, x = rows[:, [j]], rows[:, i]
            if j != i and _fixed_by(source, x, y, [columns[j]], by_level, surely=True)[0]:
                formula = next(_formulas(columns[j], source, y[:, 0], x))
                found.setdefault(frozenset((i, j)), []).append(formula)
    return sorted(found.values(), key=lambda formulas: -len(formulas))


def _fixed_by(
    source: Column,
    x: Floats,
    table: Floats,
    columns: Sequence[Column],
    by_level: bool,
    surely: bool = False,
) -> Bools:
    """Which of `table`'s columns are a function of `x`; with `surely`, beyond chance."""
    order = np.argsort(x, kind="stable")
    x, table = x[order], table[order]
    steps, recorded = np.diff(table, axis=0), source.gap_state(x[:-1]) == 0
    is_function = ~steps[np.diff(x) == 0].any(axis=0)
    steps, sizes = steps[recorded], np.array([len(c.values) + len(c.gaps) for c in columns])
    measured = np.array([column.kind in _MEASURED for column in columns])
    monotone = (steps >= 0).all(axis=0) | (steps <= 0).all(axis=0)
    runs = (steps != 0).sum(axis=0) + 1  # a level may recur, as in the dummy of a middle band
    ordered = np.where(measured, monotone, runs <= 2 * sizes) & (not source.unordered)
    fixed = is_function & (ordered | by_level)
    if not surely or not fixed[0]:
        return np.asarray(fixed)
    counts = np.unique(table, return_counts=True)[1]
    entropy = special.entr(counts / len(x)).sum()
    orders = np.log(2) if measured[0] else special.gammaln(len(counts) + 1)
    orders += 0 if measured[0] else max(runs[0] - len(counts), 0) * np.log(len(x) * len(counts))
    by_order = special.gammaln(len(x) + 1) - special.gammaln(counts + 1).sum() - orders
    by_repeats = (len(x) - len(np.unique(x))) * entropy
    return np.array([max(by_order * ordered[0], by_repeats * by_level) > _BEYOND_CHANCE])


def _formulas(column: Column, source: Column, y: Floats, x: Floats) -> Iterator[Formula]:
    if not (column.levels or source.levels):
        for transform in ("", *TRANSFORMS):
            if formula := fit_arithmetic(column, [source], y, x[:, None], transform=transform):
                yield formula
    knots, first = np.unique(x, return_index=True)
    yield Table(column, source, knots, y[first])
