"""Parquet files and folders, in memory and on Dask."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from causalfair.cli.arguments import parser
from causalfair.cli.tables import Wanted, read_table

AUDIT = ["audit", "loans", "--graph", 'town -> "net pay"; garage', "--sensitive", "town"]
AUDIT += ["--score", "score", "--threshold", "0.85", "--no-evidence", "--n-draws", "16"]


@pytest.fixture(params=[False, True], ids=["memory", "dask"])
def read(request, run):
    def table(columns, *flags, label=None):
        options = parser().parse_args([*AUDIT, *flags])
        found = read_table(options, Wanted(columns), label=label, lazy=request.param)
        table.notes = found.notes
        return found.data.compute(scheduler="sync") if request.param else found.data

    return table


def save(parts):
    Path("loans").mkdir()
    for i, part in enumerate(parts):
        part.to_parquet(f"loans/part.{i}.parquet", index=False)
    Path("loans/_SUCCESS").touch()
    Path("loans/README.md").write_text("Loans")


def test_a_folder_is_read_in_the_order_of_its_numbers(read, applicants):
    save(applicants[i : i + 20].rename(columns=str.title) for i in range(0, 260, 20))
    columns = ["town", "net pay", "repaid"]
    pd.testing.assert_frame_equal(
        read(columns), applicants[columns], check_dtype=False, check_index_type=False
    )
    assert read(columns, label="id").index.tolist() == applicants.id.tolist()


def test_subfolders_give_a_column(read, applicants):
    applicants.to_parquet("loans", partition_cols=["town"], index=False)
    found = read(["town", "score"], label="id").sort_index()
    assert found.town.tolist() == applicants.town.tolist()


def test_parts_are_read_alike_whatever_each_holds(read):
    first = pd.DataFrame({"n": [1, 2], "x": [1, 2], "job": ["Cook", "?"], "zip": [7, 8]})
    second = pd.DataFrame({"n": [-999, 4], "x": [0.5, 1], "job": ["cook ", "cook"], "zip": [9, 7]})
    save([first, second])
    flags = ["--missing", "-999", "--missing", "?", "--categorical", "zip"]
    found = read(["n", "x", "job"], *flags)
    assert found.n.fillna(0).tolist() == [1, 2, 0, 4]
    assert found.x.tolist() == [1, 2, 0.5, 1]
    assert found.job.fillna("").tolist() == ["cook", "", "cook", "cook"]
    assert found.zip.cat.categories.tolist() == [7, 8, 9]
    assert read.notes[::2] == ["Column 'n' has 1 gap.", "Column 'job' has 1 gap."]
    assert "reads 'Cook' as 'cook'" in read.notes[1]


def test_ordered_categories_keep_their_order(read):
    grades = pd.Categorical(["high", "low", "mid"], ["low", "mid", "high"], ordered=True)
    save([pd.DataFrame({"grade": grades[:1]}), pd.DataFrame({"grade": grades[1:]})])
    pd.testing.assert_series_equal(
        read(["grade"]).grade.cat.codes, pd.Series(grades.codes), check_index=False
    )


@pytest.mark.parametrize("index", [pd.Index(["x", "y"], name="id"), [7, 3], pd.RangeIndex(5, 7)])
def test_a_files_own_index_labels_its_rows(run, index):
    pd.DataFrame({"a": [1, 2]}, index).to_parquet("a.parquet")
    options = parser().parse_args(["audit", "a.parquet", *AUDIT[2:]])
    assert read_table(options, Wanted(["a"])).data.index.tolist() == list(index)


def test_what_is_no_plain_parquet_is_refused(run, applicants):
    Path("loans").mkdir()
    assert "holds no Parquet files" in run(*AUDIT)[2]
    Path("loans/a.parquet").write_text("town,score")
    assert "cannot be read as Parquet" in run(*AUDIT)[2]
    Path("loans/_delta_log").mkdir()
    assert "Delta table" in run(*AUDIT)[2]


def same_on_dask(run, applicants, *flags):
    save([applicants[:100], applicants[100:]])
    tables = []
    for extra in ([], flags):
        outputs = ["--json", "r.json", "--to", "None"]
        assert run(*AUDIT, *outputs, *extra)[::2] == (0, "")
        report = json.loads(Path("r.json").read_text("utf-8"))
        tables.append(pd.DataFrame(**report["counterfactual"]["individuals"]))
    assert tables[0].index.equals(tables[1].index)
    assert tables[0].effect.abs().max() > 0.1
    np.testing.assert_allclose(tables[0].effect, tables[1].effect, atol=1e-9)


@pytest.mark.slow
def test_dask_gives_the_audit_in_memory(run, applicants):
    same_on_dask(run, applicants, "--dask")


@pytest.mark.slow
def test_the_work_goes_to_the_named_scheduler(run, applicants):
    from distributed import LocalCluster

    settings = {"processes": False, "protocol": "tcp", "dashboard_address": None}
    with LocalCluster(n_workers=0, threads_per_worker=1, host="127.0.0.1", **settings) as cluster:
        assert "has no workers" in run(*AUDIT, "--scheduler", cluster.scheduler_address)[2]
        cluster.scale(1)
        cluster.wait_for_workers(1)
        same_on_dask(run, applicants, "--scheduler", cluster.scheduler_address)
        assert cluster.scheduler.n_tasks > 0
