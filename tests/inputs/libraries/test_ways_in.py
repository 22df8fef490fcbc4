"""However a table arrives, an audit's scores and decisions are those that the model gives itself.

A seeded design crosses the kinds of model with the ways in and with awkward labels and gaps. The
model is fitted on one form of a table, and the audit is given the same people in another.
"""

import json
import pickle
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier, VotingClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, OrdinalEncoder, TargetEncoder

import causalfair as cf
from causalfair.cli import main

lgb = pytest.importorskip("lightgbm")
xgb = pytest.importorskip("xgboost")
cb = pytest.importorskip("catboost")
smf = pytest.importorskip("statsmodels.formula.api")
pl = pytest.importorskip("polars")
dd = pytest.importorskip("dask.dataframe")

X = ["job", "pay"]

# Four jobs as the model learns them, and as the audited table holds them.
LABELS = {
    "padded": ([" care", " tech", " admin", " sales"], ["care", "tech", "admin", "sales"]),
    "other case": (["Care", "Tech", "Admin", "Sales"], ["CARE", "TECH", "ADMIN", "SALES"]),
    "beyond ASCII": (["Büro", "Lager", "Ärztin", "Küche"],) * 2,
    "codes as text": (["01", "02", "10", "7"], [1, 2, 10, 7]),
    "text as codes": ([1, 2, 10, 7], ["1", "2", "10", "7"]),
    "None is a label": (["care", "None", "NA", "sales"],) * 2,
    "None was a label": (["care", "None", "admin", "sales"], ["care", None, "admin", "sales"]),
    "None was a gap": (["care", np.nan, "admin", "sales"], ["care", "None", "admin", "sales"]),
    "gaps as NaN": (["care", np.nan, "admin", "sales"], ["care", None, "admin", "sales"]),
    "gaps as None": (["care", None, "admin", "sales"], ["care", np.nan, "admin", "sales"]),
    "codes with gaps": ([1, np.nan, 10, 7],) * 2,
}
WITH_GAPS = {"None was a gap", "gaps as NaN", "gaps as None", "codes with gaps"}


def encoded(*steps, last=None):
    columns = make_column_transformer((make_pipeline(*steps), ["job"]), remainder="passthrough")
    return make_pipeline(columns, LogisticRegression() if last is None else last)


def one_hot():
    return OneHotEncoder(handle_unknown="ignore")


def with_square(rows):
    return rows.assign(square=rows["pay"] ** 2)


def catboost(**settings):
    quiet = {"verbose": 0, "thread_count": 1, "allow_writing_files": False}
    return cb.CatBoostClassifier(12, **quiet, **settings)


def imputed_union():
    pick = make_column_transformer((SimpleImputer(strategy="constant"), ["job"]))
    pay = make_column_transformer(("passthrough", ["pay"]))
    encode = make_column_transformer((one_hot(), [1]), remainder="passthrough")
    return make_pipeline(make_union(pay, pick), encode, LogisticRegression())


MODELS = {
    "one-hot": lambda: encoded(OneHotEncoder()),
    "imputer": lambda: encoded(SimpleImputer(strategy="constant"), one_hot()),
    "union": imputed_union,
    "ordinal": lambda: encoded(
        OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=9, encoded_missing_value=8)
    ),
    "target": lambda: encoded(TargetEncoder()),
    "own step": lambda: make_pipeline(FunctionTransformer(with_square), encoded(one_hot())),
    "search": lambda: GridSearchCV(encoded(one_hot()), {"logisticregression__C": [1]}, cv=2),
    "calibrated": lambda: CalibratedClassifierCV(encoded(one_hot()), cv=2),
    "voting": lambda: VotingClassifier(
        [("a", encoded(one_hot())), ("b", encoded(TargetEncoder()))], voting="soft"
    ),
    "histogram": lambda: HistGradientBoostingClassifier(max_iter=8, categorical_features=["job"]),
    "lightgbm": lambda: lgb.LGBMClassifier(
        n_estimators=8, verbose=-1, n_jobs=1, min_data_per_group=5
    ),
    "xgboost": lambda: xgb.XGBClassifier(n_estimators=8, n_jobs=1, enable_categorical=True),
    "catboost": lambda: catboost(cat_features=["job"]),
    "catboost, one-hot": lambda: catboost(cat_features=["job"], one_hot_max_size=9),
    "catboost, imputer": lambda: make_pipeline(
        make_column_transformer(
            (SimpleImputer(strategy="constant"), ["job"]), remainder="passthrough"
        ),
        catboost(cat_features=[0]),
    ),
    "formula": None,
}
WAYS = ["pandas", "polars", "dask", "csv", "parquet", "xlsx"]


