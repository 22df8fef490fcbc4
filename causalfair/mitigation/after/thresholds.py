"""A threshold for each group, at equal acceptance rates or equal true positive rates."""

from collections.abc import Hashable
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
from numpy.lib.stride_tricks import sliding_window_view

from causalfair._utils.arrays import Floats
from causalfair.inputs.errors import InputError
from causalfair.inputs.settings import check_choice, check_share
from causalfair.mitigation.after.base import ThresholdRule
from causalfair.mitigation.after.curves import Curve
from causalfair.mitigation.base import CONSTRAINTS, Sensitive

_STEPS = 1000


class GroupThresholds(ThresholdRule):
    """The cheapest threshold per group that meets a parity (Menon and Williamson).

    A higher score never lowers a person's chance. Only scores at the threshold itself are
    decided by lot. ``predict_proba`` gives the chance of acceptance, not of the outcome.

    Parameters
    ----------
    estimator : classifier, function or column name, optional
        A function takes a frame and returns scores; a column holds recorded ones. The default is
        a logistic regression.
    sensitive : column name or list of them
    constraint : {"demographic_parity", "equal_opportunity"}
    tolerance : float
        The largest gap left between two groups on the held-out scores.
    false_positive_cost : float
        Between 0 and 1; a false negative costs the rest. One half gives the best accuracy.
    cv : int, splitter or "prefit"
        The folds that give held-out scores. With "prefit" or a ``FrozenEstimator`` the model is
        used as it is, and `fit` should get rows that it was not trained on.
    pos_label : label, optional
    random_state : int or None

    Attributes
    ----------
    rule_ : DataFrame
        The probability of acceptance, by group and range of scores.
    rates_ : DataFrame
        Each group's expected rates on the held-out scores, and the share decided by lot.
    estimator_ : classifier
    """

    def __init__(
        self,
        estimator: Any = None,
        *,
        sensitive: Sensitive,
        constraint: Literal["demographic_parity", "equal_opportunity"] = "demographic_parity",
        tolerance: float = 0.0,
        false_positive_cost: float = 0.5,
        cv: Any = 5,
        pos_label: Hashable | None = None,
        random_state: int | None = 0,
    ) -> None:
        self.estimator = estimator
        self.sensitive = sensitive
        self.constraint = constraint
        self.tolerance = tolerance
        self.false_positive_cost = false_positive_cost
        self.cv = cv
        self.pos_label = pos_label
        self.random_state = random_state

    def fit(self, X: pd.DataFrame, y: Any) -> Self:
        """Get held-out scores, and scan 1,001 common rates for the cheapest."""
        constraint: str = self.constraint
        if constraint == "equalized_odds":
            raise InputError("One threshold cannot equalise two rates. Use `EqualizedOdds`.")
        check_choice("constraint", constraint, CONSTRAINTS[:2])
        check_share("tolerance", self.tolerance)
        check_share("false_positive_cost", self.false_positive_cost, ends=False)
        X, groups, positive = self._learn(X, y)
        label = self.classes_[self._positive]
        scores = self._learn_scores(X, self._labels(positive), 2 * groups + positive, label)
        members = [groups == group for group in range(len(self.groups_))]
        curves = [Curve.of(scores[rows], positive[rows]) for rows in members]

        points, costs = np.stack([self._scan(curve) for curve in curves], axis=1)
        # Each group takes its cheapest rate within a common window as wide as the tolerance.
        windows = sliding_window_view(costs, int(self.tolerance * _STEPS + 1e-9) + 1, axis=1)
        start = windows.min(axis=2).sum(axis=0).argmin()
        chosen = points[np.arange(len(curves)), start + windows[:, start].argmin(axis=1)]
        steps = [c.steps(k - np.arange(len(c.scores))) for c, k in zip(curves, chosen, strict=True)]
        self._keep_rule(steps, X, groups, positive, scores)
        return self

    def _scan(self, curve: Curve) -> Floats:
        """For each rate, the first point of the curve that reaches it, and its cost."""
        rates, wanted = curve.rates(self.constraint)[0], np.linspace(0, 1, _STEPS + 1)[1:]
        after = np.searchsorted(rates, wanted)
        points = np.r_[0, after - (rates[after] - wanted) / (rates[after] - rates[after - 1])]
        costs = curve.costs(self.false_positive_cost)
        return np.array([points, np.interp(points, np.arange(len(costs)), costs)])
