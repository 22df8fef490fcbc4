"""Columns with point masses beside a continuum: the hurdle model and the Tobit model."""

from collections.abc import Callable
from copy import copy
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import special

from causalfair._utils.arrays import Floats, Ints, on_distinct, ranked
from causalfair.inputs.columns import Column, nearest_position
from causalfair.mechanisms.base import Description, Mechanism, explained_variance, replicates_of
from causalfair.mechanisms.cases import Cases, Draws, Probabilities, Sample, look_up
from causalfair.mechanisms.noise import ContinuousLaw, Ranks, normal_score
from causalfair.mechanisms.regression.basis import Basis
from causalfair.mechanisms.regression.likelihood import (
    Curvature,
    Equations,
    Likelihood,
    LikelihoodFit,
    Terms,
    search_and_fit,
)

FitSegments = Callable[[Sample, int], tuple[Probabilities, Description]]
FitContinuum = Callable[[Sample], tuple[ContinuousLaw, Description]]


class Hurdle(Mechanism):
    """Models which segment a value lies in, and then its place within that segment.

    Segments are the point masses and the stretches between them. A value keeps its rank in the
    whole law.
    """

    def __init__(
        self, sample: Sample, fit_segments: FitSegments, fit_continuum: FitContinuum
    ) -> None:
        self.masses, self.half_width = np.array(sample.column.masses), sample.column.tie_width / 2
        self.slots, segment = ranked(self._slot(sample.y))
        parts = [sample.take(segment == s) for s in range(len(self.slots))]
        self.low, self.high = np.array([(part.y.min(), part.y.max()) for part in parts]).T
        self.probabilities, which = fit_segments(
            replace(sample, y=segment.astype(float)), len(parts)
        )
        fits = {s: fit_continuum(part) for s, part in enumerate(parts) if np.ptp(part.y) > 0}
        self.laws = {s: law for s, (law, _) in fits.items()}
        within = [description for _, description in fits.values()]
        # Each part was fitted at its own effective size, and rival families at that of the whole.
        sizes = np.bincount(segment, sample.effective_weights)
        aic = sum(d.aic * (sizes[s] / parts[s].effective_size) for s, (_, d) in fits.items())
        masses = ", ".join(f"{mass:g}" for mass in self.masses)
        self.description = Description(
            f"hurdle at {masses}: " + "; ".join(dict.fromkeys(d.family for d in [which, *within])),
            "; else ".join([f"mass: {which.equation}", *(d.equation for d in within)]),
            which.fit,
            which.fit_measure,
            which.aic + aic,
            misfit="; ".join(filter(None, (d.misfit for d in [which, *within]))),
        )

    def move(self, cases: Cases, draws: Draws) -> Floats:
        return self.at_rank(cases, draws.case, draws.between(*self.rank_interval(cases)))

    def replicates(self, sample: Sample, count: int, rng: np.random.Generator) -> list[Mechanism]:
        """Redraw the segments' chances, and the law within each segment."""
        segment, copies = self.segment(sample.y), list[Mechanism]()
        chances = replicates_of(self.probabilities, replace(sample, y=segment * 1.0), count, rng)
        laws = {
            s: replicates_of(law, sample.take(segment == s), count, rng)
            for s, law in self.laws.items()
        }
        for probabilities, *within in zip(chances, *laws.values(), strict=False):
            copies.append(other := copy(self))
            other.probabilities, other.laws = probabilities, dict(zip(laws, within, strict=True))
        return copies

    def ranks(self, sample: Sample, *, additive: bool = False) -> Ranks:
        return _HurdleRanks(self)

    def at_rank(self, cases: Cases, case_of: Ints, rank: Floats) -> Floats:
        """Return the value at each rank, under the changed parents of the case `case_of`."""
        own = self.segment(cases.values)
        chances = on_distinct(self.probabilities, cases.changed)
        cumulative = chances.cumsum(axis=1)
        segment = look_up(cumulative, case_of, rank)
        value, stays = cases.values[case_of], segment == own[case_of]
        moved = np.where(stays, value, self.low[segment])
        for s, law in self.laws.items():
            here = np.flatnonzero(segment == s)
            case = case_of[here]
            within = 1 - (cumulative[case, s] - rank[here]) / np.maximum(chances[case, s], 1e-300)
            z = special.ndtri(np.clip(within, 1e-15, 1 - 1e-15))
            low = np.minimum(self.low[s], moved[here])
            high = np.maximum(self.high[s], moved[here])
            moved[here] = np.clip(law.value(z, cases.changed, case), low, high)
        return moved

    def rank_interval(self, cases: Cases) -> tuple[Floats, Floats]:
        """Return the lowest and highest rank that give each value, under its parents as seen."""
        own = self.segment(cases.values)
        within = np.array([np.zeros(len(own)), np.ones(len(own))])
        for s, law in self.laws.items():
            here = own == s
            for end, offset in enumerate((-self.half_width, self.half_width)):
                z = law.score(cases.values[here] + offset, cases.seen[here])
                within[end, here] = special.ndtr(np.clip(z, -7.5, 7.5))
        chances, rows = on_distinct(self.probabilities, cases.seen), np.arange(len(own))
        low, high = chances.cumsum(axis=1)[rows, own] - (1 - within) * chances[rows, own]
        return low, high

    def _slot(self, y: Floats) -> Ints:
        """Number the possible segments in order: odd at a mass, even between masses."""
        slot = np.zeros(len(y), np.intp)
        for mass in self.masses:
            slot += y >= mass
            slot += y > mass
        return slot

    def segment(self, y: Floats) -> Ints:
        """Return each value's segment, or the nearest one that training showed."""
        return nearest_position(self.slots.astype(float), self._slot(y).astype(float))


