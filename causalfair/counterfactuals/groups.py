"""The groups that people are in, and the destinations to which they are sent.

For an attribute that holds labels, the two are the same list. For a continuous one, people are
grouped into bands, and sent to single values.
"""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field, replace
from itertools import compress, product
from typing import Any, Self

import numpy as np
import pandas as pd

from causalfair._utils.arrays import Bools, Floats, Ints, distinct_rows, spread_sample
from causalfair._utils.weights import effective_sizes, size_of
from causalfair.engines.base import CounterfactualEngine
from causalfair.engines.intervention import Shift, read_target
from causalfair.inputs.bands import MAX_BANDS, Bands, Cuts, as_typed, read_bands, round_quantiles
from causalfair.inputs.columns import Column
from causalfair.inputs.errors import listing
from causalfair.inputs.labels import (
    called,
    find_group,
    group_codes,
    group_label,
    sorted_labels,
    within,
)
from causalfair.inputs.models import Scorer
from causalfair.inputs.notes import Note

MIN_TARGET_ROWS = 50
MIN_GROUP_ROWS = 10  # no test is made of a group with fewer

_TRIED_ALONE = np.array([0.02, 0.15, 0.32, 0.5, 0.68, 0.85, 0.98])
_TRIED_COMBINED = np.array([0.05, 0.5, 0.95])  # fewer, where other columns multiply them
_SCANNED = np.linspace(0.005, 0.995, 199)
_SCAN_ROWS = 50
_STANDS_OUT = 0.25  # of the range of the mean scores

Goal = dict[Hashable, Hashable]  # a value for each sensitive column that changes


@dataclass(frozen=True, eq=False)
class Groups:
    """The groups that people are in. A group is known by its position in `labels`."""

    columns: tuple[Hashable, ...]
    labels: list[Hashable]
    of_row: Ints
    training_sizes: Ints  # with weights, the effective ones
    training_weights: Floats | None = field(default=None, kw_only=True)
    bands: Mapping[Hashable, Bands] = field(default_factory=dict, kw_only=True)

    @classmethod
    def read(
        cls,
        engine: CounterfactualEngine,
        data: pd.DataFrame,
        names: tuple[Hashable, ...],
        chosen: Hashable | None = None,
    ) -> Self:
        """List the groups of the training rows and of the data, and `chosen` if neither has it."""
        columns, training = engine.schema_.select(names), engine.training_rows(names)
        first, member = distinct_rows(training)
        seen = [
            group_label([c.levels[int(code)] for c, code in zip(columns, key, strict=True)])
            for key in training[first]
        ]
        codes, present = group_codes(data[list(names)])
        labels = sorted_labels({*seen, *present, *([] if chosen is None else [chosen])})
        of_row = np.array([labels.index(label) for label in present])[codes]
        member, weights = np.array([labels.index(label) for label in seen])[member], engine.weights_
        sizes = effective_sizes(member, weights, len(labels)).astype(int)
        totals = None if weights is None else np.bincount(member, weights, len(labels)) * 1.0
        return cls(names, labels, of_row, sizes, training_weights=totals)

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def quantities(self) -> tuple[Hashable, ...]:
        """The columns that a sentence must name, since their labels do not speak for themselves."""
        return self.columns if self.bands else ()

    def called(self, label: Hashable) -> str:
        """Name a group or a destination: "group A", or "age 45"."""
        return called(label, self.quantities)

    def within(self, label: Hashable) -> str:
        """Place someone in a group or at a destination: "in group A", or "with age 45"."""
        return within(label, self.quantities)

    def labelled(self, data: pd.DataFrame) -> pd.DataFrame:
        """Give the parts of each row's label, with bands in place of continuous values."""
        table = data[list(self.columns)].copy()
        for name, bands in self.bands.items():
            table[name] = bands.of(table[name])
        return table

    def on(self, data: pd.DataFrame) -> Self:
        """Place other rows in the same groups."""
        codes, present = group_codes(self.labelled(data))
        return replace(self, of_row=np.array([self.named(label) for label in present])[codes])

    def named(self, label: Any) -> int:
        """Find the position of a group, given as its label or as ``{column: label}``."""
        return _position(label, self.columns, self.labels)


