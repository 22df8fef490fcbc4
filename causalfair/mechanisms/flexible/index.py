"""An index is a function of several parents that a small network learns.

A parametric family then reads the index as one more parent.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Self, TypeAlias

import numpy as np
from scipy import linalg, special

from causalfair._utils.arrays import Floats, Ints, on_distinct, slices, steady
from causalfair._utils.weights import variance
from causalfair.inputs.columns import Column, Kind
from causalfair.mechanisms.base import Description
from causalfair.mechanisms.cases import Sample
from causalfair.mechanisms.regression.basis import step_after
from causalfair.mechanisms.regression.likelihood import balanced_normals

# From the outputs to each row's loss, its downhill slope and its curvature.
Loss: TypeAlias = Callable[[Floats], tuple[Floats, Floats, Floats]]

_FIRST_UNITS, _SECOND_UNITS = 10, 6  # hidden units
_CACHED_CELLS = 200_000
_SETTLED = 1.0  # gain in log-likelihood, over `_PATIENCE` steps
_PATIENCE = 5
_SILENT = 1e12  # a prior precision
_NUDGE = 1e-4

# From the targets, the rows' weights and the current outputs, whose spread it may take.
LossOf = Callable[[Floats, Floats, Floats], Loss]

_MOST_INPUTS = 12
_MOST_LABELS = 7
_FIRST_STEPS, _LAST_STEPS = 80, 15
_TAIL = 6  # degrees of freedom of the centre's loss, so that outliers do not bend it
_WINDOWS = 24
_JUMP_GAIN = 6.0  # log-likelihood
# The Laplace law leaves out what a small network cannot represent, which is about as much again.
_WITH_BIAS = np.sqrt(2)


@dataclass(frozen=True)
class Network:
    """A small Bayesian neural network: a line, plus two hidden layers.

    Unlike trees, it is as precise as a spline on smooth equations. Its few weights allow
    Levenberg–Marquardt steps, MacKay's choice of the priors, which silences idle inputs, and a
    Laplace approximation of its error. Inputs are by feature and row, and the first feature is all
    ones.
    """

    theta: Floats
    precisions: Floats  # of the priors: the line, each input, the second layer and the last
    error: Floats | None = None  # a replicate's departure from `theta`

    @classmethod
    def start(cls, n_inputs: int, rng: np.random.Generator, linear: Sequence[int] = ()) -> Self:
        """Draw starting weights. The `linear` inputs enter only the line, and no hidden unit."""
        first = rng.normal(size=(n_inputs, _FIRST_UNITS)) * 1.5 / np.sqrt(n_inputs)
        precisions = np.r_[1e-2, np.full(n_inputs + 2, 0.3)]
        for k in linear:
            first[k], precisions[1 + k] = 0, _SILENT
        second = rng.normal(size=(_FIRST_UNITS + 1, _SECOND_UNITS)) / np.sqrt(_FIRST_UNITS)
        last = 0.1 * rng.normal(size=_SECOND_UNITS + _FIRST_UNITS)
        theta = np.concatenate([np.zeros(n_inputs), first.ravel(), second.ravel(), last])
        return cls(theta, precisions)

    def __call__(self, inputs: Floats) -> Floats:
        """Compute the output for each row, with a replicate's error if there is one."""
        output = _forward(self.theta, inputs)[0]
        if self.error is None:
            return output
        # To first order, as the Laplace law is: far along a curved valley lies nonsense.
        return output + (_forward(self.theta + _NUDGE * self.error, inputs)[0] - output) / _NUDGE

    def trained(self, inputs: Floats, loss_at: Callable[[Floats], Loss], steps: int) -> Self:
        """Train by at most `steps` Levenberg–Marquardt steps, adapting the priors on the way.

        `loss_at` gives the loss for the current outputs, from which it may take their spread.
        """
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
        """Return a root of the weights' covariance, and the effective number of parameters.

        What a line in the inputs could mimic is left out of the root: the family that reads the
        output has that line too, and answers for its error.
        """
        prior, n = self.precisions[_groups(len(inputs))], len(inputs)
        information = _information(self.theta, inputs, *loss(self(inputs))[1:])[0] + np.diag(prior)
        lower = linalg.cholesky(information + 1e-12 * np.diag(np.diag(information)), lower=True)
        root = linalg.solve_triangular(lower, np.eye(len(lower)), lower=True).T
        return root[:, n:], float(len(prior) - n - prior[n:] @ (root[n:] ** 2).sum(axis=1))


