"""What sending rows to a destination does to their scores and decisions."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from causalfair._utils.arrays import Bools, Floats, Ints, distinct_rows, slices, take_rows
from causalfair._utils.progress import progress
from causalfair._utils.threads import in_parallel
from causalfair.counterfactuals.options import Settings
from causalfair.counterfactuals.question import Outputs, Question
from causalfair.engines.base import CounterfactualEngine
from causalfair.engines.intervention import Resolving
from causalfair.engines.simulation import Block, Simulation
from causalfair.inputs.models import score_changes

_CELLS_AT_ONCE = 2**23
_CELLS_TO_SCORE, _DRAWS_TO_SCORE = 2**20, 2**17
_THREADED_FROM = 2**14  # draws of one engine; with fewer, threads mostly wait for the interpreter
_FIRST_DRAWS = {2**12: 64, 2**13: 32, 2**18: 16, np.inf: 8}  # up to so many distinct rows
_ALL_BUT_SURE = 0.95  # a flip probability
_GROWTH = 4  # of a doubtful person's draws, from one round to the next
# In standard errors of independent draws. Sobol draws err about half as much, so both are generous.
_BORDERLINE_ERRORS = 2.0
_DOUBT_ERRORS = 1.5
_LATER_DOUBT_ERRORS = 0.75  # many draws are more even, and whoever is nearer is marked borderline


class Effects(NamedTuple):
    """By row, or by row and destination. NaN where a figure was not asked for or has no meaning."""

    mean: Floats  # the change in score, in `Question.unit`s
    spread: Floats  # its standard deviation over draws
    gain: Floats  # the chance of a better decision
    loss: Floats  # and of a worse one

    @property
    def flip(self) -> Floats:
        """The chance of another decision; of grades, that of a move in the likelier direction."""
        return np.asarray(np.maximum(self.gain, self.loss))

    def at(self, destination: Ints) -> "Effects":
        """Pick one destination for each row; -1 picks none."""
        rows = np.arange(len(destination))
        return Effects(*(np.where(destination >= 0, t[rows, destination], np.nan) for t in self))


def as_the_model_sees(simulation: Simulation, block: Block) -> tuple[Ints, Floats]:
    """Give each state's row, and its values with the accepted edges into the model set back."""
    rows, values = block.rows[block.owner], block.values.copy(order="K")
    held = simulation.resolving.into(simulation.graph.outcome)
    at = simulation.schema.positions(held.intersection(simulation.nodes))
    values[:, at] = simulation.factual[:, at][rows]
    return rows, values


def rescore(
    question: Question, simulation: Simulation, people: Ints, rows: Ints, values: Floats
) -> Outputs:
    """Put encoded counterfactuals to the model. Those that it cannot tell apart are scored once.

    `people` are the simulation's rows in the data, and `rows` each state's place among them.
    Where nothing changed, the outputs are exactly the factual ones.
    """
    owners, columns = people[rows], question.scorer.columns
    at = simulation.schema.positions(name for name in simulation.nodes if name in columns)
    changed = np.zeros(len(rows), dtype=bool)
    for position in at:
        changed |= values[:, position] != simulation.factual[:, position][rows]
    differs = np.flatnonzero(changed)
    keys, rest = np.empty((1 + len(at), len(differs))), question.distinct.rest[owners] * 1.0
    for key, column in zip(keys, [rest, *(values[:, i] for i in at)], strict=True):
        column.take(differs, out=key, mode="clip")
    first, same = distinct_rows(keys.T)
    scored = differs[first]
    frame = simulation.frame(rows[scored], take_rows(values, scored), columns)
    found = question.outputs(frame, owners[scored])
    factual = question.scores[owners]
    scores, levels = factual.copy(), question.levels[owners]
    scores[differs], levels[differs] = found.scores[same], found.levels[same]
    unchanged = score_changes(scores, factual) == 0
    if not question.settings.own_decisions:  # rounding alone must not carry a score over a cut
        levels = np.where(unchanged, question.levels[owners], levels)
    return Outputs(np.where(unchanged, factual, scores), levels)


def _scored_together(
    question: Question, simulation: Simulation, people: Ints, blocks: list[Block]
) -> Iterator[tuple[Block, Floats]]:
    """Score some blocks in one call of the model. Each comes with its scores above its levels."""
    owners, values = zip(*(as_the_model_sees(simulation, block) for block in blocks), strict=True)
    outputs = rescore(question, simulation, people, np.concatenate(owners), np.vstack(values))
    pieces = np.split(np.array(outputs), np.cumsum(list(map(len, owners)))[:-1], axis=1)
    return zip(blocks, pieces, strict=True)


def _gathered(blocks: Iterable[Block]) -> Iterator[list[Block]]:
    """Gather small blocks, since making a table for the model costs much however short it is."""
    held, cells, draws = list[Block](), 0, 0
    for block in blocks:
        held.append(block)
        cells += block.values.size
        draws += 0 if block.state is None else block.state.size
        if cells >= _CELLS_TO_SCORE or draws >= _DRAWS_TO_SCORE:
            yield held
            held, cells, draws = [], 0, 0
    if held:
        yield held


