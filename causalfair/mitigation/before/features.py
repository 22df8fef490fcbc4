"""Transformers that take the group out of the features, by repairing or by dropping them."""

import re
from collections.abc import Hashable, Sequence
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.base import TransformerMixin
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import StratifiedKFold
from sklearn.utils.validation import check_is_fitted

from causalfair._utils.arrays import Bools, Floats, Ints, distinct
from causalfair.inputs.errors import InputError, listing, warn
from causalfair.inputs.labels import flat_index
from causalfair.inputs.one_hot import as_numbers, is_numeric
from causalfair.inputs.settings import check_share
from causalfair.inputs.tables import (
    check_complete,
    check_frame,
    check_plain_values,
    holds_numbers,
    require_columns,
)
from causalfair.metrics.guessing import fit_booster
from causalfair.mitigation.base import (
    Mitigator,
    Sensitive,
    check_lottery,
    chosen_columns,
    derived_uniforms,
)
from causalfair.mitigation.encoding import FeatureEncoder

_FOLDS = 3
_ROWS_PER_GROUP = 2000


class GroupQuantiles:
    """The training values of one number, by group."""

    def __init__(self, values: Floats, groups: Ints) -> None:
        self.samples = [np.sort(values[groups == group]) for group in range(groups.max() + 1)]
        self.shares = np.bincount(groups) / len(groups)

    def rank_intervals(self, values: Floats, groups: Ints) -> tuple[Floats, Floats]:
        """Compute the share of its group below each value, and the share tied with it.

        A value that is not tied with several has no interval: its rank is its middle.
        """
        low, width = np.empty(len(values)), np.empty(len(values))
        for group, sample in enumerate(self.samples):
            rows = groups == group
            below = np.searchsorted(sample, values[rows], side="left")
            equal = np.searchsorted(sample, values[rows], side="right") - below
            low[rows] = (below + 0.5 * (equal == 1)) / len(sample)
            width[rows] = np.where(equal > 1, equal, 0) / len(sample)
        return low, width

    def ranks(self, values: Floats, groups: Ints, uniforms: Floats) -> Floats:
        """Rank values within their groups, spreading ties by `uniforms`."""
        low, width = self.rank_intervals(values, groups)
        return low + uniforms * width

    def undecided(self, values: Floats, groups: Ints) -> Bools:
        """Whether the draw of a rank decides where each value goes."""
        low, width = self.rank_intervals(values, groups)
        return np.asarray((self.at(low + width / 1000) != self.at(low + width)).any(axis=0))

    def at(self, ranks: Floats) -> Floats:
        """Look up every group's empirical quantile at each rank; a row per group."""
        # The allowance keeps a rank of exactly k / n from rounding up to the next value.
        positions = [np.ceil(ranks * len(s) - 1e-9).astype(np.intp) - 1 for s in self.samples]
        return np.array([s[p.clip(0)] for s, p in zip(self.samples, positions, strict=True)])


