"""Noise of any shape, such as several humps or sharp edges, as a mixture of normal laws."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special
from scipy.optimize import elementwise

from causalfair._utils.arrays import Floats, Ints, spread_sample
from causalfair.inputs.errors import ConvergenceError
from causalfair.mechanisms.base import Description
from causalfair.mechanisms.cases import Sample
from causalfair.mechanisms.families.location_scale import (
    LocationScaleLaw,
    MeasurementScale,
    Noise,
    Standard,
    finish,
)
from causalfair.mechanisms.flexible.index import Loss
from causalfair.mechanisms.regression.basis import Basis
from causalfair.mechanisms.regression.likelihood import (
    SEARCH_ROWS,
    Curvature,
    Likelihood,
    LikelihoodFit,
    Terms,
    select_terms,
)

_PARTS = 2, 3, 4, 6
_SHAPES = "share", "width", "skew"
_NARROWEST = 0.04  # of the noise's spread
_EM_STEPS = 40


@dataclass(frozen=True)
class Mixture(Noise):
    """Noise as a mixture of normal laws.

    Beside location and scale, the parents may set three predictors. "share" moves weight to the
    higher parts, "width" widens all parts, and "skew" widens the higher ones.
    """

    means: Floats  # each of these is a column, with a row for each part
    log_widths: Floats
    log_shares: Floats

    def name(self, terms: Terms) -> str:
        return f", mixture of {len(self.means)} normals"

    def likelihood(self, residuals: Floats) -> Likelihood:
        return _Mixed(self, residuals)

    def parts(self, eta: Floats) -> tuple[Floats, Floats]:
        """Compute the logarithms of the shares and of the widths, by part and row.

        Either has a single column if it is the same in every row.
        """
        share, width, skew = (each if each.any() else each[:1] for each in eta[2:])
        shares = self.log_shares + self.means * share
        return shares - _summed(shares)[0], self.log_widths + width + self.means * skew

    def score(self, residuals: Floats, eta: Floats) -> Floats:
        log_shares, log_widths = self.parts(eta)
        r = (residuals - eta[0]) * np.exp(-eta[1])
        return _normal_score(log_shares, (r - self.means) * np.exp(-log_widths))

    def residual(self, z: Floats, eta: Floats, row: Ints | slice) -> Floats:
        """Turn normal scores into residuals, by inverting the distribution numerically."""
        log_shares, log_widths = np.broadcast_arrays(*self.parts(eta[:, row]), z)[:2]
        widths = np.exp(log_widths)

        def excess(r: Floats, at: Ints) -> Floats:
            return _normal_score(log_shares[:, at], (r - self.means) / widths[:, at]) - z[at]

        ends = self.means + widths * z
        bracket = ends.min(axis=0) - 1e-6, ends.max(axis=0) + 1e-6
        r = elementwise.find_root(
            excess, bracket, args=(np.arange(len(z)),), tolerances={"xatol": 1e-11}
        ).x
        return np.asarray(eta[0][row] + r * np.exp(eta[1])[row])


def _normal_score(log_shares: Floats, u: Floats) -> Floats:
    """Turn a mixture's rank into a normal score, given the standardised distance to each part.

    It works from the nearer tail, so that an outlier keeps a rank of its own.
    """
    side = np.where((np.exp(log_shares) * u).sum(axis=0) > 0, -1.0, 1.0)
    logs = log_shares + special.log_ndtr(side * u)
    top = logs.max(axis=0)
    tail = np.minimum(top + np.log(np.exp(logs - top).sum(axis=0)), -1e-300)
    return np.asarray(side * special.ndtri_exp(tail))


class _Mixed(Likelihood):
    """The likelihood of residuals under a mixture with fixed parts."""

    exact_curvature = False

    def __init__(self, mixture: Mixture, y: Floats) -> None:
        self.mixture, self.y = mixture, y

    def slopes(self, eta: Floats) -> tuple[Floats, Floats]:
        """Compute the log-likelihood, and its slopes in location, scale and the three shapes."""
        (log_shares, log_widths), means = self.mixture.parts(eta), self.mixture.means
        shrink, narrow = np.exp(-eta[1]), np.exp(-log_widths)
        r = (self.y - eta[0]) * shrink
        u = (r - means) * narrow
        each, chances = _summed(log_shares - log_widths - u * u / 2)
        pull, by_width = (chances * u * narrow).sum(axis=0), chances * (u * u - 1)
        by_share = means[:, 0] @ (chances - np.exp(log_shares))
        slopes = pull * shrink, pull * r - 1, by_share, by_width.sum(axis=0), means[:, 0] @ by_width
        return each - eta[1], np.array(slopes)

    def curvature(self, eta: Floats, slopes: Floats, active: list[int]) -> Curvature:
        """Use the scores' outer product: between humps, the true curvature has the wrong sign."""
        return lambda k, j: slopes[k] * slopes[j]


def _summed(logs: Floats) -> tuple[Floats, Floats]:
    """From logarithms, compute the log of each column's sum, and each entry's share of it."""
    top = logs.max(axis=0)
    terms = np.exp(logs - top)
    total = terms.sum(axis=0)
    return top + np.log(total), terms / total


def _of_residuals(
    sample: Sample, standard: Standard, eta: Floats, sizes: tuple[int, ...]
) -> tuple[float, Mixture]:
    """Fit mixtures of these sizes to a fit's residuals; return the lowest BIC and its mixture.

    No part is narrower than the column's grid.
    """
    shrink, weights = np.exp(-eta[1]), sample.effective_weights
    r = (standard.forward(sample.y, sample.x) - eta[0]) * shrink
    grid = sample.column.step * np.median(standard.scale.slope(sample.y) * shrink) / standard.unit
    bic, found = _binned(r, weights, sizes, max(_NARROWEST, grid))
    return bic + 2 * weights @ eta[1], found


