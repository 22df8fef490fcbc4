"""A model that the search has found."""

from collections.abc import Hashable, Sequence
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.base import is_regressor
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from causalfair._utils.arrays import Floats
from causalfair.analysis.tradeoff.trial import Trial
from causalfair.inputs.tables import check_frame, require_columns
from causalfair.mitigation.alternatives.training import Member, Recipe, Trainer
from causalfair.mitigation.base import Correction, Sensitive
from causalfair.mitigation.learners import tagged_like


def _offers(method: str) -> Any:
    return available_if(lambda self: hasattr(self.estimator, method))


class Alternative(Correction):
    """A model from `find_alternatives`: your estimator, retrained, or the mean of two such.

    It comes fitted, and needs neither the sensitive columns nor those that it dropped. `fit`
    retrains it in the same way on other rows, such as all of them, and does not search again.

    Attributes
    ----------
    estimators_ : list
        The fitted copies of `estimator`.
    recipes : tuple
        For each copy: its share in the mean, and what was changed to train it.
    feature_names_in_ : array
        The columns that it takes.
    """

    def __init__(
        self,
        estimator: Any,
        *,
        sensitive: Sensitive,
        recipes: tuple[tuple[float, Recipe], ...],
        threshold: float | None = None,
        pos_label: Hashable | None = None,
        engine: Any = None,
        resolving: Sequence[Any] = (),
        random_state: int = 0,
    ) -> None:
        self.estimator = estimator
        self.sensitive = sensitive
        self.recipes = recipes
        self.threshold = threshold
        self.pos_label = pos_label
        self.engine = engine
        self.resolving = resolving
        self.random_state = random_state

    def fit(self, X: pd.DataFrame, y: Any, sample_weight: Any = None) -> Self:
        """Retrain with the same recipes. `X` must hold the sensitive columns."""
        trial = Trial.read(
            X,
            y,
            regression=is_regressor(self),
            sensitive=self.sensitive,
            sample_weight=sample_weight,
            pos_label=self.pos_label,
            threshold=self.threshold,
            resolving=self.resolving,
        )
        rows = np.arange(len(trial.X))
        engine = trial.engine_on(rows, self.engine)
        trainer = Trainer(self.estimator, trial, rows, engine, self.random_state)
        return self._adopt([trainer.train(recipe) for _, recipe in self.recipes], trial.positive)

    def predict(self, X: pd.DataFrame) -> NDArray[Any]:
        """A label or a quantity for each row."""
        if is_regressor(self) or (self.threshold is None and len(self.recipes) == 1):
            return self._mean("predict", X)
        position = list(self.classes_).index(self._positive)
        above = self.predict_proba(X)[:, position] > (self.threshold or 0.5)
        return np.asarray(self.classes_[np.where(above, position, 1 - position)])

    @_offers("predict_proba")  # type: ignore[untyped-decorator]
    def predict_proba(self, X: pd.DataFrame) -> Floats:
        """A score for each class. After reweighting it is no calibrated probability."""
        return self._mean("predict_proba", X)

    @_offers("decision_function")  # type: ignore[untyped-decorator]
    def decision_function(self, X: pd.DataFrame) -> Floats:
        """The estimator's margin; of two, their mean."""
        return self._mean("decision_function", X)

    def score(self, X: pd.DataFrame, y: Any, sample_weight: Any = None) -> float:
        """The accuracy, or R² for a regressor."""
        metric = r2_score if is_regressor(self) else accuracy_score
        return float(metric(y, self.predict(X), sample_weight=sample_weight))

    def _adopt(self, members: Sequence[Member], positive: Hashable | None) -> Self:
        self.estimators_, self._views = [m.estimator for m in members], [m.view for m in members]
        read = dict.fromkeys(name for view in self._views for name in view.read)
        self.feature_names_in_ = pd.Index(read, tupleize_cols=False).to_numpy(dtype=object)
        self.n_features_in_, self._positive = len(read), positive
        if positive is not None:
            self.classes_ = np.asarray(self.estimators_[0].classes_)
        return self

    def _mean(self, method: str, X: pd.DataFrame) -> NDArray[Any]:
        check_is_fitted(self)
        require_columns(X := check_frame(X, "X"), self.feature_names_in_, "The training column")
        members = zip(self.estimators_, self._views, strict=True)
        found = [np.asarray(getattr(estimator, method)(view(X))) for estimator, view in members]
        shares = [share for share, _ in self.recipes]
        return found[0] if len(found) == 1 else np.asarray(np.average(found, 0, shares))

    def _reads_sensitive(self) -> bool:
        return False

    def __sklearn_tags__(self) -> Any:
        return tagged_like(self.estimator, super().__sklearn_tags__())
