"""Continuous columns: location, spread, skewness and tail weight, each given the parents."""

from abc import ABC, abstractmethod
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
from scipy import special, stats

from causalfair._utils.arrays import EVERY, Bools, Floats, Ints, spread_sample
from causalfair._utils.weights import effective_size, median, size_of, some, tally, variance
from causalfair.inputs.errors import ConvergenceError
from causalfair.mechanisms.base import Description, explained_variance
from causalfair.mechanisms.cases import ParentGroups, Sample
from causalfair.mechanisms.noise import NormalScores
from causalfair.mechanisms.regression.basis import Basis
from causalfair.mechanisms.regression.likelihood import (
    SEARCH_ROWS,
    Equations,
    Likelihood,
    LikelihoodFit,
    Terms,
    least_squares,
    select_terms,
)

_MIN_ROWS_TO_SEARCH = 30
_MIN_ROWS_FOR_QUANTILES = 100
_OWN_QUANTILES_BELOW = 0.01  # p-value of a Kolmogorov–Smirnov test


@dataclass(frozen=True)
class MeasurementScale:
    """A raw, log, square-root or logit scale, continued by tangents beyond the training range."""

    name: str
    low: float
    high: float
    floor: float = 0.0
    ceiling: float = np.inf

    def forward(self, y: Floats) -> Floats:
        inside = np.clip(y, self.low, self.high)
        return self._curve(inside) + self.slope(inside) * (y - inside)

    def inverse(self, t: Floats) -> Floats:
        """Map values on this scale back to the column's own units."""
        if self.name == "raw":
            return t
        inside = np.clip(t, *self._curve(np.array([self.low, self.high])))
        if self.name == "logit":
            y = self.floor + special.expit(inside) * (self.ceiling - self.floor)
        else:
            y = self.floor + (np.exp(inside) if self.name == "log" else inside**2)
        result: Floats = y + (t - inside) / self.slope(y)
        return result

    def slope(self, y: Floats) -> Floats:
        if self.name == "raw":
            return np.ones_like(y)
        if self.name == "sqrt":
            return np.asarray(0.5 / np.sqrt(y - self.floor))
        return 1 / (y - self.floor) + 1 / (self.ceiling - y)

    def _curve(self, y: Floats) -> Floats:
        if self.name == "raw":
            return y
        if self.name == "sqrt":
            return np.asarray(np.sqrt(y - self.floor))
        t: Floats = np.log(y - self.floor)
        return t if self.name == "log" else t - np.log(self.ceiling - y)


def plausible_scales(y: Floats, weights: Floats | None = None) -> list[MeasurementScale]:
    """List the raw scale, and those that suit a column with a lower bound or with two bounds."""
    values = np.unique(y)
    low, high = float(values[0]), float(values[-1])
    scales = [MeasurementScale("raw", low, high)]
    if len(values) < 30:
        return scales
    span = high - low
    # Where a bound is not a natural one, it lies about one spacing beyond the extreme value.
    floor = low - max((values[5] - low) / 5, 1e-9 * span, 1e-12 * abs(low))
    ceiling = high + max((high - values[-6]) / 5, 1e-9 * span, 1e-12 * abs(high))
    if 0 < low < span:
        floor = 0.0
    if median(y, weights) - low < 0.35 * span:
        scales += [
            MeasurementScale("log", low, high, floor),
            MeasurementScale("sqrt", low, high, floor),
        ]
    natural = [top for top in (1.0, 100.0) if low > 0 and top / 2 < high < top]
    if natural:
        scales.append(MeasurementScale("logit", low, high, 0.0, natural[0]))
    elif ceiling - high < 0.01 * span:
        scales.append(MeasurementScale("logit", low, high, floor, ceiling))
    return scales


