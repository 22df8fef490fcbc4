"""What a model returns: a number for each row, a class, or the probability of each class."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from causalfair.inputs.errors import InputError

Predict = Callable[[pd.DataFrame], Any]


@dataclass(frozen=True)
class Cut:
    """The model decides for `label` where its score for that class passes `value`."""

    value: Any  # its type sets the precision of the comparison
    label: Any
    inclusive: bool
    margins: Predict | None = None  # set where the score is the decision function


@dataclass(frozen=True)
class Output:
    predict: Predict | None = None  # a class if there are classes, else a number
    chances: Predict | None = None  # a column for each class
    classes: Sequence[Any] = ()
    cut: Cut | None = None
    remark: str = ""  # what a reader must know about the score


def has_classes(model: Any) -> bool:
    """Some regressors have a `classes_` too, but an empty one."""
    classes = getattr(model, "classes_", None)
    return classes is not None and len(classes) > 0


def plain_output(model: Any) -> Output:
    """By scikit-learn's conventions."""
    predict = getattr(model, "predict", None)
    if not has_classes(model):
        if predict is None:
            raise InputError(
                f"This {type(model).__name__} does not name its classes. Pass a function such as "
                "`lambda rows: model.predict_proba(rows[columns])[:, 1]`."
            )
        return Output(predict)
    if isinstance(model.classes_[0], np.ndarray):
        raise InputError(
            f"This {type(model).__name__} predicts several targets. Pass a function that returns "
            "the score for one."
        )
    return Output(predict, getattr(model, "predict_proba", None), list(model.classes_))


def binary_output(probability: Predict) -> Output:
    """For a model that returns the probability of a target coded as 1."""
    return Output(chances=partial(_both_classes, probability), classes=[0, 1])


def _both_classes(probability: Predict, rows: pd.DataFrame) -> Any:
    chance = np.asarray(probability(rows), dtype=float)
    if chance.size != len(rows):
        raise InputError(
            "The model predicts several targets. Pass a function that returns the score for one."
        )
    return np.column_stack([1 - chance, chance])


def no_probabilities(model: object, objective: str, call: str) -> InputError:
    return InputError(
        f"With the objective {objective!r}, this {type(model).__name__}'s `predict_proba` gives "
        f"raw scores. Pass a function such as `lambda rows: model.predict(rows[columns], {call})`, "
        "and a `threshold` on that scale."
    )
