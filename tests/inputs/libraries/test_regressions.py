"""statsmodels and glum."""

import numpy as np
import pytest
from sklearn.pipeline import make_pipeline

import causalfair as cf
from tests.inputs.libraries.same import COLUMNS, NUMBERS, ask, assert_same_audit, assert_same_scores

sm = pytest.importorskip("statsmodels.api")
smf = pytest.importorskip("statsmodels.formula.api")
glum = pytest.importorskip("glum")

FORMULA = "y ~ Q('net pay') * zone + C(job) + np.exp(z / 2)"
GLUM_FORMULA = "center(`net pay`) * zone + C(job) + bs(z, 3, extrapolation='clip')"


@pytest.fixture(params=["patsy", "formulaic"])
def _either_engine(request, monkeypatch):
    import statsmodels.formula

    if hasattr(statsmodels.formula, "options"):
        monkeypatch.setattr(statsmodels.formula.options, "formula_engine", request.param)


def glm(people, formula=None, family="binomial"):
    model = glum.GeneralizedLinearRegressor(family=family, alpha=0.01, formula=formula)
    return model.fit(people[COLUMNS], people.y)


@pytest.mark.slow
@pytest.mark.usefixtures("_either_engine")
@pytest.mark.parametrize(
    ("fit", "threshold"),
    [
        (lambda t: smf.ols(FORMULA, t).fit(), None),
        (lambda t: smf.logit(FORMULA, t).fit(disp=0), 0.5),
        (lambda t: smf.glm(FORMULA, t, family=sm.families.Binomial()).fit(), 0.5),
    ],
)
def test_formulas(people, fitted, fit, threshold):
    model = fit(people)
    assert_same_audit(model, lambda d: model.predict(d), people, fitted, threshold)


@pytest.mark.parametrize("prepend", [True, False])
def test_a_frame_with_a_constant(people, fitted, prepend):
    def design(rows):
        return sm.add_constant(rows[NUMBERS], prepend=prepend, has_constant="add")

    model = sm.Probit(people.y, design(people)).fit(disp=0)
    assert_same_audit(model, lambda d: model.predict(design(d)), people, fitted)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "kind", ["WLS", "RLM", "QuantReg", "GLM", "NegativeBinomial", "GeneralizedPoisson", "GEE"]
)
def test_other_regressions(people, fitted, kind):
    rows, y = sm.add_constant(people[NUMBERS]), (people.years**2).round() + people.y
    groups = {"groups": np.arange(len(people)) % 30} if kind == "GEE" else {}
    model = getattr(sm, kind)(y, rows, **groups).fit()
    assert_same_scores(model, people, fitted, model.predict(rows))


@pytest.mark.slow
@pytest.mark.parametrize("slim", [False, True])
@pytest.mark.parametrize(
    "make",
    [smf.poisson, lambda *given, **more: smf.glm(*given, family=sm.families.Poisson(), **more)],
)
def test_exposure_is_stated_and_an_offset_refused(people, fitted, make, slim):
    plain, rate, offset = (
        make(FORMULA, people, **more).fit(disp=0)
        for more in ({}, {"exposure": people.years}, {"offset": people.z})
    )
    expected = rate.fittedvalues if make is not smf.poisson else rate.predict()
    for model in (plain, rate, offset) * slim:
        model.remove_data()
    assert_same_scores(rate, people, fitted, expected / people.years)
    assert "per unit of exposure" in ask(rate, people, fitted)._repr_html_()
    assert "per unit of exposure" not in ask(plain, people, fitted)._repr_html_()
    with pytest.raises(cf.InputError, match=r"offset.*Pass a function"):
        ask(offset, people, fitted)


@pytest.mark.usefixtures("_either_engine")
@pytest.mark.parametrize(
    ("fit", "message"),
    [
        (lambda t: smf.ols(FORMULA, t), "not fitted"),
        (lambda t: sm.OLS(t.y, t[NUMBERS].to_numpy()).fit(), "columns by name"),
        (lambda t: smf.mnlogit("y ~ z", t).fit(disp=0), "MNLogit"),
        (lambda t: smf.ols("y ~ I(z - z.mean()) + job", t).fit(), "different batches"),
        (lambda t: smf.ols("y ~ w + job", t.assign(w=t.z)).fit(), "'w' is not a column"),
        (lambda t: smf.ols("y ~ C(s)", t.assign(s=t.s + "x")).fit(), "never saw"),
        (lambda t: smf.ols("y ~ job", t.assign(job=t.z)).fit(), "numbers in 'job'"),
        (lambda t: smf.glm("s ~ job", t, family=sm.families.Binomial()).fit(), r"of s\[u\]"),
    ],
)
def test_bad_results(people, fitted, fit, message):
    with pytest.raises(cf.InputError, match=message):
        ask(fit(people), people, fitted)


@pytest.mark.parametrize("formula", [None, GLUM_FORMULA])
@pytest.mark.parametrize(("family", "threshold"), [("binomial", 0.5), ("poisson", None)])
def test_glum(people, fitted, formula, family, threshold):
    model = glm(people, formula, family)
    assert_same_audit(model, lambda d: model.predict(d[COLUMNS]), people, fitted, threshold)


def test_glum_in_a_pipeline_and_on_an_array(people, fitted):
    model = glm(people)
    assert_same_scores(make_pipeline(model), people, fitted, model.predict(people[COLUMNS]))
    model = glum.GeneralizedLinearRegressor().fit(people[NUMBERS].to_numpy(), people.y)
    with pytest.raises(cf.InputError, match="columns by name"):
        ask(model, people, fitted)


@pytest.mark.usefixtures("_either_engine")
@pytest.mark.parametrize(
    "fit", [glm, lambda t: glm(t, GLUM_FORMULA), lambda t: smf.ols(FORMULA, t).fit()]
)
def test_categories_are_coded_as_in_training(people, fitted, fit):
    model = fit(people)
    plain = people.astype({"job": str, "zone": int})
    for table in (plain, plain.astype({"job": "category", "zone": "category"})):
        assert_same_scores(model, table, fitted.graph, model.predict(people[COLUMNS]))
