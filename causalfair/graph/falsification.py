"""dowhy's permutation test of a graph (Eulig et al.), on a sample of the rows."""

from dataclasses import dataclass
from functools import partial
from itertools import combinations
from typing import Any

import networkx as nx
import numpy as np
import pandas as pd

from causalfair._utils.global_rng import borrowed_random_state
from causalfair.graph.dag import Dag
from causalfair.graph.rows import MIN_ROWS, check_alpha, generator, read_rows
from causalfair.inputs.errors import GraphError, InputError, listing
from causalfair.inputs.notes import Note
from causalfair.inputs.settings import check_count
from causalfair.report.document import Document, Result, Section, cell

MAX_ROWS = 2000
MAX_KERNEL_TESTS = 20_000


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
        return Document("Falsification test", finding, [Section("Notes", [notes])])


def falsify(
    graph: Dag,
    data: pd.DataFrame,
    alpha: float,
    max_rows: int,
    n_permutations: int,
    random_state: int | None,
) -> Falsification:
    check_alpha(alpha)
    check_count("max_rows", max_rows, MIN_ROWS, MAX_ROWS)
    check_count("n_permutations", n_permutations, int(np.ceil(1 / alpha)))
    if graph.confounded:
        raise GraphError(
            f"dowhy's test assumes no hidden common cause, but {listing(graph.confounded[0])} "
            "share one. Use `check`, which allows for it."
        )
    rng = generator(random_state)
    schema, rows, notes = read_rows(graph, data, max_rows, rng)
    result = partial(Falsification, n_rows=len(rows), alpha=alpha, notes=tuple(notes))
    alias = {name: f"n{i:03}" for i, name in enumerate(schema.names)}
    edges = [*graph.edges, *(pair for block in graph.blocks for pair in combinations(block, 2))]
    dag = nx.DiGraph((alias[a], alias[b]) for a, b in edges if b in alias)
    dag.add_nodes_from(alias.values())
    n_pairs = len(dag) * (len(dag) - 1) // 2 - len(dag.edges)
    if not n_pairs:
        return result("untestable", np.nan, np.nan, 0, 0, n_permutations=0)
    if n_pairs * n_permutations > MAX_KERNEL_TESTS:
        raise InputError(
            f"This takes over {n_pairs * n_permutations:,} kernel tests; the limit is "
            f"{MAX_KERNEL_TESTS:,}. Lower `n_permutations`, or use `check`."
        )
    # dowhy takes text for categories, and only in a plain object array.
    table = pd.DataFrame(
        {
            alias[column.name]: pd.Series(x.astype(str), dtype=object) if column.unordered else x
            for column, x in zip(schema.columns, rows.T, strict=True)
        }
    )
    from dowhy.gcm.falsify import FalsifyConst, falsify_graph

    with borrowed_random_state(int(rng.integers(2**32))):
        found = falsify_graph(
            dag,
            table,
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
