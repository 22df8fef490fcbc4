"""Continuous columns: location, spread, skewness and tail weight, each given the parents."""

from abc import ABC, abstractmethod
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import combinations_with_replacement
from typing import Any, Self

import numpy as np
from scipy import special

from causalfair._utils.arrays import EVERY, Bools, Floats, Ints, ranked, slices, spread_sample
from causalfair._utils.weights import median, size_of, some, tally, variance
from causalfair.inputs.errors import ConvergenceError
from causalfair.mechanisms.base import Description, explained_variance
from causalfair.mechanisms.cases import ParentGroups, Runs, Sample
from causalfair.mechanisms.noise import NormalScores
from causalfair.mechanisms.regression.basis import Basis
from causalfair.mechanisms.regression.likelihood import (
    CACHED_ROWS,
    SEARCH_ROWS,
    Curvature,
    Equations,
    Likelihood,
    LikelihoodFit,
    Terms,
    least_squares,
    select_terms,
)

_CATCHING_UP = 10  # times what terms gained on the best scale, that they may gain on another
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
        each, slopes = np.empty(len(self.y)), np.empty_like(eta)
        for part in slices(len(each), 1, CACHED_ROWS):
            tail, shrink, r, root, arc, z, cosh = _angles(self.y[part], eta[:, part])
            by_angle = z / cosh - z * cosh
            by_r = (by_angle * tail - r / root) / root
            slopes[:3, part] = -by_r * shrink, -by_r * r - 1, -by_angle
            slopes[3, part] = by_angle * tail * arc - by_r * r
            each[part] = -z * z / 2 - eta[1, part] + (0 if cosh is root else np.log(cosh / root))
        return each, slopes

    def curvature(self, eta: Floats, slopes: Floats, active: list[int]) -> Curvature:
        if max(active) < 2:  # the normal law's
            precision = np.exp(-2 * eta[1])
            return lambda k, j: (precision, 2 * slopes[0], 2 * (slopes[1] + 1))[k + j]
        result = np.empty((10, len(self.y)))
        for part in slices(len(self.y), 1, CACHED_ROWS):
            tail, shrink, r, root, arc, z, cosh = _angles(self.y[part], eta[:, part])
            first, second = -slopes[2, part], 1 / cosh**2 - 2 * z * z - 1  # in the angle
            pace, angle, by_r = tail / root, tail * arc, -slopes[0, part] / shrink
            rr = second * pace**2 - (first * pace * r + (1 - r * r) / root**2) / root**2
            rs, rt, both = -second * pace, (second * angle + first) * pace, rr * r + by_r
            result[:4, part] = -shrink * np.array([rr * shrink, both, -rs, both - rt])
            result[4:7, part] = -r * np.array([both, -rs, both - rt])
            result[7:9, part] = -second, second * angle + r * rs
            result[9, part] = r * (2 * rt - both) - (second * angle + first) * angle
        pairs = list(combinations_with_replacement(range(4), 2))
        return lambda k, j: result[pairs.index((k, j))]


def _angles(y: Floats, eta: Floats) -> tuple[Any, ...]:
    """Compute the steps from values to their normal scores `z`, for the likelihood to reuse."""
    location, log_spread, skew, log_tail = eta
    shrink = np.exp(-log_spread - log_tail)
    r = (y - location) * shrink
    root = np.sqrt(1 + r * r)
    arc = np.copysign(np.log(np.abs(r) + root), r)  # as arcsinh, but several times quicker
    if not (skew.any() or log_tail.any()):
        return 1.0, shrink, r, root, arc, r, root
    tail = np.exp(log_tail)
    grown = np.exp(tail * arc - skew)
    shrunk = 1 / grown
    return tail, shrink, r, root, arc, (grown - shrunk) / 2, (grown + shrunk) / 2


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
        if not (skew.any() or log_tail.any()):
            return np.asarray(r)
        return np.asarray(np.sinh(np.clip(np.exp(log_tail) * np.arcsinh(r) - skew, -200, 200)))

    def residual(self, z: Floats, eta: Floats, row: Ints | slice) -> Floats:
        location, log_spread, skew, log_tail = eta
        if skew.any() or log_tail.any():
            z = np.sinh(np.clip((np.arcsinh(z) + skew[row]) / np.exp(log_tail)[row], -200, 200))
        return np.asarray(location[row] + z * np.exp(log_spread + log_tail)[row])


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
        runs = Runs(sample.x)
        spread = float(np.sqrt(variance(t - runs.repeated(line(runs.x)[0]), sample.weights)))
        return cls(scale, line, max(spread, _finest(t, sample)))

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
        turns = np.arange(len(sample)) * 0.6180339887
        ripple = (turns - np.floor(turns) - 0.5) * 1e-3
        return noise.likelihood(self.forward(sample.y, sample.x) + ripple)


