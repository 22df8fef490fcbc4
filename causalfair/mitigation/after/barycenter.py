"""The least-squares change that makes scores independent of the group."""

from collections.abc import Hashable
from typing import Any, Self

import numpy as np
import pandas as pd

from causalfair._utils.arrays import Floats
from causalfair.inputs.settings import check_share
from causalfair.mitigation.after.base import Rescorer, settled
from causalfair.mitigation.base import Sensitive, check_lottery, derived_uniforms
from causalfair.mitigation.before.features import GroupQuantiles


class WassersteinBarycenter(Rescorer):
    """Give every group the same distribution of scores, at the least squared change.

    A score moves to the mean of all groups' scores at its rank, so order within a group is kept
    and demographic parity holds at every threshold. It is a classifier or a regressor, as
    `estimator` is.

    Parameters
    ----------
    estimator : classifier, regressor, function or column name, optional
        For a function or a column of recorded scores, `predict` returns the repaired score.
    sensitive : column name or list of them
    strength : float
        From 0, no change, to 1, equal distributions.
    cv, pos_label
        As in `GroupThresholds`. A model that is already fitted needs no `y`.
    random_state : int or None
        Makes the folds, and spreads tied scores over the ranks that they share.

    Attributes
    ----------
    estimator_ : estimator
    """

    def __init__(
        self,
        estimator: Any = None,
        *,
        sensitive: Sensitive,
        strength: float = 1.0,
        cv: Any = 5,
        pos_label: Hashable | None = None,
        random_state: int | None = 0,
    ) -> None:
        self.estimator = estimator
        self.sensitive = sensitive
        self.strength = strength
        self.cv = cv
        self.pos_label = pos_label
        self.random_state = random_state

    def fit(self, X: pd.DataFrame, y: Any = None) -> Self:
        """Store each group's held-out scores."""
        check_share("strength", self.strength)
        X = self._learn_columns(X)
        groups = self._learn_groups(X)
        target, label, positive = self._learn_target(X, y)
        strata = groups if positive is None else 2 * groups + positive
        scores = self._learn_scores(X, target, strata, label)
        self._quantiles = GroupQuantiles(scores, groups)
        # At no strength there is nothing to keep equal, so the model stays the user's own.
        if self.strength == 0:
            self._models = [[self._final] for _ in self.groups_]
        variances = self.strength**2 * self._quantiles.undecided(scores, groups) / 4
        check_lottery(X, groups, variances)
        return self

    def _probability(self, X: pd.DataFrame) -> Floats:
        """Score each row, and move the score toward the groups' mean quantile at its rank."""
        groups, draws, scores = self._groups(X), self._uniforms(X), np.empty(len(X))
        for group in np.unique(groups):
            models = self._models[group]
            for k, model in enumerate(models):
                rows = (groups == group) & ((draws * len(models)).astype(int) == k)
                if rows.any():
                    scores[rows] = model(X[rows])
        ranks = self._quantiles.ranks(settled(scores), groups, derived_uniforms(draws, 0))
        target = self._quantiles.shares @ self._quantiles.at(ranks)
        repaired: Floats = (1 - self.strength) * scores + self.strength * settled(target)
        return repaired
