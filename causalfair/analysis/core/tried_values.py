"""The values of a continuous attribute at which everyone is tried."""

from dataclasses import replace

import numpy as np
import pandas as pd

from causalfair._utils.arrays import Floats, spread_sample
from causalfair.inputs.bands import as_typed, round_quantiles
from causalfair.inputs.encoding.columns import Column
from causalfair.inputs.models import Scorer

_ALONE = np.array([0.02, 0.15, 0.32, 0.5, 0.68, 0.85, 0.98])
_COMBINED = np.array([0.05, 0.5, 0.95])  # fewer, where other columns multiply them
_SCANNED = np.linspace(0.005, 0.995, 199)
_SCAN_ROWS = 50
_STANDS_OUT = 0.25  # of the range of the mean scores


def tried_values(column: Column, scorer: Scorer, rows: pd.DataFrame, alone: bool) -> list[float]:
    """Quantiles, and any value between them that the model singles out."""
    values = round_quantiles(column, _ALONE if alone else _COMBINED)
    if len(values) < len(_COMBINED):  # nearly everyone has the same
        rest = column.counts < column.counts.max()
        others = replace(column, values=column.values[rest], counts=column.counts[rest])
        values = np.union1d(values, round_quantiles(others, _COMBINED) if rest.any() else [])
    if scorer.recorded is None and column.name in (scorer.inputs or ()):
        values = np.union1d(values, _singled_out(column, scorer, rows, values))
    return [as_typed(value) for value in values]


def _singled_out(column: Column, scorer: Scorer, rows: pd.DataFrame, tried: Floats) -> Floats:
    """Where the attribute alone makes scores clearly higher, or lower, than at any of `tried`."""
    values = np.union1d(tried, round_quantiles(column, _SCANNED))
    people = spread_sample(len(rows), _SCAN_ROWS)
    table = rows[list(scorer.columns)].take(np.tile(people, len(values))).reset_index(drop=True)
    everyone = np.ones(len(table), dtype=bool)
    table[column.name] = column.overwrite(table[column.name], values.repeat(len(people)), everyone)
    means = scorer(table).reshape(len(values), -1).mean(axis=1)
    known, margin = (
        means[np.isin(values, tried)],
        _STANDS_OUT * np.ptp(means) + 1e-9 * abs(means).max(),
    )
    ends = [means.argmax()] * bool(means.max() > known.max() + margin)
    ends += [means.argmin()] * bool(means.min() < known.min() - margin)
    return values[ends]
