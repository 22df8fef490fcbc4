"""dowhy's permutation test of a graph (Eulig et al.), on a sample of the rows."""

import random
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import networkx as nx
import numpy as np
import pandas as pd
from joblib import parallel_config

from causalfair._utils.arrays import Floats, Ints
from causalfair.graph.dag import Dag, require_directed
from causalfair.graph.rows import (
    MIN_ROWS,
    ExactRelations,
    check_alpha,
    generator,
    read_rows,
    usable_rows,
)
from causalfair.inputs.columns import Schema, filled, filled_columns
from causalfair.inputs.errors import GraphError, InputError, listing
from causalfair.inputs.notes import Note
from causalfair.inputs.settings import check_count
from causalfair.report.document import Document, Result, Section, cell

MAX_ROWS = 2000
MAX_KERNEL_TESTS = 20_000
Names = tuple[Hashable, ...]


@dataclass(frozen=True, eq=False, repr=False)
class Falsification(Result):
    """The result of `CausalGraph.falsify`.

    Attributes
    ----------
    verdict : {"rejected", "not rejected", "untestable"}
        Rejected means that the graph fits no better than with its nodes shuffled. Untestable
        means that it implies nothing, or that too many shuffles imply the same as it does.
    p_value : float
        The share of shuffled graphs that fit at least as well. Here, small is good.
    equivalent_share : float
        The share of shuffled graphs that imply the same independences.
    n_violations, n_tests : int
        The graph's own tests, not corrected for their number.
    """

    verdict: str
    p_value: float
    equivalent_share: float
    n_violations: int
    n_tests: int
    n_rows: int
    n_permutations: int
    alpha: float
    notes: tuple[Note, ...]

    def _document(self) -> Document:
        share = f"{self.p_value:.0%} of {self.n_permutations} shuffled graphs fit as well"
        finding = {
            "rejected": f"The graph fits no better than chance: {share}.",
            "not rejected": f"The graph fits better than chance: {share}. It may still lack edges.",
            "untestable": f"The test cannot judge this graph: {self.equivalent_share:.0%} of "
            "shuffled graphs imply the same independences. That is no pass.",
        }[self.verdict]
        notes: list[str] = list(self.notes)
        if self.n_tests:
            notes.append(
                f"On {self.n_rows:,} rows, {self.n_violations} of the graph's {self.n_tests} "
                f"kernel tests fail at {cell(self.alpha)}, uncorrected."
            )
        else:
            finding = "The graph implies no independence, so there is nothing to test."
        return Document(
            "Falsification test", finding, [Section("Notes", [notes])], publishable=True
        )


@dataclass(frozen=True)
class _KernelTest:
    """Adapts dowhy's kernel test to nodes of several columns, derived columns and gaps."""

    schema: Schema
    rows: Floats
    nodes: list[Names]
    outcome: Hashable | None
    exact: ExactRelations

    def __call__(self, first: Ints, second: Ints, others: Ints | None = None) -> float:
        """Test two nodes for independence given others, all by number, and return the p-value."""
        from dowhy.gcm.independence_test import kernel_based

        given = [] if others is None else self._names(others)
        fixed = self.exact.fixed_by(given)
        sides = [[n for n in self._names(side) if n not in fixed] for side in (first, second)]
        needed = [*given, *(name for side in sides for name in side if name == self.outcome)]
        rows = self.rows[usable_rows(self.schema, self.rows, needed)]
        if not all(sides) or len(rows) < MIN_ROWS:
            return 1.0
        return float(kernel_based(*(self._table(rows, n) for n in (*sides, given) if n)))

    def _names(self, numbers: Ints) -> list[Hashable]:
        return [name for number in numbers.ravel() for name in self.nodes[number]]

    def _table(self, rows: Floats, names: list[Hashable]) -> Any:
        """Build dowhy's input, in which categories must be text in a plain object array."""
        columns = self.schema.select(names)
        values = filled(columns, rows[:, self.schema.positions(names)])
        parts = [
            pd.Series(x.astype(str), dtype=object) if column.unordered else pd.Series(x)
            for column, x in zip(filled_columns(columns), values.T, strict=True)
        ]
        return pd.concat(parts, axis=1).to_numpy()


