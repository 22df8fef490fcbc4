"""Weights on their way into a fit."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from causalfair._utils.arrays import Floats
from causalfair.inputs.encoding.schema import Schema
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
