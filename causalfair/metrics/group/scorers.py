"""Fairness criteria as scorers for `cross_validate` and `GridSearchCV`."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from causalfair.inputs.errors import InputError, InputTypeError, warn
from causalfair.inputs.labels import indicator, positive_label
from causalfair.inputs.libraries.output import has_classes
from causalfair.inputs.notes import without
from causalfair.inputs.settings import Favorable, check_choice, check_favorable, check_number
from causalfair.inputs.tables import require_columns
from causalfair.metrics.group.api import compare_groups
from causalfair.metrics.group.criteria import CRITERIA
from causalfair.metrics.group.inputs import read_scored

Columns = Hashable | Sequence[Hashable]


def fairness_scorer(
    criterion: str,
    *,
    sensitive: Columns,
    threshold: float | None = None,
    pos_label: Hashable | None = None,
    favorable: Favorable = "high",
    strata: Columns | None = None,
) -> "FairnessScorer":
    """Make a scikit-learn scorer from a group criterion. Higher is fairer.

    Parameters
    ----------
    criterion : str
        A row of `GroupResult.criteria`. The score is minus its gap, or for ``"four_fifths"``
        the lowest ratio of favourable rates.
    sensitive : column or list of columns
        Of ``X``: names for a DataFrame, positions for an array.
    threshold : float, optional
        By default, a classifier's decisions are those of its ``predict``. With a threshold they
        come from its probability, or failing that its decision function. A regressor needs one
        for a criterion on decisions.
    pos_label, favorable
        As in `group_fairness`.
    strata : column or list of columns, optional
        Of ``X``, for the conditional criteria.

    Returns
    -------
    callable
        ``scorer(estimator, X, y)``. Where a fold leaves the gap undefined, it warns and gives NaN.

    Examples
    --------
    >>> scoring = {"auc": "roc_auc", "odds": fairness_scorer("equalized_odds", sensitive="sex")}
    """
    check_choice("criterion", criterion, CRITERIA)
    check_number("threshold", threshold)
    check_favorable(favorable)
    if strata is None and not CRITERIA[criterion].figures:
        raise InputError(f"{criterion!r} needs `strata`: the columns of X to compare within.")
    return FairnessScorer(criterion, sensitive, threshold, pos_label, favorable, strata)


@dataclass(frozen=True)
class FairnessScorer:
    criterion: str
    sensitive: Columns
    threshold: float | None
    pos_label: Hashable | None
    favorable: Favorable
    strata: Columns | None

    def __call__(self, estimator: Any, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        groups, truth = _columns(X, self.sensitive), None if y is None else np.asarray(y)
        on_scores = CRITERIA[self.criterion].on_scores
        if has_classes(estimator):
            positive = positive_label(estimator.classes_, self.pos_label, "the model")
            if on_scores or self.threshold is not None:
                scores = _class_scores(estimator, X, positive)
            else:
                scores = indicator(pd.Series(estimator.predict(X)), positive)
            if truth is not None:
                truth = indicator(pd.Series(truth.ravel()), positive) == 1
        else:
            scores = np.asarray(estimator.predict(X))
            truth = truth if on_scores or self.pos_label is not None or _binary(truth) else None
        data = read_scored(
            truth,
            scores,
            groups,
            threshold=None if on_scores else self.threshold,
            pos_label=None if has_classes(estimator) else self.pos_label,
            sample_weight=None if sample_weight is None else np.asarray(sample_weight),
            strata=None if CRITERIA[self.criterion].figures else _columns(X, self.strata),
        )
        if data.n_missing_outcome:  # a bare number could not say that they were left out
            raise InputError(f"`y` has {data.n_missing_outcome:,} missing. Drop those rows.")
        if on_scores:  # also where they are all 0 or 1, as those of a full-grown tree are
            data = replace(data, threshold=None)
        result = compare_groups(data, favorable=self.favorable)
        if self.criterion not in result.criteria.index:
            raise InputError(
                f"{self.criterion!r} cannot be computed for this model and outcome, which give "
                f"{', '.join(result.criteria.index)}. A criterion on decisions needs a classifier "
                "or `threshold`; one on errors needs `y`."
            )
        gap = float(result.criteria.loc[self.criterion, "gap"])
        if math.isnan(gap):
            reasons = " ".join(without(result.notes, "no_tolerance"))
            warn(f"{self.criterion} is undefined on these rows. {reasons}")
        return gap if self.criterion == "four_fifths" else 0.0 - gap


def _binary(truth: Any) -> bool:
    return truth is not None and len(pd.unique(truth.ravel())) <= 2


def _columns(X: Any, wanted: Any) -> pd.DataFrame:
    names = list(wanted) if isinstance(wanted, list | tuple | pd.Index) else [wanted]
    if not isinstance(X, pd.DataFrame):
        if not isinstance(X, np.ndarray) or not all(isinstance(n, int | np.integer) for n in names):
            raise InputTypeError(
                f"To find column {names[0]!r}, `X` must be a pandas DataFrame, or a NumPy array "
                f"with the column given by position; got {type(X).__name__}."
            )
        X = pd.DataFrame(X)
    require_columns(X, names, "The scorer's column")
    return X[names]


def _class_scores(estimator: Any, X: Any, positive: Hashable) -> Any:
    classes = list(estimator.classes_)
    if positive not in classes:
        raise InputError(f"The model was fitted without any row of class {positive!r}.")
    if hasattr(estimator, "predict_proba"):
        return np.asarray(estimator.predict_proba(X))[:, classes.index(positive)]
    if not hasattr(estimator, "decision_function"):
        raise InputError(
            f"{type(estimator).__name__} gives no scores. Use a criterion on decisions, without "
            "`threshold`."
        )
    margins = np.asarray(estimator.decision_function(X))
    if margins.ndim == 2:
        return margins[:, classes.index(positive)]
    return margins if classes.index(positive) == 1 else -margins
