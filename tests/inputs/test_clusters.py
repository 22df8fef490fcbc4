import numpy as np
import pandas as pd
import pytest

import causalfair as cf
from causalfair.inputs.clusters import read_clusters

INPUTS = ["x1", "x2"]


def people(n=300, seed=0, share=0.4):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(rng.normal(size=(n, 2)), columns=INPUTS)
    return data.assign(g=np.where(rng.random(n) < share, "B", "A"))


def panel(n=300, rows=4, seed=0, share=0.4, shuffled=True):
    """`rows` is one number for everyone, or one for each person."""
    data, rng = people(n, seed, share), np.random.default_rng(seed + 1)
    data = data.loc[data.index.repeat(rows)].rename_axis("person").reset_index()
    data[INPUTS] += 0.7 * rng.normal(size=(len(data), 2))
    return data.sample(frac=1, random_state=0).reset_index(drop=True) if shuffled else data


def read(data, cluster=None, sensitive="g", used=INPUTS, **options):
    return read_clusters(data, cluster, sensitive=[sensitive], used=used, **options)


def same_partition(codes, ids):
    return np.array_equal(pd.factorize(codes)[0], pd.factorize(np.asarray(ids))[0])


@pytest.mark.parametrize(
    "written",
    [
        lambda ids: ids,
        lambda ids: ids * 7.0,
        lambda ids: ids + 2**60,
        lambda ids: "P-" + ids.astype(str),
        lambda ids: ids.astype(str).astype("category"),
        lambda ids: ids.astype("Int64"),
        lambda ids: pd.util.hash_pandas_object(ids, index=False) % 10**9,
    ],
)
def test_an_id_is_detected_however_it_is_written(written):
    data = panel()
    found = read(data.assign(person=written(data["person"])))
    assert same_partition(found.codes, data["person"])
    assert found.note.kind == "clusters"
    assert "'person'" in found.note
    assert "1,200 rows make 300 clusters" in found.note
    assert "`cluster=False`" in found.note


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    "form",
    [
        {"share": 0.03},
        {"n": 40, "rows": 30},
        {"n": 60, "rows": 2, "shuffled": False},
        {"n": 1000, "rows": np.where(np.arange(1000) < 80, 4, 1)},
    ],
)
def test_panels_of_many_shapes_are_detected(form, seed):
    data = panel(seed=seed, **form)
    assert same_partition(read(data).codes, data["person"])


def test_a_few_people_may_change_group():
    data = panel()
    data.loc[:25, "g"] = np.where(data.loc[:25, "g"] == "A", "B", "A")
    assert same_partition(read(data).codes, data["person"])


@pytest.mark.parametrize("gap", [np.nan, -1])
def test_a_row_without_an_id_is_a_cluster_of_its_own(gap):
    data = panel()
    known = data.index >= 200
    found = read(data.assign(person=data["person"].where(known, gap)))
    assert same_partition(found.codes, data["person"].where(known, -1 - data.index))


def test_the_index_and_its_levels_are_candidates():
    data = panel()
    wave = data.groupby("person").cumcount().rename("wave")
    for table in (
        data.set_index("person"),
        data.set_index("person").rename_axis(None),
        data.set_index([wave, "person"]),
        data.set_index([wave, "person"]).rename_axis([None, None]),
    ):
        assert same_partition(read(table).codes, data["person"])


@pytest.mark.parametrize("share", [0.4, 0.03])
@pytest.mark.parametrize("by_group", [False, True])
def test_the_index_of_concatenated_frames_is_no_id(share, by_group):
    parts = [people(600, seed, share) for seed in (1, 2)]
    if by_group:
        parts = [part.sort_values("g", ignore_index=True) for part in parts]
    assert read(pd.concat(parts)) is None


def test_the_household_wins_over_the_person_and_a_height_does_not():
    homes = panel(200, 3).rename(columns={"person": "home"})
    data = homes.loc[homes.index.repeat(3)].rename_axis("person").reset_index()
    data["x2"] += 0.3 * np.random.default_rng(5).normal(size=len(data))
    data.insert(0, "height", np.random.default_rng(6).normal(size=600).round(3)[data["person"]])
    assert read(data).source.names == ("home",)
    assert read(data.drop(columns="home")).source.names == ("person",)


def test_one_constant_sensitive_column_is_enough():
    data = panel().assign(sex=np.random.default_rng(3).integers(2, size=1200))
    found = read_clusters(data, None, sensitive=["sex", "g"], used=INPUTS)
    assert found.source.names == ("person",)


def test_age_may_drift_within_a_person():
    data = panel(rows=8)
    born = np.random.default_rng(4).integers(20, 60, 300)[data["person"]]
    data["age"] = born + data.groupby("person").cumcount()
    assert read(data, sensitive="age", continuous=["age"]).source.names == ("person",)


@pytest.mark.parametrize("levels", [3, 15, 40, 200])
def test_a_finer_coding_of_the_group_is_no_cluster(levels):
    data, rng = people(1500), np.random.default_rng(levels)
    data["x1"] += data["g"] == "B"
    data["origin"] = data["g"] + rng.integers(levels, size=1500).astype(str)
    assert read(data) is None
    if levels <= 40:  # also where origins differ a little among themselves
        data["x2"] += 0.3 * rng.normal(size=2 * levels)[pd.factorize(data["origin"])[0]]
        assert read(data) is None


