"""What a graph says by itself, and its text formats."""

import random

import networkx as nx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import causalfair as cf


def graph(edges):
    return cf.CausalGraph(edges, sensitive="s", outcome="y")


def test_roles_paths_and_safe_columns():
    found = graph("i -> s; z -> {s k}; k -> y; s -> {a y}; a -> b -> y; w -> a; y -> after")
    assert found.roles() == {
        **dict.fromkeys("iw", "unaffected"),
        **dict.fromkeys("zk", "confounder"),
        **dict.fromkeys(["a", "b", "after"], "mediator"),
        "s": "sensitive",
        "y": "outcome",
    }
    assert found.paths() == [("s", "y"), ("s", "a", "b", "y")]
    assert found.paths("b") == [("s", "a", "b")]
    assert found.paths("w") == []
    assert set(found.safe_columns()) == set("iwzk")


def test_latent_nodes_are_no_columns():
    found = graph("s -> skill -> {a b}; skill [latent]; a -> y; z <-> y")
    assert found.latent == ("skill",)
    assert found.edges == (("s", "a"), ("s", "b"), ("a", "y"))
    assert found.confounded == (("a", "b"), ("z", "y"))
    assert found.safe_columns() == ["z"]
    with pytest.raises(cf.GraphError, match="declared latent"):
        graph("s -> y; s [latent]")


def test_dagitty_model_code():
    text = """dag {
    bb="0,0,1,1"
    "Years of school" [pos="0.4,0.2"]
    U [latent,pos="0.5,0.1"]
    s [exposure,pos="0.1,0.5"]
    y [outcome,pos="0.9,0.5"]
    z [adjusted]
    s -> "Years of school" [pos="0.2,-0.3"]
    y <- "Years of school" <- U -> y
    s <-> z
    }"""
    edges = 's -> "Years of school" -> y; U -> {"Years of school" y}; U [latent]; s <-> z'
    assert cf.CausalGraph.from_dagitty(text) == graph(edges)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("dag { s -> y }", "No node is marked `exposure`"),
        ("pag { s [exposure] s @-@ y }", "as a 'dag' or a 'pdag'"),
        ("dag { s [exposure] k [selected] s -> k }", "selection bias"),
        ("dag { s [exposure] s <-> s }", "two different columns"),
    ],
)
def test_dagitty_text_that_is_refused(text, message):
    with pytest.raises(cf.GraphError, match=message):
        cf.CausalGraph.from_dagitty(text)


@settings(max_examples=25)
@given(st.lists(st.text(min_size=1), min_size=5, max_size=5, unique=True))
def test_any_names_survive_every_format(names):
    s, a, y, u, alone = names
    edges = nx.DiGraph([(s, a), (a, y), (u, a), (u, y)])
    edges.add_node(alone)
    found = cf.CausalGraph(edges, sensitive=s, outcome=y, latent=u)
    assert cf.CausalGraph.from_dagitty(found.to_dagitty()) == found
    for form in (found.to_dot(), str(found), found.to_networkx()):
        assert cf.CausalGraph(form, sensitive=s, outcome=y) == found


def test_bidirected_edges_survive_every_format():
    found = graph("s -> a -> y; s <-> y; a <-> {z w}")
    assert cf.CausalGraph.from_dagitty(found.to_dagitty()) == found
    assert graph(found.to_dot()) == graph(str(found)) == graph(found.to_networkx()) == found


@pytest.mark.slow
def test_limits():
    chain = [(i, i + 1) for i in range(500)]
    assert len(cf.CausalGraph(chain[:-1], sensitive=0).nodes) == 500
    endless = ((i, i + 1) for i in range(10**12))
    for edges in (chain, endless, nx.DiGraph(chain), " -> ".join(map(str, range(5000)))):
        with pytest.raises(cf.GraphError, match="more than 500 nodes"):
            cf.CausalGraph(edges, sensitive=0)
    dense = cf.CausalGraph.from_roles(sensitive="s", mediators=range(40), outcome="y")
    with pytest.raises(cf.GraphError, match=f"{2**40:,} paths"):
        dense.paths()


@pytest.mark.parametrize(
    ("edges", "method", "columns"),
    [
        ("s -> m -> y; w -> y", "adjustment", ()),
        ("z -> {s y}; s -> m -> y", "adjustment", ("z",)),
        ("s -> y; s <-> z; z <-> y", "adjustment", ()),
        ("s -> m -> y; s <-> y", "front door", ("m",)),
        ("s -> y; s <-> y", None, ()),
        ("s -> m -> y; s -> y; s <-> y", None, ()),
        ("z -> {s y}", "no path", ()),
    ],
)
def test_identification_of_textbook_graphs(edges, method, columns):
    found = graph(edges).identify()
    assert (found.method, found.columns, found.identified) == (method, columns, bool(method))
    assert "The total effect of 's' on 'y'" in repr(found)


GML = """graph [ directed 1
    node [ id 0 label "s" ] node [ id 1 label "y" ] edge [ source 0 target 1 ] ]"""


@pytest.mark.parametrize(
    "text",
    [
        GML,
        '\ufeff# ours\r\nCreator "igraph"\r\nVersion 1\r\n'
        + GML.replace("label", "name").replace(" [", "\r\n["),
        'graph[directed 1node[ id "s" label "s"]node[id "y"]edge[source "s" target "y"]]',
        "\n".join(nx.generate_gml(nx.DiGraph([("s", "y")]))),
    ],
)
def test_gml_as_programs_write_it(text):
    assert graph(text) == graph("s -> y")


def test_gml_keeps_hidden_causes_and_names():
    declared = nx.DiGraph([("s", "âge [x]"), ("U", "âge [x]"), ("U", "y")])
    declared.add_node("U", observed="no")
    assert graph("\n".join(nx.generate_gml(declared))) == graph(declared)
    assert graph('graph [label="node [x]"] s -> y') == graph("s -> y")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (GML.replace("directed 1", ""), "undirected.*directed 1"),
        (GML.replace("target 1", "target 2"), "GML.*undefined target 2"),
        (GML.replace('"y"', '"s"'), "Several nodes are labelled 's'"),
        (GML[:-1], "GML.*expected"),
        ("graph [" + "a [" * 5000, "nested too deeply"),
    ],
    ids=range(5),
)
def test_gml_that_is_refused(text, message):
    with pytest.raises(cf.GraphError, match=message):
        graph(text)


def test_random_edits_of_gml_give_a_graph_or_an_error_of_one_line():
    rng, outcomes = random.Random(0), set()
    for _ in range(300):
        words = GML.split()
        words[rng.randrange(len(words))] = rng.choice(["", "[ ]", "id 3", '"', "\n", "é", *words])
        try:
            outcomes.add(type(graph(" ".join(words))))
        except cf.GraphError as error:
            outcomes.add(str(error).count("\n"))
    assert outcomes == {cf.CausalGraph, 0}
