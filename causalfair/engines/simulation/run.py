"""Carrying an intervention through steps, block by block."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np
import pandas as pd

from causalfair._utils.arrays import (
    Bools,
    Floats,
    Ints,
    distinct_rows,
    first_of_each,
    slices,
)
from causalfair._utils.threads import in_parallel
from causalfair.engines.simulation.intervention import Intervention, Resolving
from causalfair.engines.simulation.noise import uniforms
from causalfair.engines.simulation.steps import PairedDraws, Step
from causalfair.graph import CausalGraph
from causalfair.inputs.encoding.columns import Kind
from causalfair.inputs.encoding.schema import Schema
from causalfair.mechanisms.core.cases import Cases, Draws

MAX_DRAWS = 2**16
_BLOCK_DRAWS = 2**18
_BLOCK_CHANCES = 2**23  # a discrete column may take a chance for each level and case
_FEWEST_DRAWS = 16  # what a row counts as, for the arrays that it needs even without draws
_TABLED = (Kind.UNORDERED, Kind.DISCRETE)
_MOST_THREADS = 4  # more would add memory, and mostly wait for the interpreter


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


class Simulation:
    """The rows of a table, sent to one group. `steps` says how an intervention moves `nodes`."""

    def __init__(
        self,
        steps: Callable[[Intervention], list[Step]],
        data: pd.DataFrame,
        target: dict[Hashable, Hashable],
        resolving: Resolving,
        *,
        graph: CausalGraph,
        schema: Schema,
        nodes: list[Hashable],
        seed: int,
        concurrent: bool,
        recorded: Hashable | None = None,
    ) -> None:
        resolving.check_free(target)
        self.steps, self.data, self.resolving, self.recorded = steps, data, resolving, recorded
        self.graph, self.schema, self.nodes = graph, schema, nodes
        self.seed, self.concurrent = seed, concurrent
        self.factual = self.schema.encode(data, self.nodes)
        self.target = {n: float(self.schema[n].levels.index(label)) for n, label in target.items()}
        self.goals = np.tile(list(self.target.values()), (len(data), 1))  # by row

    def blocks(self, n_draws: int | None) -> Iterator[Block]:
        """Blocks that cover every row that changes group; `None` draws means the typical one."""
        names = list(self.target)
        differs = self.factual[:, self.schema.positions(names)] != self.goals
        first, pattern = distinct_rows(differs)
        # Rows that are alike share a block, where their equal counterfactuals can merge.
        alike = np.lexsort(self.factual.T[::-1])
        for i, mask in enumerate(differs[first]):
            changed = tuple(name for name, moves in zip(names, mask, strict=True) if moves)
            if not changed:
                continue
            # A column that is set to the value it already has must not follow the others.
            resolving = self.resolving.plus(columns=set(names) - set(changed))
            steps = self.steps(Intervention(self.graph, changed, resolving, self.recorded))
            rows, size = alike[pattern[alike] == i], self._block_rows(steps, n_draws or 1)
            yield from in_parallel(
                partial(self._run, steps=steps, n_draws=n_draws),
                [rows[part] for part in slices(len(rows), 1, size)],
                most_threads=_MOST_THREADS if self.concurrent else 1,
                each=2,
            )

    def typical(self) -> Floats:
        """One typical counterfactual per row, encoded."""
        values = self.factual.copy()
        for block in self.blocks(None):
            values[block.rows] = block.values
        return values

    def draws(self, n_draws: int) -> Floats:
        """Every draw, encoded, by draw and row."""
        values = np.tile(self.factual, (n_draws, 1, 1))
        for block in self.blocks(n_draws):
            values[:, block.rows] = block.values[
                block.owner if block.state is None else block.state.T
            ]
        return values

    def towards(self, targets: Sequence[dict[Hashable, Hashable]], choice: Ints) -> Self:
        """The same rows, each sent to the one of `targets` that `choice` gives it."""
        codes = [[self.schema[n].levels.index(each[n]) for n in self.target] for each in targets]
        other = copy(self)
        other.goals = np.array(codes, dtype=float)[choice]
        return other

    def setting(self, goals: Mapping[Hashable, Floats]) -> Self:
        """The same rows, with any nodes set to an encoded value for each row."""
        self.resolving.check_free(goals)
        other, names = copy(self), [name for name in self.nodes if name in goals]
        other.target = dict.fromkeys(names, np.nan)  # the rows share no one target
        other.goals = np.column_stack([goals[name] for name in names])
        return other

    def by(self, steps: Callable[[Intervention], list[Step]]) -> Self:
        """The same rows with the same random numbers, under other steps."""
        other = copy(self)
        other.steps = steps
        return other

    def in_target(self, rows: Floats) -> Bools:
        groups = rows[:, self.schema.positions(self.target)]
        return np.asarray(np.equal(groups, list(self.target.values())).all(axis=1))

    def frame(self, rows: Ints, values: Floats, columns: Iterable[Hashable]) -> pd.DataFrame:
        """Encoded counterfactuals of `rows` as a table like the data."""
        columns = list(columns)
        moved = [name for name in self.nodes if name in columns]
        return self.schema.overwrite(
            self.data[columns].take(rows), self.factual[rows], values, moved
        )

    def _block_rows(self, steps: list[Step], n_draws: int) -> int:
        columns = [self.schema[name] for step in steps for name in step.columns]
        widest = max((len(c.values) for c in columns if c.kind in _TABLED), default=1)
        per_row = max(n_draws if any(step.random for step in steps) else 1, _FEWEST_DRAWS)
        return max(1, min(_BLOCK_DRAWS, _BLOCK_CHANCES // widest) // per_row)

    def _run(self, rows: Ints, steps: list[Step], n_draws: int | None) -> Block:
        block = Block(rows, np.arange(len(rows)), self.factual[rows])
        block.values[:, self.schema.positions(self.target)] = self.goals[rows]
        for step in steps:
            block = self._advance(block, step, n_draws)
        return block

    def _advance(self, block: Block, step: Step, n_draws: int | None) -> Block:
        factual = self.factual[block.rows]
        columns, parents = map(self.schema.positions, (step.columns, step.parents))
        seen, changed = factual[:, parents][block.owner], block.values[:, parents]
        held = [name in self.resolving.into(step.columns[0]) for name in step.parents]
        changed[:, held] = seen[:, held]
        differs = seen != changed
        active = np.flatnonzero(differs.any(axis=1))
        if not len(active):
            return block
        # States that differ only in columns which this step ignores are one case to it.
        keys = [block.owner[active], changed[:, differs.any(axis=0)][active]]
        first, case = distinct_rows(np.column_stack(keys))
        chosen = active[first]
        cases = Cases(block.values[chosen][:, columns], seen[chosen], changed[chosen])
        if n_draws is None or not step.random:
            options, choice = step.move(cases, Draws.typical_of(len(chosen)))
            block.values[active[:, None], columns] = options[choice[case]]
            return block

        state = block.owner.repeat(n_draws) if block.state is None else block.state.ravel()
        case_of_state = np.full(len(block.owner), -1)
        case_of_state[active] = case
        drawn = case_of_state[state]
        moves = drawn >= 0
        draws = Draws(drawn[moves], self._uniforms(step, factual, n_draws)[moves])
        if step.paired:
            spare = self._uniforms(step, factual, n_draws, spare=True)[moves]
            draws = PairedDraws(draws.case, draws.uniform, spare=spare)
        options, choice = step.move(cases, draws)
        taken = np.zeros(len(state), dtype=np.intp)
        taken[moves] = choice
        refined = pd.factorize(state * len(options) + taken)[0]
        first = first_of_each(refined)
        values, moved = block.values[state[first]], moves[first]
        values[np.flatnonzero(moved)[:, None], columns] = options[taken[first][moved]]
        owner = block.owner[state[first]]
        return Block(block.rows, owner, values, refined.reshape(len(block.rows), -1))

    def _uniforms(self, step: Step, factual: Floats, n_draws: int, spare: bool = False) -> Floats:
        graph = self.graph
        known = {*step.columns, *step.parents, *graph.ancestors(*step.columns)}
        keys = (
            column.nearest_position(values)
            for column, values in zip(self.schema.columns, factual.T, strict=True)
            if column.name in known
        )
        moving = graph.descendants(*graph.sensitive)
        if (name := step.columns[0]) in moving:
            dimension = moving.index(name) + spare * len(moving)
        else:  # only an intervention on another node moves it
            dimension = 2 * (len(moving) + graph.nodes.index(name)) + spare
        return uniforms(self.seed, dimension, keys, len(factual), n_draws).ravel()
