"""A usual mark for a gap is never silently a decision, an outcome or a group."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import causalfair as cf

QUICK = {"sensitive": "sex", "pos_label": "hired", "evidence": False, "n_draws": 8}


def hiring(mark):
    """Among those decided, 30% of women and 50% of men are hired."""
    decisions = np.repeat(["hired", "rejected", "hired", "rejected", mark], [30, 70, 30, 30, 40])
    return pd.DataFrame({"sex": np.repeat(["F", "M"], 100), "decision": decisions})


@pytest.mark.parametrize("mark", ["NA", "#N/A", " n/a", "?", "-", "", "#DIV/0!"])
@pytest.mark.parametrize("dtype", [object, "category"])
def test_a_mark_in_a_decision_stops_the_audit(mark, dtype):
    with (
        pytest.warns(cf.AuditWarning, match="in 40 of 200 rows, which is read as a gap"),
        pytest.raises(cf.InputError, match=r"40 missing.*unknown='exclude'"),
    ):
        cf.audit("decision", hiring(mark).astype(dtype), **QUICK)


@pytest.mark.filterwarnings("ignore:.*read as a gap")
@pytest.mark.parametrize(
    "library", [pd.DataFrame, pytest.param(dd.from_pandas, marks=pytest.mark.slow)]
)
def test_the_undecided_can_be_set_aside(library):
    report = cf.audit("decision", library(hiring("NA")), unknown="exclude", **QUICK)
    assert report.group.impact["impact_ratio"].min() == pytest.approx(0.6)
    assert "40 more rows (40 in group M)" in "".join(report.notes)


def test_a_mark_in_a_group_or_an_outcome_is_a_gap_in_the_measures():
    data = hiring("#N/A")
    scores = np.arange(200) % 2
    with pytest.warns(cf.AuditWarning, match="`y_true` holds '#N/A'"):
        found = cf.group_fairness(
            data.decision, scores / 2 + 0.1, sensitive_features=data.sex, pos_label="hired"
        )
    assert found.n_missing_outcome == 40
    with pytest.warns(cf.AuditWarning, match="`sensitive_features` holds '#N/A'"):
        found = cf.group_fairness(None, scores, sensitive_features=data.decision, unknown="exclude")
    assert found.n_unknown == 40


def test_a_mark_that_stays_a_class_or_a_group_is_named():
    with pytest.warns(cf.AuditWarning, match="'None' counts as a class"):
        cf.audit("decision", hiring("None"), **QUICK)
    graph = cf.CausalGraph("decision -> sex", sensitive="decision")
    with pytest.warns(cf.AuditWarning, match="'NA' counts as a group"):
        cf.StructuralModel(graph).fit(hiring("NA"))


def test_plus_and_minus_are_classes():
    data = hiring("rejected").replace({"hired": "+", "rejected": "-"})
    found = cf.group_fairness(None, data.decision, sensitive_features=data.sex, pos_label="+")
    assert found.impact["impact_ratio"].min() == 1


def test_the_limit_on_groups_counts_their_intersections():
    data = pd.DataFrame({"a": np.arange(330) % 10, "b": np.arange(330) % 11, "x": np.arange(330.0)})
    with pytest.raises(cf.InputError, match="make 110 groups together"):
        cf.audit(lambda rows: rows["x"], data, sensitive=["a", "b"])
