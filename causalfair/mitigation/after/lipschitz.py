"""The least change to scores that treats similar people alike."""

from collections.abc import Hashable, Sequence
from typing import Any, Literal, Self

import numpy as np
import pandas as pd

from causalfair._utils.arrays import Floats, Ints, distinct_rows
from causalfair._utils.threads import one_thread
from causalfair.inputs.errors import InputError, warn
from causalfair.inputs.settings import check_choice, check_count, check_number
from causalfair.inputs.tables import require_columns
from causalfair.metrics.geometry.distance import Metric, fit_distance
from causalfair.mitigation.after.projection import Anchors, project
from causalfair.mitigation.after.rescorer import Rescorer
from causalfair.mitigation.after.scores import (
    ModelScore,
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
        """Where no column is named as sensitive, any that the distance reads may be the group."""
        names = self._sensitive_names
        return not names or not set(names).isdisjoint(self._named_features())

    def _probability(self, X: pd.DataFrame) -> Floats:
        if self._sensitive_names and self._reads_sensitive():
            self._groups(X)
        return self._anchors.at(self._distance.embed(X, allow_unseen=True))
