"""A first draft of a graph, from a table and from what is known of its columns' order."""

from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from contextlib import suppress
from itertools import permutations, product
from typing import Any

import networkx as nx
import numpy as np
import pandas as pd
from pandas.api.types import is_list_like

from causalfair._utils.arrays import Bools
from causalfair._utils.progress import progress
from causalfair._utils.threads import one_thread
from causalfair.graph import display
from causalfair.graph.causal_graph import CausalGraph, Continuous
from causalfair.graph.declared import add_undirected
from causalfair.graph.orientations import orientations
from causalfair.graph.rows import MIN_ROWS, check_alpha, generator, read_rows
from causalfair.graph.search import Features, Separations, TooManyTestsError, adjacencies, arrows
from causalfair.inputs.errors import GraphError, InputError, InputTypeError, listing
from causalfair.inputs.groups import named_columns
from causalfair.inputs.kinds import describe_column
from causalfair.inputs.notes import Note
from causalfair.inputs.partitions import sample_by_group
from causalfair.inputs.settings import check_count
from causalfair.inputs.tables import check_frame, is_partitioned, require_columns
from causalfair.report.document import Document, Section

MAX_COLUMNS = 60
_DEPTH = 3  # the most columns given in one test
_MOST_TESTS = 50_000  # in one search; with more, fewer columns are given


class GraphDraft(CausalGraph):
    """The result of `suggest_graph`: a `CausalGraph` that also says how sure each edge is.

    Attributes
    ----------
    stability : DataFrame
        A row for each edge: its ends ``first`` and ``second``, and its ``edge``, ``->`` or ``--``.
        ``stability`` is the share of random halves of the rows in which the search joins the two,
        and ``same_direction`` the share in which it also draws the edge that way. ``basis`` is
        ``"data"``, or ``"caution"`` for an edge at the group that the data do not call for.
    notes : tuple of Note
    """

    stability: pd.DataFrame
    notes: tuple[Note, ...]

    def _document(self) -> Document:
        table = self.stability
        shown, unknown = (table["basis"] == "data").sum(), (table["edge"] == "--").sum()
        finding = (
            f"Of these {len(table)} edges, the data call for {shown}, and leave the direction of "
            f"{unknown or 'none'} open. This is a draft: it assumes that no common cause is "
            "missing from the table, and it may lack weak edges."
        )
        edges = table.set_index(["first", "edge", "second"])
        sections = [Section("Edges", [edges]), Section("Notes", [list(self.notes)])]
        return Document("Draft of a graph", finding, sections, publishable=True)

    def __repr__(self) -> str:
        return self._document().to_text()

    def _repr_html_(self) -> str:
        return (display.to_html(self) if display.fits(self) else "") + self._document().to_html()


