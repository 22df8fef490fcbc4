import numpy as np
import pandas as pd
import pytest
from scipy import linalg, optimize
from scipy.spatial.distance import cdist

import causalfair as cf
from tests.support import relative_error

METHODS = ["exact", "entropic", "gaussian"]
LINE = cf.CausalGraph("s -> a", sensitive="s")
SPACE = cf.CausalGraph("s -> {a b c}", sensitive="s")


def two_groups(first, second):
    values = np.concatenate([first, second]).reshape(len(first) + len(second), -1)
    table = pd.DataFrame(values, columns=list("abc")[: values.shape[1]])
    return table.assign(s=np.repeat([0, 1], [len(first), len(second)]))


def moved(data, graph=LINE, column="a", **settings):
    engine = cf.OptimalTransport(graph, **settings).fit(data)
    return engine.counterfactual(data[data.s == 0], 1)[column].to_numpy()


def gaussian_errors(method):
    """Against the closed-form map, for training rows and for new people."""
    rng, units = np.random.default_rng(0), np.array([1.0, 50.0, 0.1])
    shift = np.array([0.8, -0.3, 0.5]) * units
    first = np.array([[1, 0.5, 0.2], [0.5, 1, -0.3], [0.2, -0.3, 1]]) * np.outer(units, units)
    second = np.array([[2, -0.4, 0.5], [-0.4, 0.7, 0], [0.5, 0, 1.5]]) * np.outer(units, units)

    def draw(n):
        return two_groups(
            rng.multivariate_normal(np.zeros(3), first, n),
            rng.multivariate_normal(shift, second, n),
        )

    train, weights = draw(5000), np.array([1, 0.5, -0.7]) / units
    scale = train[list("abc")].std().to_numpy()
    root = linalg.sqrtm(first / np.outer(scale, scale))
    middle = linalg.sqrtm(root @ (second / np.outer(scale, scale)) @ root)
    matrix = linalg.inv(root) @ middle @ linalg.inv(root)
    engine, errors = cf.OptimalTransport(SPACE, method=method).fit(train), []
    for rows in (train.head(5000), draw(1000).head(1000)):
        x = rows[list("abc")].to_numpy()
        truth = (shift + (x / scale) @ matrix * scale - x) @ weights
        result = cf.counterfactual_fairness(
            lambda d: d[list("abc")] @ weights, rows, engine, evidence=False
        )
        errors.append(relative_error(result.individuals["effect"], truth))
    return errors


@pytest.mark.slow
@pytest.mark.parametrize(
    ("method", "limit"), [("gaussian", 0.1), ("exact", 0.2), ("entropic", 0.2)]
)
def test_person_by_person_against_the_closed_form(method, limit):
    assert max(gaussian_errors(method)) <= limit


def test_in_one_dimension_exact_is_quantile_matching():
    rng = np.random.default_rng(0)
    source, target = rng.normal(size=400), rng.exponential(size=400)
    matched = np.sort(target)[source.argsort().argsort()]
    np.testing.assert_allclose(moved(two_groups(source, target)), matched, atol=1e-9)


def test_with_unequal_groups_each_row_gets_the_mean_of_its_quantiles():
    rng = np.random.default_rng(0)
    source, target = np.sort(rng.normal(size=200)), np.sort(rng.gamma(2, size=600))
    expected = target.reshape(200, 3).mean(axis=1)
    np.testing.assert_allclose(moved(two_groups(source, target)), expected, atol=1e-9)


def test_a_tied_value_is_shared_out_over_its_quantiles():
    data = two_groups(np.repeat([0, 1, 2], [50, 25, 25]), np.repeat([0, 1, 2], [25, 25, 50]))
    draws = cf.OptimalTransport(LINE).fit(data).sample(data.loc[[0, 60]], 1, n_draws=64)["a"]
    assert draws.xs(0, level=1).value_counts().to_dict() == {0: 32, 1: 32}
    assert (draws.xs(60, level=1) == 2).all()


def test_the_map_on_a_line_is_increasing_for_new_people():
    rng = np.random.default_rng(0)
    engine = cf.OptimalTransport(LINE).fit(two_groups(rng.normal(size=90), rng.gamma(1, size=70)))
    grid = pd.DataFrame({"a": np.linspace(-2, 2, 500), "s": 0})
    assert (engine.counterfactual(grid, 1)["a"].diff().dropna() >= -1e-12).all()


