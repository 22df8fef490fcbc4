"""The terms from which equations are built, and their design matrices."""

from collections.abc import Callable, Iterable, Sequence
from functools import reduce
from math import prod
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np
from scipy import linalg, sparse
from scipy.interpolate import CubicSpline

from causalfair._utils.arrays import Floats, Ints, ranked, slices
from causalfair._utils.weights import median, some, tally, variance
from causalfair.inputs.columns import Column
from causalfair.mechanisms.cases import Sample

_MAX_KNOTS = 14
_SPARSE_FROM = 24  # columns, beyond two for each term
_CACHED_CELLS = 60_000


class Factor(NamedTuple):
    """A function of one parent: "main", "log", "square", "mass", a "curve" or a "step"."""

    parent: int
    shape: str = "main"
    at: float = 0  # which curve, or where the step is


Term: TypeAlias = tuple[Factor, ...]  # a product; the empty one is the intercept
Columns: TypeAlias = Callable[[Term], Floats]
Design: TypeAlias = Any  # a dense or a sparse matrix


class _NumericShapes:
    """Functions of a numeric parent, each of about unit variance."""

    mass_share = 0.0  # engines stored by 0.1 did not centre that function

    def __init__(self, column: Column, x: Floats, weights: Floats | None) -> None:
        values, counts = tally(x, weights)
        self.mean = np.average(values, 0, counts)
        self.scale = np.sqrt(variance(values, counts)) if len(values) > 1 else 1.0
        self.masses = np.array(column.masses)
        self.mass_share = float(np.average(np.isin(values, self.masses), 0, counts))
        skewness = np.average(self.main(values) ** 2 * self.main(values), 0, counts)
        self.n_values = len(values)
        self.has_log = bool(len(values) > 3 and values[0] >= 0 and skewness > 0.5)
        self.curves_on_log = self.has_log and skewness > 1
        if self.has_log:
            positive = values[values > 0]
            middle = 0.0 if values[0] > 0 else median(x[x > 0], some(weights, x > 0))
            self.offset = 0.0 if values[0] > 0 else max(positive[0], middle / 20)
            self.lowest = values[0] / 2
            logs = np.log(values + self.offset)
            self.log_mean = np.average(logs, 0, counts)
            self.log_scale = np.sqrt(variance(logs, counts))
        self.n_curves = 0
        if len(values) > 2:
            self._fit_curves(self._curve_axis(values), counts)

    def main(self, x: Floats) -> Floats:
        result: Floats = (x - self.mean) / self.scale
        return result

    def log(self, x: Floats) -> Floats:
        logs = np.log(np.maximum(x, self.lowest) + self.offset)
        result: Floats = (logs - self.log_mean) / self.log_scale
        return result

    def square(self, x: Floats) -> Floats:
        return self.main(x) ** 2 - 1

    def mass(self, x: Floats) -> Floats:
        return np.asarray(np.isin(x, self.masses) - self.mass_share)

    def curves(self, x: Floats) -> Floats:
        """Evaluate natural cubic splines, orthonormal over the training rows, smoothest first."""
        return _natural(self.spline, self._curve_axis(x))

    def _curve_axis(self, x: Floats) -> Floats:
        return self.log(x) if self.curves_on_log else self.main(x)

    def _fit_curves(self, values: Floats, counts: Ints) -> None:
        """Place knots, and order the splines on them by roughness (the Demmler–Reinsch basis)."""
        knots = values
        if len(values) > _MAX_KNOTS:
            # The root keeps one heavy value from attracting every knot.
            shares = np.linspace(0.005, 0.995, _MAX_KNOTS)
            knots = np.quantile(values, shares, weights=np.sqrt(counts), method="inverted_cdf")
        knots = knots[np.diff(knots, prepend=-np.inf) > 1e-3 * np.ptp(knots)]
        if len(knots) < 3:
            return
        cardinal = CubicSpline(knots, np.eye(len(knots)), bc_type="natural")
        basis = _natural(cardinal, values)
        grid = np.linspace(knots[0], knots[-1], 2000)
        bend = cardinal(grid, 2)
        moments = basis.T @ (basis * (counts / counts.sum())[:, None])
        _, vectors = linalg.eigh(bend.T @ bend, moments + 1e-12 * np.eye(len(knots)))
        self.spline = CubicSpline.construct_fast(cardinal.c @ vectors[:, 2:], cardinal.x)
        self.n_curves = len(knots) - 2


def _natural(spline: CubicSpline, x: Floats) -> Floats:
    """Evaluate a spline, continued by straight lines beyond its knots."""
    low, high = spline.x[0], spline.x[-1]
    values: Floats = spline(np.clip(x, low, high))
    for edge, outside in ((low, x < low), (high, x > high)):
        values[outside] += (x[outside, None] - edge) * spline(edge, 1)
    return values


