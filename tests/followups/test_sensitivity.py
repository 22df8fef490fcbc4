import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import optimize

import causalfair as cf
from tests.support import LINEAR, relative_error

CHAIN = cf.CausalGraph("s -> {a b}; a -> b", sensitive="s")
ONE = cf.CausalGraph("s -> m", sensitive="s")


def total(rows):
    return rows.a + rows.b


@pytest.mark.slow
def test_strength_zero_is_the_audit(make_engine, lending):
    engine, rows = make_engine(lending.graph).fit(lending.data), lending.data.head(60)

    def model(d):
        return np.log(d.income) - 0.3 * d.late_payments + 0.2 * (d.education > "basic")

    settings = {"threshold": 10.3, "n_draws": 32, "evidence": False}
    audit = cf.counterfactual_fairness(model, rows, engine, **settings).individuals
    found = cf.sensitivity(model, rows, engine, strengths=[0, 1e-9], rivals=[engine], **settings)
    pd.testing.assert_frame_equal(
        found.individuals[["effect", "flagged"]], audit[["effect", "flagged"]]
    )
    for kind, effects in found.effects.items():
        # A trace of a departure takes the other code path, and must land in the same place.
        for case in effects:
            assert relative_error(effects[case], audit["effect"]) < 0.05, (kind, case)
    assert not found.individuals["rival_overturns"].any()
    assert ("rank" in found.skipped) == isinstance(engine, cf.OptimalTransport)


@pytest.mark.parametrize("choice", ["linear", None])
@pytest.mark.parametrize("rho", [-0.4, 0.6])
def test_the_true_confounding_gives_the_true_effects(choice, rho):
    """Accepting the path through `a` leaves b's direct 0.5, which a plain fit gets wrong."""
    rng = np.random.default_rng(0)
    s, (u, v) = (
        rng.integers(2, size=8000),
        rng.multivariate_normal([0, 0], [[1, rho], [rho, 1]], 8000).T,
    )
    a = 1.5 * s + u
    data = pd.DataFrame({"s": s, "a": a, "b": 0.5 * s + 0.8 * a + 2 * v})
    engine = cf.StructuralModel(CHAIN, mechanisms={"a": choice, "b": choice}).fit(data)
    rows = data[data.s == 0].head(200)
    direct = cf.sensitivity(total, rows, engine, strengths=[abs(rho)], resolving=["a"], n_draws=8)
    means = direct.effects["confounding"].mean()
    assert means[rho] == pytest.approx(0.5, abs=0.12)
    assert means[0] == pytest.approx(0.5 - 1.5 * 2 * rho, abs=0.12)
    whole = cf.sensitivity(total, rows, engine, strengths=[abs(rho)], n_draws=8)
    assert whole.effects["confounding"][rho].mean() == pytest.approx(1.5 + 0.5 + 1.2, abs=0.15)


def test_weaker_ranks_pull_everyone_to_the_mean():
    rng = np.random.default_rng(0)
    s = rng.integers(2, size=6000)
    data = pd.DataFrame({"s": s, "m": s + rng.normal(size=6000)})
    rows = data[(data.s == 0) & (data.m.abs() < 2)].head(300)
    engine = cf.StructuralModel(ONE).fit(data)
    found = cf.sensitivity(
        lambda d: d.m, rows, engine, strengths=[0.4, 1], threshold=0.2, n_draws=2048
    )
    np.testing.assert_allclose(found.effects["rank"][0.4], 1 - 0.4 * rows.m, atol=0.1)
    np.testing.assert_allclose(found.effects["rank"][1], 1 - rows.m, atol=0.1)
    # Below -0.8 nobody reaches the threshold, until 1 + 0.6 m does; and with no rank, all do.
    needed = found.individuals["rank_to_overturn"]
    assert set(needed[rows.m.between(-1.2, -0.95)]) == {0.4}
    assert set(needed[rows.m < -1.5]) == {1}
    assert np.isinf(needed[rows.m.between(-0.6, 0.1)]).all()


@pytest.mark.parametrize(("p", "q"), [(0.3, 0.6), (0.8, 0.5), (0.7, 0.9)])
def test_a_binary_mediator_has_frechets_bounds(p, q):
    m = np.r_[np.arange(1000) < 1000 * p, np.arange(1000) < 1000 * q].astype(int)
    data = pd.DataFrame({"s": np.repeat([0, 1], 1000), "m": m})
    bounds = cf.sensitivity(lambda d: d.m, data, ONE).bounds["m"]
    both = np.array([max(0, p + q - 1), min(p, q)])
    np.testing.assert_allclose(
        bounds.loc[0, ["effect_low", "effect_high"]], both / p - 1, atol=2e-3
    )
    gained = (q - both[::-1]) / (1 - p)
    np.testing.assert_allclose(bounds.loc[999], np.tile(gained, 2), atol=2e-3)


def test_more_levels_match_a_linear_program():
    p, q, worth = np.array([0.5, 0.3, 0.2]), np.array([0.1, 0.25, 0.65]), np.array([2.0, 0, 5])
    m = np.repeat(list("xyzxyz"), (2000 * np.r_[p, q]).round().astype(int))
    data = pd.DataFrame({"s": np.repeat([0, 1], 2000), "m": m})
    found = cf.sensitivity(lambda d: d.m.map(dict(zip("xyz", worth, strict=True))), data, ONE)
    margins = np.vstack([np.kron(np.eye(3), np.ones(3)), np.kron(np.ones(3), np.eye(3))])
    for level, row in enumerate([0, 1000, 1600]):
        gain = np.kron(np.eye(3)[level], worth - worth[level]) / p[level]
        ends = [k * optimize.linprog(k * gain, A_eq=margins, b_eq=np.r_[p, q]).fun for k in (1, -1)]
        np.testing.assert_allclose(found.bounds["m"].iloc[row, :2], ends, atol=0.02)


def test_a_rival_is_the_audit_under_that_graph(table, engine):
    rival = cf.CausalGraph("z -> {s a}; s -> b; a -> {s b}", sensitive="s")
    found = cf.sensitivity(
        total, table, engine, strengths=[0.5], rivals={"a first": rival}, threshold=1, n_draws=8
    )
    other = cf.StructuralModel(rival, mechanisms=engine.mechanisms)
    expected = cf.counterfactual_fairness(
        total, table, other, threshold=1, evidence=False
    ).individuals
    np.testing.assert_allclose(found.effects["rival"]["a first"], expected["effect"])
    people = found.individuals
    assert (people["rival_overturns"] == (people["flagged"] != expected["flagged"])).all()
    assert not (people["robust"] & people["rival_overturns"]).any()
    assert "the rival 'a first'" in " ".join(repr(pickle.loads(pickle.dumps(found))).split())
    assert found.plot().has_data()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"strengths": [2]}, "from 0 to 1"),
        ({"between": [("a", "z")]}, "not among the ordered mediators"),
        ({"couplings": ["a"]}, "discrete mediators"),
        ({"rivals": [cf.CausalGraph(LINEAR.edges, sensitive="z")]}, "another question"),
    ],
)
def test_bad_arguments(table, engine, options, message):
    with pytest.raises(cf.InputError, match=message):
        cf.sensitivity(total, table.head(20), engine, **options)
