import pickle

import numpy as np
import pandas as pd

import causalfair as cf

COLUMNS = ["job", "net pay", "zone", "z"]
NUMBERS = ["net pay", "z"]
QUICK = {"n_draws": 16, "evidence": False}


def ask(model, table, engine, **options):
    return cf.counterfactual_fairness(model, table, engine, **QUICK, **options)


def assert_same_audit(model, function, table, engine, decides_at=0.5, **options):
    """Also after pickling. `decides_at` is the threshold that the model is to get by default."""
    report = cf.audit(model, table, engine, **QUICK, tolerance=0.02, **options)
    options["threshold"] = decides_at
    expected = cf.audit(function, table, engine, **QUICK, tolerance=0.02, **options)
    assert report.counterfactual.threshold == decides_at
    assert len(expected.flagged) > 10
    pd.testing.assert_frame_equal(
        report.counterfactual.individuals, expected.counterfactual.individuals, atol=1e-6
    )
    np.testing.assert_allclose(report.lipschitz.constant, expected.lipschitz.constant, rtol=1e-4)
    pd.testing.assert_frame_equal(report.group.by_group, expected.group.by_group, atol=1e-6)
    person = expected.flagged.index[0]
    change = pickle.loads(pickle.dumps(report)).explain(person).contributions.sum()
    np.testing.assert_allclose(change, expected.flagged["effect"].iloc[0], atol=1e-6)


def assert_same_scores(model, table, engine, expected, **options):
    scores = ask(model, table, engine, **options).individuals["score"]
    np.testing.assert_allclose(scores, expected, atol=1e-6)
