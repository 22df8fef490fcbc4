"""Tables from other libraries, and input past a limit."""

import datetime

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import causalfair as cf
from tests.support import LINEAR, linear_table


def score(rows):
    return rows["a"] + rows["b"]


QUESTIONS = {
    "audit": lambda d: cf.audit(score, d, LINEAR, threshold=1).counterfactual.individuals,
    "sample": lambda d: cf.StructuralModel(LINEAR).fit(d).sample(d, "v", n_draws=2),
    "typical": lambda d: cf.StructuralModel(LINEAR).fit(d).counterfactual(d, "v"),
    "group": lambda d: (
        cf.group_fairness(d["y"], d["a"], sensitive_features=d["s"], threshold=0).by_group
    ),
    "lipschitz": lambda d: cf.lipschitz_fairness(d["a"], d).individuals,
    "check": lambda d: LINEAR.check(d).tests,
    "decompose": lambda d: cf.decompose(
        score, d, LINEAR, reference="u", group="v", n_boot=0
    ).summary(),
    "situation": lambda d: cf.situation_test(score, d, LINEAR, threshold=1).individuals,
    "placebo": lambda d: cf.placebo(score, d, LINEAR, threshold=1).summary(),
    "compare": lambda d: cf.compare(
        score, d, {"a": LINEAR, "b": LINEAR}, threshold=1, evidence=False
    ).summary(),
    "proxies": lambda d: cf.proxies(d, sensitive="s", features=["a"]).columns,
}


@pytest.mark.slow
@pytest.mark.parametrize("question", QUESTIONS)
def test_polars_and_arrow_tables_give_pandas_results(question):
    data, ask = linear_table(300).reset_index(drop=True), QUESTIONS[question]
    expected = ask(data)
    for other in (pl.from_pandas(data), pa.Table.from_pandas(data)):
        pd.testing.assert_frame_equal(ask(other), expected)


@pytest.mark.parametrize(
    ("column", "values", "message"),
    [
        ("a", [f"id{i}" for i in range(2000)], "'a' .* looks like an identifier"),
        ("a", [f"k{i % 1001}" for i in range(2000)], "limit for a discrete column is 1,000"),
        ("a", [datetime.time(1 + i % 9) for i in range(2000)], "'a' has dtype time"),
        ("s", np.arange(2000) % 101, "limit is 100 groups"),
    ],
)
def test_input_past_a_limit_is_refused_before_any_fit(table, column, values, message):
    with pytest.raises((cf.InputError, cf.InputTypeError), match=message):
        cf.StructuralModel(LINEAR).fit(table.assign(**{column: values}))


def test_groups_that_differ_only_in_case_are_pointed_out():
    with pytest.warns(cf.AuditWarning, match="spelled nearly alike"):
        cf.group_fairness(None, [1, 0, 1], sensitive_features=["Male", "male ", "Female"])