class Basis:
    """Every term that the parents of one column offer."""

    interacting: tuple[int, ...] = ()  # parents whose products are offered all at once

    def __init__(self, parents: Sequence[Column], x: Floats, weights: Floats | None = None) -> None:
        self.parents = tuple(parents)
        self._shapes = {
            i: _NumericShapes(parent, x[:, i], weights)
            for i, parent in enumerate(parents)
            if not parent.unordered
        }

    @classmethod
    def of(cls, sample: Sample) -> Self:
        basis = cls(sample.parents, sample.x, sample.weights)
        basis.interacting = sample.interacting
        return basis

    def shapes(self, parent: int) -> _NumericShapes:
        """Return an ordered parent's functions, which say how it was standardised."""
        return self._shapes[parent]

    def main_terms(self) -> list[Term]:
        """List each parent's linear or one-hot term."""
        return [(Factor(i),) for i in range(len(self.parents)) if self.width((Factor(i),))]

    def simple_bends(self, parent: int) -> list[Term]:
        """List a parent's one-column departures from a straight line."""
        shapes = self._shapes.get(parent)
        if shapes is None or shapes.n_values < 3:
            return []
        offered = {"square": True, "log": shapes.has_log, "mass": len(shapes.masses) > 0}
        return [(Factor(parent, shape),) for shape, useful in offered.items() if useful]

    def spline(self, parent: int, flexibility: int) -> list[Term]:
        """List a parent's line and its `flexibility` smoothest curves; none if it has no spline."""
        shapes = self._shapes.get(parent)
        if shapes is None or not shapes.n_curves:
            return []
        axis = Factor(parent, "log" if shapes.curves_on_log else "main")
        orders = range(min(flexibility, shapes.n_curves))
        return [(axis,), *((Factor(parent, "curve", order),) for order in orders)]

    def sharpest_step(self, parent: int, x: Floats, sums: Floats, weights: Floats) -> list[Term]:
        """Offer a step where the residuals jump most along a parent, since no spline fits one.

        `sums` are the residuals times the weights.
        """
        if parent not in self._shapes or self._shapes[parent].n_values <= _MAX_KNOTS:
            return []
        values, codes = ranked(x[:, parent])
        if len(values) < 2:
            return []
        rows, total = (np.r_[0, np.bincount(codes, w).cumsum()] for w in (weights, sums))
        before, window = rows[1:-1], rows[-1] / 40
        left, right = (np.interp(before + side, rows, total) for side in (-window, window))
        best = np.abs(left + right - 2 * total[1:-1]).round(6).argmax()
        return [(Factor(parent, "step", step_after(values, int(best))),)]

    def price(self, term: Term) -> int:
        """Count a term's parameters. The search for a step's place counts as one more."""
        return self.width(term) + (len(term) == 1 and term[0].shape == "step")

    def width(self, term: Term) -> int:
        """Count the columns that a term has in a design."""
        width = 1
        for factor in term:
            if factor.parent not in self._shapes:
                width *= len(self.parents[factor.parent].values) - 1
        return width

    def ridge(self, terms: Iterable[Term]) -> Floats:
        """Return weak prior precisions, which keep rare levels and separated classes finite."""
        labelled = [any(f.parent not in self._shapes for f in term) for term in terms]
        return np.repeat(np.where(labelled, 0.1, 0.002), [self.width(term) for term in terms])

    def least_information(self, terms: Sequence[Term]) -> Floats:
        """Return the precision at which each effect is known to one unit of the predictor."""

        def span(factor: Factor) -> float:
            shapes = self._shapes.get(factor.parent)
            two_labels = shapes and shapes.n_values == 2 and self.parents[factor.parent].levels
            return 1 / shapes.scale if shapes and two_labels else 1.0

        spans = [prod(map(span, term)) for term in terms]
        return np.repeat(np.square(spans, dtype=float), np.fromiter(map(self.width, terms), int))

    def evaluator(self, x: Floats) -> Columns:
        """Return a function from a term to its columns, which computes each factor once."""
        curves: dict[int, tuple[Floats, Ints]] = {}  # by distinct value, and each row's among them
        known: dict[Factor, Floats] = {}

        def evaluate(factor: Factor) -> Floats:
            values = x[:, factor.parent]
            if factor.parent not in self._shapes:
                return np.equal.outer(self.parents[factor.parent].values[1:], values).T * 1.0
            if factor.shape == "curve":
                if factor.parent not in curves:
                    distinct, place = ranked(values)
                    curves[factor.parent] = self._shapes[factor.parent].curves(distinct), place
                table, place = curves[factor.parent]
                return table[:, int(factor.at)].take(place)[:, None]
            if factor.shape == "step":
                return (values[:, None] > factor.at) * 1.0
            shaped: Floats = getattr(self._shapes[factor.parent], factor.shape)(values)
            return shaped[:, None]

        def columns(term: Term) -> Floats:
            for factor in term:
                if factor not in known:
                    known[factor] = evaluate(factor)
            return reduce(_row_products, [known[f] for f in term]) if term else np.ones((len(x), 1))

        return columns

    def is_sparse(self, terms: Sequence[Term]) -> bool:
        """Whether a design of these terms would be mostly zeros."""
        return sum(map(self.width, terms)) >= _SPARSE_FROM + 2 * len(terms)

    def design(
        self, terms: Sequence[Term], x: Floats, columns: Columns | None = None, dense: bool = False
    ) -> Design:
        """Build the design matrix, which is sparse if it is wide.

        `columns` is an evaluator for `x`, where the caller keeps one.
        """
        widths, columns = list(map(self.width, terms)), columns or self.evaluator(x)
        if dense or not self.is_sparse(terms):
            return np.vstack([np.empty((0, len(x))), *(columns(term).T for term in terms)]).T
        places, values = np.zeros((len(terms), len(x)), np.intp), np.ones((len(terms), len(x)))
        for term, place, value in zip(terms, places, values, strict=True):
            place[:], value[:] = self._entry(term, x, columns)
        places += np.cumsum([0, *widths[:-1]])[:, None]
        filled = values.T != 0
        starts = np.r_[0, filled.sum(axis=1).cumsum()]
        return sparse.csr_array((values.T[filled], places.T[filled], starts), (len(x), sum(widths)))

    def predictor(
        self, terms: Sequence[Term], coefficients: Floats, x: Floats, columns: Columns
    ) -> Floats:
        """Multiply the design by its coefficients, without building the design."""
        total, start = np.zeros(len(x)), 0
        for term in terms:
            place, value = self._entry(term, x, columns)
            total += coefficients.take(start + place, mode="clip") * value
            start += self.width(term)
        return total

    def _entry(self, term: Term, x: Floats, columns: Columns) -> tuple[Any, Any]:
        """Return, for each row, the one column of a term that it fills, and the value there."""
        place: Any = 0
        values: list[Any] = []
        for factor in term:
            if factor.parent in self._shapes:
                values.append(columns((factor,))[:, 0])
            else:  # labels are coded 0, 1, ..., and the first has no column
                level = x[:, factor.parent].astype(np.intp) - 1
                place = place * self.width((factor,)) + level
                values.append(level >= 0)
        return place, reduce(np.multiply, values) if values else 1.0

    def formula(self, terms: Iterable[Term]) -> str:
        """Write the terms as the right side of a formula."""

        def name(factor: Factor) -> str:
            shape = {"curve": "spline", "mass": "at_mass"}.get(factor.shape, factor.shape)
            parent = str(self.parents[factor.parent].name)
            if shape == "step":
                return f"({parent} > {factor.at:.4g})"
            return parent if shape == "main" else f"{shape}({parent})"

        names = dict.fromkeys(":".join(map(name, term)) for term in sorted(terms, key=len) if term)
        return " + ".join(names) or "1"


