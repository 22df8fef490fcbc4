"""Columns of a block that rule out some combinations, such as a job and the schooling it needs.

The engine puts such columns in an order, to move them together between groups. That order is no
claim of cause, so here neither follows the other, and a route must avoid what never occurs.
"""

from collections.abc import Hashable

import numpy as np

from causalfair._utils.arrays import Bools, Floats, Ints
from causalfair.engines.base import CounterfactualEngine
from causalfair.engines.structure import cells_of

_EXPECTED = 5  # rows; chance alone leaves such a cell empty less than once in a hundred


class Tie:
    """Two tied columns, and the combinations of them that training rules out."""

    def __init__(self, engine: CounterfactualEngine, names: tuple[Hashable, Hashable]) -> None:
        self.at = engine.schema_.positions(names)
        self.values, self.cells = [], []
        for column, own in zip(
            engine.schema_.select(names), engine.training_rows(names).T, strict=True
        ):
            values, first = np.unique(own, return_index=True)
            self.values.append(values)
            self.cells.append(cells_of(column, own)[first])
        seen = np.zeros([cells.max() + 1 for cells in self.cells])
        np.add.at(seen, self._cell(engine.training_rows()), 1)
        expected = np.outer(seen.sum(axis=1), seen.sum(axis=0)) / seen.sum()
        self.ruled_out = (seen == 0) & (expected >= _EXPECTED)

    def broken(self, before: Floats, after: Floats) -> Bools:
        """Mark the encoded rows that a change takes into a combination that is ruled out."""
        return np.asarray(self.ruled_out[self._cell(after)] & ~self.ruled_out[self._cell(before)])

    def _cell(self, rows: Floats) -> tuple[Ints, ...]:
        return tuple(
            cells.take(np.searchsorted(values, rows[:, at]), mode="clip")
            for at, values, cells in zip(self.at, self.values, self.cells, strict=True)
        )


def tied_pairs(*engines: CounterfactualEngine) -> set[tuple[Hashable, Hashable]]:
    """List the engines' tied columns, the earlier one first. Each of a set of dummies is tied."""
    pairs = set()
    for structure in (engine._structure for engine in engines):
        for name, earlier in structure.ties.items():
            members = structure.dummies[name].members if name in structure.dummies else (name,)
            pairs |= {(other, member) for other in earlier for member in members}
    return pairs
