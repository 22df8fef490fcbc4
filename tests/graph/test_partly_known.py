"""Graphs with edges of unknown direction: reading, writing, and the graphs that they stand for."""

import pickle
from itertools import combinations, product

import networkx as nx
import numpy as np
import pandas as pd
import pytest

import causalfair as cf
from causalfair.graph.orientations import orientations

AREA = cf.CausalGraph("s -- area; {s area} -> pay; area -> rent; age -> pay", sensitive="s")


def directions(graph, inputs):
    return {
        frozenset(e for e in dag.edges if not graph.directed_part().has_edge(*e))
        for dag in orientations(graph, inputs)
    }


@pytest.mark.parametrize(
    "text",
    [
        "s -> a; a -- b",
        "digraph { s -> a; b -> a [dir=none] }",
        "pdag { s -> a a -- b }",
        "graph TD\ns-->a---b",
        "Graph Nodes:\ns;a;b\n\nGraph Edges:\n1. s --> a\n2. a --- b",
    ],
)
def test_every_format_has_an_edge_of_unknown_direction(text):
    graph = cf.CausalGraph(text, sensitive="s")
    assert (graph.edges, graph.undirected) == ((("s", "a"),), (("b", "a"),))
    assert graph != cf.CausalGraph("s -> a; b", sensitive="s")


def test_it_survives_each_way_of_writing_it():
    for written in (str(AREA), AREA.to_dot(), AREA.to_dagitty(), AREA.to_networkx()):
        assert cf.CausalGraph(written, sensitive="s") == AREA
    assert pickle.loads(pickle.dumps(AREA)) == AREA
    assert AREA.to_svg().count("<polygon") == len(AREA.edges)


def test_a_possible_effect_of_the_group_is_uncertain_and_not_safe():
    assert AREA.uncertain == ("area", "rent")
    assert AREA.roles()["area"] == "uncertain"
    assert AREA.safe_columns() == ["age"]
    assert cf.CausalGraph("z -> s -> a; z -- w", sensitive="s").safe_columns() == ["w", "z"]


def test_editing_settles_turns_and_removes_edges():
    settled = cf.CausalGraph("area -> {s pay rent}; {s age} -> pay", sensitive="s")
    assert AREA.edit(add="area -> s") == settled
    assert cf.CausalGraph(f"{AREA}; area -> s", sensitive="s") == settled
    assert settled.edit(add="s -- area") == AREA
    assert AREA.edit(remove=[("s", "area")]).undirected == ()
    assert AREA.edit(add="pay <-> rent").edit(remove="pay <-> rent") == AREA
    with pytest.raises(cf.GraphError, match="no edge between 'age', 'rent'"):
        AREA.edit(remove="age -> rent")


def test_what_needs_one_graph_says_what_to_do():
    data = pd.DataFrame(np.random.default_rng(0).normal(size=(60, 5)), columns=AREA.nodes)
    for call in (
        lambda: cf.StructuralModel(AREA).fit(data),
        lambda: cf.mitigation.CausalFeatures(AREA).fit(data),
        lambda: AREA.falsify(data),
        lambda: AREA.identify("pay"),
        lambda: AREA.paths("pay"),
    ):
        with pytest.raises(cf.GraphError, match=r"area -- s.*graph.edit.*`audit`"):
            call()


def test_directions_that_leave_the_inputs_alone_count_once():
    graph = cf.CausalGraph("s -> {a b c}; a -- b; b -- c; z -- w; z -> a; s -- x", sensitive="s")
    assert len(directions(graph, ["z"])) == 1
    assert len(directions(graph, ["a"])) == 3  # b -> a alone makes c's place matter
    assert len(directions(graph, ["a", "b", "c", "x"])) == 8


@pytest.mark.parametrize("seed", range(30))
def test_the_graphs_are_those_that_trying_every_direction_gives(seed):
    rng = np.random.default_rng(seed)
    names = rng.permutation(list("sabcde")).tolist()
    pairs = [pair for pair in combinations(names, 2) if rng.random() < 0.5]
    unknown, inputs = pairs[::2][:5], rng.choice(list("abcde"), 2).tolist()
    text = [*names, *(f"{a} {'--' if (a, b) in unknown else '->'} {b}" for a, b in pairs)]
    graph = cf.CausalGraph("; ".join(text), sensitive="s")

    def equations(dag):
        feeding = set(inputs).union(*(nx.ancestors(dag, name) for name in inputs))
        return frozenset((n, frozenset(dag.pred[n])) for n in feeding & nx.descendants(dag, "s"))

    expected = set()
    for edges in product(*((edge, edge[::-1]) for edge in unknown)):
        (dag := graph.directed_part()).add_edges_from(edges)
        if nx.is_directed_acyclic_graph(dag):
            expected.add(equations(dag))
    found = list(map(equations, orientations(graph, inputs)))
    assert (set(found), len(found)) == (expected, len(expected))


@pytest.mark.parametrize("sensitive", ["s", ["s", "t"]])
def test_each_uncertain_column_is_a_confounder_or_a_mediator(sensitive):
    graph = cf.CausalGraph.from_roles(sensitive=sensitive, uncertain=list("abc"), mediators="m")
    found = [cf.CausalGraph(dag, sensitive=sensitive) for dag in orientations(graph, ["m"])]
    assert len({tuple(each.roles()[name] for name in "abc") for each in found}) == len(found) == 8
    one = next(each for each in found if each.descendants("s") == ("c", "m"))
    assert {"a", "b"} < set(one.parents("c"))


def test_too_many_graphs_are_refused():
    graph = cf.CausalGraph.from_roles(sensitive="s", uncertain=range(40), mediators="m")
    with pytest.raises(cf.GraphError, match="at most 32 graphs"):
        orientations(graph, ["m"])


def test_the_check_rejects_only_what_no_direction_allows():
    s, z, e, f, g = np.random.default_rng(0).normal(size=(5, 1000))
    graph = cf.CausalGraph("s -> a; a -- b; b -> c", sensitive="s")
    chain = pd.DataFrame({"s": s > 0, "a": (s > 0) + e, "b": (s > 0) + e + f})
    collider = pd.DataFrame({"s": s > 0, "a": (s > 0) + z + e, "b": z})
    for data in (chain, collider):
        assert graph.check(data.assign(c=data["b"] + g)).verdict == "not rejected"
        assert graph.check(data.assign(c=data["b"] + data["s"] + g)).missing_edges == [("s", "c")]
