"""Prices that neither read the group nor infer it."""

from collections.abc import Hashable
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, RegressorMixin, is_classifier
from sklearn.linear_model import PoissonRegressor
from sklearn.metrics import r2_score

from causalfair._utils.arrays import Floats, first_of_each
from causalfair.inputs.errors import InputError, InputTypeError
from causalfair.inputs.labels import group_codes, group_index
from causalfair.inputs.one_hot import is_numeric
from causalfair.inputs.settings import check_switch
from causalfair.inputs.tables import align, check_frame, holds_numbers, only_column, require_columns
from causalfair.mitigation.base import Mitigator, Sensitive, read_target
from causalfair.mitigation.encoding import FeatureEncoder, check_width
from causalfair.mitigation.learners import View, fit_learner

_RIDGE = 1e-6  # only so that one-hot columns have a unique solution


class DiscriminationFreePrice(RegressorMixin, Mitigator):  # type: ignore[misc]
    """The price of Lindholm, Richman, Tsanakas and Wüthrich, which needs no group at prediction.

    The estimator learns the expected claims with the group as an input. The price is its mean over
    all groups, each weighted by its share of the whole portfolio's exposure. A model that merely
    leaves the group out would infer it from the other columns; this price cannot. Groups that
    differ in those columns still pay different prices on average.

    Parameters
    ----------
    estimator : regressor, optional
        It sees `X` with the sensitive columns and without `exposure`. The default is a Poisson
        regression for each group, which suits a few large groups.
    sensitive : column name or list of them
    exposure : column name, optional
        Such as the years insured. `y` then holds each row's total claims, and `predict` gives the
        price for one unit of exposure. Or pass claims per unit as `y`, with `sample_weight`.
    restore_total : bool
        Scale all prices by one factor, so that the training rows pay exactly their claims.

    Attributes
    ----------
    estimator_ : regressor
    shares_ : Series
        Each group's share of the exposure.
    collected_ : float
        What the unscaled prices collect from the training rows, as a share of their claims.
    scale_ : float
        The factor; 1 without `restore_total`.
    """

    def __init__(
        self,
        estimator: Any = None,
        *,
        sensitive: Sensitive,
        exposure: Hashable | None = None,
        restore_total: bool = False,
    ) -> None:
        self.estimator = estimator
        self.sensitive = sensitive
        self.exposure = exposure
        self.restore_total = restore_total

    def fit(self, X: pd.DataFrame, y: Any, sample_weight: Any = None) -> Self:
        """Fit the estimator to claims per unit of exposure, weighted by the exposure."""
        check_switch("restore_total", self.restore_total)
        if hasattr(self.estimator, "__sklearn_tags__") and is_classifier(self.estimator):
            raise InputTypeError("`estimator` must be a regressor, such as `PoissonRegressor()`.")
        X = check_frame(X, "X")
        rates, weights = self._claims(X, y, sample_weight)
        X = self._learn_columns(X if self.exposure is None else X.drop(columns=[self.exposure]))
        groups = self._learn_groups(X)
        index = group_index(self.groups_, self._sensitive_names)
        self.shares_ = pd.Series(np.bincount(groups, weights) / weights.sum(), index, name="share")
        self._views = [
            View(tuple(X.columns), {n: X[n].array.take([row]) for n in self._sensitive_names})
            for row in first_of_each(groups)
        ]
        estimator = self.estimator
        if estimator is None:
            estimator = _PoissonByGroup(self._sensitive_names)
        self.estimator_ = fit_learner(estimator, X, rates, weights if np.ptp(weights) else None)
        claims, premium = weights @ rates, weights @ self._mean(X)
        if self.restore_total and not (claims > 0 and premium > 0):
            raise InputError("`restore_total` needs claims and prices whose totals are above zero.")
        self.collected_ = float(premium / claims) if claims else np.nan
        self.scale_ = 1 / self.collected_ if self.restore_total else 1.0
        return self

    def predict(self, X: pd.DataFrame) -> Floats:
        """The price for one unit of exposure. `X` needs neither the group nor the exposure."""
        return self._mean(self._read(X)) * self.scale_

    def score(self, X: pd.DataFrame, y: Any, sample_weight: Any = None) -> float:
        """R² of the claims per unit of exposure, weighted by the exposure."""
        rates, weights = self._claims(check_frame(X, "X"), y, sample_weight)
        return float(r2_score(rates, self.predict(X), sample_weight=weights))

    def _reads_sensitive(self) -> bool:
        return False

    def _mean(self, X: pd.DataFrame) -> Floats:
        """Average the estimator's prediction over the groups, by their shares of the exposure."""
        by_group = [np.ravel(self.estimator_.predict(view(X))) for view in self._views]
        return np.asarray(self.shares_.to_numpy() @ np.array(by_group, dtype=float))

    def _claims(self, X: pd.DataFrame, y: Any, sample_weight: Any) -> tuple[Floats, Floats]:
        """Compute the claims per unit of exposure, and each row's weight."""
        if not is_numeric(claims := read_target(X, y)):
            raise InputError(f"`y` must hold the claims as numbers, but has dtype {claims.dtype}.")
        exposure: Floats = np.ones(len(X))
        weights: Floats = np.ones(len(X))
        if self.exposure is not None:
            if not isinstance(self.exposure, Hashable):
                raise InputError("`exposure` takes the name of a column of `X`, not its values.")
            require_columns(X, [self.exposure], "The exposure")
            exposure = _above_zero(X[[self.exposure]], str(self.exposure))
        if sample_weight is not None:
            given = align({"X": X, "sample_weight": sample_weight})["sample_weight"]
            weights = _above_zero(given, "sample_weight")
        return claims.to_numpy(dtype=float) / exposure, weights * exposure


