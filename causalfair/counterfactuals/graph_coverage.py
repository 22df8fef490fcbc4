"""Does the graph cover what the model reads?"""

from collections.abc import Hashable, Iterable, Sequence

import numpy as np
import pandas as pd
from scipy import stats

from causalfair._utils.arrays import Floats, Ints
from causalfair.counterfactuals.rule import DecisionRule
from causalfair.graph import CausalGraph
from causalfair.inputs.errors import InputError, listing
from causalfair.inputs.labels import group_codes
from causalfair.inputs.models import Scorer
from causalfair.inputs.notes import Note, warned
from causalfair.inputs.quantities import with_numbers
from causalfair.inputs.tables import holds_numbers

_ASSOCIATED_BELOW = 0.005  # p-value
_MAX_LEVELS = 50


def check_coverage(
    scorer: Scorer, inputs: Sequence[Hashable], data: pd.DataFrame, graph: CausalGraph
) -> list[Note]:
    """Raise where every effect would be a false zero, and warn where it may be understated."""
    reached = {*graph.sensitive, *graph.descendants(*graph.sensitive)}
    outside = [name for name in inputs if name not in graph.nodes]
    if scorer.recorded is not None and scorer.recorded not in reached:
        raise InputError(
            f"The recorded column {scorer.recorded!r} does not descend from "
            f"{listing(graph.sensitive)} in the graph, so every effect would be a false zero. "
            "Add it to the graph, with an edge from each column that may have influenced it."
        )
    if not outside:
        return []
    if not reached.intersection(inputs):
        raise InputError(
            f"The model reads {listing(outside)}, which the graph lacks, and reads neither "
            f"{listing(graph.sensitive)} nor any descendant, so every effect would be a false "
            "zero. Add those columns to the graph or, if they encode others (as `get_dummies` "
            "does), put the encoder in a Pipeline."
        )
    text = f"Model inputs outside the graph are held fixed: {listing(outside, 30)}."
    notes = [Note(text, "input_outside_graph")]
    if any(data[name].nunique() == 1 for name in graph.sensitive):
        text = (
            f"The audit may understate unfairness: the model reads {listing(outside, 30)}, outside "
            "the graph, and a batch of one group cannot show whether that is a proxy."
        )
        notes.append(warned(text, "proxy_outside_graph"))
    elif proxies := proxies_outside(inputs, data, graph):
        text = (
            f"The audit may understate unfairness: the model reads {listing(proxies, 30)}, "
            f"associated with {listing(graph.sensitive)} but outside the graph, and so held "
            "fixed. Add each to the graph."
        )
        notes.append(warned(text, "proxy_outside_graph"))
    return notes


def pool_notes(
    rule: DecisionRule, data: pd.DataFrame, graph: CausalGraph, group: Ints, scores: Floats
) -> list[Note]:
    """Warn where a shortlist's pools are a common cause that the graph lacks."""
    if not (outside := [name for name in rule.within if name not in graph.nodes]):
        return []
    pools = group_codes(data[outside])[0]
    sizes, largest = np.bincount(pools), group == np.bincount(group).argmax()

    def differs_by_pool(values: Floats) -> bool:
        between = (np.bincount(pools, values - values.mean()) ** 2 / sizes).sum()
        return bool(between > values.var() * stats.chi2.isf(_ASSOCIATED_BELOW, len(sizes) - 1))

    beyond_group = scores - pd.Series(scores).groupby(group).transform("mean").to_numpy()
    if not (differs_by_pool(largest * 1.0) and differs_by_pool(beyond_group)):
        return []
    text = (
        f"Both the groups and the scores differ by {listing(outside)}, which the graph lacks. The "
        "verdict and the bounds allow for that, but the estimates and the list may not. Add it to "
        "the graph as a confounder, or each pool's share of each group if there are many pools."
    )
    return [warned(text, "pools")]


def proxies_outside(
    inputs: Iterable[Hashable], data: pd.DataFrame, graph: CausalGraph
) -> list[Hashable]:
    """Those of `inputs` that the graph lacks and that are associated with a sensitive column."""
    groups = [group_codes(data[[name]])[0] for name in graph.grouped]
    groups += [
        pd.factorize(pd.qcut(data[n].rank(), 5, duplicates="drop"))[0] for n in graph.continuous
    ]
    outside = with_numbers(data[[name for name in inputs if name not in graph.nodes]])
    return [name for name, v in outside.items() if any(_associated(v, g) for g in groups)]


def _associated(values: pd.Series, group: Ints) -> bool:
    if values.nunique(dropna=False) < 2:
        return False
    if holds_numbers(values) and values.nunique() > 5:
        # Missing values rank lowest: who lacks a value may itself reveal the group.
        ranks = values.astype(float).rank(na_option="top").to_numpy()
        shift = stats.kruskal(*(ranks[group == g] for g in range(group.max() + 1))).pvalue
        if shift < _ASSOCIATED_BELOW:
            return True
        level = np.floor(5 * ranks / (len(ranks) + 1))
    else:
        codes = pd.factorize(values, use_na_sentinel=False)[0]
        common = np.argsort(-np.bincount(codes), kind="stable")[:_MAX_LEVELS]
        level = np.where(np.isin(codes, common), codes, -1)
    table = stats.contingency.crosstab(group, level).count
    return bool(stats.chi2_contingency(table).pvalue < _ASSOCIATED_BELOW)
