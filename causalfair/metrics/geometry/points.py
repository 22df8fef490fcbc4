"""Scored rows as points, checked once for the measures that compare people."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from causalfair._utils.arrays import Floats, Ints, distinct_rows, slices
from causalfair.inputs.encoding.one_hot import is_quantity
from causalfair.inputs.errors import InputError
from causalfair.inputs.groups import read_groups
from causalfair.inputs.labels import flat_index
from causalfair.inputs.tables import align, check_unique_index, only_column
from causalfair.metrics.geometry.distance import Distance, Sums
from causalfair.metrics.geometry.pairwise import MAX_POINTS


@dataclass(frozen=True, eq=False)
class Cloud:
    """Rows with equal features share a point."""

    points: Floats
    point: Ints  # for each row, its position in `points`
    norm: Any
    sums: Sums | None = None  # the points again, in a form that is quicker to compare

    @classmethod
    def of(cls, features: pd.DataFrame, distance: Distance) -> Self:
        encoding = distance.encoding
        codes = distance.codes(features)
        first, point = distinct_rows(codes)
        codes, width = codes[first], distance.place(encoding.expand(codes[:1])).shape[1]
        points = np.empty((len(codes), width))
        for part in slices(len(codes), len(encoding.rounding)):
            points[part] = distance.place(encoding.expand(codes[part]))
        return cls(points, point, distance.norm, distance.sums(codes))

    def at(self, rows: Ints) -> Floats:
        return self.points[self.point[rows]]

    def among(self, rows: Ints) -> tuple[Floats, Ints]:
        """The points of some rows, and each point's position among those, or -1."""
        used = np.bincount(self.point[rows], minlength=len(self.points)) > 0
        points = self.points if used.all() else self.points[used]
        return points, np.where(used, used.cumsum() - 1, -1)

    def check_size(self, remedy: str) -> None:
        if len(self.points) > MAX_POINTS:
            raise InputError(
                f"There are {len(self.points):,} distinct rows; the limit for comparing all "
                f"pairs is {MAX_POINTS:,}. {remedy}"
            )


@dataclass(frozen=True, eq=False)
class ScoredRows:
    features: pd.DataFrame
    scores: Floats
    groups: Ints | None = None
    labels: pd.Index | None = None  # each row's group

    @classmethod
    def read(cls, scores: Any, features: Any, sensitive_features: Any) -> Self:
        given = align(
            {"scores": scores, "features": features}, {"sensitive_features": sensitive_features}
        )
        table, series = given["features"].copy(), only_column(given["scores"], "scores")
        if not is_quantity(series):
            raise InputError(
                f"`scores` must be numbers, not {series.dtype}. Write `scores == label`."
            )
        check_unique_index(table.index)
        values = series.to_numpy(dtype=float, copy=True)
        if sensitive_features is None:
            return cls(table, values)
        codes, labels = read_groups(given["sensitive_features"], "`sensitive_features`")
        return cls(table, values, codes, flat_index(labels)[codes])


def beside(figures: pd.DataFrame, features: pd.DataFrame) -> pd.DataFrame:
    """Both tables, row by row. A feature that is named like a figure gets a suffix."""
    names = flat_index(f"{name}_feature" if name in figures else name for name in features)
    parts = [figures, features.set_axis(names, axis=1)]
    joined = pd.concat([part.reset_index(drop=True) for part in parts], axis=1)
    return joined.set_axis(figures.index)
