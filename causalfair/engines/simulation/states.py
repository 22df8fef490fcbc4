"""The counterfactuals of some rows while they are drawn, and once they are."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from causalfair._utils.arrays import Floats, Ints, first_of_each


@dataclass
class Block:
    """The counterfactuals of some rows, with equal draws of a row merged into one state."""

    rows: Ints  # positions in the data
    owner: Ints  # for each state, its position in `rows`
    values: Floats  # the encoded states
    state: Ints | None = None  # by row and draw; None while each row has one state

    def weights(self) -> Floats:
        """The share of its row's draws that each state holds."""
        if self.state is None:
            return np.ones(len(self.owner))
        return np.asarray(
            np.bincount(self.state.ravel(), minlength=len(self.owner)) / self.state.shape[1]
        )


class States:
    """A column is kept as it was drawn, so that a step costs no more in a wider table."""

    def __init__(self, start: Floats) -> None:
        self.start = np.asfortranarray(start)  # by row: the columns that all its draws share
        self.owner: Ints = np.arange(len(start))
        self.state: Ints | None = None  # by draw
        self._draw: Ints = self.owner  # one draw of each state
        self._drawn: dict[int, tuple[Floats, Ints | None]] = {}  # by state, and `state` then

    def shared(self, columns: list[int]) -> bool:
        """Whether all draws of a row agree in these columns."""
        return self._drawn.keys().isdisjoint(columns)

    def values(self, columns: list[int]) -> Floats:
        """By state."""
        table = np.empty((len(self.owner), len(columns)), order="F")
        for values, column in zip(table.T, columns, strict=True):
            own, then = self._drawn.get(column, (self.start[:, column], None))
            if then is self.state:
                values[:] = own
            else:
                own.take(self.owner if then is None else then[self._draw], out=values, mode="clip")
        return table

    def store(self, columns: list[int], values: Floats) -> None:
        """By state."""
        for column, own in zip(columns, values.T, strict=True):
            self._drawn[column] = np.ascontiguousarray(own), self.state

    def split(self, taken: Ints, n_options: int) -> Ints:
        """Part the draws that took different options. Returns one draw of each new state."""
        n_draws = len(taken) // len(self.start)
        state = self.owner.repeat(n_draws) if self.state is None else self.state
        if self.state is None or len(self.owner) < len(state):
            self.state = pd.factorize(state * n_options + taken)[0]
            self._draw = first_of_each(self.state)
            self.owner = self._draw // n_draws
        return self._draw

    def block(self, rows: Ints) -> Block:
        state = None if self.state is None else self.state.reshape(len(rows), -1)
        return Block(rows, self.owner, self.values(list(range(self.start.shape[1]))), state)
