"""Ways from the group to the score that the graph leaves out."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass

import networkx as nx
import numpy as np

from causalfair._utils.arrays import Floats, on_distinct
from causalfair.analysis.decomposition.confounding import confounders, linked
from causalfair.counterfactuals.graph_coverage import proxies_outside
from causalfair.counterfactuals.question import Question
from causalfair.graph import CausalGraph
from causalfair.inputs.columns import filled
from causalfair.inputs.one_hot import is_ordered, is_quantity
from causalfair.mechanisms.cases import Sample
from causalfair.mechanisms.conditional_mean import ConditionalMean

_CRITICAL = 2.81  # p < 0.005, as for a proxy
_LEVELS = 4  # of an unordered column, the commonest are tested
_ROUNDING = 1e-4  # in standard deviations: what a fit leaves of an exact formula


@dataclass(frozen=True)
class Omissions:
    inputs: tuple[Hashable, ...] = ()  # not in the graph; those associated with the group first
    unlinked: tuple[Hashable, ...] = ()  # in it, but tied to the group by more than it allows

    def __bool__(self) -> bool:
        return bool(self.inputs or self.unlinked)


def find_omissions(question: Question, pair: tuple[int, int], scores: Floats) -> Omissions:
    """Decided once, on all rows, so that every refit estimates the same parts."""
    graph, groups = question.engine.graph, question.groups
    labelled = groups.labelled(question.data)[np.isin(groups.of_row, pair)]
    differing = [name for name in groups.columns if labelled[name].nunique() > 1]
    absent = [name for name in question.inputs if name not in graph.nodes]
    read = [name for name in question.inputs if name in graph.nodes]
    upstream = {*read, *graph.ancestors(*read)}
    allowed = {*groups.columns, *confounders(question)}
    allowed.update(name for each in graph.confounded if {*each} & {*differing} for name in each)
    suspects = [
        name
        for name in question.engine._nodes_in(question.data, question.inputs)
        if name in upstream - allowed and not {*differing} <= {*graph.parents(name)}
    ]
    independent = [name for name in suspects if name not in linked(graph, groups.columns)]
    # To a graph of the groups alone, every other column is outside.
    bare = CausalGraph(nx.empty_graph(differing, nx.DiGraph), sensitive=differing)
    rows = question.data[np.isin(groups.of_row, pair)].copy()
    rows[list(groups.columns)] = labelled
    associated = proxies_outside([*absent, *independent], rows, bare)
    return Omissions(
        tuple(sorted(absent, key=lambda name: name not in associated)),
        tuple(
            name
            for name in suspects
            if (name in associated if name in independent else _off(question, name, pair, scores))
        ),
    )


def _off(question: Question, name: Hashable, pair: tuple[int, int], scores: Floats) -> bool:
    """Whether the groups differ in a column by more than its parents account for."""
    schema, parents = question.engine.schema_, question.engine.graph.parents(name)
    x = schema.encode(question.data, parents)[:, schema.positions(parents)]
    for y in [scores] if name == question.scorer.recorded else _as_numbers(question, name):
        if not np.ptp(y):
            continue
        fit = ConditionalMean(Sample.sorted(schema[name], schema.select(parents), y, x))
        left = y - on_distinct(fit, x)
        a, b = (left[question.groups.of_row == each] for each in pair)
        error = np.sqrt(a.var(ddof=1) / len(a) + b.var(ddof=1) / len(b))
        if abs(a.mean() - b.mean()) > max(_CRITICAL * error, _ROUNDING * y.std()):
            return True
    return False


def _as_numbers(question: Question, name: Hashable) -> Iterator[Floats]:
    schema, values = question.engine.schema_, question.data[name]
    codes = schema[name].encode(values)
    if schema[name].quantity or is_quantity(values) or is_ordered(values):
        values, *states = filled([schema[name]], codes[:, None]).T
        yield values
        yield from ((state == each) * 1.0 for state in states for each in np.unique(state)[1:])
    else:
        for level in np.unique(codes)[:-1][:_LEVELS]:
            yield (codes == level).astype(float)
