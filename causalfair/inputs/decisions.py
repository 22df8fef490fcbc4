"""Reading scores, decisions and outcomes that arrive as plain vectors."""

from collections.abc import Hashable
from numbers import Real

import numpy as np
import pandas as pd

from causalfair._utils.arrays import Bools, Floats
from causalfair.inputs.errors import InputError, listing
from causalfair.inputs.labels import indicator, positive_label, sorted_labels
from causalfair.inputs.tables import holds_numbers

_LIGHTEST = 1e-60  # of the heaviest weight; variances take its fourth power


def read_outcome(truth: pd.Series, pos_label: Hashable | None, source: str) -> Bools:
    labels = _two_labels(set(truth.unique()), source)
    return np.asarray(indicator(truth, positive_label(labels, pos_label, source)) == 1)


def holds_whole_numbers(values: pd.Series) -> bool:
    return holds_numbers(values) and bool((values % 1 == 0).all())


def check_threshold_on_labels(threshold: float | None) -> None:
    if threshold is not None and not 0 <= threshold < 1:
        raise InputError(
            "The scores are class labels, read as 1 for the positive class and 0 otherwise, so "
            f"`threshold={threshold:g}` would give everyone the same decision. Leave it out."
        )


def read_predictions(
    truth: pd.Series | None, scores: pd.Series, pos_label: Hashable | None, threshold: float | None
) -> tuple[Bools | None, Floats]:
    """The outcome as booleans, and the scores as numbers: 0 and 1 where they are labels."""
    classes = set() if truth is None else _two_labels(set(truth.unique()), "`y_true`")
    predicted = set(scores.unique())
    if not _are_labels(scores, classes, pos_label):
        outcome = None if truth is None else read_outcome(truth, pos_label, "`y_true`")
        return outcome, scores.to_numpy(dtype=float)
    source = "`scores`" if truth is None else "`y_true` and `scores`"
    positive = positive_label(_two_labels(classes | predicted, source), pos_label, source)
    if not (predicted <= {0, 1} and positive == 1):
        check_threshold_on_labels(threshold)
    return None if truth is None else indicator(truth, positive) == 1, indicator(scores, positive)


def _are_labels(scores: pd.Series, classes: set[Hashable], pos_label: Hashable | None) -> bool:
    """Numbers are labels where, with the outcome's classes and `pos_label`, they make two."""
    if scores.dtype.kind == "b":  # beside other classes, True itself says "positive"
        return classes <= {0, 1} and pos_label in (None, 0, 1)
    if not holds_numbers(scores):
        return True
    predicted = set(scores.unique())
    if pos_label is None and not classes:
        return predicted == {-1, 1}
    labels = predicted | classes | ({pos_label} - {None})
    numbers = all(isinstance(label, Real | np.bool_) for label in labels)
    return holds_whole_numbers(scores) and numbers and len(labels) <= 2


def read_weights(weights: pd.Series) -> Floats:
    if not holds_numbers(weights) or (weights < 0).any():
        raise InputError("`sample_weight` must hold numbers that are zero or more.")
    values: Floats = weights.to_numpy(dtype=float)
    scaled: Floats = values / (np.max(values) or 1.0)
    if (scaled[values > 0] < _LIGHTEST).any():
        raise InputError(
            f"`sample_weight` runs from {values[values > 0].min():g} to {values.max():g}, too "
            "wide a range to compute with. Set the negligible weights to 0."
        )
    return scaled


def _two_labels(labels: set[Hashable], source: str) -> set[Hashable]:
    if len(labels) > 2:
        raise InputError(
            f"There must be two classes, but {source} has {len(labels):,} values: "
            f"{listing(sorted_labels(labels), 6)}. Recode it, as in `y > cutoff` or `y == label`."
        )
    return labels
