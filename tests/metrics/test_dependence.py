import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.metrics import mutual_info_score

import causalfair as cf
from causalfair.metrics import dependence
from tests.benchmarks import dependence_levels as levels


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def measure(a, s, **settings):
    return dependence(a, sensitive_features=s, **{"n_permutations": 0, **settings})


def second_singular_value(a, s):
    joint = pd.crosstab(a, s, normalize=True).to_numpy()
    return np.linalg.svd(joint / np.sqrt(np.outer(joint.sum(1), joint.sum(0))))[1][1]


def test_discrete_closed_forms(rng):
    s, y = rng.integers(4, size=900), rng.integers(2, size=900)
    a = (s * y + rng.integers(3, size=900)) % 5
    plain = measure(np.array(list("vwxyz"))[a], s)
    assert plain.hgr == pytest.approx(second_singular_value(a, s), abs=1e-12)
    assert plain.mutual_information == pytest.approx(mutual_info_score(a, s), abs=1e-12)
    assert np.isnan(plain.correlation)
    assert "over two labels" in repr(plain)

    conditional = measure(a, s, given=y)
    each = [second_singular_value(a[y == v], s[y == v]) for v in (0, 1)]
    np.testing.assert_allclose(conditional.by_stratum["hgr"], each, atol=1e-12)
    assert conditional.hgr == pytest.approx(max(each))
    by_chain_rule = mutual_info_score(a, 2 * s + y) - mutual_info_score(a, y)
    assert conditional.mutual_information == pytest.approx(by_chain_rule, abs=1e-12)


@pytest.mark.parametrize(
    ("name", "column"), [("compas", "decile_score"), ("adult", "income"), ("adult", "occupation")]
)
def test_mutual_information_is_scikit_learns(public, name, column):
    data = public(name).data
    both = data["race"].astype(str) + data["sex"].astype(str)
    for groups, labels in ((data["race"], data["race"]), (data[["race", "sex"]], both)):
        found = measure(data[column], groups).mutual_information
        assert found == pytest.approx(mutual_info_score(data[column], labels), abs=1e-12)


@pytest.mark.parametrize("rho", [0, 0.3, -0.6, 0.95])
def test_gaussian_closed_forms(rng, rho):
    a, s = rng.multivariate_normal([0, 0], [[1, rho], [rho, 1]], 20_000).T
    assert measure(a, s).hgr == pytest.approx(abs(rho), abs=0.015 if rho else 0.04)
    assert measure(np.exp(9 * a), -(s**3)).hgr == pytest.approx(measure(a, s).hgr)
    z = rng.normal(size=len(a))
    partial = measure(a + z, s - z, given=z)
    assert partial.correlation == pytest.approx(rho, abs=0.015)
    assert partial.hgr == pytest.approx(abs(rho), abs=0.015 if rho else 0.04)
    assert np.isnan(partial.mutual_information)


@pytest.mark.parametrize("law", [stats.norm(), stats.uniform(-1, 2), stats.t(2)])
def test_hgr_sees_a_square(rng, law):
    s = law.rvs(2000, random_state=rng)
    assert measure(s**2, s).hgr > 0.99


def test_correlations_are_scipys_and_the_inverse_covariances(rng):
    table = pd.DataFrame(rng.normal(size=(300, 4)) @ rng.normal(size=(4, 4)))
    table["job"] = rng.choice(list("pqr"), 300)
    expected = stats.pearsonr(table[0], table[1])
    found = measure(table[0] + 1e9, table[1]).measures.loc["correlation"]
    assert found["value"] == pytest.approx(expected.statistic, abs=1e-7)
    np.testing.assert_allclose(found[["low", "high"]], expected.confidence_interval(), atol=0.02)
    inverse = np.linalg.inv(pd.get_dummies(table, drop_first=True).cov())
    result = measure(table[0], table[1], given=table[[2, 3, "job"]].assign(same=1, copy=table[2]))
    assert result.correlation == pytest.approx(
        -inverse[0, 1] / np.sqrt(inverse[0, 0] * inverse[1, 1])
    )
    assert np.isnan(result.hgr)
    assert "one continuous column" in " ".join(result.notes)


def test_two_labels_say_which_counts_as_one():
    result = measure([1, 2, 3, 4, 5, 6], list("mmmfff"))
    assert result.correlation < 0
    assert "m counts as 1" in repr(result)


@pytest.mark.parametrize("given", [None, "y", "z"])
@pytest.mark.parametrize("sensitive", ["s", "group"])
def test_whole_weights_are_repeated_rows(rng, given, sensitive):
    table = pd.DataFrame(rng.normal(size=(400, 3)) @ rng.normal(size=(3, 3)), columns=list("asz"))
    table = table.assign(y=table.z > 0, group=table.s > 0.2, w=rng.integers(4, size=400))
    weighted, repeated = (
        measure(t.a, t[sensitive], given=t.get(given), sample_weight=w).measures["value"]
        for t, w in ((table, table.w * 1e-3), (table.loc[table.index.repeat(table.w)], None))
    )
    np.testing.assert_allclose(weighted, repeated, atol=1e-10)


def test_a_constant_score_is_independent_and_has_no_correlation():
    result = measure([0.1] * 30, [0, 1] * 15, n_permutations=19)
    assert (result.hgr, result.mutual_information) == (0, 0)
    assert result.measures["p_value"].dropna().tolist() == [1, 1]
    assert np.isnan(result.correlation)
    assert "is constant" in repr(result)


@pytest.mark.slow
@pytest.mark.parametrize("world", levels.INDEPENDENT)
def test_p_values_hold_their_level(world):
    assert levels.false_alarms(world, runs=40, n_permutations=39).max() <= 0.125


def test_the_test_has_power_and_the_result_travels(rng):
    s = rng.normal(size=500)
    scores = pd.Series(rng.normal(size=500) * (1 + abs(s)), name="<b>")
    result = dependence(scores, sensitive_features=s, given=np.repeat(["<i>", "j"], 250))
    result = pickle.loads(pickle.dumps(result))
    assert result.hgr > result.measures.loc["hgr", "noise"]
    assert "chance does not explain" in result.finding
    assert "<i>" not in result._repr_html_()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"sensitive_features": [1] * 4}, "one group only"),
        ({"sample_weight": [1, 0, 1, 0]}, "one group only"),
        ({"sample_weight": [0] * 4}, "zero for every row"),
        ({"given": list("pqpq")}, "nobody can be compared"),
        ({"given": [1, 2, np.inf, 4]}, "'given' has 1 infinite"),
        ({"sensitive_features": pd.Series([0, 1, 0, 1], [3, 2, 1, 0])}, "different indexes"),
        ({"confidence": 95}, "between 0 and 1"),
    ],
)
def test_bad_input(changes, message):
    with pytest.raises(cf.InputError, match=message):
        dependence(pd.Series([1, 2, 3, 4]), **{"sensitive_features": [0, 1, 0, 1], **changes})
