"""A continuous column's equation, checked in its centre, its shape, its scale and its spread."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy import optimize, special
from scipy.interpolate import BSpline

from causalfair._utils.arrays import EVERY, Floats, Ints
from causalfair.inputs.errors import ConvergenceError
from causalfair.mechanisms.base import Description, replicates_of
from causalfair.mechanisms.cases import Sample
from causalfair.mechanisms.families.location_scale import (
    LocationScaleLaw,
    MeasurementScale,
    fit_location_scale,
    plausible_scales,
)
from causalfair.mechanisms.flexible.index import Indexes, LearnedIndex, centre_loss, spread_loss
from causalfair.mechanisms.flexible.mixture import Mixture, fit_mixture, mixture_loss
from causalfair.mechanisms.flexible.trial import (
    CLEARLY,
    Departure,
    Lesson,
    SplitRows,
    can_be_checked,
)
from causalfair.mechanisms.noise import ContinuousLaw
from causalfair.mechanisms.regression.basis import Design, cross_product
from causalfair.mechanisms.regression.likelihood import Equations

# In log-likelihood for each row. A centre that is off by a tenth of the noise's spread costs 0.005.
_WORTH_TRYING, _FAR_FROM_NORMAL = 0.004, 0.05
# Residual quantiles already mend a shape that everyone shares, so that must be further off.
_MISSHAPEN = 0.025
_PATCHES = 3
_EXACT = 0.999  # R², above which a pattern in the noise moves nothing

_Departures = dict[str, Departure]

_KNOTS = 0, 0.01, 0.05, 0.15, 0.3, 0.5, 0.7, 0.85, 0.95, 0.99, 1  # quantiles
_FINER_FROM = 4000  # rows, from which a knot between each two costs less than it mends
_POINTS = 40  # between two knots


@dataclass(frozen=True)
class LearnedLaw:
    """A continuous law that reads learned indexes beside its parents."""

    law: ContinuousLaw
    indexes: Indexes

    def score(self, y: Floats, x: Floats) -> Floats:
        return self.law.score(y, self.indexes.rows(x))

    def value(self, z: Floats, x: Floats, row: Ints | slice = EVERY) -> Floats:
        return self.law.value(z, self.indexes.rows(x), row)

    def replicates(
        self, sample: Sample, count: int, rng: np.random.Generator
    ) -> list["LearnedLaw"]:
        laws = replicates_of(self.law, self.indexes.extended(sample), count, rng)
        return list(map(LearnedLaw, laws, self.indexes.replicates(count, rng)))


class _Fit(NamedTuple):
    """A candidate equation: a location-scale law, and the indexes that it reads."""

    law: LocationScaleLaw
    description: Description
    indexes: Indexes = Indexes()

    def scores(self, rows: Sample, offset: float = 0.0) -> Floats:
        """Compute normal scores without the residual quantiles, which have no smooth density."""
        return replace(self.law, quantiles={}).score(rows.y + offset, self.indexes.rows(rows.x))

    def log_density(self, rows: Sample) -> Floats:
        """Compute each row's log density, from the scores at the ends of its rounding interval."""
        reach = max(rows.column.tie_width / 2, 1e-7 * rows.column.scale)
        low, high = self.scores(rows, -reach), self.scores(rows, reach)
        slope = np.maximum(high - low, 1e-300) / (2 * reach)
        return np.asarray(np.log(slope / np.sqrt(2 * np.pi)) - (low + high) ** 2 / 8)

    def mean_log_density(self, rows: Sample) -> float:
        return float(np.average(self.log_density(rows), weights=rows.weights))

    def loses_to(self, rival: "_Fit", rows: SplitRows, margin: float = CLEARLY) -> bool:
        """Whether a rival's held-out likelihood is higher by `margin` standard errors.

        This fit has seen the held-out rows, so its likelihood is first lowered by its optimism, as
        in AIC.
        """
        optimism = (
            sum(map(len, self.law.equations.coefficients.values())) / rows.every.effective_size
        )
        own = self.log_density(rows.held_out) - optimism
        return rows.prefer(rival.log_density(rows.held_out), own, margin)

    def reading(self, index: LearnedIndex, rows: Sample, scale: MeasurementScale) -> "_Fit":
        """Refit with one more index as a parent, keeping the kind of noise."""
        indexes = self.indexes.plus(index)
        found = _Fit(*fit_location_scale(indexes.extended(rows), scale), indexes)
        return found.mixed(rows, [scale]) if isinstance(self.law.noise, Mixture) else found

    def mixed(self, rows: Sample, scales: list[MeasurementScale]) -> "_Fit":
        """Refit with a mixture of normal laws as the noise."""
        return _Fit(*fit_mixture(self.indexes.extended(rows), self.law, scales), self.indexes)


