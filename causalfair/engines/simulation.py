"""Drawing the counterfactuals of a table: an intervention carried through steps, block by block."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.stats import qmc

from causalfair._utils.arrays import (
    EVERY,
    Bools,
    Floats,
    Ints,
    distinct_rows,
    row_order,
    slices,
    take_rows,
)
from causalfair._utils.threads import in_parallel
from causalfair.engines.intervention import Intervention, Resolving, encoded_goal
from causalfair.engines.steps import PairedDraws, Step
from causalfair.graph import CausalGraph
from causalfair.inputs.bands import as_typed
from causalfair.inputs.columns import Kind, Schema
from causalfair.inputs.errors import listing, warn
from causalfair.inputs.tables import holds_numbers
from causalfair.mechanisms.cases import Cases, Draws

MAX_DRAWS = 2**16
_BLOCK_DRAWS = 2**17
_BLOCK_CELLS = 2**23  # a draw takes one for each column, and may for each level of a discrete one
_KEYS = 20  # of more ancestors than these, the parents alone tell rows apart well enough
_FEWEST_DRAWS = 16  # what a row counts as, for the arrays that it needs even without draws
_TABLED = (Kind.UNORDERED, Kind.DISCRETE)
_MOST_THREADS = 4  # more would add memory, and mostly wait for the interpreter

_BITS = 30
Words = NDArray[np.uint64]


@dataclass
class Block:
    """The counterfactuals of some rows, with equal draws of a row merged into one state."""

    rows: Ints  # positions in the data
    owner: Ints  # for each state, its position in `rows`
    values: Floats  # the encoded states
    state: Ints | None = None  # by row and draw; None while each row has one state

    def weights(self) -> Floats:
        """Give the share of its row's draws that each state holds."""
        if self.state is None:
            return np.ones(len(self.owner))
        return np.asarray(
            np.bincount(self.state.ravel(), minlength=len(self.owner)) / self.state.shape[1]
        )