def step_after(values: Floats, at: int) -> float:
    """Place a step between two values, slightly off centre so that no point of a grid is on it."""
    return float(values[at] + 0.499 * (values[at + 1] - values[at]))


def _row_products(left: Floats, right: Floats) -> Floats:
    width = left.shape[1] * right.shape[1]
    return (left.T[:, None, :] * right.T[None, :, :]).reshape(width, len(left)).T


def column_means(design: Design, weights: Floats | None) -> Floats:
    means = design.mean(axis=0) if weights is None else design.T @ weights / weights.sum()
    return np.asarray(means).ravel()


def scaled_rows(design: Design, weights: Floats) -> Design:
    """Multiply each row of a dense or sparse design by its weight."""
    if not sparse.issparse(design):
        return design * weights[:, None]
    values = design.data * weights.repeat(np.diff(design.indptr))
    return sparse.csr_array((values, design.indices, design.indptr), design.shape)


def cross_product(left: Design, weights: Floats, right: Design) -> Floats:
    """Compute left' diag(weights) right. A sparse design must be in rows (CSR)."""
    total = np.zeros((left.shape[1], right.shape[1]))
    if sparse.issparse(left) and sparse.issparse(right):
        from causalfair.mechanisms.regression.sparse_kernel import add_cross_product

        add_cross_product(_unsigned(left), np.ascontiguousarray(weights), _unsigned(right), total)
        return total
    if sparse.issparse(left):
        return np.asarray(scaled_rows(left, weights).T @ right)
    if sparse.issparse(right) or left.shape[1] < right.shape[1]:
        return cross_product(right, weights, left).T
    for part in slices(len(right), right.shape[1], _CACHED_CELLS):
        total += left[part].T @ (right[part] * weights[part, None])
    return total


def _unsigned(design: Design) -> tuple[Ints, Ints, Floats]:
    """Unpack a sparse design. Compiled code checks a signed index for being negative, each time."""
    starts, columns = (
        np.asarray(each, np.int64).view(np.uint64) for each in (design.indptr, design.indices)
    )
    return starts, columns, design.data
