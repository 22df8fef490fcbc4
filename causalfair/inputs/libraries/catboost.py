"""CatBoost's estimators, and its general `CatBoost` class."""

from dataclasses import replace
from functools import partial
from typing import Any

import pandas as pd

from causalfair.inputs.errors import InputError
from causalfair.inputs.libraries.intake import Intake, find_columns, require_numbers, unnamed
from causalfair.inputs.libraries.output import Cut, Output, plain_output
from causalfair.inputs.libraries.wrappers import lineage


def intake(model: Any, data: pd.DataFrame) -> Intake:
    """It hashes each label's text, so neither the dtype nor the order of categories matters."""
    names = model.feature_names_
    if names == [str(i) for i in range(len(names))] or not all(names):
        raise unnamed(model)
    columns = find_columns(names, data)
    other = {
        *model.get_cat_feature_indices(),
        *model.get_text_feature_indices(),
        *model.get_embedding_feature_indices(),
    }
    require_numbers(data, (name for i, name in enumerate(columns) if i not in other))
    return Intake(columns)


def output(model: Any, last: Any) -> Output:
    if not last.is_fitted():
        raise InputError(f"This {type(last).__name__} is not fitted. Call `fit` first.")
    loss = last.get_all_params().get("loss_function", "").split(":")[0]
    if loss in ("MultiLogloss", "MultiCrossEntropy"):
        raise InputError(
            f"This {type(last).__name__} predicts several targets. Pass a function that returns "
            "the score for one."
        )
    found, kinds = plain_output(model), lineage(last, "catboost")
    if not kinds & {"CatBoostClassifier", "CatBoostRegressor", "CatBoostRanker"}:
        # Its `predict` gives raw values, where the estimators give probabilities and means.
        if found.classes:
            chances = partial(model.predict, prediction_type="Probability")
            found = Output(chances=chances, classes=found.classes, remark="its probability")
        elif loss in ("Poisson", "Tweedie"):
            found = Output(partial(model.predict, prediction_type="Exponent"), remark="its mean")
    if "CatBoostClassifier" in kinds and len(found.classes) == 2:
        value = last.get_probability_threshold()
        if value != 0.5:
            return replace(found, cut=Cut(value, found.classes[1], inclusive=False))
    return found
