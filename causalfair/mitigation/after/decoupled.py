"""A model and a threshold for each group."""

from collections.abc import Hashable, Sequence
from typing import Any, Literal, Self

import numpy as np
import pandas as pd

from causalfair._utils.arrays import Bools, Floats, Ints
from causalfair.inputs.errors import InputError
from causalfair.inputs.labels import group_index
from causalfair.inputs.libraries.wrappers import weight_argument
from causalfair.inputs.settings import check_choice, check_number, check_share
from causalfair.mitigation.after.base import (
    Folds,
    ModelScore,
    held_out_scores,
    is_given,
    make_folds,
    serving_models,
    settled,
)
from causalfair.mitigation.after.thresholds import RocCounts, ThresholdRule, ThresholdSteps
from causalfair.mitigation.base import CONSTRAINTS, Constraint, Sensitive
from causalfair.mitigation.learners import fit_learner

_CANDIDATES = 101

_MAX_ENUMERATED = 3


class DecoupledClassifier(ThresholdRule):
    """Train a model per group, then choose their thresholds together (Dwork et al.).

    It helps where the groups follow different rules. Without a `constraint` it seeks accuracy
    alone, and closes no gap. ``predict_proba`` gives the chance of acceptance, as a rule 0 or 1.

    Parameters
    ----------
    estimator : classifier, optional
        The default is a logistic regression.
    sensitive : column name or list of them
    transfer : float or list of floats, optional
        The weight of other groups' rows in a group's model. From a list, each group takes the
        one with its best held-out Brier score. The default is 0, 0.1, 0.5 and 1, or 0 and 1 for
        an estimator that takes no weights.
    loss : {"error", "mean_group_error"}
        Count every row equally, or every group.
    constraint : {"demographic_parity", "equal_opportunity", "equalized_odds"}, optional
        Adds to the loss each group's distance from the groups' mean rate.
    strength : float
        The weight of those distances.
    cv : int or splitter
    pos_label : label, optional
    random_state : int or None

    Attributes
    ----------
    estimators_ : dict
        Each group's model.
    transfer_ : Series
        Each group's weight on the others.
    rule_, rates_
        As in `GroupThresholds`.
    """

    def __init__(
        self,
        estimator: Any = None,
        *,
        sensitive: Sensitive,
        transfer: float | Sequence[float] | None = None,
        loss: Literal["error", "mean_group_error"] = "error",
        constraint: Constraint | None = None,
        strength: float = 1.0,
        cv: Any = 3,
        pos_label: Hashable | None = None,
        random_state: int | None = 0,
    ) -> None:
        self.estimator = estimator
        self.sensitive = sensitive
        self.transfer = transfer
        self.loss = loss
        self.constraint = constraint
        self.strength = strength
        self.cv = cv
        self.pos_label = pos_label
        self.random_state = random_state

    def fit(self, X: pd.DataFrame, y: Any) -> Self:
        """Cross-validate each group's model, and choose among 101 thresholds for each."""
        check_choice("loss", self.loss, ("error", "mean_group_error"))
        if self.constraint is not None:
            check_choice("constraint", self.constraint, CONSTRAINTS)
        check_number("strength", self.strength, 0)
        if is_given(self.estimator, self.cv):
            raise InputError(
                "DecoupledClassifier trains a model per group, so it needs an estimator that it "
                "can fit. For a fitted model, use `GroupThresholds`."
            )
        X, groups, positive = self._learn(X, y)
        if (counts := self._cell_counts(groups, positive)).min() < 2:
            raise InputError(
                f"Group {self.groups_[counts.min(axis=1).argmin()]!r} has one row only of a label, "
                "too few to cross-validate. Merge small groups, or use more data."
            )
        scores = self._train(X, groups, positive)
        self._keep_rule(self._choose(scores, groups, positive), X, groups, positive, scores)
        return self

    def _transfers(self) -> list[float]:
        """List the weights on other groups' rows that are to be tried."""
        given: Any = self.transfer
        if given is None:
            return [0.0, 0.1, 0.5, 1.0] if weight_argument(self.estimator) else [0.0, 1.0]
        values = list(given) if pd.api.types.is_list_like(given) else [given]
        if not values:
            raise InputError("`transfer` is empty. Give at least one weight.")
        for value in values:
            check_share("transfer", value)
        return values

    def _train(self, X: pd.DataFrame, groups: Ints, positive: Bools) -> Floats:
        """Train each group's model with its best transfer, and return the held-out scores."""
        folds = make_folds(self.cv, X, 2 * groups + positive, self._seed)
        parts = [*(rows for rows, _ in folds), np.arange(len(X))]
        labels, label = self._labels(positive), self.classes_[self._positive]
        pooled: dict[int, ModelScore] = {}  # at a weight of 1, all groups share their models

        def model(own: Bools, transfer: float, part: int) -> ModelScore:
            if transfer == 1 and part in pooled:
                return pooled[part]
            rows = parts[part] if transfer else parts[part][own[parts[part]]]
            weights = np.where(own[rows], 1.0, transfer) if 0 < transfer < 1 else None
            fit = fit_learner(self.estimator, X.take(rows), labels[rows], weights)
            score = ModelScore(fit, label)
            return pooled.setdefault(part, score) if transfer == 1 else score

        scores, chosen = np.empty(len(X)), []
        self._models, self.estimators_ = [], {}
        for group, name in enumerate(self.groups_):
            own = groups == group
            in_group: Folds = [(rows, test[own[test]]) for rows, test in folds]
            trials = []
            for transfer in self._transfers():
                models = [model(own, transfer, part) for part in range(len(folds))]
                held_out = held_out_scores(models, in_group, X)[own]
                trials.append(
                    (np.mean((held_out - positive[own]) ** 2), transfer, held_out, models)
                )
            _, transfer, scores[own], models = min(trials, key=lambda trial: trial[0])
            final = model(own, transfer, len(folds))
            self._models.append(serving_models(final, models, X[own]))
            self.estimators_[name] = final.model
            chosen.append(transfer)
        index = group_index(self.groups_, self._sensitive_names)
        self.transfer_ = pd.Series(chosen, index, name="transfer")
        return settled(scores)

    def _choose(self, scores: Floats, groups: Ints, positive: Bools) -> list[ThresholdSteps]:
        """Choose the groups' thresholds together, and return each as a rule."""
        curves, points, errors = RocCounts.by_group(scores, positive, groups), [], []
        rates: list[Any] = []
        for group, curve in enumerate(curves):
            own = groups == group
            at = np.searchsorted(curve.true + curve.false, np.linspace(0, own.sum(), _CANDIDATES))
            total = len(own) if self.loss == "error" else own.sum() * len(self.groups_)
            points.append(at)
            errors.append(2 * curve.costs(0.5)[at] / total)
            rates.append(curve.rates(self.constraint).T[at] if self.constraint else [])
        best = best_combination(np.array(errors), np.array(rates), self.strength)
        return [
            curve.steps(1.0 * (np.arange(len(curve.scores)) < at[k]))
            for curve, at, k in zip(curves, points, best, strict=True)
        ]


