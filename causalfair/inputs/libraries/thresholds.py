"""A classifier's own decision rule, restated exactly as `score > threshold`."""

from collections.abc import Hashable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from causalfair._utils.arrays import Floats
from causalfair.inputs.libraries.output import Cut, Output, Predict

_TINY = float(np.finfo(float).tiny)


def with_cut(output: Output, model: Any, decider: Any) -> Output:
    """`decider` is the fixed or tuned threshold classifier that `model` is, or ends in."""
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
    """The score for `positive`, and the threshold above which the model decides for that class."""
    response = partial(_response, output.chances, cut, list(output.classes).index(cut.label))
    # numpy compares float32 scores with a Python float in single precision.
    value = float(np.result_type(response(example), cut.value, 0.0).type(cut.value))
    origin = None if positive == cut.label else 0.0 if cut.margins else 1.0
    threshold = value if origin is None else origin - value
    if cut.inclusive == (origin is None) and threshold != 0:  # a tie goes to `positive`
        threshold = float(np.nextafter(threshold, -np.inf))
    return partial(_score, response, value, cut.inclusive, origin, threshold), threshold


def _response(chances: Any, cut: Cut, position: int, rows: pd.DataFrame) -> Any:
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
    scores = np.asarray(response(rows), dtype=float)
    chosen = scores >= value if inclusive else scores > value
    if origin is not None:
        scores, chosen = origin - scores, ~chosen
    # Rounding in the subtraction, or a tie at zero, must not put a score on the wrong side.
    above = np.nextafter(threshold, np.inf) if threshold else _TINY
    return np.asarray(np.where(chosen, np.maximum(scores, above), np.minimum(scores, threshold)))
