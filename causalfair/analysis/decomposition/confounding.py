"""How much of a gap the graph's confounders carry."""

from collections.abc import Hashable, Sequence
from contextlib import suppress

import networkx as nx
import numpy as np

from causalfair._utils.arrays import Bools, Floats, Ints, on_distinct
from causalfair.counterfactuals.question import Question
from causalfair.graph import CausalGraph
from causalfair.inputs.columns import filled
from causalfair.inputs.errors import ConvergenceError
from causalfair.mechanisms.cases import Sample
from causalfair.mechanisms.conditional_mean import ConditionalMean
from causalfair.mechanisms.families.cumulative_link import fit_cumulative
from causalfair.mechanisms.gaps import without_gaps

_FEW_ROWS = 20  # too few for a curve


def linked(graph: CausalGraph, columns: Sequence[Hashable]) -> set[Hashable]:
    """The nodes that the graph allows to be associated with `columns`."""
    whole = graph.to_networkx()
    sources = set(columns).union(*(nx.ancestors(whole, name) for name in columns))
    return sources.union(*(nx.descendants(whole, name) for name in sources))


def confounders(question: Question) -> list[Hashable]:
    """The group's causes, and the fixed columns that stand in for its hidden ones."""
    graph, columns = question.engine.graph, question.groups.columns
    moving = {*columns, *graph.descendants(*columns)}
    hidden = {name for pair in graph.confounded for name in pair}
    proxies = (hidden & linked(graph, columns)) - moving
    found = {*proxies, *graph.ancestors(*columns, *proxies)} - moving
    present = question.engine._nodes_in(question.data, question.inputs)
    return [name for name in present if name in found]


def carried(question: Question, rows: Ints, in_group: Bools, scores: Floats) -> float:
    """The group's mean score, less what it would be with the other rows' confounders.

    This is the spurious part of any graph with these confounders, whatever its mediators. The
    fit's residuals are added back by the odds of the groups, so that a score too jagged for a
    smooth fit is still credited to its confounders.
    """
    schema, names, y = question.engine.schema_, confounders(question), scores[in_group]
    if not names or not np.ptp(y):
        return 0.0
    x = schema.encode(question.data.take(rows), names)[:, schema.positions(names)]
    column, parents = schema[question.groups.columns[0]], schema.select(names)
    fit = ConditionalMean(Sample.sorted(column, parents, y, x[in_group]), linear=len(y) < _FEW_ROWS)
    means, odds = on_distinct(fit, x), np.ones(len(y))
    with suppress(ConvergenceError):
        membership = fit_cumulative(without_gaps(Sample.sorted(column, parents, in_group * 1.0, x)))
        chances = membership.probabilities(filled(parents, x[in_group])).clip(1e-9)
        odds = chances[:, 0] / chances[:, 1]
    odds = np.minimum(odds, odds.mean() * np.sqrt(len(odds)))  # so that no one row decides
    return float(y.mean() - means[~in_group].mean() - np.average(y - means[in_group], weights=odds))