def _groups(n_inputs: int) -> Ints:
    """Say which prior each weight has, as a position in `Network.precisions`."""
    sizes = [
        n_inputs,
        *[_FIRST_UNITS] * n_inputs,
        (_FIRST_UNITS + 1) * _SECOND_UNITS,
        _SECOND_UNITS + _FIRST_UNITS,
    ]
    return np.repeat(np.arange(len(sizes)), sizes)


def _layers(theta: Floats, n_inputs: int) -> tuple[Floats, Floats, Floats, Floats]:
    """Split the vector of weights into the line and the three layers."""
    ends = np.cumsum([n_inputs, n_inputs * _FIRST_UNITS, (_FIRST_UNITS + 1) * _SECOND_UNITS])
    line, first, second, last = np.split(theta, ends)
    return line, first.reshape(n_inputs, _FIRST_UNITS), second.reshape(-1, _SECOND_UNITS), last


def _hinge(a: Floats) -> tuple[Floats, Floats]:
    """Apply the activation, a smooth hinge, and return its slope too."""
    root = np.sqrt(1 + a * a)
    return (root + a) / 2 - 0.5, (a / root + 1) / 2


def _forward(theta: Floats, inputs: Floats) -> tuple[Floats, ...]:
    """Run the network; return the output, and each hidden layer's values and slopes."""
    line, first, second, last = _layers(theta, len(inputs))
    inner, inner_slope = _hinge(first.T @ inputs)
    outer, outer_slope = _hinge(second[1:].T @ inner + second[0][:, None])
    output = line @ inputs + last[:_SECOND_UNITS] @ outer + last[_SECOND_UNITS:] @ inner
    return output, inner, inner_slope, outer, outer_slope


def _information(
    theta: Floats, inputs: Floats, slope: Floats, curvature: Floats
) -> tuple[Floats, Floats]:
    """Compute the Gauss–Newton matrix and the downhill gradient."""
    _, _, second, last = _layers(theta, len(inputs))
    information, gradient = np.zeros((len(theta), len(theta))), np.zeros(len(theta))
    for part in slices(inputs.shape[1], len(theta), _CACHED_CELLS):
        x, root = inputs[:, part], np.sqrt(curvature[part])
        _, inner, inner_slope, outer, outer_slope = _forward(theta, x)
        by_outer = last[:_SECOND_UNITS, None] * outer_slope * root
        by_inner = (second[1:] @ by_outer + last[_SECOND_UNITS:, None] * root) * inner_slope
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
    """Update the priors' precisions by MacKay's evidence rule, by a factor of at most four."""
    variances = np.diag(_solve(information, 0.0, np.eye(len(theta))))
    determined = np.bincount(group, 1 - precisions[group] * variances)
    found = np.maximum(determined, 1e-3) / (np.bincount(group, theta**2) + 1e-12)
    found = np.clip(found, precisions / 4, precisions * 4).clip(1e-3, 1e7)
    return np.append(precisions[0], np.where(precisions == _SILENT, _SILENT, found)[1:])


def centre_loss(targets: Floats, weights: Floats, outputs: Floats) -> Loss:
    """Build the loss for a location: Student's t, with the spread of the present residuals."""
    squares = (targets - outputs) ** 2 + 1e-6
    spread = np.average(squares, weights=weights)
    for _ in range(5):
        spread = np.average(squares * (_TAIL + 1) / (_TAIL + squares / spread), weights=weights)

    def loss(outputs: Floats) -> tuple[Floats, Floats, Floats]:
        total = _TAIL * spread + (targets - outputs) ** 2
        each = (_TAIL + 1) * np.log(total / spread) + np.log(spread)
        curvature = weights * (_TAIL + 1) / total
        return weights * each / 2, curvature * (targets - outputs), curvature

    return loss


def share_loss(targets: Floats, weights: Floats, outputs: Floats) -> Loss:
    """Build the logistic loss for targets from 0 to 1, sharpened if they are underdispersed."""
    fitted = special.expit(outputs)
    excess = (weights @ (targets - fitted) ** 2 + 1) / (weights @ (fitted * (1 - fitted)) + 1)
    weights = weights / min(excess, 1)

    def loss(outputs: Floats) -> tuple[Floats, Floats, Floats]:
        p = special.expit(outputs)
        each = np.logaddexp(0, outputs) - targets * outputs
        return weights * each, weights * (targets - p), weights * (p * (1 - p) + 1e-9)

    return loss


