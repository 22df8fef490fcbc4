"""Rules that accept by group and score: one threshold for each group, or a mixture of several."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
from numpy.lib.stride_tricks import sliding_window_view
from scipy import sparse
from scipy.optimize import linprog
from sklearn.isotonic import isotonic_regression

from causalfair._utils.arrays import Bools, Floats, Ints
from causalfair.inputs.errors import ConvergenceError, InputError, warn
from causalfair.inputs.labels import flat_index, group_index
from causalfair.inputs.settings import check_choice, check_share
from causalfair.mitigation.after.base import (
    PostProcessor,
    settled,
)
from causalfair.mitigation.base import CONSTRAINTS, Constraint, Sensitive, check_lottery

_STEPS = 1000


@dataclass(frozen=True)
class ThresholdSteps:
    """An acceptance probability that changes where the score passes a cut."""

    cuts: Floats
    levels: Floats  # one more than there are cuts

    def __call__(self, scores: Floats) -> Floats:
        return self.levels[np.searchsorted(self.cuts, scores)]

    @classmethod
    def through(cls, scores: Floats, levels: Floats) -> "ThresholdSteps":
        """Build steps with these levels at these rising scores, cut midway between them."""
        levels = np.round(levels, 12).clip(0, 1) + 0.0
        rises = np.flatnonzero(np.diff(levels))
        return cls(scores[rises] / 2 + scores[rises + 1] / 2, levels[np.r_[0, rises + 1]])


class ThresholdRule(PostProcessor):
    """Accepts with a probability that depends on the group and the score."""

    randomized = True  # `predict` draws from `predict_proba`; it does not cut it at one half

    def _keep_rule(
        self,
        steps: list[ThresholdSteps],
        X: pd.DataFrame,
        groups: Ints,
        positive: Bools,
        scores: Floats,
    ) -> None:
        """Store each group's rule, tabulate `rule_` and `rates_`, and warn of a useless rule."""
        self._steps = steps
        accepted = np.empty(len(X))
        for group, own in enumerate(steps):
            accepted[groups == group] = own(scores[groups == group])
        columns = {
            "selection_rate": accepted,
            "tpr": np.where(positive, accepted, np.nan),
            "fpr": np.where(positive, np.nan, accepted),
            "accuracy": np.where(positive, accepted, 1 - accepted),
            "by_lot": (accepted > 0) & (accepted < 1),
        }
        index = group_index(self.groups_, self._sensitive_names)
        self.rates_ = pd.DataFrame(columns).groupby(groups).mean().set_axis(index)
        owners = np.repeat(np.arange(len(steps)), [len(own.levels) for own in steps])
        self.rule_ = pd.DataFrame(
            {
                "group": flat_index(self.groups_)[owners],
                "score_above": np.concatenate([np.r_[-np.inf, own.cuts] for own in steps]),
                "score_up_to": np.concatenate([np.r_[own.cuts, np.inf] for own in steps]),
                "probability": np.concatenate([own.levels for own in steps]),
            }
        )
        if np.ptp(accepted) == 0:
            warn(
                f"The best rule treats everyone alike: it accepts with probability "
                f"{accepted[0]:g}. The scores say too little in some group, a high score does not "
                "mean the positive class, or one kind of error is too cheap."
            )
        self._check_lottery(X, groups)

    def _check_lottery(self, X: pd.DataFrame, groups: Ints) -> None:
        """Warn if equal rows, which share one draw, could make a group miss its rate."""
        if X.duplicated().any():
            chance = self._probability(X)
            remedy = "Draw each person's decision from `predict_proba` instead of using `predict`."
            check_lottery(X, groups, chance * (1 - chance), remedy)

    def _probability(self, X: pd.DataFrame) -> Floats:
        """Compute each row's chance of acceptance, averaged over its group's models."""
        groups, accepted = self._groups(X), np.empty(len(X))
        for group in np.unique(groups):
            rows, steps = X[groups == group], self._steps[group]
            chances = [steps(settled(model(rows))) for model in self._models[group]]
            accepted[groups == group] = np.mean(chances, axis=0)
        return accepted

    def _decide(self, X: pd.DataFrame) -> Bools:
        return self._uniforms(X) < self._probability(X)