class QuantileRepair(TransformerMixin, Mitigator):  # type: ignore[misc]
    """Move each number to the median of the groups' values at its rank (Feldman et al.).

    Order within a group is kept. Columns are repaired one by one, so labels, and the relations
    between columns, still carry the group.

    Parameters
    ----------
    sensitive : column name or list of them
    strength : float
        From 0, no change, to 1, equal distributions.
    columns : list of column names, optional
        By default, every numeric column with more than two values.
    keep_sensitive : bool
        Whether the output holds the sensitive columns. A model that sees them can undo the repair.
    random_state : int or None
        Spreads tied values over the ranks that they share.

    Attributes
    ----------
    columns_ : list
        The repaired columns. They come out as floats.
    """

    def __init__(
        self,
        *,
        sensitive: Sensitive,
        strength: float = 1.0,
        columns: Sequence[Hashable] | None = None,
        keep_sensitive: bool = False,
        random_state: int | None = 0,
    ) -> None:
        self.sensitive = sensitive
        self.strength = strength
        self.columns = columns
        self.keep_sensitive = keep_sensitive
        self.random_state = random_state

    def fit(self, X: pd.DataFrame, y: Any = None) -> Self:
        """Store each group's values. No label is needed."""
        check_share("strength", self.strength)
        X = self._learn_columns(X)
        groups = self._learn_groups(X)
        self.columns_ = self._numeric_columns(X)
        check_complete(X[self.columns_].items())
        self._quantiles = {}
        undecided = np.zeros(len(X), dtype=bool)
        for name in self.columns_:
            values = as_numbers(name, X[name])
            self._quantiles[name] = quantiles = GroupQuantiles(values, groups)
            undecided |= quantiles.undecided(values, groups)
        variances = self.strength**2 * undecided / 4
        check_lottery(X, groups, variances)
        return self

    def transform(self, X: pd.DataFrame) -> pd.DataFrame:
        """The repaired table, on the same index."""
        X = self._read(X)
        groups, draws = self._groups(X), self._uniforms(X)
        check_complete(X[self.columns_].items())
        result = X.copy()
        for stream, (name, quantiles) in enumerate(self._quantiles.items()):
            values = as_numbers(name, X[name])
            ranks = quantiles.ranks(values, groups, derived_uniforms(draws, stream))
            target = np.median(quantiles.at(ranks), axis=0)
            result[name] = (1 - self.strength) * values + self.strength * target
        return result if self.keep_sensitive else self._features(result)

    def get_feature_names_out(self, input_features: Any = None) -> NDArray[Any]:
        """The columns that `transform` returns."""
        check_is_fitted(self)
        dropped = [] if self.keep_sensitive else self._sensitive_names
        return np.array([n for n in self.feature_names_in_ if n not in dropped], dtype=object)

    def _numeric_columns(self, X: pd.DataFrame) -> list[Hashable]:
        """List the columns to repair, and refuse any that hold labels."""
        names = chosen_columns(X, self.columns, self._sensitive_names)
        if self.columns is None:
            names = [name for name in names if holds_numbers(X[name]) and X[name].nunique() > 2]
        elif labels := [name for name in names if not holds_numbers(X[name])]:
            raise InputError(
                f"Only numbers can be repaired, but {listing(labels)} holds labels. Leave it out "
                "of `columns`, or use `OptimizedPreprocessing`."
            )
        if not names:
            raise InputError(
                "There is no numeric column to repair. Name one in `columns`, or use "
                "`OptimizedPreprocessing`, which changes labels."
            )
        return names


class Suppression(TransformerMixin, Mitigator):  # type: ignore[misc]
    """Drop the sensitive columns, and each feature that is strongly associated with the group.

    This is a baseline: the features that stay can still reveal the group together.

    Parameters
    ----------
    sensitive : column name or list of them
    threshold : float
        Features whose association is above it go. At 1, only the sensitive columns go.
    random_state : int or None
        For the cross-validation behind ``leakage_auc_``.

    Attributes
    ----------
    associations_ : Series
        By feature: the correlation ratio for numbers (with two groups, the absolute
        correlation), and Cramér's V, corrected for bias, for labels. One-hot columns such as
        ``job_a``, ``job_b`` count as one feature.
    dropped_ : list
    leakage_auc_ : float
        How well boosted trees still tell the group from the rest: 0.5 is not at all. It is the
        mean cross-validated AUC of one group against the others.
    """

    def __init__(
        self, *, sensitive: Sensitive, threshold: float = 0.3, random_state: int | None = 0
    ) -> None:
        self.sensitive = sensitive
        self.threshold = threshold
        self.random_state = random_state

    def fit(self, X: pd.DataFrame, y: Any = None) -> Self:
        """Choose the columns. No label is needed."""
        check_share("threshold", self.threshold)
        X = self._learn_columns(X)
        groups, features = self._learn_groups(X), self._features(X)
        found: dict[Hashable, float] = {}
        for block in _one_hot_blocks(features):
            found |= dict.fromkeys(block, min(_association(features[block], groups), 1.0))
        self.associations_ = pd.Series(list(found.values()), flat_index(found), dtype=float)
        self._kept = [name for name, value in found.items() if value <= self.threshold]
        self.dropped_ = [name for name in X.columns if name not in self._kept]
        if not self._kept:
            raise InputError(
                f"`threshold={self.threshold:g}` leaves no feature. Raise it, or add features."
            )
        self.leakage_auc_ = _leakage(X[self._kept], groups, self._seed)
        return self

    def transform(self, X: pd.DataFrame) -> pd.DataFrame:
        """The columns that stay. The dropped ones need not be in `X`."""
        check_is_fitted(self)
        X = check_frame(X, "X")
        require_columns(X, self._kept, "The training column")
        return X[self._kept].copy()

    def _reads_sensitive(self) -> bool:
        return False

    def get_feature_names_out(self, input_features: Any = None) -> NDArray[Any]:
        """The columns that `transform` returns."""
        check_is_fitted(self)
        return np.array(self._kept, dtype=object)


