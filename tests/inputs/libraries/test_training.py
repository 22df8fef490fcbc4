"""A model's training is the authority on its inputs: their labels, their order and their codes."""

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.ensemble import BaggingClassifier, HistGradientBoostingClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import (
    FunctionTransformer,
    KBinsDiscretizer,
    OneHotEncoder,
    OrdinalEncoder,
    TargetEncoder,
)

import causalfair as cf
from causalfair.inputs.libraries.intake import Intake, match_labels
from causalfair.inputs.models import categorical_inputs, make_scorer
from causalfair.inputs.notes import of_kind

X = ["job", "pay"]
QUICK = {"sensitive": "sex", "n_draws": 16, "evidence": False}


@pytest.fixture(scope="module")
def staff():
    """Has fourteen jobs as integer codes, whose order means nothing."""
    rng = np.random.default_rng(0)
    sex, shares = rng.choice(["F", "M"], 400), rng.dirichlet(np.full(14, 2), 2)
    job = np.array([rng.choice(14, p=shares[int(each == "M")]) for each in sex])
    pay = rng.normal(size=400) + (sex == "M")
    y = rng.normal(0, 2, 14)[job] + pay + rng.logistic(size=400) > 0.5
    return pd.DataFrame({"sex": sex, "job": job, "pay": pay, "y": y.astype(int)})


@pytest.fixture(scope="module")
def named(staff):
    return staff.assign(job=np.array([" care", " tech", " admin", " sales"])[staff.job % 4])


def encoded(*steps):
    columns = make_column_transformer((make_pipeline(*steps), ["job"]), remainder="passthrough")
    return make_pipeline(columns, LogisticRegression(max_iter=500))


def one_hot():
    return OneHotEncoder(handle_unknown="ignore")


def catboost(**settings):
    settings |= {"verbose": 0, "thread_count": 1, "allow_writing_files": False}
    return pytest.importorskip("catboost").CatBoostClassifier(12, cat_features=["job"], **settings)


def scorer_on(model, table):
    return make_scorer(model, table, table, None, None)


def test_labels_match_but_for_spaces_case_or_type():
    known = [" a", "B", "b", "01", 2.0, True, "12345678901234567891"]
    cells = ["a", "A", "b", " B", 1, "2", "TRUE", 12345678901234567890, "c"]
    assert match_labels(cells, known) == {"a": 0, "A": 0, "b": 2, " B": 1, 1: 5, "2": 4, "TRUE": 5}
    assert match_labels([1, "ab"], ["1.0", "01", "Ab", "AB"]) == {}


@pytest.mark.parametrize("make", [lambda: encoded(one_hot()), catboost])
def test_unseen_labels_are_counted_beside_the_finding(named, make):
    model = make().fit(named[X], named.y)
    table = named.assign(job=named.job.mask(named.index < 60, "pilot"))
    with pytest.warns(cf.AuditWarning, match="'pilot', which the model never saw, in 60 of 400"):
        result = cf.audit(model, table, **QUICK).counterfactual
    assert any("'pilot'" in caution for caution in result.cautions)
    np.testing.assert_allclose(result.individuals["score"], model.predict_proba(table[X])[:, 1])
    with pytest.raises(cf.InputError, match="never saw, in 201 of 400"):
        cf.audit(model, named.assign(job=named.job.mask(named.index < 201, "pilot")), **QUICK)


def test_catboost_splits_on_labels_that_the_table_lacks(named):
    model = catboost(one_hot_max_size=9).fit(named[X], named.y)
    with pytest.raises(cf.InputError, match="never saw"):
        scorer_on(model, named.assign(job=named.job.str[:3]))


def test_what_is_rewritten_is_noted(named):
    scorer = scorer_on(encoded(one_hot()).fit(named[X], named.y), named.replace(" tech", "Tech"))
    (note,) = scorer.notes
    assert "'Tech' as ' tech'" in note


def test_gaps_that_may_have_been_a_label_are_a_caution(named):
    rows = named[X].replace(" tech", "None")
    model = encoded(SimpleImputer(strategy="most_frequent"), one_hot()).fit(rows, named.y)
    (note,) = scorer_on(model, rows.replace("None", np.nan)).notes
    assert "knows the label 'None'" in note


@pytest.mark.parametrize(
    "function",
    [
        lambda rows: rows.apply(lambda job: job.str.upper()),
        lambda rows: rows.where(rows.isin([" tech", " care"]), "other"),
        lambda rows: rows.fillna("unknown").to_numpy(),
        lambda rows: pd.get_dummies(rows).reindex(columns=["job_ tech"], fill_value=False),
        lambda rows: rows.map(lambda job: {" tech": "T", " care": "C"}.get(job, "other")),
    ],
)
def test_labels_are_followed_through_the_users_own_step(named, function):
    model = encoded(FunctionTransformer(function), one_hot()).fit(named[X], named.y)
    for table in (named, named.assign(job=named.job.str.strip())):
        scorer = scorer_on(model, table)
        np.testing.assert_allclose(scorer(table), model.predict_proba(named[X])[:, 1])
        assert not of_kind(scorer.notes, "model_inputs")