@dataclass(frozen=True)
class RocCounts:
    """One group's ROC curve, as counts.

    Point k accepts the k highest distinct scores, so tied scores are never split.
    """

    scores: Floats  # distinct, falling
    true: Floats  # positives accepted at each point
    false: Floats  # negatives accepted at each point

    @classmethod
    def of(cls, scores: Floats, positive: Bools) -> "RocCounts":
        values, codes = np.unique(-scores, return_inverse=True)
        true, false = (
            np.r_[0, np.bincount(codes, kind).cumsum()] for kind in (positive, ~positive)
        )
        return cls(-values, true, false)

    @classmethod
    def by_group(cls, scores: Floats, positive: Bools, groups: Ints) -> list["RocCounts"]:
        members = [groups == group for group in range(groups.max() + 1)]
        return [cls.of(scores[rows], positive[rows]) for rows in members]

    def rates(self, constraint: str) -> Floats:
        """Compute the rates that a constraint compares: a row per rate, a column per point."""
        compared: dict[str, list[Floats]] = {
            "demographic_parity": [self.true + self.false],
            "equal_opportunity": [self.true],
            "equalized_odds": [self.true, self.false],
        }
        return np.array([count / count[-1] for count in compared[constraint]])

    def costs(self, false_positive_cost: float) -> Floats:
        """Compute the cost of the errors at each point."""
        missed = self.true[-1] - self.true
        return np.asarray(false_positive_cost * self.false + (1 - false_positive_cost) * missed)

    def hull(self) -> Ints:
        """Find the points on the upper convex hull, from accepting nobody to everyone."""
        sizes = np.diff(self.true + self.false)
        slopes = isotonic_regression(
            np.diff(self.true) / sizes, sample_weight=sizes, increasing=False
        )
        return np.flatnonzero(np.r_[True, np.diff(slopes) < -1e-12, True])

    def steps(self, accepted: Floats) -> ThresholdSteps:
        """Build the rule with these chances of acceptance, given from the highest score down."""
        return ThresholdSteps.through(self.scores[::-1], accepted[::-1])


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
        curves = RocCounts.by_group(scores, positive, groups)

        points, costs = np.stack([self._scan(curve) for curve in curves], axis=1)
        # Each group takes its cheapest rate within a common window as wide as the tolerance.
        windows = sliding_window_view(costs, int(self.tolerance * _STEPS + 1e-9) + 1, axis=1)
        start = windows.min(axis=2).sum(axis=0).argmin()
        chosen = points[np.arange(len(curves)), start + windows[:, start].argmin(axis=1)]
        steps = [c.steps(k - np.arange(len(c.scores))) for c, k in zip(curves, chosen, strict=True)]
        self._keep_rule(steps, X, groups, positive, scores)
        return self

    def _scan(self, curve: RocCounts) -> Floats:
        """Find the first point of the curve that reaches each common rate, and its cost."""
        rates, wanted = curve.rates(self.constraint)[0], np.linspace(0, 1, _STEPS + 1)[1:]
        after = np.searchsorted(rates, wanted)
        points = np.r_[0, after - (rates[after] - wanted) / (rates[after] - rates[after - 1])]
        costs = curve.costs(self.false_positive_cost)
        return np.array([points, np.interp(points, np.arange(len(costs)), costs)])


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
        curves = RocCounts.by_group(scores, positive, groups)
        binary = len(np.unique(scores)) == 2
        options = [_MixableRules(curve, binary) for curve in curves]
        weights = _cheapest(
            [each.counts.rates(self.constraint) for each in options],
            [each.counts.costs(self.false_positive_cost) for each in options],
            self.tolerance,
        )
        steps = [each.mix(own) for each, own in zip(options, weights, strict=True)]
        self._keep_rule(steps, X, groups, positive, scores)
        return self


class _MixableRules:
    """The fixed rules that one group can mix. The last one accepts everyone."""

    def __init__(self, curve: RocCounts, binary: bool) -> None:
        self.curve = curve
        self.reversible = binary and len(curve.scores) == 2
        self.points = np.array([0, 1, 1, 2]) if self.reversible else curve.hull()
        true, false = curve.true[self.points], curve.false[self.points]
        if self.reversible:  # never, keep, reverse, always
            true[2], false[2] = true[-1] - true[1], false[-1] - false[1]
        self.counts = RocCounts(curve.scores, true, false)

    def mix(self, weights: Floats) -> ThresholdSteps:
        """Turn weights on the fixed rules into one rule with the same rates."""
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
    """Solve for the cheapest weights on each group's rules that keep rates within `tolerance`."""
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
