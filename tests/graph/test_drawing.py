from itertools import combinations
from xml.etree import ElementTree

import networkx as nx
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import causalfair as cf
from causalfair.report.diagram import arrange

SVG = "{http://www.w3.org/2000/svg}"
GRAPH = cf.CausalGraph(
    "z -> {s y}; s -> m -> y; w -> y; u -> {m y}; u [latent]", sensitive="s", outcome="y"
)


def fills(graph):
    """The colour behind each text."""
    root = ElementTree.fromstring(graph.to_svg())
    pairs = zip(root.iter(f"{SVG}text"), root.iter(f"{SVG}rect"), strict=True)
    return {text.text: box.get("fill") for text, box in pairs}


def test_each_node_has_the_colour_of_its_role_in_the_key():
    colours = fills(GRAPH)
    assert len(set(colours.values())) == 6
    assert all(colours[node] == colours[role] for node, role in GRAPH.roles().items())
    assert GRAPH.to_svg().count("<polygon") == 7
    assert GRAPH.to_svg() in GRAPH._repr_html_()


def test_lines_show_on_white_and_on_black():
    for line in ElementTree.fromstring(GRAPH.to_svg()).iter(f"{SVG}path"):
        rgb = np.array(list(bytes.fromhex(line.get("stroke")[1:]))) / 255
        luminance = ((rgb + 0.055) / 1.055) ** 2.4 @ [0.2126, 0.7152, 0.0722]
        assert min(1.05 / (luminance + 0.05), (luminance + 0.05) / 0.05) >= 3  # WCAG contrast


def test_names_stay_text():
    graph = cf.CausalGraph([("<b>&", r"$\oops$")], sensitive="<b>&")
    assert {"<b>&", r"$\oops$"} <= set(fills(graph))
    graph.plot().figure.canvas.draw()


@settings(max_examples=25)
@given(st.sets(st.sampled_from(list(combinations(range(9), 2)))))
def test_no_box_hides_a_box_or_an_edge(edges):
    diagram = arrange(["x" * (3 * i + 1) for i in range(9)], ["mediator"] * 9, sorted(edges))
    centres, sizes = (np.array([getattr(b, n) for b in diagram.boxes]) for n in ("centre", "size"))
    for i, j in combinations(range(9), 2):
        assert (np.abs(centres[i] - centres[j]) >= (sizes[i] + sizes[j]) / 2).any()
    t = np.linspace(0, 1, 20)[:, None]
    weights = np.hstack([(1 - t) ** 3, 3 * t * (1 - t) ** 2, 3 * t**2 * (1 - t), t**3])
    for arrow in diagram.arrows:
        for start in range(0, len(arrow.route) - 1, 3):
            points = weights @ arrow.route[start : start + 4]
            assert (np.abs(points[:, None] - centres) >= sizes / 2 - 0.01).any(axis=2).all()


def test_a_graph_too_large_to_draw_shows_as_text():
    graph = cf.CausalGraph(nx.path_graph(101, nx.DiGraph), sensitive=0)
    assert graph._repr_html_() is None
    with pytest.raises(cf.GraphError, match="100 nodes"):
        graph.plot()


@pytest.mark.parametrize("count", [5, 40])
def test_a_block_shows_every_name_whole(count):
    names = {"c_charge_degree", "priors_count", *(f"juvenile_count_{i}" for i in range(count - 2))}
    graph = cf.CausalGraph.from_roles(sensitive="race", mediators=names, outcome="two_year_recid")
    lines = [text.text for text in ElementTree.fromstring(graph.to_svg()).iter(f"{SVG}text")]
    assert names | {"two_year_recid"} <= {name for line in lines for name in line.split(", ")}


def test_a_confounder_by_role_is_linked_to_the_group_without_an_arrow(table):
    graph = cf.CausalGraph.from_roles(sensitive="s", mediators="a", confounders="z")
    assumed = cf.audit(
        lambda d: d.a > 0, table[:100], sensitive="s", confounders="z", evidence=False
    )
    for each in (graph, assumed.graph):
        assert (each.to_svg().count("<path"), each.to_svg().count("<polygon")) == (3, 2)
    assert "line without a head says only" in assumed.to_html(max_people=0)
    assert "no claim of cause" in " ".join(repr(assumed).split())
    assert cf.CausalGraph(str(graph), sensitive="s").to_svg().count("<polygon") == 3
