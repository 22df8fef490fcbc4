"""The nearest scores, by least squares, whose gaps stay within a multiple of their distances."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import optimize
from scipy.spatial.distance import cdist
from sklearn.metrics.pairwise import euclidean_distances

from causalfair._utils.arrays import Floats, Ints, on_distinct

_BLOCK_PAIRS = 500_000
_MAX_ROUNDS = 40
_EXCESS = 1e-3  # over the least sum of squares, at which the search stops


@dataclass(frozen=True)
class Anchors:
    """Points with scores. Each confines the scores around it to a double cone."""

    points: Floats
    scores: Floats
    slope: float
    norm: Any

    def tightest(self, points: Floats) -> tuple[Ints, Floats]:
        """For each point, the anchors that bound it from above and below, and their distances."""
        chosen = np.empty((2, len(points)), dtype=np.intp)
        lengths, size = np.empty((2, len(points))), max(1, _BLOCK_PAIRS // len(self.points))
        for start in range(0, len(points), size):
            rows = slice(start, start + size)
            if self.norm == "euclidean":
                room = self.slope * euclidean_distances(points[rows], self.points)
            else:
                room = self.slope * cdist(points[rows], self.points, self.norm)
            chosen[:, rows] = (
                (room + self.scores).argmin(axis=1),
                (room - self.scores).argmin(axis=1),
            )
        for side, anchors in enumerate(chosen):  # a matrix product loses small distances
            lengths[side] = _paired(points, self.points[anchors], self.norm)
        return chosen, lengths

    def at(self, points: Floats) -> Floats:
        """The scores of any points; those of the anchors are their own, if they have the slope."""
        scores = on_distinct(lambda rows: self.between(*self.tightest(rows)), points)
        return np.clip(scores, self.scores.min(), self.scores.max())

    def between(self, chosen: Ints, lengths: Floats) -> Floats:
        """Midway between the cones. Both have the slope, so the mean has it everywhere."""
        return np.asarray(
            (self.scores[chosen].sum(axis=0) + self.slope * (lengths[0] - lengths[1])) / 2
        )


def _paired(a: Floats, b: Floats, norm: Any) -> Floats:
    if callable(norm):
        return np.array([norm(x, y) for x, y in zip(a, b, strict=True)])
    order = {"euclidean": 2, "cityblock": 1, "chebyshev": np.inf}[norm]
    return np.asarray(np.linalg.norm(a - b, ord=order, axis=1))


def project(wanted: Anchors, weights: Floats) -> tuple[Floats, float]:
    """Scores that meet the bound, and by what share their sum of squares may exceed the least.

    Few of the pairs bind, so each round adds every point's worst violations and solves the dual
    problem on the pairs found so far. The dual's value certifies the result.
    """
    points, target, n = wanted.points, wanted.scores, len(wanted.points)
    flows: Floats
    keys, room, flows = np.empty(0, dtype=np.intp), np.empty(0), np.empty(0)
    scores, least = target, 0.0
    for _ in range(_MAX_ROUNDS):
        current = Anchors(points, scores, wanted.slope, wanted.norm)
        chosen, lengths = current.tightest(points)
        feasible = current.between(chosen, lengths)
        cost = float(weights @ (feasible - target) ** 2) / 2
        if cost - least <= _EXCESS * cost:
            break
        high, low = np.r_[np.arange(n), chosen[1]], np.r_[chosen[0], np.arange(n)]
        allowed = wanted.slope * lengths.ravel()
        new = scores[high] - scores[low] > allowed
        keys, first = np.unique(np.r_[keys, (high * n + low)[new]], return_index=True)
        room, flows = np.r_[room, allowed[new]][first], np.r_[flows, np.zeros(new.sum())][first]
        if not len(keys):  # the bound held from the start, but for rounding
            return target, 0.0
        flows, scores, least = _solve_dual(target, weights, *np.divmod(keys, n), room, flows)
    return feasible, (cost - least) / cost if cost else 0.0


def _solve_dual(
    target: Floats, weights: Floats, high: Ints, low: Ints, room: Floats, flows: Floats
) -> tuple[Floats, Floats, float]:
    """Score flows from the high end of each pair to the low end, at the price of its room."""
    n, excess = len(target), target[high] - target[low] - room
    # On this scale neither a point with many pairs nor the scores' units slow the search.
    degree = (np.bincount(high, minlength=n) + np.bincount(low, minlength=n)) / weights
    size = excess.max()
    steps = size / np.sqrt(degree[high] + degree[low])

    def change(flows: Floats) -> Floats:
        return (np.bincount(low, flows, n) - np.bincount(high, flows, n)) / weights

    def loss(x: Floats) -> tuple[float, Floats]:
        shift = change(steps * x)
        value = weights @ shift**2 / 2 - excess @ (steps * x)
        return float(value) / size**2, steps * (shift[low] - shift[high] - excess) / size**2

    options = {"maxiter": 200, "maxcor": 5, "ftol": 1e-15, "gtol": 1e-10}
    bounds = optimize.Bounds(0, np.inf)
    found = optimize.minimize(
        loss, flows / steps, jac=True, method="L-BFGS-B", bounds=bounds, options=options
    )
    return steps * found.x, target + change(steps * found.x), -float(found.fun) * size**2
