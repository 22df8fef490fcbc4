"""A small Bayesian neural network, fitted by Levenberg–Marquardt steps.

Unlike trees, it is as precise as a spline on smooth equations. Its few weights allow second-order
steps, MacKay's choice of the priors, which silences idle inputs, and a Laplace law of its error.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Self, TypeAlias

import numpy as np
from scipy import linalg

from causalfair._utils.arrays import Floats, Ints, slices

# From the outputs to each row's loss, its downhill slope and its curvature.
Loss: TypeAlias = Callable[[Floats], tuple[Floats, Floats, Floats]]

_FIRST, _SECOND = 10, 6  # hidden units
_CACHED_CELLS = 200_000
_SETTLED = 1.0  # gain in log-likelihood, over `_PATIENCE` steps
_PATIENCE = 5
_SILENT = 1e12  # a prior precision
_NUDGE = 1e-4


@dataclass(frozen=True)
class Network:
    """A line, plus two hidden layers. Inputs are by feature and row, and the first is all ones."""

    theta: Floats
    precisions: Floats  # of the priors: the line, each input, the second layer and the last
    error: Floats | None = None  # a replicate's departure from `theta`

    @classmethod
    def start(cls, n_inputs: int, rng: np.random.Generator, linear: Sequence[int] = ()) -> Self:
        """The `linear` inputs enter the line alone."""
        first = rng.normal(size=(n_inputs, _FIRST)) * 1.5 / np.sqrt(n_inputs)
        precisions = np.r_[1e-2, np.full(n_inputs + 2, 0.3)]
        for k in linear:
            first[k], precisions[1 + k] = 0, _SILENT
        second = rng.normal(size=(_FIRST + 1, _SECOND)) / np.sqrt(_FIRST)
        last = 0.1 * rng.normal(size=_SECOND + _FIRST)
        theta = np.concatenate([np.zeros(n_inputs), first.ravel(), second.ravel(), last])
        return cls(theta, precisions)

    def __call__(self, inputs: Floats) -> Floats:
        output = _forward(self.theta, inputs)[0]
        if self.error is None:
            return output
        # To first order, as the Laplace law is: far along a curved valley lies nonsense.
        return output + (_forward(self.theta + _NUDGE * self.error, inputs)[0] - output) / _NUDGE

    def trained(self, inputs: Floats, loss_at: Callable[[Floats], Loss], steps: int) -> Self:
        """`loss_at` gives the loss for the current outputs, from which it may take their spread."""
        theta, precisions, group = self.theta, self.precisions, _groups(len(inputs))
        damping, gains, output = 10.0, [], self(inputs)
        for step in range(steps):
            loss, prior = loss_at(output), precisions[group]
            each, slope, curvature = loss(output)
            information, gradient = _information(theta, inputs, slope, curvature)
            information[np.diag_indices_from(information)] += prior
            gradient, before = gradient - prior * theta, each.sum() + prior @ theta**2 / 2
            gains.append(0.0)
            for _ in range(12):
                trial = theta + _solve(information, damping, gradient)
                found = _forward(trial, inputs)[0]
                if (gain := before - loss(found)[0].sum() - prior @ trial**2 / 2) > 0:
                    theta, output, damping, gains[-1] = trial, found, damping / 3, gain
                    break
                damping *= 4
            if step % _PATIENCE == _PATIENCE - 1:
                if sum(gains[-_PATIENCE:]) < _SETTLED:
                    break
                if step >= 2 * _PATIENCE:  # sooner, an input that only matters jointly looks idle
                    precisions = _by_evidence(theta, information, precisions, group)
        return replace(self, theta=theta, precisions=precisions)

    def uncertainty(self, inputs: Floats, loss: Loss) -> tuple[Floats, float]:
        """A root of the weights' covariance, and how many of them the rows determine.

        What a line in the inputs could mimic is left out of the root: the family that reads the
        output has that line too, and answers for its error.
        """
        prior, n = self.precisions[_groups(len(inputs))], len(inputs)
        information = _information(self.theta, inputs, *loss(self(inputs))[1:])[0] + np.diag(prior)
        lower = linalg.cholesky(information + 1e-12 * np.diag(np.diag(information)), lower=True)
        root = linalg.solve_triangular(lower, np.eye(len(lower)), lower=True).T
        return root[:, n:], float(len(prior) - n - prior[n:] @ (root[n:] ** 2).sum(axis=1))


def _groups(n_inputs: int) -> Ints:
    sizes = [n_inputs, *[_FIRST] * n_inputs, (_FIRST + 1) * _SECOND, _SECOND + _FIRST]
    return np.repeat(np.arange(len(sizes)), sizes)


def _layers(theta: Floats, n_inputs: int) -> tuple[Floats, Floats, Floats, Floats]:
    ends = np.cumsum([n_inputs, n_inputs * _FIRST, (_FIRST + 1) * _SECOND])
    line, first, second, last = np.split(theta, ends)
    return line, first.reshape(n_inputs, _FIRST), second.reshape(-1, _SECOND), last


def _hinge(a: Floats) -> tuple[Floats, Floats]:
    """A smooth hinge, and its slope."""
    root = np.sqrt(1 + a * a)
    return (root + a) / 2 - 0.5, (a / root + 1) / 2


def _forward(theta: Floats, inputs: Floats) -> tuple[Floats, ...]:
    line, first, second, last = _layers(theta, len(inputs))
    inner, inner_slope = _hinge(first.T @ inputs)
    outer, outer_slope = _hinge(second[1:].T @ inner + second[0][:, None])
    output = line @ inputs + last[:_SECOND] @ outer + last[_SECOND:] @ inner
    return output, inner, inner_slope, outer, outer_slope


def _information(
    theta: Floats, inputs: Floats, slope: Floats, curvature: Floats
) -> tuple[Floats, Floats]:
    """The Gauss–Newton matrix and the downhill gradient."""
    _, _, second, last = _layers(theta, len(inputs))
    information, gradient = np.zeros((len(theta), len(theta))), np.zeros(len(theta))
    for part in slices(inputs.shape[1], len(theta), _CACHED_CELLS):
        x, root = inputs[:, part], np.sqrt(curvature[part])
        _, inner, inner_slope, outer, outer_slope = _forward(theta, x)
        by_outer = last[:_SECOND, None] * outer_slope * root
        by_inner = (second[1:] @ by_outer + last[_SECOND:, None] * root) * inner_slope
        jacobian = np.vstack(
            [
                x * root,
                (x[:, None] * by_inner).reshape(-1, len(root)),
                by_outer,
                (inner[:, None] * by_outer).reshape(-1, len(root)),
                outer * root,
                inner * root,
            ]
        )
        information += jacobian @ jacobian.T
        gradient += jacobian @ (slope[part] / root)
    return information, gradient


def _solve(information: Floats, damping: float, right: Floats) -> Floats:
    damped = information + np.diag(damping + 1e-12 * np.diag(information))
    solved: Floats = linalg.cho_solve(linalg.cho_factor(damped, check_finite=False), right)
    return solved


def _by_evidence(theta: Floats, information: Floats, precisions: Floats, group: Ints) -> Floats:
    variances = np.diag(_solve(information, 0.0, np.eye(len(theta))))
    determined = np.bincount(group, 1 - precisions[group] * variances)
    found = np.maximum(determined, 1e-3) / (np.bincount(group, theta**2) + 1e-12)
    found = np.clip(found, precisions / 4, precisions * 4).clip(1e-3, 1e7)
    return np.append(precisions[0], np.where(precisions == _SILENT, _SILENT, found)[1:])