def suggest_graph(
    data: Any,
    *,
    sensitive: Hashable | Sequence[Hashable],
    tiers: Iterable[Hashable | Iterable[Hashable]] = (),
    outcome: Hashable | None = None,
    continuous: Continuous = False,
    alpha: float = 0.01,
    n_halves: int = 20,
    cluster: Any = None,
    max_rows: int = 20_000,
    random_state: int | None = 0,
) -> GraphDraft:
    """Draft a causal graph from a table, for someone who knows the subject to correct.

    The group points to every column that may come after it, whatever the data say, since a missing
    edge there would clear a model. The data never make a column a cause of the group: only `tiers`
    does.

    Parameters
    ----------
    data : DataFrame
        Up to 60 columns of any kind, with gaps or without. Ids and free text are left out.
    sensitive : column name or list of them
        One that is in no tier comes before all tiers.
    tiers : list of lists of column names
        Earliest first, as in ``[["age"], ["sex"], ["job", "hours"]]``. No edge points to an earlier
        tier. A column in the group's own tier may be its cause or its effect. One that is in no
        tier may be in any after the group's.
    outcome : column name, optional
        If it is in no tier, it comes last.
    continuous : bool, or list of sensitive columns
        Those that are quantities, such as age.
    alpha : float
        The level of each test. A higher one keeps more edges.
    n_halves : int
        On how many random halves of the rows the search is repeated, for the edges' stability.
        An arrow that the data gave becomes ``--`` unless most of them agree.
    cluster, max_rows, random_state
        As in `CausalGraph.check`.

    Returns
    -------
    GraphDraft
        A graph for `audit`. `print` gives its text, and `edit` changes it.
    """
    check_alpha(alpha)
    check_count("n_halves", n_halves, 1)
    check_count("max_rows", max_rows, MIN_ROWS)
    header = data._meta if is_partitioned(data) else check_frame(data)
    groups = named_columns(header, sensitive, "sensitive")
    data = sample_by_group(data, [], ()).rows if is_partitioned(data) else header
    tier = _read_tiers(data, tiers, groups, outcome)
    names, notes = _columns(data, tier, cluster)
    roles: dict[str, Any] = {"sensitive": groups, "outcome": outcome, "continuous": continuous}
    bare, rng = CausalGraph(nx.empty_graph(names, nx.DiGraph), **roles), generator(random_state)
    schema, rows, read = read_rows(bare, data, max_rows, rng, cluster)
    names, at_group = list(schema.names), list(map(int, schema.positions(groups)))
    features, before = Features(schema.columns, rows), _order(names, tier, groups)

    def search(chosen: Bools, depth: int, most_tests: float = np.inf) -> nx.DiGraph:
        test = Separations(features, chosen, before, alpha, most_tests)
        found = _with_group(adjacent := adjacencies(test, depth), test, at_group)
        nx.set_edge_attributes(found, dict.fromkeys(adjacent.to_directed().edges, True), "shown")
        return nx.relabel_nodes(found, dict(enumerate(names)))

    with one_thread(), progress(n_halves, "Searching", "half") as bar:
        for depth in range(_DEPTH, 0, -1):
            with suppress(TooManyTestsError):
                whole = search(
                    np.ones(len(rows), bool), depth, _MOST_TESTS if depth > 1 else np.inf
                )
                break
        halves = []
        for _ in range(n_halves):
            halves.append(search(rng.permutation(len(rows)) % 2 == 0, depth))
            bar.update()
    if depth < _DEPTH:
        text = (
            f"So many columns go together that each test was given at most {depth} of them. Some "
            "edges may stand for longer paths, or for a hidden common cause."
        )
        notes.append(Note(text, "search_limit", "caution"))
    known = nx.DiGraph((names[first], names[second]) for first, second in np.argwhere(before))
    _drop_unstable_arrowheads(whole, halves, known, groups)
    stability = _stability(CausalGraph(whole, **roles), whole, halves)
    whole.add_nodes_from(groups, block="sensitive")
    notes += _make_auditable(whole, known, roles)
    draft = GraphDraft(whole, **roles)
    draft.stability, draft.notes = stability, (*notes, *read)
    return draft


def _read_tiers(
    data: pd.DataFrame, tiers: Any, groups: list[Hashable], outcome: Hashable | None
) -> dict[Hashable, float]:
    """Number the tiers of the columns that have one, the group and the outcome included."""
    if tiers is None:
        tiers = []
    if not is_list_like(tiers) or isinstance(tiers, dict | set | frozenset):
        raise InputTypeError(
            f"`tiers` must be a list of lists of columns; got {type(tiers).__name__}."
        )
    tier: dict[Hashable, float] = {}
    for number, names in enumerate(tiers):
        for name in names if is_list_like(names) else [names]:
            if tier.setdefault(name, number) != number:
                raise InputError(f"{name!r} is in two tiers. Give each column one.")
    require_columns(data, tier, "In `tiers`, the column")
    if outcome is not None:
        require_columns(data, [outcome], "The outcome")
        tier.setdefault(outcome, np.inf)
    return dict.fromkeys(groups, -1.0) | tier


def _columns(
    data: pd.DataFrame, tier: dict[Hashable, float], cluster: Any
) -> tuple[list[Hashable], list[Note]]:
    """Choose the columns to search, and note what is assumed of those that are in no tier."""
    ids = cluster if isinstance(cluster, list) else [cluster] if isinstance(cluster, str) else []
    others = [name for name in data.columns if name not in tier and name not in ids]
    unplaced = [name for name in others if _is_a_feature(data[name])]
    if (count := len(tier) + len(unplaced)) > MAX_COLUMNS:
        raise InputError(
            f"`data` has {count} columns to search; the limit is {MAX_COLUMNS}. "
            "Pass those that matter, or audit without a graph: `sensitive=` and `confounders=`."
        )
    notes = []
    if left_out := [name for name in others if name not in unplaced]:
        text = f"Left out, as constants, ids or free text: {listing(left_out)}."
        notes.append(Note(text, "left_out"))
    if unplaced:
        text = (
            f"In no tier, and so taken to come after the group: {listing(unplaced)}. Put whatever "
            "the group cannot affect, such as age, in an earlier tier."
        )
        notes.append(Note(text, "no_tier", "caution"))
    return [*tier, *unplaced], notes


def _is_a_feature(values: pd.Series) -> bool:
    """Say whether a column is neither constant, nor a row number, nor free text."""
    try:
        column = describe_column(values.name, values, np.zeros(len(values)), codes=True)
    except (InputError, TypeError):
        return False
    distinct = column.values
    counts_rows = len(distinct) == len(values) and (np.diff(distinct) == 1).all()
    return len(distinct) + len(column.gaps) > 1 and not counts_rows


