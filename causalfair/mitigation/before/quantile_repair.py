"""Giving each numeric feature the same distribution in every group."""

from collections.abc import Hashable, Sequence
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.base import TransformerMixin
from sklearn.utils.validation import check_is_fitted

from causalfair.inputs.errors import InputError, listing
from causalfair.inputs.settings import check_share
from causalfair.inputs.tables import check_complete, holds_numbers
from causalfair.mitigation.base import Mitigator, Sensitive
from causalfair.mitigation.before.columns import chosen_columns
from causalfair.mitigation.encoding import as_numbers
from causalfair.mitigation.quantiles import GroupQuantiles
from causalfair.mitigation.randomness import check_lottery, derived_uniforms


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
        check_lottery(X, groups, variances, "Keep a column in `X` that tells rows apart.")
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