class States:
    """The counterfactuals of a block while they are drawn. Equal draws of a row are one state.

    A column is kept as it was drawn, so that a step costs no more in a wider table.
    """

    def __init__(self, start: Floats) -> None:
        self.start = np.asfortranarray(start)  # by row: the columns that all its draws share
        self.owner: Ints = np.arange(len(start))
        self.state: Ints | None = None  # by draw
        self._draw: Ints = self.owner  # one draw of each state
        self._drawn: dict[int, tuple[Floats, Ints | None]] = {}  # by state, and `state` then

    def varies(self, column: int) -> bool:
        """Whether a row's draws may differ in a column."""
        return column in self._drawn

    def values(self, columns: list[int]) -> Floats:
        """Give the values of some columns, with a row for each state."""
        table = np.empty((len(self.owner), len(columns)), order="F")
        for values, column in zip(table.T, columns, strict=True):
            own, then = self._drawn.get(column, (self.start[:, column], None))
            if then is self.state:
                values[:] = own
            else:
                own.take(self.owner if then is None else then[self._draw], out=values, mode="clip")
        return table

    def store(self, columns: list[int], values: Floats) -> None:
        """Set the values of some columns, from a row for each state."""
        for column, own in zip(columns, values.T, strict=True):
            self._drawn[column] = np.ascontiguousarray(own), self.state

    def split(self, taken: Floats) -> Ints:
        """Split the states whose draws took different values. Return one draw of each."""
        owner = np.arange(len(self.start)).repeat(len(taken) // len(self.start))
        if self.state is None or len(self.owner) < len(owner):
            keys = taken[None] if self.state is None else np.array([self.state, taken])
            self._draw, self.state = _distinct_by_owner(owner, keys.T)
            self.owner = owner[self._draw]
        return self._draw

    def block(self, rows: Ints) -> Block:
        state = None if self.state is None else self.state.reshape(len(rows), -1)
        return Block(rows, self.owner, self.values(list(range(self.start.shape[1]))), state)


class Simulation:
    """The rows of a table on their way to a target.

    `steps` gives the steps by which an intervention moves `nodes`.
    """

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
        own_noise: bool = True,
    ) -> None:
        resolving.check_free(target)
        self.steps, self.data, self.resolving, self.recorded = steps, data, resolving, recorded
        self.graph, self.schema, self.nodes = graph, schema, nodes
        self.seed, self.concurrent, self.own_noise = seed, concurrent, own_noise
        self.factual = np.asfortranarray(self.schema.encode(data, self.nodes))
        self._keys: dict[tuple[int, ...], Ints] = {}  # copies have the same rows, and share it
        self._salt: list[Ints] = []
        self.goals = self._encoded(target, self.factual)  # by row
        self.target = {  # a continuous attribute has no one code
            name: float(schema[name].levels.index(to)) if schema[name].levels else np.nan
            for name, to in target.items()
        }

    @property
    def moves(self) -> Bools:
        """The rows that are not yet where they are sent."""
        return np.asarray(
            (self.factual[:, self.schema.positions(self.target)] != self.goals).any(axis=1)
        )

    @cached_property
    def _alike(self) -> Ints:
        """An order in which similar rows share a block, where equal counterfactuals merge."""
        return row_order(self.factual.T, len(self.factual))

    def blocks(self, n_draws: int | None) -> Iterator[Block]:
        """Draw the rows that change group, block by block; for `None`, the typical draw."""
        names = list(self.target)
        differs = self.factual[:, self.schema.positions(names)] != self.goals
        first, pattern = distinct_rows(differs)
        for i, mask in enumerate(differs[first]):
            changed = tuple(name for name, moves in zip(names, mask, strict=True) if moves)
            if not changed:
                continue
            # A column that is set to the value it already has must not follow the others.
            resolving = self.resolving.plus(columns=set(names) - set(changed))
            steps = self.steps(Intervention(self.graph, changed, resolving, self.recorded))
            rows = self._alike[pattern[self._alike] == i]
            size = self._block_rows(steps, n_draws or 1)
            yield from in_parallel(
                partial(self._run, steps=steps, n_draws=n_draws),
                [rows[part] for part in slices(len(rows), 1, size)],
                most_threads=_MOST_THREADS if self.concurrent else 1,
                each=2,
            )

    def typical(self) -> Floats:
        """Give each row's typical counterfactual, encoded."""
        values = self.factual.copy()
        for block in self.blocks(None):
            values[block.rows] = block.values
        return values

    def draws(self, n_draws: int) -> Floats:
        """Give every draw, encoded, by draw and row."""
        values = np.tile(self.factual, (n_draws, 1, 1))
        for block in self.blocks(n_draws):
            values[:, block.rows] = block.values[
                block.owner if block.state is None else block.state.T
            ]
        return values

    def towards(self, targets: Sequence[dict[Hashable, Hashable]], choice: Ints) -> Self:
        """Copy the simulation, with each row sent to the one of `targets` in `choice`."""
        other = copy(self)
        other.goals = np.empty_like(self.goals)
        for each in np.unique(choice):
            other.goals[choice == each] = self._encoded(targets[each], self.factual[choice == each])
        return other

    def setting(self, goals: Mapping[Hashable, Floats]) -> Self:
        """Copy the simulation, with nodes set to an encoded value for each row."""
        self.resolving.check_free(goals)
        other, names = copy(self), [name for name in self.nodes if name in goals]
        other.target = dict.fromkeys(names, np.nan)  # the rows share no one target
        other.goals = np.column_stack([goals[name] for name in names])
        return other

    def by(self, steps: Callable[[Intervention], list[Step]]) -> Self:
        """Copy the simulation, with the same random numbers and other steps."""
        other = copy(self)
        other.steps, other._alike = steps, self._alike
        return other

    def apart(self) -> Self:
        """Copy the simulation, with random numbers of their own for rows that are equal."""
        other = copy(self)
        other._salt = [np.arange(len(self.data))]
        return other

    def by_ancestors(self) -> Self:
        """Copy the simulation, with random numbers that only a node and its ancestors decide."""
        other = copy(self)
        other.own_noise = False
        return other

    def seeds(self) -> Ints:
        """Give each row a seed for other random choices. Only the row's values decide it."""
        key = self._key(tuple(sorted(self.schema.positions(self.nodes))))
        return hashed(seeded(self.seed, 0, len(key)), [key, *self._salt])

    def responses(self, step: Step, rows: Ints, draw: Ints, n_draws: int, values: Floats) -> Floats:
        """Give what a step makes of some rows at a draw each, had its parents other `values`."""
        columns, parents = map(self.schema.positions, (step.columns, step.parents))
        moved, seen = self.factual[:, columns][rows], self.factual[:, parents][rows]
        if not len(active := np.flatnonzero((seen != values[:, parents]).any(axis=1))):
            return moved
        first, case = distinct_rows(np.c_[rows, values[:, parents]][active])
        chosen = active[first]
        cases = Cases(moved[chosen], seen[chosen], values[:, parents][chosen])
        if step.random:
            own, place = np.unique(rows[active], return_inverse=True)
            draws = self._draws(step, own, n_draws, case, place * n_draws + draw[active])
            options, choice = step.move(cases, draws)
        else:
            options, choice = step.move(cases, Draws.typical_of(len(chosen)))
            choice = choice[case]
        moved[active] = options[choice]
        return moved

    def in_target(self, rows: Floats) -> Bools:
        """Whether rows are in the target's groups, whatever their continuous attributes."""
        codes = {name: code for name, code in self.target.items() if self.schema[name].levels}
        groups = rows[:, self.schema.positions(codes)]
        return np.asarray(np.equal(groups, list(codes.values())).all(axis=1))

    def frame(self, rows: Ints, values: Floats, columns: Iterable[Hashable]) -> pd.DataFrame:
        """Decode counterfactuals of `rows` into a table like the data."""
        table = self.data[list(columns)].take(rows)
        for at in self.schema.positions(name for name in self.nodes if name in table.columns):
            column, moved = self.schema.columns[at], values[:, at]
            changed = moved != self.factual[:, at].take(rows)
            if column.unbounded or changed.any():
                table[column.name] = column.overwrite(table[column.name], moved, changed)
        return table

    def _encoded(self, target: dict[Hashable, Hashable], factual: Floats) -> Floats:
        goals = factual[:, self.schema.positions(target)]
        for own, (name, to) in zip(goals.T, target.items(), strict=True):
            own[:] = encoded_goal(self.schema[name], to, own)
        return goals

    def _block_rows(self, steps: list[Step], n_draws: int) -> int:
        """Choose how many rows a block may have, so that its memory is bounded."""
        columns = [self.schema[name] for step in steps for name in step.columns]
        widest = max((len(c.values) for c in columns if c.kind in _TABLED), default=1)
        per_row = max(n_draws if any(step.random for step in steps) else 1, _FEWEST_DRAWS)
        most = min(_BLOCK_DRAWS, _BLOCK_CELLS // max(widest, len(self.schema.names)))
        return max(1, most // per_row)

    def _run(self, rows: Ints, steps: list[Step], n_draws: int | None) -> Block:
        """Carry one block through all the steps."""
        factual = take_rows(self.factual, rows)
        states = States(factual.copy(order="F"))
        states.start[:, self.schema.positions(self.target)] = self.goals[rows]
        for step in steps:
            self._advance(states, step, rows, factual, n_draws)
        return states.block(rows)

    def _advance(
        self, states: States, step: Step, rows: Ints, factual: Floats, n_draws: int | None
    ) -> None:
        """Carry a block through one step, asking it once for each distinct case."""
        cases, case = self._cases(states, step, factual)
        if not len(cases.values):
            return
        columns = self.schema.positions(step.columns)
        own, by_row = factual[:, columns], len(case) == len(rows)
        if n_draws is None or not step.random:
            options, choice = step.move(cases, Draws.typical_of(len(cases.values)))
            values, moves = own if by_row else own[states.owner], case >= 0
            values[moves] = options[choice[case[moves]]]
            if by_row:
                states.start[:, columns] = values
            else:
                states.store(columns, values)
            return

        drawn = case.repeat(n_draws) if by_row else case[states.state]
        moves = drawn >= 0
        kept = EVERY if moves.all() else moves
        options, choice = step.move(cases, self._draws(step, rows, n_draws, drawn[kept], kept))
        taken = len(options) + np.arange(len(rows)).repeat(n_draws)
        taken[kept], options = choice, np.vstack([options, own])
        # A step of one column may offer the same value many times.
        first = states.split(options.take(taken) if len(columns) == 1 else taken * 1.0)
        states.store(columns, options.take(taken[first], axis=0))

    def _cases(self, states: States, step: Step, factual: Floats) -> tuple[Cases, Ints]:
        """List the distinct changes in a step's parents, and give each state's; -1 for none.

        While a row's draws agree in the parents, the row stands for all its states.
        """
        columns, parents = map(self.schema.positions, (step.columns, step.parents))
        accepted = self.resolving.into(step.columns[0])
        held = np.array([name in accepted for name in step.parents], dtype=bool)
        seen, changed = factual[:, parents], states.start[:, parents]
        changed[:, held] = seen[:, held]
        owner: Ints = np.arange(len(factual))
        case = owner
        if varied := [i for i, at in enumerate(parents) if states.varies(at) and not held[i]]:
            drawn = states.values([parents[i] for i in varied])
            first, case = _distinct_by_owner(states.owner, drawn)
            owner = states.owner[first]
            seen, changed = take_rows(seen, owner), take_rows(changed, owner)
            changed[:, varied] = take_rows(drawn, first)
        if not (differs := (seen != changed).any(axis=1)).all():
            active = np.flatnonzero(differs)
            seen, changed = take_rows(seen, active), take_rows(changed, active)
            owner = owner[active]
            case = np.where(differs, differs.cumsum() - 1, -1)[case]
        return Cases(factual[:, columns].take(owner, axis=0), seen, changed), case

    def _draws(
        self, step: Step, rows: Ints, n_draws: int, case: Ints, kept: Ints | Bools | slice
    ) -> Draws:
        """Give a step the `kept` ones among all the draws of some rows, each with its case."""
        uniform = self._uniforms(step, rows, n_draws)[kept]
        if not step.paired:
            return Draws(case, uniform)
        spare = self._uniforms(step, rows, n_draws, spare=True)[kept]
        return PairedDraws(case, uniform, spare=spare)

    def _uniforms(self, step: Step, rows: Ints, n_draws: int, spare: bool = False) -> Floats:
        """Give a step its random numbers, by row and draw. Only the row's values decide them."""
        graph = self.graph
        moving = graph.descendants(*graph.sensitive)
        dimension = moving.index(step.columns[0]) + spare * len(moving)
        if self.own_noise:
            # The columns beside it take part, or all who share its value would err alike.
            later = {graph.outcome, *graph.descendants(*step.columns)}
            names = {*step.columns, *step.parents, *(set(self.nodes) - later)}
            keys = [self._key(tuple(sorted(self.schema.positions(names))))]
        else:
            ancestors = graph.ancestors(*step.columns)
            names = {*step.columns, *step.parents, *(ancestors if len(ancestors) <= _KEYS else ())}
            keys = [self._key((i,)) for i in sorted(self.schema.positions(names))]
        keys += self._salt
        state = hashed(seeded(self.seed, dimension, len(rows)), (key[rows] for key in keys))
        return uniforms(state, dimension, n_draws).ravel()

    def _key(self, columns: tuple[int, ...]) -> Ints:
        """Code each row by its values' places among the training values, whatever the units."""
        if columns not in self._keys:
            if len(columns) == 1:
                (at,) = columns
                self._keys[columns] = self.schema.columns[at].nearest_position(self.factual[:, at])
            else:
                start = np.zeros(len(self.factual), dtype=np.uint64)
                self._keys[columns] = hashed(start, (self._key((at,)) for at in columns))
        return self._keys[columns]


def _distinct_by_owner(owner: Ints, columns: Floats) -> tuple[Ints, Ints]:
    from causalfair.engines.states_kernel import distinct_by_owner

    return distinct_by_owner(owner, columns)


def warn_of_setting(simulation: Simulation) -> None:
    """Warn of values outside the training range, and of blocks that cannot follow."""
    for text in out_of_range(simulation):
        warn(text)
    goals, graph = simulation.target, simulation.graph
    reached = {*goals, *graph.descendants(*goals)}
    for block in graph.blocks:
        named = [name for name in block if name in goals]
        if named and (held := [name for name in block if name not in reached]):
            warn(
                f"The graph does not say how {listing(named, 3)} affects the rest of its block, so "
                f"these are left as they were: {listing(held, 5)}. To let them follow, list the "
                "mediators in causal order."
            )


def out_of_range(simulation: Simulation) -> list[str]:
    """Write a warning for each column that is set beyond the values seen in training."""
    texts, schema = [], simulation.schema
    for name, goals in zip(simulation.target, simulation.goals.T, strict=True):
        column, own = schema[name], simulation.factual[:, schema.positions([name])[0]]
        low, high = column.values[[0, -1]]
        outside = ((goals < low) | (goals > high)) & (goals != own) & (column.gap_state(goals) == 0)
        if outside.any():
            ends, example = column.decode(np.array([low, high])), column.decode(goals[outside][:1])
            if holds_numbers(ends):
                ends, example = (
                    [as_typed(float(f"{v:.6g}")) for v in sorted(each)] for each in (ends, example)
                )
            texts.append(
                f"{name!r} is set outside the range seen in training ({listing(ends[:1])} to "
                f"{listing(ends[1:])}) in {outside.sum():,} of {len(goals):,} rows, for example to "
                f"{listing(example)}. The value is kept, but its effects are extrapolated, and the "
                "columns that follow stay within their own ranges."
            )
    return texts


def hashed(start: Words, keys: Iterable[Ints]) -> Words:
    """Fold some keys into each row's hash."""
    for key in keys:
        start = _mix(start + key.astype(np.uint64))
    return start


def seeded(seed: int, dimension: int, n_rows: int) -> Words:
    """Start each row's hash from the seed and from a dimension of the sequence."""
    return _mix(_mix(np.full(n_rows, seed, dtype=np.uint64)) + np.uint64(dimension))


def uniforms(state: Words, dimension: int, n_draws: int) -> Floats:
    """Give each row one coordinate of a Sobol sequence, digitally shifted by its hash.

    The shared sequence spreads a row's draws evenly over all nodes at once. The shift makes
    the remaining errors independent between rows, so that they average out.
    """
    shift = (state >> np.uint64(64 - _BITS)).astype(np.uint32)
    points: Floats = ((shift[:, None] ^ _sobol(dimension, n_draws)) + 0.5) / 2**_BITS
    return points


@lru_cache(maxsize=256)
def _sobol(dimension: int, n_draws: int) -> NDArray[np.uint32]:
    """Give one dimension of a Sobol sequence, as integers."""
    sequence = qmc.Sobol(dimension + 1, scramble=False, bits=_BITS, rng=0)
    points = sequence.random_base2((n_draws - 1).bit_length())[:n_draws, dimension]
    words: NDArray[np.uint32] = (points * 2**_BITS).astype(np.uint32)
    return words


def _mix(x: Words) -> Words:
    """Scramble bits by the SplitMix64 finaliser."""
    x = x + np.uint64(0x9E3779B97F4A7C15)
    x = (x ^ (x >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return x ^ (x >> np.uint64(31))