def is_decidable(kind, labels):
    """Whether the model can learn these labels, and then shows what the table's gaps were."""
    if labels == "None was a label" and kind in ("xgboost", "catboost, imputer"):
        return False  # they record nothing of gaps, and the audit adds a caution
    if kind == "catboost, imputer":  # the imputer makes floats of numbers, and passes None on
        return labels not in ("text as codes", "codes with gaps", "gaps as None")
    if kind == "xgboost":
        return labels != "codes with gaps"
    return labels not in WITH_GAPS or not kind.startswith(("catboost", "formula"))


ALL_CASES = [case for case in product(MODELS, LABELS, WAYS) if is_decidable(*case[:2])]


def covering(cases, seed):
    """Draw cases until each kind of label has met each way in. No model gets over five."""
    chosen, met = [], set()
    for position in np.random.default_rng(seed).permutation(len(cases)):
        kind, labels, way = cases[position]
        ways = sum(case[0] == kind for case in chosen)
        if (labels, way) not in met and ways < 5:
            chosen.append(cases[position])
            met.add((labels, way))
    return chosen


def tables(labels):
    rng = np.random.default_rng(0)
    sex = rng.choice(["F", "M"], 200)
    job = (rng.integers(0, 3, 200) + (sex == "M") * rng.integers(0, 2, 200)) % 4
    pay = (rng.normal(size=200) + (sex == "M")).round(2)
    y = (pay + np.array([-2, 1, 0, -1])[job] + rng.logistic(size=200) > 0).astype(int)
    for names in LABELS[labels]:
        text = any(isinstance(name, str) for name in names)
        jobs = pd.Series(names, dtype=object if text else None).take(job).reset_index(drop=True)
        yield pd.DataFrame({"sex": sex, "job": jobs, "pay": pay, "y": y})


def fit(kind, rows):
    """Return the model, and its own scores and decisions."""
    if kind == "formula":
        model = smf.logit("y ~ C(job) + pay", rows).fit(disp=0)
        return model, model.predict(rows), model.predict(rows) > 0.5
    inputs = rows[X].astype({"job": "category"}) if kind in ("lightgbm", "xgboost") else rows[X]
    model = MODELS[kind]().fit(inputs, rows.y)
    return model, model.predict_proba(inputs)[:, 1], model.predict(inputs) == 1


def audit_in_python(model, table, way):
    if way == "polars":
        table = pl.from_pandas(table)
    elif way == "dask":
        table = dd.from_pandas(table, npartitions=2)
    result = cf.audit(model, table, sensitive="sex", n_draws=4, evidence=False).counterfactual
    people = result.individuals.compute() if way == "dask" else result.individuals
    return people["score"], result.threshold


def audit_from_shell(model, table, way):
    path = f"table.{way}"
    {"csv": table.to_csv, "parquet": table.to_parquet, "xlsx": table.to_excel}[way](
        path, index=False
    )
    flags = ["--allow-pickle"]
    if isinstance(model, cb.CatBoostClassifier | xgb.XGBClassifier):
        model.save_model("model.ubj")
        flags = []
    else:
        Path("model.ubj").write_bytes(pickle.dumps(model))
    flags += ["--n-draws", "4", "--no-evidence", "--json", "report.json"]
    assert main(["audit", path, "--sensitive", "sex", "--model", "model.ubj", *flags]) == 0
    report = json.loads(Path("report.json").read_text("utf-8"))
    people = pd.DataFrame(**report["counterfactual"]["individuals"])
    return people["score"], report["settings"]["threshold"]


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "labels", "way"), covering(ALL_CASES, seed=0))
def test_scores_and_decisions_are_the_models_own(kind, labels, way, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    trained, audited = tables(labels)
    model, own_scores, own_decisions = fit(kind, trained)
    audit = audit_in_python if way in ("pandas", "polars", "dask") else audit_from_shell
    scores, threshold = audit(model, audited, way)
    np.testing.assert_allclose(scores, own_scores, atol=1e-6)
    np.testing.assert_array_equal(scores > threshold, own_decisions)
