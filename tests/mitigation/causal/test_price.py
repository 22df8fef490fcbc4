import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.tree import DecisionTreeRegressor

import causalfair as cf
from causalfair.mitigation import DiscriminationFreePrice
from tests.mitigation.battery import CHECKS

# The worked example of Lindholm, Richman, Tsanakas and Wüthrich.
X = pd.DataFrame(
    {"smokes": ["yes", "yes", "no", "no"], "sex": list("FMFM"), "years": [133, 24, 131, 301]}
)
CLAIMS = pd.Series([32, 4, 28, 48])


def price(estimator=None, **settings):
    return DiscriminationFreePrice(estimator, sensitive="sex", exposure="years", **settings)


@pytest.mark.parametrize("check", CHECKS)
def test_battery(check):
    check(DiscriminationFreePrice(LinearRegression(), sensitive="s"))


@pytest.mark.parametrize("estimator", [None, DecisionTreeRegressor()])
def test_the_published_prices(estimator):
    fitted = price(estimator).fit(X, CLAIMS)
    prices = fitted.predict(X[["smokes"]])
    assert prices.round(4).tolist() == [0.1998, 0.1998, 0.1838, 0.1838]
    assert round(prices @ X["years"], 2) == 110.77
    assert fitted.collected_ == pytest.approx(110.77 / 112, abs=1e-4)


def test_ignoring_sex_gives_other_prices():
    unaware = DecisionTreeRegressor().fit(X[["smokes"]] == "yes", CLAIMS / X["years"], X["years"])
    assert unaware.predict(X[["smokes"]] == "yes").round(4)[[0, 2]].tolist() == [0.2293, 0.1759]
    assert price().fit(X, CLAIMS).predict(X)[0] < 0.2


def test_the_total_is_restored_and_the_relativities_kept():
    plain, restored = (price(restore_total=r).fit(X, CLAIMS).predict(X) for r in (False, True))
    assert restored @ X["years"] == pytest.approx(112)
    assert np.ptp(restored / plain) < 1e-12


def test_rates_with_weights_are_claims_with_exposure():
    by_weight = DiscriminationFreePrice(sensitive="sex")
    by_weight.fit(X.drop(columns="years"), CLAIMS / X["years"], sample_weight=X["years"])
    np.testing.assert_allclose(by_weight.predict(X), price().fit(X, CLAIMS).predict(X))


@pytest.mark.parametrize(
    ("model", "rows", "claims", "message"),
    [
        (price(), X.assign(years=[1, 0, 1, 1]), CLAIMS, "zero or less in 1 rows"),
        (price(), X.drop(columns="years"), CLAIMS, "The exposure 'years'"),
        (price(), X, CLAIMS * [1, 0, 1, 0], "Group 'M'"),
        (price(LogisticRegression()), X, CLAIMS, "regressor"),
    ],
)
def test_bad_input_is_named(model, rows, claims, message):
    with pytest.raises((cf.InputError, cf.InputTypeError), match=message):
        model.fit(rows, claims)
