"""LightGBM's estimators and boosters."""

from collections.abc import Hashable
from typing import Any

import pandas as pd

from causalfair.inputs.errors import InputError, listing
from causalfair.inputs.libraries.intake import (
    Intake,
    Levels,
    find_columns,
    holds_labels,
    require_numbers,
    unknown_labels,
    unnamed,
    unseen,
)
from causalfair.inputs.libraries.output import Output, binary_output, no_probabilities, plain_output

_BINARY, _MULTICLASS = ("binary", "cross_entropy"), ("multiclass", "multiclassova")


def intake(model: Any, data: pd.DataFrame) -> Intake:
    booster = getattr(model, "booster_", model)
    names = booster.feature_name()
    if names == [f"Column_{i}" for i in range(len(names))]:
        raise unnamed(model)
    columns = find_columns(names, data, _spelled)
    return Intake(columns, _categories(booster, data[list(columns)]))


def output(model: Any, last: Any) -> Output:
    header = _header(getattr(last, "booster_", last))
    objective = header.get("objective", "custom").split()[0]
    if hasattr(last, "booster_"):
        if hasattr(last, "predict_proba") and objective not in (*_BINARY, *_MULTICLASS):
            raise no_probabilities(last, objective, "raw_score=True")
        return plain_output(model)
    if objective in _BINARY:
        return binary_output(model.predict)
    if objective in _MULTICLASS:
        return Output(chances=model.predict, classes=range(int(header["num_class"])))
    return Output(model.predict, remark="raw scores" if objective == "custom" else "")


def _spelled(column: Hashable) -> str:
    return str(column).replace(" ", "_")


def _header(booster: Any) -> dict[str, str]:
    """Unlike `params`, the saved form has no aliases, and is the same after loading."""
    lines = booster.model_to_string(num_iteration=1).split("\n\n")[0].split("\n")
    return dict(line.split("=", 1) for line in lines if "=" in line)


def _categories(booster: Any, data: pd.DataFrame) -> Levels:
    """LightGBM keeps the categories of each such column in order, but not whose they are."""
    trained = booster.pandas_categorical or []
    if not trained:
        require_numbers(data, data.columns)
        return {}
    ranges = dict(zip(data.columns, _header(booster)["feature_infos"].split(), strict=True))
    unordered = [name for name, held in ranges.items() if held != "none" and held[0] != "["]
    names = [name for name in data.columns if holds_labels(data[name])]
    if len(names) < len(trained):
        names = [name for name in data.columns if name in names or name in unordered]
    unclear = InputError(
        f"The model was trained on {len(trained)} columns of dtype category, and it is unclear "
        f"which: the data suggests {listing(names) or 'none'}. Give that dtype to those columns, "
        "and to no others."
    )
    if len(names) != len(trained):
        raise unclear
    left_out = [name for name in unordered if name not in names]
    for name, levels in zip(names, trained, strict=True):
        # It takes a new label for a missing value, which is wrong only if none is known.
        unknown = unknown_labels(data[name], levels)
        if unknown and len(unknown) == data[name].nunique():
            raise unseen(name, unknown, levels)
        if name not in unordered and any(not unknown_labels(data[n], levels) for n in left_out):
            raise unclear
    return dict(zip(names, trained, strict=True))
