"""Bounds that hold however a discrete column's levels in the two worlds are paired.

Let p and q be the column's laws under the parents as seen and as changed. For someone at level i,
any chances of the new levels are possible that stay within q / p[i]. The bounds fill the worst
or the best levels first. With two levels they are Fréchet's.
"""

from dataclasses import replace

import numpy as np

from causalfair._utils.arrays import Floats, Ints, distinct, on_distinct
from causalfair.analysis.sensitivity.relaxed_rank import Forced
from causalfair.counterfactuals.effects import outputs_by_draw
from causalfair.counterfactuals.question import Question
from causalfair.engines.steps import MechanismStep
from causalfair.inputs.columns import nearest_position

BOUNDS = ("effect_low", "effect_high", "flip_low", "flip_high")
_DRAWS_AT_ONCE = 2**18


def coupling_bounds(question: Question, rows: Ints, group: int, step: MechanismStep) -> Floats:
    """`BOUNDS` by row. Every other column moves as the engine has it."""
    size = max(1, _DRAWS_AT_ONCE // question.settings.n_draws)
    parts = [_bounds(question, rows[i : i + size], group, step) for i in range(0, len(rows), size)]
    return np.hstack(parts)


def _bounds(question: Question, rows: Ints, group: int, step: MechanismStep) -> Floats:
    law = step.mechanism.level_chances(step.column)
    name, n_draws = step.column.name, int(question.draws_for(rows)[0])
    assert law is not None
    probabilities, levels = law
    simulation = question.simulation(rows, group)
    own = simulation.factual[:, simulation.schema.positions([name, *step.parents])]
    moving = [p for p in step.parents if p not in question.resolving.into(name)]

    # A case is a person with one set of changed parents; each may have a coupling of its own.
    drawn = simulation.draws(n_draws)[..., simulation.schema.positions(moving)]
    drawn, owner = drawn.reshape(n_draws * len(rows), -1), np.tile(np.arange(len(rows)), n_draws)
    first, case = distinct([owner, *drawn.T], len(owner))
    person = owner[first]
    changed = own[person, 1:]
    changed[:, [step.parents.index(p) for p in moving]] = drawn[first]
    seen = on_distinct(probabilities, own[:, 1:])
    chance = seen[np.arange(len(rows)), nearest_position(levels, own[:, 0])]
    room = on_distinct(probabilities, changed) / np.maximum(chance, 1e-300)[person, None]

    gains, factual = np.zeros((2, *room.shape)), question.scores[rows][owner]
    for j, level in enumerate(levels):
        forced = replace(question, replaced={name: replace(step, mechanism=Forced(level))})
        drawn_outputs = outputs_by_draw(forced, rows, np.full(len(rows), group), n_draws)
        scores, decisions = (each.ravel() for each in drawn_outputs)
        gains[0, :, j] = np.bincount(case, (scores - factual) / question.settings.unit(factual))
        if question.rule.decides:
            gains[1, :, j] = np.bincount(case, decisions != question.levels[rows][owner])
    bounds = np.array(
        [
            np.bincount(person, sign * _least(sign * gain, room)) / n_draws
            for gain in gains
            for sign in (1, -1)
        ]
    )
    bounds[2:] = np.nan if not question.rule.decides else bounds[2:].round(12)
    return bounds + 0.0


def _least(gains: Floats, room: Floats) -> Floats:
    """By row, the least mean gain of any chances that stay within `room`."""
    order = np.argsort(gains, axis=1)
    filled = np.minimum(np.take_along_axis(np.minimum(room, 1), order, axis=1).cumsum(axis=1), 1)
    filled[:, -1] = 1
    taken = np.diff(filled, axis=1, prepend=0)
    return np.asarray((taken * np.take_along_axis(gains, order, axis=1)).sum(axis=1))