def spread_loss(targets: Floats, weights: Floats, outputs: Floats) -> Loss:
    """Build the gamma loss for the sizes of residuals."""
    weights = weights / np.clip(variance(targets * np.exp(-outputs), weights), 0.1, 3)

    def loss(outputs: Floats) -> tuple[Floats, Floats, Floats]:
        ratios = targets * np.exp(np.minimum(-outputs, 50))
        return weights * (ratios + outputs), weights * (ratios - 1), weights

    return loss


@dataclass(frozen=True)
class _IndexInput:
    """One input of the network, computed from one parent.

    It is the value with its tails drawn in ("value"), whether that equals `at` ("label"), or
    whether it exceeds `at` ("step").
    """

    parent: int
    shape: str
    at: float
    unit: float = 1.0

    def __call__(self, x: Floats) -> Floats:
        values = x[:, self.parent]
        if self.shape == "value":
            return np.asarray(3 * np.arcsinh((values - self.at) / self.unit / 3))
        return np.where(values == self.at if self.shape == "label" else values > self.at, 1.0, -1.0)


@dataclass(frozen=True)
class LearnedIndex:
    """A trained network with the inputs that it reads, as a function of rows of parents."""

    role: str
    inputs: tuple[_IndexInput, ...]
    network: Network
    error_root: Floats | None = None
    n_parameters: float = 0.0

    @classmethod
    def learned(
        cls, role: str, sample: Sample, targets: Floats, loss: LossOf, first: Sequence[int]
    ) -> Self:
        """Choose the inputs and train a network, again with steps as inputs if jumps show.

        `first` are the parents that are known to matter beyond a line. No other sensitive parent
        reaches the hidden units, whose overfit would pass for its effect.
        """
        inputs, rng = _inputs(sample, targets, first), np.random.default_rng(0)
        idle = {i for i, parent in enumerate(sample.parents) if parent.sensitive} - set(first)
        linear = [k for k, each in enumerate(inputs, start=1) if each.parent in idle]
        index = cls(role, inputs, Network.start(len(inputs) + 1, rng, linear))
        index = index._trained(sample, targets, loss, _FIRST_STEPS)
        if not (
            jumps := tuple(j for j in index._jumps(sample, targets, loss) if j.parent not in idle)
        ):
            return index
        other = cls(role, inputs + jumps, Network.start(len(inputs + jumps) + 1, rng, linear))
        other = other._trained(sample, targets, loss, _FIRST_STEPS)._sharpened(
            sample, targets, loss
        )
        judge = loss(targets, sample.effective_weights, index(sample.x))
        return min(index, other, key=lambda each: judge(each(sample.x))[0].sum())

    def continued(self, sample: Sample, targets: Floats, loss: LossOf) -> Self:
        """Train further on these rows, and estimate the error of the weights."""
        index = self._sharpened(sample, targets, loss)._trained(sample, targets, loss, _LAST_STEPS)
        last = loss(targets, sample.effective_weights, index(sample.x))
        root, n_parameters = index.network.uncertainty(index._table(sample.x), last)
        return replace(index, error_root=_WITH_BIAS * root, n_parameters=n_parameters)

    def __call__(self, x: Floats) -> Floats:
        return on_distinct(lambda rows: self.network(self._table(rows)), x)

    def replicates(self, count: int, rng: np.random.Generator) -> list[Self]:
        assert self.error_root is not None
        errors = self.error_root @ balanced_normals(self.error_root.shape[1], count, rng)
        return [replace(self, network=replace(self.network, error=error)) for error in errors.T]

    def column(self, sample: Sample) -> Column:
        """Describe the index as a column, named like ``net(a, b)``, for a family to read."""
        read = sorted({each.parent for each in self.inputs})
        name = f"{self.role}({', '.join(str(sample.parents[i].name) for i in read)})"
        values, counts = np.unique(self(sample.x), return_counts=True)
        return Column(name, Kind.CONTINUOUS, values, counts.astype(float))

    def _table(self, x: Floats) -> Floats:
        return np.array([np.ones(len(x)), *(each(x) for each in self.inputs)])

    def _trained(self, sample: Sample, targets: Floats, loss: LossOf, steps: int) -> Self:
        """Train the network on rounded inputs and targets."""
        # Training would magnify the last bits, which a change of units alters.
        table, weights = steady(self._table(sample.x), 14), steady(sample.effective_weights)
        loss_at = partial(loss, steady(targets, 16), weights + 1e-9)
        return replace(self, network=self.network.trained(table, loss_at, steps))

    def _sharpened(self, sample: Sample, targets: Floats, loss: LossOf) -> Self:
        """Move each step among the inputs to the place that fits best."""
        judge, inputs = loss(targets, sample.effective_weights, self(sample.x)), list(self.inputs)
        for k, step in enumerate(self.inputs):
            values, codes = np.unique(sample.x[:, step.parent], return_inverse=True)
            if step.shape == "step" and len(values) > 2:
                table, losses = self._table(sample.x), []
                for side in (-1, 1):
                    table[k + 1] = side
                    losses.append(np.bincount(codes, judge(self.network(table))[0]))
                best = int((losses[0] - losses[1]).cumsum()[:-1].round(3).argmin())
                inputs[k] = replace(step, at=step_after(values, best))
        return replace(self, inputs=tuple(inputs))

    def _jumps(self, sample: Sample, targets: Floats, loss: LossOf) -> tuple[_IndexInput, ...]:
        """Find up to four places where a sharp step fits better than the network's smooth ramp."""
        x, outputs, found = sample.x, self(sample.x), []
        judge = loss(targets, sample.effective_weights, outputs)
        own = judge(outputs)[0]
        for parent in (each.parent for each in self.inputs if each.shape == "value"):
            values, codes, counts = np.unique(x[:, parent], False, True, True)
            if len(values) < 2 * _WINDOWS:
                continue
            ranks, options = counts.cumsum() / len(x), []
            for shift in (0, 0.5):
                window = (ranks * _WINDOWS + shift).astype(np.intp)
                ends = np.searchsorted(window, window), np.searchsorted(window, window, "right") - 1
                gains = []  # by value: of giving rows the output at each end of their window
                for end in ends:
                    moved = x.copy()
                    moved[:, parent] = values[end][codes]
                    gains.append(np.r_[0, np.bincount(codes, own - judge(self(moved))[0]).cumsum()])
                split = gains[0][1:] - gains[0][ends[0]] + gains[1][ends[1] + 1] - gains[1][1:]
                options.append(split[:-1].round(3))
            gain = np.max(options, axis=0)
            while gain.max() > _JUMP_GAIN:
                at = int(gain.argmax())
                found.append((gain[at], _IndexInput(parent, "step", step_after(values, at))))
                gain[np.abs(ranks[:-1] - ranks[at]) < 1.5 / _WINDOWS] = 0
        return tuple(step for _, step in sorted(found, key=lambda each: -each[0])[:4])