def _above_zero(frame: pd.DataFrame, name: str) -> Floats:
    """Read one column of numbers, all of which must be above zero."""
    values = only_column(frame, name)
    if not holds_numbers(values):
        raise InputError(f"`{name}` must hold numbers, but has dtype {values.dtype}.")
    if count := int((values <= 0).sum()):
        raise InputError(f"`{name}` is zero or less in {count:,} rows. Drop or correct them.")
    return np.asarray(values, dtype=float)


class _PoissonByGroup(BaseEstimator):  # type: ignore[misc]
    """The default estimator: a Poisson regression for each group, on one shared encoding."""

    def __init__(self, sensitive: list[Hashable]) -> None:
        self.sensitive = sensitive

    def fit(self, X: pd.DataFrame, y: Floats, sample_weight: Floats | None = None) -> Self:
        """Fit each group's regression."""
        features = X.drop(columns=self.sensitive)
        weights = np.ones(len(X)) if sample_weight is None else sample_weight
        self.encoder_ = FeatureEncoder().fit(features)
        check_width(self.encoder_)
        matrix, (codes, labels) = self.encoder_.transform(features), group_codes(X[self.sensitive])
        self.models_ = {}
        for code, label in enumerate(labels):
            own = codes == code
            if y[own].min() < 0 or not y[own].any():
                raise InputError(
                    f"Group {label!r} has negative claims or none, so the default Poisson "
                    "regression cannot be fitted. Pass an `estimator`."
                )
            model = PoissonRegressor(alpha=_RIDGE * y.mean(), solver="newton-cholesky", tol=1e-8)
            self.models_[label] = model.fit(matrix[own], y[own], weights[own])
        return self

    def predict(self, X: pd.DataFrame) -> Floats:
        """Predict each row by its group's regression."""
        matrix, (codes, labels) = self.encoder_.transform(X), group_codes(X[self.sensitive])
        rates = np.empty(len(X))
        for code, label in enumerate(labels):
            rates[codes == code] = self.models_[label].predict(matrix[codes == code])
        return rates