@pytest.mark.slow
def test_entropic_approaches_exact_as_the_regularisation_shrinks():
    rng = np.random.default_rng(0)
    data = two_groups(rng.normal(size=300), rng.gamma(2, size=300))
    gaps = [
        np.abs(moved(data, method="entropic", regularization=r) - moved(data)).mean()
        for r in (1, 0.1, 0.01, 0.001, 0.0001)
    ]
    assert gaps == sorted(gaps, reverse=True)
    assert gaps[-1] < 0.01


def test_gaussian_agrees_with_exact_on_gaussian_data():
    rng = np.random.default_rng(0)
    data = two_groups(rng.normal(size=20_000), rng.normal(1, 2, size=20_000))
    gaussian = moved(data, method="gaussian")
    assert np.abs(gaussian - moved(data)).mean() < 0.03
    assert np.abs(gaussian - (1 + 2 * data["a"][:20_000])).mean() < 0.03


def test_a_small_problem_is_the_optimal_assignment():
    rng = np.random.default_rng(0)
    source, target = rng.normal(size=(2, 25, 3)) * [1, 10, 100]
    scale = np.vstack([source, target]).std(axis=0)
    partner = optimize.linear_sum_assignment(cdist(source / scale, target / scale) ** 2)[1]
    np.testing.assert_allclose(
        moved(two_groups(source, target), SPACE, list("abc")), target[partner]
    )


@pytest.mark.parametrize(
    "settings",
    [{"method": "exact", "max_iter": 10}, {"method": "entropic", "max_iter": 3}],
)
def test_a_solve_that_does_not_converge_raises(settings):
    data = two_groups(*np.random.default_rng(0).normal(size=(2, 200, 3)))
    engine = cf.OptimalTransport(SPACE, **settings)
    with pytest.raises(cf.ConvergenceError, match=r"did not converge.*max_iter"):
        engine.fit(data)
    assert not hasattr(engine, "schema_")


def test_a_minute_regularisation_does_not_underflow():
    data = two_groups(*np.random.default_rng(0).normal(size=(2, 200, 3)))
    blurred = moved(data, SPACE, method="entropic", regularization=1e-9)
    np.testing.assert_allclose(blurred, moved(data, SPACE), atol=1e-3)


@pytest.mark.parametrize("method", ["exact", "entropic"])
def test_past_the_limit_it_solves_in_batches_and_says_so(method):
    source, target = np.random.default_rng(0).normal(size=(2, 900, 3))
    data = two_groups(source, target + 1)
    with pytest.warns(cf.AuditWarning, match="810,000 pairs.*GB.*batches"):
        engine = cf.OptimalTransport(SPACE, method=method, max_pairs=200_000).fit(data)
    assert "in batches" in engine.summary().loc["a", "family"]
    shift = engine.counterfactual(data.head(900), 1)[list("abc")] - source
    assert relative_error(shift, np.ones(3)) < 0.25


@pytest.mark.parametrize("method", METHODS)
def test_the_map_differs_between_strata(method):
    rng = np.random.default_rng(0)
    z, s = rng.integers(2, size=(2, 4000))
    data = pd.DataFrame({"z": z, "s": s, "a": rng.normal(size=4000) * np.where(z == s, 1, 3)})
    graph = cf.CausalGraph("{z s} -> a", sensitive="s")
    rows = data[data.s == 0]
    target = data[data.s == 1].groupby("z")["a"].agg(["mean", "std"]).loc[rows["z"]].to_numpy()
    scores = rows.groupby("z")["a"].transform(lambda a: (a - a.mean()) / a.std())
    by_stratum = target[:, 0] + target[:, 1] * scores
    assert relative_error(moved(data, graph, method=method), by_stratum) < 0.07


def test_the_outcome_plays_no_part_in_the_map(lending):
    features = lending.data.drop(columns="repaid")
    with_it, without = (
        cf.OptimalTransport(lending.graph).fit(d).counterfactual(features, "A")
        for d in (lending.data, features)
    )
    pd.testing.assert_frame_equal(with_it, without)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"method": "exakt"}, "Did you mean 'exact'"),
        ({"regularization": 0}, "above 0"),
        ({"max_iter": 0}, "at least 1"),
    ],
)
def test_bad_settings(settings, message):
    with pytest.raises(cf.InputError, match=message):
        cf.OptimalTransport(LINE, **settings).fit(two_groups(np.arange(9), np.arange(9)))
