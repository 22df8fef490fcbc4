"""The groups of a question about a continuous attribute.

People belong to bands of it, and are sent to values of it. So `labels` holds first the values,
which have no members, and then the bands, to which nobody is sent.
"""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from itertools import compress, product
from typing import Any, Self

import numpy as np
import pandas as pd

from causalfair._utils.arrays import Bools, Ints
from causalfair._utils.weights import effective_sizes, size_of
from causalfair.analysis.core.groups import MIN_TARGET_ROWS, Groups
from causalfair.analysis.core.tried_values import tried_values
from causalfair.engines.base import CounterfactualEngine
from causalfair.engines.simulation.intervention import read_target
from causalfair.engines.simulation.quantities import Shift
from causalfair.graph import CausalGraph
from causalfair.inputs.bands import MAX_BANDS, Bands, Cuts, read_bands
from causalfair.inputs.encoding.schema import Schema
from causalfair.inputs.errors import listing
from causalfair.inputs.labels import group_label, sorted_labels
from causalfair.inputs.models import Scorer
from causalfair.inputs.notes import Note

Target = dict[Hashable, Hashable]


def read_groups(
    engine: CounterfactualEngine,
    data: pd.DataFrame,
    target: Target,
    bands: Cuts,
    scorer: Scorer,
    probe: pd.DataFrame,
) -> Groups:
    """Of the columns that `target` changes, or else of all sensitive ones."""
    names = tuple(target) or engine.graph.sensitive
    quantities = engine.schema_.select(n for n in names if n in engine.graph.continuous)
    if not (cut := read_bands(quantities, bands)):
        return Groups.read(engine, data, names, target_label(target))
    tried = {
        c.name: tried_values(c, scorer, probe, len(names) == 1) for c in quantities if not target
    }
    return BandedGroups.cut(engine, data, names, cut, target, tried)


def target_label(target: Target) -> Hashable | None:
    parts = [to.label if isinstance(to, Shift) else to for to in target.values()]
    return group_label(parts) if target else None


@dataclass(frozen=True, eq=False)
class BandedGroups(Groups):
    """A value's training size is that of its groups, since its equations are fitted on all."""

    bands: Mapping[Hashable, Bands]
    goals: tuple[Target, ...]
    graph: CausalGraph
    schema: Schema

    @classmethod
    def cut(
        cls,
        engine: CounterfactualEngine,
        data: pd.DataFrame,
        names: tuple[Hashable, ...],
        bands: Mapping[Hashable, Bands],
        target: Target,
        tried: Mapping[Hashable, list[float]],
    ) -> Self:
        """Without a `target`, people are sent to the `tried` values in each large group."""
        grouped = tuple(name for name in names if name not in bands)
        kinds: list[Target] = [{}]
        sizes = np.array([int(size_of(engine.weights_, engine.n_training_rows))])
        if grouped:
            groups = Groups.read(engine, data, grouped)
            kinds, sizes = [*map(groups.as_target, range(len(groups)))], groups.training_sizes

        def crossed(among: list[Target], values: Mapping[Hashable, list[Any]]) -> list[Target]:
            rows = [dict(zip(values, row, strict=True)) for row in product(*values.values())]
            return [{n: (kind | row)[n] for n in names} for row, kind in product(rows, among)]

        large = list(compress(kinds, sizes >= min(MIN_TARGET_ROWS, sizes.max())))
        goals = [target] if target else crossed(large, tried)
        cells = crossed(kinds, {name: each.labels for name, each in bands.items()})
        labels = [*map(target_label, goals), *sorted_labels(map(target_label, cells))]
        empty = np.zeros(0, dtype=np.intp)
        bare = cls(names, labels, empty, empty, bands, tuple(goals), engine.graph, engine.schema_)
        members = bare.on(engine.training_table(names)).of_row
        trained = effective_sizes(members, engine.weights_, len(labels)).astype(int)
        for position, goal in enumerate(goals):
            kind = {name: goal[name] for name in grouped}
            trained[position] = sizes[kinds.index(kind)] if kind in kinds else 0
        return replace(bare.on(data), training_sizes=trained)

    @property
    def destinations(self) -> list[Hashable]:
        return self.labels[: len(self.goals)]

    @property
    def quantities(self) -> tuple[Hashable, ...]:
        return self.columns

    @property
    def prevalence(self) -> Ints:
        """The middle value of the largest group comes first."""
        count = len(self.goals)
        ranks = np.zeros(len(self), dtype=np.intp)
        ranks[:count] = count * self.training_sizes[:count] - abs(np.arange(count) - count // 2)
        return ranks

    @property
    def tried(self) -> str:
        return " and ".join(f"{name} {listing(self._values(name))}" for name in self.bands)

    def _values(self, name: Hashable) -> list[Hashable]:
        return list(dict.fromkeys(goal[name] for goal in self.goals))

    def labelled(self, data: pd.DataFrame) -> pd.DataFrame:
        table = data[list(self.columns)].copy()
        for name, bands in self.bands.items():
            table[name] = bands.of(table[name])
        return table

    def including(self, label: Any) -> tuple[Self, int]:
        if not isinstance(label, Mapping):
            if label in self.destinations:
                return self, self.labels.index(label)
            if len(self.columns) == 1:
                label = {self.columns[0]: label}
        return self.towards([read_target(label, self.graph, self.schema)]), 0

    def towards(self, goals: list[Target]) -> Self:
        """The same people, with other destinations."""
        before = len(self.goals)
        sizes = np.r_[[self.training_sizes.max()] * len(goals), self.training_sizes[before:]]
        return replace(
            self,
            labels=[*map(target_label, goals), *self.labels[before:]],
            of_row=self.of_row + len(goals) - before,
            training_sizes=sizes,
            goals=tuple(goals),
        )

    def as_target(self, group: int) -> Target:
        return self.goals[group]

    def targets(self, to: Hashable | None) -> Bools:
        values = np.arange(len(self)) < len(self.goals)
        return np.outer(~values, values)

    def notes(self, to: Hashable | None) -> list[Note]:
        notes = []
        for name, bands in self.bands.items():
            cut = listing(bands.labels, MAX_BANDS)
            text = f"For counts and group measures, {name!r} is cut into bands: {cut}."
            if to is None:
                text += f" Each person is tried at {listing(self._values(name))}."
            notes.append(Note(text, "bands"))
        return notes
