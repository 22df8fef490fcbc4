"""Does a mechanism reproduce the training rows that it was fitted on?"""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from causalfair._utils.arrays import Floats, Ints, spread_sample
from causalfair._utils.threads import one_thread
from causalfair._utils.weights import effective_size, some
from causalfair.engines.simulation.steps import DummiesStep, MechanismStep
from causalfair.graph import CausalGraph
from causalfair.inputs.bands import Bands
from causalfair.inputs.columns import Column, Schema, decode, gaps_as_nan
from causalfair.inputs.errors import InputError, listing
from causalfair.inputs.labels import group_codes, spoken
from causalfair.mechanisms.cases import Sample
from causalfair.report import checks
from causalfair.report.figures import COLOURS

_ROWS_PER_GROUP = 4000
_DRAWS = 20
_ROWS_PER_BIN = 150
_MAX_BINS = 8
_MAX_PANELS = 30


@dataclass(frozen=True)
class FitCheck:
    graph: CausalGraph
    schema: Schema
    training: Floats
    seed: int
    weights: Floats | None = None

    def plot(
        self,
        moving: list[Hashable],
        step: Callable[[Hashable], MechanismStep],
        column: Hashable | None,
        ax: Any,
    ) -> Any:
        if not moving or (column is not None and column not in moving):
            raise InputError(f"`column` must be one that moves: {listing(moving) or 'none does'}.")
        if column is not None or ax is not None:
            return self._panel(step(moving[0] if column is None else column), ax)
        shown = [node for node in moving if node != self.graph.outcome] or moving
        if len(shown) > _MAX_PANELS:
            raise InputError(
                f"{len(shown)} columns move, and {_MAX_PANELS} fit. Name one `column`."
            )
        panels = zip(map(step, shown), checks.panels(len(shown)), strict=True)
        return [self._panel(*each) for each in panels]

    def points(self, step: MechanismStep) -> pd.DataFrame:
        """Statistics of real rows beside those of simulated rows with the same parents."""
        schema, sensitive, rng = self.schema, self.graph.sensitive, np.random.default_rng(self.seed)
        y, x = (self.training[:, schema.positions(n)] for n in (step.columns, step.parents))
        own = np.column_stack([step.column.level_of(y) if isinstance(step, DummiesStep) else y, x])
        sample = Sample.sorted(
            step.column, schema.select(step.parents), own[:, 0], own[:, 1:], self.weights
        )
        equation = step.mechanism.abduction(sample)
        groups = decode(schema.select(sensitive), self.training[:, schema.positions(sensitive)])
        for name in self.graph.continuous:
            groups[name] = Bands.read(schema[name]).of(groups[name])
        codes, labels = group_codes(groups)
        points = []
        for group in np.argsort(-np.bincount(codes), kind="stable")[: len(COLOURS)]:
            rows = own[codes == group]
            rows = rows[_drawn(len(rows), some(self.weights, codes == group))]
            with one_thread():
                noises = (equation.fresh(len(rows), rng.random) for _ in range(2 * _DRAWS))
                drawn = np.array([equation.value(noise, rows[:, 1:]) for noise in noises])
            if _by_share(step.column):
                found = _shares(rows[:, 0], drawn, step.column.values)
            else:
                found = _binned(*(gaps_as_nan(step.column, each) for each in (rows[:, 0], drawn)))
            points += [(spoken(labels[group]), *point) for point in found]
        return pd.DataFrame(points, columns=["group", "statistic", "fitted", "observed"])

    def _panel(self, step: MechanismStep, ax: Any) -> Any:
        column = step.column
        unit = "share of each level" if _by_share(column) else "level" if column.levels else "value"
        return checks.calibration(self.points(step), column.name, unit, ax)


def _drawn(n_rows: int, weights: Floats | None) -> Ints:
    """Evenly over the rows, or over their weight."""
    if weights is None:
        return spread_sample(n_rows, _ROWS_PER_GROUP)
    count = min(int(np.ceil(effective_size(weights))), _ROWS_PER_GROUP)
    marks = (np.arange(count) + 0.5) / count * weights.sum()
    return np.asarray(np.searchsorted(weights.cumsum(), marks))


def _by_share(column: Column) -> bool:
    return column.unordered or len(column.levels) == 2


def _shares(real: Floats, drawn: Floats, levels: Floats) -> list[tuple[str, float, float]]:
    points = []
    for level in levels[:_MAX_BINS]:  # the commonest
        hits, simulated = real == level, drawn == level
        for rows in _bins(simulated[:_DRAWS].mean(axis=0), 3):
            points.append(("share", simulated[_DRAWS:, rows].mean(), hits[rows].mean()))
    return points


def _binned(real: Floats, drawn: Floats) -> list[tuple[str, float, float]]:
    points = []
    # Other draws choose the bins, or chance alone would stretch the fitted values.
    key = np.ma.masked_invalid(drawn[:_DRAWS]).mean(axis=0).filled(0)
    for rows in _bins(key, _MAX_BINS):
        both = [each[~np.isnan(each)] for each in (drawn[_DRAWS:, rows], real[rows])]
        if not all(map(len, both)):  # nothing but gaps
            continue
        points.append(("mean", both[0].mean(), both[1].mean()))
        for level in (10, 90):
            fitted, observed = (float(np.percentile(values, level)) for values in both)
            points.append((f"{level}th percentile", fitted, observed))
    return points


def _bins(key: Floats, most: int) -> list[Any]:
    # Training rows are sorted by value, so ties must not keep their order.
    order = np.lexsort([np.random.default_rng(0).random(len(key)), key])
    return np.array_split(order, np.clip(len(key) // _ROWS_PER_BIN, 1, most))
