"""Does a mechanism reproduce the training rows that it was fitted on?"""

from collections.abc import Hashable
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from causalfair._utils.arrays import Floats, spread_sample
from causalfair._utils.threads import one_thread
from causalfair.inputs.encoding.schema import decode
from causalfair.inputs.errors import InputError, listing
from causalfair.inputs.labels import group_codes, spoken
from causalfair.report import checks
from causalfair.report.figures import COLOURS

if TYPE_CHECKING:
    from causalfair.engines.structural import StructuralModel

_ROWS_PER_GROUP = 4000
_DRAWS = 20
_ROWS_PER_BIN = 150
_MAX_BINS = 8
_MAX_PANELS = 30


def plot_fits(engine: "StructuralModel", column: Hashable | None, ax: Any) -> Any:
    moving = engine._moving()
    if not moving or (column is not None and column not in moving):
        raise InputError(f"`column` must be one that moves: {listing(moving) or 'none does'}.")
    if column is not None or ax is not None:
        return _panel(engine, moving[0] if column is None else column, ax)
    shown = [node for node in moving if node != engine.graph.outcome] or moving
    if len(shown) > _MAX_PANELS:
        raise InputError(f"{len(shown)} columns move, and {_MAX_PANELS} fit. Name one `column`.")
    return [_panel(engine, *each) for each in zip(shown, checks.panels(len(shown)), strict=True)]


def _panel(engine: "StructuralModel", node: Hashable, ax: Any) -> Any:
    column = engine.schema_[node]
    unit = (
        "share of each level" if _by_share(engine, node) else "level" if column.levels else "value"
    )
    return checks.calibration(fit_points(engine, node), node, unit, ax)


def _by_share(engine: "StructuralModel", node: Hashable) -> bool:
    return engine.schema_[node].unordered or len(engine.schema_[node].levels) == 2


def fit_points(engine: "StructuralModel", node: Hashable) -> pd.DataFrame:
    """Statistics of real rows beside those of simulated rows with the same parents."""
    step, schema, rng = engine._step(node), engine.schema_, np.random.default_rng(engine.seed_)
    equation = step.mechanism.abduction(engine._sample(node, step.parents))
    sensitive = engine.graph.sensitive
    codes, labels = group_codes(
        decode(schema.select(sensitive), engine.training_[:, schema.positions(sensitive)])
    )
    points = []
    for group in np.argsort(-np.bincount(codes), kind="stable")[: len(COLOURS)]:
        rows = engine.training_[codes == group][:, schema.positions([node, *step.parents])]
        rows = rows[spread_sample(len(rows), _ROWS_PER_GROUP)]
        with one_thread():
            noises = (equation.fresh(len(rows), rng.random) for _ in range(2 * _DRAWS))
            drawn = np.array([equation.value(noise, rows[:, 1:]) for noise in noises])
        if _by_share(engine, node):
            found = _shares(rows[:, 0], drawn, schema[node].values)
        else:
            found = _binned(rows[:, 0], drawn)
        points += [(spoken(labels[group]), *point) for point in found]
    return pd.DataFrame(points, columns=["group", "statistic", "fitted", "observed"])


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
    for rows in _bins(drawn[:_DRAWS].mean(axis=0), _MAX_BINS):
        both = drawn[_DRAWS:, rows], real[rows]
        points.append(("mean", both[0].mean(), both[1].mean()))
        for level in (10, 90):
            fitted, observed = (float(np.percentile(values, level)) for values in both)
            points.append((f"{level}th percentile", fitted, observed))
    return points


def _bins(key: Floats, most: int) -> list[Any]:
    # Training rows are sorted by value, so ties must not keep their order.
    order = np.lexsort([np.random.default_rng(0).random(len(key)), key])
    return np.array_split(order, np.clip(len(key) // _ROWS_PER_BIN, 1, most))
