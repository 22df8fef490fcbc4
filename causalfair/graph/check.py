"""Testing the independences that a graph implies, and finding the edges that it lacks."""

from collections.abc import Hashable, Iterable, Sequence
from itertools import combinations
from typing import Any

import networkx as nx
import numpy as np
import pandas as pd

from causalfair._utils.arrays import Floats
from causalfair._utils.progress import progress
from causalfair._utils.threads import one_thread
from causalfair.graph.check_result import GraphCheck
from causalfair.graph.dag import Dag
from causalfair.graph.declared import Edge, HiddenCause, project, reach
from causalfair.graph.independence import Dependence, IndependenceTest
from causalfair.graph.rows import MIN_ROWS, ExactRelations, check_alpha, generator, read_rows
from causalfair.inputs.errors import InputError, listing
from causalfair.inputs.notes import Note
from causalfair.inputs.settings import check_count

MAX_TESTS = 2000
Given = tuple[Hashable, ...]


class Implications:
    """What a graph, latent nodes included, says of the columns at hand."""

    def __init__(self, declared: nx.DiGraph, columns: Sequence[Hashable]) -> None:
        self.declared, self.columns = declared, columns
        self.causes, self.shared = project(declared)

    def joined(self, pair: Edge) -> bool:
        causal = self.causes.has_edge(*pair) or self.causes.has_edge(*pair[::-1])
        return bool(causal or self.shared.has_edge(*pair))

    def given(self, pair: Edge) -> Given | None:
        """Columns that make the pair independent, if any do.

        The parents of both come first, so that one missing edge fails few other tests.
        """
        if self.joined(pair):
            return None
        found = {parent for node in pair for parent in self.causes.pred[node]}
        if self.shared.edges and not nx.is_d_separator(self.declared, *pair, found):
            allowed = set(self.columns) - set(pair)
            found = nx.find_minimal_d_separator(self.declared, *pair, restricted=allowed)
        return None if found is None else tuple(node for node in self.columns if node in found)


def check_graph(
    graph: Dag, data: pd.DataFrame, alpha: float, max_rows: int, random_state: int | None
) -> GraphCheck:
    check_alpha(alpha)
    check_count("max_rows", max_rows, MIN_ROWS)
    schema, rows, notes = read_rows(graph, data, max_rows, generator(random_state))
    exact = ExactRelations(schema, rows, [*graph.sensitive, graph.outcome])
    implications = Implications(_tied(graph, [*graph.blocks, *exact.dummies]), schema.names)
    apart = [pair for pair in combinations(schema.names, 2) if not implications.joined(pair)]
    if len(apart) > MAX_TESTS:
        raise InputError(
            f"The graph has {len(apart):,} pairs of columns without an edge; the limit is "
            f"{MAX_TESTS:,} tests. Check the part of the graph that the model reads."
        )
    claims = {pair: given for pair in apart if (given := implications.given(pair)) is not None}
    n_claims, notes = len(claims), notes + exact.notes
    # Such a claim holds by arithmetic. A test of it would see only the errors of its own fits.
    if void := {n for pair, given in claims.items() for n in exact.fixed_by(given) & {*pair}}:
        claims = {p: given for p, given in claims.items() if exact.fixed_by(given).isdisjoint(p)}
        text = (
            f"{n_claims - len(claims)} claims need no test, since the columns given fix one of the "
            f"two exactly: {listing(name for name in schema.names if name in void)}."
        )
        notes.append(Note(text, "derived"))
    test, found = IndependenceTest(schema, rows, graph.outcome), {}
    with one_thread(), progress(len(claims), "Testing", "test") as bar:
        # Tests on the same rows and columns follow each other, and share their regressions.
        for pair in sorted(claims, key=lambda p: (schema.positions(claims[p]), graph.outcome in p)):
            found[pair] = test(*pair, claims[pair])
            bar.update()
        tests = _table(claims, found, alpha)
        failed = tests[tests["violated"]]
        pairs = list(zip(failed["first"], failed["second"], strict=True))
        # Every failed pair was under this level, and stays named while it remains so.
        level = alpha / max(tests["p_value"].count() - len(failed) + 1, 1)
        edges = _missing_edges(graph, implications, test, pairs, level)
    if undefined := int(tests["p_value"].isna().sum()):
        notes.append(
            Note(
                f"{undefined} of the tests could not be made: a column is constant or a function "
                "of the columns given, or gaps leave too few rows.",
                "undefined",
                "caution",
            )
        )
    if fewer := [n for pair, z in claims.items() if (n := test.usable(pair, z).sum()) < len(rows)]:
        text = (
            f"{len(fewer)} of the tests set aside rows that lack the outcome or a column given. "
            f"The smallest keeps {min(fewer):,} of {len(rows):,} rows, so may miss a weak edge."
        )
        notes.append(Note(text, "set_aside", "caution"))
    if n_claims < len(apart):
        notes.append(
            Note(
                f"Hidden causes or blocks leave {len(apart) - n_claims} unjoined pairs untestable.",
                "untestable_pairs",
                "caution",
            )
        )
    return GraphCheck(tests, edges, alpha, len(rows), tuple(notes))