def fit_continuous(sample: Sample) -> tuple[ContinuousLaw, Description]:
    """Fit a location-scale law, and mend whatever its residuals show that it missed.

    If the residuals implicate several parents, the family is also offered their plain products. The
    lower AIC decides between the two results.
    """
    fit = _Fit(*fit_location_scale(sample))
    if not can_be_checked(sample):
        return fit.law, fit.description
    rows = SplitRows(sample, np.zeros(0, np.intp))
    departures = _departures(fit, rows)
    options = [_mended(fit, rows, departures)]
    if other := rows.with_products(_missed(departures)):
        with suppress(ConvergenceError):
            fit = _Fit(*fit_location_scale(other.every))
            if not (_missed(left := _departures(fit, rows)) or _is_patchwork(fit.law.equations)):
                options.append(_mended(fit, other, left))
    return min(options, key=lambda option: option[1].aic)


def _mended(
    fit: _Fit, rows: SplitRows, departures: _Departures
) -> tuple[ContinuousLaw, Description]:
    """Try the four remedies in turn, keep each that wins, and describe any misfit that is left."""
    for remedy in (_other_centre, _other_shape, _other_scale, _other_spread):
        with suppress(ConvergenceError, np.linalg.LinAlgError):
            if rival := remedy(fit, rows, departures):
                fit, departures = rival, _departures(rival, rows)
    description = fit.indexes.described(fit.description)
    if not description.fit > _EXACT:
        misfit = rows.misfit({f"{name} depends": each for name, each in departures.items()})
        description = replace(description, misfit=misfit)
    return LearnedLaw(fit.law, fit.indexes) if fit.indexes.members else fit.law, description


def _departures(fit: _Fit, rows: SplitRows) -> _Departures:
    """Screen a fit's normal scores for patterns in their centre, shape and spread."""
    screened, find = rows.screened, rows.screen.departure
    z = fit.law.score(screened.y, fit.indexes.rows(screened.x)).clip(-4, 4)
    shape = max(map(find, _waves(z, [3, 4])))
    return {"centre": find(z), "shape": shape, "spread": find((z * z - 1) / np.sqrt(2))}


def _missed(departures: _Departures) -> list[Departure]:
    """Select the departures in centre or spread that are large enough to mend."""
    found = departures["centre"], departures["spread"]
    return [each for each in found if each.gain >= _WORTH_TRYING]


def _waves(z: Floats, orders: Iterable[int]) -> Floats:
    """Compute cosines of the scores' ranks.

    If the fit is right, they are uncorrelated, with mean 0 and variance 1.
    """
    return np.asarray(np.sqrt(2) * np.cos(np.pi * np.outer(list(orders), special.ndtr(z))))


def _is_patchwork(equations: Equations) -> bool:
    """Whether the location holds many products of curves, or many steps that mend a spline.

    Such an equation leaves small errors everywhere, which no single test picks up.
    """
    parents, terms = equations.basis.parents, equations.terms["location"]
    products = [
        term
        for term in terms
        if sum(not parents[factor.parent].levels for factor in term) > 1
        and any(factor.shape != "main" for factor in term)
    ]
    factors = {factor for term in terms for factor in term}
    curved = {factor.parent for factor in factors if factor.shape == "curve"}
    steps = [factor for factor in factors if factor.shape == "step" and factor.parent in curved]
    return max(len(products), len(steps)) >= _PATCHES