def _merged(graph: Dag, names: Names, blocks: list[Names]) -> tuple[list[Names], nx.DiGraph]:
    """Merge each block into one node, with whatever lies on a path that leaves it and returns."""
    joined = nx.DiGraph(graph.edges)
    joined.add_nodes_from(names)
    for block in blocks:
        nx.add_cycle(joined, block)
    joined = joined.subgraph(names)
    parts = (sorted(map(names.index, each)) for each in nx.strongly_connected_components(joined))
    nodes = [tuple(names[i] for i in part) for part in sorted(parts)]
    alias = {name: f"n{i:03}" for i, node in enumerate(nodes) for name in node}
    edges = ((alias[a], alias[b]) for a, b in graph.edges if b in alias)
    dag = nx.DiGraph(edge for edge in edges if edge[0] != edge[1])
    dag.add_nodes_from(alias.values())
    return nodes, dag


def falsify(
    graph: Dag,
    data: pd.DataFrame,
    alpha: float,
    max_rows: int,
    n_permutations: int,
    random_state: int | None,
    cluster: Any,
) -> Falsification:
    """Compare the graph's violated independences with those of graphs whose nodes are shuffled."""
    require_directed(graph, "`falsify`")
    check_alpha(alpha)
    check_count("max_rows", max_rows, MIN_ROWS, MAX_ROWS)
    check_count("n_permutations", n_permutations, int(np.ceil(1 / alpha)))
    if graph.confounded:
        raise GraphError(
            f"dowhy's test assumes no hidden common cause, but {listing(graph.confounded[0])} "
            "share one. Use `check`, which allows for it."
        )
    rng = generator(random_state)
    schema, rows, notes = read_rows(graph, data, max_rows, rng, cluster)
    exact = ExactRelations(schema, rows, [*graph.sensitive, graph.outcome])
    nodes, dag = _merged(graph, schema.names, [*graph.blocks, *exact.dummies])
    if merged := [listing(node, 5) for node in nodes if len(node) > 1]:
        notes.append(Note(f"Tested as one node: {'; '.join(merged)}.", "blocks"))
    if not usable_rows(schema, rows, schema.names).all():
        text = "Each test sets aside the rows that lack the outcome or a column given."
        notes.append(Note(text, "set_aside", "caution"))
    result = partial(Falsification, n_rows=len(rows), alpha=alpha, notes=tuple(notes))
    n_pairs = len(dag) * (len(dag) - 1) // 2 - len(dag.edges)
    if not n_pairs:
        return result("untestable", np.nan, np.nan, 0, 0, n_permutations=0)
    if n_pairs * n_permutations > MAX_KERNEL_TESTS:
        raise InputError(
            f"This takes over {n_pairs * n_permutations:,} kernel tests; the limit is "
            f"{MAX_KERNEL_TESTS:,}. Lower `n_permutations`, or use `check`."
        )
    from dowhy.gcm.falsify import FalsifyConst, falsify_graph

    # dowhy hands each test its columns. Ours hold a node's number, by which it finds the rows.
    numbers = pd.DataFrame([range(len(nodes))], columns=sorted(dag))
    test = _KernelTest(schema, rows, nodes, graph.outcome, exact)
    # Whatever `n_jobs` says, the kernel test would start workers and leave them running.
    with borrowed_random_state(int(rng.integers(2**32))), parallel_config(backend="sequential"):
        found = falsify_graph(
            dag,
            numbers,
            independence_test=test,
            conditional_independence_test=test,
            significance_level=alpha,
            significance_ci=alpha,
            n_permutations=n_permutations,
            show_progress_bar=False,
            n_jobs=1,
        )
    fit: dict[Any, Any] = found.summary[FalsifyConst.VALIDATE_LMC]
    p_value = fit[FalsifyConst.P_VALUE]
    equivalent = found.summary[FalsifyConst.VALIDATE_TPA][FalsifyConst.P_VALUE]
    # Not dowhy's own verdict, which passes any graph whose second share equals `alpha` exactly.
    verdict = (
        "untestable" if equivalent > alpha else "rejected" if p_value > alpha else "not rejected"
    )
    return result(
        verdict,
        p_value,
        equivalent,
        fit[FalsifyConst.GIVEN_VIOLATIONS],
        fit[FalsifyConst.N_TESTS],
        n_permutations=len(fit[FalsifyConst.PERM_VIOLATIONS]),
    )


@contextmanager
def borrowed_random_state(seed: int) -> Iterator[None]:
    """Seed NumPy's and Python's global generators, and put both back afterwards."""
    of_numpy, of_python = np.random.get_state(), random.getstate()  # noqa: NPY002
    np.random.seed(seed)  # noqa: NPY002
    random.seed(seed)
    try:
        yield
    finally:
        np.random.set_state(of_numpy)  # noqa: NPY002
        random.setstate(of_python)
