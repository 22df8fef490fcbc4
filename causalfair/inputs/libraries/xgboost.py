"""XGBoost's estimators and boosters."""

import json
from collections.abc import Hashable
from functools import partial
from typing import Any

import pandas as pd
from scipy.special import softmax

from causalfair.inputs.errors import InputError, listing
from causalfair.inputs.libraries.intake import (
    Intake,
    find_columns,
    require_numbers,
    unnamed,
)
from causalfair.inputs.libraries.output import Output, binary_output, no_probabilities, plain_output

_CHANCES = ("binary:logistic", "binary:hinge", "reg:logistic", "multi:softprob", "multi:softmax")


def intake(model: Any, data: pd.DataFrame) -> Intake:
    booster = _booster(model)
    if booster.feature_names is None:
        raise unnamed(model)
    columns = find_columns(booster.feature_names, data, _spelled)
    kinds = zip(columns, booster.feature_types or (), strict=False)
    coded = [name for name, kind in kinds if kind == "c"]
    require_numbers(data, (name for name in columns if name not in coded))
    levels = {}
    if coded and hasattr(booster, "get_categories"):
        stored = booster.get_categories(export_to_arrow=True).to_arrow()
        pairs = zip(columns, stored, strict=False)
        levels = {name: held.to_pylist() for name, (_, held) in pairs if held is not None}
    if blind := [name for name in coded if name not in levels]:
        raise InputError(
            f"The model did not store the categories of {listing(blind)}, so their codes may "
            "differ from those in training. Pass a function that codes them as in training and "
            "predicts. XGBoost stores categories from version 3.1, but not in a sliced booster."
        )
    return Intake(columns, categories=levels, allowed=levels)


def output(model: Any, last: Any) -> Output:
    booster = _booster(last)
    learner = json.loads(booster.save_config())["learner"]
    objective = learner["objective"]["name"]
    if booster is not last:
        if hasattr(last, "predict_proba") and objective not in _CHANCES:
            raise no_probabilities(last, objective, "output_margin=True")
        return plain_output(model)
    if learner["gradient_booster"]["name"] != "gblinear":
        _check_rounds(booster)
    if objective == "binary:logistic":
        return binary_output(partial(_predict, booster))
    if objective.startswith("multi:"):
        count = int(learner["learner_model_param"]["num_class"])
        return Output(chances=partial(_class_chances, booster), classes=range(count))
    if objective == "binary:hinge":
        return Output(partial(_predict, booster), classes=[0, 1])
    remark = "raw scores" if objective == "binary:logitraw" else ""
    return Output(partial(_predict, booster), remark=remark)


def _booster(model: Any) -> Any:
    return model.get_booster() if hasattr(model, "get_booster") else model


def _spelled(column: Hashable) -> str:
    return " ".join(map(str, column)) if isinstance(column, tuple) else str(column)


def _check_rounds(booster: Any) -> None:
    """A booster predicts with all its rounds, and XGBoost's estimators stop at the best."""
    best, rounds = booster.attr("best_iteration"), booster.num_boosted_rounds()
    if best is not None and int(best) + 1 < rounds:
        raise InputError(
            f"This Booster stopped early: it has {rounds} rounds, and was best after "
            f"{int(best) + 1}. If only those are used, pass a function that predicts with "
            f"`iteration_range=(0, {int(best) + 1})`. If all are, call "
            "`booster.set_attr(best_iteration=None)` first."
        )


def _predict(booster: Any, rows: pd.DataFrame, margins: bool = False) -> Any:
    from xgboost import DMatrix

    return booster.predict(DMatrix(rows, enable_categorical=True), output_margin=margins)


def _class_chances(booster: Any, rows: pd.DataFrame) -> Any:
    """From the margins, since under `multi:softmax` a prediction is a class's number."""
    return softmax(_predict(booster, rows, margins=True), axis=1)
