"""Tetrad's text and Mermaid's flowcharts give the graph that DOT gives."""

import pytest

import causalfair as cf

TETRAD = "Graph Nodes:\nsex;start;pay;age\n\nGraph Edges:\n1. sex --> start\n2. {}\n"
PLAIN = "sex -> start -> pay; age"


def content(text):
    graph = cf.CausalGraph(text, sensitive="sex")
    return set(graph.nodes), set(graph.edges), set(map(frozenset, graph.confounded))


@pytest.mark.parametrize(
    ("text", "dot"),
    [
        (TETRAD.format("start --> pay"), PLAIN),
        (TETRAD.format("pay <-- start").replace("\n", "\r\n"), PLAIN),
        (TETRAD.format("start --> pay dd nl\n\nGraph Attributes:\nScore: -1.5"), PLAIN),
        (TETRAD.format("start <-> pay"), "sex -> start; start <-> pay; age"),
        (
            TETRAD.replace("age", "(L)").format("L --> start\n3. L --> pay"),
            "sex -> start; start <-> pay",
        ),
        ("graph TD; sex-->start; start --> pay; age", PLAIN),
        (
            "```mermaid\nflowchart LR\n  %% note\n  sex --> start -.-> pay\n  age ~~~ pay\n```",
            PLAIN,
        ),
        ('flowchart TD\nA[sex] -->|why| B("start")\nB -- so --> C((pay))\nn1{age}', PLAIN),
        ("flowchart\nsubgraph past\nsex[Sex at birth] ==> start\nend\nstart-->pay\nage:::x", PLAIN),
        ("graph LR\nsex & age --> start & pay\nstyle sex fill:#f9f", "{sex age} -> {start pay}"),
        ("graph LR\nsex --> start <--> pay", "sex -> start; start <-> pay"),
    ],
)
def test_the_graph_is_that_of_dot(text, dot):
    assert content(text) == content(dot)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (TETRAD.format("start o-> pay"), "'start' o-> 'pay' has no direction"),
        (TETRAD.format("start pay"), "Tetrad"),
        ("graph TD\nsex --> net pay", "Mermaid"),
        ("graph TD\nsex --o pay", "no direction"),
        ("graph TD\nA[sex] --> B[sex]", "Several nodes are labelled 'sex'"),
        pytest.param("sex -> pay\n" * 60_000, "100,000 names and signs", id="repeats"),
        pytest.param(
            "subgraph s {" + " ".join(map(str, range(499))) + "} -> subgraph s {} -> subgraph s {}",
            "250,000 edges",
            id="products",
        ),
    ],
)
def test_what_cannot_be_read_is_named(text, message):
    with pytest.raises(cf.GraphError, match=message):
        content(text)
