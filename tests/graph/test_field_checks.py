"""The check and the falsification test on gaps, derived columns, dummies and blocks."""

import numpy as np
import pandas as pd
import pytest

import causalfair as cf
from causalfair.inputs.notes import of_kind


def chain(n=1500, seed=0, direct=0.0):
    """s -> m -> y, and with `direct` also s -> y."""
    rng = np.random.default_rng(seed)
    s = rng.integers(2, size=n)
    m = 5 + 1.5 * s + rng.normal(size=n)
    return pd.DataFrame({"s": s, "m": m, "y": m + direct * s + rng.normal(size=n)}), rng


CHAIN = cf.CausalGraph("s -> m -> y", sensitive="s", outcome="y")


@pytest.mark.parametrize("mark", [np.nan, -999])
@pytest.mark.parametrize("direct", [0.0, 0.5])
def test_a_gap_in_a_mediator_neither_fakes_nor_hides_an_edge(mark, direct):
    data, rng = chain(direct=direct)
    lacks = rng.random(len(data)) < 0.3
    check = CHAIN.check(data.assign(m=data["m"].mask(lacks, mark)))
    assert check.missing_edges == [("s", "y")] * bool(direct)
    assert f"{(~lacks).sum():,} of 1,500 rows" in of_kind(check.notes, "set_aside")[0]


def test_who_lacks_a_value_is_an_effect_but_who_lacks_the_outcome_is_not():
    data, rng = chain()
    lacks = rng.random(len(data)) < 0.1 + 0.3 * data["s"]
    assert CHAIN.check(data.assign(y=data["y"].mask(lacks))).verdict == "not rejected"
    for values in (rng.normal(size=1500), rng.integers(2, size=1500), rng.choice([*"abc"], 1500)):
        table = data.assign(x=pd.Series(values).mask(lacks))
        assert cf.CausalGraph("s; x", sensitive="s").check(table).missing_edges == [("s", "x")]


def test_too_few_complete_rows_are_no_pass():
    data, _ = chain(200)
    check = CHAIN.check(data.assign(m=data["m"].where(data.index < 30)))
    assert check.verdict == "untestable"
    assert "gaps leave too few rows" in of_kind(check.notes, "undefined")[0]


def with_derived(n, seed=0):
    data, rng = chain(n, seed)
    data["debt"] = np.exp(rng.normal(size=n))
    data["band"] = np.digitize(data["m"], [5, 6.5])
    return data.assign(ratio=data["debt"] / data["m"], top=data["m"] > 6.5, log=np.log(data["m"]))


DERIVED = "s -> m -> {band top log ratio}; debt -> ratio"


def test_derived_columns_reject_no_true_graph_and_hide_no_edge():
    data = with_derived(1500)
    check = cf.CausalGraph(f"{DERIVED}; m -> y", sensitive="s", outcome="y").check(data)
    assert check.verdict == "not rejected"
    assert "'band'" in of_kind(check.notes, "derived")[0]
    assert not of_kind(check.notes, "undefined")
    lacking = cf.CausalGraph(f"{DERIVED}; s -> y", sensitive="s", outcome="y")
    assert lacking.check(data).missing_edges == [("m", "y")]


def test_dummies_are_not_tested_against_each_other():
    data, rng = chain()
    jobs = pd.get_dummies(np.digitize(data["s"] + rng.normal(size=1500), [0, 1]), prefix="job")
    graph = cf.CausalGraph("s -> {m job_0 job_1 job_2}", sensitive="s")
    assert graph.check(data.join(jobs)).verdict == "not rejected"
    assert (
        cf.CausalGraph("s -> m; job_0; job_1; job_2", sensitive="s").check(data.join(jobs)).rejected
    )


@pytest.mark.parametrize("name", ["a", "z"])
def test_a_block_hides_no_edge_from_the_group_whatever_its_names(name):
    data, rng = chain()
    graph = cf.CausalGraph(f"s -> m; m, {name} [block=1]", sensitive="s")
    assert graph.check(data.rename(columns={"y": name})).missing_edges == [("s", name)]
    tied = data.assign(**{name: data["m"] - 1.5 * data["s"] + rng.normal(size=1500)})
    assert graph.check(tied).verdict == "not rejected"


def test_a_wide_block_needs_tests_only_for_what_lies_outside_it():
    rng, names = np.random.default_rng(0), [f"m{i}" for i in range(100)]
    s = rng.integers(2, size=600)
    data = pd.DataFrame(
        rng.normal(size=(600, 100)) + (s + rng.normal(size=600))[:, None], None, names
    )
    data = data.assign(s=s, y=data[names].sum(axis=1) / 10 + 3 * s + rng.normal(size=600))
    block = " ".join(names)
    text = f"{', '.join(names)} [block=1]; s -> {{{block}}}; {{{block}}} -> y"
    check = cf.CausalGraph(text, sensitive="s", outcome="y").check(data)
    assert (len(check.tests), check.missing_edges) == (1, [("s", "y")])


def test_falsification_takes_gaps_derived_columns_and_blocks():
    data = with_derived(200)
    data["m"] = data["m"].mask(np.arange(200) % 5 == 0)
    data["log"] = np.log(data["m"])
    data["twin"] = data["y"] + np.random.default_rng(1).normal(size=200)
    graph = cf.CausalGraph("s -> m -> {log y twin}; y, twin [block=1]", sensitive="s")
    result = graph.falsify(data, alpha=0.2, n_permutations=5)
    assert (result.n_tests, result.n_violations) == (4, 0)
    assert of_kind(result.notes, "blocks") == ["Tested as one node: 'twin', 'y'."]