def _one_hot_blocks(X: pd.DataFrame) -> list[list[Hashable]]:
    """Group runs of indicators that share a prefix and exclude each other; others stay alone."""
    blocks: list[list[Hashable]] = []
    taken = None  # the rows that the open block has a 1 for
    for name, values in X.items():
        check_plain_values(name, values)
        ones = as_numbers(name, values) if is_numeric(values) else None
        if ones is not None and not np.isin(ones, (0, 1)).all():
            ones = None
        prefix = re.match(r".+?[_=.:]", str(name))
        related = blocks and prefix and str(blocks[-1][0]).startswith(prefix[0])
        if related and ones is not None and taken is not None and not ones @ taken:
            blocks[-1].append(name)
            taken = taken + ones
        else:
            blocks.append([name])
            taken = ones
    return blocks


def _association(block: pd.DataFrame, groups: Ints) -> float:
    """Measure how strongly one feature, or one set of dummies, goes with the group."""
    name, values = next(iter(block.items()))
    if block.shape[1] > 1 or not is_numeric(values):
        return _cramers_v(distinct((v for _, v in block.items()), len(block))[1], groups)
    numbers = as_numbers(name, values)
    known = np.isfinite(numbers)
    ratio = _correlation_ratio(numbers[known], groups[known])
    # Whether a value is missing can give the group away too.
    return max(ratio, _correlation_ratio(known.astype(float), groups))


def _correlation_ratio(values: Floats, groups: Ints) -> float:
    """Compute the spread of the groups' means as a share of the values' own spread."""
    if not len(values) or not np.ptp(values):
        return 0.0
    means = pd.Series(values).groupby(groups).transform("mean")
    return float(means.std(ddof=0) / values.std())


def _cramers_v(codes: Ints, groups: Ints) -> float:
    """Compute Cramér's V with Bergsma's correction.

    Without the correction, noise with many labels looks like a proxy.
    """
    table = np.zeros((codes.max() + 1, groups.max() + 1))
    np.add.at(table, (codes, groups), 1)
    n, free = len(codes), np.array(table.shape) - 1
    phi = (table**2 / np.outer(table.sum(axis=1), table.sum(axis=0))).sum() - 1
    largest = (free - free**2 / (n - 1)).min()
    return float(np.sqrt(max(phi - free.prod() / (n - 1), 0) / largest)) if largest > 0 else 0.0


def _leakage(X: pd.DataFrame, groups: Ints, seed: int) -> float:
    """Estimate how well the features predict the group, as a cross-validated AUC."""
    if np.bincount(groups).min() < _FOLDS:
        warn(f"A group has under {_FOLDS} rows, too few to cross-validate: `leakage_auc_` is NaN.")
        return np.nan
    order = np.random.default_rng(seed).permutation(len(X))
    rows = order[pd.Series(order).groupby(groups[order]).cumcount() < _ROWS_PER_GROUP]
    matrix = FeatureEncoder(keep_missing=True).fit(X).transform(X.take(rows))
    scores = np.empty((len(rows), groups.max() + 1))
    for train, held in StratifiedKFold(_FOLDS).split(matrix, groups[rows]):
        trees = fit_booster(matrix[train], groups[rows][train], seed)
        scores[held] = trees.predict_proba(matrix[held])
    return float(np.mean([roc_auc_score(groups[rows] == g, s) for g, s in enumerate(scores.T)]))
