"""What every correction must do, whether it classifies, regresses, transforms or resamples.

    @pytest.mark.parametrize("check", CHECKS)
    def test_battery(check):
        check(Reweighing(sensitive="s"))

The method sees the columns of `people`: the group "s", the numbers "a" and "b", and the text "c".
`GRAPH` describes them, for methods that need one.
"""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.base import clone, is_classifier, is_regressor
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import FunctionTransformer

import causalfair as cf
from causalfair.mitigation.encoding import FeatureEncoder

GRAPH = cf.CausalGraph("s -> {a c}; a -> b; {a b c} -> y", sensitive="s", outcome="y")


def people(n=400, groups="uv", seed=0, continuous=False):
    """Features and an outcome. Each group is better off than the one before it."""
    rng = np.random.default_rng(seed)
    code = rng.integers(len(groups), size=n)
    advantage = code / (len(groups) - 1)
    a = advantage + rng.normal(size=n)
    b = 0.3 * a + rng.normal(size=n)
    c = np.array(["p", "q", "r"])[rng.binomial(2, 0.4 + 0.2 * advantage)]
    merit = 1.5 * a + b + 0.5 * (c == "r") + rng.logistic(size=n) - 1
    X = pd.DataFrame({"a": a, "s": np.array(list(groups))[code], "b": b, "c": c})
    X.index = [f"p{i}" for i in rng.permutation(n)]
    return X, pd.Series(merit if continuous else (merit > 0).astype(int), X.index, name="y")


def _data(method, **settings):
    return people(continuous=is_regressor(method), **settings)


def _predicts(method):
    return hasattr(method, "predict")


def _outputs(fitted, X):
    """Everything that a fitted method says about each row."""
    names = [name for name in ("predict", "predict_proba", "transform") if hasattr(fitted, name)]
    parts = [pd.DataFrame(getattr(fitted, name)(X)).set_axis(X.index) for name in names]
    table = pd.concat(parts, axis=1, keys=names)
    assert not table.isna().any(axis=None)
    return table


def _same(left, right):
    pd.testing.assert_frame_equal(left, right, rtol=1e-5, atol=1e-6)


def _pipeline(method):
    steps = [("first", FunctionTransformer()), ("method", clone(method))]
    if _predicts(method):
        return Pipeline(steps)
    return Pipeline([*steps, ("encode", FeatureEncoder()), ("model", LogisticRegression())])


def clones_and_pickles(method):
    X, y = _data(method)
    fitted = clone(method).fit(X, y)
    assert list(fitted.feature_names_in_) == list(X.columns)
    copy = clone(fitted)
    with pytest.raises(NotFittedError):
        (copy.predict if _predicts(copy) else copy.transform)(X)
    expected = _outputs(fitted, X)
    _same(_outputs(copy.fit(X, y), X), expected)
    _same(_outputs(pickle.loads(pickle.dumps(fitted)), X), expected)


def works_in_a_pipeline_under_grid_search(method):
    X, y = _data(method)
    settings = method.get_params(deep=False)
    name = "random_state" if "random_state" in settings else next(iter(settings))
    grid = {f"method__{name}": [settings[name]]}
    search = GridSearchCV(_pipeline(method), grid, cv=2, error_score="raise").fit(X, y)
    assert np.isfinite(search.best_score_)
    np.testing.assert_array_equal(search.predict(X), _pipeline(method).fit(X, y).predict(X))


def takes_text_labels(method):
    if is_regressor(method):
        return
    X, y = people()
    words = y.map({1: "approve", 0: "refuse"})  # the positive class sorts first
    worded = clone(method)
    if "pos_label" in method.get_params():
        with pytest.raises(cf.InputError, match="pos_label"):
            clone(method).fit(X, words)
        worded.set_params(pos_label="approve")
    worded.fit(X, words)
    plain = clone(method).fit(X, y)
    if not is_classifier(method):
        _same(_outputs(worded, X), _outputs(plain, X))
        return
    assert list(worded.classes_) == ["approve", "refuse"]
    assert set(worded.predict(X)) <= {"approve", "refuse"}
    assert np.mean((worded.predict(X) == "approve") == plain.predict(X)) > 0.98
    if hasattr(plain, "predict_proba"):
        assert np.abs(worded.predict_proba(X)[:, ::-1] - plain.predict_proba(X)).mean() < 0.01
        np.testing.assert_allclose(worded.predict_proba(X).sum(axis=1), 1, atol=1e-6)


def takes_three_groups_and_refuses_a_fourth(method):
    X, y = _data(method, groups="uvw")
    fitted = clone(method).fit(X, y)
    assert len(_outputs(fitted, X).drop_duplicates()) > 1
    if fitted.reads_sensitive_:
        with pytest.raises(cf.InputError, match="'x'"):
            _outputs(fitted, X.assign(s=X["s"].replace("w", "x")))


def is_blind_where_it_says_so(method):
    X, y = _data(method)
    assert not hasattr(clone(method), "reads_sensitive_")
    fitted = clone(method).fit(X, y)
    assert not method.get_params(deep=False).get("use_sensitive")  # blind is the default
    if fitted.reads_sensitive_ is True and "use_sensitive" not in method.get_params(deep=False):
        with pytest.raises(cf.InputError, match="'s'"):
            _outputs(fitted, X.drop(columns="s"))
        return
    assert fitted.reads_sensitive_ is False
    swapped = X["s"].map({"u": "v", "v": "u"})
    for other in (X.assign(s=swapped), X.assign(s="x"), X.assign(s=None), X.drop(columns="s")):
        assert _outputs(fitted, other).equals(_outputs(fitted, X))


def ignores_the_batch(method):
    fitted = clone(method).fit(*_data(method))
    X = _data(method, n=100, seed=1)[0]
    whole = _outputs(fitted, X)
    for batch in (X[X["s"] == "u"], X[X["s"] == "v"][::-1], X.iloc[[7]]):
        alone = _outputs(fitted, batch.reset_index(drop=True))
        _same(alone.set_axis(batch.index), whole.loc[batch.index])


def leaves_its_inputs_alone(method):
    X, y = _data(method)
    state = np.random.get_state()[1:3]  # noqa: NPY002
    _outputs(clone(method).fit(X, y), X)
    if hasattr(method, "fit_resample"):
        rows, labels = clone(method).fit_resample(X, y)
        assert list(rows.columns) == list(X.columns)
        assert rows.index.equals(labels.index)
        assert (labels.name, labels.dtype) == (y.name, y.dtype)
    pd.testing.assert_frame_equal(X, _data(method)[0])
    pd.testing.assert_series_equal(y, _data(method)[1])
    np.testing.assert_equal(np.random.get_state()[1:3], state)  # noqa: NPY002


def takes_a_polars_table(method):
    X, y = _data(method, n=200)
    fitted, table = clone(method).fit(pl.from_pandas(X), pl.from_pandas(y)), pl.from_pandas(X)
    name = "predict" if _predicts(method) else "transform"
    expected = getattr(clone(method).fit(X, y), name)(X)
    np.testing.assert_array_equal(getattr(fitted, name)(table), expected)


CHECKS = [
    takes_a_polars_table,
    clones_and_pickles,
    works_in_a_pipeline_under_grid_search,
    takes_text_labels,
    takes_three_groups_and_refuses_a_fourth,
    is_blind_where_it_says_so,
    ignores_the_batch,
    leaves_its_inputs_alone,
]