class _SinhArcsinh(Likelihood):
    """The likelihood of Jones and Pewsey's family, which is normal at zero skew and tail."""

    def __init__(self, y: Floats) -> None:
        self.y = y

    def slopes(self, eta: Floats) -> tuple[Floats, Floats]:
        """Compute the log-likelihood, and its slopes in location, spread, skew and tail."""
        location, log_spread, skew, log_tail = eta
        tail, inverse_width = np.exp(log_tail), np.exp(-log_spread - log_tail)
        r = (self.y - location) * inverse_width
        root = np.sqrt(1 + r * r)
        arc = np.copysign(np.log(np.abs(r) + root), r)  # as arcsinh, but several times quicker
        grown = np.exp(tail * arc - skew)
        z, cosh = (grown - 1 / grown) / 2, (grown + 1 / grown) / 2
        by_angle = z / cosh - z * cosh
        by_r = by_angle * tail / root - r / root**2
        slopes = [-by_r * inverse_width, -by_r * r - 1, -by_angle, by_angle * tail * arc - by_r * r]
        return np.log(cosh / root) - z**2 / 2 - log_spread, np.array(slopes)

    def curvature(self, eta: Floats, slopes: Floats, active: list[int]) -> Floats:
        if max(active) > 1:
            return super().curvature(eta, slopes, active)
        result, shrink = np.zeros((len(eta), *eta.shape)), np.exp(-eta[1])  # the normal law's
        result[0, 0], result[1, 1] = shrink**2, 2 * (slopes[1] + 1)
        result[0, 1] = result[1, 0] = 2 * slopes[0]
        return result


class Noise(ABC):
    """A law for the residuals. `eta` holds its location, its log spread and then its shape."""

    @abstractmethod
    def name(self, terms: Terms) -> str:
        """Return the words that this law adds to the family's name."""

    @abstractmethod
    def likelihood(self, residuals: Floats) -> Likelihood:
        """Return the likelihood of these residuals."""

    @abstractmethod
    def score(self, residuals: Floats, eta: Floats) -> Floats:
        """Turn residuals into standard normal scores."""

    @abstractmethod
    def residual(self, z: Floats, eta: Floats, row: Ints | slice) -> Floats:
        """Turn normal scores into residuals, under the predictors `eta[:, row]`."""


class _OneHump(Noise):
    """Sinh-arcsinh noise: one mode, with any skewness and tail weight."""

    def name(self, terms: Terms) -> str:
        return ", sinh-arcsinh" if terms["skew"] or terms["tail"] else ""

    def likelihood(self, residuals: Floats) -> Likelihood:
        return _SinhArcsinh(residuals)

    def score(self, residuals: Floats, eta: Floats) -> Floats:
        location, log_spread, skew, log_tail = eta
        r = (residuals - location) / np.exp(log_spread + log_tail)
        return np.asarray(np.sinh(np.clip(np.exp(log_tail) * np.arcsinh(r) - skew, -200, 200)))

    def residual(self, z: Floats, eta: Floats, row: Ints | slice) -> Floats:
        location, log_spread, skew, log_tail = eta
        r = np.sinh(np.clip((np.arcsinh(z) + skew[row]) / np.exp(log_tail)[row], -200, 200))
        return np.asarray(location[row] + r * np.exp(log_spread + log_tail)[row])


_ONE_HUMP = _OneHump()


@dataclass(frozen=True)
class Standard:
    """Standardises a column: its least-squares residuals on a scale, in units of their spread.

    The likelihood is fitted to these, so its weak priors never shrink the linear part.
    """

    scale: MeasurementScale
    line: Equations
    unit: float

    @classmethod
    def of(cls, scale: MeasurementScale, basis: Basis, sample: Sample) -> Self:
        t = scale.forward(sample.y)
        line = least_squares(basis, sample.x, t, sample.weights)
        spread = float(np.sqrt(variance(t - line(sample.x)[0], sample.weights)))
        return cls(scale, line, max(spread, _finest(scale, sample)))

    def forward(self, y: Floats, x: Floats) -> Floats:
        residuals: Floats = (self.scale.forward(y) - self.line(x)[0]) / self.unit
        return residuals

    def inverse(self, residuals: Floats, x: Floats, row: Ints | slice) -> Floats:
        return self.scale.inverse(self.line(x)[0][row] + self.unit * residuals)

    def jacobian(self, sample: Sample) -> float:
        """Compute the term that turns the residuals' deviance into the column's own."""
        each = np.log(2 * np.pi) - 2 * np.log(self.scale.slope(sample.y) / self.unit)
        return float(np.sum(sample.effective_weights * each))

    def likelihood(self, sample: Sample, noise: Noise = _ONE_HUMP) -> Likelihood:
        """Return the likelihood of the standardised residuals.

        A faint ripple is added, so that the likelihood is bounded where the parents fix the column
        exactly.
        """
        ripple = (np.arange(len(sample)) * 0.6180339887 % 1 - 0.5) * 1e-3
        return noise.likelihood(self.forward(sample.y, sample.x) + ripple)


