"""Random DOT texts give the arrows that Graphviz draws."""

import json
import random
import shutil
import subprocess

import pytest

import causalfair as cf
from causalfair.graph.declared import HiddenCause
from causalfair.graph.dot import read_text

pytestmark = pytest.mark.skipif(not shutil.which("dot"), reason="Graphviz is not installed")

NAMES = [*"abcdefghijklmnop", '"a"', '"q r"', '"q" + " r"', "âge", "7", '"x->y"', '"s\\"t"', "<b>"]
MARKS = [
    *["dir=back", "dir=both", "dir=forward", 'dir="back"', "arrowtail=none", "arrowhead=vee"],
    *["dir=both, arrowtail=none", "dir=both; arrowhead=none", "style=invis", "style=dashed"],
    *['tooltip="u -> v]"', "color=red][penwidth=2", "key=k"],
]


def end(rng, depth):
    if depth < 2 and rng.random() < 0.2:
        opening = rng.choice(["", "subgraph ", f"subgraph s{rng.randrange(2)} "])
        return f"{opening}{{{statements(rng, depth + 1)}}}"
    names = rng.sample(NAMES, rng.choice([1, 1, 1, 2]))
    return ", ".join(name + rng.choice(["", "", "", ":e", ":n"]) for name in names)


def statement(rng, depth):
    marks = f" [{rng.choice(MARKS)}]"
    if rng.random() < 0.15:
        return rng.choice(["rankdir=LR", "node [shape=box]", "edge" + marks.replace("key", "id")])
    ends = [end(rng, depth) for _ in range(rng.choice([1, 1, 2] if depth else [2, 2, 3]))]
    return rng.choice([" -> ", "->"]).join(ends) + marks * (len(ends) > 1 and rng.random() < 0.4)


def statements(rng, depth):
    gap = rng.choice(["; ", "\n", " ", " /* y -> z */ ", " // y -> z\n"])
    return gap.join(statement(rng, depth) for _ in range(rng.randint(1, 3)))


def drawn(text):
    """Each visible edge's ends, and those of them that have an arrowhead."""
    output = subprocess.run(["dot", "-Tjson"], input=text.encode(), capture_output=True, check=True)
    picture = json.loads(output.stdout)
    names = [each["name"] for each in picture.get("objects", [])]
    return [
        (
            (names[edge["tail"]], names[edge["head"]]),
            [names[edge[at]] for at in ("tail", "head") if f"_{at[0]}draw_" in edge],
        )
        for edge in picture.get("edges", [])
        if "_draw_" in edge
    ]


@pytest.mark.slow
def test_our_edges_are_the_arrows_that_graphviz_draws():
    compared, n_texts = 0, 1000
    for seed in range(n_texts):
        rng = random.Random(seed)
        text = f"{rng.choice(['', 'strict '])}digraph {{ {statements(rng, 0)} }}"
        edges = drawn(text)
        if any(len(heads) != 1 and a == b for (a, b), heads in edges):
            with pytest.raises(cf.GraphError, match="two different columns"):
                read_text(text)
            continue
        expected = set()
        for (a, b), heads in (edge for edge in edges if edge[1]):
            hidden = HiddenCause(frozenset((a, b)))
            causes = [hidden] * 2 if len(heads) == 2 else [a if heads == [b] else b]
            expected |= set(zip(causes, heads, strict=True))
        for (a, b), heads in edges:
            if not heads and expected.isdisjoint(ways := {(a, b), (b, a)}):
                expected |= ways
        assert set(read_text(text).edges) == expected, text
        compared += 1
    assert compared > 0.7 * n_texts


def test_graphviz_draws_what_we_write():
    graph = cf.CausalGraph('s -> "a b" -> node; s <-> z', sensitive="s")
    assert sorted(heads for _, heads in drawn(graph.to_dot())) == [["a b"], ["node"], ["s", "z"]]
