"""A mixture of thresholds per group, at equal true and false positive rates."""

from collections.abc import Hashable
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.optimize import linprog

from causalfair._utils.arrays import Floats
from causalfair.inputs.errors import ConvergenceError
from causalfair.inputs.settings import check_choice, check_share
from causalfair.mitigation.after.base import Steps, ThresholdRule
from causalfair.mitigation.after.curves import Curve
from causalfair.mitigation.base import CONSTRAINTS, Constraint, Sensitive


class EqualizedOdds(ThresholdRule):
    """The cheapest random mixture of thresholds that equalises error rates (Hardt et al.).

    Groups that the model serves better are brought down to the others by deciding some people
    by lot. ``predict_proba`` gives the chance of acceptance, not of the outcome.

    Parameters
    ----------
    estimator, sensitive, tolerance, false_positive_cost, cv, pos_label, random_state
        As in `GroupThresholds`.
    constraint : {"equalized_odds", "equal_opportunity", "demographic_parity"}
    response_method : {"auto", "predict"}
        Use the estimator's scores where it has them, or only its decisions. A decision may be
        kept, reversed or ignored.

    Attributes
    ----------
    rule_, rates_, estimator_
        As in `GroupThresholds`.
    """

    def __init__(
        self,
        estimator: Any = None,
        *,
        sensitive: Sensitive,
        constraint: Constraint = "equalized_odds",
        tolerance: float = 0.0,
        false_positive_cost: float = 0.5,
        response_method: Literal["auto", "predict"] = "auto",
        cv: Any = 5,
        pos_label: Hashable | None = None,
        random_state: int | None = 0,
    ) -> None:
        self.estimator = estimator
        self.sensitive = sensitive
        self.constraint = constraint
        self.tolerance = tolerance
        self.false_positive_cost = false_positive_cost
        self.response_method = response_method
        self.cv = cv
        self.pos_label = pos_label
        self.random_state = random_state

    def fit(self, X: pd.DataFrame, y: Any) -> Self:
        """Get held-out scores, and solve a linear program over each group's ROC hull."""
        check_choice("constraint", self.constraint, CONSTRAINTS)
        check_choice("response_method", self.response_method, ("auto", "predict"))
        check_share("tolerance", self.tolerance)
        check_share("false_positive_cost", self.false_positive_cost, ends=False)
        X, groups, positive = self._learn(X, y)
        label, hard = self.classes_[self._positive], self.response_method == "predict"
        scores = self._learn_scores(X, self._labels(positive), 2 * groups + positive, label, hard)
        members = [groups == group for group in range(len(self.groups_))]
        curves = [Curve.of(scores[rows], positive[rows]) for rows in members]
        binary = len(np.unique(scores)) == 2
        options = [_Options(curve, binary) for curve in curves]
        weights = _cheapest(
            [each.counts.rates(self.constraint) for each in options],
            [each.counts.costs(self.false_positive_cost) for each in options],
            self.tolerance,
        )
        steps = [each.mix(own) for each, own in zip(options, weights, strict=True)]
        self._keep_rule(steps, X, groups, positive, scores)
        return self


class _Options:
    """The fixed rules that one group can mix. The last one accepts everyone."""

    def __init__(self, curve: Curve, binary: bool) -> None:
        self.curve = curve
        self.reversible = binary and len(curve.scores) == 2
        self.points = np.array([0, 1, 1, 2]) if self.reversible else curve.hull()
        true, false = curve.true[self.points], curve.false[self.points]
        if self.reversible:  # never, keep, reverse, always
            true[2], false[2] = true[-1] - true[1], false[-1] - false[1]
        self.counts = Curve(curve.scores, true, false)

    def mix(self, weights: Floats) -> Steps:
        if self.reversible:
            return self.curve.steps(weights[1:3] + weights[3])
        # Many mixtures have the same rates. Take the one whose thresholds lie closest together,
        # so that the lot falls on borderline people.
        fixed = np.vstack([self.counts.rates("equalized_odds"), np.ones(len(weights))])
        spread = self.counts.rates("demographic_parity")[0] ** 2
        closest = linprog(spread, A_eq=fixed, b_eq=fixed @ weights)
        if closest.success and np.abs(fixed @ (closest.x.clip(0) - weights)).max() < 1e-10:
            weights = closest.x.clip(0)
        at_point = np.bincount(self.points, weights).astype(float)
        return self.curve.steps(np.cumsum(at_point[::-1])[::-1][1:])


def _cheapest(rates: list[Floats], costs: list[Floats], tolerance: float) -> list[Floats]:
    """Weights on each group's options that keep every rate within the tolerance of the lowest."""
    mixed = sparse.block_diag([sparse.coo_array(own) for own in rates])
    n_rates = len(rates[0])
    lowest = sparse.vstack([sparse.eye_array(n_rates)] * len(rates))
    whole = sparse.block_diag([sparse.coo_array(np.ones((1, len(own)))) for own in costs])
    solution = linprog(
        np.concatenate([*costs, np.zeros(n_rates)]),
        A_ub=sparse.block_array([[mixed, -lowest], [-mixed, lowest]]),
        b_ub=np.repeat([tolerance, 0.0], mixed.shape[0]),
        A_eq=sparse.hstack([whole, sparse.coo_array((len(rates), n_rates))]),
        b_eq=np.ones(len(rates)),
        options={"primal_feasibility_tolerance": 1e-10},
    )
    if not solution.success:
        raise ConvergenceError(f"The linear program was not solved: {solution.message}")
    return np.split(solution.x.clip(0), np.cumsum([len(own) for own in costs]))[:-1]
