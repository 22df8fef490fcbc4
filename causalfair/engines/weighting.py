"""What each training row counts for: its weight, and less where rows belong together."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from causalfair._utils.arrays import Floats, Ints
from causalfair.inputs.columns import Schema
from causalfair.inputs.weights import check_groups_weigh, weights_of

_BITS = 32  # of a weight's own size, so that a change of units cannot tip a choice


def fit_weights(data: pd.DataFrame, sensitive: Sequence[Hashable], given: Any) -> Floats | None:
    """With a mean of 1; None where they are all the same."""
    if (weights := weights_of(data, given)) is None:
        return None
    check_groups_weigh(data, sensitive, weights)
    if np.ptp(weights) == 0:
        return None
    fractions, powers = np.frexp(weights / weights.max())
    weights = np.ldexp(np.round(fractions * 2**_BITS), powers)
    return np.asarray(weights / weights.mean())


def reweighted(schema: Schema, data: pd.DataFrame, weights: Floats) -> Schema:
    """Each column's counts, and so its mean and scale, by weight."""
    columns = []
    for column, values in zip(schema.columns, schema.encode(data, schema.names).T, strict=True):
        state = column.gap_state(values) if column.gaps else np.zeros(len(values), dtype=np.intp)
        there = state == 0
        counts = np.bincount(
            column.nearest_position(values[there]), weights[there], len(column.values)
        )
        gaps = tuple(np.bincount(state, weights)[1:].tolist())
        columns.append(
            replace(column, counts=counts * 1.0, gap_counts=gaps) if counts.any() else column
        )
    return Schema(columns)


def design_effect(values: Floats, groups: Floats, clusters: Ints) -> float:
    """Estimate how much clusters raise the variance of the groups' effect on a column.

    This is Moulton's factor. It is the cluster size for copies, and 1 if either the column or the
    groups, of which `groups` has a column for each attribute, vary freely within clusters.
    """
    sizes = np.bincount(clusters)
    pairs = float(sizes @ (sizes - 1))

    def likeness(column: Floats) -> float:
        centred = stats.rankdata(column) - (len(column) + 1) / 2
        products = (np.bincount(clusters, centred) ** 2).sum() - centred @ centred
        return float(np.clip(products / max(pairs * centred.var(), 1e-300), 0, 1))

    return 1 + pairs / len(clusters) * likeness(values) * max(map(likeness, groups.T))
