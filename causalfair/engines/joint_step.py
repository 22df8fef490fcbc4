"""Moving several columns together by transport, given the columns that stay fixed."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np
from scipy import special, stats
from sklearn.linear_model import LogisticRegression

from causalfair._utils.arrays import (
    Bools,
    Floats,
    Ints,
    distinct_rows,
    first_of_each,
    steady,
)
from causalfair._utils.progress import progress
from causalfair._utils.threads import one_thread
from causalfair._utils.weights import (
    effective_size,
    effective_weights,
    some,
    sorted_with,
    tally,
    variance,
)
from causalfair.engines.steps import Step
from causalfair.engines.transport_maps import (
    BYTES_PER_PAIR,
    Cloud,
    GaussianMap,
    Map,
    Options,
    Solver,
    match,
    onto_levels,
)
from causalfair.inputs.columns import Column, Kind, Schema, coordinates, filled, filled_columns
from causalfair.inputs.errors import InputError, warn
from causalfair.inputs.labels import group_label
from causalfair.inputs.notes import Note
from causalfair.mechanisms.cases import Cases, Draws, look_up
from causalfair.mechanisms.regression.smoother import AdditiveIndex, Trend

Key = tuple[float, ...]  # a group, as encoded sensitive values

_MIN_ROWS = 25  # of each group in a cell
_SPLIT_BELOW = 0.01  # p-value, corrected for the number of splits tried
_MAX_LEVELS = 8
_MAX_PAIRED = 4

_LEAST_WEIGHT = 0.01  # so that a row without counterparts still has a place in the plan


@dataclass(frozen=True)
class _Split:
    """A test on one fixed column, which sends rows to the left of the tree."""

    position: int
    value: float
    unordered: bool

    def __call__(self, context: Floats) -> Bools:
        values = context[:, self.position]
        left: Bools = values == self.value if self.unordered else values <= self.value
        return left


class Cells:
    """A tree that divides the fixed columns into cells, within which the moving ones are free.

    It splits for as long as a test finds dependence in either of two groups.
    """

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
        """Give each row's cell."""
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
        """Give what the tree splits on: each value's rank in training, and the prognosis."""
        positions = [c.nearest_position(x) for c, x in zip(self.fixed, context.T, strict=True)]
        return np.column_stack([*positions, self.prognosis(context)])

    def prognosis(self, context: Floats) -> Floats:
        """Summarise the fixed columns by what they predict of the moving ones, in each group."""
        return np.hstack([index(context) for index in self.indexes])

    def _best_split(
        self, context: Floats, traits: Floats, first_group: Bools, weights: Floats | None
    ) -> _Split | None:
        """Find the split on which the traits depend most, if that is beyond chance."""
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
        """List the splits to try: by each common level, or at a few quantiles."""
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
    """Summarise rows by bounded numbers whose means shift with location, spread or dependence."""
    parts, ranks = [], []
    for column, x in zip(columns, values.T, strict=True):
        if column.unordered:
            parts.append(np.equal.outer(x, column.values[:_MAX_LEVELS]))
        else:
            ranks.append(_ranks(steady(x / column.scale), weights) - 0.5)
            parts.append(np.column_stack([ranks[-1], ranks[-1] ** 2]))
    parts += [(a * b)[:, None] for a, b in combinations(ranks[:_MAX_PAIRED], 2)]
    return np.hstack(parts).astype(float)


def overlap_weights(
    summaries: Floats, first_group: Bools, cell: Ints, given: Floats | None = None
) -> Floats:
    """Weight each row by its chance of being in the other group (Li, Morgan and Zaslavsky).

    From a logistic fit these weights equalise the groups' means of the summaries. A cell is
    never fine enough for confounding to vanish in it, and what is left would pass for an effect.
    """
    weights = np.ones(len(cell))
    for rows in (np.flatnonzero(cell == each) for each in np.unique(cell)):
        x, side = summaries[rows][:, np.ptp(summaries[rows], axis=0) > 0], first_group[rows]
        if x.shape[1]:
            own = None if given is None else effective_weights(given[rows], len(rows))
            x = (x - np.average(x, 0, own)) / np.sqrt(variance(x, own))
            x = np.hstack([x, np.minimum(x**2, 9) / 3])
            fit = LogisticRegression(solver="newton-cholesky", tol=1e-8).fit(x, side, own)
            chances = fit.predict_proba(x)[np.arange(len(x)), 1 - side]
            for group in (side, ~side):
                weights[rows[group]] = chances[group] / np.average(
                    chances[group], 0, some(own, group)
                )
    return steady(np.maximum(weights, _LEAST_WEIGHT), bits=12)


