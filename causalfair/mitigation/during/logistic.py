"""Logistic regression with a fair loss or constraints: the solver, and two classifiers on it."""

from collections.abc import Callable, Hashable
from functools import partial
from typing import Any, Literal, Self, TypeAlias

import numpy as np
import pandas as pd
from scipy import optimize, special
from scipy.special import expit

from causalfair._utils.arrays import Bools, Floats, Ints
from causalfair._utils.threads import one_thread
from causalfair.inputs.errors import ConvergenceError, InputError
from causalfair.inputs.labels import group_index
from causalfair.inputs.settings import check_choice, check_number
from causalfair.mitigation.base import (
    CONSTRAINTS,
    Classifier,
    Constraint,
    Sensitive,
    parity_rows,
    read_weight,
)
from causalfair.mitigation.encoding import FeatureEncoder, check_width

Loss: TypeAlias = Callable[[Floats], tuple[float, Floats]]  # logits to a value and its gradient
Limits: TypeAlias = Callable[[Floats], tuple[Floats, Floats]]  # to values and their Jacobian

RIDGE = 1e-4
_MAX_ITERATIONS = 3000
_TYPICAL_CURVATURE = 0.15  # of the cross-entropy in a logit

_SMOOTHING = 1e-8
_CORNER = 0.01  # in logits, the width over which the corner of min(0, margin) is rounded

_TARGETS = {
    "target_rate": ("demographic_parity",),
    "target_tpr": ("equal_opportunity", "equalized_odds"),
    "target_tnr": ("equal_opportunity", "equalized_odds"),
}
_FLOOR = 1e-9


def cross_entropy(logits: Floats, labels: Any) -> tuple[float, Floats]:
    """Compute the mean logistic loss, and its gradient in the logits."""
    value = np.mean(np.logaddexp(0, logits) - labels * logits)
    return float(value), (special.expit(logits) - labels) / len(logits)


class Logistic:
    """Minimises a loss on the logits plus a ridge, with one weight vector for each block of rows.

    Weights are sought along the features' principal axes, scaled so that the curvature is near
    1 in every direction. Rare categories would otherwise cost hundreds of iterations.
    """

    def __init__(self, features: Floats, blocks: Ints | None = None) -> None:
        self.centre = features.mean(axis=0)
        centred = features - self.centre
        variances, self.axes = np.linalg.eigh(centred.T @ centred / len(centred))
        self.n_rows = len(features)
        self.rows: list[Any] = [slice(None)]
        if blocks is not None:
            self.rows = [np.flatnonzero(blocks == block) for block in range(blocks.max() + 1)]
        design = np.column_stack([np.ones(len(centred)), centred @ self.axes])
        self.designs = [design[rows] for rows in self.rows]
        shares = np.array([[len(each) / self.n_rows] for each in self.designs])
        self.ridge = np.r_[0, np.full(len(variances), RIDGE)]
        curvature = _TYPICAL_CURVATURE * shares * np.r_[1, np.maximum(variances, 0)]
        self.scale = 1 / np.sqrt(curvature + self.ridge)

    def logits(self, point: Floats) -> Floats:
        """Compute every row's logit at a point in the solver's coordinates."""
        logits = np.empty(self.n_rows)
        for rows, design, weights in zip(self.rows, self.designs, self._along(point), strict=True):
            logits[rows] = design @ weights
        return logits

    def weights(self, point: Floats) -> tuple[Floats, Floats]:
        """Convert a point into each block's coefficients and intercept on the given features."""
        along = self._along(point)
        coefficients = along[:, 1:] @ self.axes.T
        return coefficients, along[:, 0] - coefficients @ self.centre

    def minimise(self, loss: Loss, start: Floats | None = None) -> Floats:
        """Find the point that minimises the loss, by L-BFGS."""
        options = {"maxiter": _MAX_ITERATIONS, "ftol": 1e-13, "gtol": 1e-7, "maxls": 60}
        found = self._solve(loss, start, method="L-BFGS-B", options=options | {"maxcor": 30})
        # A line search also stops where rounding hides any further gain.
        if not (found.success or np.abs(found.jac).max() < 1e-4):
            raise ConvergenceError(f"The fit did not converge ({found.message}). Lower `strength`.")
        return np.asarray(found.x)

    def minimise_within(self, loss: Loss, limits: Limits, bound: float, start: Floats) -> Floats:
        """Find the minimum at which no limit exceeds `bound` in size, by SLSQP."""

        def slack(point: Floats) -> Floats:
            values = limits(self.logits(point))[0]
            return np.asarray(np.r_[bound - values, bound + values])

        def jacobian(point: Floats) -> Floats:
            slopes = np.array([self._pull(row) for row in limits(self.logits(point))[1]])
            return np.vstack([-slopes, slopes])

        found = self._solve(
            loss,
            start,
            method="SLSQP",
            constraints={"type": "ineq", "fun": slack, "jac": jacobian},
            options={"maxiter": _MAX_ITERATIONS, "ftol": 1e-9},
        )
        if not found.success or slack(found.x).min() < -1e-7:
            raise ConvergenceError(
                f"The fit did not converge ({found.message}). Raise `bound`, or use `strength`."
            )
        return np.asarray(found.x)

    def _along(self, point: Floats) -> Floats:
        return np.asarray(point.reshape(self.scale.shape) * self.scale)

    def _pull(self, slope: Floats) -> Floats:
        """Convert a gradient in the logits into one in the solver's coordinates."""
        parts = [slope[rows] @ each for rows, each in zip(self.rows, self.designs, strict=True)]
        return np.asarray(np.array(parts) * self.scale).ravel()

    def _solve(self, loss: Loss, start: Floats | None, **how: Any) -> Any:
        """Run SciPy's minimiser on the loss plus the ridge."""

        def objective(point: Floats) -> tuple[float, Floats]:
            value, slope = loss(self.logits(point))
            along = self._along(point)
            shrink = self.ridge * along
            gradient = self._pull(slope) + (shrink * self.scale).ravel()
            return value + float((shrink * along).sum()) / 2, gradient

        with one_thread():
            start = np.zeros(self.scale.size) if start is None else start
            return optimize.minimize(objective, start, jac=True, **how)


