"""Spline smoothing: ridge regression whose penalty is set by generalised cross-validation."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np

from causalfair._utils.arrays import Floats, Ints, on_distinct, steady
from causalfair._utils.weights import effective_weights, size_of
from causalfair.inputs.columns import Column
from causalfair.mechanisms.regression.basis import Basis, Term, column_means, cross_product

_MIN_ROWS = 8
_MIN_ROWS_TO_BEND = 50
_MAX_PRODUCTS = 40
_PENALTIES = np.logspace(-4, 9, 27)


class Trend:
    """A smooth conditional mean: additive splines and a few products, under a ridge penalty."""

    def __init__(
        self, parents: Sequence[Column], x: Floats, y: Floats, weights: Floats | None = None
    ) -> None:
        """Fit one trend for each column of `y`."""
        self.basis = Basis(parents, x, weights)
        self.intercept = np.average(y, 0, weights) if y.shape[1] else np.zeros(0)
        size, counts = size_of(weights, len(x)), effective_weights(weights, len(x))
        freedom = self._freedom(size) if size >= _MIN_ROWS and y.shape[1] else {}
        self.terms = list(freedom)
        self.coefficients: Floats = np.zeros((0, y.shape[1]))
        if self.terms:
            stretch = np.repeat(list(freedom.values()), list(map(self.basis.width, self.terms)))
            design = self.basis.design(self.terms, x)
            centre = column_means(design, weights)
            moments = cross_product(design, counts, design) - size * np.outer(centre, centre)
            centred = y - self.intercept
            self.coefficients = stretch[:, None] * _ridge(
                moments * np.outer(stretch, stretch),
                stretch[:, None] * (design.T @ (counts[:, None] * centred)),
                (counts[:, None] * centred**2).sum(axis=0),
                size,
            )
            self.intercept = self.intercept - centre @ self.coefficients

    def __call__(self, x: Floats) -> Floats:
        def mean(rows: Floats) -> Floats:
            design = self.basis.design(self.terms, rows)
            return np.asarray(design @ self.coefficients + self.intercept)

        return on_distinct(mean, x)

    def _freedom(self, n_rows: float) -> dict[Term, float]:
        """Choose the terms, each with a prior spread: wide for lines, narrow for rough curves."""
        basis, mains = self.basis, self.basis.main_terms()
        freedom = {term: 3.0 if basis.parents[term[0].parent].unordered else 30.0 for term in mains}
        if n_rows < _MIN_ROWS_TO_BEND:
            return freedom
        for parent in range(len(basis.parents)):
            for order, term in enumerate(basis.spline(parent, 8)):
                freedom.setdefault(term, max(order, 1) ** -1.5)
        products = [left + right for left, right in combinations(mains, 2)]
        if sum(map(basis.width, products)) <= _MAX_PRODUCTS:
            freedom |= dict.fromkeys(products, 0.5)
        return freedom


def best_penalties(
    penalties: Floats, spectrum: Floats, squares: Floats, total: Floats, size: float, price: float
) -> Ints:
    """Choose a ridge penalty for each target by generalised cross-validation; return positions.

    `spectrum` holds the eigenvalues of the centred design's moments. `squares` holds, by axis and
    target, the sum of squares that the axis explains, out of the target's `total`. Each degree of
    freedom counts `price` times.
    """
    shrink = spectrum / (spectrum + penalties[:, None])
    left = np.maximum(total - (shrink * (2 - shrink)) @ squares, 1e-12 * total)
    spare = np.maximum(size - 1 - price * shrink.sum(axis=1), 1e-9)
    return np.asarray((left / spare[:, None] ** 2).argmin(axis=0))


def _ridge(moments: Floats, products: Floats, total: Floats, size: float) -> Floats:
    """Solve the normal equations, with each target's best ridge penalty."""
    spectrum, axes = np.linalg.eigh(moments)
    kept = spectrum > 1e-12 * spectrum[-1] + 1e-9
    spectrum, axes = spectrum[kept], axes[:, kept]
    projections = axes.T @ products
    # Degrees of freedom count 1.4 times (Kim and Gu), as plain GCV overfits small samples.
    best = best_penalties(
        _PENALTIES, spectrum, projections**2 / spectrum[:, None], total, size, 1.4
    )
    return np.asarray(axes @ (projections / (spectrum[:, None] + _PENALTIES[best])))


class AdditiveIndex:
    """The few directions of the parents along which the means of some targets change most."""

    def __init__(
        self,
        parents: Sequence[Column],
        x: Floats,
        targets: Floats,
        width: int,
        weights: Floats | None = None,
    ) -> None:
        self.trend = Trend(parents, x, targets, weights)
        self.centre = np.average(targets, 0, weights)
        counts = effective_weights(weights, len(x))
        fitted = (self.trend(x) - self.centre) * np.sqrt(counts / counts.mean())[:, None]
        variances, axes = np.linalg.eigh(fitted.T @ fitted / len(x))
        chosen = np.flatnonzero(variances > 1e-4 * targets.var(axis=0).sum() + 1e-12)[-width:]
        axes = axes[:, chosen] / np.sqrt(variances[chosen])
        self.axes = axes * np.sign(np.sqrt(np.arange(2, len(axes) + 2)) @ axes)

    def __call__(self, x: Floats) -> Floats:
        """Compute standardised scores, rounded so that neither units nor the batch move a row."""
        return steady((self.trend(x) - self.centre) @ self.axes, bits=12)