@dataclass(frozen=True)
class _HurdleRanks(Ranks):
    """A hurdle's ranks, as normal scores."""

    hurdle: Hurdle

    def interval(self, y: Floats, x: Floats) -> tuple[Floats, Floats]:
        low, high = self.hurdle.rank_interval(Cases(y, x, x))
        return normal_score(low), normal_score(high)

    def value(self, z: Floats, cases: Cases, case: Ints) -> Floats:
        return self.hurdle.at_rank(cases, case, special.ndtr(z))


def could_be_censored(column: Column) -> bool:
    """Whether a column's point masses lie only at its ends, as a floor or a cap would put them."""
    return set(column.masses) <= {column.values[0], column.values[-1]}


def _side(column: Column, y: Floats) -> Floats:
    """Mark each value with -1 at the floor, 1 at the cap and 0 elsewhere."""
    at_mass = np.isin(y, column.masses)
    return np.where(at_mass, np.where(y == column.values[0], -1.0, 1.0), 0.0)


class _CensoredNormal(Likelihood):
    """The Tobit likelihood. Its predictors are the latent location and log spread."""

    def __init__(self, sample: Sample) -> None:
        self.y = sample.column.coordinates(sample.y)[:, 0]
        self.side, self.log_unit = _side(sample.column, sample.y), np.log(sample.column.scale)

    def slopes(self, eta: Floats) -> tuple[Floats, Floats]:
        shrink, seen = np.exp(-eta[1]), self.side == 0
        z = (self.y - eta[0]) * shrink
        each, by_z = -(z**2 + np.log(2 * np.pi)) / 2, -z
        at = np.flatnonzero(~seen)
        log_tail = special.log_ndtr(-self.side[at] * z[at])
        by_z[at] = -self.side[at] * np.exp(each[at] - log_tail)
        each -= eta[1] + self.log_unit
        each[at] = log_tail
        return each, np.array([-by_z * shrink, -by_z * z - seen])

    def curvature(self, eta: Floats, slopes: Floats, active: list[int]) -> Curvature:
        shrink = np.exp(-eta[1])
        z, by_z = (self.y - eta[0]) * shrink, -slopes[0] / shrink
        bend = np.where(self.side == 0, 1, by_z * (z + by_z))
        mixed = bend * z - by_z
        return lambda k, j: (bend * shrink**2, mixed * shrink, mixed * z)[k + j]


