"""One way of retraining the user's estimator, blind to the group."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.base import clone

from causalfair._utils.arrays import Floats, Ints
from causalfair.analysis.tradeoff.trial import Trial
from causalfair.inputs.libraries.wrappers import weight_argument
from causalfair.mitigation.learners import View, fit_without


@dataclass(frozen=True)
class Recipe:
    """`nudges` says, by group and by whether the label is positive, what a positive decision earns.

    Its unit is the cost of one error; for a regressor, the spread of the outcome.
    """

    dropped: tuple[Hashable, ...] = ()
    parameters: Mapping[str, Any] = field(default_factory=dict)
    nudges: Mapping[tuple[Hashable, bool], float] = field(default_factory=dict)
    counterfactual: bool = False  # each row's counterfactual then earns the opposite

    @property
    def strength(self) -> float:
        return float(np.ptp([0.0, *self.nudges.values()]))


class Member(NamedTuple):
    estimator: Any
    view: View


@dataclass(frozen=True, eq=False)
class Trainer:
    estimator: Any
    trial: Trial
    rows: Ints
    engine: Any
    seed: int

    def train(self, recipe: Recipe) -> Member:
        trial, rows = self.trial, self.rows
        estimator = clone(self.estimator).set_params(**recipe.parameters)
        settings = estimator.get_params().items()
        unseeded = [k for k, v in settings if k.split("__")[-1] == "random_state" and v is None]
        estimator.set_params(**dict.fromkeys(unseeded, self.seed))
        X, y, weights = trial.X.take(rows), trial.y.take(rows), trial.weights_of(rows)
        if recipe.nudges:
            table = [[recipe.nudges.get((g, y), 0.0) for y in (False, True)] for g in trial.labels]
            label = 0 if trial.truth is None else trial.truth[rows].astype(int)
            nudges = np.array(table)[trial.groups[rows], label]
            if trial.truth is None:
                y = _shifted(y.astype(float), nudges, weights)
            else:
                X, y, weights = self._cost_sensitive(nudges, recipe.counterfactual)
        if weights is not None and weight_argument(estimator) is None:
            drawn = _resampled(weights, self.seed)
            X, y, weights = X.take(drawn), y.take(drawn), None
        X, y = X.reset_index(drop=True), y.reset_index(drop=True)
        return Member(*fit_without(estimator, X, y, [*trial.sensitive, *recipe.dropped], weights))

    def _cost_sensitive(
        self, nudges: Floats, counterfactual: bool
    ) -> tuple[pd.DataFrame, pd.Series, Floats]:
        """The reduction of Agarwal et al.: a row's label is the decision that earns more."""
        trial, rows = self.trial, self.rows
        assert trial.truth is not None
        threshold, given = trial.threshold or 0.5, trial.weights_of(rows)
        X, gains = trial.X.take(rows), trial.truth[rows] - threshold + nudges
        weights = np.ones(len(rows)) if given is None else given
        if counterfactual:
            X, gains = pd.concat([X, self.elsewhere(rows)]), np.r_[gains, -nudges]
            weights = np.tile(weights, 2)
        # Without nudges these weights are all 1, whatever the threshold.
        costs = weights * np.where(gains > 0, gains / (1 - threshold), -gains / threshold)
        examples = np.where(gains > 0, trial.truth.argmax(), trial.truth.argmin())
        return X, trial.y.take(examples), costs * weights[: len(rows)].sum() / costs.sum()

    def elsewhere(self, rows: Ints) -> pd.DataFrame:
        """Each row's typical counterfactual in the largest group that is not its own."""
        return self._counterfactuals.take(rows)

    @cached_property
    def _counterfactuals(self) -> pd.DataFrame:
        trial, parts = self.trial, []
        first, second = np.argsort(-np.bincount(trial.groups), kind="stable")[:2]
        for target, sent in ((first, trial.groups != first), (second, trial.groups == first)):
            to = trial.X[trial.sensitive].iloc[int((trial.groups == target).argmax())].to_dict()
            parts.append(self.engine.counterfactual(trial.X[sent], to, resolving=trial.resolving))
        return pd.concat(parts).sort_index()


def _shifted(y: pd.Series, nudges: Floats, weights: Floats | None) -> pd.Series:
    """Claims and counts are scaled, so that they stay at zero or more and keep their total."""
    if y.min() < 0 or not y.any():
        return y + nudges * y.std()
    scaled = y * np.exp(np.clip(nudges * y.std() / y.mean(), -10, 10))
    return scaled * np.average(y, weights=weights) / np.average(scaled, weights=weights)


def _resampled(weights: Floats, seed: int) -> Ints:
    """Systematic sampling: each row appears as often as its weight says, give or take one."""
    marks = (np.arange(len(weights)) + np.random.default_rng(seed).random()) / len(weights)
    return np.asarray(
        np.minimum((weights.cumsum() / weights.sum()).searchsorted(marks), len(weights) - 1)
    )
