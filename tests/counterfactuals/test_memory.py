"""A second audit reuses the first one's scores only where that changes nothing."""

import pickle

import pandas as pd
import pytest

import causalfair as cf

LENDING = cf.datasets.make_lending(400)


class Model:
    def __init__(self):
        self.rows, self.weight = 0, 1.0

    def __call__(self, rows):
        self.rows += len(rows)
        return (rows["income"] + self.weight * rows["savings"]) / 100_000


@pytest.fixture
def first():
    model = Model()
    return model, cf.audit(model, LENDING.data, LENDING.graph, threshold=0.4)


@pytest.mark.parametrize("change", ["threshold", "model", "data", "resolving"])
def test_a_second_audit_equals_one_on_an_engine_without_memory(first, change):
    model, report = first
    data, options = LENDING.data, {"threshold": 0.5}
    if change == "model":
        model.weight = 2.0
    elif change == "data":  # no score changes, but the counterfactuals do
        data = data.assign(age=data["age"].to_numpy()[::-1])
    elif change == "resolving":
        options["resolving"] = ["savings"]

    model.rows = 0
    second = cf.audit(model, data, report.engine, **options)
    rows, model.rows = model.rows, 0
    afresh = cf.audit(model, data, pickle.loads(pickle.dumps(report.engine)), **options)

    pd.testing.assert_frame_equal(second.individuals, afresh.individuals)
    pd.testing.assert_frame_equal(second.expected, afresh.expected)
    assert (rows < model.rows) == (change == "threshold")
