"""What a model returns: a number for each row, a class, or the probability of each class.

A classifier with a threshold of its own has its rule restated exactly as `score > threshold`.
"""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from causalfair._utils.arrays import Floats
from causalfair.inputs.errors import InputError

Predict = Callable[[pd.DataFrame], Any]
_TINY = float(np.finfo(float).tiny)


@dataclass(frozen=True)
class Cut:
    """The model decides for `label` where its score for that class passes `value`."""

    value: Any  # its type sets the precision of the comparison
    label: Any
    inclusive: bool
    margins: Predict | None = None  # set where the score is the decision function


@dataclass(frozen=True)
class Output:
    """The methods by which a model scores rows."""

    predict: Predict | None = None  # a class if there are classes, else a number
    chances: Predict | None = None  # a column for each class
    classes: Sequence[Any] = ()
    cut: Cut | None = None
    remark: str = ""  # what a reader must know about the score

    def fed_by(self, feed: Callable[[Predict, pd.DataFrame], Any]) -> "Output":
        """Return the same output with each method called as `feed(method, rows)`."""

        def fed(method: Predict | None) -> Predict | None:
            return None if method is None else partial(feed, method)

        cut = self.cut and replace(self.cut, margins=fed(self.cut.margins))
        return replace(self, predict=fed(self.predict), chances=fed(self.chances), cut=cut)


def has_classes(model: Any) -> bool:
    """Whether a model is a classifier. Some regressors have a `classes_` too, but an empty one."""
    classes = getattr(model, "classes_", None)
    return classes is not None and len(classes) > 0


def plain_output(model: Any) -> Output:
    """Read the output of a model that follows scikit-learn's conventions."""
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
    """Make the output of a model that returns the probability of a target coded as 1."""
    return Output(chances=partial(_both_classes, probability), classes=[0, 1])


def _both_classes(probability: Predict, rows: pd.DataFrame) -> Any:
    chance = np.asarray(probability(rows), dtype=float)
    if chance.size != len(rows):
        raise InputError(
            "The model predicts several targets. Pass a function that returns the score for one."
        )
    return np.column_stack([1 - chance, chance])


def with_cut(output: Output, model: Any, decider: Any) -> Output:
    """Add the cut of `decider`, the fixed or tuned threshold classifier that `model` ends in."""
    method = decider.response_method
    margins = method == "decision_function" or (method == "auto" and output.chances is None)
    if hasattr(decider, "best_threshold_"):
        value, label = decider.best_threshold_, decider._curve_scorer._get_pos_label()
    else:
        value, label = decider.threshold, decider.pos_label
    if isinstance(value, str):  # "auto"
        value = 0.0 if margins else 0.5
    label = output.classes[-1] if label is None else label
    cut = Cut(value, label, inclusive=True, margins=model.decision_function if margins else None)
    return replace(output, cut=cut, remark="its decision function" if margins else "")


def own_rule(
    output: Output, cut: Cut, positive: Hashable, example: pd.DataFrame
) -> tuple[Predict, float]:
    """Return the score for `positive`, and the threshold above which the model decides for it."""
    response = partial(_response, output.chances, cut, list(output.classes).index(cut.label))
    # numpy compares float32 scores with a Python float in single precision.
    value = float(np.result_type(response(example), cut.value, 0.0).type(cut.value))
    origin = None if positive == cut.label else 0.0 if cut.margins else 1.0
    threshold = value if origin is None else origin - value
    if cut.inclusive == (origin is None) and threshold != 0:  # a tie goes to `positive`
        threshold = float(np.nextafter(threshold, -np.inf))
    return partial(_score, response, value, cut.inclusive, origin, threshold), threshold


def _response(chances: Any, cut: Cut, position: int, rows: pd.DataFrame) -> Any:
    """Compute what the model compares with its threshold."""
    if cut.margins is None:
        return np.asarray(chances(rows))[:, position]
    margins = np.asarray(cut.margins(rows))
    return margins if position else -margins


def _score(
    response: Predict,
    value: float,
    inclusive: bool,
    origin: float | None,
    threshold: float,
    rows: pd.DataFrame,
) -> Floats:
    """Compute scores that pass `threshold` exactly where the model decides for the class.

    Where that is not the class of the model's own cut, they are mirrored as `origin - response`.
    """
    scores = np.asarray(response(rows), dtype=float)
    chosen = scores >= value if inclusive else scores > value
    if origin is not None:
        scores, chosen = origin - scores, ~chosen
    # Rounding in the subtraction, or a tie at zero, must not put a score on the wrong side.
    above = np.nextafter(threshold, np.inf) if threshold else _TINY
    return np.asarray(np.where(chosen, np.maximum(scores, above), np.minimum(scores, threshold)))
