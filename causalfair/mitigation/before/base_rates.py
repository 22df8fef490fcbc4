"""Kamiran and Calders' three ways to equal base rates: weights, new labels and resampling."""

from collections.abc import Hashable
from typing import Any, Literal, Self

import numpy as np
import pandas as pd

from causalfair._utils.arrays import Bools, Floats, Ints
from causalfair.inputs.labels import group_index
from causalfair.inputs.settings import check_choice
from causalfair.mitigation.base import Retrained, Sampler, Sensitive
from causalfair.mitigation.learners import fit_learner, positive_score


def independent_counts(counts: Ints) -> Floats:
    """Compute each (group, label) cell's size, were the label independent of the group."""
    return np.asarray(np.outer(counts.sum(axis=1), counts.sum(axis=0)) / counts.sum())


class Reweighing(Retrained):
    """Train with weights that give every group the same base rate (Kamiran and Calders).

    Parameters
    ----------
    estimator : classifier, optional
        It, or its last step, must take ``sample_weight``. The default is a logistic regression.
    sensitive : column name or list of them
    use_sensitive : bool
        Whether `estimator` is given the group too. By default, no prediction reads it.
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
        use_sensitive: bool = False,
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


def borderline_first(ranker: Any, X: pd.DataFrame, labels: Any, positive: Bools, seed: int) -> Ints:
    """Order rows from the most borderline: positives by rising score, negatives by falling.

    Ties are broken by lot.
    """
    scores = positive_score(fit_learner(ranker, X, labels), X, labels[positive.argmax()])
    lots = np.random.default_rng(seed).random(len(X))
    return np.lexsort([lots, np.where(positive, scores, -scores)])


class Massaging(Sampler):
    """Relabel the fewest rows that give every group the same base rate (Kamiran and Calders).

    The highest-scored negatives of groups below the overall rate become positive, and the
    lowest-scored positives of groups above it negative. The number of positives is kept.

    Parameters
    ----------
    estimator : classifier, optional
        What `fit` trains on the new labels. The default is a logistic regression.
    sensitive : column name or list of them
    ranker : classifier, optional
        Scores the rows. The default is a logistic regression.
    use_sensitive : bool
        Whether `estimator` is given the group too. By default, no prediction reads it.
    pos_label : label, optional
    random_state : int or None
        Orders rows whose scores are tied.

    Attributes
    ----------
    changed_ : Series of bool
        Whether each training row was relabelled.
    estimator_ : classifier
    """

    def __init__(
        self,
        estimator: Any = None,
        *,
        sensitive: Sensitive,
        ranker: Any = None,
        use_sensitive: bool = False,
        pos_label: Hashable | None = None,
        random_state: int | None = 0,
    ) -> None:
        self.estimator = estimator
        self.sensitive = sensitive
        self.ranker = ranker
        self.use_sensitive = use_sensitive
        self.pos_label = pos_label
        self.random_state = random_state

    def _resample(
        self, X: pd.DataFrame, groups: Ints, positive: Bools
    ) -> tuple[pd.DataFrame, Bools]:
        """Flip the labels of each group's most borderline rows until it has its due positives."""
        counts = self._cell_counts(groups, positive)
        exact = independent_counts(counts)[:, 1]
        # Rounding by largest remainder keeps the total.
        targets = np.floor(exact).astype(int)
        targets[np.argsort(targets - exact, kind="stable")[: positive.sum() - targets.sum()]] += 1
        order = borderline_first(self.ranker, X, self._labels(positive), positive, self._seed)
        changed = np.zeros(len(X), dtype=bool)
        for group, excess in enumerate(counts[:, 1] - targets):
            cell = (groups == group) & (positive == (excess > 0))
            changed[order[cell[order]][: abs(excess)]] = True
        self.changed_ = pd.Series(changed, index=X.index, name="changed")
        return X.copy(), positive ^ changed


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
        Whether `estimator` is given the group too. By default, no prediction reads it.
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
        use_sensitive: bool = False,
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
        """Repeat or delete rows until each (group, label) cell has its size under independence."""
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
