"""Dividing the fixed columns into cells, within which the moving ones no longer depend on them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np
from scipy import special, stats

from causalfair._utils.arrays import Bools, Floats, Ints, steady
from causalfair.inputs.encoding.columns import Column
from causalfair.mechanisms.regression.additive import Index

_MIN_ROWS = 25  # of each group in a cell
_SPLIT_BELOW = 0.01  # p-value, corrected for the number of splits tried
_MAX_LEVELS = 8
_MAX_PAIRED = 4


@dataclass(frozen=True)
class _Split:
    position: int
    value: float
    unordered: bool

    def __call__(self, context: Floats) -> Bools:
        values = context[:, self.position]
        left: Bools = values == self.value if self.unordered else values <= self.value
        return left


class Cells:
    """A tree that splits for as long as a test finds dependence in either of two groups."""

    def __init__(
        self, fixed: Sequence[Column], context: Floats, traits: Floats, first_group: Bools
    ) -> None:
        self.fixed, self.n_cells = tuple(fixed), 0
        self.indexes = [
            Index(fixed, context[group], traits[group], width=2)
            for group in (first_group, ~first_group)
        ]
        self.nodes: list[tuple[_Split, int] | int] = []  # a split and its first child, or a cell
        context, pending = self._positions(context), [np.arange(len(context))]
        for rows in pending:
            split = self._best_split(context[rows], traits[rows], first_group[rows])
            if split is None:
                self.nodes.append(self.n_cells)
                self.n_cells += 1
            else:
                self.nodes.append((split, len(pending)))
                left = split(context[rows])
                pending += [rows[left], rows[~left]]

    def of(self, context: Floats) -> Ints:
        context, cell = self._positions(context), np.empty(len(context), dtype=np.intp)
        pending = [(0, np.arange(len(context)))]
        for index, rows in pending:
            node = self.nodes[index]
            if isinstance(node, int):
                cell[rows] = node
            elif len(rows):
                left = node[0](context[rows])
                pending += [(node[1], rows[left]), (node[1] + 1, rows[~left])]
        return cell

    def _positions(self, context: Floats) -> Floats:
        positions = [c.nearest_position(x) for c, x in zip(self.fixed, context.T, strict=True)]
        return np.column_stack([*positions, self.prognosis(context)])

    def prognosis(self, context: Floats) -> Floats:
        """Summaries of the fixed columns that predict the moving ones, in either group."""
        return np.hstack([index(context) for index in self.indexes])

    def _best_split(self, context: Floats, traits: Floats, first_group: Bools) -> _Split | None:
        groups = (first_group, ~first_group)
        offers = [
            (split, left)
            for split in self._offers(context)
            for left in [split(context)]
            if all(_MIN_ROWS <= left[g].sum() <= g.sum() - _MIN_ROWS for g in groups)
        ]
        if not offers:
            return None
        sides = np.array([left for _, left in offers], dtype=float)
        statistic, freedom = np.zeros(len(offers)), 0
        for group in groups:
            centred = traits[group] - traits[group].mean(axis=0)
            variances, axes = np.linalg.eigh(centred.T @ centred / len(centred))
            kept = variances > 1e-9
            sums = sides[:, group] @ centred @ axes[:, kept]
            sizes = sides[:, group].sum(axis=1)
            statistic += (sums**2 / variances[kept]).sum(axis=1) / (
                sizes * (1 - sizes / len(centred))
            )
            freedom += int(kept.sum())
        best = int(statistic.round(6).argmax())
        chance = special.chdtrc(freedom, statistic[best]) if freedom else 1.0
        return offers[best][0] if chance * len(offers) < _SPLIT_BELOW else None

    def _offers(self, context: Floats) -> Iterator[_Split]:
        for position, values in enumerate(context.T):
            unordered = position < len(self.fixed) and self.fixed[position].unordered
            cuts, counts = np.unique(values, return_counts=True)
            if unordered:
                cuts = cuts[counts >= 2 * _MIN_ROWS]
            elif len(cuts) > _MAX_LEVELS:
                cuts = np.unique(np.quantile(values, np.arange(1, 8) / 8, method="lower"))
            yield from (_Split(position, cut, unordered) for cut in cuts)


def traits(columns: Sequence[Column], values: Floats) -> Floats:
    """Bounded summaries of rows, whose means shift with location, spread or dependence."""
    parts, ranks = [], []
    for column, x in zip(columns, values.T, strict=True):
        if column.unordered:
            parts.append(np.equal.outer(x, column.values[:_MAX_LEVELS]))
        else:
            ranks.append(stats.rankdata(steady(x / column.scale)) / len(x) - 0.5)
            parts.append(np.column_stack([ranks[-1], ranks[-1] ** 2]))
    parts += [(a * b)[:, None] for a, b in combinations(ranks[:_MAX_PAIRED], 2)]
    return np.hstack(parts).astype(float)
