"""A test of conditional independence for columns of any kind.

It is a generalised covariance measure (Shah and Peters): if two columns are independent given
some others, then so are their features once those others are regressed out. A fault in the
regressions misleads only where it is shared by both, and centring within small cells of
similar rows removes most of what is.
"""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np
from scipy import stats

from causalfair._utils.arrays import Bools, Floats, Ints, steady
from causalfair.graph.residuals import Residuals, Smoother, cells, ranks, standardised
from causalfair.graph.rows import MIN_ROWS, usable_rows
from causalfair.inputs.encoding.columns import Column
from causalfair.inputs.encoding.schema import Schema

# No regression is exact, so without a margin enough rows would reject any graph.
NEGLIGIBLE = 0.02
_CELL_ROWS = 8
_MAX_MODIFIERS = 12
_POOLED_FROM = 8  # components


class Dependence(NamedTuple):
    effect_size: float
    p_value: float


class _Regressions:
    """Of any column on the same columns, among the same rows."""

    def __init__(
        self, schema: Schema, rows: Floats, given: tuple[Hashable, ...], usable: Bools
    ) -> None:
        self.schema, self.rows, self.given, self.usable = schema, rows[usable], given, usable
        columns, z = schema.select(given), self.rows[:, schema.positions(given)]
        self.smoother, self.modifiers = Smoother(columns, z), _modifiers(columns, z)
        self._found: dict[Hashable, Residuals | None] = {}

    def residuals(self, name: Hashable) -> Residuals | None:
        if name not in self._found:
            values = self.rows[:, self.schema.positions([name])[0]]
            self._found[name] = Residuals.of(self.schema[name], values, self.smoother)
        return self._found[name]


class IndependenceTest:
    """Tests on one table, whose rows are in random order."""

    def __init__(self, schema: Schema, rows: Floats, outcome: Hashable | None = None) -> None:
        self.schema, self.rows, self.outcome = schema, rows, outcome
        self._latest: _Regressions | None = None
        self._done: dict[Hashable, Dependence] = {}

    def usable(self, pair: Sequence[Hashable], given: Sequence[Hashable]) -> Bools:
        """Who has an outcome is decided by the model, so says nothing of the outcome's causes."""
        needed = [*given, *(name for name in pair if name == self.outcome)]
        return usable_rows(self.schema, self.rows, needed)

    def __call__(
        self, first: Hashable, second: Hashable, given: tuple[Hashable, ...]
    ) -> Dependence:
        """NaN where one of the two does not vary once the others are given."""
        key = frozenset((first, second)), given
        if key not in self._done:
            self._done[key] = self._test(first, second, given)
        return self._done[key]

    def _test(self, first: Hashable, second: Hashable, given: tuple[Hashable, ...]) -> Dependence:
        if (usable := self.usable((first, second), given)).sum() < MIN_ROWS:
            return Dependence(np.nan, np.nan)
        fits = self._latest
        if fits is None or fits.given != given or not np.array_equal(fits.usable, usable):
            fits = self._latest = _Regressions(self.schema, self.rows, given, usable)
        x, y, z = fits.residuals(first), fits.residuals(second), fits.smoother.given
        if x is None or y is None:
            return Dependence(np.nan, np.nan)
        if x.values.shape[1] > y.values.shape[1]:
            x, y = y, x
        alike = np.column_stack([steady(x.expected), steady(y.expected), z])
        cell = cells(alike if given else np.zeros((len(z), 1)), _CELL_ROWS)
        return _dependence(x, y, cell, fits.modifiers)


def _dependence(x: Residuals, y: Residuals, cell: Ints, modifiers: Floats) -> Dependence:
    centred = x.values - _cell_means(x.values, cell)
    x_squares, y_squares = centred**2, y.values**2 / (1 - y.leverage)
    # Where two rare levels happen never to meet, the rows' own products understate the variance.
    y_nearby = _cell_means(y_squares, cell)

    def scores(weight: Floats) -> Floats:
        squares = (x_squares * weight[:, None] ** 2).T
        variance = np.maximum(squares @ y_squares, squares @ y_nearby)
        total = np.abs((centred * weight[:, None]).T @ y.values)
        excess: Floats = total / np.sqrt(variance + 1e-12) - NEGLIGIBLE * np.sqrt(len(cell))
        return np.maximum(excess, 0)

    plain = scores(np.ones(len(cell)))
    main = plain[: x.n_main, : y.n_main]
    modified = [scores(weight)[: x.n_main, : y.n_main].ravel() for weight in modifiers.T]
    # Half of the level goes to shifts. The rest is for spreads, and effects that change sign.
    p_value = 2 * min(_shift_p(main, x, y), _largest_p(np.concatenate([plain.ravel(), *modified])))
    return Dependence(_effect_size(x, y, modifiers), min(p_value, 1.0))


def _largest_p(scores: Floats) -> float:
    return float(2 * scores.size * stats.norm.sf(np.abs(scores).max()))


def _shift_p(scores: Floats, x: Residuals, y: Residuals) -> float:
    """By the largest score; with many levels also by their sum of squares, as in a chi-square."""
    if scores.size < _POOLED_FROM:
        return _largest_p(scores)
    overlap = 1.0
    for side in (x, y):
        features = standardised(side.values[:, : side.n_main])
        overlap *= np.sum((features.T @ features / len(features)) ** 2) / side.n_main
    pooled = stats.chi2.sf(np.sum(scores**2) / overlap, scores.size / overlap)
    return 2 * min(_largest_p(scores), float(pooled))


def _effect_size(x: Residuals, y: Residuals, modifiers: Floats) -> float:
    """The largest canonical correlation of the residuals, less what chance alone would give."""
    left, right = _orthonormal(x.values), _orthonormal(y.values)
    chance = (np.sqrt(left.shape[1]) + np.sqrt(right.shape[1]) - 1) ** 2 / len(left)
    squares = [np.linalg.norm(left.T @ right, 2) ** 2]
    for weight in modifiers.T:
        modified = _orthonormal(x.values[:, : x.n_main] * weight[:, None])
        squares.append(np.linalg.norm(modified.T @ right, 2) ** 2)
    return float(np.sqrt(max(max(squares) - chance, 0) / max(1 - chance, 1e-9)))


def _orthonormal(values: Floats) -> Floats:
    spectrum, axes = np.linalg.eigh(values.T @ values)
    return np.asarray(values @ (axes / np.sqrt(np.maximum(spectrum, 0.01 * len(values)))))


def _modifiers(columns: Sequence[Column], given: Floats) -> Floats:
    """Weights under which an effect shows whose sign depends on a given column."""
    weights: list[Floats] = [np.zeros((len(given), 0))]
    for column, values in zip(columns, given.T, strict=True):
        common = np.equal.outer(values, np.arange(3)) * 1.0
        weights.append(common if column.unordered else ranks(values)[:, None])
    found = np.hstack(weights)
    return standardised(found[:, found.std(axis=0) > 0.1][:, :_MAX_MODIFIERS])


def _cell_means(values: Floats, cell: Ints) -> Floats:
    totals = np.column_stack([np.bincount(cell, each) for each in values.T])
    return np.asarray((totals / np.bincount(cell)[:, None])[cell])
