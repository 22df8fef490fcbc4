"""Weights under which the label is independent of the group."""

from collections.abc import Hashable
from typing import Any, Self

import numpy as np
import pandas as pd

from causalfair._utils.arrays import Floats, Ints
from causalfair.inputs.labels import group_index
from causalfair.mitigation.base import Retrained, Sensitive


def independent_counts(counts: Ints) -> Floats:
    """The size of each (group, label) cell, were the label independent of the group."""
    return np.asarray(np.outer(counts.sum(axis=1), counts.sum(axis=0)) / counts.sum())


class Reweighing(Retrained):
    """Train with weights that give every group the same base rate (Kamiran and Calders).

    Parameters
    ----------
    estimator : classifier, optional
        It, or its last step, must take ``sample_weight``. The default is a logistic regression.
    sensitive : column name or list of them
    use_sensitive : bool
        Whether `estimator` is given the group too. With False, no prediction reads it.
    pos_label : label, optional
        Needed unless the labels are 0 and 1, -1 and 1, or truth values.

    Attributes
    ----------
    weights_ : DataFrame
        The weight of each group (rows) and label (columns).
    sample_weight_ : Series
        The weight of each training row. They sum to the number of rows.
    estimator_ : classifier
    """

    def __init__(
        self,
        estimator: Any = None,
        *,
        sensitive: Sensitive,
        use_sensitive: bool = True,
        pos_label: Hashable | None = None,
    ) -> None:
        self.estimator = estimator
        self.sensitive = sensitive
        self.use_sensitive = use_sensitive
        self.pos_label = pos_label

    def fit(self, X: pd.DataFrame, y: Any) -> Self:
        """Compute the weights, and train a clone of ``estimator`` with them."""
        X, groups, positive = self._learn(X, y)
        counts = self._cell_counts(groups, positive)
        cells = independent_counts(counts) / counts
        weights = cells[groups, positive.astype(int)]
        self._train_estimator(X, self._labels(positive), weights)
        self.sample_weight_ = pd.Series(weights, index=X.index, name="weight")
        index = group_index(self.groups_, self._sensitive_names)
        self.weights_ = pd.DataFrame(cells, index, self._labels(np.array([False, True])))
        return self
