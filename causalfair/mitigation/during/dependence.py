"""Measures of how a model's logits depend on the group, each with its gradient in the logits."""

import numpy as np
from numpy.polynomial import legendre
from scipy import special

from causalfair._utils.arrays import Floats, Ints

_RIDGE = 1e-6
_GRID = np.linspace(0, 1, 21)
_BANDWIDTH = 0.1


def prejudice(logits: Floats, groups: Ints) -> tuple[float, Floats]:
    """The mutual information between the group and a decision drawn with the model's chance."""
    chances, sizes = special.expit(logits), np.bincount(groups)
    own = np.clip(np.bincount(groups, chances) / sizes, 1e-12, 1 - 1e-12)
    overall = sizes @ own / len(logits)
    divergence = special.rel_entr(own, overall) + special.rel_entr(1 - own, 1 - overall)
    slope = (special.logit(own) - special.logit(overall))[groups] * chances * (1 - chances)
    return float(sizes @ divergence / len(logits)), slope / len(logits)


def polynomials(shares: Floats, degree: int) -> Floats:
    """Legendre polynomials of degrees 1 and up, for values between 0 and 1."""
    return np.asarray(legendre.legvander(2 * shares - 1, degree)[:, 1:])


def soft_bins(shares: Floats) -> Floats:
    """Values between 0 and 1, each spread over a grid by a Gaussian kernel."""
    return np.asarray(special.softmax(-0.5 * ((shares[:, None] - _GRID) / _BANDWIDTH) ** 2, axis=1))


def _inverse_root(centred: Floats) -> Floats:
    variances, axes = np.linalg.eigh(centred.T @ centred / len(centred))
    return np.asarray(axes / np.sqrt(np.maximum(variances, 0) + _RIDGE))


def whitened(basis: Floats) -> Floats:
    """The same functions, centred and made uncorrelated with variance 1."""
    centred = basis - basis.mean(axis=0)
    return np.asarray(centred @ _inverse_root(centred))


def squared_hgr(logits: Floats, basis: Floats, degree: int) -> tuple[float, Floats]:
    """The largest squared correlation of a polynomial in the chance with a `whitened` basis."""
    chances = special.expit(logits)
    powers = polynomials(chances, degree)
    powers -= powers.mean(axis=0)
    root = _inverse_root(powers)
    left, correlations, right = np.linalg.svd(root.T @ (powers.T @ basis) / len(logits))
    coefficients, rho = root @ left[:, 0], correlations[0]
    # At a maximum, the best pair of functions may be held fixed while differentiating.
    steepness = 2 * legendre.legval(2 * chances - 1, legendre.legder(np.r_[0, coefficients]))
    slope = 2 * rho * (basis @ right[0] - rho * powers @ coefficients) * steepness
    return float(rho**2), slope * chances * (1 - chances) / len(logits)


def chi_square(logits: Floats, memberships: Floats) -> tuple[float, Floats]:
    """Pearson's divergence from independence, of the chance on a grid and the group."""
    chances = special.expit(logits)
    bins = soft_bins(chances)
    joint = bins.T @ memberships / len(logits)
    by_bin = joint.sum(axis=1, keepdims=True)
    lift = joint / (by_bin * joint.sum(axis=0))
    terms = (joint * lift).sum(axis=1, keepdims=True)
    by_cell = 2 * lift - terms / by_bin
    moves = bins * (_GRID - (bins @ _GRID)[:, None]) / _BANDWIDTH**2
    slope = (moves * (memberships @ by_cell.T)).sum(axis=1)
    return float(terms.sum() - 1), slope * chances * (1 - chances) / len(logits)
