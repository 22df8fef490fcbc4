"""Mutual information and maximal correlation within one stratum, and their values by chance."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import special

from causalfair._utils.arrays import Floats, Ints


@dataclass(frozen=True)
class Variable:
    """A column as codes 0, 1, ...; those of a continuous one follow the order of its values."""

    codes: Ints
    continuous: bool
    n_gaps: int = 0  # the first codes stand for kinds of gap, and lie near no value

    def take(self, rows: Ints) -> Self:
        kept, codes = np.unique(self.codes[rows], return_inverse=True)
        n_gaps = int((kept < self.n_gaps).sum())
        return type(self)(codes, self.continuous and n_gaps < len(kept), n_gaps)

    def cells(self, shares: Floats, n_bins: int) -> Ints:
        """Levels, or quantile bins in which equal values stay together."""
        if not self.continuous:
            return self.codes
        bins = np.floor((self._ranks(shares) * n_bins).round(9)).clip(max=n_bins - 1)
        bins = np.where(self.codes < self.n_gaps, -1 - self.codes, bins)
        return np.unique(bins, return_inverse=True)[1]

    def functions(self, shares: Floats, pieces: int) -> Floats:
        """Columns that span every function of the levels, or broken lines in the normal score.

        Normal scores make the span free of units, and hold the best function of Gaussian data.
        """
        if not self.continuous:
            return np.eye(self.codes.max() + 1)[self.codes]
        score = special.ndtri(self._ranks(shares).clip(1e-12, 1 - 1e-12))[:, None]
        knots = special.ndtri(np.arange(1, pieces) / pieces)
        gaps = np.equal.outer(self.codes, np.arange(self.n_gaps))
        return np.hstack([np.ones_like(score), score, np.maximum(score - knots, 0), gaps])

    def _ranks(self, shares: Floats) -> Floats:
        mass = np.bincount(self.codes, shares)
        mass[: self.n_gaps] = 0
        return np.asarray((mass.cumsum() - mass / 2) / mass.sum())[self.codes]


@dataclass(frozen=True)
class Statistic:
    """A measure, and two ways to redraw it as if there were no dependence."""

    shuffled: Callable[[Ints], float]  # with the second variable's rows in this order
    flipped: Callable[[Floats], float]  # with these signs on each row's contribution


def mutual_information(a: Ints, s: Ints, shares: Floats) -> Statistic:
    shape = a.max() + 1, s.max() + 1

    def table(levels: Ints, weights: Floats) -> Floats:
        cells = np.bincount(a * shape[1] + levels, weights, shape[0] * shape[1])
        return np.asarray(cells, dtype=float).reshape(shape)

    def shuffled(order: Ints) -> float:
        joint = table(s[order], shares)
        apart = np.outer(joint.sum(axis=1), joint.sum(axis=0))
        return max(float(special.rel_entr(joint, apart).sum()), 0.0) if min(shape) > 1 else 0.0

    of_a, of_s = np.bincount(a, shares), np.bincount(s, shares)

    def flipped(signs: Floats) -> float:
        """Near independence the information is half of Pearson's mean square contingency."""
        excess = table(s, shares * signs)
        excess = excess - np.outer(of_a, excess.sum(axis=0))
        excess = excess - np.outer(excess.sum(axis=1), of_s)
        return float((excess**2 / np.outer(of_a, of_s)).sum() / 2)

    return Statistic(shuffled, flipped)


def maximal_correlation(a: Floats, s: Floats, given: Floats, shares: Floats) -> Statistic:
    """The first canonical correlation of two spans, once the span of `given` is taken out."""
    root = np.sqrt(shares)[:, None]
    left, right = (residual_axes(root * each, root * given) for each in (a, s))
    weighted, plain = left * root, right / root

    def largest(product: Floats) -> float:
        return min(float(np.linalg.norm(product, 2)), 1.0) if product.size else 0.0

    return Statistic(
        lambda order: largest(weighted.T @ plain[order]),
        lambda signs: largest(left.T @ (right * signs[:, None])),
    )


def residual_axes(columns: Floats, given: Floats) -> Floats:
    """Orthonormal columns that span what `given` leaves unexplained of `columns`."""
    known, own = _axes(_unit(given)), _unit(columns)
    return _axes(own - known @ (known.T @ own))


def _unit(columns: Floats) -> Floats:
    lengths = np.linalg.norm(columns, axis=0)
    return np.asarray(columns[:, lengths > 0] / lengths[lengths > 0])


def _axes(columns: Floats) -> Floats:
    axes, lengths, _ = np.linalg.svd(columns, full_matrices=False)
    return np.asarray(axes[:, lengths > 1e-9])
