"""Group figures and their intervals, laid out as frames."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd

from causalfair.inputs.labels import flat_index
from causalfair.metrics.group.distribution_distances import Contrasts
from causalfair.metrics.group.inputs import Scored
from causalfair.metrics.group.rates import GroupRates
from causalfair.metrics.group.strata import Strata
from causalfair.metrics.intervals import Estimate, difference_interval, ratio, ratio_interval

_ENDS = ("", "_low", "_high")


def by_group_table(groups: list[GroupRates], data: Scored, z: float) -> pd.DataFrame:
    rows = []
    for group, n in zip(groups, np.bincount(data.codes, data.counts).astype(int), strict=True):
        row = {"n": n} | {name: figure.value for name, figure in group.figures.items()}
        for name, figure in group.figures.items():
            row[f"{name}_low"], row[f"{name}_high"] = figure.interval(z)
        rows.append(row)
    return pd.DataFrame(rows, index=data.index)


def disparity_table(
    groups: list[GroupRates], strata: Strata | None, labels: list[Hashable], base: int, z: float
) -> pd.DataFrame:
    others, rows = [i for i in range(len(labels)) if i != base], {}
    for metric, b in groups[base].figures.items():
        if metric != "calibration_error":  # biased upwards by an amount that depends on n
            rows[metric] = [_compared(groups[i].figures[metric], b, z) for i in others]
    if strata is not None:
        pooled = (strata.pooled(i, base) for i in others)
        rows["conditional_selection_rate"] = [
            (each.value, *each.interval(z), np.nan, np.nan, np.nan) for each in pooled
        ]
    return _by_metric(rows, [labels[i] for i in others], ["difference", "ratio"])


def _compared(a: Estimate, b: Estimate, z: float) -> tuple[float, ...]:
    return a.value - b.value, *difference_interval(a, b, z), ratio(a, b), *ratio_interval(a, b, z)


def distance_table(
    contrasts: Contrasts, labels: list[Hashable], base: int, z: float
) -> pd.DataFrame:
    pairs = {a + b - base: figures for (a, b), figures in contrasts.items() if base in (a, b)}
    rows = {
        metric: [(pair[metric].value, *pair[metric].interval(z)) for pair in pairs.values()]
        for metric in contrasts[0, 1]
    }
    return _by_metric(rows, [labels[i] for i in pairs], ["distance"])


def _by_metric(rows: dict[str, Any], groups: list[Hashable], names: list[str]) -> pd.DataFrame:
    return pd.DataFrame(
        [row for each in rows.values() for row in each],
        pd.MultiIndex.from_product([list(rows), flat_index(groups)], names=["metric", "group"]),
        [name + end for name in names for end in _ENDS],
    ).sort_index()