def outputs_by_draw(
    question: Question,
    rows: Ints,
    destinations: Ints,
    n_draws: int,
    variants: Sequence[CounterfactualEngine] = (),
) -> Outputs:
    """Score each row at its own one of `destinations`, by engine, draw and row.

    The question's own engine comes first, and then its variants, on the same random numbers.
    """
    facts = np.array([question.scores[rows], question.levels[rows]])
    table = np.tile(facts[:, None, None], (1, 1 + len(variants), n_draws, 1))
    cells = (1 + len(variants)) * n_draws * len(question.engine.graph.nodes)
    for part in slices(len(rows), cells, _CELLS_AT_ONCE):
        own = question.simulation_to_each(rows[part], destinations[part])
        runs = [own, *(own.by(partial(each.steps, nodes=own.nodes)) for each in variants)]
        threads = None if own.concurrent and len(rows[part]) * n_draws >= _THREADED_FROM else 1
        found = in_parallel(lambda run: list(run.blocks(n_draws)), runs, most_threads=threads)
        if not (drawn := [(i, block) for i, each in enumerate(found) for block in each]):
            continue
        # Scored together, so that a state which several engines reach is scored once.
        scored = _scored_together(question, own, rows[part], [block for _, block in drawn])
        for (i, _), (block, piece) in zip(drawn, scored, strict=True):
            by_draw = piece[:, None] if block.state is None else piece[:, block.state.T]
            table[:, i][..., part.start + block.rows] = by_draw
    return Outputs(*table)


def recalled_by_draw(
    question: Question,
    rows: Ints,
    destinations: Ints,
    n_draws: int,
    variants: Sequence[CounterfactualEngine],
) -> Outputs:
    """Do as `outputs_by_draw`, with the scores that the last audit found if it asked the same."""
    draw = partial(outputs_by_draw, question, rows, destinations, n_draws, variants)
    if question.memory is None:
        return draw()
    key = "variants", *_naming(question, rows), destinations.tobytes(), n_draws, *variants
    scores = question.recall(key, lambda: draw().scores)
    return Outputs(scores, question.decided(scores, rows))


def _naming(question: Question, rows: Ints) -> tuple[bytes, bytes]:
    """Name some rows in a key. Their scores tell the audited table from the engine's own."""
    return rows.tobytes(), question.scores[rows].tobytes()


def effects_on(
    question: Question,
    rows: Ints,
    destination: int,
    resolving: Resolving | None = None,
    bar: Any = None,
) -> Effects:
    """Send some rows to one destination, each with its own number of draws."""
    table, draws = np.zeros((len(Effects._fields), len(rows))), question.draws_for(rows)
    moves = ~question.stays[question.groups.of_row[rows], destination]
    for count in np.unique(draws[moves]).tolist():
        here = moves & (draws == count)
        table[:, here] = _drawn(question, rows[here], destination, resolving, count, bar)
    if not question.rule.decides:
        table[2:] = np.nan
    return Effects(*table)


def _drawn(
    question: Question,
    rows: Ints,
    destination: int,
    resolving: Resolving | None,
    n_draws: int,
    bar: Any,
) -> Floats:
    def scored() -> Iterator[tuple[Ints, Ints, Floats, Outputs]]:
        simulation = question.simulation(rows, destination, resolving)
        for blocks in _gathered(simulation.blocks(n_draws)):
            for block, outputs in _scored_together(question, simulation, rows, blocks):
                yield block.rows, block.owner, block.weights(), Outputs(*outputs)
                if bar is not None:
                    bar.update(len(block.rows))

    # Who gets more draws depends on the threshold, so only the first ones are worth keeping.
    recalled = question.memory is not None and n_draws == first_draws(question)
    key = "draws", *_naming(question, rows), destination, resolving, n_draws
    blocks = question.recall(key, lambda: list(scored())) if recalled else scored()
    table = np.zeros((len(Effects._fields), len(rows)))
    for places, owner, weights, outputs in blocks:
        people = rows[places[owner]]
        factual = question.scores[people]
        levels = question.decided(outputs.scores, people) if recalled else outputs.levels
        change = (outputs.scores - factual) / question.settings.unit(factual)
        mean = np.bincount(owner, weights * change)
        variance = np.bincount(owner, weights * (change - mean[owner]) ** 2)
        steps = levels - question.levels[people]
        gain, loss = (np.bincount(owner, weights * way) for way in (steps > 0, steps < 0))
        table[:, places] = mean, np.sqrt(variance), gain.round(12), loss.round(12)
    return table


def effects_by_destination(
    question: Question, destinations: Iterable[int], resolving: Resolving | None = None
) -> Effects:
    """Send every row to each of some destinations."""
    table = _table(question, question.distinct.first, list(destinations), resolving)
    return Effects(*table[:, question.distinct.twin])


