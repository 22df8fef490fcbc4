"""What every map between two groups shares, and the Gaussian one."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol, Self

import numpy as np

from causalfair._utils.arrays import Floats, Ints
from causalfair._utils.weights import effective_weights, size_of
from causalfair.inputs.columns import Column


@dataclass(frozen=True)
class Options:
    """Each query row's possible destinations, listed query by query."""

    query: Ints
    values: Floats
    weights: Floats


class Map(Protocol):
    def __call__(self, values: Floats) -> Options: ...


@dataclass(frozen=True)
class GaussianMap:
    """The affine map that is optimal between two Gaussians, for standardised columns."""

    matrix: Floats
    shift: Floats

    @classmethod
    def between(
        cls,
        columns: Sequence[Column],
        source: Floats,
        target: Floats,
        weights: tuple[Floats | None, Floats | None] = (None, None),
    ) -> Self:
        from ot.gaussian import bures_wasserstein_mapping

        if not columns:
            return cls(np.zeros((0, 0)), np.zeros(0))
        scales = np.array([column.scale for column in columns])
        zero = np.zeros(len(columns))
        ends = list(zip((source, target), weights, strict=True))
        covariances = (_covariance(rows / scales, own) for rows, own in ends)
        start, end = (np.average(rows, 0, own) for rows, own in ends)
        matrix = bures_wasserstein_mapping(zero, zero, *covariances)[0] * scales / scales[:, None]
        return cls(matrix, end - start @ matrix)

    def __call__(self, values: Floats) -> Options:
        moved = values @ self.matrix + self.shift
        return Options(np.arange(len(values)), moved, np.ones(len(values)))


def _covariance(points: Floats, weights: Floats | None) -> Floats:
    """Invertible even for a handful of rows, or for columns that copy each other."""
    n_rows, width = size_of(weights, len(points)), points.shape[1]
    centred = points - np.average(points, 0, weights)
    centred *= np.sqrt(effective_weights(weights, len(points)))[:, None]
    prior = float(n_rows < 10 * width)  # one imagined row with the pooled spread
    variances, axes = np.linalg.eigh(
        (centred.T @ centred + prior * np.eye(width)) / (n_rows + prior)
    )
    covariance: Floats = axes * np.maximum(variances, 1e-6) @ axes.T
    return covariance


def onto_levels(columns: Sequence[Column], options: Options, discrete: list[int]) -> Options:
    """Share each value between the levels around it, in the proportions that keep its mean."""
    if not discrete:
        return options
    position = np.column_stack(
        [
            np.interp(options.values[:, j], columns[j].values, np.arange(len(columns[j].values)))
            for j in discrete
        ]
    )
    below = np.floor(position)
    breaks = np.pad(
        np.sort(1 - (position - below), axis=1), ((0, 0), (1, 1)), constant_values=(0, 1)
    )
    middles = (breaks[:, 1:] + breaks[:, :-1]) / 2
    values = options.values.repeat(middles.shape[1], axis=0)
    for k, j in enumerate(discrete):
        level = below[:, [k]] + (middles > 1 - (position - below)[:, [k]])
        values[:, j] = columns[j].values[level.astype(np.intp).ravel()]
    weights = np.diff(breaks, axis=1) * options.weights[:, None]
    return Options(options.query.repeat(middles.shape[1]), values, weights.ravel())