def _inputs(sample: Sample, targets: Floats, first: Sequence[int]) -> tuple[_IndexInput, ...]:
    """Choose up to twelve inputs: implicated and sensitive parents first, then by correlation."""
    offered = []
    for i, (parent, values) in enumerate(zip(sample.parents, sample.x.T, strict=True)):
        if parent.kind is Kind.BINARY:
            offered.append(_IndexInput(i, "step", 0.5))
        elif parent.unordered:
            offered += [_IndexInput(i, "label", level) for level in parent.values[:_MOST_LABELS]]
        else:
            low, middle, high = np.quantile(values, [0.1, 0.5, 0.9])
            offered.append(
                _IndexInput(i, "value", middle, max((high - low) / 2.56, parent.scale / 4))
            )

    def turn(each: _IndexInput) -> tuple[bool, bool, float]:
        values = each(sample.x)
        strength = abs((values - values.mean()) @ targets) / (values.std() or 1) / len(values)
        vital = each.parent in first[:4] or sample.parents[each.parent].sensitive
        return not vital, each.parent not in first, -round(strength, 6)

    chosen = sorted(offered, key=turn)[:_MOST_INPUTS]
    return tuple(each for each in offered if each in chosen)


@dataclass(frozen=True)
class Indexes:
    """The learned indexes that a family reads as further parents."""

    members: tuple[LearnedIndex, ...] = ()

    def plus(self, *others: LearnedIndex) -> "Indexes":
        return Indexes(self.members + others)

    def rows(self, x: Floats) -> Floats:
        """Append the indexes' values to rows of parents."""
        return np.column_stack([x, *(index(x) for index in self.members)])

    def extended(self, sample: Sample) -> Sample:
        """Return the sample with the indexes as further parents."""
        columns = (index.column(sample) for index in self.members)
        return replace(sample, parents=(*sample.parents, *columns), x=self.rows(sample.x))

    def replicates(self, count: int, rng: np.random.Generator) -> list["Indexes"]:
        drawn = [index.replicates(count, rng) for index in self.members]
        return [Indexes(tuple(each[i] for each in drawn)) for i in range(count)]

    def described(self, own: Description) -> Description:
        """Add the networks to a family's name, and their parameters to its AIC."""
        if not self.members:
            return own
        aic = own.aic + 2 * sum(index.n_parameters for index in self.members)
        return replace(own, family=f"{own.family}, with a neural network", aic=aic)
