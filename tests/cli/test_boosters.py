"""A model in its library's own file scores people as it did before it was saved."""

import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

AUDIT = ["audit", "data.csv", "--sensitive", "town", "--no-evidence", "--n-draws", "16"]


def lightgbm(X, y, path):
    model = pytest.importorskip("lightgbm").LGBMClassifier(n_estimators=5, verbose=-1, n_jobs=1)
    model.fit(X, y).booster_.save_model(path)
    return model.predict_proba(X)[:, 1], 0.5


def xgboost_stopped_early(X, y, path):
    settings = {"early_stopping_rounds": 2, "enable_categorical": True, "n_jobs": 1}
    model = pytest.importorskip("xgboost").XGBClassifier(n_estimators=9, **settings)
    model.fit(X, y, eval_set=[(X, ~y)], verbose=False).save_model(path)
    assert model.best_iteration + 1 < model.get_booster().num_boosted_rounds()
    return model.predict_proba(X)[:, 1], 0.5


def xgboost_booster(X, y, path):
    xgboost = pytest.importorskip("xgboost")
    rows = xgboost.DMatrix(X, y, enable_categorical=True)
    booster = xgboost.train({"objective": "binary:logistic", "nthread": 1}, rows, 3)
    booster.save_model(path)
    return booster.predict(rows), 0.5


def catboost(kind, X, y, **settings):
    settings |= {"iterations": 5, "verbose": 0, "allow_writing_files": False, "thread_count": 1}
    return getattr(pytest.importorskip("catboost"), kind)(**settings).fit(X, y, ["garage"])


def catboost_with_a_threshold(X, y, path):
    model = catboost("CatBoostClassifier", X, y.astype(int))
    model.set_probability_threshold(0.6)
    model.save_model(path, Path(path).suffix[1:])
    return model.predict_proba(X)[:, 1], 0.6


def catboost_of_counts(X, y, path):
    model = catboost("CatBoostRegressor", X, y * 3, loss_function="Poisson")
    model.save_model(path)
    return model.predict(X), None


@pytest.mark.parametrize(
    ("save", "path"),
    [
        (lightgbm, "m.txt"),
        (xgboost_stopped_early, "m.json"),
        (xgboost_booster, "m.ubj"),
        (catboost_with_a_threshold, "m.cbm"),
        (catboost_with_a_threshold, "m.json"),
        (catboost_of_counts, "m.cbm"),
    ],
)
def test_a_saved_booster_gives_its_own_scores(run, applicants, save, path):
    applicants.to_csv("data.csv", index=False)
    garage = pd.Categorical(applicants.garage, ["private, locked", "None", "NA"])
    X = applicants[["net pay"]].assign(garage=garage)
    scores, threshold = save(X, applicants.repaid ^ (applicants.garage == "NA"), path)
    content = Path(path).read_bytes()
    Path("model").write_bytes(content)
    status, _, errors = run(*AUDIT, "--model", "model", "--json", "r.json")
    assert (status, errors) == (0, "")
    report = json.loads(Path("r.json").read_text("utf-8"))
    found = pd.DataFrame(**report["counterfactual"]["individuals"]).score
    np.testing.assert_allclose(found, scores, rtol=1e-6)
    assert report["settings"]["threshold"] == pytest.approx(threshold)
    assert ["town", "net pay"] in report["graph"]["edges"]

    Path("model").write_bytes(content[: len(content) // 3])
    status, _, errors = run(*AUDIT, "--model", "model")
    assert (status, errors.count("\n")) == (2, 1)
    assert "cannot load 'model'" in errors


def scores_in(path):
    return pd.DataFrame(
        **json.loads(Path(path).read_bytes())["counterfactual"]["individuals"]
    ).score


@pytest.mark.parametrize(
    ("missing", "flag"), [(-999, "--missing=net pay=-999"), (np.nan, "--keep-codes")]
)
def test_a_code_that_a_saved_booster_cannot_vouch_for(run, applicants, missing, flag):
    applicants.loc[applicants.repaid & (applicants.index % 3 == 0), "net pay"] = -999
    applicants.to_csv("data.csv", index=False)
    X = applicants[["net pay"]]
    model = pytest.importorskip("xgboost").XGBClassifier(n_estimators=5, n_jobs=1, missing=missing)
    model.fit(X, applicants.repaid).save_model("m.json")
    status, _, errors = run(*AUDIT, "--model", "m.json")
    assert status == 2
    assert "--missing 'net pay=-999'" in errors
    Path("m.pkl").write_bytes(pickle.dumps(model))
    for flags in (["m.json", flag], ["m.pkl", "--allow-pickle"]):
        assert run(*AUDIT, "--json", "r.json", "--model", *flags)[0] == 0
        np.testing.assert_allclose(scores_in("r.json"), model.predict_proba(X)[:, 1], rtol=1e-6)


@pytest.mark.parametrize(("learnt", "status"), [(-999, 0), (np.nan, 2)])
def test_lightgbm_vouches_for_the_range_that_it_saw(run, applicants, learnt, status):
    applicants.loc[applicants.repaid & (applicants.index % 3 == 0), "net pay"] = -999
    applicants.to_csv("data.csv", index=False)
    lightgbm(applicants[["net pay"]].replace(-999, learnt), applicants.repaid, "m.txt")
    assert run(*AUDIT, "--model", "m.txt")[0] == status


def test_labels_that_only_their_spaces_tell_apart(run, applicants):
    applicants["garage"] = applicants.garage.map({"None": "own", "NA": "own "}).fillna("street")
    applicants.to_csv("data.csv", index=False)
    X = applicants[["net pay", "garage"]]
    catboost("CatBoostClassifier", X, (applicants.garage == "own") * 1).save_model("m.cbm")
    status, _, errors = run(*AUDIT, "--model", "m.cbm")
    assert status == 2
    assert "'own' and 'own '" in errors
