"""Post-processors that return a new score, and so classify or regress as their estimator does."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.base import is_regressor
from sklearn.metrics import r2_score
from sklearn.utils import RegressorTags
from sklearn.utils.metaestimators import available_if

from causalfair._utils.arrays import Bools, Floats
from causalfair.inputs.errors import InputError
from causalfair.mitigation.after.base import PostProcessor
from causalfair.mitigation.after.scores import is_function
from causalfair.mitigation.base import read_target
from causalfair.mitigation.encoding import is_numeric


def _classifies(self: "Rescorer") -> bool:
    model = self.estimator
    tagged = hasattr(model, "__sklearn_tags__") and not isinstance(model, type)
    return not (is_function(model) or (tagged and is_regressor(model)))


class Rescorer(PostProcessor):
    """`_probability` gives the new score, whether or not it is a probability."""

    def predict(self, X: pd.DataFrame) -> NDArray[Any]:
        """A classifier's label, or else the corrected score."""
        return super().predict(X) if _classifies(self) else self._probability(self._read(X))

    @available_if(_classifies)  # type: ignore[untyped-decorator]
    def predict_proba(self, X: pd.DataFrame) -> Floats:
        """The corrected probability of each class, in the order of ``classes_``."""
        return super().predict_proba(X)

    def score(self, X: pd.DataFrame, y: Any, sample_weight: Any = None) -> float:
        """A classifier's accuracy, or else R²."""
        if _classifies(self):
            return float(super().score(X, y, sample_weight))
        return float(r2_score(y, self.predict(X), sample_weight=sample_weight))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        if not _classifies(self):
            tags.estimator_type = "regressor"
            tags.classifier_tags, tags.regressor_tags = None, RegressorTags()
        return tags

    def _learn_target(self, X: pd.DataFrame, y: Any) -> tuple[Any, Hashable | None, Bools | None]:
        """What to train on; for a classifier, also the positive class and who has it."""
        if _classifies(self):
            positive = self._learn_optional_labels(X, y)
            target = None if positive is None else self._labels(positive)
            return target, self.classes_[self._positive], positive
        if y is None:
            self._require_given_model()
        if y is None or is_function(self.estimator):
            return None, None, None
        if not is_numeric(numbers := read_target(X, y)):
            raise InputError(f"A regressor needs numbers, but `y` has dtype {numbers.dtype}.")
        return np.asarray(numbers, dtype=float), None, None
