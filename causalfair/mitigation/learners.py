"""Fitting and scoring the user's own estimator."""

import re
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit
from sklearn.base import clone, is_regressor
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import Pipeline
from sklearn.utils import ClassifierTags, RegressorTags

from causalfair._utils.arrays import Floats
from causalfair.inputs.errors import InputError, InputTypeError, listing
from causalfair.inputs.libraries.output import has_classes
from causalfair.inputs.libraries.wrappers import weight_argument
from causalfair.mitigation.encoding import FeatureEncoder, is_numeric

# How scikit-learn, pandas and the boosting libraries say that they cannot read text.
_REFUSES_TEXT = re.compile(r"convert string|cannot cast|non-numeric|dtypes .*must be", re.I)


def fit_learner(estimator: Any, X: pd.DataFrame, y: Any, weights: Floats | None = None) -> Any:
    """A fitted clone. One that cannot read text gets a `FeatureEncoder` in front.

    None stands for a logistic regression on encoded columns.
    """
    if estimator is None:
        steps = [("encode", FeatureEncoder()), ("model", LogisticRegression(max_iter=1000))]
        return _fit(Pipeline(steps), X, y, weights)
    if isinstance(estimator, type) or not hasattr(estimator, "fit"):
        raise InputTypeError(
            "`estimator` must be a scikit-learn estimator, such as `LogisticRegression()`; "
            f"got {estimator!r}."
        )
    try:
        return _fit(clone(estimator), X, y, weights)
    except (ValueError, TypeError) as error:
        if all(is_numeric(v) for _, v in X.items()) or not _REFUSES_TEXT.search(str(error)):
            raise
    steps = [("encode", FeatureEncoder(keep_missing=True)), ("model", clone(estimator))]
    return _fit(Pipeline(steps), X, y, weights)


def _fit(model: Any, X: pd.DataFrame, y: Any, weights: Floats | None) -> Any:
    name = weight_argument(model)
    if weights is not None and name is None:
        final = model[-1] if isinstance(model, Pipeline) else model
        raise InputError(
            f"This method weights rows, but {type(final).__name__}.fit takes no `sample_weight`. "
            "Choose another estimator, or `Resampling`, which needs no weights."
        )
    # The copy keeps a step that works in place from changing the caller's table.
    model.fit(X.copy(), y, **({} if weights is None else {str(name): weights}))
    return model


def tagged_like(estimator: Any, tags: Any) -> Any:
    """A wrapper's scikit-learn tags: it regresses if `estimator` does, and else classifies."""
    tags.target_tags.required = True
    if hasattr(estimator, "__sklearn_tags__") and is_regressor(estimator):
        tags.estimator_type, tags.regressor_tags = "regressor", RegressorTags()
    else:
        tags.estimator_type, tags.classifier_tags = "classifier", ClassifierTags()
    return tags


def check_classes(model: Any, classes: Sequence[Any], label: Hashable) -> None:
    if not len(classes):
        raise InputTypeError(f"`estimator` must be a classifier; got {type(model).__name__}.")
    if label not in classes or len(classes) > 2:
        raise InputError(
            f"The estimator's classes are {listing(classes)}, but there must be two, and "
            f"{listing([label])} must be one of them."
        )


def positive_score(model: Any, X: pd.DataFrame, label: Hashable) -> Floats:
    """A score in [0, 1] for one class: its probability, else a squashed margin, else 0 or 1."""
    classes = list(model.classes_) if has_classes(model) else []
    check_classes(model, classes, label)
    if hasattr(model, "predict_proba"):
        return np.asarray(model.predict_proba(X), dtype=float)[:, classes.index(label)]
    if hasattr(model, "decision_function"):
        margin = np.asarray(model.decision_function(X), dtype=float)
        return np.asarray(expit(margin if classes.index(label) else -margin))
    return np.asarray(model.predict(X) == label, dtype=float)
