"""Everyone who is flagged has their main reasons."""

import io

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression

import causalfair as cf
from causalfair.counterfactuals import lazy
from tests.support import LINEAR, linear_table

ROWS = linear_table(400)


def model(rows):
    """Which input matters depends on the person."""
    return np.where(rows.z > 0, 3 * rows.a + 0.1 * rows.b, 3 * rows.b + 0.1 * rows.a)


def listed(report):
    return pd.read_csv(io.BytesIO(report.to_csv().encode()), index_col=0)


@pytest.mark.parametrize("favorable", ["high", "low"])
def test_each_persons_reason_is_their_own(favorable):
    report = cf.audit(model, ROWS, LINEAR, threshold=1, favorable=favorable, evidence=False)
    table = listed(report)
    assert table.index.tolist() == report.flagged.index.tolist()
    assert table["main_reason"].tolist() == np.where(ROWS.z[table.index] > 0, "a", "b").tolist()
    name, text = table.iloc[-1][["main_reason", "reasons"]]
    rows = report.explain(table.index[-1])._table().rows
    own, other = next(row[1:3] for row in rows if row[0] == name)
    assert text == f"{name} (is {own}, would typically be {other})"


@pytest.mark.slow
def test_dask_gives_the_same_reasons_past_those_that_it_keeps(monkeypatch):
    monkeypatch.setattr(lazy, "_MOST_EXPLAINED", 5)
    tables = ROWS, dd.from_pandas(ROWS, npartitions=3)
    engine = cf.StructuralModel(LINEAR).fit(ROWS)
    one, other = (listed(cf.audit(model, t, engine, threshold=1, evidence=False)) for t in tables)
    assert len(one) > 50
    pd.testing.assert_series_equal(one["reasons"].sort_index(), other["reasons"].sort_index())


def test_a_model_that_has_changed_gives_no_reasons_and_says_so():
    fitted = LinearRegression().fit(ROWS[["a"]], ROWS.b)
    report = cf.audit(fitted, ROWS, LINEAR, threshold=0.5)
    fitted.fit(ROWS[["a"]], -ROWS.b)
    assert listed(report)["reasons"].str.startswith("not available. The model has changed").all()
    assert "Not computed. The model has changed" in report._repr_html_()
