"""The two sides of a gap in a continuous attribute."""

from collections.abc import Hashable
from functools import partial
from itertools import product
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from causalfair._utils.arrays import Floats
from causalfair.engines.base import CounterfactualEngine
from causalfair.engines.intervention import by_column
from causalfair.inputs.bands import Bands
from causalfair.inputs.columns import Column
from causalfair.inputs.errors import InputError, listing
from causalfair.inputs.labels import group_label

_SHARE = 0.1  # of the rows, that stand for one value
_FEWEST_ROWS = 50


class Sides(NamedTuple):
    """The labels of the two groups, and the `to` and `bands` that lead from one to the other."""

    reference: Any
    group: Any
    to: Any
    bands: dict[Hashable, list[float]] | None


def read_sides(
    engine: CounterfactualEngine, data: pd.DataFrame, reference: Any, group: Any
) -> Sides:
    graph = engine.graph
    if not graph.continuous:
        return Sides(reference, group, group, None)
    first, second = (by_column(side, graph, engine.schema_) for side in (reference, group))
    if list(first) != list(second):
        raise InputError(f"`reference` names {listing(first)}, but `group` {listing(second)}.")
    to, cuts = dict(second), {}
    for name in (name for name in second if name in graph.continuous):
        column = engine.schema_[name]
        values = np.sort(
            engine.schema_.encode(data, [name])[:, engine.schema_.positions([name])[0]]
        )
        ranges = _ranges(column, values, first[name], second[name])
        members = [values[(values >= low) & (values < high)] for low, high in ranges]
        if not all(map(len, members)):
            empty = second[name] if len(members[0]) else first[name]
            raise InputError(
                f"Nobody's {name!r} is at or near {empty!r}. It runs from {values[0]:g} to "
                f"{values[-1]:g}."
            )
        cuts[name], to[name] = np.unique(ranges).tolist(), _same_rank(*members)
        bands = Bands.read(column, cuts[name])
        first[name], second[name] = bands.of(pd.Series([own[0] for own in members]))
    reference, group = (group_label(list(side.values())) for side in (first, second))
    return Sides(reference, group, to, cuts or None)


def _ranges(column: Column, values: Floats, *sides: Any) -> list[tuple[float, float]]:
    """Each from its start up to, and without, its end."""
    asked = [_ends(column.name, side) for side in sides]
    apart = max(asked[0][0], asked[1][0]) - min(asked[0][1], asked[1][1])
    if apart <= 0 and asked[0] != asked[1]:
        raise InputError(f"`reference` and `group` overlap in {column.name!r}: {listing(sides)}.")
    ends = np.r_[column.values, np.ravel(asked)]
    whole = not np.any(ends[np.isfinite(ends)] % 1)
    ranges = []
    for low, high in asked:
        reach = _reach(values, low, apart or np.inf, whole) if low == high else 0.0
        end = round(high + reach + whole, 12)
        # A range that the user gave holds its upper end.
        ranges.append((round(low - reach, 12), np.nextafter(end, np.inf) if end == high else end))
    return ranges


def _ends(name: Hashable, side: Any) -> tuple[float, float]:
    ends = side if isinstance(side, tuple | list) else (side, side)
    if len(ends) != 2 or not all(isinstance(end, Real) for end in ends) or not ends[0] <= ends[1]:
        raise InputError(
            f"{name!r} is continuous, so `reference` and `group` each take a number, or a range "
            f"such as `(25, 39)`; got {side!r}."
        )
    return float(ends[0]), float(ends[1])


def _reach(values: Floats, centre: float, apart: float, whole: bool) -> float:
    """The least round distance that holds enough people, and stays clear of the other side."""
    enough = max(_FEWEST_ROWS, _SHARE * len(values))
    top = int(np.ceil(np.log10(np.ptp(values) or 1)))
    reaches = [d * 10.0**power for power, d in product(range(top - 4, top), (1, 2, 3, 5))]
    reaches = [0.0, *(r for r in reaches if r < apart / 2 and (r >= 1 or not whole))]
    return next((r for r in reaches if (abs(values - centre) <= r).sum() >= enough), reaches[-1])


def _same_rank(start: Floats, end: Floats) -> Any:
    """Each of `start` goes to the mean of `end` over its own ranks, so that the means agree."""
    distinct, counts = np.unique(start, return_counts=True)
    ranks = np.r_[0, counts.cumsum()] / len(start)
    sums = np.interp(ranks, np.linspace(0, 1, len(end) + 1), np.r_[0, end.cumsum()] / len(end))
    means = (np.diff(sums) / np.diff(ranks)).clip(end[0], end[-1])
    return partial(np.interp, xp=distinct, fp=means)