def mixture_loss(targets: Floats, weights: Floats, outputs: Floats) -> Loss:
    """Build a network's loss from a mixture that is fitted to its present residuals.

    Narrow humps fix the centre far more precisely than their overall spread would.
    """
    unit = np.sqrt(np.average((targets - outputs) ** 2, weights=weights) + 1e-6)
    noise = _binned((targets - outputs) / unit, weights, (4,), 2 * _NARROWEST)[1]
    likelihood = noise.likelihood(targets)

    def loss(outputs: Floats) -> tuple[Floats, Floats, Floats]:
        eta = np.zeros((2 + len(_SHAPES), len(outputs)))
        eta[0], eta[1] = outputs, np.log(unit)
        each, slopes = likelihood.slopes(eta)
        information = np.average(slopes[0] ** 2, weights=weights) + 1e-9
        return -weights * each, weights * slopes[0], weights * information

    return loss


def _binned(
    r: Floats, weights: Floats, sizes: tuple[int, ...], narrowest: float
) -> tuple[float, Mixture]:
    """Fit mixtures to binned values by expectation–maximisation; return the best by BIC."""
    bins = np.unique((r / _NARROWEST * 2).round(), return_inverse=True)[1]
    mass = np.bincount(bins, weights)
    centres, fits = np.bincount(bins, weights * r) / mass, []
    for size in sizes:
        part = np.minimum((mass.cumsum() - mass / 2) / mass.sum() * size // 1, size - 1)
        chances = (part == np.arange(size)[:, None]) + 1e-3
        for _ in range(_EM_STEPS):
            held = (chances @ mass + 1e-9)[:, None]
            means = (chances @ (mass * centres))[:, None] / held
            squares = (centres - means) ** 2
            # One row's worth of the whole spread keeps a part from closing in on a few rows.
            spread = np.maximum(
                ((chances * squares @ mass)[:, None] + 1) / (held + 1), narrowest**2
            )
            mixture = Mixture(means, np.log(spread) / 2, np.log(held / held.sum()))
            each, chances = _summed(mixture.log_shares - mixture.log_widths - squares / spread / 2)
        fits.append((3 * size * np.log(mass.sum()) - 2 * each @ mass, mixture))
    return min(fits, key=lambda fit: fit[0])


def fit_mixture(
    sample: Sample, like: LocationScaleLaw, scales: list[MeasurementScale]
) -> tuple[LocationScaleLaw, Description]:
    """Fit a location-scale law whose noise is a mixture.

    It starts from `like`, a fit with the same parents. If that is a mixture already, its scale is
    kept; otherwise one is chosen from `scales`.
    """
    searched, own = sample.take(spread_sample(len(sample), SEARCH_ROWS)), like.equations
    if isinstance(like.noise, Mixture):
        standard, noise, terms, start = like.standard, like.noise, own.terms, own.coefficients
        if not any(terms[name] for name in _SHAPES):
            noise = _of_residuals(searched, standard, own(searched.x), (len(noise.means),))[1]
        fit = _fit(searched, standard.likelihood(searched, noise), own.basis, terms, start)
    else:
        standard, noise, fit = _started(searched, like, scales)
    return finish(sample, standard, select_terms(fit), noise)


def _fit(
    sample: Sample, likelihood: Likelihood, basis: Basis, terms: Terms, start: Any = None
) -> LikelihoodFit:
    return LikelihoodFit(likelihood, basis, sample.x, sample.effective_weights, terms, start)


def _started(
    sample: Sample, like: LocationScaleLaw, scales: list[MeasurementScale]
) -> tuple[Standard, Mixture, LikelihoodFit]:
    """Choose the scale and the number of parts for a first mixture, and fit it."""
    basis, starts = like.equations.basis, []
    mains = ((), *(term for term in basis.main_terms() if basis.width(term) < 10))
    terms = {"location": like.equations.terms["location"], "scale": mains}
    # Humps and sharp edges pass for a bounded column, so that scale is not offered.
    for scale in (each for each in scales if each.name != "logit"):
        standard = Standard.of(scale, basis, sample)
        fit = _fit(sample, standard.likelihood(sample), basis, terms | {"skew": (), "tail": ()})
        bic = _of_residuals(sample, standard, fit.eta, (4,))[0] + standard.jacobian(sample)
        starts.append((bic + np.log(len(sample)) * (scale.name != "raw"), standard, fit))
    _, standard, fit = min(starts, key=lambda start: start[0])
    # Two parts come first, since pooling blurs humps whose shares or distance vary.
    terms |= {"share": mains, "width": mains, "skew": ((),)}
    start: dict[str, Floats] = {
        name: np.zeros(sum(map(basis.width, each))) for name, each in terms.items()
    }
    start |= {name: fit.coefficients[name] for name in ("location", "scale")}
    fits = []
    for sizes in (_PARTS[:1], _PARTS[1:]):
        noise = _of_residuals(sample, standard, fit.eta, sizes)[1]
        with suppress(ConvergenceError):
            fit = _fit(sample, standard.likelihood(sample, noise), basis, terms, start)
            fits.append((fit.bic + 3 * len(noise.means) * np.log(fit.n_rows), noise, fit))
            start |= {name: fit.coefficients[name] for name in ("location", "scale")}
    if not fits:
        raise ConvergenceError("The mixture's fit did not converge.")
    return standard, *min(fits, key=lambda each: each[0])[1:]
