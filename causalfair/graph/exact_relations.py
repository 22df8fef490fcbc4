"""Columns that others fix exactly, which a test of independence must not take for noisy ones."""

from collections.abc import Hashable, Iterable
from functools import cached_property

from causalfair._utils.arrays import Floats
from causalfair.inputs.encoding.schema import Schema
from causalfair.inputs.errors import listing
from causalfair.inputs.notes import Note
from causalfair.mechanisms.derived.dummy_sets import dummy_sets
from causalfair.mechanisms.derived.formula import Formula
from causalfair.mechanisms.derived.one_source import one_source_relations
from causalfair.mechanisms.derived.sparse_fit import arithmetic_relations


class ExactRelations:
    """Found as an engine finds them. `apart` are columns that are never dummies."""

    def __init__(self, schema: Schema, rows: Floats, apart: Iterable[Hashable]) -> None:
        self.columns = [column for column in schema.columns if len(column.values) > 1]
        self.rows = rows[:, schema.positions(column.name for column in self.columns)]
        names = [c.name for c in self.columns if c.name not in set(apart)]
        self.dummies = [
            tuple(names[i] for i in members)
            for members in dummy_sets(schema.select(names), rows[:, schema.positions(names)])
        ]
        self._fixed: dict[frozenset[Hashable], set[Hashable]] = {}

    @property
    def notes(self) -> list[Note]:
        return [
            Note(
                f"Not tested against each other, as dummies of one category: {listing(m)}.",
                "dummies",
            )
            for m in self.dummies
        ]

    def fixed_by(self, given: Iterable[Hashable]) -> set[Hashable]:
        """`given`, and the columns that can be computed from them."""
        if (key := frozenset(given)) and key not in self._fixed:
            known = self._fixed[key] = set(key)
            while (
                more := {f.column.name for f in self._formulas if known >= {*f.source_names}}
                - known
            ):
                known |= more
        return self._fixed.get(key, set())

    @cached_property
    def _formulas(self) -> list[Formula]:
        finders = arithmetic_relations, one_source_relations
        return [f for find in finders for each in find(self.columns, self.rows) for f in each]
