"""The package's one-hot encoding as a scikit-learn step, which also standardises numbers."""

from collections.abc import Hashable
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, TransformerMixin

from causalfair._utils.arrays import Floats
from causalfair.inputs.errors import InputError
from causalfair.inputs.kinds import MAX_LEVELS
from causalfair.inputs.labels import sorted_labels
from causalfair.inputs.one_hot import Encoding, as_numbers, is_numeric
from causalfair.inputs.tables import (
    check_complete,
    check_plain_values,
    require_columns,
)

_MAX_WIDTH = 3000


class FeatureEncoder(TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """Standardises numbers and one-hot encodes labels. An unseen category is all zeros.

    With `keep_missing`, a missing number stays NaN and a missing label is all zeros. Otherwise
    both are refused. `blocks_` says which output columns each input column fills.
    """

    def __init__(self, *, keep_missing: bool = False) -> None:
        self.keep_missing = keep_missing

    def fit(self, X: pd.DataFrame, y: Any = None) -> Self:
        """Learn each number's mean and spread, and each label column's levels."""
        self._check(X)
        self.feature_names_in_ = X.columns.to_numpy(dtype=object, copy=True)
        self.levels_: dict[Hashable, list[Hashable]] = {}
        self.scaling_: dict[Hashable, tuple[float, float]] = {}
        self.blocks_: dict[Hashable, slice] = {}
        self.width_ = 0
        for name, values in X.items():
            known = values.dropna()
            if len(known) and is_numeric(known):
                numbers = as_numbers(name, known)
                self.scaling_[name] = (numbers.mean(), numbers.std() if np.ptp(numbers) else 1.0)
            else:
                self.levels_[name] = _levels(name, known)
            width = len(self.levels_.get(name, [None]))
            self.blocks_[name] = slice(self.width_, self.width_ + width)
            self.width_ += width
        return self

    def transform(self, X: pd.DataFrame) -> Floats:
        """Encode rows as a matrix."""
        require_columns(X, self.blocks_, "The training column")
        self._check(X[list(self.blocks_)])
        matrix = self._encoding().matrix(X, allow_unseen=True, allow_missing=True)
        for name, (mean, scale) in self.scaling_.items():
            matrix[:, self.blocks_[name]] -= mean
            matrix[:, self.blocks_[name]] /= scale
        return matrix

    def get_feature_names_out(self, input_features: Any = None) -> NDArray[Any]:
        """Name the matrix's columns, a level as ``column=level``."""
        names: list[str] = []
        for name in self.blocks_:
            levels = self.levels_.get(name)
            names += [str(name)] if levels is None else [f"{name}={level}" for level in levels]
        return np.array(names, dtype=object)

    def _encoding(self) -> Encoding:
        """Describe the one-hot layout. A column that was always missing fills none of it."""
        levels = {name: tuple(each) for name, each in self.levels_.items() if each}
        columns = tuple(name for name in self.blocks_ if name in levels or name in self.scaling_)
        return Encoding(columns, levels, frozenset(), np.zeros(self.width_))

    def _check(self, X: pd.DataFrame) -> None:
        """Refuse cells such as lists and, unless they are kept, missing values."""
        for name, values in X.items():
            check_plain_values(name, values)
        if not self.keep_missing:
            check_complete(X.items())


def _levels(name: Hashable, values: pd.Series) -> list[Hashable]:
    """List a column's labels in order, and refuse too many."""
    if (count := values.nunique()) > MAX_LEVELS:
        raise InputError(
            f"Column {name!r} has {count:,} distinct labels; the limit is {MAX_LEVELS:,}. Merge "
            "rare categories, convert numbers stored as text, or drop an identifier."
        )
    return sorted_labels(values.unique())


def check_width(encoder: FeatureEncoder) -> None:
    """Refuse an encoding that is empty, or too wide for a method that trains its own model."""
    if not encoder.width_:
        raise InputError("`X` holds only the sensitive column. Add the features to learn from.")
    if encoder.width_ > _MAX_WIDTH:
        raise InputError(
            f"One-hot, the features make {encoder.width_:,} columns; the limit for this method "
            f"is {_MAX_WIDTH:,}. Merge rare categories, or select features first."
        )
