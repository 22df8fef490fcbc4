"""Weighted fits: as on repeated rows, and no surer than the effective sample size allows."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import causalfair as cf
from causalfair import extend
from causalfair.mechanisms import dispatch
from causalfair.mechanisms.families import multinomial
from causalfair.mechanisms.families.location_scale import p_normal, p_same_law
from causalfair.mechanisms.regression import likelihood
from tests.support import ENGINES, relative_error

GRAPH = cf.CausalGraph("z -> x; s -> x", sensitive="s")


def choice(rng, logits):
    return np.array(list("abcd"))[(logits + rng.gumbel(size=logits.shape)).argmax(axis=1)]


FAMILIES = {
    "additive noise": lambda rng, t: t + rng.normal(size=len(t)),
    "logit|probit|log-log": lambda rng, t: t + rng.logistic(size=len(t)) > 0.5,
    "cumulative": lambda rng, t: np.digitize(t + rng.logistic(size=len(t)), [-1, 1, 1.5]) - 1,
    "negative binomial": lambda rng, t: rng.negative_binomial(4, 4 / (4 + np.exp(2 + t / 3))),
    "censored": lambda rng, t: np.maximum(t + rng.normal(size=len(t)), 0),
    "hurdle": lambda rng, t: (
        (rng.random(len(t)) < special.expit(-t)) * (20 + t + rng.normal(size=len(t)))
    ),
    "multinomial": lambda rng, t: choice(
        rng, np.outer(t, [0, 1, -1, 0.5]) + np.array([1, 0, 0, -1])
    ),
    "gaps": lambda rng, t: np.where(rng.logistic(t) > 2, np.nan, t + rng.normal(size=len(t))),
}


def survey(family="additive noise", n=1500, seed=0):
    """The group's effect is larger in the rows that weigh more."""
    rng = np.random.default_rng(seed)
    z, s, heavy = rng.normal(size=n), rng.integers(2, size=n), rng.random(n) < 0.4
    x = FAMILIES[family](rng, 0.5 * z + s * np.where(heavy, 1.0, 0.3))
    return pd.DataFrame({"z": z, "s": s, "x": x, "w": np.where(heavy, 4, 1)})


def repeated(table):
    return table.loc[table.index.repeat(table["w"])].reset_index(drop=True)


def shifts(engine, table):
    """The mean change of each row of group 0: in its value, or in its first level or its gap."""
    rows = table[table["s"] == 0].head(300)
    values = pd.concat([rows, engine.sample(rows, 1, n_draws=256)])["x"]
    numbers = values.fillna(-5) if values.dtype.kind in "fiub" else values == "a"
    drawn = numbers.to_numpy(dtype=float).reshape(-1, len(rows))
    return drawn[1:].mean(axis=0) - drawn[0]


@pytest.fixture
def same_families(monkeypatch):
    """Repeated rows pass for more data, and would buy further terms and shapes."""
    families = "causalfair.mechanisms.families"
    monkeypatch.setattr(likelihood, "_MAX_STEPS", 0)
    monkeypatch.setattr("causalfair.mechanisms.flexible.trial._FEWEST_ROWS", np.inf)
    monkeypatch.setattr(f"{families}.cumulative_link._LINK_MARGIN", np.inf)
    monkeypatch.setattr(f"{families}.cumulative_link._OWN_CUTS_BELOW", 0)
    monkeypatch.setattr(f"{families}.location_scale._OWN_QUANTILES_BELOW", 0)


def three_fits(make, table):
    fits = make().fit(table, sample_weight="w"), make().fit(repeated(table)), make().fit(table)
    return fits, [shifts(engine, table) for engine in fits]


@pytest.mark.slow
@pytest.mark.usefixtures("same_families")
@pytest.mark.parametrize("family", FAMILIES)
def test_each_family_fits_as_on_repeated_rows(family, monkeypatch):
    if family == "negative binomial":  # repeated rows would pay for free cut points
        monkeypatch.setattr(dispatch, "_better", lambda _, fit, sample: fit(sample, np.inf))
    fits, (weighted, repeats, plain) = three_fits(lambda: cf.StructuralModel(GRAPH), survey(family))
    assert all(fit.summary()["family"].str.contains(family)["x"] for fit in fits[:2])
    assert weighted.mean() == pytest.approx(repeats.mean(), rel=0.01)
    assert weighted.mean() != pytest.approx(plain.mean(), rel=0.1)


@pytest.mark.parametrize(
    ("family", "mechanism"),
    [
        ("additive noise", "linear"),
        ("additive noise", make_pipeline(StandardScaler(), LinearRegression())),
        ("multinomial", LogisticRegression(C=1e6, tol=1e-8)),
    ],
)
def test_supplied_mechanisms_fit_as_on_repeated_rows(family, mechanism):
    _, (weighted, repeats, plain) = three_fits(
        lambda: cf.StructuralModel(GRAPH, mechanisms={"x": mechanism}), survey(family)
    )
    assert relative_error(weighted, repeats) < 1e-3 < 0.1 < relative_error(plain, repeats)


