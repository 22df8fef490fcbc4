"""A function of several parents that a network learns, and a family then reads as one more."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np
from scipy import special

from causalfair._utils.arrays import Floats, on_distinct, steady
from causalfair._utils.weights import variance
from causalfair.inputs.encoding.columns import Column, Kind
from causalfair.mechanisms.core.cases import Sample
from causalfair.mechanisms.core.replicates import balanced_normals
from causalfair.mechanisms.flexible.network import Loss, Network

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


def centre_loss(targets: Floats, weights: Floats, outputs: Floats) -> Loss:
    """Student's t."""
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
    """Logistic, for targets from 0 to 1."""
    fitted = special.expit(outputs)
    excess = (weights @ (targets - fitted) ** 2 + 1) / (weights @ (fitted * (1 - fitted)) + 1)
    weights = weights / min(excess, 1)

    def loss(outputs: Floats) -> tuple[Floats, Floats, Floats]:
        p = special.expit(outputs)
        each = np.logaddexp(0, outputs) - targets * outputs
        return weights * each, weights * (targets - p), weights * (p * (1 - p) + 1e-9)

    return loss


def spread_loss(targets: Floats, weights: Floats, outputs: Floats) -> Loss:
    """Gamma, for the sizes of residuals."""
    weights = weights / np.clip(variance(targets * np.exp(-outputs), weights), 0.1, 3)

    def loss(outputs: Floats) -> tuple[Floats, Floats, Floats]:
        ratios = targets * np.exp(np.minimum(-outputs, 50))
        return weights * (ratios + outputs), weights * (ratios - 1), weights

    return loss


@dataclass(frozen=True)
class _Input:
    """A parent's value with its tails drawn in; or whether it equals, or exceeds, `at`."""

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
class Index:
    role: str
    inputs: tuple[_Input, ...]
    network: Network
    error_root: Floats | None = None
    n_parameters: float = 0.0

    @classmethod
    def learned(
        cls, role: str, sample: Sample, targets: Floats, loss: LossOf, first: Sequence[int]
    ) -> Self:
        """`first` are the parents that are known to matter beyond a line.

        No other sensitive parent reaches the hidden units, whose overfit would pass for its effect.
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
        """Trained further on these rows, and with the law of its error."""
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
        read = sorted({each.parent for each in self.inputs})
        name = f"{self.role}({', '.join(str(sample.parents[i].name) for i in read)})"
        values, counts = np.unique(self(sample.x), return_counts=True)
        return Column(name, Kind.CONTINUOUS, values, counts.astype(float))

    def _table(self, x: Floats) -> Floats:
        return np.array([np.ones(len(x)), *(each(x) for each in self.inputs)])

    def _trained(self, sample: Sample, targets: Floats, loss: LossOf, steps: int) -> Self:
        # Training would magnify the last bits, which a change of units alters.
        table, weights = steady(self._table(sample.x), 14), steady(sample.effective_weights)
        loss_at = partial(loss, steady(targets, 16), weights + 1e-9)
        return replace(self, network=self.network.trained(table, loss_at, steps))

    def _sharpened(self, sample: Sample, targets: Floats, loss: LossOf) -> Self:
        """With each step at the place that fits best."""
        judge, inputs = loss(targets, sample.effective_weights, self(sample.x)), list(self.inputs)
        for k, step in enumerate(self.inputs):
            values, codes = np.unique(sample.x[:, step.parent], return_inverse=True)
            if step.shape == "step" and len(values) > 2:
                table, losses = self._table(sample.x), []
                for side in (-1, 1):
                    table[k + 1] = side
                    losses.append(np.bincount(codes, judge(self.network(table))[0]))
                best = int((losses[0] - losses[1]).cumsum()[:-1].round(3).argmin())
                inputs[k] = replace(step, at=_between(values, best))
        return replace(self, inputs=tuple(inputs))

    def _jumps(self, sample: Sample, targets: Floats, loss: LossOf) -> tuple[_Input, ...]:
        """Where a sharp step fits better than the ramp that smooth units make of it."""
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
                found.append((gain[at], _Input(parent, "step", _between(values, at))))
                gain[np.abs(ranks[:-1] - ranks[at]) < 1.5 / _WINDOWS] = 0
        return tuple(step for _, step in sorted(found, key=lambda each: -each[0])[:4])


def _between(values: Floats, at: int) -> float:
    """Slightly off centre, so that no value on the column's grid lies on a step."""
    return float(values[at] + 0.499 * (values[at + 1] - values[at]))


def _inputs(sample: Sample, targets: Floats, first: Sequence[int]) -> tuple[_Input, ...]:
    offered = []
    for i, (parent, values) in enumerate(zip(sample.parents, sample.x.T, strict=True)):
        if parent.kind is Kind.BINARY:
            offered.append(_Input(i, "step", 0.5))
        elif parent.unordered:
            offered += [_Input(i, "label", level) for level in parent.values[:_MOST_LABELS]]
        else:
            low, middle, high = np.quantile(values, [0.1, 0.5, 0.9])
            offered.append(_Input(i, "value", middle, max((high - low) / 2.56, parent.scale / 4)))

    def turn(each: _Input) -> tuple[bool, bool, float]:
        values = each(sample.x)
        strength = abs((values - values.mean()) @ targets) / (values.std() or 1) / len(values)
        vital = each.parent in first[:4] or sample.parents[each.parent].sensitive
        return not vital, each.parent not in first, -round(strength, 6)

    chosen = sorted(offered, key=turn)[:_MOST_INPUTS]
    return tuple(each for each in offered if each in chosen)
