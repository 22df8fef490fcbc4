"""Moving several columns together, given the columns that stay fixed."""

from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np

from causalfair._utils.arrays import (
    Floats,
    Ints,
    distinct_rows,
    first_of_each,
)
from causalfair._utils.progress import progress
from causalfair._utils.threads import one_thread
from causalfair._utils.weights import some, sorted_with
from causalfair.engines.simulation.steps import Step
from causalfair.engines.transport.balance import overlap_weights
from causalfair.engines.transport.cells import Cells, traits
from causalfair.engines.transport.maps import GaussianMap, Map, Options, onto_levels
from causalfair.engines.transport.matching import Cloud, match
from causalfair.engines.transport.solver import BYTES_PER_PAIR, Solver
from causalfair.inputs.columns import Column, Kind, Schema, coordinates, filled, filled_columns
from causalfair.inputs.errors import InputError, warn
from causalfair.inputs.labels import group_label
from causalfair.inputs.notes import Note
from causalfair.mechanisms.cases import Cases, Draws, look_up
from causalfair.mechanisms.regression.smoother import Trend

Key = tuple[float, ...]  # a group, as encoded sensitive values


@dataclass(frozen=True)
class _Group:
    """A group's training rows, its smooth columns less their trend in the fixed ones."""

    context: Floats
    values: Floats
    trend: Trend
    weights: Floats | None = None


class JointStep(Step):
    """Solves for a pair of groups when it is first needed, on training rows alone."""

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
        keys, counts = np.unique(
            self.training[:, : len(self.sensitive)], axis=0, return_counts=True
        )
        largest = keys[np.argsort(-counts, kind="stable")[:2]]
        self._between(tuple(largest[0]), tuple(largest[1]))

    def move(self, cases: Cases, draws: Draws) -> tuple[Floats, Ints]:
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
        points = coordinates(self.moving, values)
        centres = np.column_stack([np.bincount(query, weights * axis) for axis in points.T])
        distance = ((points - centres[query]) ** 2).sum(axis=1).round(9)
        order = np.argsort(np.where(weights > 0, distance, np.inf), kind="stable")
        return order[first_of_each(query[order])]

    def _options(self, cases: Cases) -> Options:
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
        if (source, target) not in self._maps:
            with one_thread():
                self._solve(min(source, target), max(source, target))
        return self._maps[source, target]

    def _solve(self, first: Key, second: Key) -> None:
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
