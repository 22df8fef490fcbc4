"""Hidden common causes: an engine recovers the true effect, or says why it cannot."""

import numpy as np
import pandas as pd
import pytest

import causalfair as cf
from tests.support import ENGINES

SOME = [ENGINES[name] for name in ("structural", "sequential", "gaussian")]


def noise(n_columns):
    return np.random.default_rng(0).normal(size=(n_columns, 3000))


def mean_change(engine, data, **settings):
    rows = data[data["s"] == 0]
    return (engine.counterfactual(rows, 1, **settings) - rows).mean()


@pytest.fixture(scope="module")
def confounded_mediators():
    """`s` adds 1 to `a`, and so 0.5 to `b`. Regressing `b` on `a` alone gives over 1."""
    g, u, e, f = noise(4)
    a = (g > 0) + u + 0.5 * e
    return pd.DataFrame({"s": (g > 0) * 1, "a": a, "b": 0.5 * a + u + 0.5 * f})


@pytest.mark.parametrize("make", SOME)
def test_confounded_mediators(make, confounded_mediators):
    data = confounded_mediators
    engine = make(cf.CausalGraph("s -> a -> b; a <-> b", sensitive="s")).fit(data)
    assert mean_change(engine, data)["b"] == pytest.approx(0.5, abs=0.15)


def test_ignoring_the_hidden_cause_is_wrong(confounded_mediators):
    engine = cf.StructuralModel(cf.CausalGraph("s -> a -> b", sensitive="s"))
    assert mean_change(engine.fit(confounded_mediators), confounded_mediators)["b"] > 1


@pytest.mark.parametrize("make", SOME)
@pytest.mark.parametrize("resolving", [["a"], [("s", "b")], [("s", "a")]])
def test_their_paths_cannot_be_told_apart(make, resolving, confounded_mediators):
    graph = cf.CausalGraph("s -> {a b}; a -> b; a <-> b", sensitive="s")
    data = confounded_mediators.head(300)
    with pytest.raises(cf.GraphError, match="'b' is not identified"):
        make(graph).fit(data).counterfactual(data, 1, resolving=resolving)


@pytest.mark.parametrize("make", SOME)
def test_the_front_door(make):
    g, u, e, f = noise(4)
    s = (u + g > 0) * 1
    data = pd.DataFrame({"s": s, "m": s + e, "y": 0.5 * (s + e) + u + 0.3 * f})
    graph = cf.CausalGraph("s -> m -> y; s <-> y", sensitive="s", outcome="y")
    assert mean_change(make(graph).fit(data), data)["y"] == pytest.approx(0.5, abs=0.1)


def test_a_cause_shared_with_the_group_is_refused(make_engine, table):
    graph = cf.CausalGraph("s -> a; u -> {s a}", sensitive="s", latent="u")
    with pytest.raises(cf.GraphError, match=r"'a' is not identified.*link it to 's'"):
        make_engine(graph).fit(table)


def test_a_known_equation_needs_no_identification(confounded_mediators):
    graph = cf.CausalGraph("s -> a; s <-> a", sensitive="s")
    engine = cf.StructuralModel(graph, mechanisms={"a": cf.KnownEquation(lambda p: 2 * p["s"])})
    data = confounded_mediators
    assert mean_change(engine.fit(data), data)["a"] == pytest.approx(2)


def test_a_coarse_partner_is_refused(table):
    graph = cf.CausalGraph("s -> y -> b; y <-> b", sensitive="s")
    with pytest.raises(cf.GraphError, match="few values"):
        cf.StructuralModel(graph).fit(table)


@pytest.mark.parametrize("make", SOME)
def test_a_confounded_outcome_does_not_stop_the_audit_of_a_model(make, table):
    graph = cf.CausalGraph("s -> {a y}; a -> y; s <-> y", sensitive="s", outcome="y")
    data = table[["s", "a", "y"]].head(300)
    engine = make(graph).fit(data)
    assert engine.summary().loc["y", "family"] == "not identified"
    assert len(cf.audit(lambda d: d["a"], data, engine, threshold=0.5).flagged)
    with pytest.raises(cf.GraphError, match="drop the outcome column"):
        engine.counterfactual(data, "u")
