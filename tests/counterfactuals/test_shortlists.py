"""Shortlists, and the median as a cut."""

import pickle

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import causalfair as cf
from causalfair.counterfactuals.shortlist import Shortlist
from causalfair.inputs import partitions
from causalfair.inputs.notes import of_kind
from tests.hiring import GRAPH, ROLES, population, score, would_be_listed

DATA, FAIR = population(600, effect=0.9, pool_size=5)
ENGINE = cf.StructuralModel(GRAPH).fit(DATA)
UNKNOWN = DATA.assign(group=DATA["group"].mask(score(DATA) > 0.85))
SMALL = st.integers(-2, 2)


def audited(model=score, data=DATA, **options):
    return cf.counterfactual_fairness(model, data, ENGINE, **options)


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.sampled_from("abc"), SMALL, SMALL), min_size=1), st.integers(1, 4))
def test_ranks_and_places_are_those_of_counting(people, top_k):
    table = pd.DataFrame(people, columns=["vacancy", "real", "moved"])
    real, moved = table["real"].to_numpy(float), table["moved"].to_numpy(float)
    shortlist = Shortlist.of(top_k, table[["vacancy"]], real, np.ones(len(real), dtype=bool))
    pools, listed = shortlist.pools_of(table), would_be_listed(table, real, moved, top_k)
    assert list(moved >= shortlist.bars(pools, real)) == list(listed)
    assert list(shortlist.ranks(pools, moved, real) <= top_k) == list(listed)
    ranks = table.groupby("vacancy")["real"].rank(method="min", ascending=False)
    assert list(shortlist.ranks(pools, real, real)) == list(ranks)
    shares = table.assign(share=shortlist.shares(pools, moved)[0])
    assert shares["share"].sum() == pytest.approx(shortlist.length)
    assert (shares.groupby(["vacancy", "moved"])["share"].nunique() == 1).all()


def test_a_list_that_equals_a_cut_is_the_plain_audit():
    plain, listed = audited(threshold=0.6), audited(top_k=int((score(DATA) > 0.6).sum()))
    assert listed.evidence.p_value == pytest.approx(plain.evidence.p_value, rel=0.01)
    for name in ("harmed", "favored", "harmed_low", "harmed_high"):
        np.testing.assert_allclose(listed.expected[name], plain.expected[name], atol=2)
    assert len(set(listed.flagged.index) ^ set(plain.flagged.index)) <= 3


