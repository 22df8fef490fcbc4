"""Logistic regression with a further term or constraints, in well-scaled coordinates."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from scipy import optimize, special

from causalfair._utils.arrays import Floats, Ints
from causalfair._utils.threads import one_thread
from causalfair.inputs.errors import ConvergenceError

Loss: TypeAlias = Callable[[Floats], tuple[float, Floats]]  # logits to a value and its gradient
Limits: TypeAlias = Callable[[Floats], tuple[Floats, Floats]]  # to values and their Jacobian

RIDGE = 1e-4
_MAX_ITERATIONS = 3000
_TYPICAL_CURVATURE = 0.15  # of the cross-entropy in a logit


def cross_entropy(logits: Floats, labels: Any) -> tuple[float, Floats]:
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
        logits = np.empty(self.n_rows)
        for rows, design, weights in zip(self.rows, self.designs, self._along(point), strict=True):
            logits[rows] = design @ weights
        return logits

    def weights(self, point: Floats) -> tuple[Floats, Floats]:
        """Each block's coefficients and intercept, for the features as they were given."""
        along = self._along(point)
        coefficients = along[:, 1:] @ self.axes.T
        return coefficients, along[:, 0] - coefficients @ self.centre

    def minimise(self, loss: Loss, start: Floats | None = None) -> Floats:
        options = {"maxiter": _MAX_ITERATIONS, "ftol": 1e-13, "gtol": 1e-7, "maxls": 60}
        found = self._solve(loss, start, method="L-BFGS-B", options=options | {"maxcor": 30})
        # A line search also stops where rounding hides any further gain.
        if not (found.success or np.abs(found.jac).max() < 1e-4):
            raise ConvergenceError(f"The fit did not converge ({found.message}). Lower `strength`.")
        return np.asarray(found.x)

    def minimise_within(self, loss: Loss, limits: Limits, bound: float, start: Floats) -> Floats:
        """The minimum at which no limit exceeds `bound` in size."""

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
        """A gradient in the logits, as one in the solver's coordinates."""
        parts = [slope[rows] @ each for rows, each in zip(self.rows, self.designs, strict=True)]
        return np.asarray(np.array(parts) * self.scale).ravel()

    def _solve(self, loss: Loss, start: Floats | None, **how: Any) -> Any:
        def objective(point: Floats) -> tuple[float, Floats]:
            value, slope = loss(self.logits(point))
            along = self._along(point)
            shrink = self.ridge * along
            gradient = self._pull(slope) + (shrink * self.scale).ravel()
            return value + float((shrink * along).sum()) / 2, gradient

        with one_thread():
            start = np.zeros(self.scale.size) if start is None else start
            return optimize.minimize(objective, start, jac=True, **how)
