"""The least change to scores that treats similar people alike."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
from scipy import optimize
from scipy.spatial.distance import cdist
from sklearn.metrics.pairwise import euclidean_distances

from causalfair._utils.arrays import Floats, Ints, distinct_rows, on_distinct
from causalfair._utils.threads import one_thread
from causalfair.inputs.errors import InputError, warn
from causalfair.inputs.settings import check_choice, check_count, check_number
from causalfair.inputs.tables import require_columns
from causalfair.metrics.distance import Metric, fit_distance
from causalfair.mitigation.after.base import (
    ModelScore,
    Rescorer,
    Score,
    fitted_score,
    function_score,
    is_function,
    is_given,
)
from causalfair.mitigation.base import Sensitive
from causalfair.mitigation.learners import fit_learner

_MAX_ANCHORS = 20_000
_NOTABLE_EXCESS = 0.01

_BLOCK_PAIRS = 500_000
_MAX_ROUNDS = 40
_EXCESS = 1e-3  # over the least sum of squares, at which the search stops


class LipschitzSmoother(Rescorer):
    """Change scores as little as possible, so that similar people get similar ones.

    For any two rows, seen in training or not, the scores differ by at most `bound` times their
    distance. The training scores change by the least sum of squares. A new row is scored from
    those, midway between the highest and the lowest score that the bound allows it. It is a
    classifier or a regressor, as `estimator` is.

    Parameters
    ----------
    estimator : classifier, regressor, function or column name, optional
        For a function or a column of recorded scores, `predict` returns the smoothed score.
    bound : float
    sensitive : column name or list of them, optional
        Left out of the distance, so people who differ in nothing else get the same score.
    features : list of column names, optional
        What the distance reads. By default, the model's inputs less the sensitive columns.
    metric, covariance
        As in `lipschitz_fairness`. Scales and covariances are those of the training rows.
    cv : "prefit" or None
        ``"prefit"`` uses `estimator` as it stands, and needs no `y`. No rows are held out.
    max_rows : int
        Past this many distinct rows, a sample is smoothed and the others are scored like new
        rows. The bound holds all the same. Time grows with the square; the limit is 20,000.
    pos_label : label, optional
        The class whose probability is smoothed, if the labels do not make that clear.
    random_state : int or None
        Draws that sample.

    Attributes
    ----------
    estimator_ : estimator
    change_ : float
        The root-mean-square change to the training scores.
    n_rows_smoothed_ : int
        The training rows whose change is the least; all, unless `max_rows` was passed.
    """

    def __init__(
        self,
        estimator: Any = None,
        *,
        bound: float,
        sensitive: Sensitive = (),
        features: Sequence[Hashable] | None = None,
        metric: Metric = "mahalanobis",
        covariance: Any = None,
        cv: Literal["prefit"] | None = None,
        max_rows: int = 3000,
        pos_label: Hashable | None = None,
        random_state: int | None = 0,
    ) -> None:
        self.estimator = estimator
        self.bound = bound
        self.sensitive = sensitive
        self.features = features
        self.metric = metric
        self.covariance = covariance
        self.cv = cv
        self.max_rows = max_rows
        self.pos_label = pos_label
        self.random_state = random_state

    def fit(self, X: pd.DataFrame, y: Any = None) -> Self:
        """Score the training rows, and find the nearest scores that meet the bound."""
        self._check_settings()
        X = self._learn_columns(X)
        groups = self._learn_groups(X) if self._sensitive_names else None
        score = self._learn_model(X, *self._learn_target(X, y)[:2])
        scores, features = score(X), X[self._distance_columns(X, score)]
        self._distance = fit_distance(
            features, self.metric, covariance=self.covariance, groups=groups
        )
        points = self._distance.embed(features)
        first, twin = distinct_rows(points)
        counts, kept = np.bincount(twin), self._sample(points[first])
        means = np.bincount(twin, scores) / counts
        wanted = Anchors(points[first[kept]], means[kept], self.bound, self._distance.norm)
        with one_thread():
            smoothed, excess = project(wanted, counts[kept] / counts[kept].mean())
        if excess > _NOTABLE_EXCESS:
            warn(
                f"The bound holds, but up to {excess:.0%} of the squared change may be needless: "
                "the search stopped early. Lower `max_rows`, or raise `bound`."
            )
        self._anchors = Anchors(wanted.points, smoothed, wanted.slope, wanted.norm)
        self.n_rows_smoothed_ = int(counts[kept].sum())
        self.change_ = float(np.sqrt(np.mean((self._anchors.at(points) - scores) ** 2)))
        return self

    def _check_settings(self) -> None:
        if self.bound is None:
            raise InputError("Pass a `bound`: `lipschitz_fairness` shows the model's present one.")
        check_number("bound", self.bound, minimum=0)
        check_count("max_rows", self.max_rows, 2, _MAX_ANCHORS)
        if self.cv is not None:
            check_choice("cv", self.cv, ("prefit",))

    def _learn_model(self, X: pd.DataFrame, target: Any, label: Hashable | None) -> Score:
        """Set `estimator_`, fitting it if need be, and return its score."""
        if is_function(self.estimator):
            self.estimator_ = self.estimator
            return function_score(self.estimator, X, self.pos_label)
        if is_given(self.estimator, self.cv):
            score = fitted_score(self.estimator, X, label, hard=False)
        else:
            score = ModelScore(fit_learner(self.estimator, X, target), label)
        self.estimator_ = score.model
        return score

    def _named_features(self) -> list[Hashable]:
        names: Any = self.features
        return list(names) if pd.api.types.is_list_like(names) else [names]

    def _distance_columns(self, X: pd.DataFrame, score: Score) -> list[Hashable]:
        """List the columns that the distance reads."""
        if self.features is not None:
            names = self._named_features()
            require_columns(X, names, "The feature")
            return names
        recorded = [self.estimator] if isinstance(self.estimator, str) else []
        read = score.columns if isinstance(score, ModelScore) and score.columns else X.columns
        return [name for name in read if name not in (*self._sensitive_names, *recorded)]

    def _sample(self, points: Floats) -> Ints:
        if len(points) <= self.max_rows:
            return np.arange(len(points))
        return np.random.default_rng(self._seed).choice(len(points), self.max_rows, replace=False)

    def _reads_sensitive(self) -> bool:
        """Whether the distance may read the group, as it may where no column is named sensitive."""
        names = self._sensitive_names
        return not names or not set(names).isdisjoint(self._named_features())

    def _probability(self, X: pd.DataFrame) -> Floats:
        if self._sensitive_names and self._reads_sensitive():
            self._groups(X)
        return self._anchors.at(self._distance.embed(X, allow_unseen=True))


@dataclass(frozen=True)
class Anchors:
    """Points with scores, each of which bounds the scores around it by `slope` times distance."""

    points: Floats
    scores: Floats
    slope: float
    norm: Any

    def tightest(self, points: Floats) -> tuple[Ints, Floats]:
        """Find the anchors that bound each point from above and below, and their distances."""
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
        """Score any points. Anchors get their own scores back, if those respect the slope."""
        scores = on_distinct(lambda rows: self.between(*self.tightest(rows)), points)
        return np.clip(scores, self.scores.min(), self.scores.max())

    def between(self, chosen: Ints, lengths: Floats) -> Floats:
        """Take the midpoint of the two bounds. Both respect the slope, so it does too."""
        return np.asarray(
            (self.scores[chosen].sum(axis=0) + self.slope * (lengths[0] - lengths[1])) / 2
        )


def _paired(a: Floats, b: Floats, norm: Any) -> Floats:
    """Compute the distance between each row of `a` and the same row of `b`."""
    if callable(norm):
        return np.array([norm(x, y) for x, y in zip(a, b, strict=True)])
    order = {"euclidean": 2, "cityblock": 1, "chebyshev": np.inf}[norm]
    return np.asarray(np.linalg.norm(a - b, ord=order, axis=1))


def project(wanted: Anchors, weights: Floats) -> tuple[Floats, float]:
    """Find the nearest scores that meet the bound, by least squares.

    It also returns the share by which their sum of squares may exceed the least. Few of the pairs
    bind, so each round adds every point's worst violations and solves the dual problem on the pairs
    found so far. The dual's value certifies the result.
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
    """Solve the dual problem on some pairs; return the flows, the scores and the dual's value.

    A flow moves score from the `high` end of a pair to the `low` end, and costs the `room` that the
    bound allows that pair.
    """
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
