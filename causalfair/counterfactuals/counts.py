"""How many people's decisions change, less what fitting error adds, and with which comparison."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy import special, stats

from causalfair._utils.arrays import Bools, Floats, Ints
from causalfair.counterfactuals.question import Question
from causalfair.counterfactuals.variants import Changes, margin
from causalfair.counterfactuals.verdict import ALPHA, Gap

_UNSEEN_ROWS = 3  # so many may be expected where a sample shows none
_OFFSETS = np.linspace(0, 6, 601)  # a normal mean, in standard deviations
_OVERSHOOT = stats.norm.pdf(_OFFSETS) - _OFFSETS * stats.norm.sf(_OFFSETS)  # its mean below zero


@dataclass(frozen=True)
class Estimates:
    """Figures per person with 95% intervals. The last two axes are group and destination."""

    value: Floats
    low: Floats
    high: Floats
    errors: Floats  # by variant

    @classmethod
    def unchecked(cls, value: Floats) -> Self:
        """Wrap figures whose error was not measured."""
        unknown = np.full(value.shape, np.nan)
        return cls(value, unknown, unknown, unknown[None])

    def side(self, index: int) -> "Estimates":
        """Pick the gains, at 0, or the losses, at 1."""
        return Estimates(
            self.value[index], self.low[index], self.high[index], self.errors[:, index]
        )


class Calibration(NamedTuple):
    """By pair: what the variants' spread is multiplied by, and the freedom of the result."""

    factor: Floats
    freedom: Floats

    @classmethod
    def of(cls, changes: Changes, gap: Gap | None, *, clustered: bool) -> Self:
        """Take the error of the gap, which rests on no equation and no seed, for the variants'.

        The gap leans on the people who have counterparts, so the variants' error stands if it is
        larger and imbalance can explain that. Equations can also be more precise than the gap, as
        where the model leans on confounders. So the factor stops at three, unless rows are
        clustered, which the gap allows for more surely.
        """
        count = len(changes.errors)
        if gap is None:
            return cls(np.ones(changes.net.shape), np.full(changes.net.shape, count - 1.0))
        ratio = gap.error / np.where(changes.net_error * gap.error > 0, changes.net_error, np.nan)
        most = np.inf if clustered else 3
        factor = np.minimum(np.clip(1, ratio, ratio * gap.imbalance), most)
        freedom = np.where(np.isnan(factor) | (factor == 1), count - 1, np.maximum(gap.freedom, 4))
        return cls(np.nan_to_num(factor, nan=1), freedom)

    def reach(self, error: Floats, other_variance: Floats | float = 0.0) -> Floats:
        """Give half of a 95% interval, from the variants' standard error."""
        return margin(np.sqrt((self.factor * error) ** 2 + other_variance), self.freedom)


def changed_decisions(
    question: Question, changes: Changes, calibration: Calibration, real: Bools, n_draws: int
) -> Estimates:
    """Estimate gains and losses of decisions. `real` marks the pairs with evidence.

    For the others, all the flips that fitting error makes are taken off.
    """
    noise = np.mean(_spread(changes.between) ** 2, axis=0) / 2
    value = denoised(changes.fit, noise)
    errors = denoised(np.maximum(changes.fit + changes.shifts, 0), noise)
    errors -= errors.mean(axis=0)
    # The net change's error is known best. So take each side's share of it from the normal law,
    # and only what is left from the variants.
    offset = (value[0] - value[1]) / np.maximum(_spread(value), 1e-300)
    share = np.array([special.ndtr(offset), -special.ndtr(-offset)])
    net_shifts = changes.shifts[:, :1] - changes.shifts[:, 1:]
    rest = (errors - share * net_shifts).std(axis=0, ddof=1)
    error = np.hypot(share * changes.net_error, rest)
    # Near zero a count cannot err downwards, so its variants' spread understates its error.
    error = np.where(real, error, np.maximum(error, changes.net_error))
    reach = calibration.reach(error, changes.draw_variance / n_draws)
    sizes = question.groups.training_sizes, question.destinations.training_sizes
    effective_rows = np.outer(*sizes) / np.maximum(np.add.outer(*sizes), 1)
    reach = np.maximum(reach, _UNSEEN_ROWS / np.maximum(effective_rows, 1))
    beyond_noise = np.clip(changes.fit - changes.errors.mean(axis=0), 0, value)
    low = np.where(real, np.maximum(value - reach, 0), 0)
    return Estimates(np.where(real, value, beyond_noise), low, value + reach, errors)


def mean_gains(changes: Changes, calibration: Calibration, value: Floats) -> Estimates:
    """Give each pair's mean effect a 95% interval. Errors cancel in a mean, so it stands."""
    reach = calibration.reach(changes.net_error)
    errors = changes.errors[:, 0] - changes.errors[:, 1]
    return Estimates(value, value - reach, value + reach, errors)


def choose_comparisons(
    question: Question, advantages: list[Floats], harm: Estimates, shown: Bools
) -> Ints:
    """Choose each group's one destination; -1 where it has none.

    It is the largest of those where the group would be better off by all the `advantages`, or
    failing that by any, or else the largest of all. To take whichever seems best would pick out
    the fit's errors. So another takes its place only if harm against that one is `shown`, and is
    either clearly greater or the only harm that is shown.
    """
    allowed, own = question.adequate, np.arange(len(question.groups))
    better = np.sum([each > 1e-12 for each in advantages], axis=0)
    prevalence = stats.rankdata(question.destinations.prevalence, "min")
    usual = np.where(allowed, better * (len(prevalence) + 1) + prevalence, -1).argmax(axis=1)
    if shown.any():
        lead = harm.value - harm.value[own, usual, None]
        error = (harm.errors - harm.errors[:, own, usual, None]).std(axis=0, ddof=1)
        others = np.maximum(allowed.sum(axis=1, keepdims=True) - 1, 1)
        clear = lead > stats.t.isf(ALPHA / 2 / others, len(harm.errors) - 1) * error
        rivals = shown & (better >= better[own, usual, None])
        rivals &= (clear & (lead > 0)) | ~shown[own, usual, None]
        best = np.where(rivals, lead, -np.inf).argmax(axis=1)
        usual = np.where(rivals.any(axis=1), best, usual)
    return np.where(allowed.any(axis=1) | shown.any(axis=1), usual, -1)


def _spread(changes: Floats) -> Floats:
    """Find the deviation of the normal law whose positive and negative parts have these means."""
    gains, losses = np.moveaxis(changes, -3, 0)
    total, size = gains + losses, _OFFSETS + 2 * _OVERSHOOT
    balance = np.abs(gains - losses) / np.maximum(total, 1e-300)
    return np.asarray(total / np.interp(balance, _OFFSETS / size, size))


def denoised(changes: Floats, noise: Floats) -> Floats:
    """Take off the gains and losses that fitting error of a given variance adds.

    Error that differs between people adds as many of each, and leaves their balance. So changes
    are taken for the two parts of a normal law, whose variance is then reduced.
    """
    gains, losses = np.moveaxis(changes, -3, 0)
    spread = np.sqrt(np.maximum(_spread(changes) ** 2 - noise, 0))
    offset = np.abs(gains - losses) / np.maximum(spread, 1e-300)
    both = np.minimum(
        spread * np.interp(offset, _OFFSETS, _OVERSHOOT, right=0), np.minimum(gains, losses)
    )
    return np.asarray(changes - np.expand_dims(np.minimum(gains, losses) - both, -3))