def _order(names: list[Hashable], tier: dict[Hashable, float], groups: list[Hashable]) -> Bools:
    """Mark, by column and column, where the first is known to come before the second."""
    after_group = max(tier[name] for name in groups) + 0.5
    earliest = [tier.get(name, after_group) for name in names]
    latest = [tier.get(name, np.finfo(float).max) for name in names]
    return np.less.outer(latest, earliest)


def _with_group(adjacent: nx.Graph, test: Separations, groups: list[int]) -> nx.DiGraph:
    """Direct the edges, and join the group to every column that is not known to come before it."""
    graph = arrows(adjacent, test, left_open=groups)
    others = [column for column in adjacent if column not in groups]
    unknown = [edge for edge in adjacent.edges if not set(edge) <= set(groups)]
    for group, column in product(groups, adjacent):
        # A column that is independent of the group is no cause of it.
        unrelated = () in test.sets.get(frozenset((group, column)), ())
        if test.before[group, column]:
            graph.add_edge(group, column)
        elif column in others and not test.before[column, group]:
            if unrelated and not any(nx.has_path(graph, column, each) for each in groups):
                graph.add_edge(group, column)
            unknown.append((group, column))
    for edge in unknown:
        add_undirected(graph, *edge)
    return graph


def _direction_counts(halves: list[nx.DiGraph], a: Hashable, b: Hashable) -> Counter[str]:
    """Count the halves in which the data call for `a -> b`, for `a <- b` and for `a -- b`."""
    signs = {(True, False): "->", (False, True): "<-", (True, True): "--"}
    return Counter(signs[h.has_edge(a, b), h.has_edge(b, a)] for h in halves if _shown(h, a, b))


def _shown(found: nx.DiGraph, a: Hashable, b: Hashable) -> bool:
    return any(found.get_edge_data(*way, {}).get("shown") for way in ((a, b), (b, a)))


def _drop_unstable_arrowheads(
    whole: nx.DiGraph, halves: list[nx.DiGraph], known: nx.DiGraph, groups: list[Hashable]
) -> None:
    """Turn into `--` each arrow that the data gave, unless most halves with the edge agree."""
    for a, b in list(whole.edges):
        if not (a in groups or known.has_edge(a, b) or whole.has_edge(b, a)):
            counts = _direction_counts(halves, a, b)
            if 2 * counts["->"] <= counts.total():
                whole.add_edges_from([(a, b), (b, a)], undirected=True)


def _stability(graph: CausalGraph, whole: nx.DiGraph, halves: list[nx.DiGraph]) -> pd.DataFrame:
    """Tabulate each edge with the share of halves that have it, and that draw it the same way."""
    rows = []
    for sign, edges in (("->", graph.edges), ("--", graph.undirected)):
        for a, b in edges:
            counts = _direction_counts(halves, a, b)
            shares = counts.total() / len(halves), counts[sign] / len(halves)
            rows.append((a, sign, b, *shares, "data" if _shown(whole, a, b) else "caution"))
    names = ["first", "edge", "second", "stability", "same_direction", "basis"]
    return pd.DataFrame(rows, columns=names)


def _make_auditable(draft: nx.DiGraph, known: nx.DiGraph, roles: dict[str, Any]) -> list[Note]:
    """Make blocks of mediators joined by `--`, largest first, until an audit can cover the rest.

    A block's columns move each on its own, so each gets the causes of all.
    """
    graph, notes = CausalGraph(draft, **roles), list[Note]()
    mediators = [n for n in graph.descendants(*graph.sensitive) if n not in graph.sensitive]
    joined = nx.strongly_connected_components(draft.subgraph(mediators))
    blocks = sorted((sorted(each, key=str) for each in joined if len(each) > 1), key=len)
    while refusal := _refusal(CausalGraph(draft, **roles)):
        if not blocks:
            return [*notes, Note(f"{refusal} Finer tiers direct them too.", "too_open", "warning")]
        block = blocks.pop()
        draft.remove_edges_from(list(permutations(block, 2)))
        causes = {c for name in block for c in draft.pred[name] if not draft.has_edge(name, c)}
        for cause, name in product(sorted(causes, key=str), block):
            if not (known.has_edge(name, cause) or draft.has_edge(name, cause)):
                draft.add_edge(cause, name)
        draft.add_nodes_from(block, block=len(blocks))
        text = (
            "Too many orders are possible to audit each, so these columns are one block and share "
            f"their causes: {listing(block, MAX_COLUMNS)}."
        )
        notes.append(Note(text, "blocks"))
    return notes


def _refusal(graph: CausalGraph) -> str:
    """Say why an audit of a model that reads every column would be refused, if it would."""
    try:
        orientations(graph, graph.nodes)
    except GraphError as error:
        return str(error)
    return ""
