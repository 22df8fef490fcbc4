"""Equal base rates by relabelling borderline rows."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd

from causalfair._utils.arrays import Bools, Ints
from causalfair.mitigation.base import Sampler, Sensitive
from causalfair.mitigation.before.reweighing import independent_counts
from causalfair.mitigation.learners import fit_learner, positive_score


def borderline_first(ranker: Any, X: pd.DataFrame, labels: Any, positive: Bools, seed: int) -> Ints:
    """Row positions: positives by rising score, negatives by falling score, ties by lot."""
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
        Whether `estimator` is given the group too. With False, no prediction reads it.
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
        use_sensitive: bool = True,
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