class EncodedClassifier(Classifier):
    """A model on standardised numbers and one-hot labels. By default it is linear."""

    use_sensitive: bool = False

    def _reads_sensitive(self) -> bool:
        return bool(self.use_sensitive)

    def _inputs(self, X: pd.DataFrame) -> pd.DataFrame:
        return self._features(X)

    def _learn_matrix(self, X: pd.DataFrame) -> Floats:
        self.encoder_ = FeatureEncoder().fit(self._inputs(X))
        check_width(self.encoder_)
        return self._matrix(X)

    def _matrix(self, X: pd.DataFrame) -> Floats:
        return self.encoder_.transform(self._inputs(X))

    def _keep(self, problem: Logistic, point: Floats) -> None:
        self.coef_, self.intercept_ = problem.weights(point)

    def _logits(self, X: pd.DataFrame) -> Floats:
        logits: Floats = self._matrix(X) @ self.coef_[0] + self.intercept_[0]
        return logits

    def _probability(self, X: pd.DataFrame) -> Floats:
        probability: Floats = expit(self._logits(X))
        return probability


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
    """Compute the covariances and their gradients; with labels, of misclassified margins only."""
    if positive is None:
        return contrasts @ logits, contrasts
    sign = np.where(positive, 1.0, -1.0)
    wrong = -sign * logits / _CORNER
    return contrasts @ (-_CORNER * np.logaddexp(0, wrong)), contrasts * (sign * expit(wrong))


def _penalised(
    positive: Bools, limits: Limits, strength: float, smoothing: float, logits: Floats
) -> tuple[float, Floats]:
    """Compute the cross-entropy plus the smoothed absolute covariances, and its gradient."""
    error, slope = cross_entropy(logits, positive)
    values, gradients = limits(logits)
    sizes = np.sqrt(values**2 + smoothing)
    return error + strength * float(sizes.sum()), slope + strength * (values / sizes) @ gradients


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
        """Select the model's inputs, with the group as one label if `use_sensitive`."""
        if not self.use_sensitive:
            return self._features(X)
        # As text, so that groups coded by numbers are not taken for a quantity.
        labels = np.array([str(label) for label in self.groups_])[self._groups(X)]
        inputs = self._features(X)
        inputs[self._sensitive_names[0]] = labels
        return inputs

    def _check_targets(self) -> None:
        """Refuse a target that is out of range, or has no meaning under the constraint."""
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
        """Settle the common true positive rate, and each group's true negative rate."""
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
    """Compute minus the mean log-likelihood of the recorded labels, and its gradient.

    `low` and `high` are each row's chance of a positive record, given a negative or a positive fair
    label.
    """
    up, down = expit(logits), expit(-logits)
    if_up, if_down = np.where(positive, high, 1 - high), np.where(positive, low, 1 - low)
    likelihood = if_up * up + if_down * down + _FLOOR
    slope = (if_down - if_up) * up * down / likelihood
    return float(-np.log(likelihood).mean()), slope / len(logits)
