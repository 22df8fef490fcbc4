"""The audit in one line."""

import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import PoissonRegressor

import causalfair as cf
from tests.applicants import applicants, as_block, score
from tests.support import one_hot_pipeline

ROLES = {"sensitive": "group", "confounders": ["age"]}


@pytest.fixture(scope="module")
def table():
    return applicants(500)


@pytest.fixture(scope="module")
def report(table):
    return cf.audit(score, table, threshold=0.5, n_draws=16, **ROLES)


@pytest.mark.slow
def test_it_is_the_audit_of_a_block(table, report):
    other = cf.counterfactual_fairness(
        score, table, as_block(table), threshold=0.5, n_draws=16, evidence=False
    )
    assert np.allclose(report.counterfactual.individuals["effect"], other.individuals["effect"])
    assert report.evidence.found
    assert not report.skipped


def test_it_says_what_it_assumed_and_found(report):
    assert "in no known order" in report.cautions[0]
    notes = {note.kind: note for note in report.notes}
    assert "ratio = debt / income" in notes["derived"]
    assert "-999 in tenure" in notes["gap_codes"]
    assert "mortgage with housing" in notes["ties"]
    assert "job_nurse" in notes["dummies"]
    assert report.graph is report.engine.graph
    assert "id" not in report.graph.nodes


def test_unused_columns_do_no_harm(table):
    few = table[["age", "group", "income"]]
    more = few.assign(id=table["id"], when=pd.Timestamp(0), empty=np.nan, tags=[[1]] * len(few))
    found = [cf.audit(lambda d: d["income"], rows, evidence=False, **ROLES) for rows in (few, more)]
    pd.testing.assert_frame_equal(*(each.counterfactual.individuals for each in found))


@pytest.mark.slow
def test_no_effect_is_seldom_evidence():
    """One run in twenty finds evidence by chance."""
    tables = (applicants(500, seed, strength=0) for seed in range(4))
    reports = [cf.audit(score, each, threshold=0.5, n_draws=16, **ROLES) for each in tables]
    assert sum(each.evidence.found for each in reports) <= 1
    assert sum(len(each.flagged) for each in reports) < 20


def test_roles_and_a_graph_exclude_each_other(table):
    with pytest.raises(cf.InputError, match="stand in for a graph"):
        cf.audit(score, table, as_block(table), sensitive="group")
    with pytest.raises(cf.InputTypeError, match="name the `sensitive` column"):
        cf.audit(score, table)


@pytest.mark.slow
def test_french_motor_prices():
    """Exposures and claims are simulated, as the extract has none."""
    path = Path(os.environ.get("CAUSALFAIR_DATA", "")) / "frenchmotor.csv"
    if not path.is_file():
        pytest.skip("needs frenchmotor.csv in CAUSALFAIR_DATA")
    data = pd.read_csv(path, keep_default_na=False).sample(3000, random_state=0)
    rng = np.random.default_rng(0)
    exposure = rng.uniform(0.1, 1, len(data))
    claims = rng.poisson(
        exposure * 0.3 * np.exp((data["BonusMalus"] - 60) / 50 - data["LicAge"] / 800)
    )
    features = data[["LicAge", "DrivAge", "BonusMalus", "VehBody", "VehUsage", "Garage"]]
    model = one_hot_pipeline(features, claims / exposure, PoissonRegressor(alpha=0.01))
    report = cf.audit(
        model,
        data,
        sensitive="sensitive",
        confounders=["DrivAge"],
        relative=True,
        tolerance=0.05,
        n_draws=32,
    )
    rows = report.counterfactual.individuals
    assert np.allclose(rows["effect"], rows["counterfactual_score"] / rows["score"] - 1)
    assert report.evidence.found
