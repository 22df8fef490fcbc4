"""A shuffle does not keep the order of rows, so each pass may meet them in another."""

import numpy as np
import pandas as pd
import pytest
from dask import dataframe as dd

import causalfair as cf
from tests.inputs.dask.same import same, same_groups

BRANCHES = pd.DataFrame({"branch": range(6), "size": range(10, 16)})
SHUFFLES = {
    "set_index": lambda table: table.set_index("branch"),
    "sort_values": lambda table: table.sort_values("branch"),
    "shuffle": lambda table: table.shuffle("branch"),
    "merge": lambda table: table.merge(
        dd.from_pandas(BRANCHES, npartitions=2), on="branch", broadcast=False
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("scheduler", ["threads", "cluster"])
@pytest.mark.parametrize("shuffle", SHUFFLES)
def test_scores_stay_with_their_people(lending, fitted, model, shuffle, scheduler, request):
    if scheduler == "cluster":
        request.getfixturevalue("client")
    data = lending.data.head(400).assign(branch=np.random.default_rng(0).integers(6, size=400))
    table = SHUFFLES[shuffle](dd.from_pandas(data, npartitions=5))
    report, expected = (
        cf.audit(model, rows, fitted, n_draws=4, evidence=False) for rows in (table, data)
    )
    same_groups(report.group, expected.group)
    same(report.counterfactual.summary(), expected.counterfactual.summary())
    rows = report.counterfactual.individuals.compute(), expected.counterfactual.individuals
    same(*(each.sort_values("score", ignore_index=True) for each in rows))

    scores = report.counterfactual.individuals["score"]
    found = cf.group_fairness(table["repaid"], scores, sensitive_features=table["group"])
    same(found.by_group, expected.group.by_group)

    kept = report.counterfactual.persist()
    explained = [each.effect for each in kept._explained(5)[1]]
    np.testing.assert_allclose(explained, expected.flagged["effect"].head(5))