@dataclass(frozen=True)
class Censored(Mechanism):
    """The Tobit model: a normal variable whose values beyond a floor or a cap are piled on it."""

    column: Column
    equations: Equations
    description: Description

    def move(self, cases: Cases, draws: Draws) -> Floats:
        """Draw the latent noise that fits each value, and apply it under the changed parents."""
        column, case = self.column, draws.case
        location, log_spread = self.equations(cases.seen)
        shrink, side = np.exp(-log_spread), _side(column, cases.values)
        z = (column.coordinates(cases.values)[:, 0] - location) * shrink
        half = column.tie_width / 2 / column.scale * shrink
        noise = draws.between(z - half, z + half)
        # At a bound, all that is known is that the noise lay beyond it.
        at = np.flatnonzero(side[case])
        share = np.where(side[case[at]] < 0, draws.uniform[at], 1 - draws.uniform[at])
        log_tail = special.log_ndtr(half - side * z)[case[at]] + np.log(share)
        noise[at] = -side[case[at]] * special.ndtri_exp(log_tail)
        return self.uncensored(noise, cases.changed, case)

    def uncensored(self, z: Floats, x: Floats, case: Ints) -> Floats:
        """Return the latent value that each normal score gives under the parents `x[case]`."""
        location, log_spread = self.equations(x)
        latent = location[case] + np.exp(log_spread)[case] * z
        return np.asarray(self.column.mean + self.column.scale * latent)

    def replicates(self, sample: Sample, count: int, rng: np.random.Generator) -> list[Mechanism]:
        fit, squares = self.refitted(sample)
        drawn = fit.redrawn(self.equations, count, rng, squares)
        return [replace(self, equations=each) for _, each in drawn]

    def refitted(self, sample: Sample) -> tuple[LikelihoodFit, Floats | None]:
        """Rebuild the likelihood fit behind this law; also return its rows' squared weights."""
        own = self.equations
        return _fit_to(sample, own.basis, own.terms, coefficients=own.coefficients), sample.squares

    def ranks(self, sample: Sample, *, additive: bool = False) -> Ranks:
        return _CensoredRanks(self)


def _fit_to(rows: Sample, basis: Basis, terms: Terms, **options: Any) -> LikelihoodFit:
    weights = rows.effective_weights
    return LikelihoodFit(_CensoredNormal(rows), basis, rows.x, weights, terms, **options)


def fit_censored(sample: Sample, rival_aic: float) -> Mechanism:
    """Fit a Tobit model, giving up if it plainly cannot beat `rival_aic`."""
    fit = search_and_fit(sample, _fit_to, rival_aic)
    column, equations = sample.column, fit.equations()
    medians = np.clip(column.mean + column.scale * fit.eta[0], *column.values[[0, -1]])
    family = "normal, censored at " + ", ".join(f"{mass:g}" for mass in column.masses)
    explained = explained_variance(sample.y, medians, sample.weights)
    description = Description(family, equations.formula(column.name), explained, "R²", fit.aic)
    return Censored(column, equations, description)


@dataclass(frozen=True)
class _CensoredRanks(Ranks):
    """A Tobit model's latent noise. At a floor or a cap, its interval is unbounded."""

    censored: Censored

    def interval(self, y: Floats, x: Floats) -> tuple[Floats, Floats]:
        column, (location, log_spread) = self.censored.column, self.censored.equations(x)
        low, high = (
            (column.coordinates(y + side * column.tie_width / 2)[:, 0] - location)
            / np.exp(log_spread)
            for side in (-1, 1)
        )
        side = _side(column, y)
        return np.where(side < 0, -np.inf, low), np.where(side > 0, np.inf, high)

    def value(self, z: Floats, cases: Cases, case: Ints) -> Floats:
        return self.censored.uncensored(z, cases.changed, case)
