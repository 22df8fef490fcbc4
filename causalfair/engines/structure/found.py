"""The record of what a fit found, and its words."""

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, field

import numpy as np

from causalfair.engines.simulation.intervention import Resolving
from causalfair.engines.structure.screening import MANY_PARENTS
from causalfair.inputs.columns import Dummies, Schema
from causalfair.inputs.errors import listing
from causalfair.inputs.notes import Note
from causalfair.mechanisms.formulas import Formula

_SHOWN = 12


@dataclass(frozen=True)
class Structure:
    derived: Mapping[Hashable, Formula] = field(default_factory=dict)
    stranded: tuple[Formula, ...] = ()  # relations that the graph cannot keep
    dummies: Mapping[Hashable, Dummies] = field(default_factory=dict)  # by each of the members
    ties: Mapping[Hashable, list[Hashable]] = field(default_factory=dict)
    given: Mapping[Hashable, tuple[Hashable, ...]] = field(
        default_factory=dict
    )  # if not all parents
    screened: tuple[Hashable, ...] = ()

    def leader(self, node: Hashable) -> Hashable:
        """The node under which its step is kept: of a set of dummies, the first."""
        return self.dummies[node].members[0] if node in self.dummies else node

    def whole_sets(self, resolving: Resolving) -> Resolving:
        """What is accepted of one dummy is accepted of its category."""
        sets = self.dummies
        return resolving.plus(
            columns=[m for name in resolving.columns if name in sets for m in sets[name].members],
            edges=[(a, m) for a, b in resolving.edges if b in sets for m in sets[b].members],
        )

    def notes(self, schema: Schema) -> list[Note]:
        notes = schema.notes()
        if self.derived:
            text = f"Recomputed in every counterfactual: {_equations(self.derived.values())}."
            notes.append(Note(text, "derived"))
        if self.stranded:
            text = (
                f"In every row, {_equations(self.stranded)}. The graph moves some of these columns "
                "and holds others fixed, so the counterfactuals break that relation. Add the edges."
            )
            notes.append(Note(text, "broken_relation", "warning"))
        for members in dict.fromkeys(each.members for each in self.dummies.values()):
            notes.append(Note(f"Dummies that move as one category: {listing(members)}.", "dummies"))
        if self.ties:
            pairs = [f"{name} with {', '.join(map(str, ties))}" for name, ties in self.ties.items()]
            text = f"Some combinations never occur, so these move together: {_joined(pairs)}."
            notes.append(Note(text, "ties"))
        if coded := [
            f"{code:g} in {column.name}"
            for column in schema.columns
            for code in column.gaps
            if not np.isnan(code)
        ]:
            text = (
                f"Read as a code for unknown, not as a quantity: {_joined(coded)}. To undo that, "
                "give the column a kind in `mechanisms`."
            )
            notes.append(Note(text, "gap_codes"))
        if codes := [column.name for column in schema.columns if column.coded]:
            text = f"Adjusted for by level, as no smooth curve serves: {listing(codes)}."
            notes.append(Note(text, "codes"))
        if self.screened:
            text = (
                f"Columns with over {MANY_PARENTS} parents rest on the group and on the parents "
                f"that clearly predict them: {listing(self.screened, 5)}. What passes through the "
                "others counts as the group's own effect."
            )
            notes.append(Note(text, "screened"))
        return notes


def _equations(formulas: Iterable[Formula]) -> str:
    return _joined([formula.description.equation for formula in formulas])


def _joined(items: list[str]) -> str:
    return "; ".join(items[:_SHOWN]) + f"; and {len(items) - _SHOWN} more" * (len(items) > _SHOWN)
