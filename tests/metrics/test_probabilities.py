import json

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm

import causalfair as cf

RATES = np.array([0.45, 0.62, 0.7])


def applicants(n, seed, assumption, n_groups=2):
    """Probabilities, decisions, outcomes and the true groups."""
    rng = np.random.default_rng(seed)
    chances = rng.dirichlet([0.3, 0.9, 0.4][:n_groups], n)
    groups = (rng.random((n, 1)) > chances.cumsum(axis=1)[:, :-1]).sum(axis=1)
    rate = RATES[groups] if assumption == "linear" else 0.7 - 0.6 * chances[:, 0] ** 2
    decided = rng.random(n) < rate
    outcome = rng.random(n) < 0.3 + 0.4 * decided
    return pd.DataFrame(chances, columns=list("abc")[:n_groups]), decided, outcome, groups


def test_certain_probabilities_give_the_ordinary_result():
    chances, decided, outcome, groups = applicants(600, 0, "linear", 3)
    labels = chances.columns[groups]
    ordinary = cf.group_fairness(outcome, decided, sensitive_features=labels)
    certain = cf.group_fairness(outcome, decided, group_probabilities=pd.get_dummies(labels))
    for name in ("by_group", "disparities", "criteria"):
        pd.testing.assert_frame_equal(getattr(certain, name), getattr(ordinary, name))
    nearly = pd.get_dummies(labels) * (1 - 3e-9) + 1e-9
    found = cf.group_fairness(outcome, decided, group_probabilities=nearly).by_group
    for name in ("selection_rate", "tpr", "fpr", "ppv", "npv", "accuracy"):
        for method in ("weighted", "linear"):
            assert found[f"{name}_{method}"].tolist() == pytest.approx(ordinary.by_group[name])


def test_the_estimates_are_a_robust_regression_and_its_shrunken_form():
    chances, decided, _, _ = applicants(3000, 1, "linear")
    found = cf.group_fairness(None, decided, group_probabilities=chances)
    b, row = chances["a"], found.disparities.loc[("selection_rate", "a")]
    line = sm.OLS(decided * 1.0, sm.add_constant(b)).fit(cov_type="HC0")
    own = found.estimates.loc[("linear", "selection_rate", "a")]
    assert row["difference_linear"] == pytest.approx(line.params["a"])
    ends = own[["difference_low", "difference_high"]].tolist()
    assert ends == pytest.approx(line.conf_int().loc["a"], abs=5e-4)
    shrinkage = b.var(ddof=0) / (b.mean() * (1 - b.mean()))
    assert row["difference_weighted"] == pytest.approx(row["difference_linear"] * shrinkage)


def test_weights_count_like_repeated_rows():
    chances, decided, outcome, _ = applicants(300, 2, "linear")
    rows = np.arange(300).repeat(counts := 1 + 2 * decided)
    weighted = cf.group_fairness(
        outcome, decided, group_probabilities=chances, sample_weight=counts
    )
    repeated = cf.group_fairness(
        outcome[rows], decided[rows], group_probabilities=chances.take(rows)
    )
    pd.testing.assert_frame_equal(*(r.criteria.iloc[:, :2] for r in (weighted, repeated)))


def test_a_false_pass_of_the_weighted_estimate_is_no_pass():
    chances, decided, _, _ = applicants(40_000, 3, "linear")
    found = cf.group_fairness(None, decided, group_probabilities=chances, tolerance=0.01)
    row = found.criteria.loc["four_fifths"]
    assert row["gap_low"] < 0.45 / 0.62 < 0.8 < row["gap_weighted"]
    assert list(found.criteria["verdict"][:2]) == ["inconclusive", "fails"]
    assert "inconclusive" in repr(found)
    assert set(json.loads(found.to_json())["assumptions"]) == {"weighted", "linear"}


def test_prices_are_compared_without_a_decision():
    chances, _, _, groups = applicants(4000, 4, "linear")
    prices = 300.0 + 50 * groups
    found = cf.group_fairness(
        None, prices, group_probabilities=chances, threshold=None, tolerance=0.1
    )
    assert found.criteria["gap_linear"].item() == pytest.approx(50, abs=3)
    assert found.criteria["verdict"].item() is None
    assert "mean scores" in found.finding


@pytest.mark.slow
@pytest.mark.parametrize(
    ("assumption", "n_groups"), [("weighted", 2), ("linear", 2), ("linear", 3)]
)
def test_the_range_holds_the_truth(assumption, n_groups):
    _, decided, outcome, groups = applicants(1_000_000, 999, assumption, n_groups)
    rates, tpr = (
        pd.Series(decided[at]).groupby(groups[at]).mean() for at in (slice(None), outcome)
    )
    truth = pd.Series([rates.min() / rates.max(), np.ptp(rates), np.ptp(tpr)])
    covered = []
    for seed in range(100):
        chances, decided, outcome, _ = applicants(2000, seed, assumption, n_groups)
        found = cf.group_fairness(outcome, decided, group_probabilities=chances).criteria[:3]
        covered.append(truth.between(found["gap_low"].to_numpy(), found["gap_high"].to_numpy()))
    assert np.mean(covered) >= 0.93


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda p: {"group_probabilities": p["a"]}, "a column for each group"),
        (lambda p: {"group_probabilities": 100 * p}, "from 0 to 1"),
        (lambda p: {"group_probabilities": p / 2}, "do not add up"),
        (lambda p: {"group_probabilities": p.mask(p > 0.99)}, "missing"),
        (lambda p: {"group_probabilities": p * 0 + 0.5}, "cannot tell some groups apart"),
        (lambda p: {"group_probabilities": p.assign(c=0.0)}, "Nobody can be in group 'c'"),
        (lambda p: {"group_probabilities": p[::-1]}, "different indexes"),
        (lambda p: {"sensitive_features": p["a"] > 0.5}, "either"),
        (lambda p: {"threshold": {"a": 0.5, "b": 0.4}}, "one number"),
        (lambda p: {"tolerance": {"auc_fairness": 0.1}}, "do not give"),
    ],
)
def test_bad_input_is_refused(change, message):
    chances, decided, _, _ = applicants(100, 0, "linear")
    with pytest.raises((cf.InputError, cf.InputTypeError), match=message):
        cf.group_fairness(
            None, pd.Series(decided), **{"group_probabilities": chances} | change(chances)
        )
