"""LightGBM, XGBoost and CatBoost."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.ensemble import VotingRegressor
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import FixedThresholdClassifier, GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import causalfair as cf
from causalfair.inputs.models import make_scorer
from tests.inputs.libraries.same import COLUMNS, NUMBERS, ask, assert_same_audit, assert_same_scores

lgb = pytest.importorskip("lightgbm")
xgb = pytest.importorskip("xgboost")
cb = pytest.importorskip("catboost")

LGB = {"n_estimators": 8, "verbose": -1, "n_jobs": 1, "min_data_per_group": 5, "cat_smooth": 1}
XGB = {"n_estimators": 8, "max_depth": 3, "n_jobs": 1, "enable_categorical": True}
CAT = {"iterations": 8, "verbose": 0, "thread_count": 1, "allow_writing_files": False}
LABELS = {"cat_features": ("job", "zone")}

CLASSIFIERS = {
    "lightgbm": lambda **more: lgb.LGBMClassifier(**LGB),
    "xgboost": lambda **more: xgb.XGBClassifier(**XGB),
    "catboost": lambda **more: cb.CatBoostClassifier(**CAT, **more),
}
REGRESSORS = {
    "lightgbm": lambda **more: lgb.LGBMRegressor(**LGB),
    "xgboost": lambda **more: xgb.XGBRegressor(**XGB),
    "catboost": lambda **more: cb.CatBoostRegressor(**CAT, **more),
}
each_library = pytest.mark.parametrize("library", CLASSIFIERS)


def matrix(rows, y=None):
    return xgb.DMatrix(rows[COLUMNS], y, enable_categorical=True)


def light(rows, y, **params):
    return lgb.train({"verbose": -1, "num_threads": 1, **params}, lgb.Dataset(rows, y), 8)


def extreme(rows, y, **params):
    return xgb.train({"max_depth": 3, "nthread": 1, **params}, matrix(rows, y), 8)


def cat(rows, y, loss):
    return cb.CatBoost({**CAT, **LABELS, "loss_function": loss}).fit(rows[COLUMNS], y)


@each_library
def test_classifiers(people, fitted, library):
    model = CLASSIFIERS[library](**LABELS).fit(people[COLUMNS], people.y)
    assert_same_audit(model, lambda d: model.predict_proba(d[COLUMNS])[:, 1], people, fitted)


@each_library
def test_regressors(people, fitted, library):
    model = REGRESSORS[library](**LABELS).fit(people[COLUMNS], people.y)
    assert_same_audit(model, lambda d: model.predict(d[COLUMNS]), people, fitted, None)


@each_library
def test_a_pipeline_that_ends_in_a_regressor(people, fitted, library):
    encoder = make_column_transformer((OneHotEncoder(), ["job"]), ("passthrough", NUMBERS))
    model = make_pipeline(encoder, REGRESSORS[library]()).fit(people[COLUMNS], people.y)
    assert_same_audit(model, lambda d: model.predict(d[COLUMNS]), people, fitted, None)


@each_library
@pytest.mark.parametrize(
    "wrap",
    [
        lambda model: make_pipeline("passthrough", model),
        lambda model: GridSearchCV(model, {"learning_rate": [0.3]}, cv=2),
        lambda model: CalibratedClassifierCV(model, cv=2),
        lambda model: FixedThresholdClassifier(model, threshold=0.6),
    ],
)
def test_names_are_found_through_wrappers(people, fitted, library, wrap):
    model = wrap(CLASSIFIERS[library]()).fit(people[NUMBERS], people.y)
    expected = model.predict_proba(people[NUMBERS])[:, 1]
    assert_same_scores(FrozenEstimator(model), people, fitted, expected)


def test_an_ensemble_of_libraries(people, fitted):
    model = VotingRegressor([(name, make()) for name, make in REGRESSORS.items()])
    model.fit(people[NUMBERS], people.y)
    assert_same_scores(model, people, fitted, model.predict(people[NUMBERS]))


@pytest.mark.parametrize(("objective", "threshold"), [("binary", 0.5), ("poisson", None)])
def test_a_lightgbm_booster(people, fitted, objective, threshold):
    trained = light(people[COLUMNS], people.y, application=objective)
    model = lgb.Booster(model_str=trained.model_to_string())
    assert_same_audit(model, lambda d: trained.predict(d[COLUMNS]), people, fitted, threshold)


@pytest.mark.parametrize(
    ("objective", "threshold"), [("binary:logistic", 0.5), ("binary:logitraw", None)]
)
def test_an_xgboost_booster(people, fitted, objective, threshold):
    trained = extreme(people, people.y, objective=objective)
    model = xgb.Booster(model_file=trained.save_raw())
    assert_same_audit(model, lambda d: trained.predict(matrix(d)), people, fitted, threshold)


def test_a_general_catboost_model(people, fitted):
    model, counts = cat(people, people.y, "Logloss"), cat(people, people.y, "Poisson")
    assert_same_audit(model, lambda d: 1 / (1 + np.exp(-model.predict(d[COLUMNS]))), people, fitted)
    assert_same_scores(counts, people, fitted, np.exp(counts.predict(people[COLUMNS])))


def test_boosters_with_several_classes(people, fitted):
    rows, grade = people[COLUMNS], people.y + (people.z > 0)
    first = light(rows, grade, objective="multiclass", num_class=3)
    soft, hard = (
        extreme(people, grade, objective=f"multi:{kind}", num_class=3)
        for kind in ("softprob", "softmax")
    )
    last = cat(people, grade, "MultiClass")
    for model, chances in [
        (first, first.predict(rows)),
        (hard, soft.predict(matrix(people))),
        (last, last.predict(rows, "Probability")),
    ]:
        assert_same_scores(model, people, fitted, chances[:, 2], pos_label=2)
        with pytest.raises(cf.InputError, match="pos_label"):
            ask(model, people, fitted)


@each_library
@pytest.mark.parametrize("stored", ["plainly", "in another order"])
def test_categories_are_coded_as_in_training(people, fitted, library, stored):
    model = CLASSIFIERS[library](**LABELS).fit(people[COLUMNS], people.y)
    table = people.astype({"job": str, "zone": int})
    if stored != "plainly":
        table = table.astype({"job": "category", "zone": "category"})
    assert_same_scores(model, table, fitted.graph, model.predict_proba(people[COLUMNS])[:, 1])


@each_library
def test_labels_that_the_model_never_saw(people, fitted, library):
    rows = people[COLUMNS].assign(job=people.job.cat.rename_categories(lambda job: job[:3]))
    model = CLASSIFIERS[library](**LABELS).fit(rows, people.y)
    with pytest.raises(cf.InputError, match=r"'job' holds.*never saw"):
        ask(model, people, fitted)


@each_library
def test_categories_where_the_model_saw_numbers(people, fitted, library):
    rows = people[["zone", "z"]].astype(float)
    model = REGRESSORS[library]().fit(rows, people.y)
    assert_same_scores(model, people, fitted, model.predict(rows))
    with pytest.raises(cf.InputError, match="numbers in 'zone'"):
        ask(model, people.assign(zone=people.job), fitted.graph)


def test_lightgbm_categories_are_placed_by_their_labels(people, fitted):
    """It stores two lists of categories here, for three columns that could have one."""
    table = people.assign(rank=pd.Categorical(people.y + 2 * (people.z > 0), [3, 2, 1, 0], True))
    rows = table[["zone", "job", "rank", "z"]].astype({"zone": int})
    data = lgb.Dataset(rows, people.y, categorical_feature=["zone", "job"])
    model = lgb.train({"verbose": -1, "num_threads": 1}, data, 8)
    plain = table.astype({"job": str, "rank": int})
    scorer = make_scorer(model, plain, plain, None, None)
    np.testing.assert_allclose(scorer(plain), model.predict(rows))
    with pytest.raises(cf.InputError, match="unclear which"):
        make_scorer(model, plain.assign(rank=9), plain.assign(rank=9), None, None)


@each_library
def test_numbers_typed_by_arrow(people, fitted, library):
    rows = people[NUMBERS].assign(zone=people.zone.astype(int).mask(people.z > 1))
    model = REGRESSORS[library]().fit(rows, people.y)
    table = people.assign(**rows.convert_dtypes(dtype_backend="pyarrow"))
    assert_same_scores(model, table, fitted.graph, model.predict(rows))


@pytest.mark.parametrize("trained_on", ["pandas", "polars"])
@pytest.mark.parametrize(
    "labels", [["Büro", "Lager", "Ärztin"], ["Zoë", "Büro", "É"], ["врач", "офис", "склад"]]
)
def test_xgboost_categories_beyond_ascii(people, labels, trained_on):
    """From pandas, XGBoost stores offsets that count characters, and loses the last bytes."""
    rows = people[["job", "z"]].assign(job=people.job.cat.rename_categories(labels))
    trained = rows
    if trained_on == "polars":
        pl = pytest.importorskip("polars")
        trained = pl.from_pandas(rows.astype({"job": str})).cast({"job": pl.Enum(labels)})
    model = REGRESSORS["xgboost"]().fit(trained, people.job.cat.codes)
    for kept in (rows.job.notna(), rows.job != labels[0], rows.job != labels[2]):
        table = rows.astype({"job": str})[kept]
        scores = make_scorer(model, table, table, None, None)(table)
        np.testing.assert_allclose(scores, model.predict(trained)[kept])


def test_xgboost_categories_that_were_not_stored(people, fitted):
    codes = people.job.cat.codes.to_numpy()[:, None]
    rows = xgb.DMatrix(codes, people.y, feature_names=["job"], feature_types=["c"])
    with pytest.raises(cf.InputError, match="did not store the categories of 'job'"):
        ask(xgb.train({"nthread": 1}, rows, 2), people, fitted)


@pytest.mark.parametrize(
    ("library", "trained", "twin"),
    [("lightgbm", "net pay", "net_pay"), ("xgboost", 7, "7"), ("catboost", 7, "7")],
)
def test_rewritten_names(people, fitted, library, trained, twin):
    table = people.copy()
    table[trained] = people["net pay"] if trained == "net pay" else np.arange(len(people)) % 2
    rows = table[[trained, "z"] if trained == "net pay" else [trained, "net pay"]]
    model = REGRESSORS[library]().fit(rows, people.y)
    assert_same_scores(model, table, fitted, model.predict(rows))
    with pytest.raises(cf.InputError, match=f"any of the columns {trained!r}, {twin!r}"):
        ask(model, table.assign(**{twin: 0.0}), fitted)


@each_library
def test_models_fitted_on_arrays(people, fitted, library):
    with pytest.raises(cf.InputError, match="columns by name"):
        ask(REGRESSORS[library]().fit(people[NUMBERS].to_numpy(), people.y), people, fitted)


def test_early_stopping(people, fitted):
    train, test = people[:100], people[100:]
    model = xgb.train(
        {"eta": 1, "nthread": 1},
        matrix(train, train.y),
        30,
        evals=[(matrix(test, test.y), "test")],
        early_stopping_rounds=3,
        verbose_eval=False,
    )
    with pytest.raises(cf.InputError, match=rf"iteration_range=\(0, {model.best_iteration + 1}\)"):
        ask(model, people, fitted)
    model.set_attr(best_iteration=None)
    assert_same_scores(model, people, fitted, model.predict(matrix(people)))


def test_raw_scores_do_not_pass_for_probabilities(people, fitted):
    def squared(y, raw):
        return raw - y, np.ones(len(y))

    for model in (
        lgb.LGBMClassifier(**LGB, objective=squared),
        xgb.XGBClassifier(**XGB, objective="binary:logitraw"),
    ):
        with pytest.raises(cf.InputError, match="raw scores"):
            ask(make_pipeline(model).fit(people[COLUMNS], people.y), people, fitted)


def test_the_threshold_of_a_catboost_classifier(people, fitted):
    model = CLASSIFIERS["catboost"](**LABELS).fit(people[COLUMNS], people.y)
    model.set_probability_threshold(0.7)
    assert_same_audit(model, lambda d: model.predict_proba(d[COLUMNS])[:, 1], people, fitted, 0.7)


def test_a_threshold_on_single_precision_scores(people, fitted):
    inner = CLASSIFIERS["xgboost"]().fit(people[COLUMNS], people.y)
    tie = float(pd.Series(inner.predict_proba(people[COLUMNS])[:, 1]).mode()[0])
    model = FixedThresholdClassifier(inner, threshold=tie + 1e-10)
    result = ask(model, people, fitted)
    decisions = result.individuals["score"] > result.threshold
    np.testing.assert_array_equal(decisions, model.predict(people[COLUMNS]))


@pytest.mark.slow
def test_no_library_is_imported_unasked():
    names = {"lightgbm", "xgboost", "catboost", "glum", "statsmodels", "patsy", "formulaic"}
    code = f"import sys, causalfair.inputs.models; assert not {names} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
