"""Equal base rates by repeating and deleting rows."""

from collections.abc import Hashable
from typing import Any, Literal

import numpy as np
import pandas as pd

from causalfair._utils.arrays import Bools, Ints
from causalfair.inputs.settings import check_choice
from causalfair.mitigation.base import Sampler, Sensitive
from causalfair.mitigation.before.massaging import borderline_first
from causalfair.mitigation.before.reweighing import independent_counts


class Resampling(Sampler):
    """Resize each (group, label) cell so that base rates are equal (Kamiran and Calders).

    It is `Reweighing` for estimators that take no weights. Rows keep their index labels, so a
    repeated row repeats its label.

    Parameters
    ----------
    estimator : classifier, optional
        What `fit` trains on the new rows. The default is a logistic regression.
    sensitive : column name or list of them
    method : {"uniform", "preferential"}
        Draw each cell with replacement, or repeat and delete its most borderline rows.
    ranker : classifier, optional
        Says which rows are borderline. The default is a logistic regression.
    use_sensitive : bool
        Whether `estimator` is given the group too. With False, no prediction reads it.
    pos_label : label, optional
    random_state : int or None

    Attributes
    ----------
    sample_indices_ : ndarray
        The position in the training data of each new row.
    estimator_ : classifier
    """

    def __init__(
        self,
        estimator: Any = None,
        *,
        sensitive: Sensitive,
        method: Literal["uniform", "preferential"] = "uniform",
        ranker: Any = None,
        use_sensitive: bool = True,
        pos_label: Hashable | None = None,
        random_state: int | None = 0,
    ) -> None:
        self.estimator = estimator
        self.sensitive = sensitive
        self.method = method
        self.ranker = ranker
        self.use_sensitive = use_sensitive
        self.pos_label = pos_label
        self.random_state = random_state

    def _resample(
        self, X: pd.DataFrame, groups: Ints, positive: Bools
    ) -> tuple[pd.DataFrame, Bools]:
        check_choice("method", self.method, ("uniform", "preferential"))
        targets = independent_counts(self._cell_counts(groups, positive)).round().astype(int)
        order: Ints = np.arange(len(X))
        if self.method == "preferential":
            order = borderline_first(self.ranker, X, self._labels(positive), positive, self._seed)
        rng = np.random.default_rng(self._seed)
        chosen = []
        for (group, label), size in np.ndenumerate(targets):
            cell = order[((groups == group) & (positive == label))[order]]
            if self.method == "uniform":
                chosen.append(rng.choice(cell, size))
            else:
                chosen.append(np.resize(cell[max(len(cell) - size, 0) :], size))
        self.sample_indices_ = np.sort(np.concatenate(chosen))
        return X.take(self.sample_indices_), positive[self.sample_indices_]
