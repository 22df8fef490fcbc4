"""Reads any fitted model as the columns that it takes and what it returns for them."""

import csv
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from causalfair.inputs.errors import InputError, listing
from causalfair.inputs.libraries.intake import (
    Input,
    Intake,
    distinct_cells,
    find_columns,
    match_labels,
    unnamed,
)
from causalfair.inputs.libraries.output import (
    Output,
    Predict,
    binary_output,
    plain_output,
    with_cut,
)
from causalfair.inputs.libraries.regressions import has_formula, statsmodels_constants
from causalfair.inputs.libraries.supported import library_of
from causalfair.inputs.libraries.tracing import trace_inputs
from causalfair.inputs.libraries.wrappers import is_thresholded, layers, lineage, receivers, steps


def read_model(
    model: Any, data: pd.DataFrame, sensitive: Sequence[Hashable] = ()
) -> tuple[Intake, Output]:
    """Read a model. The output's methods take the intake's columns as `data` holds them.

    `sensitive` helps to find the groups of a model that has a threshold for each.
    """
    check_fitted(model)
    optimizer = next((each for each in layers(model) if _has_group_thresholds(each)), None)
    if optimizer is not None:
        return _read_group_thresholds(model, optimizer, data, sensitive)
    output, intake = _output(model), read_intake(model, data)
    return intake, output.fed_by(intake.feed)


def check_fitted(model: Any) -> None:
    """Refuse a model that is not fitted, or whose output cannot be read at all."""
    # A fixed threshold around a fitted estimator needs no fit of its own.
    fitted = model
    while is_thresholded(fitted) and not lineage(fitted, "sklearn") & {
        "TunedThresholdClassifierCV"
    }:
        fitted = getattr(fitted, "estimator_", fitted.estimator)
    if isinstance(fitted, BaseEstimator) and hasattr(fitted, "fit"):
        check_is_fitted(fitted)
    if library := library_of(last := list(layers(model))[-1]):
        library.output(last, last)


def read_intake(model: Any, data: pd.DataFrame) -> Intake:
    """Find a fitted model's columns in a table, and how it learnt each."""
    columns = model_columns(model, data)
    formula = any(library_of(part) and has_formula(part) for part in receivers(model))
    return Intake(columns, trace_inputs(model, columns, data), _constants(model, data), formula)


def model_columns(model: Any, data: pd.DataFrame) -> tuple[Hashable, ...]:
    """Find the columns of a table that a fitted model takes, in its order."""
    names, spell = model_names(model, data.columns)
    return find_columns(names, data, spell)


def model_names(
    model: Any, available: Sequence[Hashable] = ()
) -> tuple[list[Any], Callable[[Hashable], str]]:
    """Return the names of a model's columns, and how its library rewrites a name."""
    parts = receivers(model)
    for part in parts:
        if library := library_of(part):
            supplied = [name for _, name, _ in _constants(model, available)]
            return [name for name in library.names(part) if name not in supplied], library.spell
    for part in (model, *parts):
        if hasattr(part, "feature_names_in_"):
            return list(part.feature_names_in_), str
    raise unnamed(model)


def _constants(model: Any, available: Any) -> tuple[tuple[int, Hashable, float], ...]:
    """List the columns of an intercept, which we supply unless the table has its own."""
    found = statsmodels_constants(model) if lineage(model, "statsmodels") else ()
    return tuple(each for each in found if each[1] == "const" or each[1] not in available)


def _output(model: Any) -> Output:
    nested = list(layers(model))
    for position, layer in enumerate(nested):
        kinds = lineage(layer, "fairlearn")
        if kinds & {"GridSearch", "ExponentiatedGradient"}:
            # These name no classes, so the pipelines around them do not either.
            output = _output(nested[position + 1]) if "GridSearch" in kinds else _mixture(layer)
            return output.fed_by(partial(_after_steps, _transformers(nested[:position])))
    library = library_of(nested[-1])
    output = library.output(model, nested[-1]) if library else plain_output(model)
    decider = next(filter(is_thresholded, nested), None)
    return output if decider is None else with_cut(output, model, decider)


# fairlearn's randomised predictors. Their score is the chance of acceptance.


def _transformers(wrappers: Sequence[Any]) -> list[Any]:
    return [step for each in wrappers if isinstance(each, Pipeline) for step in steps(each)[:-1]]


