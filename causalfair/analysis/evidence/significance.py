"""Between which groups do the changes exceed what fitting error makes?"""

import numpy as np
from scipy import stats

from causalfair._utils.arrays import Bools, Floats, Ints
from causalfair.analysis.core.groups import MIN_GROUP_ROWS
from causalfair.analysis.core.question import Question
from causalfair.analysis.evidence.changes import Changes
from causalfair.engines.simulation.intervention import Intervention
from causalfair.graph.check import holm
from causalfair.mechanisms.supplied import KnownEquation

ALPHA = 0.05
# Errors are measured from the fit, and a jagged model may be less touchy there than at the facts.
# That does not sway a net change, but it does a total, whose test is therefore held stricter.
_STRICTER = 2.5


def p_values(question: Question, changes: Changes, asked: Bools, sizes: Ints) -> Floats:
    """By pair of groups, both ways together, and adjusted for the number of pairs.

    The net change is the keener test, and all changes together also show effects that cancel. With
    several pairs, a group that stands apart from all the rest vouches for each of its own.
    """
    judged = large_enough(question)
    asked = asked & judged & judged[:, None]
    people = asked * sizes[:, None]
    weights = people / np.maximum(people + people.T, 1)

    def pooled(table: Floats, sign: int = 1) -> Floats:
        return np.asarray(weights * table + sign * np.swapaxes(weights * table, -1, -2))

    total, square = pooled(changes.fit.sum(axis=0)), pooled(changes.square)
    if is_exact(question):
        return np.where(total > 0, 0.0, 1.0)
    count = len(changes.errors)
    with np.errstate(divide="ignore", invalid="ignore"):
        # Where no replicate changed anything, the error may still be one draw's worth.
        grain = pooled(changes.grain * weights) * square / total
        net, errors = pooled(changes.fit[0] - changes.fit[1], -1), pooled(changes.net_error, -1)
        by_net, rows = _beyond_error(net, errors, grain), effective_rows(question)
        by_group = _beyond_error((rows * net).sum(axis=-1), (rows * errors).sum(axis=-1), 1e-300)
        # Sums of absolute errors are skewed, and their roots hardly.
        roots = np.sqrt(pooled(changes.errors.sum(axis=1)))
        spread = np.maximum(roots.std(axis=0, ddof=1), np.sqrt(grain) / 2) * np.sqrt(1 + 1 / count)
        by_total = stats.t.sf((np.sqrt(total) - roots.mean(axis=0)) / spread, count - 1)
        # A small group may lack a common value by chance, and then so does every replicate.
        by_chance = np.exp(-(total**2) / square * rows)
    tested, adjusted = np.triu(asked | asked.T), np.ones(asked.shape)
    several, least = tested.sum() > 1, np.where(total > 0, np.minimum(by_net, by_total), 1)
    n_tests, floor = 2 + several, np.where(total > 0, by_chance, 1)
    either = np.where(total > 0, np.minimum(by_net, _STRICTER * by_total), 1)
    adjusted[tested] = holm(np.maximum(n_tests * either, floor)[tested])
    if several:
        # A band's people are sent to many values, and would count once for each.
        vouches = np.asarray((asked | asked.T).any(axis=0))
        vouches[len(question.groups.destinations) :] = False
        by_group = np.where(vouches, by_group, 1)
        apart = n_tests * vouches.sum() * np.minimum.outer(by_group, by_group)
        adjusted = np.minimum(adjusted, np.max([apart, least, floor * tested.sum()], axis=0))
    return np.asarray(np.minimum(adjusted, adjusted.T))


def _beyond_error(value: Floats, errors: Floats, least: Floats | float) -> Floats:
    error = np.maximum(np.sqrt((errors**2).mean(axis=0)), least)
    return np.asarray(2 * stats.t.sf(np.abs(value) / error, len(errors)))


def large_enough(question: Question) -> Bools:
    """The groups on which a finding may rest. Without a fit, their size does not matter."""
    return np.asarray((question.groups.training_sizes >= MIN_GROUP_ROWS) | is_exact(question))


def effective_rows(question: Question) -> Floats:
    """By pair of groups: the rows whose mean is as uncertain as the difference between theirs."""
    sizes = question.groups.training_sizes
    return np.asarray(np.outer(sizes, sizes) / np.maximum(np.add.outer(sizes, sizes), 1))


def is_exact(question: Question) -> bool:
    """Whether nothing that the model reads is moved by a fit."""
    engine, graph = question.engine, question.engine.graph
    change = Intervention(graph, question.groups.columns, question.resolving)
    read = [n for n in question.inputs if n in graph.nodes]
    read = [n for n in read if n not in question.resolving.into(graph.outcome)]
    moved = {*read, *graph.ancestors(*read)}.intersection(change.affected())
    fitted = moved.difference(engine.structure_.derived)
    return all(isinstance(engine.chosen_mechanism(node), KnownEquation) for node in fitted)
