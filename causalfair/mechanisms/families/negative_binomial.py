"""Counts: the negative binomial, which needs far fewer parameters than free cut points."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import special

from causalfair._utils.arrays import Floats
from causalfair._utils.weights import tally
from causalfair.inputs.columns import Column
from causalfair.mechanisms.base import Description, DiscreteRank, explained_deviance
from causalfair.mechanisms.cases import Sample
from causalfair.mechanisms.regression.basis import Basis
from causalfair.mechanisms.regression.likelihood import (
    Equations,
    Likelihood,
    LikelihoodFit,
    Terms,
    search_and_fit,
)

_MAX_COUNT = 500


def _log_mass(count: Floats, log_mean: Floats, log_dispersion: Floats) -> Floats:
    """Compute the negative binomial's log-probability of each count."""
    size = np.exp(-log_dispersion)
    odds = log_mean + log_dispersion
    mass: Floats = (
        special.gammaln(count + size)
        - special.gammaln(size)
        - special.gammaln(count + 1)
        + count * odds
        - (count + size) * np.logaddexp(0, odds)
    )
    return mass


class _NegativeBinomial(Likelihood):
    """The likelihood of counts. Its predictors are the log mean and the log dispersion."""

    def __init__(self, count: Floats) -> None:
        self.count = count

    def slopes(self, eta: Floats) -> tuple[Floats, Floats]:
        size, odds = np.exp(-eta[1]), eta[0] + eta[1]
        by_mean = self.count - (self.count + size) * special.expit(odds)
        gamma = special.digamma(self.count + size) - special.digamma(size)
        by_dispersion = by_mean - size * (gamma - np.logaddexp(0, odds))
        return _log_mass(self.count, eta[0], eta[1]), np.array([by_mean, by_dispersion])


@dataclass(frozen=True)
class CountLaw:
    """The chances of a count's values under a fitted negative binomial."""

    equations: Equations
    n_levels: int

    def __call__(self, x: Floats) -> Floats:
        """Compute the chance of each count. The largest also takes the chance of all above it."""
        log_mean, log_dispersion = self.equations(x)
        size, odds = np.exp(-log_dispersion), log_mean + log_dispersion
        mass, chance = np.empty((self.n_levels, len(x))), special.expit(odds)
        mass[0] = np.exp(-size * np.logaddexp(0, odds))
        for count in range(1, self.n_levels - 1):
            mass[count] = mass[count - 1] * (size + (count - 1)) * chance / count
        mass[-1] = np.maximum(1 - mass[:-1].sum(axis=0), 0)
        return mass.T

    def replicates(self, sample: Sample, count: int, rng: np.random.Generator) -> list["CountLaw"]:
        fit, squares = self.refitted(sample)
        drawn = fit.redrawn(self.equations, count, rng, squares)
        return [replace(self, equations=each) for _, each in drawn]

    def refitted(self, sample: Sample) -> tuple[LikelihoodFit, Floats | None]:
        """Rebuild the likelihood fit behind this law; also return its rows' squared weights."""
        own = self.equations
        fit = _fit_to(sample, own.basis, own.terms, coefficients=own.coefficients)
        return fit, sample.merged()[3]


def _fit_to(rows: Sample, basis: Basis, terms: Terms, **options: Any) -> LikelihoodFit:
    x, y, weights, _ = rows.merged()
    count = np.round(y / rows.column.step)
    return LikelihoodFit(_NegativeBinomial(count), basis, x, weights, terms, **options)


def could_be_count(column: Column) -> bool:
    """Whether a column holds at least four small multiples of one step, none of them negative."""
    if column.levels or column.values[0] < 0 or not column.step or len(column.values) < 4:
        return False
    return bool(column.values[-1] / column.step <= _MAX_COUNT)


def fit_negative_binomial(sample: Sample, rival_aic: float) -> DiscreteRank:
    """Fit a negative binomial, giving up if it plainly cannot beat `rival_aic`."""
    column, fit = sample.column, search_and_fit(sample, _fit_to, rival_aic)
    levels = column.on_grid(np.arange(np.round(column.values[-1] / column.step) + 1))
    equations = fit.equations()
    description = Description(
        "negative binomial",
        equations.formula(column.name),
        explained_deviance(fit.log_likelihood, tally(sample.y, sample.effective_weights)[1]),
        "McFadden R²",
        fit.aic,
    )
    return DiscreteRank(CountLaw(equations, len(levels)), levels, description)
