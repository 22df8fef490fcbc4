"""Choosing each next set of nudges from what the last ones did, so that a few fits reach parity."""

from collections.abc import Hashable
from typing import NamedTuple

import numpy as np

from causalfair._utils.arrays import Floats
from causalfair.analysis.tradeoff.performance import Outputs
from causalfair.mitigation.alternatives.judging import Candidate, Judge
from causalfair.mitigation.alternatives.training import Trainer

_FIRST_SLOPE = 0.4  # the change in a rate for each unit of nudge, as is usual
_AIMS = (0.4, -0.1)  # shares of the first gap; the last is past parity, so as to enclose it
_CLOSE_ENOUGH = 0.05
_NARROW_ENOUGH = 0.6
_MOST_GROWTH = 1.0


class _Point(NamedTuple):
    """Both by label and group."""

    nudges: Floats
    lags: Floats


class Steering:
    """Each group is nudged in proportion to how far it lags behind the mean.

    The step is a secant's until parity is passed, and is then halved.
    """

    def __init__(self, judge: Judge, trainer: Trainer, start: Candidate) -> None:
        self._judge, self._trainer, parity = judge, trainer, judge.parity
        self._groups = np.unique(judge.compared[judge.rows][judge.compared[judge.rows] >= 0])
        counted = parity.cells >= 0
        sizes = np.bincount(parity.cells[counted], judge.weights[counted], parity.pairs.max() + 1)
        self._shares = sizes.reshape(-1, len(self._groups)) / sizes.sum()  # by label and group
        self._rows = np.maximum(self._shares * counted.sum(), 1)
        self._unit = float(judge.trial.y.std()) if judge.trial.positive is None else 1.0
        self._first = self._lags(start)
        self._short = _Point(np.zeros_like(self._first), self._first)
        self._past: _Point | None = None
        self._trying, self._slope, self._count = self._short.nudges, _FIRST_SLOPE, 0

    @property
    def done(self) -> bool:
        whole = np.ptp(self._first, axis=1).max()
        if self._past is None:
            return bool(np.ptp(self._short.lags, axis=1).max() <= _CLOSE_ENOUGH * whole)
        return bool(
            np.ptp(self._short.lags - self._past.lags, axis=1).max() <= _NARROW_ENOUGH * whole
        )

    def propose(self) -> dict[tuple[Hashable, bool], float]:
        nudges, lags = self._short
        if self._past is None:
            size, first, so_far = (np.sqrt(self._dot(v, v)) for v in (lags, self._first, nudges))
            aim = min(_AIMS[min(self._count, len(_AIMS) - 1)] * first, 0.5 * size)
            length = min((size - aim) / self._slope, _MOST_GROWTH * so_far or np.inf)
            self._trying = nudges + lags * length / size
        else:
            self._trying = (nudges + self._past.nudges) / 2
        self._count += 1
        deserving = self._judge.trial.favorable == "high"
        labels = {"equal_opportunity": [(deserving,)], "equalized_odds": [(True,), (False,)]}
        return {
            (self._judge.trial.labels[group], label): float(self._trying[row, i])
            for row, both in enumerate(labels.get(self._judge.goal, [(True, False)]))
            for label in both
            for i, group in enumerate(self._groups)
        }

    def observe(self, candidate: Candidate) -> None:
        found, step = _Point(self._trying, self._lags(candidate)), self._trying - self._short.nudges
        if all(self._dot(found.lags, each) <= 0 for each in (self._first, step)):
            self._past = found
        else:
            slope = self._dot(self._short.lags - found.lags, step) / self._dot(step, step)
            self._short, self._slope = found, max(slope, 1e-6)

    def _dot(self, a: Floats, b: Floats) -> float:
        return float((self._shares * a * b).sum())

    def _lags(self, candidate: Candidate) -> Floats:
        """How far each group's rate of positive decisions is below the mean, less noise."""
        judge, trial = self._judge, self._judge.trial
        values = self._positive(judge.outputs(candidate))
        if judge.is_causal:
            rows = self._trainer.elsewhere(judge.rows)
            there = Outputs.of(candidate.model, rows, trial.positive, trial.threshold)
            values = (values - self._positive(there)) / 2
        lags = self._centred(-judge.parity.means(values).reshape(self._shares.shape))
        if len(self._groups) > 2:
            lags *= lags**2 / np.maximum(lags**2 + values.var() / self._rows, 1e-300)
        return self._centred(lags)

    def _positive(self, outputs: Outputs) -> Floats:
        if self._judge.on_scores:
            return outputs.scores / self._unit
        return np.asarray(outputs.decisions, dtype=float)

    def _centred(self, table: Floats) -> Floats:
        return np.asarray(table - np.average(table, 1, self._shares, keepdims=True))
