"""Maximising a smooth function by Newton steps that reuse its curvature while it serves."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np
from scipy.linalg import lapack

from causalfair._utils.arrays import Floats
from causalfair.inputs.errors import ConvergenceError

Solver: TypeAlias = Callable[[Floats], Floats]  # multiplies by the inverse of the information

# The gain that a last step may promise, for each parameter. Sampling error costs a half.
_SETTLED = 1e-3
_WELL_PREDICTED = 0.2  # the share by which a step's gain may differ from the promised one
_REACH = 5  # times what a step promised, that all later ones may gain
_MOST_SECANTS = 20
_FAILED = "The maximum-likelihood fit did not converge."


class Objective:
    """A penalised log-likelihood. Its derivatives are those at the point last given to `_value`."""

    newton_steps = 200  # after these, a bad prediction is no reason to renew the curvature
    settled = _SETTLED
    most_steps = 200
    must_settle = True  # if not, the point reached in `most_steps` is good enough
    needed = -np.inf  # the climb fails as soon as this value is plainly out of reach
    n_evaluations = 0

    def _value(self, theta: Floats) -> float:
        raise NotImplementedError

    def _gradient(self, theta: Floats) -> Floats:
        raise NotImplementedError

    def _solver(self) -> Solver:
        raise NotImplementedError

    @np.errstate(all="ignore")  # a trial step may overflow; it is then rejected
    def _maximum(self, theta: Floats) -> Floats:
        """Climb from `theta`, halving each step until it gains, and return the maximum.

        The curvature is computed afresh only after a step that it predicted badly. Otherwise the
        BFGS rule updates it, which also corrects one that is only approximate.
        """
        value, renew, settled = self._value(theta), True, self.settled * theta.size
        if not np.isfinite(value):
            raise ConvergenceError(_FAILED)
        gradient, secants = self._gradient(theta), list[tuple[Floats, Floats]]()
        for iteration in range(self.most_steps):
            if renew:
                solve, secants = self._solver(), []
            step = _quasi_newton_step(solve, secants, gradient)
            promised = float(np.vdot(gradient, step)) / 2
            if promised < settled / 1000:
                return theta
            for shrink in 0.5 ** np.arange(30 if renew else 4):
                self.n_evaluations += 1
                if (gain := self._value(theta + shrink * step) - value) > 0:
                    break
            else:
                if renew:
                    raise ConvergenceError(_FAILED)
                value, renew = self._value(theta), True
                continue
            theta, value = np.asarray(theta + shrink * step), value + gain
            if promised < settled:
                return theta
            if 0.5 < gain / promised < 2 and value + _REACH * promised < self.needed:
                raise ConvergenceError("The likelihood cannot rise as far as is needed.")
            before, gradient = gradient, self._gradient(theta)
            secants = [*secants[1 - _MOST_SECANTS :], (shrink * step, before - gradient)]
            renew = abs(gain / promised - 1) > _WELL_PREDICTED
            renew &= iteration < self.newton_steps or iteration % _MOST_SECANTS == 0
        if self.must_settle:
            raise ConvergenceError(_FAILED)
        return theta


def damped_solver(information: Floats) -> Solver:
    """Factor the information, damped until it is positive definite."""
    diagonal = np.diag(information)
    for damping in (1e-12, *10.0 ** np.arange(-5, 7)) if np.isfinite(information).all() else ():
        damped = information.copy()
        np.fill_diagonal(damped, diagonal + damping * np.abs(diagonal))
        factor, failed = lapack.dpotrf(damped.T, lower=True, clean=False, overwrite_a=True)
        if not failed:
            break
    else:
        raise ConvergenceError(_FAILED)
    return lambda right: np.asarray(lapack.dpotrs(factor, right, lower=True)[0])


def _quasi_newton_step(
    solve: Solver, secants: list[tuple[Floats, Floats]], gradient: Floats
) -> Floats:
    """Compute the L-BFGS step, given earlier steps and the fall in the gradient over each."""
    usable = [(step, fall, bend) for step, fall in secants if (bend := np.vdot(step, fall)) > 0]
    shares = []
    for step, fall, bend in reversed(usable):
        shares.append(np.vdot(step, gradient) / bend)
        gradient = gradient - shares[-1] * fall
    result = solve(gradient)
    for step, fall, bend in usable:
        result = result + (shares.pop() - np.vdot(fall, result) / bend) * step
    return result
