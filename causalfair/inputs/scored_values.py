"""Telling what scores and outcomes hold: two classes, one of several, or a quantity."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd

from causalfair._utils.arrays import Bools, Floats
from causalfair.inputs.decisions import (
    check_threshold_on_labels,
    holds_whole_numbers,
    read_outcome,
    read_predictions,
)
from causalfair.inputs.errors import InputError, listing
from causalfair.inputs.labels import indicator, positive_label, sorted_labels
from causalfair.inputs.tables import holds_numbers


class _Unstated(float):
    """The default threshold, told apart from the same number given on purpose."""


ONE_HALF = _Unstated(0.5)


def within_unit(values: Any) -> bool:
    return bool(values.min() >= 0 and values.max() <= 1)


def read_values(
    outcome: pd.Series | None, scores: pd.Series, pos_label: Hashable | None, cuts: list[Any]
) -> tuple[Bools | None, Floats | None, Floats, bool]:
    """The binary outcome, the numeric one, the scores, and whether classes were merged."""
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
    """One class of several, against the rest."""
    if holds_numbers(values) and not holds_whole_numbers(values):
        raise InputError(
            f"There must be two classes, or several with one as `pos_label`, but {source} holds "
            "fractions. Recode it, as in `y > cutoff`."
        )
    return np.asarray(indicator(values, positive_label(values.unique(), pos_label, source)) == 1)


def _one_class(
    scores: pd.Series, classes: set[Hashable], pos_label: Hashable, cuts: list[Any]
) -> Floats:
    """Predictions beside several classes: 0 and 1 where they are labels, else as they are."""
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