@pytest.mark.slow
def test_minibatches_reach_the_weighted_optimum(monkeypatch):
    table = survey("multinomial")
    sample = cf.StructuralModel(GRAPH).fit(table, "w").training_sample("x")
    exact = multinomial.fit_multinomial(sample, 4)[0]
    monkeypatch.setattr(multinomial, "MANY_LEVELS", 3)
    monkeypatch.setattr(multinomial, "_EXACT_CELLS", 0)
    found = multinomial.fit_multinomial_terms(sample, exact.basis, 4, exact.terms[1:])
    assert np.abs(found(sample.x) - exact(sample.x)).max() < 0.005


@pytest.mark.parametrize("name", [name for name in ENGINES if name != "structural"])
@pytest.mark.parametrize("family", ["additive noise", "cumulative"])
@pytest.mark.slow
def test_transports_fit_as_on_repeated_rows(name, family):
    """Without other parents there is no smoothing to choose."""
    graph = cf.CausalGraph("s -> x", sensitive="s")
    _, (weighted, repeats, plain) = three_fits(lambda: ENGINES[name](graph), survey(family, 600))
    assert relative_error(weighted, repeats) < 1e-3 < 0.1 < relative_error(plain, repeats)


@pytest.mark.parametrize("name", ENGINES)
@pytest.mark.parametrize("family", ["additive noise", "cumulative"])
@pytest.mark.slow
def test_with_a_confounder_the_mean_shift_is_that_of_least_squares_on_repeats(name, family):
    """A forest's own fit to repeated rows is no yardstick: it takes the repeats for structure."""
    table = survey(family)
    repeats, plain = (
        LinearRegression().fit(rows[["s", "z"]], rows["x"]).coef_[0]
        for rows in (repeated(table), table)
    )
    weighted = shifts(ENGINES[name](GRAPH).fit(table, "w"), table).mean()
    assert abs(weighted - repeats) < 0.25 * abs(plain - repeats)


def test_neither_units_nor_order_nor_weightless_rows_matter():
    table = survey()
    fitted = cf.StructuralModel(GRAPH).fit(table, "w")
    stray = table.head(200).assign(x=lambda rows: rows["x"].to_numpy()[::-1], w=0)
    shuffled = pd.concat([table, stray]).sample(frac=1, random_state=0)
    other = cf.StructuralModel(GRAPH).fit(shuffled, shuffled["w"].to_numpy() * 1e-7 / 3)
    assert np.allclose(shifts(fitted, table), shifts(other, table))
    assert cf.StructuralModel(GRAPH).fit(table, np.full(len(table), 7)).weights_ is None


@pytest.mark.parametrize("family", ["additive noise", "cumulative", "multinomial"])
@pytest.mark.slow
def test_fitting_error_is_that_of_the_effective_rows(family):
    """Nine tenths of the weight lie on a tenth of the rows, so an eighth of them are effective."""
    table = survey(family, 3000).assign(w=np.where(np.arange(3000) % 10, 1, 81))

    def error(engine):
        return np.std(
            [shifts(each, table.head(60)).mean() for each in engine._fit_variants(["x"], 24)]
        )

    ratio = error(cf.StructuralModel(GRAPH).fit(table, "w")) / error(
        cf.StructuralModel(GRAPH).fit(table)
    )
    assert ratio == pytest.approx(
        np.sqrt(3000 * (table["w"] ** 2).sum()) / table["w"].sum(), rel=0.3
    )


def test_equal_weights_give_the_usual_shape_tests():
    z, first = np.random.default_rng(0).normal(0.1, size=300), np.arange(300) < 100
    two = stats.ks_2samp(z[first], z[~first], method="asymp").pvalue
    assert p_same_law(z, first, np.full(300, 5.0)) == pytest.approx(two, rel=0.05)
    one = stats.kstest(z, "norm").pvalue
    assert p_normal(z, np.full(300, 5.0)) == pytest.approx(one, rel=0.05)


class Still(extend.Mechanism):
    def move(self, cases, draws):
        return cases.values[draws.case]


class OwnFit(cf.SequentialTransport):
    def fit_mechanism(self, sample):
        return Still()


def test_what_cannot_use_weights_refuses_them_by_name():
    table = survey(n=200)
    for mechanism in (KNeighborsRegressor(), Still()):
        with pytest.raises(cf.InputError, match=f"{type(mechanism).__name__}.*'x'.*sample_weight"):
            cf.StructuralModel(GRAPH, mechanisms={"x": mechanism}).fit(table, "w")
    with pytest.raises(cf.InputError, match="OwnFit cannot use `sample_weight`"):
        OwnFit(GRAPH).fit(table, "w")
    engine = cf.StructuralModel(GRAPH).fit(table, "w")
    with pytest.raises(cf.InputError, match="`diagnose` cannot use"):
        engine.diagnose(table, 1)


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        (lambda t: "ww", "'ww' is not a column"),
        (lambda t: -t["w"], "zero or more"),
        (lambda t: t["w"].where(t["s"] == 0), "missing"),
        (lambda t: t["w"] * t["s"], "Group 0 has no weight"),
        (lambda t: t["w"][::-1], "different indexes"),
        (lambda t: [1, 2], "differ in length"),
    ],
)
def test_bad_weights(weights, message):
    table = survey(n=100)
    with pytest.raises(cf.InputError, match=message):
        cf.StructuralModel(GRAPH).fit(table, weights(table))
