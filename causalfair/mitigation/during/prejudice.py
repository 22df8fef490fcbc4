"""Logistic regression that pays for what its decisions reveal about the group."""

from collections.abc import Hashable
from typing import Any, Self

import numpy as np
import pandas as pd

from causalfair._utils.arrays import Floats
from causalfair.inputs.settings import check_switch
from causalfair.mitigation.base import Sensitive
from causalfair.mitigation.during.base import EncodedClassifier
from causalfair.mitigation.during.dependence import prejudice
from causalfair.mitigation.during.logistic import Logistic, cross_entropy
from causalfair.mitigation.limits import read_weight


class PrejudiceRemover(EncodedClassifier):
    """A logistic model per group, penalised by the mutual information of decision and group.

    This is the method of Kamishima et al. It aims at demographic parity.

    Parameters
    ----------
    sensitive : column name or list of them
    strength : float
        The weight of the penalty. At 0, each group gets its own plain logistic regression.
    use_sensitive : bool
        With False, all groups share one model, and no prediction reads the group.
    pos_label : label, optional
        Needed unless the labels are 0 and 1, -1 and 1, or truth values.

    Attributes
    ----------
    coef_, intercept_ : ndarray
        A row for each of ``groups_``, or one for all: the log odds of the positive class, in the
        columns of ``encoder_.get_feature_names_out()``.
    """

    def __init__(
        self,
        *,
        sensitive: Sensitive,
        strength: float = 5.0,
        use_sensitive: bool = True,
        pos_label: Hashable | None = None,
    ) -> None:
        self.sensitive = sensitive
        self.strength = strength
        self.use_sensitive = use_sensitive
        self.pos_label = pos_label

    def fit(self, X: pd.DataFrame, y: Any) -> Self:
        """Fit all groups' weights together."""
        strength = read_weight("strength", self.strength)
        check_switch("use_sensitive", self.use_sensitive)
        X, groups, positive = self._learn(X, y)

        def loss(logits: Floats) -> tuple[float, Floats]:
            error, slope = cross_entropy(logits, positive)
            penalty, push = prejudice(logits, groups)
            return error + strength * penalty, slope + strength * push

        problem = Logistic(self._learn_matrix(X), blocks=groups if self.use_sensitive else None)
        self._keep(problem, problem.minimise(loss))
        return self

    def _logits(self, X: pd.DataFrame) -> Floats:
        if not self.use_sensitive:
            return super()._logits(X)
        groups = self._groups(X)
        logits: Floats = np.einsum("ij,ij->i", self._matrix(X), self.coef_[groups])
        return logits + self.intercept_[groups]
