"""A conditional mean and the odds of a group, for questions that need no individual noise."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from causalfair._utils.arrays import Bools, Floats
from causalfair.inputs.columns import Column, Kind, filled
from causalfair.inputs.errors import ConvergenceError
from causalfair.mechanisms.cases import Probabilities, Sample
from causalfair.mechanisms.families.cumulative_link import fit_cumulative
from causalfair.mechanisms.gaps import without_gaps
from causalfair.mechanisms.regression.basis import Basis, column_means, cross_product
from causalfair.mechanisms.regression.smoother import Trend


class ConditionalMean:
    """Estimates a conditional mean by a smooth fit, and then least squares on its residuals.

    Smoothing shrinks each parent's effect, and where groups differ in that parent the loss
    passes for an effect of the group. The second step gives it back.
    """

    parents: tuple[Column, ...] = ()  # stored fits lack them, and have no gaps

    def __init__(self, sample: Sample, *, linear: bool = False) -> None:
        self.parents, sample = sample.parents, without_gaps(sample)
        self.chances: Probabilities | None = None
        self.trend: Trend | None = None
        if sample.parents and not linear:
            if set(np.unique(sample.y)) == {0, 1}:
                with suppress(ConvergenceError):
                    self.chances = fit_cumulative(sample).probabilities
            if self.chances is None:
                self.trend = Trend(sample.parents, sample.x, sample.y[:, None], sample.weights)
        self.basis = Basis.of(sample)
        self.terms = ((), *self.basis.main_terms())
        design, left = self.basis.design(self.terms, sample.x), sample.y - self._smooth(sample.x)
        # The faint ridge leaves a level that these rows lack to the smooth fit.
        centre, mean = column_means(design, sample.weights), np.average(left, 0, sample.weights)
        weights = sample.effective_weights
        moments = cross_product(design, weights, design)
        moments += 1e-6 * np.eye(len(centre)) - sample.effective_size * np.outer(centre, centre)
        self.coefficients = np.linalg.solve(moments, design.T @ (weights * (left - mean)))
        self.coefficients[0] += mean - centre @ self.coefficients

    def __call__(self, x: Floats) -> Floats:
        x = filled(self.parents, x)
        return np.asarray(self._smooth(x) + self.basis.design(self.terms, x) @ self.coefficients)

    def _smooth(self, x: Floats) -> Floats:
        if self.chances is not None:
            return self.chances(x)[:, 1]
        return np.zeros(len(x)) if self.trend is None else self.trend(x)[:, 0]


def group_odds(
    columns: Sequence[Column], x: Floats, own: Bools, weights: Floats | None = None
) -> Floats:
    """Estimate, for each of the `own` rows, the odds that a row like it is among the others.

    Weighted by these odds, the `own` rows resemble the others in the columns of `x`.
    """
    side = Column("side", Kind.BINARY, np.array([0.0, 1.0]), np.bincount(own) * 1.0)
    sample = Sample.sorted(side, tuple(columns), own * 1.0, x, weights)
    chances = fit_cumulative(without_gaps(sample)).probabilities(filled(columns, x[own]))
    return np.asarray(chances[:, 0].clip(1e-9) / chances[:, 1].clip(1e-9))
