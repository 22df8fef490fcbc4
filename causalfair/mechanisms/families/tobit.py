"""Point masses that come from a floor or a cap on a normal variable (the Tobit model)."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import special

from causalfair._utils.arrays import Floats, Ints
from causalfair.inputs.encoding.columns import Column
from causalfair.mechanisms.core.base import Description, Mechanism, explained_variance
from causalfair.mechanisms.core.cases import Cases, Draws, Sample
from causalfair.mechanisms.core.ranks import Ranks
from causalfair.mechanisms.regression.basis import Basis
from causalfair.mechanisms.regression.likelihood import (
    Equations,
    Likelihood,
    LikelihoodFit,
    search_and_fit,
)
from causalfair.mechanisms.regression.term_selection import Terms


def could_be_censored(column: Column) -> bool:
    return set(column.masses) <= {column.values[0], column.values[-1]}


def _side(column: Column, y: Floats) -> Floats:
    """-1 at the floor, 1 at the cap, 0 elsewhere."""
    at_mass = np.isin(y, column.masses)
    return np.where(at_mass, np.where(y == column.values[0], -1.0, 1.0), 0.0)


class _CensoredNormal(Likelihood):
    def __init__(self, sample: Sample) -> None:
        self.y = sample.column.coordinates(sample.y)[:, 0]
        self.side, self.log_unit = _side(sample.column, sample.y), np.log(sample.column.scale)

    def slopes(self, eta: Floats) -> tuple[Floats, Floats]:
        shrink, seen = np.exp(-eta[1]), self.side == 0
        z = (self.y - eta[0]) * shrink
        log_density = -(z**2 + np.log(2 * np.pi)) / 2
        log_tail = special.log_ndtr(-self.side * z)
        by_z = np.where(seen, -z, -self.side * np.exp(log_density - log_tail))
        each = np.where(seen, log_density - eta[1] - self.log_unit, log_tail)
        return each, np.array([-by_z * shrink, -by_z * z - seen])


@dataclass(frozen=True)
class Censored(Mechanism):
    column: Column
    equations: Equations
    description: Description

    def move(self, cases: Cases, draws: Draws) -> Floats:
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
        location, log_spread = self.equations(cases.changed)
        return np.asarray(
            column.mean + column.scale * (location[case] + np.exp(log_spread)[case] * noise)
        )

    def replicates(self, sample: Sample, count: int, rng: np.random.Generator) -> list[Mechanism]:
        fit, squares = self.refitted(sample)
        drawn = fit.redrawn(self.equations, count, rng, squares)
        return [replace(self, equations=each) for _, each in drawn]

    def refitted(self, sample: Sample) -> tuple[LikelihoodFit, Floats | None]:
        """The fit behind it, and its rows' squared weights."""
        own = self.equations
        return _fit_to(sample, own.basis, own.terms, own.coefficients), sample.squares

    def ranks(self, sample: Sample, *, additive: bool = False) -> Ranks:
        return _Bounded(self)


def _fit_to(rows: Sample, basis: Basis, terms: Terms, start: Any = None) -> LikelihoodFit:
    return LikelihoodFit(_CensoredNormal(rows), basis, rows.x, rows.effective_weights, terms, start)


def fit_censored(sample: Sample, rival_aic: float) -> Mechanism:
    column = sample.column

    fit = search_and_fit(sample, _fit_to, rival_aic)
    equations = fit.equations()
    medians = np.clip(column.mean + column.scale * fit.eta[0], *column.values[[0, -1]])
    family = "normal, censored at " + ", ".join(f"{mass:g}" for mass in column.masses)
    explained = explained_variance(sample.y, medians, sample.weights)
    description = Description(family, equations.formula(column.name), explained, "R²", fit.aic)
    return Censored(column, equations, description)


@dataclass(frozen=True)
class _Bounded(Ranks):
    censored: Censored

    def interval(self, y: Floats, x: Floats) -> tuple[Floats, Floats]:
        column, (location, log_spread) = self.censored.column, self.censored.equations(x)
        low, high = (
            (column.coordinates(y + side * column.tie_width / 2)[:, 0] - location)
            / np.exp(log_spread)
            for side in (-1, 1)
        )
        at_mass, at_floor = np.isin(y, column.masses), y == column.values[0]
        return np.where(at_mass & at_floor, -np.inf, low), np.where(
            at_mass & ~at_floor, np.inf, high
        )

    def value(self, z: Floats, cases: Cases, case: Ints) -> Floats:
        column, (location, log_spread) = (
            self.censored.column,
            self.censored.equations(cases.changed),
        )
        return np.asarray(
            column.mean + column.scale * (location[case] + np.exp(log_spread)[case] * z)
        )