def _finest(t: Floats, sample: Sample) -> float:
    """Return the least spread that residuals are given, far below that of the values `t`."""
    return 1e-6 * (float(t.std()) or sample.column.scale)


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
    runs, z = Runs(sample.x), noise.score(standard.forward(sample.y, sample.x), fit.eta)
    quantiles, by_group = _residual_quantiles(z, runs.repeated(groups.of(runs.x)), sample.weights)
    law = replace(law, quantiles=quantiles)

    name, scale = sample.column.name, standard.scale
    family = "location-scale" if any(fit.terms["scale"]) else "additive noise"
    family += noise.name(fit.terms)
    family += ", own residual quantiles by group" if by_group else ""
    medians = runs.repeated(scale.forward(law.value(np.zeros(len(runs.x)), runs.x)))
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
    weights, lines = searched.effective_weights, []
    for scale in scales:
        standard = Standard.of(scale, basis, sample)
        exact = standard.unit <= 2 * _finest(scale.forward(searched.y), sample)
        with suppress(ConvergenceError):
            likelihood = standard.likelihood(searched)
            fit = LikelihoodFit(likelihood, basis, searched.x, weights, terms)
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

    best, *others = sorted(lines, key=cost)
    found = best[0], select_terms(best[1])
    # Where little was amiss, a scale that starts far behind could only imitate this one.
    reach = cost(best) + _CATCHING_UP * (best[1].bic - found[1].bic)
    rivals = [(each, select_terms(fit)) for each, fit in others if cost((each, fit)) < reach]
    return min([found, *rivals], key=cost)


def _residual_quantiles(
    z: Floats, group: Ints, weights: Floats | None
) -> tuple[dict[int, NormalScores], bool]:
    """Estimate the scores' quantiles where they are not normal, by group if groups differ.

    Returns the quantiles by group, with -1 for the small ones, and whether groups differ.
    """
    labels = ranked(group)[0].tolist()
    tested = [g for g in labels if g >= 0][: 1 if len(labels) == 2 else None]
    differ = len(labels) > 1 and any(
        p_same_law(z, group == g, weights) < _OWN_QUANTILES_BELOW for g in tested
    )
    misfit = not differ and size_of(weights, len(z)) >= _MIN_ROWS_FOR_QUANTILES
    misfit = misfit and p_normal(z, weights) < _OWN_QUANTILES_BELOW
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
    (a, below_a, size_a), (b, below_b, size_b) = (
        _empirical_law(z[rows], some(weights, rows)) for rows in (first, ~first)
    )
    gaps = below_a[1:] - below_b[np.searchsorted(b, a, "right")]
    gaps_before = below_a[:-1] - below_b[np.searchsorted(b, a, "left")]
    return _p_distance(max(gaps.max(), -gaps_before.min()), 1 / (1 / size_a + 1 / size_b))


def p_normal(z: Floats, weights: Floats | None) -> float:
    """Test whether scores are standard normal (Kolmogorov–Smirnov), at their effective size."""
    values, below, size = _empirical_law(z, weights)
    normal = special.ndtr(values)
    return _p_distance(max((below[1:] - normal).max(), (normal - below[:-1]).max()), size)


def _empirical_law(z: Floats, weights: Floats | None) -> tuple[Floats, Floats, float]:
    """Return the distinct values, the share below each and then 1, and the effective size."""
    values, counts = tally(z, weights)
    return values, np.append(0, counts.cumsum() / counts.sum()), size_of(weights, len(z))


def _p_distance(distance: float, size: float) -> float:
    """Compute the p-value of Kolmogorov's distance, with Stephens's correction for the size."""
    return float(special.kolmogorov(distance * (np.sqrt(size) + 0.12 + 0.11 / np.sqrt(size))))
