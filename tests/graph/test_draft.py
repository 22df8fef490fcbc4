"""Drafting a graph from data."""

import pickle

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import causalfair as cf
from causalfair.graph.orientations import orientations
from causalfair.graph.search import Features, Separations
from causalfair.inputs.columns import Schema
from causalfair.inputs.kinds import describe_column
from causalfair.inputs.notes import of_kind

TIERS = [["z"], ["s"], ["a", "b", "c", "d", "e", "f"]]


def mixed(n=3000, seed=0):
    """z -> s -> {e f}; z -> a -> c <- b; c -> d; e -> f. The columns are of several kinds."""
    rng = np.random.default_rng(seed)
    z, b, *noise = rng.normal(size=(8, n))
    s = z + noise[0] > 0
    a = np.abs(z) + 0.5 * noise[1]
    c = rng.poisson(np.exp(0.6 * a + 0.5 * b))
    d = np.array(list("pqr"))[np.digitize(np.log1p(c) + 0.7 * noise[2], [0.5, 1.5])]
    e = s + noise[3]
    f = pd.Series(np.exp(e + s + noise[4])).mask(noise[5] > 1)
    return pd.DataFrame({"z": z, "s": s, "a": a, "b": b > 0, "c": c, "d": d, "e": e, "f": f})


@pytest.fixture(scope="module")
def draft():
    return cf.suggest_graph(mixed(), sensitive="s", tiers=TIERS, n_halves=6)


def recovery(world, seed, n_rows=5000, n_halves=20):
    """Count a draft's edges against a population's, with three tiers: before, the group, after."""
    data = world.sample(n_rows, seed)
    names = list(data)
    tiers = [names[: names.index("s")], ["s"], names[names.index("s") + 1 :]]
    tier = {name: i for i, each in enumerate(tiers) for name in each}
    found = cf.suggest_graph(data, sensitive="s", tiers=tiers, n_halves=n_halves)
    rows = found.stability[["first", "edge", "second"]].to_numpy().tolist()
    drawn, true = {frozenset((a, b)) for a, _, b in rows}, set(map(frozenset, world.edges))
    others = {edge for edge in drawn if "s" not in edge}
    arrows = [(a, b) for a, edge, b in rows if edge == "->" and tier[a] == tier[b]]
    return {
        "true": len(true),
        "found": len(drawn & true),
        "others drawn": len(others),
        "others real": len(others & true),
        "arrows from data": len(arrows),
        "reversed": sum((b, a) in world.edges for a, b in arrows),
        "against tiers": sum(tier[a] > tier[b] for a, b in found.to_networkx().edges),
    }


def test_it_draws_what_the_data_can_tell_and_leaves_the_rest_open(draft):
    assert draft == cf.CausalGraph(
        "z -> {s a}; s -> {a b c d e f}; {a b} -> c -> d; e -- f", sensitive="s"
    )


def test_an_edge_from_the_group_stays_without_evidence_and_says_so(draft):
    table = draft.stability.set_index(["first", "second"])
    absent, real = table.loc["s", "b"], table.loc["s", "e"]
    assert (absent["basis"], real["basis"]) == ("caution", "data")
    assert absent["stability"] < 0.5 < real["stability"]


def test_it_is_shown_stored_and_edited_as_a_graph(draft):
    assert cf.CausalGraph(str(draft), sensitive="s") == draft
    assert "stability" in repr(draft)
    assert "<svg" in draft._repr_html_()
    pd.testing.assert_frame_equal(pickle.loads(pickle.dumps(draft)).stability, draft.stability)
    assert draft.edit(add="e -> f").parents("f") == ("s", "e")


def test_the_order_of_rows_and_columns_changes_nothing(draft):
    other = cf.suggest_graph(mixed().iloc[::-1, ::-1], sensitive="s", tiers=TIERS, n_halves=6)
    pd.testing.assert_frame_equal(other.stability, draft.stability)


def test_tiers_prevail_over_the_data():
    tiers = [["d"], ["c", "f"], ["s"], ["a", "b", "z", "e"]]
    tier = {name: i for i, each in enumerate(tiers) for name in each}
    found = cf.suggest_graph(mixed(), sensitive="s", tiers=tiers, n_halves=2)
    assert all(tier[a] <= tier[b] for a, b in found.to_networkx().edges)


def test_only_tiers_make_a_column_a_cause_of_the_group():
    u, v, w, e = np.random.default_rng(0).normal(size=(4, 2000))
    data = pd.DataFrame({"u": u, "v": v, "w": w, "s": u + v + e > 0, "id": range(2000), "k": 1})
    beside = cf.suggest_graph(data, sensitive="s", tiers=[["u", "v", "w", "s"]], n_halves=2)
    assert beside == cf.CausalGraph("s -- {u v}; s -> w", sensitive="s")
    assert "'id', 'k'" in of_kind(beside.notes, "left_out")[0]
    unplaced = cf.suggest_graph(data, sensitive="s", n_halves=2)
    assert set(unplaced.children("s")) == set("uvw")
    assert of_kind(unplaced.notes, "no_tier")


def test_too_many_orders_become_a_block_that_shares_its_causes():
    rng = np.random.default_rng(0)
    z, s = rng.normal(size=2000), rng.integers(2, size=2000)
    noise = rng.normal(size=(2000, 5))
    data = pd.DataFrame(noise + rng.normal(size=(2000, 1)), columns=list("abcde"))
    data = data.assign(a=data["a"] + 0.15 * z, s=s, z=z)
    found = cf.suggest_graph(data, sensitive="s", tiers=["z", "s"], n_halves=4)
    assert found.blocks == (tuple("abcde"),)
    assert all(set(found.parents(name)) == {"s", "z"} for name in "abcde")
    (only,) = orientations(found, found.nodes)
    assert nx.is_directed_acyclic_graph(only)


def test_two_yes_or_no_columns_get_pearsons_statistic():
    rng = np.random.default_rng(0)
    x = rng.integers(2, size=500)
    data = pd.DataFrame({"x": x, "y": 1 * (rng.random(500) < 0.4 + 0.12 * x)})
    schema = Schema(describe_column(name, data[name], np.zeros(500)) for name in data)
    features = Features(schema.columns, schema.encode(data, schema.names))
    test = Separations(features, np.ones(500, bool), np.zeros((2, 2), bool), 0.01, 1)
    pearson = stats.chi2_contingency(pd.crosstab(data["x"], data["y"]), correction=False).statistic
    assert test(0, 1, ()) == pytest.approx(2 * stats.ncx2.sf(pearson, 1, 500 * 0.02**2), rel=1e-3)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"tiers": [["z"], ["s", "z"]]}, "'z' is in two tiers"),
        ({"tiers": [["Z"]]}, "Did you mean 'z'"),
        ({"tiers": "z"}, "list of lists"),
        ({"outcome": "y"}, "outcome 'y'"),
    ],
)
def test_bad_input(settings, message):
    with pytest.raises((cf.InputError, cf.InputTypeError), match=message):
        cf.suggest_graph(mixed(100), sensitive="s", **settings)


@pytest.mark.slow
def test_reference_worlds(worlds):
    counts = pd.DataFrame([recovery(each, 0, n_halves=4) for each in worlds["WORLDS"].values()])
    total = counts.sum()
    assert total["found"] >= 0.85 * total["true"]
    assert total["others real"] >= 0.85 * total["others drawn"]
    assert total["against tiers"] == 0