def _tied(graph: Dag, blocks: Iterable[Given]) -> nx.DiGraph:
    """Each block with a hidden cause of its own, which is how an engine treats it.

    An order inside a block would be invented. It could pass on an effect of the group to a column
    that the engine holds fixed, and so hide the missing edge.
    """
    declared = graph.to_networkx()
    for block in blocks:
        declared.add_node(cause := HiddenCause(frozenset(block)), latent=True)
        declared.add_edges_from((cause, name) for name in block)
    return declared


def holm(p_values: Floats) -> Floats:
    """Holm's adjustment, which holds under any dependence between the tests. NaN stays NaN."""
    adjusted = np.full(len(p_values), np.nan)
    order = np.argsort(p_values)[: int((~np.isnan(p_values)).sum())]
    stepped = p_values[order] * np.arange(len(order), 0, -1)
    adjusted[order] = np.minimum(np.maximum.accumulate(stepped), 1)
    return adjusted


def _table(claims: dict[Edge, Given], found: dict[Edge, Dependence], alpha: float) -> pd.DataFrame:
    rows = [(*pair, given, *found[pair]) for pair, given in claims.items()]
    names = ["first", "second", "given", "effect_size", "p_value"]
    tests = pd.DataFrame(rows, columns=names, dtype=object)
    tests = tests.astype({"effect_size": float, "p_value": float})
    tests["p_adjusted"] = holm(tests["p_value"].to_numpy())
    tests["violated"] = tests["p_adjusted"] <= alpha
    return tests.sort_values(["violated", "effect_size"], ascending=False, ignore_index=True)


def _missing_edges(
    graph: Dag,
    implications: Implications,
    test: IndependenceTest,
    failed: list[Edge],
    level: float,
) -> pd.DataFrame:
    """Adds an edge for each failed pair, strongest first, unless those so far explain it."""
    moving = {*graph.sensitive, *graph.descendants(*graph.sensitive)}
    mended = implications
    rows: list[tuple[Any, ...]] = []
    for pair in failed:
        given = mended.given(pair)
        if given is None or not (found := test(*pair, given)).p_value <= level:
            continue
        cause, effect = _oriented(pair, graph, mended.declared)
        free = not nx.has_path(implications.declared, cause, effect)
        rows.append((cause, effect, found.effect_size, free, not moving.isdisjoint(pair)))
        declared = mended.declared.copy()
        declared.add_edge(cause, effect)
        mended = Implications(declared, mended.columns)
    types = {"effect_size": float, "reversible": bool, "affects_audit": bool}
    return pd.DataFrame(rows, columns=["cause", "effect", *types], dtype=object).astype(types)


def _oriented(pair: Edge, graph: Dag, declared: nx.DiGraph) -> Edge:
    """The direction that makes no cycle; where both will do, the more cautious one."""
    first, second = pair
    if nx.has_path(declared, first, second):
        return pair
    if nx.has_path(declared, second, first):
        return second, first
    # An edge out of the sensitive column is the one whose absence would hide unfairness.
    moving = reach(declared, graph.sensitive)
    cause, effect = sorted(
        pair, key=lambda n: (n == graph.outcome, n not in graph.sensitive, n in moving)
    )
    return cause, effect