def label_effects(question: Question) -> Effects | None:
    """Swap the label alone, with whatever is computed from it. None if the model reads neither.

    No equation is fitted for this, so the effects are exact.
    """
    engine, columns = question.engine, question.groups.columns
    carriers, derived = set(columns), engine._structure.derived
    for name in engine.graph.nodes:
        if name in derived and carriers.intersection(derived[name].source_names):
            carriers.add(name)
    if carriers.isdisjoint(question.scorer.columns) or question.scorer.recorded is not None:
        return None
    held = question.resolving.plus(columns=set(engine.graph.nodes) - carriers)
    named = question.settings.to is not None
    return effects_by_destination(
        question, question.candidates() if named else range(len(question.destinations)), held
    )


def first_draws(question: Question) -> int:
    """Count the draws that everyone gets. Where nobody can be flagged, that is all of them.

    A large table needs fewer from each for its counts. Its size is that of the engine's own rows,
    so that a person gets the same draws in any batch.
    """
    most, size = question.settings.n_draws, question.engine._n_distinct_rows
    if not question.settings.can_flag:
        return most
    usual = max(_FIRST_DRAWS.values())
    share = next(count for rows, count in _FIRST_DRAWS.items() if size <= rows) / usual
    return min(most, int(share * max(usual, most // _GROWTH)))


class Settled(NamedTuple):
    """The effects by row and destination, once each row has had the draws that it needs."""

    question: Question  # knows each row's draws, so that what is asked of it later agrees
    effects: Effects
    # From the draws that everyone had. Counts need these: who got more depends on their luck in
    # the first ones, so a sum of `effects` leans towards the commoner side of the limit.
    even: Effects


def settle(question: Question, destinations: Iterable[int], least_flip: float = 0.5) -> Settled:
    """Find the effects in rounds, with more draws each time for those whose flag is in doubt.

    A flip probability under `least_flip` is known to be too little for a flag.
    """
    asked, count, most = list(destinations), first_draws(question), question.settings.n_draws
    first, twin = question.distinct.first, question.distinct.twin
    draws, targets = np.full(len(first), count), question.targets()[first]
    table = _table(replace(question, draws=draws[twin]), first, asked)
    errors, even = _DOUBT_ERRORS, Effects(*table[:, twin])
    while count < most:
        own, slack = Effects(*table).at(targets), errors / np.sqrt(count)
        doubtful = _could_go_either_way(question.settings, own, slack)
        if question.settings.tolerance is None:
            doubtful &= own.flip + _DOUBT_ERRORS / np.sqrt(count) / 2 > least_flip
        if question.is_small:
            # A flag must outlast fitting error, which here puts its limit well above one half.
            doubtful |= (own.flip > 0.5) & (own.flip < _ALL_BUT_SURE)
        doubtful &= draws == count
        draws[doubtful] = count = min(_GROWTH * count, most)
        table[:, doubtful] = _table(replace(question, draws=draws[twin]), first[doubtful], asked)
        errors = _LATER_DOUBT_ERRORS
    return Settled(replace(question, draws=draws[twin]), Effects(*table[:, twin]), even)


def _table(
    question: Question, rows: Ints, destinations: list[int], resolving: Resolving | None = None
) -> Floats:
    table = np.full((len(Effects._fields), len(rows), len(question.destinations)), np.nan)
    total = int((~question.stays[question.groups.of_row[rows]][:, destinations]).sum())
    with progress(total, "Scoring counterfactuals", "row") as bar:
        for destination in destinations:
            table[:, :, destination] = effects_on(question, rows, destination, resolving, bar)
    return table


def exceeds_limits(settings: Settings, effect: Floats, flip: Floats) -> Bools:
    """Mark those whose decision probably changes, or whose score changes past the tolerance."""
    tolerance = np.inf if settings.tolerance is None else settings.tolerance
    return (flip > 0.5) | (np.abs(effect) > tolerance)


def better_off(question: Question, effects: Effects) -> Bools:
    """Mark those who would gain. A likely flip says so itself, whatever the mean score does."""
    rises = question.rule.sign * effects.mean > 0
    return np.where(effects.flip > 0.5, effects.gain > effects.loss, rises)


def borderline(question: Question, effects: Effects) -> Bools:
    """Mark those whom other draws could carry to the other side of a limit."""
    slack = _BORDERLINE_ERRORS / np.sqrt(question.settings.n_draws)
    return _could_go_either_way(question.settings, effects, slack)


def _could_go_either_way(settings: Settings, effects: Effects, slack: float) -> Bools:
    """Mark those within `slack` standard deviations of one draw from a limit."""

    def exceeds_with(error: float) -> Bools:
        size = np.maximum(np.abs(effects.mean) + error * effects.spread, 0)
        return exceeds_limits(settings, size, effects.flip + error / 2)

    return np.asarray(exceeds_with(slack) != exceeds_with(-slack))