def best_combination(errors: Floats, rates: Floats, strength: float) -> Ints:
    """Choose a candidate for each group, minimising errors plus `strength` times rate gaps.

    A gap is a rate's distance from the groups' mean. `errors` is by group and candidate; `rates` by
    group, candidate and rate. The minimum is exact up to three groups, and found by coordinate
    descent above that.
    """
    n_groups, n_candidates = errors.shape
    alone: Ints = errors.argmin(axis=1)
    if not (strength and rates.size):
        return alone
    each = np.arange(n_groups)

    def loss(combinations: Ints) -> Floats:
        chosen = rates[each, combinations]
        spread = np.abs(chosen - chosen.mean(axis=1, keepdims=True)).sum(axis=(1, 2))
        return np.asarray(errors[each, combinations].sum(axis=1) + strength * spread)

    def best(combinations: Ints) -> Ints:
        return np.asarray(combinations[loss(combinations).argmin()])

    if n_groups <= _MAX_ENUMERATED:
        blocks = np.indices([n_candidates] * n_groups).reshape(n_groups, n_candidates, -1)
        return best(np.array([best(block) for block in blocks.transpose(1, 2, 0)]))

    # Descent cannot move all groups together, so it starts from the best common rate.
    centres = rates.mean(axis=0)[:, None, None]
    near = (errors + strength * np.abs(rates - centres).sum(axis=3)).argmin(axis=2)
    current = best(np.vstack([near, alone]))
    while True:
        start = current
        for group in each:
            options = np.tile(current, (n_candidates + 1, 1))  # the first one stays, and wins ties
            options[1:, group] = np.arange(n_candidates)
            current = best(options)
        if loss(current[None])[0] >= loss(start[None])[0]:
            return current
