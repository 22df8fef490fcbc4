"""DOT text as people and programs write it."""

import random

import pytest

import causalfair as cf
from causalfair.graph.declared import HiddenCause, marked
from causalfair.graph.dot import read_text


def arrows(text):
    graph = read_text(text)
    hidden = {node for node in graph if isinstance(node, HiddenCause)}
    return {f"{a}>{b}" for a, b in graph.edges if a not in hidden} | set(map(str, hidden))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a -> b [label=<x <b>[u]</b>>, color = #ff0000; width=.5][bold]", {"a>b"}),
        ("graph [rankdir=LR] size=4; a -> b;; c#1 -> d # e -> f", {"a>b", "c#1>d"}),
        ("node -> edge -> graph -> subgraph", {"node>edge", "edge>graph", "graph>subgraph"}),
        ("digraph{a->b[dir=back/* c */]{rank=same}rankdir=LR}", {"b>a"}),
        ("DiGraph { a -> SubGraph { b -> c } }", {"a>b", "a>c", "b>c"}),
        ("subgraph k { a } b -> subgraph k { c }", {"b>a", "b>c"}),
        ('"a\tb" -> "say \\"c\\""', {'a\tb>say "c"'}),
        ("a\xa0->\xa0b", {"a>b"}),
        ("a -> b, b -> c", {"a>b", "b>c"}),
        ("a -> b, a -> c,", {"a>b", "a>c"}),
        ("a -> b [color=red], c -> d", {"a>b", "c>d"}),
        ("dag { node [exposure] node -> a:b, c <- d }", {"node>a:b", "d>c"}),
    ],
)
def test_syntax(text, expected):
    assert arrows(text) == expected


def test_marks_stay_with_their_node():
    graph = read_text('u [Latent]; v [observed="no"]; w [label="latent"]; u -> w [latent]')
    assert marked(graph, "latent") == ["u", "v"]
    with pytest.raises(cf.GraphError, match="not all at once"):
        read_text("node [latent]; a -> b")


@pytest.mark.parametrize(
    ("text", "place"),
    [
        ("a -> b\n" * 50 + "b -> -> c", "line 51, column 6, near '-> c'"),
        ("digraph {\n  a -> {b ]}\n}", "line 2, column 11, near ']}'"),
        ("a -> b [color=]", "line 1, column 15"),
        ('a -> b\nb -> "c', "line 2, column 6"),
        ("digraph {\na -> b", "line 2, column 7, where it ends"),
        ("dag {\na -> }", "DAGitty text at line 2, column 6"),
    ],
)
def test_an_error_gives_its_place(text, place):
    with pytest.raises(cf.GraphError, match=place):
        read_text(text)


def test_endless_nesting_is_an_error_of_the_graph():
    with pytest.raises(cf.GraphError, match="nested too deeply"):
        read_text("{" * 5000)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("digraph { a -> b, c }", {"a>b", "a>c"}),
        ("a, b -> c, d", {"a>c", "a>d", "b>c", "b>d"}),
        ("digraph { a -> b, c -> d }", {"a>b", "a>c", "b>d", "c>d"}),
        ("a -> b, c -> d", {"a>b", "c>d"}),
        ("a -> {b c}, d -> e", {"a>b", "a>c", "d>e"}),
        ("a -> b, rankdir=LR, c -> d", {"a>b", "c>d"}),
        ('a:e -> "b c":port:sw -> "d:e"', {"a>b c", "b c>d:e"}),
        ('"a" + "b" -> "c\\\nd" -> <e>', {"ab>cd", "cd>e"}),
        (
            "a -> 'b c' -> “d e” -> „f g“ -> \u2018h i\u2019",
            {"a>b c", "b c>d e", "d e>f g", "f g>h i"},
        ),
        ("x' -> mother's -> 'father's job'", {"x'>mother's", "mother's>father's job"}),
    ],
)
def test_lists_ports_and_quotes(text, expected):
    assert arrows(text) == expected


def test_a_comma_with_two_readings_and_an_open_quote_are_refused():
    with pytest.raises(cf.GraphError, match="may end an edge or list nodes"):
        read_text("sex -> job, town, age -> pay")
    with pytest.raises(cf.GraphError, match=r"column 8.*double quotes"):
        read_text("sex -> 'job title -> pay")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a -> b [dir=both, arrowtail=none, arrowhead=normal]", {"a>b"}),
        ("a -> b [dir=both, arrowtail=normal, arrowhead=none]", {"b>a"}),
        ("a -> b [dir=both]", {"a <-> b"}),
        ("a -> b [arrowtail=normal]", {"a>b"}),
        ("{ edge [dir=back] a -> b } c -> d", {"b>a", "c>d"}),
        ("graph { a -- b [dir=forward] }", {"a>b"}),
        ("strict digraph { a -> b; a -> b [dir=back] }", {"b>a"}),
        ("a -> b; b -> c [style=invis]", {"a>b"}),
    ],
)
def test_an_edge_points_where_its_arrowheads_are(text, expected):
    assert arrows(text) == expected


@pytest.mark.parametrize(
    "marks",
    [
        "dir=none",
        "arrowhead=none",
        "dir=both arrowtail=none arrowhead=none",
    ],
)
def test_an_edge_without_an_arrowhead_is_of_unknown_direction(marks):
    assert arrows(f"job -> pay [{marks}]") == {"job>pay", "pay>job"}


def test_numbered_nodes_are_named_by_their_labels():
    nodes = 'digraph { dpi=200; 0 [label=0]; 0 [label=Age]; 1 [label="weekly hours"];'
    assert arrows(nodes + "0 -> 1 -> 2 }") == {"Age>weekly hours", "weekly hours>2"}
    assert arrows('2020 [label="Last year"]; a [label=Age]; a -> 2020') == {"a>2020"}
    with pytest.raises(cf.GraphError, match="'Age' -> 'weekly hours' has no direction"):
        read_text(nodes + "0 -> 1 [dir=both arrowtail=odot] }")
    with pytest.raises(cf.GraphError, match="Several nodes are labelled 'Age'"):
        read_text(nodes + "2 [label=Age] }")


@pytest.mark.parametrize(
    "text",
    [
        "race E\ngpa 1\nbar O\n\nrace gpa bar\ngpa bar",
        "a E @0.1,-2\r\nb%20c O @1,1\r\n\r\na b%20c\r\n",
    ],
)
def test_dagittys_older_format_is_named(text):
    for read in (read_text, cf.CausalGraph.from_dagitty):
        with pytest.raises(cf.GraphError, match="DAGitty's older format"):
            read(text)


@pytest.mark.slow
def test_random_edits_give_a_graph_or_an_error_of_one_line():
    rng = random.Random(0)
    valid = 'digraph G { s:e -> {a "b c"} -> y [dir=both, arrowtail=none]; u [latent]\nu -> a, y }'
    for _ in range(300):
        letters = list(valid if rng.random() < 0.5 else valid[12:-1])
        for _ in range(rng.randint(1, 4)):
            letters[rng.randrange(len(letters))] = rng.choice(["", "->", *"{}[]<>\"'“\\,;:=#+\n\0"])
        try:
            cf.CausalGraph("".join(letters), sensitive="s")
        except cf.GraphError as error:
            message = str(error)
        else:
            message = ""
        assert "\n" not in message
