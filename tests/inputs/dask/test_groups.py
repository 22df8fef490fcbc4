import numpy as np
import pandas as pd
import pytest
from dask import dataframe as dd

import causalfair as cf
from causalfair.inputs.partitions import reduce_rows
from tests.inputs.dask.conftest import cut
from tests.inputs.dask.same import same_groups


@pytest.fixture(scope="module")
def people():
    rng, n = np.random.default_rng(0), 3000
    score = rng.beta(2, 3, n).round(2)
    data = {
        "g": np.sort(rng.choice(list("abc"), n, p=[0.6, 0.3, 0.1])),
        "h": rng.random(n) < 0.5,
        "score": score,
        "y": np.where(rng.random(n) < score, "yes", "no"),
        "decision": np.where(score > 0.4, "yes", "no"),
        "pay": rng.poisson(30 * score),
        "guess": (30 * score).round(),
        "w": rng.lognormal(size=n) * (rng.random(n) > 0.1),
        "desk": rng.integers(4, size=n),
    }
    return pd.DataFrame(data)


CASES = {
    "scores": lambda d: (d.y, d.score, d.g, {"pos_label": "yes", "tolerance": 0.1}),
    "labels": lambda d: (d.y, d.decision, d.g, {"pos_label": "yes", "reference": "c"}),
    "no outcome": lambda d: (None, d.score, d[["g", "h"]], {"threshold": None}),
    "quantity": lambda d: (d.pay, d.guess, d.g, {"threshold": 12, "sample_weight": d.w}),
    "gaps": lambda d: (
        d.y.where(d.desk > 0),
        d.score,
        d.g.where(d.pay != 9),
        {"pos_label": "yes", "unknown": "exclude", "sample_weight": d.w},
    ),
    "median": lambda d: (None, d.score, d[["g", "h"]], {"threshold": "median", "min_share": 0.06}),
    "weights and strata": lambda d: (
        d.y == "yes",
        d.score,
        d.g,
        {"sample_weight": d.w, "strata": d.desk, "threshold": {"a": 0.3, "b": 0.4, "c": 0.5}},
    ),
}


def measured(case, data):
    truth, scores, groups, options = CASES[case](data)
    return cf.group_fairness(truth, scores, sensitive_features=groups, **options)


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES)
def test_every_figure_equals_pandas(people, case, partitioned):
    same_groups(measured(case, partitioned(people)), measured(case, people))


def test_only_counts_leave_a_partition(people):
    table = dd.from_pandas(people, npartitions=3)
    reduced, repeats = reduce_rows({"scores": table.decision, "y_true": table.y})
    assert len(reduced["scores"]) == 3 * 4
    assert repeats.counts.sum() == len(people)


def test_missing_values_are_counted_over_the_whole_table(people):
    table = cut(people.assign(score=people["score"].mask(people.index % 10 == 0)), [1000])
    with pytest.raises(cf.InputError, match="'scores' has 300 missing"):
        cf.group_fairness(None, table.score, sensitive_features=table.g)


def test_columns_that_may_be_of_different_people_are_refused(people):
    table = cut(people, [1000])
    with pytest.raises(cf.InputTypeError, match="`sensitive_features` is not a Dask column"):
        cf.group_fairness(None, table.score, sensitive_features=people.g)
    with pytest.raises(cf.InputError, match="partitioned differently"):
        cf.group_fairness(None, table.score, sensitive_features=cut(people, [5, 9]).g)
    with pytest.raises(cf.InputError, match="different indexes"):
        cf.group_fairness(None, table.score, sensitive_features=cut(people[::-1], [1000]).g)


def test_parquet_columns_beside_scores_computed_from_whole_rows(people, tmp_path):
    dd.from_pandas(people, npartitions=8).to_parquet(tmp_path)
    table = dd.read_parquet(tmp_path)
    scores = table.map_partitions(lambda rows: rows["score"])
    found = cf.group_fairness(table.h, scores, sensitive_features=table.g)
    same_groups(found, cf.group_fairness(people.h, people.score, sensitive_features=people.g))