def _finest(scale: MeasurementScale, sample: Sample) -> float:
    """Return the least spread that residuals are given, far below the column's own."""
    return 1e-6 * (float(scale.forward(sample.y).std()) or sample.column.scale)


@dataclass(frozen=True)
class LocationScaleLaw:
    """The law of a continuous column: a standardisation, fitted predictors, and noise.

    Where the noise misfits, `quantiles` corrects its normal scores, by group.
    """

    standard: Standard
    equations: Equations
    groups: ParentGroups
    quantiles: dict[int, NormalScores] = field(default_factory=dict)
    noise: Noise = _ONE_HUMP

    def score(self, y: Floats, x: Floats) -> Floats:
        z = self.noise.score(self.standard.forward(y, x), self.equations(x))
        if self.quantiles:
            group = self.groups.of(x)
            for index, quantiles in self.quantiles.items():
                z[group == index] = quantiles.forward(z[group == index])
        return z

    def value(self, z: Floats, x: Floats, row: Ints | slice = EVERY) -> Floats:
        if self.quantiles:
            z, group = z.copy(), self.groups.of(x)[row]
            for index, quantiles in self.quantiles.items():
                z[group == index] = quantiles.inverse(z[group == index])
        return self.standard.inverse(self.noise.residual(z, self.equations(x), row), x, row)

    def refitted(self, sample: Sample) -> tuple[LikelihoodFit, Floats | None]:
        """Rebuild the likelihood fit behind this law; also return its rows' squared weights."""
        likelihood, own = self.standard.likelihood(sample, self.noise), self.equations
        weights = sample.effective_weights
        fit = LikelihoodFit(likelihood, own.basis, sample.x, weights, own.terms, own.coefficients)
        return fit, sample.squares

    def replicates(
        self, sample: Sample, count: int, rng: np.random.Generator
    ) -> list["LocationScaleLaw"]:
        """Redraw the coefficients, and the quantiles of each group that has its own."""
        fit, squares = self.refitted(sample)
        z, group = replace(self, quantiles={}).score(sample.y, sample.x), self.groups.of(sample.x)
        apart = [g for g, scores in self.quantiles.items() if scores is not self.quantiles[-1]]
        shapes = {g: (z[group == g], some(sample.weights, group == g)) for g in apart}
        return [
            replace(
                self,
                equations=equations,
                quantiles=self.quantiles | {g: _other_shape(*shapes[g], rng) for g in apart},
            )
            for _, equations in fit.redrawn(self.equations, count, rng, squares)
        ]


