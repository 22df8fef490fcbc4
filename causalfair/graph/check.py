"""Testing the independences that a graph implies, and finding the edges that it lacks."""

from collections.abc import Collection, Hashable, Iterable, Sequence
from dataclasses import dataclass
from itertools import combinations, product
from typing import Any

import networkx as nx
import numpy as np
import pandas as pd

from causalfair._utils.arrays import Floats
from causalfair._utils.progress import progress
from causalfair._utils.threads import one_thread
from causalfair.graph.dag import Dag, possible_effects
from causalfair.graph.declared import Edge, HiddenCause, project, reach
from causalfair.graph.independence import NEGLIGIBLE, Dependence, IndependenceTest
from causalfair.graph.rows import MIN_ROWS, ExactRelations, check_alpha, generator, read_rows
from causalfair.inputs.errors import InputError, listing
from causalfair.inputs.notes import Note
from causalfair.inputs.settings import check_count
from causalfair.report import plots
from causalfair.report.document import Document, Result, Section

_SHOWN = 25

MAX_TESTS = 2000
Given = tuple[Hashable, ...]


@dataclass(frozen=True, eq=False, repr=False)
class GraphCheck(Result):
    """The result of `CausalGraph.check`.

    Attributes
    ----------
    tests : DataFrame
        A row for each claim that ``first`` and ``second`` are independent, ``given`` some
        columns: ``effect_size`` (a partial correlation, from 0 to 1), ``p_value``,
        ``p_adjusted`` (Holm) and ``violated``. Violations come first, largest first.
    suggestions : DataFrame
        The edges that would explain the violations: ``cause``, ``effect``, ``effect_size``,
        ``reversible`` (the graph also allows the other direction) and ``affects_audit`` (it
        touches a sensitive column or a descendant).
    """

    tests: pd.DataFrame
    suggestions: pd.DataFrame
    alpha: float
    n_rows: int
    notes: tuple[Note, ...]

    @property
    def verdict(self) -> str:
        """``"rejected"``, ``"not rejected"``, or ``"untestable"`` where no test could be made."""
        if not self.tests["p_value"].count():
            return "untestable"
        return "rejected" if self.rejected else "not rejected"

    @property
    def rejected(self) -> bool:
        """Whether any test failed. False is no pass where the `verdict` is untestable."""
        return bool(self.tests["violated"].any())

    @property
    def missing_edges(self) -> list[Edge]:
        """The likely missing edges as ``(cause, effect)`` pairs, strongest first."""
        return list(zip(self.suggestions["cause"], self.suggestions["effect"], strict=True))

    def plot(self, ax: Any = None) -> Any:
        """Draw the largest effect sizes, marking the failed tests, and return the Axes."""
        shown = self.tests.dropna(subset="p_value").head(_SHOWN)
        if shown.empty:
            raise InputError("No independence could be tested, so there is nothing to draw.")
        labels = [f"{a} – {b}" for a, b in zip(shown["first"], shown["second"], strict=True)]
        return plots.dependences(shown.set_axis(labels), ax)

    def _finding(self) -> str:
        """Say whether the data contradict the graph, and which edges are likely missing."""
        n_tests = self.tests["p_value"].count()
        if not n_tests:
            return (
                "The graph implies no independence that these data can test, so they can neither "
                "support nor contradict it. It rests on your knowledge alone."
            )
        implied = f"the {n_tests} independences" if n_tests > 1 else "the one independence"
        if not self.rejected:
            largest = self.tests["effect_size"].max()
            return (
                f"The data do not contradict {implied} that the graph implies (largest effect "
                f"size {largest:.2f}). That does not prove it: other graphs imply the same."
            )
        edges = [f"{cause} -> {effect}" for cause, effect in self.missing_edges]
        more = f" and {len(edges) - 5} more" if len(edges) > 5 else ""
        count = f"{self.tests['violated'].sum()} of " if n_tests > 1 else ""
        return (
            f"The data contradict {count}{implied} that the graph implies. Likely missing, "
            f"strongest first: {', '.join(edges[:5])}{more}."
        )

    def _document(self) -> Document:
        tests = self.tests.head(_SHOWN).set_index(["first", "second"])
        tests["given"] = [", ".join(map(str, given)) or "nothing" for given in tests["given"]]
        notes: list[str] = list(self.notes)
        if len(tests):
            notes.append(
                f"{self.n_rows:,} rows; level {self.alpha:g} over all tests together (Holm). A "
                f"test fails where the partial correlation is clearly above {NEGLIGIBLE:g}. With "
                "many rows a slight one is enough, so read the effect sizes."
            )
        if len(self.tests) > _SHOWN:
            notes.append(f"The table shows {_SHOWN} of {len(self.tests):,} tests; see `.tests`.")
        if self.rejected:
            notes.append("A hidden common cause, or selected rows, would fail the same tests.")
        edges = self.suggestions.head(_SHOWN).set_index(["cause", "effect"])
        sections = [
            Section("Likely missing edges", [edges]),
            Section("Tests", [tests]),
            Section("Notes", [notes]),
        ]
        return Document(
            "Check of the graph", self._finding(), sections, self.plot, publishable=True
        )