def test_each_person_competes_with_the_others_in_their_pool_as_they_are():
    def by_label(rows):
        return rows["age"] - (rows["group"] == "B")

    data = pd.concat([DATA, DATA.assign(vacancy=DATA.index // 5 + 500)], ignore_index=True)
    result = audited(by_label, data, top_k=2, within="vacancy", to="A", cluster=False)
    real, moved = (
        would_be_listed(data, by_label(data), s, 2) for s in (by_label(data), data["age"])
    )
    people = result.individuals
    assert list(people["harmed"]) == list(moved & ~real)
    assert list(people["rank"] <= 2) == list(real)
    assert list(people["counterfactual_rank"] <= 2) == list(moved)
    fair = data.groupby("vacancy")["age"].rank(ascending=False)
    places = result.places
    assert places.loc["B", "counterfactual_places"] == (fair <= 2)[data["group"] == "B"].sum()
    exposure = (1 / np.log2(1 + fair)).groupby(data["group"]).mean()
    np.testing.assert_allclose(places["counterfactual_exposure"], exposure)
    assert "and the list takes 2" in result.explain(result.flagged.index[0]).finding
    assert pickle.loads(pickle.dumps(result)).explain(0).ranks == result.explain(0).ranks


def test_places_add_up_and_their_interval_holds_the_truth():
    places = audited(top_k=0.25).places
    assert list(places[["places", "counterfactual_places"]].sum()) == pytest.approx([150, 150])
    truth = (score(FAIR).rank(ascending=False) <= 150)[DATA["group"] == "B"].sum()
    row = places.loc["B"]
    assert (
        row["places"] < row["counterfactual_places_low"] < truth < row["counterfactual_places_high"]
    )


def test_ties_are_all_listed_whatever_the_order_of_the_rows():
    def coarse(rows):
        return -rows["skill"].round()

    one, other = (
        cf.audit(coarse, each, ENGINE, top_k=50, favorable="low") for each in (DATA, DATA[::-1])
    )
    pd.testing.assert_frame_equal(one.individuals, other.individuals[::-1])
    pd.testing.assert_frame_equal(one.places, other.places)
    assert one.impact["favorable"].sum() == (coarse(DATA) <= np.sort(coarse(DATA))[49]).sum() > 55
    assert one.places["places"].sum() == pytest.approx(50)
    assert "for 50 places" in of_kind(one.cautions, "threshold")[0]


def test_people_of_unknown_group_count_toward_a_list_and_a_median():
    result = audited(data=UNKNOWN, top_k=100, unknown="exclude", evidence=False)
    assert result.individuals["rank"].min() == result.n_unknown + 1
    assert result.places.loc["(unknown)", "places"] == result.n_unknown
    assert result.places["counterfactual_places"].sum() == pytest.approx(100)
    weights = np.arange(len(DATA)) % 3 + DATA["age"].clip(0)
    options = {"threshold": "median", "unknown": "exclude", "sample_weight": weights}
    by_groups = cf.group_fairness(None, score(DATA), sensitive_features=UNKNOWN["group"], **options)
    assert audited(data=UNKNOWN, **options, evidence=False).threshold == by_groups.threshold


def test_pools_that_the_groups_choose_differently_are_no_evidence():
    data = population(900, effect=0, pool_size=6, sorting=1.2)[0]
    assert cf.counterfactual_fairness(score, data, **ROLES, top_k=300).evidence.found
    result = cf.counterfactual_fairness(score, data, **ROLES, top_k=2, within="vacancy")
    assert "vacancy" in result.engine.graph.nodes
    assert not result.evidence.found
    with pytest.warns(cf.AuditWarning, match="which the graph lacks"):
        result = cf.counterfactual_fairness(score, data, GRAPH, top_k=2, within="vacancy")
    assert not result.evidence.found


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"top_k": 0}, "whole number of places"),
        ({"top_k": 1.0}, "whole number of places"),
        ({"top_k": 5, "threshold": 0.5}, "decides by rank"),
        ({"within": "vacancy"}, "Pass `top_k` too"),
        ({"top_k": 5, "within": "vacncy"}, "vacancy"),
        ({"top_k": 5, "within": "group"}, "stay in their own pool"),
        (
            {"top_k": 5, "within": "vacancy", "data": DATA.replace({"vacancy": {3: None}})},
            "missing",
        ),
    ],
)
def test_a_list_that_cannot_be_meant_is_refused(options, message):
    with pytest.raises(cf.InputError, match=message):
        audited(**options)


@pytest.mark.slow
def test_on_dask_the_cut_is_that_of_all_rows(monkeypatch):
    monkeypatch.setattr(partitions, "SAMPLE_ROWS", 300)
    table = dd.from_pandas(DATA, npartitions=3)
    assert audited(data=table, threshold="median").threshold == score(DATA).median()
    lazy, plain = (
        cf.audit(score, each, ENGINE, top_k=2, within="vacancy") for each in (table, DATA)
    )
    names = ["rank", "counterfactual_rank", "flip_probability"]
    pd.testing.assert_frame_equal(lazy.individuals.compute()[names], plain.individuals[names])
    pd.testing.assert_frame_equal(lazy.places, plain.places)
    pd.testing.assert_frame_equal(lazy.impact, plain.impact)
    small = dd.from_pandas(DATA.assign(vacancy=DATA.index // 3), npartitions=2)
    assert cf.audit(score, small, **ROLES, top_k=1, within="vacancy").places["places"].sum() == 200