@dataclass(frozen=True, eq=False)
class Destinations:
    """Where people can be sent. A destination is known by its position in `labels`."""

    goals: tuple[Goal, ...]
    training_sizes: Ints  # for a value, that of all the people whose equations serve it
    prevalence: Floats  # how usual each is as a comparison

    @classmethod
    def of_groups(cls, groups: Groups) -> Self:
        """Make each group a destination."""
        labels: list[Any] = groups.labels
        parts = labels if len(groups.columns) > 1 else [(label,) for label in labels]
        goals = tuple(dict(zip(groups.columns, each, strict=True)) for each in parts)
        sizes, weights = groups.training_sizes, groups.training_weights
        return cls(goals, sizes, sizes * 1.0 if weights is None else weights)

    @classmethod
    def of_values(cls, goals: list[Goal], sizes: Ints) -> Self:
        """Make destinations of values. The most usual is the middle one of the largest group."""
        count = len(goals)
        return cls(tuple(goals), sizes, 1.0 * count * sizes - abs(np.arange(count) - count // 2))

    def __len__(self) -> int:
        return len(self.goals)

    @property
    def labels(self) -> list[Hashable]:
        """What results call each."""
        return [goal_label(goal) for goal in self.goals]

    def named(self, label: Any) -> int:
        """Find the position of a destination, given as its label or as ``{column: label}``."""
        return _position(label, tuple(self.goals[0]), self.labels)

    def including(self, label: Any, engine: CounterfactualEngine) -> tuple[Self, int]:
        """Find a destination. Any value of a continuous attribute can be made one."""
        columns = tuple(self.goals[0])
        known = not isinstance(label, Mapping) and label in self.labels
        if known or set(columns).isdisjoint(engine.graph.continuous):
            return self, self.named(label)
        if not isinstance(label, Mapping) and len(columns) == 1:
            label = {columns[0]: label}
        goal = read_target(label, engine.graph, engine.schema_)
        return self.of_values([goal], self.training_sizes.max(keepdims=True)), 0

    def values(self, name: Hashable) -> list[Hashable]:
        """List the values of one column to which people are sent."""
        return list(dict.fromkeys(goal[name] for goal in self.goals))


def _position(label: Any, columns: tuple[Hashable, ...], labels: list[Hashable]) -> int:
    if isinstance(label, Mapping) and set(label) == set(columns):
        label = group_label([label[name] for name in columns])
    return find_group(label, labels, listing(columns))


def goal_label(goal: Goal) -> Hashable | None:
    """Label a destination; None if it is empty."""
    parts = [to.label if isinstance(to, Shift) else to for to in goal.values()]
    return group_label(parts) if goal else None


def read_groups(
    engine: CounterfactualEngine,
    data: pd.DataFrame,
    goal: Goal,
    bands: Cuts,
    scorer: Scorer,
    probe: pd.DataFrame,
) -> tuple[Groups, Destinations]:
    """Group people by the columns that `goal` changes, or else by all sensitive ones."""
    names = tuple(goal) or engine.graph.sensitive
    quantities = engine.schema_.select(n for n in names if n in engine.graph.continuous)
    if not (cut := read_bands(quantities, bands)):
        groups = Groups.read(engine, data, names, goal_label(goal))
        return groups, Destinations.of_groups(groups)
    tried = {
        c.name: _tried_values(c, scorer, probe, len(names) == 1) for c in quantities if not goal
    }
    return banded(engine, data, names, cut, goal, tried)


def banded(
    engine: CounterfactualEngine,
    data: pd.DataFrame,
    names: tuple[Hashable, ...],
    bands: Mapping[Hashable, Bands],
    goal: Goal,
    tried: Mapping[Hashable, list[float]],
) -> tuple[Groups, Destinations]:
    """Group people into bands; send them to `goal`, or the `tried` values in large groups."""
    grouped = tuple(name for name in names if name not in bands)
    kinds: list[Goal] = [{}]
    sizes = np.array([int(size_of(engine.weights_, engine.n_training_rows))])
    if grouped:
        plain = Destinations.of_groups(Groups.read(engine, data, grouped))
        kinds, sizes = list(plain.goals), plain.training_sizes

    def crossed(among: list[Goal], values: Mapping[Hashable, list[Any]]) -> list[Goal]:
        rows = [dict(zip(values, row, strict=True)) for row in product(*values.values())]
        return [{n: (kind | row)[n] for n in names} for row, kind in product(rows, among)]

    large = list(compress(kinds, sizes >= min(MIN_TARGET_ROWS, sizes.max())))
    goals = [goal] if goal else crossed(large, tried)
    goal_kinds = [{name: each[name] for name in grouped} for each in goals]
    goal_sizes = np.array([sizes[kinds.index(kind)] if kind in kinds else 0 for kind in goal_kinds])

    cells = crossed(kinds, {name: each.labels for name, each in bands.items()})
    labels, empty = sorted_labels(map(goal_label, cells)), np.zeros(0, dtype=np.intp)
    bare = Groups(names, labels, empty, empty, bands=bands)
    members = bare.on(engine._training_table(names)).of_row
    trained = effective_sizes(members, engine.weights_, len(labels)).astype(int)
    return replace(bare.on(data), training_sizes=trained), Destinations.of_values(goals, goal_sizes)


def own_destinations(groups: Groups, destinations: Destinations) -> Bools:
    """Mark, by group and destination, where people already are."""
    if groups.bands:
        return np.zeros((len(groups), len(destinations)), dtype=bool)
    return np.eye(len(groups), dtype=bool)


def adequate_targets(groups: Groups, destinations: Destinations, to: Hashable | None) -> Bools:
    """Mark, by group and destination, the comparisons that rest on enough people.

    Without `to`, those are the other groups of 50 training rows, or else the largest of 10.
    """
    if groups.bands:
        return np.ones((len(groups), len(destinations)), dtype=bool)
    if to is not None:
        return np.tile(np.arange(len(groups)) == groups.labels.index(to), (len(groups), 1))
    sizes = np.where(own_destinations(groups, destinations), 0, destinations.training_sizes)
    largest = np.arange(len(groups)) == sizes.argmax(axis=1, keepdims=True)
    return np.asarray((sizes >= MIN_TARGET_ROWS) | (largest & (sizes >= MIN_GROUP_ROWS)))


def group_notes(groups: Groups, destinations: Destinations, to: Hashable | None) -> list[Note]:
    """Say how a continuous attribute was cut, or which groups are small."""
    notes = []
    for name, bands in groups.bands.items():
        cut = listing(bands.labels, MAX_BANDS)
        text = f"For counts and group measures, {name!r} is cut into bands: {cut}."
        if to is None:
            text += f" Each person is tried at {listing(destinations.values(name))}."
        notes.append(Note(text, "bands"))
    if groups.bands:
        return notes
    small = groups.training_sizes < MIN_TARGET_ROWS
    used = adequate_targets(groups, destinations, to).any(axis=0)
    under = f"Groups with under {MIN_TARGET_ROWS} training rows"
    texts = [(f"{under}: {{}}.", small)]
    if to is None:
        texts = [
            (
                f"{under} are no default target: {{}}. Pass `to` to send people there.",
                small & ~used,
            ),
            (f"{under} are a target only for want of a larger one: {{}}.", small & used),
        ]
    return [
        Note(text.format(listing(compress(groups.labels, which), 30)), "small_groups", "caution")
        for text, which in texts
        if which.any()
    ]


def _tried_values(column: Column, scorer: Scorer, rows: pd.DataFrame, alone: bool) -> list[float]:
    """Choose values to try: quantiles, and any between them that the model singles out."""
    values = round_quantiles(column, _TRIED_ALONE if alone else _TRIED_COMBINED)
    if len(values) < len(_TRIED_COMBINED):  # nearly everyone has the same
        rest = column.counts < column.counts.max()
        others = replace(column, values=column.values[rest], counts=column.counts[rest])
        values = np.union1d(values, round_quantiles(others, _TRIED_COMBINED) if rest.any() else [])
    if scorer.recorded is None and column.name in (scorer.inputs or ()):
        values = np.union1d(values, _singled_out(column, scorer, rows, values))
    return [as_typed(value) for value in values]


def _singled_out(column: Column, scorer: Scorer, rows: pd.DataFrame, tried: Floats) -> Floats:
    """Find where the attribute alone makes scores clearly higher, or lower, than at `tried`."""
    values = np.union1d(tried, round_quantiles(column, _SCANNED))
    people = spread_sample(len(rows), _SCAN_ROWS)
    table = rows[list(scorer.columns)].take(np.tile(people, len(values))).reset_index(drop=True)
    everyone = np.ones(len(table), dtype=bool)
    table[column.name] = column.overwrite(table[column.name], values.repeat(len(people)), everyone)
    means = scorer(table).reshape(len(values), -1).mean(axis=1)
    known = means[np.isin(values, tried)]
    margin = _STANDS_OUT * np.ptp(means) + 1e-9 * abs(means).max()
    stands_out = [means.max() > known.max() + margin, means.min() < known.min() - margin]
    return np.asarray(values[[means.argmax(), means.argmin()]][stands_out])
