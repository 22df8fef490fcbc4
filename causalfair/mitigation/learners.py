"""Fitting and scoring the user's own estimator, also without some of the columns that it names."""

import re
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from numbers import Integral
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
from causalfair.inputs.one_hot import is_numeric
from causalfair.mitigation.encoding import FeatureEncoder

# How scikit-learn, pandas and the boosting libraries say that they cannot read text.
_REFUSES_TEXT = re.compile(r"convert string|cannot cast|non-numeric|dtypes .*must be", re.I)


def fit_learner(estimator: Any, X: pd.DataFrame, y: Any, weights: Floats | None = None) -> Any:
    """Fit a clone of the estimator, behind a `FeatureEncoder` if it cannot read text.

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
    """Fit a model in place, with the weights under the name that its `fit` takes them by."""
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
    """Tag a wrapper as a regressor if `estimator` is one, and otherwise as a classifier."""
    tags.target_tags.required = True
    if hasattr(estimator, "__sklearn_tags__") and is_regressor(estimator):
        tags.estimator_type, tags.regressor_tags = "regressor", RegressorTags()
    else:
        tags.estimator_type, tags.classifier_tags = "classifier", ClassifierTags()
    return tags


def check_classes(model: Any, classes: Sequence[Any], label: Hashable) -> None:
    """Refuse a model that is not a binary classifier with `label` among its classes."""
    if not len(classes):
        raise InputTypeError(f"`estimator` must be a classifier; got {type(model).__name__}.")
    if label not in classes or len(classes) > 2:
        raise InputError(
            f"The estimator's classes are {listing(classes)}, but there must be two, and "
            f"{listing([label])} must be one of them."
        )


def positive_score(model: Any, X: pd.DataFrame, label: Hashable) -> Floats:
    """Score rows in [0, 1] for one class: its probability, a squashed margin, or else 0 or 1."""
    classes = list(model.classes_) if has_classes(model) else []
    check_classes(model, classes, label)
    if hasattr(model, "predict_proba"):
        return np.asarray(model.predict_proba(X), dtype=float)[:, classes.index(label)]
    if hasattr(model, "decision_function"):
        margin = np.asarray(model.decision_function(X), dtype=float)
        return np.asarray(expit(margin if classes.index(label) else -margin))
    return np.asarray(model.predict(X) == label, dtype=float)


@dataclass(frozen=True, eq=False)
class View:
    """Shows an estimator some of a table's columns, and constants in place of others."""

    columns: tuple[Hashable, ...]
    constants: Mapping[Hashable, Any]  # an array of one value, shown in place of the column's own

    @property
    def read(self) -> list[Hashable]:
        return [name for name in self.columns if name not in self.constants]

    def __call__(self, X: pd.DataFrame) -> pd.DataFrame:
        rows = X[self.read].copy(deep=False)
        for position, name in enumerate(self.columns):
            if name in self.constants:
                rows.insert(position, name, self.constants[name].repeat(len(rows)))
        return rows


def fit_without(
    estimator: Any, X: pd.DataFrame, y: Any, hidden: Collection[Hashable], weights: Floats | None
) -> tuple[Any, View]:
    """Fit a clone that learns nothing from the hidden columns; return it and what to show it.

    A column is dropped, unless the estimator asks for it. It then gets one value for everyone.
    """
    if set(X.columns) <= set(hidden):
        raise InputError("No column is left to learn from. Add features beside the sensitive ones.")
    settings = list(_settings(estimator))
    texts = {value for value in settings if isinstance(value, str)}
    held = hidden if any(map(_selects_by_position, settings)) else texts.intersection(hidden)
    if len(held) < len(hidden):
        with suppress(LookupError, AttributeError, ValueError):  # its code may ask for a column
            view = _view(X, hidden, held)
            return fit_learner(estimator, view(X), y, weights), view
    view = _view(X, hidden, hidden)
    return fit_learner(estimator, view(X), y, weights), view


def _view(X: pd.DataFrame, hidden: Collection[Hashable], held: Collection[Hashable]) -> View:
    shown = tuple(name for name in X.columns if name in held or name not in hidden)
    return View(shown, {name: X[name].array.take([int(X[name].notna().argmax())]) for name in held})


def _settings(value: Any) -> Iterator[Any]:
    """Yield a value and, recursively, all its parameters and items."""
    yield value
    if hasattr(value, "get_params") and not isinstance(value, type):
        value = value.get_params(deep=False)
    if isinstance(value, Mapping):
        value = (*value, *value.values())
    if isinstance(value, list | tuple | set | pd.Index) or _is_vector(value):
        for part in value:
            yield from _settings(part)


def _is_vector(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.ndim == 1


def _selects_by_position(value: Any) -> bool:
    """Whether a setting may pick columns by position, so that dropping one would shift them."""
    if isinstance(value, list) or _is_vector(value):
        return len(value) > 0 and all(isinstance(part, Integral | np.bool_) for part in value)
    # A column transformer's entry may end in a single position.
    entry = isinstance(value, tuple) and len(value) == 3 and isinstance(value[0], str)
    return isinstance(value, slice | range) or (entry and isinstance(value[2], Integral))