def test_a_step_that_responds_to_any_text_is_given_the_tables(named):
    table = named.assign(job=named.job.str.strip())
    step = FunctionTransformer(lambda rows: rows.map(lambda job: len(job) % 3))
    model = encoded(step).fit(table[X], table.y)
    np.testing.assert_allclose(scorer_on(model, table)(table), model.predict_proba(table[X])[:, 1])


def test_a_step_that_recodes_numbers_is_given_numbers(staff):
    def recode(rows):
        return rows.assign(job=(13 - rows.job).astype(str), twice=2 * rows.job)

    model = make_pipeline(FunctionTransformer(recode), encoded(one_hot())).fit(staff[X], staff.y)
    scores = cf.audit(model, staff, **QUICK).counterfactual.individuals["score"]
    np.testing.assert_allclose(scores, model.predict_proba(staff[X])[:, 1])


@pytest.mark.parametrize(
    ("model", "expected"),
    [
        (encoded(SimpleImputer(), OrdinalEncoder()), ("job",)),
        (encoded(TargetEncoder()), ("job",)),
        (encoded(FunctionTransformer(lambda rows: rows.astype(str)), one_hot()), ("job",)),
        (HistGradientBoostingClassifier(max_iter=2, categorical_features=[0]), ("job",)),
        (
            BaggingClassifier(
                make_pipeline(make_column_transformer((one_hot(), [0])), LogisticRegression()), 2
            ),
            ("job",),
        ),
        (encoded(KBinsDiscretizer(3, encode="ordinal", strategy="uniform"), one_hot()), ()),
        (encoded(FunctionTransformer(lambda rows: rows // 5), one_hot()), ()),
        (
            make_pipeline(
                make_column_transformer((one_hot(), ["job"]), ("passthrough", X)),
                LogisticRegression(max_iter=500),
            ),
            (),
        ),
    ],
)
def test_what_a_model_declares_categorical(staff, model, expected):
    assert categorical_inputs(model.fit(staff[X], staff.y), staff) == expected


@pytest.mark.slow
@pytest.mark.parametrize("make", [lambda: encoded(one_hot()), catboost])
def test_declared_categories_have_no_order(staff, make):
    dd = pytest.importorskip("dask.dataframe")
    model = make().fit(staff[X], staff.y)
    worded = staff.assign(job="job " + staff.job.astype(str).str.zfill(2))

    def function(rows):
        return model.predict_proba(rows[X].assign(job=rows.job.str[4:].astype(int)))[:, 1]

    expected = cf.audit(function, worded, threshold=0.5, **QUICK)
    assert len(expected.flagged) > 20
    for table in (staff, staff.astype({"job": "category"}), dd.from_pandas(staff, npartitions=2)):
        report = cf.audit(model, table, **QUICK)
        assert sorted(report.flagged.index) == sorted(expected.flagged.index)
        assert report.lipschitz.constant == pytest.approx(expected.lipschitz.constant)


def test_an_engine_that_has_given_them_an_order_is_a_caution(staff):
    model = encoded(one_hot()).fit(staff[X], staff.y)
    graph = cf.CausalGraph("sex -> {job pay}", sensitive="sex")
    for engine, n_cautions in [
        (cf.StructuralModel(graph).fit(staff), 1),
        (cf.StructuralModel(graph, mechanisms={"job": "ordinal"}), 0),
    ]:
        result = cf.counterfactual_fairness(model, staff, engine, n_draws=4, evidence=False)
        assert len(of_kind(result.notes, "model_inputs")) == n_cautions


def test_a_derived_column_is_computed_from_the_users_numbers(staff):
    table = staff.assign(pay=staff.job * 2.5)
    model = encoded(one_hot()).fit(table[X], table.y)
    report = cf.audit(model, table, derived={"pay": lambda rows: rows.job * 2.5}, **QUICK)
    assert "your function of job" in " ".join(report.notes)


@pytest.mark.parametrize(
    "function",
    [
        lambda rows: (rows - rows.mean()) / rows.std(),
        lambda rows: rows.assign(job=(rows.job % 2).astype("category").cat.codes),
    ],
)
def test_a_pipeline_that_depends_on_its_batch_is_refused(staff, function):
    model = make_pipeline(FunctionTransformer(function), LogisticRegression())
    with pytest.raises(cf.InputError, match="different batches"):
        scorer_on(model.fit(staff[X], staff.y), staff)


def test_a_bare_xgboost_booster_cannot_vouch_for_a_code(staff):
    xgb = pytest.importorskip("xgboost")
    rows = staff[["pay"]].mask((staff.y == 1) & (staff.index % 3 == 0), -999, axis=0)
    model = xgb.XGBClassifier(n_estimators=5, n_jobs=1, missing=-999).fit(rows, staff.y)
    assert not scorer_on(model, rows).notes
    (note,) = scorer_on(model.get_booster(), rows).notes
    assert "'pay' holds -999" in note


def test_an_intake_of_the_last_release_opens():
    stored = {"categories": {"job": ["b", "a"]}, "allowed": {"zone": [1, 2]}, "constants": ()}
    intake = object.__new__(Intake)
    intake.__setstate__({"columns": ("job", "zone"), "formula": False, **stored})
    rows = pd.DataFrame({"job": ["a", "c"], "zone": [1, 2]})
    assert intake.prepare(rows).job.cat.codes.tolist() == [1, -1]
    with pytest.raises(cf.InputError, match="never saw"):
        intake.prepare(rows.assign(zone=3))
