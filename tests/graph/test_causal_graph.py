import networkx as nx
import pytest
from hypothesis import given
from hypothesis import strategies as st

import causalfair as cf

PAIRS = [("s", "a"), ("s", "b"), ("a", "b")]


@pytest.mark.parametrize(
    "edges",
    [
        "s -> {a b}; a -> b",
        "s->a->b\ns->b",
        "s -> {a, b}\r\na -> b;\r\n",
        '\ufeffstrict digraph "my graph" { rankdir=LR; node [shape=box]; {s a} -> b; s -> a }',
        'digraph G { s -> a [label="x -> y", color=red] /* c -> d */\n subgraph k { {s a} -> b } }',
        "# causes\ns -> {a b} // first\na -> b",
        PAIRS[::-1],
        iter(PAIRS),
        nx.DiGraph(PAIRS),
    ],
)
def test_every_form_gives_the_same_graph(edges):
    graph = cf.CausalGraph(edges, sensitive="s")
    assert graph.edges == tuple(PAIRS)
    assert graph.nodes == ("s", "a", "b")


def test_awkward_names():
    text = 'sexe -> hours-per-week -> capital.gain; "état civil" -> {âge 2nd node}'
    assert set(cf.CausalGraph(text, sensitive="sexe").edges) == {
        ("sexe", "hours-per-week"),
        ("hours-per-week", "capital.gain"),
        ("état civil", "âge"),
        ("état civil", "2nd"),
        ("état civil", "node"),
    }


@pytest.mark.slow
@given(st.lists(st.text(min_size=1), min_size=3, max_size=3, unique=True))
def test_any_names_survive_dot(names):
    graph = cf.CausalGraph([names[:2], names[::2]], sensitive=names[0])
    assert cf.CausalGraph(graph.to_dot(), sensitive=names[0]) == graph


def test_from_roles():
    graph = cf.CausalGraph.from_roles(
        sensitive="s", mediators=["m", "k"], confounders=["z", "w"], outcome="y"
    )
    edges = "{z w} -> {s m k y}; s -> {m k y}; m -> {k y}; k -> y"
    assert graph == cf.CausalGraph(edges, sensitive="s", outcome="y")
    with pytest.raises(cf.GraphError, match="'m' is listed twice"):
        cf.CausalGraph.from_roles(sensitive="s", mediators="m", confounders=["m"])


def test_the_graph_is_a_copy():
    source = nx.DiGraph(PAIRS)
    graph = cf.CausalGraph(source, sensitive="s")
    source.add_edge("b", "c")
    graph.to_networkx().add_edge("b", "c")
    assert graph.descendants("s") == ("a", "b")


@pytest.mark.parametrize(
    ("edges", "roles", "message"),
    [
        ("s -> a -> b -> a", {}, "cycle: a -> b -> a"),
        ("s -> s", {}, "cycle: s -> s"),
        ("s -> a -- a", {}, "two different columns"),
        ("s -- u; u [latent]", {}, "is declared latent"),
        ("a <- s", {}, "cause -> effect"),
        ("s → a", {}, "cause -> effect"),
        ("s -> {a b", {}, "Cannot read"),
        ("race -> a", {"sensitive": "Race"}, "Did you mean 'race'"),
        ("s -> a", {"outcome": "y"}, "outcome 'y' is not in the graph"),
        ("s -> a", {"outcome": "s"}, "both sensitive and the outcome"),
        ("s -> a", {"sensitive": []}, "empty"),
        (["sa"], {}, "must be a pair"),
        ([("s", ["a", "b"])], {}, "must be a pair"),
        (nx.Graph(PAIRS), {}, "undirected"),
    ],
)
def test_bad_graphs(edges, roles, message):
    with pytest.raises(cf.GraphError, match=message):
        cf.CausalGraph(edges, **{"sensitive": "s"} | roles)
