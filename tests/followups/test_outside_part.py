import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import causalfair as cf
from causalfair.inputs.notes import of_kind

pytestmark = pytest.mark.filterwarnings("ignore::causalfair.AuditWarning")
GROUPS = {"reference": 0, "group": 1}
CONFOUNDED = "z -> {s a}; s -> a"


def people(n=4000, seed=0, confounding=0.0, effect=0.0, via_z=0.0):
    """Group 1 adds `confounding` to the mean of z, 0.5 to a, and `effect` to b."""
    rng = np.random.default_rng(seed)
    s = rng.integers(2, size=n)
    z = confounding * s + rng.normal(size=n)
    a, b = rng.normal([0.5 * s + 0.5 * z, effect * s + via_z * z])
    return pd.DataFrame({"z": z, "s": s, "a": a, "b": b})


def both(rows):
    return rows.a + rows.b


def split(model, data, edges, n_boot=0, **options):
    graph = cf.CausalGraph(edges, sensitive="s")
    engine = cf.StructuralModel(graph, mechanisms={"a": "linear"})
    return cf.decompose(model, data, engine, **GROUPS, n_boot=n_boot, **options)


def first_sentence(result):
    return result.finding.split(". ")[0]


def test_a_forgotten_input_is_named_and_not_called_spurious():
    data = people(effect=2)
    found = cf.decompose(both, data, cf.CausalGraph("s -> a", sensitive="s"), **GROUPS, n_boot=5)
    assert found.spurious == 0
    assert found.summary().loc["spurious"].tolist() == [0, 0, 0]
    assert found.summary().loc["outside", "low"] < 2 < found.summary().loc["outside", "high"]
    assert found.direct + found.indirect + found.outside == pytest.approx(found.total)
    said = f"inputs that the graph lacks ('b') would alone make it {found.outside:.3f} higher"
    assert said in first_sentence(found)
    assert repr(pickle.loads(pickle.dumps(found))) == repr(found)


@pytest.mark.parametrize("confounding", [0, 0.8])
@pytest.mark.parametrize("effect", [0, -2])
@pytest.mark.parametrize("via_z", [0, 1.5])
def test_a_linear_model_matches_the_closed_form(confounding, effect, via_z):
    found = split(both, people(8000, 1, confounding, effect, via_z), CONFOUNDED)
    assert found.outside == pytest.approx(effect, abs=0.08)
    assert found.spurious == pytest.approx(confounding * (0.5 + via_z), abs=0.1)
    parts = found.direct + found.indirect + found.spurious + found.outside
    assert parts == pytest.approx(found.total)
    if confounding or effect:
        assert ("'b'" in first_sentence(found)) == bool(effect)


@pytest.mark.parametrize("effect", [0, 1.5])
def test_a_jagged_model_matches_the_closed_form(effect):
    def jagged(rows):
        return 1.0 * (rows.a > 0) + (rows.b > 1) + np.floor(rows.z) % 3

    def mean(s, z):
        """With the group set to s, and z centred on z."""
        levels = np.arange(-9, 9)
        steps = np.diff(stats.norm.cdf(np.r_[levels, 9], z)) @ (levels % 3)
        a = stats.norm.sf(0, 0.5 * s + 0.5 * z, 1.25**0.5)
        return a + stats.norm.sf(1, effect * s + z, 2**0.5) + steps

    found = split(jagged, people(12_000, 2, 0.8, effect, 1), CONFOUNDED)
    assert found.spurious == pytest.approx(mean(1, 0.8) - mean(1, 0), abs=0.05)
    truth = stats.norm.sf(1, effect, 2**0.5) - stats.norm.sf(1, 0, 2**0.5)
    assert found.outside == pytest.approx(truth, abs=0.04)


def test_spurious_is_what_a_graph_with_the_input_gives():
    def model(rows):
        return rows.a + rows.b * rows.z

    data = people(8000, 3, 0.8, 2)
    short, whole = (split(model, data, e) for e in (CONFOUNDED, CONFOUNDED + "; {z s} -> b"))
    assert short.spurious == pytest.approx(whole.spurious, abs=0.08)
    assert short.outside == pytest.approx(whole.by_mediator["b"], abs=0.08)


@pytest.mark.parametrize("link", ["b", "z -> b", "a -> b"])
def test_a_link_that_the_data_show_and_the_graph_lacks(link):
    edges, noise = f"{CONFOUNDED}; {link}", people(effect=0, confounding=0.8)
    found = split(both, people(effect=2, confounding=0.8), edges)
    assert found.unlinked == ("b",)
    assert found.spurious == pytest.approx(0.4, abs=0.15)
    assert "from the group to 'b'" in first_sentence(found)
    plain = split(both, noise, edges)
    assert plain.outside == 0
    assert "outside" not in repr(plain)
    assert plain.direct + plain.indirect + plain.spurious == pytest.approx(plain.total)


def test_a_declared_hidden_cause_is_a_confounder():
    found = split(both, people(effect=2), "s -> a; s <-> b")
    assert (found.spurious, found.outside) == (pytest.approx(2, abs=0.1), 0)


@pytest.mark.parametrize("direct", [0, 1])
def test_a_recorded_outcome_without_the_direct_edge(direct):
    data = people(confounding=0.8, effect=direct)
    found = split("y", data.assign(y=both(data)), CONFOUNDED + "; a -> y")
    assert found.unlinked == (("y",) if direct else ())
    assert found.spurious == pytest.approx(0.4, abs=0.1)
    assert (found.outside > 0.7) if direct else (found.outside == 0)


def test_a_remainder_without_a_confounder_is_called_error():
    found = split(lambda d: np.exp(d.a), people(500), "s -> a")
    assert "the graph has no confounder" in found.finding


def test_the_baseline_and_the_plot_show_the_part():
    data = people(600, effect=2)
    found = split(both, data.assign(y=both(data)), "s -> {a y}; a -> y", 3, baseline="y")
    row = found.amplification.loc["outside"]
    assert (row["model"], row["baseline"]) == (found.outside, 0)
    assert row["low"] < found.outside < row["high"]
    assert of_kind(found.notes, "unlike_parts")
    labels = [label.get_text() for label in found.plot().get_yticklabels()]
    assert labels[-2:] == ["spurious", "outside"]


def test_row_order_decides_nothing_and_a_tiny_group_works():
    data = people(300, confounding=0.8, effect=1)
    data = data[(data.s == 0) | (data.s.cumsum() <= 3)]
    first, second = (split(both, rows, CONFOUNDED, 3).summary() for rows in (data, data[::-1]))
    pd.testing.assert_frame_equal(first, second)


@pytest.mark.slow
@pytest.mark.parametrize("effect", [0, 2])
def test_intervals_cover(effect):
    truth = pd.Series({"spurious": 0.8 * 1.5, "outside": effect})
    tables = (
        split(both, people(600, seed, 0.8, effect, 1), CONFOUNDED, 8).summary().loc[truth.index]
        for seed in range(30)
    )
    covered = pd.DataFrame([truth.between(table["low"], table["high"]) for table in tables])
    assert covered.to_numpy().mean() >= 0.88
