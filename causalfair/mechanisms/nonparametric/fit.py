"""Mechanisms whose conditional laws are estimated within each group, without a family."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from math import prod
from typing import Generic, TypeVar

import numpy as np
from scipy import special

from causalfair._utils.arrays import EVERY, Bools, Floats, Ints, distinct_rows
from causalfair.inputs.encoding.columns import Kind
from causalfair.mechanisms.core.base import Constant, Description, Mechanism, explained_variance
from causalfair.mechanisms.core.cases import Groups, Probabilities, Sample, look_up
from causalfair.mechanisms.core.coupling import ContinuousRank, DiscreteRank, GumbelMax
from causalfair.mechanisms.core.ranks import ContinuousLaw
from causalfair.mechanisms.core.transforms import NormalScores
from causalfair.mechanisms.families.hurdle import Hurdle
from causalfair.mechanisms.nonparametric.forest import ConditionalForest
from causalfair.mechanisms.regression.additive import Trend

_EDGES = np.r_[0, special.ndtr(np.linspace(-2.2, 2.2, 15)), 1]
_MAX_SCORE = 7.0

Law = TypeVar("Law")


def fit_nonparametric(sample: Sample) -> Mechanism:
    column = sample.column
    if np.ptp(sample.y) == 0:
        return Constant()
    if column.kind is Kind.POINT_MASS:
        return Hurdle(sample, _fit_levels, _fit_continuum)
    if column.kind is Kind.CONTINUOUS:
        law, description = _fit_continuum(sample)
        return ContinuousRank(law, column, description)
    coded = replace(sample, y=column.nearest_position(sample.y).astype(float))
    probabilities, description = _fit_levels(coded, len(column.values))
    if column.unordered:
        return GumbelMax(probabilities, description, len(column.values))
    return DiscreteRank(probabilities, column.values, description)


def _fit_levels(sample: Sample, n_levels: int) -> tuple[Probabilities, Description]:
    return _Levels(sample, n_levels), Description("spline pilot and forest", sample.formula())


def _fit_continuum(sample: Sample) -> tuple[ContinuousLaw, Description]:
    return _Continuum(sample, _RankLaw), Description("spline trend and forest", sample.formula())


class _ByGroup(Generic[Law]):
    """One law for each group, so that smoothing never shrinks the group's own effect.

    A combination of groups without training rows falls back on a law fitted to everyone.
    """

    def __init__(self, sample: Sample, fit: Callable[[Sample], Law]) -> None:
        self.groups = Groups(sample, min_rows=1)
        self.others = [i for i in range(len(sample.parents)) if i not in self.groups.positions]
        parents, group = tuple(sample.parents[i] for i in self.others), self.groups.of(sample.x)
        within = replace(sample, parents=parents, x=sample.x[:, self.others])
        self.laws = {g: fit(within.take(group == g)) for g in range(len(self.groups))}
        if len(self.groups) < prod(len(sample.parents[i].values) for i in self.groups.positions):
            self.laws[-1] = fit(sample)

    def split(self, x: Floats) -> Iterator[tuple[Law, Bools, Floats]]:
        group = self.groups.of(x)
        for g in np.unique(group).tolist():
            rows = group == g
            yield self.laws[g], rows, x[rows] if g < 0 else x[rows][:, self.others]


class _Levels(_ByGroup[ConditionalForest]):
    def __init__(self, sample: Sample, n_levels: int) -> None:
        super().__init__(sample, lambda part: ConditionalForest(part, n_levels))
        self.n_levels = n_levels

    def __call__(self, x: Floats) -> Floats:
        chances = np.empty((len(x), self.n_levels))
        for forest, rows, parents in self.split(x):
            chances[rows] = forest(parents)
        return chances


class _RankLaw:
    """A forest for the law of what a smooth trend leaves; forests alone follow slopes badly."""

    def __init__(self, sample: Sample) -> None:
        self.scores: NormalScores | None = NormalScores.of(sample.y, sample.weights)
        scales = np.column_stack([sample.y, self.scores.forward(sample.y)])
        self.trend = Trend(sample.parents, sample.x, scales, sample.weights)
        fitted = self.trend(sample.x)
        raw, ranked = (
            explained_variance(y, mean, sample.weights)
            for y, mean in zip(scales.T, fitted.T, strict=True)
        )
        if not ranked > raw + 0.005:
            self.scores = None
        residuals = (scales - fitted)[:, int(self.scores is not None)]
        # Residuals that are only rounding error have no ranks worth keeping.
        self.exact = bool(raw > 1 - 1e-9)
        self.residuals = NormalScores.of(residuals, sample.weights)
        level = self._bin(special.ndtr(self.residuals.forward(residuals)))
        binned = replace(sample, y=level.astype(float))
        self.forest = ConditionalForest(binned, len(_EDGES) - 1, detrended=True)
        # The forest only tilts the pooled law of the residuals.
        self.tilt = np.diff(_EDGES) / np.maximum(self.forest.marginal, 1e-12)

    def score(self, y: Floats, x: Floats) -> Floats:
        if self.exact:
            return np.zeros(len(y))
        t = y if self.scores is None else self.scores.forward(y)
        z = self.residuals.forward(t - self._mean(x))
        inside = np.clip(z, -_MAX_SCORE, _MAX_SCORE)
        pooled = special.ndtr(inside)
        level, (edges, row) = self._bin(pooled), self._local_edges(x)
        low, high = edges[row, level], edges[row, level + 1]
        rank = low + (high - low) * (pooled - _EDGES[level]) / np.diff(_EDGES)[level]
        score: Floats = special.ndtri(np.clip(rank, 1e-300, 1 - 1e-16)) + z - inside
        return score

    def value(self, z: Floats, x: Floats, at: Ints) -> Floats:
        inside = np.clip(z, -_MAX_SCORE, _MAX_SCORE)
        rank, (edges, row) = special.ndtr(inside), self._local_edges(x)
        row = row[at]
        level = look_up(edges[:, 1:].copy(), row, rank)
        low, high = edges[row, level], edges[row, level + 1]
        pooled = _EDGES[level] + np.diff(_EDGES)[level] * (rank - low) / (high - low)
        score = special.ndtri(np.clip(pooled, 1e-300, 1 - 1e-16)) + z - inside
        t = self._mean(x)[at] + self.residuals.inverse(score)
        return t if self.scores is None else self.scores.inverse(t)

    def _mean(self, x: Floats) -> Floats:
        return self.trend(x)[:, int(self.scores is not None)]

    def _local_edges(self, x: Floats) -> tuple[Floats, Ints]:
        first, row = distinct_rows(x)
        chances = np.where(
            self.forest.marginal > 0, self.forest(x[first]) * self.tilt, np.diff(_EDGES)
        )
        edges = np.pad(np.cumsum(chances + 1e-3 * np.diff(_EDGES), axis=1), ((0, 0), (1, 0)))
        return edges / edges[:, -1:], row

    @staticmethod
    def _bin(ranks: Floats) -> Ints:
        return np.searchsorted(_EDGES[1:-1], ranks)


class _Continuum(_ByGroup[_RankLaw]):
    def score(self, y: Floats, x: Floats) -> Floats:
        z = np.empty(len(y))
        for law, rows, parents in self.split(x):
            z[rows] = law.score(y[rows], parents)
        return z

    def value(self, z: Floats, x: Floats, row: Ints | slice = EVERY) -> Floats:
        y = np.empty(len(z))
        for law, rows, parents in self.split(x):
            y[rows[row]] = law.value(z[rows[row]], parents, (rows.cumsum() - 1)[row][rows[row]])
        return y
