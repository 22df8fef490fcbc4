"""How many people's decisions change, once what fitting error adds is taken off."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from scipy import stats

from causalfair._utils.arrays import Bools, Floats, Ints
from causalfair.analysis.core.half_sampling import margin
from causalfair.analysis.core.question import Question
from causalfair.analysis.evidence.changes import Changes
from causalfair.analysis.evidence.significance import ALPHA, effective_rows, is_exact
from causalfair.inputs.labels import group_index

_UNSEEN_ROWS = 3  # so many may be expected where a sample shows none
_OFFSETS = np.linspace(0, 6, 601)  # a normal mean, in standard deviations
_OVERSHOOT = stats.norm.pdf(_OFFSETS) - _OFFSETS * stats.norm.sf(_OFFSETS)  # its mean below zero


@dataclass(frozen=True)
class Estimates:
    """Per person, with 95% intervals. The last two axes are as in `Changes`."""

    value: Floats
    low: Floats
    high: Floats
    errors: Floats  # by replicate

    @classmethod
    def unchecked(cls, value: Floats) -> Self:
        unknown = np.full(value.shape, np.nan)
        return cls(value, unknown, unknown, unknown[None])

    def side(self, index: int) -> "Estimates":
        return Estimates(
            self.value[index], self.low[index], self.high[index], self.errors[:, index]
        )


def changed_decisions(
    question: Question, changes: Changes, real: Bools, n_draws: int, possible: Floats
) -> Estimates:
    """Gains and losses, of at most `possible`. `real` marks the pairs with evidence."""
    noise = np.mean(_spread(changes.between) ** 2, axis=0) / 2
    value = _denoised(changes.fit, noise)
    again = _denoised(np.maximum(changes.fit + changes.shifts, 0), noise)
    errors = again - again.mean(axis=0)
    variance = again.var(axis=0, ddof=1)
    # Near zero a count cannot err downwards, so its replicates' spread understates its error.
    variance = np.where(real, variance, np.maximum(variance, np.mean(changes.net_error**2, axis=0)))
    reach = margin(np.sqrt(variance + changes.draw_variance / n_draws), len(errors) - 1)
    if not is_exact(question):
        reach = np.maximum(reach, _UNSEEN_ROWS / np.maximum(effective_rows(question), 1))
    beyond_noise = np.clip(changes.fit - changes.errors.mean(axis=0), 0, value)
    low, high = np.where(real, np.maximum(value - reach, 0), 0), np.minimum(value + reach, possible)
    return Estimates(np.where(real, value, beyond_noise), low, np.maximum(high, value), errors)


def mean_gains(changes: Changes, value: Floats) -> Estimates:
    """Errors of both signs cancel in a mean, so it needs no correction."""
    errors = changes.net_error
    reach = margin(np.sqrt(np.mean(errors**2, axis=0)), len(errors))
    return Estimates(value, value - reach, value + reach, errors)


def comparison_groups(question: Question, harm: Estimates, real: Bools) -> Ints:
    """The largest group that each can be sent to, unless another is clearly better for it.

    To take whichever seems best would pick out the fit's errors. -1 where there is none.
    """
    allowed, own = question.targets, np.arange(len(question.groups))
    usual = np.where(allowed, question.groups.prevalence, -1).argmax(axis=1)
    if real.any():
        lead = harm.value - harm.value[own, usual, None]
        error = (harm.errors - harm.errors[:, own, usual, None]).std(axis=0, ddof=1)
        others = np.maximum(allowed.sum(axis=1, keepdims=True) - 1, 1)
        clear = lead > stats.t.isf(ALPHA / 2 / others, len(harm.errors) - 1) * error
        # Harm that is shown against one group must not hide behind a comparison that shows none.
        shown = real & (harm.low > 0)
        better = allowed & shown & (clear | (~real[own, usual, None] & (lead > 0)))
        usual = np.where(better.any(axis=1), np.where(better, lead, -np.inf).argmax(axis=1), usual)
    return np.where(allowed.any(axis=1), usual, -1)


def expected_table(
    question: Question, sizes: Ints, compared: Ints, decisions: Estimates, gains: Estimates
) -> pd.DataFrame:
    groups, present = question.groups, np.flatnonzero(sizes)
    n, target = sizes[present], compared[present]
    labels = pd.Index([*groups.labels, None], dtype=object, tupleize_cols=False)[target]
    columns = {"n": n, "comparison_group": labels.to_numpy()}
    sign = 1 if question.settings.favorable == "high" else -1
    for name, found, unit in (
        ("harmed", decisions.side(0), n),
        ("favored", decisions.side(1), n),
        ("mean_effect", gains, sign),
    ):
        tables = np.array([found.value, found.low, found.high])[:, present, target] * unit + 0.0
        tables[:, target == present] = np.where(np.isnan(tables[0, target == present]), np.nan, 0)
        value, *ends = np.where(target >= 0, tables, np.nan)
        columns[name], (columns[f"{name}_low"], columns[f"{name}_high"]) = (
            value,
            np.sort(ends, axis=0),
        )
    return pd.DataFrame(columns, group_index([groups.labels[g] for g in present], groups.columns))


def _spread(changes: Floats) -> Floats:
    """The deviation of the normal law whose positive and negative parts have these means."""
    gains, losses = np.moveaxis(changes, -3, 0)
    total, size = gains + losses, _OFFSETS + 2 * _OVERSHOOT
    balance = np.abs(gains - losses) / np.maximum(total, 1e-300)
    return np.asarray(total / np.interp(balance, _OFFSETS / size, size))


def _denoised(changes: Floats, noise: Floats) -> Floats:
    """Error that differs between people adds as many gains as losses, and leaves their balance.

    So changes are taken for the two parts of a normal law, and the error's variance is taken off.
    """
    gains, losses = np.moveaxis(changes, -3, 0)
    spread = np.sqrt(np.maximum(_spread(changes) ** 2 - noise, 0))
    offset = np.abs(gains - losses) / np.maximum(spread, 1e-300)
    both = np.minimum(
        spread * np.interp(offset, _OFFSETS, _OVERSHOOT, right=0), np.minimum(gains, losses)
    )
    return np.asarray(changes - np.expand_dims(np.minimum(gains, losses) - both, -3))