def _after_steps(transformers: Sequence[Any], method: Predict, rows: pd.DataFrame) -> Any:
    for step in transformers:
        rows = step.transform(rows)
    return method(rows)


def _mixture(model: Any) -> Output:
    """Read an `ExponentiatedGradient`, which draws one of its predictors for each row."""
    drawn = [(weight, model.predictors_[i]) for i, weight in model.weights_.items() if weight > 0]
    mean = partial(_mean_prediction, drawn)
    if "ClassificationMoment" in lineage(model.constraints, "fairlearn"):
        return replace(binary_output(mean), remark="its chance of acceptance")
    return Output(mean, remark="its mean prediction")


def _mean_prediction(drawn: Sequence[tuple[float, Any]], rows: pd.DataFrame) -> Any:
    return sum(weight * np.ravel(predictor.predict(rows)) for weight, predictor in drawn)


def _has_group_thresholds(model: Any) -> bool:
    return "ThresholdOptimizer" in lineage(model, "fairlearn")


def _read_group_thresholds(
    model: Any, optimizer: Any, data: pd.DataFrame, sensitive: Sequence[Hashable]
) -> tuple[Intake, Output]:
    """Read a `ThresholdOptimizer`, which takes each row's group beside the model's columns."""
    inner = read_intake(model, data)
    keys = list(optimizer.interpolated_thresholder_.interpolation_dict)
    groups, key_of = _find_groups(keys, data, sensitive)
    by = [each.name for each in groups]
    transformers = _transformers(list(layers(model)))
    chance = partial(_chance_in_group, optimizer, inner, transformers, groups, key_of)
    columns = tuple(dict.fromkeys([*inner.columns, *by]))
    remark = f"its chance of acceptance, with thresholds by {listing(by)}"
    return replace(inner, columns=columns), replace(binary_output(chance), remark=remark)


def _find_groups(
    keys: list[Any], data: pd.DataFrame, sensitive: Sequence[Hashable]
) -> tuple[list[Input], dict[tuple[Any, ...], Any]]:
    """Find the columns whose labels make up the model's groups, and each group's key by its labels.

    fairlearn keeps no names. It joins the labels of several columns with commas.
    """
    split = csv.reader(map(str, keys), escapechar="\\", quoting=csv.QUOTE_NONE)
    for parts in ([(key,) for key in keys], list(map(tuple, split))):
        groups: list[Input] = []
        for held in zip(*parts, strict=False):
            labels = tuple(dict.fromkeys(held))
            free = [name for name in data.columns if name not in [g.name for g in groups]]
            if (name := _column_of(labels, data[free], sensitive)) is not None:
                groups.append(Input(name, "labels", labels=labels, strict=True))
        if groups and all(len(labels) == len(groups) for labels in parts):
            return groups, dict(zip(parts, keys, strict=True))
    raise InputError(
        f"This ThresholdOptimizer has thresholds for the groups {listing(keys, 6)}, and it is "
        "unclear which column holds them. Audit it by the sensitive columns that it was fitted on."
    )


def _column_of(
    labels: tuple[Any, ...], data: pd.DataFrame, sensitive: Sequence[Hashable]
) -> Hashable | None:
    """Choose a sensitive column with just these labels, or the only other, or one with some."""
    exact, overlapping = [], []
    for name, values in data.items():
        if name in sensitive or values.astype(str).nunique() == len(labels):
            cells = distinct_cells(values)
            found = match_labels(cells, labels)
            if len(found) == len(cells) == len(labels):
                exact.append(name)
            elif found and name in sensitive:
                overlapping.append(name)
    if named := [name for name in sensitive if name in exact]:
        return named[0]
    candidates = exact or overlapping
    return candidates[0] if len(candidates) == 1 else None


def _chance_in_group(
    optimizer: Any,
    intake: Intake,
    transformers: Sequence[Any],
    groups: Sequence[Input],
    key_of: dict[tuple[Any, ...], Any],
    rows: pd.DataFrame,
) -> Any:
    labels = list(zip(*(each.write(rows[each.name]).tolist() for each in groups), strict=True))
    if unknown := set(labels) - set(key_of):  # fairlearn would refuse them all, without a word
        raise InputError(f"The model has no threshold for the group {listing(unknown, 3)}.")
    # No public method gives the chance with which `predict` draws.
    chances = partial(optimizer._pmf_predict, sensitive_features=[key_of[g] for g in labels])
    return _after_steps(transformers, chances, intake.prepare(rows[list(intake.columns)]))[:, 1]
