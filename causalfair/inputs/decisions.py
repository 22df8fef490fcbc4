"""Reads scores, decisions, outcomes and weights that arrive as plain vectors.

Scores and outcomes may each hold two classes, one class among several, or a quantity.
"""

from collections.abc import Hashable
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from causalfair._utils.arrays import Bools, Floats
from causalfair.inputs.errors import InputError, listing
from causalfair.inputs.labels import indicator, positive_label, sorted_labels
from causalfair.inputs.tables import holds_numbers

_LIGHTEST = 1e-60  # of the heaviest weight; variances take its fourth power


class _Unstated(float):
    """The default threshold, told apart from the same number given on purpose."""


ONE_HALF = _Unstated(0.5)


def within_unit(values: Any) -> bool:
    return bool(values.min() >= 0 and values.max() <= 1)


def read_outcome(truth: pd.Series, pos_label: Hashable | None, source: str) -> Bools:
    """Read an outcome of two classes as whether each row has the positive one."""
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
    """Return the outcome as booleans, and the scores as numbers: 0 and 1 where they are labels."""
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
    """Whether scores are labels. Numbers are if, with `classes` and `pos_label`, they make two."""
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
    """Check weights, and scale them so that the heaviest is 1."""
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


def read_values(
    outcome: pd.Series | None, scores: pd.Series, pos_label: Hashable | None, cuts: list[Any]
) -> tuple[Bools | None, Floats | None, Floats, bool]:
    """Decide what an outcome and its scores hold, given the thresholds `cuts`.

    Returns the binary outcome, the numeric one, the scores, and whether classes were merged.
    """
    plain_scores = holds_numbers(scores) and not holds_whole_numbers(scores)
    if outcome is not None and outcome.nunique() > 2:
        if pos_label is not None:
            truth = _read_one_class(outcome, pos_label, "`y_true`")
            if plain_scores:
                return truth, None, scores.to_numpy(dtype=float), True
            return truth, None, _one_class(scores, set(outcome.unique()), pos_label, cuts), True
        numeric = holds_numbers(outcome) and holds_numbers(scores)
        if numeric and (cuts == [None] or not within_unit(scores)):
            return None, outcome.to_numpy(dtype=float), scores.to_numpy(dtype=float), False
        raise InputError(
            f"There must be two classes, but `y_true` has {outcome.nunique():,} values: "
            f"{listing(sorted_labels(outcome.unique()), 6)}. Pass `pos_label` to set one class "
            "against the rest, or `threshold=None` if the scores predict a quantity."
        )
    if plain_scores:
        binary = None if outcome is None else read_outcome(outcome, pos_label, "`y_true`")
        return binary, None, scores.to_numpy(dtype=float), False
    if outcome is None and pos_label is not None and scores.nunique() > 2:
        undecided = len(cuts) == 1 and (cuts[0] is ONE_HALF or cuts[0] is None)
        if undecided or not holds_numbers(scores):
            return None, None, _one_class(scores, set(scores.unique()), pos_label, cuts), True
    # The extremes stand for all thresholds in the check that one suits class labels.
    for cut in {min(cuts, key=_or_half, default=None), max(cuts, key=_or_half, default=None)}:
        binary, values = read_predictions(outcome, scores, pos_label, cut)
    return binary, None, values, False


def _or_half(cut: float | None) -> float:
    return 0.5 if cut is None else cut


def _read_one_class(values: pd.Series, pos_label: Hashable, source: str) -> Bools:
    """Read an outcome of several classes as `pos_label` against the rest."""
    if holds_numbers(values) and not holds_whole_numbers(values):
        raise InputError(
            f"There must be two classes, or several with one as `pos_label`, but {source} holds "
            "fractions. Recode it, as in `y > cutoff`."
        )
    return np.asarray(indicator(values, positive_label(values.unique(), pos_label, source)) == 1)


def _one_class(
    scores: pd.Series, classes: set[Hashable], pos_label: Hashable, cuts: list[Any]
) -> Floats:
    """Read predictions of several classes: as 0 and 1 where they are labels, else as they are."""
    predicted, numbers = set(scores.unique()), holds_numbers(scores)
    if scores.dtype.kind == "b" or (numbers and not predicted <= classes):
        return np.asarray(scores.to_numpy(dtype=float))
    if numbers and predicted <= {0, 1} and pos_label != 1:
        raise InputError(
            f"It is unclear whether the 0 and 1 in `scores` are classes, or say no and yes to "
            f"class {pos_label!r}. Pass booleans, as in `predicted == {pos_label!r}`."
        )
    if not predicted <= classes and pos_label not in predicted:
        raise InputError(
            f"`scores` holds {listing(sorted_labels(predicted - classes), 6)}, but the classes "
            f"of `y_true` are {listing(sorted_labels(classes))}. Use the same labels in both."
        )
    for cut in cuts:
        check_threshold_on_labels(cut)
    return indicator(scores, positive_label(classes, pos_label, "`scores`"))