@dataclass(frozen=True)
class _Group:
    """A group's training rows, its smooth columns less their trend in the fixed ones."""

    context: Floats
    values: Floats
    trend: Trend
    weights: Floats | None = None


class JointStep(Step):
    """Moves several columns together, by a transport map within each cell of the fixed ones.

    It solves for a pair of groups when that is first needed, on training rows alone.
    """

    context: tuple[Column, ...] = ()  # `fixed` before their gaps are filled; stored steps have none
    weights: Floats | None = None

    def __init__(
        self,
        schema: Schema,
        training: Floats,
        sensitive: tuple[Hashable, ...],
        context: tuple[Hashable, ...],
        columns: tuple[Hashable, ...],
        solver: Solver,
        weights: Floats | None = None,
    ) -> None:
        self.columns, self.parents, self.solver = columns, sensitive + context, solver
        self.sensitive, self.fixed, self.moving = map(schema.select, (sensitive, context, columns))
        groups, fixed, moving = (
            training[:, schema.positions(n)] for n in (sensitive, context, columns)
        )
        rows = np.hstack([groups, filled(self.fixed, fixed), moving])
        self.training, self.weights = sorted_with(rows, weights)
        self.context, self.fixed = self.fixed, filled_columns(self.fixed)
        continuous = np.array([column.kind is Kind.CONTINUOUS for column in self.moving])
        self.smooth = continuous | (solver.method == "gaussian")
        self.random = not continuous.all()
        self.notes: list[Note] = []
        self._groups: dict[Key, _Group] = {}
        self._maps: dict[tuple[Key, Key], tuple[Cells, list[Map]]] = {}

    def solve_largest(self) -> None:
        """Solve for the two largest groups now."""
        keys, counts = np.unique(
            self.training[:, : len(self.sensitive)], axis=0, return_counts=True
        )
        largest = keys[np.argsort(-counts, kind="stable")[:2]]
        self._between(tuple(largest[0]), tuple(largest[1]))

    def move(self, cases: Cases, draws: Draws) -> tuple[Floats, Ints]:
        """Draw one of each case's destinations by its weight, or take the most central."""
        options = self._options(cases)
        own = cases.values[options.query]
        values = np.column_stack(
            [c.make_valid(options.values[:, j], own[:, j]) for j, c in enumerate(self.moving)]
        )
        starts = np.searchsorted(options.query, np.arange(len(cases.values)))
        slot = np.arange(len(values)) - starts[options.query]
        weights = options.weights / np.bincount(options.query, options.weights)[options.query]
        if draws.typical:
            return values, self._most_central(options.query, values, weights)[draws.case]
        table = np.zeros((len(starts), slot.max() + 1))
        table[options.query, slot] = weights
        cumulative = table.cumsum(axis=1)
        chosen = look_up(cumulative / cumulative[:, -1:], draws.case, draws.uniform)
        return values, starts[draws.case] + chosen

    def _most_central(self, query: Ints, values: Floats, weights: Floats) -> Ints:
        """Find each query's destination that is nearest to their weighted mean."""
        points = coordinates(self.moving, values)
        centres = np.column_stack([np.bincount(query, weights * axis) for axis in points.T])
        distance = ((points - centres[query]) ** 2).sum(axis=1).round(9)
        order = np.argsort(np.where(weights > 0, distance, np.inf), kind="stable")
        return order[first_of_each(query[order])]

    def _options(self, cases: Cases) -> Options:
        """List each case's destinations, from the map of its two groups and its cell."""
        width, parts = len(self.sensitive), []
        first, pair = distinct_rows(np.hstack([cases.seen[:, :width], cases.changed[:, :width]]))
        for index, row in enumerate(first):
            source, target = tuple(cases.seen[row, :width]), tuple(cases.changed[row, :width])
            cells, maps = self._between(source, target)
            rows = np.flatnonzero(pair == index)
            context, values = filled(self.context, cases.seen[rows, width:]), cases.values[rows]
            values[:, self.smooth] -= self._group(source).trend(context)
            cell, trend = cells.of(context), self._group(target).trend(context)
            for each in np.unique(cell):
                here = np.flatnonzero(cell == each)
                found = maps[each](values[here])
                found.values[:, self.smooth] += trend[here[found.query]]
                parts.append(Options(rows[here[found.query]], found.values, found.weights))
        query = np.concatenate([part.query for part in parts])
        order = np.argsort(query, kind="stable")
        options = Options(
            query[order],
            np.vstack([part.values for part in parts])[order],
            np.concatenate([part.weights for part in parts])[order],
        )
        discrete = [
            j for j, c in enumerate(self.moving) if self.smooth[j] and c.kind is Kind.DISCRETE
        ]
        return onto_levels(self.moving, options, discrete)

    def _group(self, key: Key) -> _Group:
        """Give a group's training rows, with its trend fitted when first needed."""
        if key not in self._groups:
            members = (self.training[:, : len(key)] == key).all(axis=1)
            rows, weights = self.training[members], some(self.weights, members)
            weights = None if weights is None else weights / weights.mean()
            if not len(rows):
                raise InputError(
                    f"Group {self._label(key)!r} has no training rows to transport from or to. "
                    "Merge small groups, or use `StructuralModel`."
                )
            context, values = np.hsplit(rows[:, len(key) :], [len(self.fixed)])
            trend = Trend(self.fixed, context, values[:, self.smooth], weights)
            values[:, self.smooth] -= trend(context)
            self._groups[key] = _Group(context, values, trend, weights)
        return self._groups[key]

    def _between(self, source: Key, target: Key) -> tuple[Cells, list[Map]]:
        """Give the cells and their maps from one group to another, solving if needed."""
        if (source, target) not in self._maps:
            with one_thread():
                self._solve(min(source, target), max(source, target))
        return self._maps[source, target]

    def _solve(self, first: Key, second: Key) -> None:
        """Find the cells of two groups, and in each the maps in both directions."""
        a, b = self._group(first), self._group(second)
        summaries = np.vstack([traits(self.moving, each.values, each.weights) for each in (a, b)])
        in_first = np.arange(len(summaries)) < len(a.values)
        context, values = np.vstack([a.context, b.context]), np.vstack([a.values, b.values])
        given = None if self.weights is None else np.r_[a.weights, b.weights]
        cells = Cells(self.fixed, context, summaries, in_first, given)
        cell_of = cells.of(context)
        weights: Floats = np.ones(len(context))
        if not self.smooth.all():  # smooth columns have already lost their trend
            weights = overlap_weights(cells.prognosis(context), in_first, cell_of, given)
        maps: list[tuple[Map, Map]] = []
        oversize = 0
        with progress(cells.n_cells, "Solving transport", "cell") as bar:
            for cell in range(cells.n_cells):
                i, j = (cell_of == cell) & in_first, (cell_of == cell) & ~in_first
                if self.solver.method == "gaussian":
                    forth, back = (
                        GaussianMap.between(
                            self.moving, values[k], values[m], (some(given, k), some(given, m))
                        )
                        for k, m in ((i, j), (j, i))
                    )
                    maps.append((forth, back))
                else:
                    clouds = [
                        Cloud(self.moving, self.smooth, values[k], weights[k], some(given, k))
                        for k in (i, j)
                    ]
                    forward, backward, pairs = match(clouds[0], clouds[1], self.solver)
                    maps.append((forward, backward))
                    oversize = max(oversize, pairs)
                bar.update()
        self._maps[first, second] = cells, [forward for forward, _ in maps]
        self._maps[second, first] = cells, [backward for _, backward in maps]
        if oversize:
            note = Note(
                f"Transport between {self._label(first)!r} and {self._label(second)!r} has "
                f"{oversize:,} pairs of rows (about {oversize * BYTES_PER_PAIR / 1e9:.2g} GB), "
                f"more than `max_pairs={self.solver.max_pairs:,}`. It was solved in batches, "
                "which approximates the full plan.",
                "batched_transport",
                "warning",
            )
            warn(note)
            self.notes.append(note)

    def _label(self, key: Key) -> Hashable:
        return group_label(
            [c.levels[int(code)] for c, code in zip(self.sensitive, key, strict=True)]
        )