@pytest.mark.parametrize("form", ["days", "date", "text"])
def test_a_birth_date_is_no_cluster(form):
    data = people(4000).drop(columns="g")
    days = pd.Series(np.random.default_rng(1).integers(7300, 14600, 4000))
    dates = pd.Timestamp("2020-01-01") - pd.to_timedelta(days, "D")
    data["born"] = {"days": days, "date": dates, "text": dates.dt.strftime("%d/%m/%Y")}[form]
    data["age"] = days // 365
    data["x1"] += data["age"] / 5
    assert read(data, sensitive="age", continuous=["age"]) is None
    data["old"] = data["age"] > 30
    assert read(data, sensitive="old", used=[*INPUTS, "age"]) is None


@pytest.mark.parametrize("share", [0.4, 0.03])
def test_measurements_that_repeat_are_no_clusters(share):
    data = people(1500, share=share)
    data["x1"] += 4 * (data["g"] == "B")
    rounded = {f"m{digits}": data["x1"].round(digits) for digits in (1, 2, 3)}
    assert read(data.assign(**rounded, tags=[[1]] * 1500, empty=None)) is None


def test_a_used_column_and_one_that_mixes_groups_are_left_alone():
    data = panel()
    assert read(data, used=[*INPUTS, "person"]) is None
    assert read(data.assign(g=people(1200, seed=9)["g"])) is None
    assert read(data, False) is None


def test_copies_are_clusters():
    data = people().assign(salary=np.random.default_rng(2).normal(size=300))
    stacked = pd.concat([data, data])
    oversampled = pd.concat([data, data[data["g"] == "B"].sample(90, replace=True, random_state=0)])
    joined = data.loc[data.index.repeat(3)].assign(product=np.arange(900) % 3)
    for table in (stacked, oversampled, joined):
        found = read(table.reset_index(drop=True).assign(row=np.arange(len(table))))
        assert found.source.kind == "copies"
        assert same_partition(found.codes, table.index)


def coarse(n=3000):
    rng = np.random.default_rng(0)
    columns = {"age": rng.integers(18, 70, n), "priors": rng.poisson(2, n)}
    return pd.DataFrame(columns).assign(job=rng.choice(list("abcdef"), n), g=people(n)["g"])


def test_rows_that_are_equal_by_chance_are_no_clusters():
    data = coarse()
    dummies = pd.get_dummies(data.astype(str)).assign(g=data["g"])
    banded = data.assign(g=data["age"] > 45, squared=data["age"] ** 2)
    for table in (data, data[["age", "g"]], dummies, banded, banded.drop(columns="job")):
        assert read(table, used=list(table)) is None


def test_a_coarse_table_that_was_stacked_is_paired_off():
    table = pd.concat([coarse()] * 2, ignore_index=True)
    found = read(table, used=list(table))
    assert (np.bincount(found.codes) == 2).all()
    assert (table.groupby(found.codes).nunique() == 1).all(axis=None)


def test_named_clusters_may_mix_groups():
    data = people().assign(state=np.arange(300) % 3, branch=np.arange(300) % 10)
    assert read(data, "branch").codes.max() == 9
    assert read(data.set_index("branch"), "branch").codes.max() == 9
    assert read(data.set_index("state"), ["state", "branch"]).codes.max() == 29
    for values in (data["branch"], data["branch"].to_numpy(), data["branch"].tolist()):
        assert same_partition(read(data, values).codes, data["branch"])
    assert "detected" not in read(data, "branch").note


@pytest.mark.parametrize(
    ("cluster", "message"),
    [
        ("persn", "Did you mean 'person'"),
        ("g", "names the sensitive column"),
        (True, "does not say which rows"),
        ([], "names no column"),
        (np.zeros(1200), "same in every row"),
        (np.arange(7), "differ in length"),
        (pd.Series(0, range(1, 1201)), "different indexes"),
    ],
)
def test_a_bad_cluster_is_refused(cluster, message):
    with pytest.raises((cf.InputError, cf.InputTypeError), match=message):
        read(panel(), cluster)


def test_a_large_table_is_judged_on_a_sample_of_whole_levels():
    data = panel(20_000, 3)
    assert same_partition(read(data).codes, data["person"])


@pytest.mark.slow
def test_a_dask_panel_stored_by_year_is_detected_and_sampled_whole():
    dd = pytest.importorskip("dask.dataframe")
    data = panel(2000)
    data = data.iloc[np.argsort(data.groupby("person").cumcount(), kind="stable")]
    table = dd.from_pandas(data.reset_index(drop=True), 4)
    found = read(table)
    assert found.source.names == ("person",)
    sample = pd.concat(part[found.drawn(part, 0.25)] for part in map(_computed, table.partitions))
    assert (np.bincount(found.on(sample).codes) == 4).all()
    assert 0.2 < len(sample) / len(data) < 0.3
    assert np.array_equal(found.of(data), found.of(data.astype({"person": float})))
    assert read(table.set_index("person")).source.kind == "index"
    assert read(table.drop(columns="person")) is None
    assert read(dd.concat([table, table]).drop(columns="person")).source.kind == "copies"


def _computed(part):
    return part.compute()
