"""A set of dummy columns, as the one category that they spell."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from causalfair._utils.arrays import Floats
from causalfair.inputs.encoding.columns import Column, Kind
from causalfair.inputs.errors import InputError, listing

_NONE = "none of them"


def on_code(column: Column) -> float:
    """How a two-valued column encodes "yes": 1 or True, or else the rarer label."""
    return float(column.levels.index(1)) if set(column.levels) == {0, 1} else 1.0


@dataclass(frozen=True, eq=False, kw_only=True)
class Dummies(Column):
    members: tuple[Hashable, ...]
    patterns: Floats  # by level, the members' encoded values

    @classmethod
    def of(cls, members: Sequence[Column], rows: Floats) -> Self:
        """`rows` are the members' training values, of which at most one is on."""
        patterns, counts = np.unique(rows, axis=0, return_counts=True)
        order = np.argsort(-counts, kind="stable")
        names, on = tuple(c.name for c in members), patterns[order] == list(map(on_code, members))
        return cls(
            " | ".join(map(str, names)),
            Kind.UNORDERED,
            np.arange(len(order), dtype=float),
            counts[order].astype(float),
            tuple(names[row.argmax()] if row.any() else _NONE for row in on),
            members=names,
            patterns=patterns[order],
        )

    def level_of(self, rows: Floats) -> Floats:
        # For zeros and ones, this counts the members that differ.
        apart = rows @ (1 - self.patterns.T) + (1 - rows) @ self.patterns.T
        if unknown := int((apart.min(axis=1) != 0).sum()):
            raise InputError(
                f"In training, {listing(self.members)} were a set of dummies, but {unknown:,} rows "
                "hold a combination that none did there. Correct them, or fit on data with them."
            )
        return np.asarray(apart.argmin(axis=1), dtype=float)
