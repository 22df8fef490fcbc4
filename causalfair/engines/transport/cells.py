"""Dividing the fixed columns into cells, within which the moving ones no longer depend on them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np
from scipy import special, stats

from causalfair._utils.arrays import Bools, Floats, Ints, steady
from causalfair._utils.weights import effective_size, effective_weights, some, tally
from causalfair.inputs.columns import Column
from causalfair.mechanisms.regression.smoother import AdditiveIndex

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
        self,
        fixed: Sequence[Column],
        context: Floats,
        traits: Floats,
        first_group: Bools,
        weights: Floats | None = None,
    ) -> None:
        self.fixed, self.n_cells = tuple(fixed), 0
        self.indexes = [
            AdditiveIndex(fixed, context[group], traits[group], 2, some(weights, group))
            for group in (first_group, ~first_group)
        ]
        self.nodes: list[tuple[_Split, int] | int] = []  # a split and its first child, or a cell
        context, pending = self._positions(context), [np.arange(len(context))]
        for rows in pending:
            split = self._best_split(
                context[rows], traits[rows], first_group[rows], some(weights, rows)
            )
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

    def _best_split(
        self, context: Floats, traits: Floats, first_group: Bools, weights: Floats | None
    ) -> _Split | None:
        groups = (first_group, ~first_group)

        def size(rows: Bools) -> float:
            return int(rows.sum()) if weights is None else effective_size(weights[rows])

        offers = [
            (split, left)
            for split in self._offers(context)
            for left in [split(context)]
            if all(size(g & left) >= _MIN_ROWS <= size(g & ~left) for g in groups)
        ]
        if not offers:
            return None
        sides = np.array([left for _, left in offers], dtype=float)
        statistic, freedom = np.zeros(len(offers)), 0
        for group in groups:
            own = some(weights, group)
            centred = traits[group] - np.average(traits[group], 0, own)
            counts, total = effective_weights(own, len(centred)), size(group)
            rooted = centred * np.sqrt(counts)[:, None]
            variances, axes = np.linalg.eigh(rooted.T @ rooted / total)
            kept = variances > 1e-9
            sums = sides[:, group] @ (centred * counts[:, None]) @ axes[:, kept]
            sizes = sides[:, group] @ counts
            spread = sizes * (1 - sizes / total)
            if own is not None:  # the variance of a weighted sum, each side less its share
                spread = (sides[:, group] - sizes[:, None] / total) ** 2 @ counts**2
            statistic += (sums**2 / variances[kept]).sum(axis=1) / spread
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


def _ranks(x: Floats, weights: Floats | None) -> Floats:
    if weights is None:
        return np.asarray(stats.rankdata(x) / len(x))
    values, shares = tally(x, weights / weights.sum())
    return np.asarray((shares.cumsum() - shares / 2)[np.searchsorted(values, x)])


def traits(columns: Sequence[Column], values: Floats, weights: Floats | None = None) -> Floats:
    """Bounded summaries of rows, whose means shift with location, spread or dependence."""
    parts, ranks = [], []
    for column, x in zip(columns, values.T, strict=True):
        if column.unordered:
            parts.append(np.equal.outer(x, column.values[:_MAX_LEVELS]))
        else:
            ranks.append(_ranks(steady(x / column.scale), weights) - 0.5)
            parts.append(np.column_stack([ranks[-1], ranks[-1] ** 2]))
    parts += [(a * b)[:, None] for a, b in combinations(ranks[:_MAX_PAIRED], 2)]
    return np.hstack(parts).astype(float)
