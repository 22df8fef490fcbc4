"""On worker processes."""

import json
import pickle

import pytest
from dask import dataframe as dd
from distributed import as_completed, futures_of, wait

import causalfair as cf
from tests.inputs.dask.same import same, same_groups


@pytest.mark.slow
def test_an_audit_equals_pandas_for_any_partitioning(client, lending, fitted, model, partitioned):
    expected = cf.audit(model, lending.data, fitted, bound=0.2, n_draws=8)
    report = cf.audit(model, partitioned(lending.data), fitted, bound=0.2, n_draws=8)
    same(report.counterfactual.individuals.compute(), expected.counterfactual.individuals)
    same(report.counterfactual.summary(), expected.counterfactual.summary())
    same(report.flagged, expected.flagged)
    same(report.lipschitz.individuals, expected.lipschitz.individuals)
    same_groups(report.group, expected.group)
    assert (report.notes, repr(report)) == (expected.notes, repr(expected))


@pytest.mark.slow
def test_parquet_from_the_graph_to_the_page(client, lending, model, tmp_path):
    dd.from_pandas(lending.data, npartitions=4).to_parquet(tmp_path / "in")
    table = dd.read_parquet(tmp_path / "in")
    report, expected = (
        cf.audit(model, data, lending.graph, n_draws=8) for data in (table, lending.data)
    )
    label = expected.flagged.index[0]
    assert repr(report.explain(label)) == repr(expected.explain(label))
    assert report.to_csv().splitlines()[0] == expected.to_csv().splitlines()[0]
    found = json.loads(report.to_json())["counterfactual"]
    assert found["individuals"]["index"] == list(lending.data.index)
    assert expected.explain(label).finding in report.to_html(max_people=3)
    assert pickle.loads(pickle.dumps(report)).finding == expected.finding

    report.engine.counterfactual(table, "A").to_parquet(tmp_path / "out")
    moved = dd.read_parquet(tmp_path / "out").compute()
    same(moved, expected.engine.counterfactual(lending.data, "A"))


@pytest.mark.slow
def test_a_workers_error_names_the_cause(client, lending, fitted, model):
    data = lending.data.assign(income=lending.data["income"].mask(lending.data.index == 900))
    result = cf.counterfactual_fairness(model, dd.from_pandas(data, npartitions=3), fitted)
    with pytest.raises(cf.InputError, match=r"one part of the Dask table.*'income' has 1 missing"):
        result.summary()


@pytest.mark.slow
def test_the_result_is_the_same_when_a_worker_is_stopped_midway(client, lending, fitted, model):
    table = dd.from_pandas(lending.data, npartitions=16)
    result = cf.counterfactual_fairness(model, table, fitted).persist()
    tasks = futures_of(result._answers)
    first = next(iter(as_completed(tasks)))
    (holder,) = client.who_has([first])[first.key]
    assert not all(task.done() for task in tasks)
    client.restart_workers([holder])
    wait(tasks)
    assert holder not in client.scheduler_info()["workers"]
    expected = cf.counterfactual_fairness(model, lending.data, fitted)
    same(result.individuals.compute(), expected.individuals)
    assert result.finding == expected.finding
