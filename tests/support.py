"""Engines, models and tables that several test modules share."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import causalfair as cf

ENGINES = {
    "structural": cf.StructuralModel,
    "sequential": cf.SequentialTransport,
    "exact": partial(cf.OptimalTransport, method="exact"),
    "entropic": partial(cf.OptimalTransport, method="entropic"),
    "gaussian": partial(cf.OptimalTransport, method="gaussian"),
}

PUBLIC = {
    "law-race": cf.datasets.load_law_school,
    "law-sex": partial(cf.datasets.load_law_school, sensitive="sex"),
    "compas": cf.datasets.load_compas,
    "adult": cf.datasets.load_adult,
}


def slow_except(values, *quick):
    """Parameters for a test, of which only those in `quick` run by default."""
    return [pytest.param(v, marks=() if v in quick else pytest.mark.slow) for v in values]


def quick_engines(*names):
    """Marks a test that takes `make_engine` as slow for all other engines."""
    return pytest.mark.parametrize("make_engine", slow_except(ENGINES, *names), indirect=True)


def one_hot_pipeline(features, labels, estimator=None):
    encoder = make_column_transformer(
        (StandardScaler(), make_column_selector(dtype_include="number")),
        remainder=OneHotEncoder(handle_unknown="ignore"),
    )
    final = LogisticRegression(max_iter=1000) if estimator is None else estimator
    return make_pipeline(encoder, final).fit(features, labels)


def usual_model(dataset):
    """A one-hot logistic pipeline on every feature of the graph, for an outcome above zero."""
    return one_hot_pipeline(dataset.data[dataset.features], dataset.data[dataset.outcome] > 0)


def relative_error(estimate, truth):
    return np.sqrt(np.mean((np.asarray(estimate) - truth) ** 2) / np.mean(np.square(truth)))


LINEAR = cf.CausalGraph("z -> {s a}; s -> {a b}; a -> b; {a b} -> y", sensitive="s", outcome="y")


def linear_table(n=2000, seed=0):
    """Moving from group "u" to "v" adds 1 to a, and 0.5 + 0.5 to b."""
    rng = np.random.default_rng(seed)
    z = rng.normal(size=n)
    v = rng.random(n) < 1 / (1 + np.exp(0.3 - 0.6 * z))
    a = 0.7 * z + v + rng.normal(size=n)
    b = 0.5 * a + 0.5 * v + rng.normal(size=n)
    y = (a + b + rng.logistic(size=n) > 1).astype(int)
    table = pd.DataFrame({"z": z, "s": np.where(v, "v", "u"), "a": a, "b": b, "y": y})
    return table.set_axis([f"p{i}" for i in range(n)])


def from_counts(counts):
    """A row for each person, from each group's (favourable decisions, people)."""
    rows = [(group, int(i < k)) for group, (k, n) in counts.items() for i in range(n)]
    return pd.DataFrame(rows, columns=["group", "decision"])