def _other_centre(fit: _Fit, rows: SplitRows, departures: _Departures) -> _Fit | None:
    """Try a network for the location; return the new fit if it wins on held-out rows."""
    found, patchwork = departures["centre"], _is_patchwork(fit.law.equations)
    if found.gain < _WORTH_TRYING and not patchwork:
        return None

    parents, products = found.parents, [t for t in fit.law.equations.terms["location"] if t[1:]]
    if patchwork:  # while a pattern is left, a product with a group may be a mere patch on it
        used = (factor.parent for term in products for factor in term)
        parents += tuple(i for i in used if not (found.parents and rows.few.parents[i].levels))

    def on(scale: MeasurementScale) -> tuple[float, Lesson, LearnedIndex, MeasurementScale]:
        t, weights = scale.forward(rows.few.y), rows.few.effective_weights
        mean, unit = t.mean(), t.std() or 1.0
        lesson = Lesson("net", lambda r: (scale.forward(r.y) - mean) / unit, centre_loss, parents)
        outputs = (index := lesson.started(rows))(rows.few.x)
        loss = centre_loss(lesson.targets(rows.few), weights, outputs)(outputs)[0].sum()
        return loss - weights @ np.log(scale.slope(rows.few.y) / unit), lesson, index, scale

    # A family that misses the centre may have chosen its scale badly.
    own = fit.law.standard.scale
    options = map(on, dict.fromkeys([MeasurementScale("raw", own.low, own.high), own]))
    lesson, index, scale = min(options, key=lambda option: option[0])[1:]
    outputs, weights = index(rows.few.x), rows.few.effective_weights
    z = lesson.targets(rows.few) - outputs
    if _unshaped((z - z.mean()) / (z.std() or 1), weights) > _FAR_FROM_NORMAL:
        lesson = lesson._replace(loss=mixture_loss)
    # A patchwork has no simplicity to keep, so being better is enough.
    return _with_index(fit, rows, lesson, index, scale, margin=0.0 if patchwork else CLEARLY)


def _other_spread(fit: _Fit, rows: SplitRows, departures: _Departures) -> _Fit | None:
    """Try a network for the size of the residuals; return the new fit if it wins."""
    if (found := departures["spread"]).gain < _WORTH_TRYING:
        return None

    def sizes(part: Sample) -> Floats:
        x = fit.indexes.rows(part.x)
        return np.asarray(np.abs(fit.law.standard.forward(part.y, x) - fit.law.equations(x)[0]))

    unit = sizes(rows.few).mean()
    lesson = Lesson("spread_net", lambda r: sizes(r) / unit + 1e-3, spread_loss, found.parents)
    return _with_index(fit, rows, lesson, lesson.started(rows), fit.law.standard.scale)


def _with_index(
    fit: _Fit,
    rows: SplitRows,
    lesson: Lesson,
    index: LearnedIndex,
    scale: MeasurementScale,
    margin: float = CLEARLY,
) -> _Fit | None:
    """Judge an index on held-out rows. If it wins, train it on all rows and refit with it."""
    index = lesson.continued(index, rows.trial)
    if not fit.loses_to(fit.reading(index, rows.few, scale), rows, margin):
        return None
    return fit.reading(lesson.continued(index, rows.most), rows.every, scale)


def _other_scale(fit: _Fit, rows: SplitRows, departures: _Departures) -> _Fit | None:
    """Try a learned measurement scale; return the new fit if it wins.

    A spread or a skew that follows the parents may be additive noise, seen through a curve.
    """
    equations, own = fit.law.equations, fit.law.standard.scale
    if not any(any(terms) for name, terms in equations.terms.items() if name != "location"):
        return None

    def learned(part: Sample) -> tuple[MeasurementScale, float]:
        design = equations.basis.design(equations.terms["location"], fit.indexes.rows(part.x))
        return learn_scale(part, own, design)

    def on(scale: MeasurementScale, part: Sample) -> _Fit:
        return _Fit(*fit_location_scale(fit.indexes.extended(part), scale), fit.indexes)

    scale, aic = learned(rows.trial)
    gain = -aic / 2 / rows.trial.effective_size - fit.mean_log_density(rows.trial)
    margin = 0.0 if isinstance(fit.law.noise, Mixture) else CLEARLY  # it would be the simpler
    if not gain > 0 or not fit.loses_to(on(scale, rows.few), rows, margin):
        return None
    return on(learned(rows.most)[0], rows.every)


