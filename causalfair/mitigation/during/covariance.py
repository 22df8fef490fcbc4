"""Logistic regression whose logits may not covary with the group."""

from collections.abc import Hashable
from functools import partial
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
from scipy.special import expit

from causalfair._utils.arrays import Bools, Floats
from causalfair.inputs.errors import InputError
from causalfair.inputs.settings import check_choice, check_number
from causalfair.mitigation.base import Constraint, Sensitive, parity_rows
from causalfair.mitigation.during.base import EncodedClassifier
from causalfair.mitigation.during.logistic import Limits, Logistic, cross_entropy
from causalfair.mitigation.limits import read_weight

_SMOOTHING = 1e-8
_CORNER = 0.01  # in logits, the width over which the corner of min(0, margin) is rounded


class CovarianceClassifier(EncodedClassifier):
    """Logistic regression that limits the covariance of its logit with each group (Zafar et al.).

    The group is no input of the model. Zero covariance equalises mean logits, not whole
    distributions, so some gap in decisions may remain.

    Parameters
    ----------
    sensitive : column name or list of them
    constraint : {"demographic_parity", "equal_opportunity", "equalized_odds"}
        Covariances are taken over all rows, the positive rows, or each label's rows.
    strength : float
        The weight of the absolute covariances in the loss. Unused if `bound` is given.
    bound : float, optional
        A hard limit on every covariance, such as 0.01, in place of the penalty.
    margin : {"all", "errors"}
        With "errors", only the logits of misclassified rows count, as in Zafar et al.'s work on
        error rates. That problem is not convex, and is not for demographic parity.
    pos_label : label, optional
        Needed unless the labels are 0 and 1, -1 and 1, or truth values.

    Attributes
    ----------
    coef_, intercept_ : ndarray
        The log odds of the positive class, in the columns of ``encoder_.get_feature_names_out()``.
    covariances_ : ndarray
        On the training data: a row per set of rows (positives first), a column per group.
    """

    def __init__(
        self,
        *,
        sensitive: Sensitive,
        constraint: Constraint = "demographic_parity",
        strength: float = 1.0,
        bound: float | None = None,
        margin: Literal["all", "errors"] = "all",
        pos_label: Hashable | None = None,
    ) -> None:
        self.sensitive = sensitive
        self.constraint = constraint
        self.strength = strength
        self.bound = bound
        self.margin = margin
        self.pos_label = pos_label

    def fit(self, X: pd.DataFrame, y: Any) -> Self:
        """Fit under the penalty, or within the bound."""
        strength = read_weight("strength", self.strength)
        check_number("bound", self.bound, minimum=0)
        check_choice("margin", self.margin, ("all", "errors"))
        if self.margin == "errors" and self.constraint == "demographic_parity":
            raise InputError(
                '`margin="errors"` compares error rates. Set `constraint` to "equal_opportunity" '
                'or "equalized_odds".'
            )
        X, groups, positive = self._learn(X, y)
        members = np.equal.outer(np.arange(len(self.groups_)), groups)
        sets = parity_rows(self.constraint, positive)
        contrasts = np.array(
            [[rows * (each - each[rows].mean()) / rows.sum() for each in members] for rows in sets]
        )
        # Of two groups, one's covariance is minus the other's, and is counted once.
        counted = np.concatenate(contrasts[:, 1:] if len(members) == 2 else contrasts)
        measure = partial(_covariances, positive=positive if self.margin == "errors" else None)
        limits = partial(measure, counted)

        problem = Logistic(self._learn_matrix(X))
        plain = partial(cross_entropy, labels=positive)
        point = problem.minimise(plain)
        if self.bound is not None:
            point = problem.minimise_within(plain, limits, self.bound, point)
        else:
            for smoothing in (1e-4, 1e-6, _SMOOTHING):  # a sharp corner is approached in steps
                loss = partial(_penalised, positive, limits, strength, smoothing)
                point = problem.minimise(loss, point)
        self._keep(problem, point)
        self.covariances_ = measure(contrasts, problem.logits(point))[0]
        return self


def _covariances(
    contrasts: Floats, logits: Floats, *, positive: Bools | None
) -> tuple[Floats, Floats]:
    """The covariances and their gradients; given labels, those of the misclassified margins."""
    if positive is None:
        return contrasts @ logits, contrasts
    sign = np.where(positive, 1.0, -1.0)
    wrong = -sign * logits / _CORNER
    return contrasts @ (-_CORNER * np.logaddexp(0, wrong)), contrasts * (sign * expit(wrong))


def _penalised(
    positive: Bools, limits: Limits, strength: float, smoothing: float, logits: Floats
) -> tuple[float, Floats]:
    error, slope = cross_entropy(logits, positive)
    values, gradients = limits(logits)
    sizes = np.sqrt(values**2 + smoothing)
    return error + strength * float(sizes.sum()), slope + strength * (values / sizes) @ gradients
