"""Choosing among the parents of a column that has too many to search."""

from collections.abc import Hashable, Sequence

import numpy as np
from scipy import special, stats

from causalfair._utils.arrays import Floats, spread_sample
from causalfair.inputs.columns import Column, Schema, filled, filled_columns

MANY_PARENTS = 20
_MOST_CHOSEN = 12
_LEVELS = 8  # of a category, the commonest
_ROWS = 20_000


class Screen:
    """Forward selection by partial correlation, on normal scores and indicators."""

    def __init__(self, schema: Schema, rows: Floats) -> None:
        rows = rows[spread_sample(len(rows), _ROWS)]
        parts = [_features(c, values) for c, values in zip(schema.columns, rows.T, strict=True)]
        ends = np.cumsum([part.shape[1] for part in parts])
        self.at = dict(zip(schema.names, np.split(np.arange(ends[-1]), ends[:-1]), strict=True))
        table = np.hstack(parts)
        table = (table - table.mean(axis=0)) / np.maximum(table.std(axis=0), 1e-9)
        self.moments, self.n_rows = table.T @ table / len(rows), len(rows)

    def choose(
        self, name: Hashable, offered: Sequence[Hashable], kept: Sequence[Hashable], least: int = 0
    ) -> list[Hashable]:
        """Those of `offered` that clearly help to predict `name` given `kept`; at least `least`."""
        rest, chosen, offered = self.moments, list[Hashable](), list(offered)
        for other in kept:
            rest = self._given(rest, other)
        while offered and len(chosen) < _MOST_CHOSEN:
            gains = np.round([self._gain(rest, name, other) for other in offered], 6)
            if gains.max() <= 0 and len(chosen) >= least:
                break
            chosen.append(offered.pop(int(gains.argmax())))
            rest = self._given(rest, chosen[-1])
        return chosen

    def _gain(self, rest: Floats, name: Hashable, other: Hashable) -> float:
        own, new = self.at[name], self.at[other]
        spread = np.diag(rest) + 1e-6
        squares = rest[own][:, new] ** 2 / np.outer(spread[own], spread[new])
        return float(self.n_rows * squares.sum() - 2 * (squares.size - 1) - np.log(self.n_rows))

    def _given(self, rest: Floats, name: Hashable) -> Floats:
        at = self.at[name]
        inverse = np.linalg.inv(rest[np.ix_(at, at)] + 1e-6 * np.eye(len(at)))
        return np.asarray(rest - rest[:, at] @ inverse @ rest[at])


def _features(column: Column, values: Floats) -> Floats:
    parts = [
        np.equal.outer(x, np.arange(max(1, min(len(each.values) - 1, _LEVELS)))) * 1.0
        if each.unordered
        else special.ndtri((stats.rankdata(x) - 0.5) / len(x))[:, None]
        for each, x in zip(
            filled_columns([column]), filled([column], values[:, None]).T, strict=True
        )
    ]
    return np.hstack(parts)