def _other_shape(fit: _Fit, rows: SplitRows, departures: _Departures) -> _Fit | None:
    """Try a mixture of normal laws as the noise; return the new fit if it wins."""
    overall = _unshaped(fit.scores(rows.screened), rows.screened.effective_weights)
    if departures["shape"].gain / _WORTH_TRYING + overall / _MISSHAPEN < 1:
        return None
    rival = fit.mixed(rows.few, plausible_scales(rows.every.y, rows.every.weights))
    # Where groups differ in shape and nothing else is given, their own quantiles assume less.
    shapes = list(rival.law.equations.terms.values())[2:]
    own_quantiles = len(set(map(id, fit.law.quantiles.values()))) > 1
    if (
        own_quantiles
        and any(map(any, shapes))
        and len(fit.law.groups.positions) == rows.few.x.shape[1]
    ):
        return None
    return rival.mixed(rows.every, []) if fit.loses_to(rival, rows) else None


def _unshaped(z: Floats, weights: Floats) -> float:
    """Estimate the log-likelihood a row loses as scores are not normal (Neyman's smooth test)."""
    sums, size = _waves(z, range(1, 13)) @ weights, weights.sum()
    return float((sums**2 / size - np.log(size)).clip(0).sum() / 2 / size)


@dataclass(frozen=True, eq=False, kw_only=True)
class LearnedScale(MeasurementScale):
    """An increasing, piecewise linear scale that was learned from the data."""

    values: Floats
    heights: Floats

    __eq__, __hash__ = object.__eq__, object.__hash__

    def inverse(self, t: Floats) -> Floats:
        y = np.interp(t, self.heights, self.values)
        return np.asarray(y + (t - t.clip(*self.heights[[0, -1]])) / self.slope(y))

    def slope(self, y: Floats) -> Floats:
        piece = np.searchsorted(self.values[1:-1], y)
        return np.asarray((np.diff(self.heights) / np.diff(self.values))[piece])

    def _curve(self, y: Floats) -> Floats:
        return np.interp(y, self.values, self.heights)


def learn_scale(
    sample: Sample, start: MeasurementScale, design: Design
) -> tuple[LearnedScale, float]:
    """Learn the scale on which the noise is most nearly additive; return it and its AIC.

    It is a monotone spline of the `start` scale, chosen so that the column is linear in `design`
    with normal noise.
    """
    t, weights = start.forward(sample.y), sample.effective_weights
    ends = start.forward(np.array([start.low, start.high]))
    step = 0.5 if sample.effective_size >= _FINER_FROM else 1
    shares = np.interp(np.arange(step, len(_KNOTS) - 1, step), range(len(_KNOTS)), _KNOTS)
    knots = np.unique(np.r_[ends, np.quantile(t, shares)])
    size = len(knots) + 1
    # Each column rises from 0 to 1, so positive coefficients give an increasing curve.
    rises = BSpline(np.r_[ends[[0, 0]], knots, ends[[1, 1]]], np.tri(size, size - 1, -1), 2)
    heights, slopes = rises(t), rises(t, 1)
    shared = cross_product(design, weights, heights)
    inverse = np.linalg.pinv(cross_product(design, weights, design), rcond=1e-12, hermitian=True)
    left = cross_product(heights, weights, heights) - shared.T @ inverse @ shared

    def deviance(logs: Floats) -> tuple[float, Floats]:
        steps = np.exp(logs)
        slope = slopes @ steps + 1e-300
        value = steps @ left @ steps - 2 * weights @ np.log(slope)
        return value / len(t), 2 * steps * (left @ steps - (weights / slope) @ slopes) / len(t)

    first = np.linalg.lstsq(heights, t - ends[0])[0].clip(1e-6 * np.ptp(ends))
    first = np.log(first) + np.log(weights.sum() / max(first @ left @ first, 1e-300)) / 2
    bounds = np.c_[first - 8, first + 8]
    best = optimize.minimize(deviance, first, jac=True, method="L-BFGS-B", bounds=bounds, tol=1e-11)
    grid = np.r_[np.linspace(knots[:-1], knots[1:], _POINTS, endpoint=False).T.ravel(), knots[-1]]
    values, kept = np.unique(start.inverse(grid), return_index=True)
    scale = LearnedScale(
        "learned", start.low, start.high, values=values, heights=rises(grid[kept]) @ np.exp(best.x)
    )
    jacobian = weights @ (np.log(2 * np.pi) - 2 * np.log(start.slope(sample.y)))
    return scale, float(best.fun * len(t) + jacobian + 2 * (size + design.shape[1]))
