"""What sending rows to a group does to their scores."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from causalfair._utils.arrays import Floats, Ints, distinct_rows, slices, take_rows
from causalfair._utils.progress import progress
from causalfair._utils.threads import in_parallel
from causalfair.analysis.core.adaptive_draws import first_draws, in_doubt
from causalfair.analysis.core.question import Question
from causalfair.engines.base import CounterfactualEngine
from causalfair.engines.simulation.intervention import Resolving
from causalfair.engines.simulation.run import Simulation
from causalfair.engines.simulation.states import Block
from causalfair.inputs.models import score_changes

_CELLS_AT_ONCE = 2**23


@dataclass(frozen=True)
class Effects:
    """By row and group; NaN for a group that was not asked about. In `Question.unit`s."""

    mean: Floats
    spread: Floats  # the standard deviation over draws
    flip: Floats


def as_the_model_sees(simulation: Simulation, block: Block) -> tuple[Ints, Floats]:
    """Each state's row, and its values with resolved edges into the model set back."""
    rows, values = block.rows[block.owner], block.values.copy(order="K")
    held = simulation.resolving.into(simulation.graph.outcome)
    at = simulation.schema.positions(held.intersection(simulation.nodes))
    values[:, at] = simulation.factual[:, at][rows]
    return rows, values


def rescored(
    question: Question, simulation: Simulation, people: Ints, rows: Ints, values: Floats
) -> Floats:
    """The scores of encoded counterfactuals, exactly the factual ones where nothing changed.

    `people` are the simulation's rows in the data, and `rows` each state's place among them.
    """
    factual, rest = question.scores[people[rows]], question.distinct.rest[people[rows]]
    columns = question.scorer.columns
    at = simulation.schema.positions(name for name in simulation.nodes if name in columns)
    changed = np.zeros(len(rows), dtype=bool)
    for position in at:
        changed |= values[:, position] != simulation.factual[:, position][rows]
    differs = np.flatnonzero(changed)
    keys = np.empty((1 + len(at), len(differs)))
    for key, column in zip(keys, [rest * 1.0, *(values[:, i] for i in at)], strict=True):
        column.take(differs, out=key, mode="clip")
    first, same = distinct_rows(keys.T)
    scored, scores = differs[first], factual.copy()
    table = simulation.frame(rows[scored], take_rows(values, scored), columns)
    scores[differs] = question.scorer(table)[same]
    return np.where(score_changes(scores, factual) == 0, factual, scores)


def scores_by_draw(
    question: Question,
    rows: Ints,
    groups: Ints,
    n_draws: int,
    replicates: Sequence[CounterfactualEngine] = (),
) -> Floats:
    """By engine, draw and row: the question's own engine, then its replicates on the same draws.

    Each row is sent to its own one of `groups`.
    """
    table = np.tile(question.scores[rows], (1 + len(replicates), n_draws, 1))
    cells = len(table) * n_draws * len(question.engine.graph.nodes)
    targets = [
        question.groups.as_target(group) for group in range(len(question.groups.destinations))
    ]
    for part in slices(len(rows), cells, _CELLS_AT_ONCE):
        own = question.simulation(rows[part], 0).towards(targets, groups[part])
        runs = [own, *(own.by(partial(each.steps, nodes=own.nodes)) for each in replicates)]
        threads = None if own.concurrent else 1
        found = in_parallel(lambda run: list(run.blocks(n_draws)), runs, most_threads=threads)
        if not (blocks := [(i, block) for i, each in enumerate(found) for block in each]):
            continue
        # Scored together, so that a state which several engines reach is scored once.
        owners, values = zip(*(as_the_model_sees(own, block) for _, block in blocks), strict=True)
        scores = rescored(question, own, rows[part], np.concatenate(owners), np.vstack(values))
        ends = np.cumsum(list(map(len, owners)))
        for (i, block), each in zip(blocks, np.split(scores, ends[:-1]), strict=True):
            table[i][:, part.start + block.rows] = (
                each if block.state is None else each[block.state.T]
            )
    return table


def effects_on(
    question: Question, rows: Ints, group: int, resolving: Resolving | None = None, bar: Any = None
) -> Floats:
    """For some rows: the mean and spread of the change in score, and the chance of a flip."""
    table, draws = np.empty((3, len(rows))), question.draws_for(rows)
    for count in np.unique(draws).tolist():
        here = draws == count
        table[:, here] = _drawn(question, rows[here], group, resolving, count, bar)
    return table


def _drawn(
    question: Question, rows: Ints, group: int, resolving: Resolving | None, n_draws: int, bar: Any
) -> Floats:
    simulation, threshold = question.simulation(rows, group, resolving), question.settings.threshold
    result = np.zeros((3, len(rows)))
    for block in simulation.blocks(n_draws):
        own, values = as_the_model_sees(simulation, block)
        factual = question.scores[rows[own]]
        scores = rescored(question, simulation, rows, own, values)
        change, weights = (scores - factual) / question.settings.unit(factual), block.weights()
        mean = np.bincount(block.owner, weights * change)
        variance = np.bincount(block.owner, weights * (change - mean[block.owner]) ** 2)
        result[:2, block.rows] = mean, np.sqrt(variance)
        if threshold is not None:
            flips = (scores > threshold) != (factual > threshold)
            result[2, block.rows] = np.bincount(block.owner, weights * flips).round(12)
        if bar is not None:
            bar.update(len(block.rows))
    if threshold is None:
        result[2] = np.nan
    return result


def effects_by_group(
    question: Question, groups: Iterable[int], resolving: Resolving | None = None
) -> Effects:
    return Effects(
        *_table(question, question.distinct.first, list(groups), resolving)[
            :, question.distinct.twin
        ]
    )


def settle(question: Question, groups: Iterable[int]) -> tuple[Question, Effects]:
    """The effects, from few draws where the verdict is clear, and all where it is in doubt.

    The question that comes back knows each row's draws, so that what is asked of it later agrees.
    """
    groups, first, few = list(groups), question.distinct.first, first_draws(question)
    draws = np.full(len(first), few)
    table = _table(replace(question, draws=draws[question.distinct.twin]), first, groups)
    if few < question.settings.n_draws:
        doubtful = in_doubt(question, table[:, :, question.candidates()], few)
        table[:, doubtful] = _table(replace(question, draws=None), first[doubtful], groups)
        draws[doubtful] = question.settings.n_draws
    return replace(question, draws=draws[question.distinct.twin]), Effects(
        *table[:, question.distinct.twin]
    )


def _table(
    question: Question, rows: Ints, groups: list[int], resolving: Resolving | None = None
) -> Floats:
    table = np.full((3, len(rows), len(question.groups)), np.nan)
    total = sum(int((question.groups.of_row[rows] != group).sum()) for group in groups)
    with progress(total, "Scoring counterfactuals", "row") as bar:
        for group in groups:
            table[:, :, group] = effects_on(question, rows, group, resolving, bar)
    return table
