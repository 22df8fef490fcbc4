"""Logistic regression that pays for what its decisions reveal about the group."""

from collections.abc import Hashable
from typing import Any, Self

import numpy as np
import pandas as pd

from causalfair._utils.arrays import Floats
from causalfair.mitigation.base import Sensitive
from causalfair.mitigation.during.base import EncodedClassifier
from causalfair.mitigation.during.dependence import prejudice
from causalfair.mitigation.during.logistic import Logistic, cross_entropy
from causalfair.mitigation.limits import read_weight


class PrejudiceRemover(EncodedClassifier):
    """A logistic model per group, penalised by the mutual information of decision and group.

    This is the method of Kamishima et al. It aims at demographic parity, and uses the group at
    prediction.

    Parameters
    ----------
    sensitive : column name or list of them
    strength : float
        The weight of the penalty. At 0, each group gets its own plain logistic regression.
    pos_label : label, optional
        Needed unless the labels are 0 and 1, -1 and 1, or truth values.

    Attributes
    ----------
    coef_, intercept_ : ndarray
        A row for each of ``groups_``: the log odds of the positive class, in the columns of
        ``encoder_.get_feature_names_out()``.
    """

    def __init__(
        self, *, sensitive: Sensitive, strength: float = 5.0, pos_label: Hashable | None = None
    ) -> None:
        self.sensitive = sensitive
        self.strength = strength
        self.pos_label = pos_label

    def fit(self, X: pd.DataFrame, y: Any) -> Self:
        """Fit all groups' weights together."""
        strength = read_weight("strength", self.strength)
        X, groups, positive = self._learn(X, y)

        def loss(logits: Floats) -> tuple[float, Floats]:
            error, slope = cross_entropy(logits, positive)
            penalty, push = prejudice(logits, groups)
            return error + strength * penalty, slope + strength * push

        problem = Logistic(self._learn_matrix(X), blocks=groups)
        self._keep(problem, problem.minimise(loss))
        return self

    def _logits(self, X: pd.DataFrame) -> Floats:
        groups = self._groups(X)
        logits: Floats = np.einsum("ij,ij->i", self._matrix(X), self.coef_[groups])
        return logits + self.intercept_[groups]
