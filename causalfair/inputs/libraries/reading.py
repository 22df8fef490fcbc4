"""Any fitted model as the columns that it takes and what it returns for them."""

from dataclasses import replace
from functools import partial
from typing import Any, Protocol

import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from causalfair.inputs.libraries import catboost, glum, lightgbm, statsmodels, xgboost
from causalfair.inputs.libraries.intake import Intake, find_columns, unnamed
from causalfair.inputs.libraries.output import Output, Predict, plain_output
from causalfair.inputs.libraries.thresholds import with_cut
from causalfair.inputs.libraries.wrappers import is_thresholded, layers, lineage, receivers


class _Library(Protocol):
    def intake(self, receiver: Any, data: pd.DataFrame, /) -> Intake:
        """`receiver` is an estimator of this library that is given the table's columns."""

    def output(self, model: Any, last: Any, /) -> Output:
        """`last` is the estimator of this library that `model` is, or ends in."""


_LIBRARIES: dict[str, _Library] = {
    "catboost": catboost,
    "glum": glum,
    "lightgbm": lightgbm,
    "statsmodels": statsmodels,
    "xgboost": xgboost,
}


def read_model(model: Any, data: pd.DataFrame) -> tuple[Intake, Output]:
    """The output's functions take the intake's columns as the data holds them."""
    # A fixed threshold around a fitted estimator needs no fit of its own.
    fitted = next(each for each in layers(model) if not is_thresholded(each))
    tuned = "TunedThresholdClassifierCV" in lineage(model, "sklearn")
    if isinstance(fitted, BaseEstimator) and hasattr(fitted, "fit"):
        check_is_fitted(model if tuned else fitted)
    output = _output(model)
    parts = receivers(model)
    for part in parts:
        if library := _library(part):
            intake = library.intake(part, data)
            return intake, _fed(output, intake)
    for part in (model, *parts):
        if hasattr(part, "feature_names_in_"):
            return Intake(find_columns(part.feature_names_in_, data)), output
    raise unnamed(model)


def _library(model: object) -> _Library | None:
    return next((module for name, module in _LIBRARIES.items() if lineage(model, name)), None)


def _output(model: Any) -> Output:
    nested = list(layers(model))
    library = _library(nested[-1])
    output = library.output(model, nested[-1]) if library else plain_output(model)
    decider = next(filter(is_thresholded, nested), None)
    return output if decider is None else with_cut(output, model, decider)


def _fed(output: Output, intake: Intake) -> Output:
    def fed(predict: Predict | None) -> Predict | None:
        return None if predict is None else partial(intake.feed, predict)

    cut = output.cut and replace(output.cut, margins=fed(output.cut.margins))
    return replace(output, predict=fed(output.predict), chances=fed(output.chances), cut=cut)
