"""Logistic regression for a fair label, of which the recorded one is a biased copy."""

from collections.abc import Hashable
from functools import partial
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.special import expit

from causalfair._utils.arrays import Bools, Floats, Ints
from causalfair.inputs.errors import InputError
from causalfair.inputs.labels import group_index
from causalfair.inputs.settings import check_choice, check_number
from causalfair.mitigation.base import CONSTRAINTS, Constraint, Sensitive
from causalfair.mitigation.during.base import EncodedClassifier
from causalfair.mitigation.during.logistic import Logistic, cross_entropy

_TARGETS = {
    "target_rate": ("demographic_parity",),
    "target_tpr": ("equal_opportunity", "equalized_odds"),
    "target_tnr": ("equal_opportunity", "equalized_odds"),
}
_FLOOR = 1e-9


class TargetLabelClassifier(EncodedClassifier):
    """Learn a latent fair label, of which `y` is a copy with group-wise errors (Kehrenberg et al.).

    The targets say what the fair label is like. They set the chances of those errors, which
    the likelihood then allows for. Parity of the decisions is approximate.

    Parameters
    ----------
    sensitive : column name or list of them
    constraint : {"demographic_parity", "equal_opportunity", "equalized_odds"}
    target_rate : float, optional
        For demographic parity: the share of fair labels that are positive, in every group. By
        default the mean of the groups' base rates. If one group's labels are sound, give its rate.
    target_tpr, target_tnr : float, optional
        For the other constraints: how often a positive `y` has a positive fair label, and a
        negative a negative one. By default the mean over groups of a plain model's rates; under
        equal opportunity each group keeps its own true negative rate.
    use_sensitive : bool
        Whether the group is also an input of the model.
    pos_label : label, optional
        Needed unless the labels are 0 and 1, -1 and 1, or truth values.

    Attributes
    ----------
    coef_, intercept_ : ndarray
        The log odds of a positive fair label, in the columns of
        ``encoder_.get_feature_names_out()``.
    label_model_ : DataFrame
        By group, the chance of a positive `y` given a ``fair_negative`` or ``fair_positive`` label.
    """

    def __init__(
        self,
        *,
        sensitive: Sensitive,
        constraint: Constraint = "demographic_parity",
        target_rate: float | None = None,
        target_tpr: float | None = None,
        target_tnr: float | None = None,
        use_sensitive: bool = False,
        pos_label: Hashable | None = None,
    ) -> None:
        self.sensitive = sensitive
        self.constraint = constraint
        self.target_rate = target_rate
        self.target_tpr = target_tpr
        self.target_tnr = target_tnr
        self.use_sensitive = use_sensitive
        self.pos_label = pos_label

    def fit(self, X: pd.DataFrame, y: Any) -> Self:
        """Derive the label model from the targets, and maximise the likelihood of `y`."""
        self._check_targets()
        X, groups, positive = self._learn(X, y)
        problem = Logistic(self._learn_matrix(X))
        point = problem.minimise(partial(cross_entropy, labels=positive))
        rates = _means(positive, groups)
        if self.constraint == "demographic_parity":
            target = rates.mean() if self.target_rate is None else self.target_rate
            low, high = (
                np.maximum(0, (rates - target) / (1 - target)),
                np.minimum(1, rates / target),
            )
        else:
            tpr, tnr = self._error_targets(problem.logits(point) > 0, positive, groups)
            high = tpr * rates / (tpr * rates + (1 - tnr) * (1 - rates))
            low = (1 - tpr) * rates / ((1 - tpr) * rates + tnr * (1 - rates))
        loss = partial(_latent_loss, positive, low[groups], high[groups])
        self._keep(problem, problem.minimise(loss, point))
        index = group_index(self.groups_, self._sensitive_names)
        self.label_model_ = pd.DataFrame({"fair_negative": low, "fair_positive": high}, index)
        return self

    def _inputs(self, X: pd.DataFrame) -> pd.DataFrame:
        if not self.use_sensitive:
            return self._features(X)
        # As text, so that groups coded by numbers are not taken for a quantity.
        labels = np.array([str(label) for label in self.groups_])[self._groups(X)]
        inputs = self._features(X)
        inputs[self._sensitive_names[0]] = labels
        return inputs

    def _check_targets(self) -> None:
        check_choice("constraint", self.constraint, CONSTRAINTS)
        for name, constraints in _TARGETS.items():
            if (value := getattr(self, name)) is None:
                continue
            check_number(name, value)
            if not 0 < value < 1:
                raise InputError(f"`{name}` must lie strictly between 0 and 1; got {value}.")
            if self.constraint not in constraints:
                raise InputError(
                    f"`{name}` has no meaning under {self.constraint!r}. Leave it out, or set "
                    f"`constraint={constraints[0]!r}`."
                )

    def _error_targets(self, accepted: Bools, positive: Bools, groups: Ints) -> tuple[Any, Floats]:
        tpr = self.target_tpr or _means(accepted[positive], groups[positive]).mean()
        tnr = _means(~accepted[~positive], groups[~positive])
        if self.target_tnr is not None or self.constraint == "equalized_odds":
            tnr = np.full(len(tnr), self.target_tnr or tnr.mean())
        if tpr + tnr.min() <= 1:
            raise InputError(
                f"For group {self.groups_[tnr.argmin()]!r}, a true positive rate of {tpr:.3f} and "
                f"a true negative rate of {tnr.min():.3f} are no better than chance. Pass "
                "`target_tpr` and `target_tnr` that sum to more than 1."
            )
        return tpr, tnr


def _means(values: Bools, groups: Ints) -> Floats:
    return np.asarray(np.bincount(groups, values) / np.bincount(groups))


def _latent_loss(
    positive: Bools, low: Floats, high: Floats, logits: Floats
) -> tuple[float, Floats]:
    up, down = expit(logits), expit(-logits)
    if_up, if_down = np.where(positive, high, 1 - high), np.where(positive, low, 1 - low)
    likelihood = if_up * up + if_down * down + _FLOOR
    slope = (if_down - if_up) * up * down / likelihood
    return float(-np.log(likelihood).mean()), slope / len(logits)