def _other_shape(z: Floats, weights: Floats | None, rng: np.random.Generator) -> NormalScores:
    """Estimate a group's residual quantiles anew from a random half of its rows.

    The half gets the whole's mean and spread, whose errors the redrawn equations already carry.
    """
    rows = rng.permutation(len(z))[: len(z) // 2]
    half, own = z[rows], some(weights, rows)
    spread, own_spread = np.sqrt([variance(z, weights), variance(half, own)])
    centred = half - np.average(half, 0, own)
    return NormalScores.of(np.average(z, 0, weights) + centred * spread / (own_spread or 1), own)


def fit_location_scale(
    sample: Sample, scale: MeasurementScale | None = None
) -> tuple[LocationScaleLaw, Description]:
    """Fit a location-scale law on the given scale, or else on the best plausible one."""
    scales = plausible_scales(sample.y, sample.weights) if scale is None else [scale]
    basis = Basis.of(sample)
    searched = sample.take(spread_sample(len(sample), SEARCH_ROWS))
    return finish(sample, *_best_scale(sample, searched, basis, scales), _ONE_HUMP)


def finish(
    sample: Sample, standard: Standard, fit: LikelihoodFit, noise: Noise
) -> tuple[LocationScaleLaw, Description]:
    """Refit a law that was searched on a subsample to all rows, and describe it."""
    if len(fit.x) < len(sample):
        likelihood, weights = standard.likelihood(sample, noise), sample.effective_weights
        fit = LikelihoodFit(likelihood, fit.basis, sample.x, weights, fit.terms, fit.coefficients)
    groups = ParentGroups(sample, _MIN_ROWS_FOR_QUANTILES)
    law = LocationScaleLaw(standard, fit.equations(), groups, noise=noise)
    quantiles, by_group = _residual_quantiles(
        law.score(sample.y, sample.x), groups.of(sample.x), sample.weights
    )
    law = replace(law, quantiles=quantiles)

    name, scale = sample.column.name, standard.scale
    family = "location-scale" if any(fit.terms["scale"]) else "additive noise"
    family += noise.name(fit.terms)
    family += ", own residual quantiles by group" if by_group else ""
    medians = scale.forward(law.value(np.zeros(len(sample)), sample.x))
    return law, Description(
        family,
        law.equations.formula(name if scale.name == "raw" else f"{scale.name}({name})"),
        explained_variance(scale.forward(sample.y), medians, sample.weights),
        "R²",
        fit.aic + standard.jacobian(sample),
    )


def _best_scale(
    sample: Sample, searched: Sample, basis: Basis, scales: list[MeasurementScale]
) -> tuple[Standard, LikelihoodFit]:
    """Choose the measurement scale and the terms by BIC."""
    terms: Terms = {"location": ((), *basis.main_terms()), "scale": ((),), "skew": (), "tail": ()}
    weights, columns, lines = searched.effective_weights, basis.evaluator(searched.x), []
    for scale in scales:
        standard = Standard.of(scale, basis, sample)
        exact = standard.unit <= _finest(scale, sample)
        with suppress(ConvergenceError):
            likelihood = standard.likelihood(searched)
            fit = LikelihoodFit(likelihood, basis, searched.x, weights, terms, columns=columns)
            if exact or sample.effective_size < _MIN_ROWS_TO_SEARCH:
                return standard, fit
            lines.append((standard, fit))
    if not lines:
        raise ConvergenceError("The maximum-likelihood fit did not converge.")

    def cost(option: tuple[Standard, LikelihoodFit]) -> float:
        # The raw scale wins a near tie, and so does one on which the spread is constant.
        standard, fit = option
        doubts = (standard.scale.name != "raw") + any(fit.terms["scale"])
        return float(fit.bic + standard.jacobian(searched) + doubts * np.log(fit.n_rows))

    (standard, line), *others = sorted(lines, key=cost)
    if (fit := select_terms(line)) is line:
        return standard, fit  # nothing is amiss, so another scale could only imitate this one
    return min([(standard, fit), *((each, select_terms(own)) for each, own in others)], key=cost)


def _residual_quantiles(
    z: Floats, group: Ints, weights: Floats | None
) -> tuple[dict[int, NormalScores], bool]:
    """Estimate the scores' quantiles where they are not normal, by group if groups differ.

    Returns the quantiles by group, with -1 for the small ones, and whether groups differ.
    """
    labels = np.unique(group).tolist()
    differ = len(labels) > 1 and any(
        p_same_law(z, group == g, weights) < _OWN_QUANTILES_BELOW for g in labels if g >= 0
    )
    misfit = size_of(weights, len(z)) >= _MIN_ROWS_FOR_QUANTILES and (
        p_normal(z, weights) < _OWN_QUANTILES_BELOW
    )
    if not (differ or misfit) or z.std() < 0.1:
        return {}, False
    pooled = NormalScores.of(z, weights)
    own = {
        g: NormalScores.of(z[group == g], some(weights, group == g))
        for g in labels
        if differ and g >= 0
    }
    own = {g: scores for g, scores in own.items() if len(scores.values) > 1}
    return dict.fromkeys([-1, *labels], pooled) | own, differ


def p_same_law(z: Floats, first: Bools, weights: Floats | None) -> float:
    """Test whether the `first` rows' scores have the others' law (Kolmogorov–Smirnov).

    With weights, the sample sizes are the effective ones.
    """
    if weights is None:
        return float(stats.ks_2samp(z[first], z[~first], method="asymp").pvalue)
    a, b = weights[first], weights[~first]
    signed = np.where(first, weights / a.sum(), -weights / b.sum())
    size = 1 / (1 / effective_size(a) + 1 / effective_size(b))
    return float(stats.kstwo.sf(np.abs(tally(z, signed)[1].cumsum()).max(), max(round(size), 1)))


def p_normal(z: Floats, weights: Floats | None) -> float:
    """Test whether scores are standard normal (Kolmogorov–Smirnov), at their effective size."""
    if weights is None:
        return float(stats.kstest(z, "norm", method="asymp").pvalue)
    values, shares = tally(z, weights / weights.sum())
    above = shares.cumsum() - special.ndtr(values)
    distance = max(above.max(), (shares - above).max())
    return float(stats.kstwobign.sf(distance * np.sqrt(effective_size(weights))))