class Implications:
    """The independences that a graph, latent nodes included, implies among the columns at hand."""

    def __init__(self, declared: nx.DiGraph, columns: Sequence[Hashable]) -> None:
        self.declared, self.columns = declared, columns
        self.causes, self.shared = project(declared)

    def joined(self, pair: Edge) -> bool:
        """Whether an edge or a hidden cause joins the pair."""
        causal = self.causes.has_edge(*pair) or self.causes.has_edge(*pair[::-1])
        return bool(causal or self.shared.has_edge(*pair))

    def given(self, pair: Edge) -> Given | None:
        """Find columns that make the pair independent, or None if none do.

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
    graph: Dag,
    data: pd.DataFrame,
    alpha: float,
    max_rows: int,
    random_state: int | None,
    cluster: Any,
) -> GraphCheck:
    """Test each pair of columns that the graph implies are independent, given some others."""
    check_alpha(alpha)
    check_count("max_rows", max_rows, MIN_ROWS)
    schema, rows, notes = read_rows(graph, data, max_rows, generator(random_state), cluster)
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
    """Copy the graph with a hidden cause behind each block, which is how an engine treats one.

    An order inside a block would be invented. It could pass on an effect of the group to a column
    that the engine holds fixed, and so hide the missing edge.

    Columns that edges of unknown direction join get a hidden cause too, and share all their
    parents. What the copy implies then holds whichever way those edges point.
    """
    declared, both_ways = graph.directed_part(), graph.to_networkx()

    def tie(names: Collection[Hashable]) -> None:
        declared.add_node(cause := HiddenCause(frozenset(names)), latent=True)
        declared.add_edges_from((cause, name) for name in names)

    for block in blocks:
        tie(block)
    for joined in (each for each in nx.strongly_connected_components(both_ways) if len(each) > 1):
        parents = {parent for name in joined for parent in declared.pred[name]} - joined
        declared.add_edges_from(product(parents, joined))
        tie(joined)
    return declared


def holm(p_values: Floats) -> Floats:
    """Adjust p-values by Holm's method, which holds under any dependence. NaN stays NaN."""
    adjusted = np.full(len(p_values), np.nan)
    order = np.argsort(p_values)[: int((~np.isnan(p_values)).sum())]
    stepped = p_values[order] * np.arange(len(order), 0, -1)
    adjusted[order] = np.minimum(np.maximum.accumulate(stepped), 1)
    return adjusted


def _table(claims: dict[Edge, Given], found: dict[Edge, Dependence], alpha: float) -> pd.DataFrame:
    """Tabulate the tests with adjusted p-values, violations first."""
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
    """Suggest an edge for each failed pair, strongest first, unless earlier ones explain it."""
    moving = {*graph.sensitive, *possible_effects(graph, graph.sensitive)}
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
    """Direct an edge so that it makes no cycle; where both ways will do, the more cautious way."""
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
