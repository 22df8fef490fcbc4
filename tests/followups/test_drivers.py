"""Which inputs carry a group's effect."""

import pickle
from functools import partial

import numpy as np
import pandas as pd
import pytest

import causalfair as cf
from causalfair.counterfactuals.attribution import Game
from causalfair.counterfactuals.variants import variants_of
from tests.benchmarks.drivers import population, run
from tests.support import LINEAR, linear_table, quick_engines


@pytest.mark.slow
def test_shares_match_the_closed_form():
    data, model, options, truth = population("plain", 0, 6000)
    found = cf.audit(model, data, **options).drivers()
    table = found.summary()
    assert (found.group, found.comparison_group, found.leader) == (0, 1, "a")
    assert list(table.index[:3]) == ["a", "b", "s"]
    assert table["share"].to_dict() == pytest.approx(truth.to_dict(), abs=0.06)
    assert table["share"].sum() == pytest.approx(1)
    assert table.loc["s", "effect"] == pytest.approx(0.4)
    # Holding a also holds the half of it that reaches b.
    left = {"a": 0.4, "b": 1.9, "s": 2.5, "c": 2.9, "z": 2.9, "d": 3.4}
    assert table["remaining_effect"].to_dict() == pytest.approx(left, abs=0.25)
    assert pickle.loads(pickle.dumps(found)).finding == found.finding


@pytest.mark.parametrize("model", [lambda d: d.a * d.b, "y"], ids=["model", "recorded"])
def test_variants_in_one_game_have_the_shares_of_their_own_games(model):
    table = linear_table().head(600)
    table = table.assign(y=(table.a + np.random.default_rng(0).normal(size=600) > 1) * 1)
    question = cf.audit(model, table, LINEAR, tolerance=0.1).counterfactual._asked()
    rows = np.flatnonzero(question.groups.of_row == 0)[:50]
    own = question.simulation(rows, 1)
    others = [own.by(partial(v.steps, nodes=own.nodes)) for v in variants_of(question)[:3]]
    games = [Game(question, rows, each, 16) for each in (own, *others)]
    apart = np.array([game.by_row(game.shares(8)).mean(axis=0) for game in games])
    together = Game(question, rows, own, 16, others)
    assert together.by_run(together.shares(8)) == pytest.approx(apart)
    assert np.ptp(apart, axis=0).any()


@pytest.mark.slow
def test_intervals_hold_and_equal_inputs_get_no_leader():
    found = pd.concat([run("tied", seed) for seed in range(10)])
    assert found["covered"].mean() > 0.88
    assert found["leader_named"].mean() < 0.25


@pytest.mark.slow
def test_still_harmed_is_what_an_audit_with_that_path_accepted_finds():
    rows = linear_table()

    def report(**options):
        return cf.audit(lambda d: d.a + d.b + (d.s == "v") > 1.5, rows, LINEAR, **options)

    whole = report().drivers()
    for name, path in {"a": "a", "b": "b", "s": ("s", "y")}.items():
        accepted = report(resolving=[path])
        harmed = accepted.expected.loc["u", "harmed"]
        assert whole.summary().loc[name, "still_harmed"] == pytest.approx(harmed, rel=0.03)
    found = accepted.drivers()
    assert found.harmed_on_all_paths == pytest.approx(whole.harmed, rel=0.03)
    assert found.summary().loc["s", "share"] == 0
    sentence = (
        "Accepted as fair: the model's use of s. Of the "
        f"{(rows.s == 'u').sum():,} people in group u, an estimated {harmed:.0f} are harmed with "
        f"those paths left out, and {found.harmed_on_all_paths:.0f} with them counted."
    )
    assert sentence in found.finding
    assert sentence in " ".join(repr(accepted).split())


@quick_engines("structural")
def test_dummies_are_one_row_and_so_is_the_label(make_engine):
    rows = linear_table(600)
    job = pd.cut(rows.b, [-9, 0, 1.5, 9], labels=["clerk", "nurse", "pilot"])
    data = pd.get_dummies(rows[["s", "a"]].assign(job=job), columns=["job"], dtype=int)
    graph = cf.CausalGraph("s -> {a job_clerk job_nurse job_pilot}", sensitive="s")

    def model(d):
        return d.a + d.job_nurse + 2 * d.job_pilot - d.job_clerk

    table = cf.audit(model, data, make_engine(graph), evidence=False).drivers("v").summary()
    assert set(table.index) == {"s", "a", "job"}
    assert table.loc["s", "share"] == 0
    assert table["share"].sum() == pytest.approx(1)


def test_parts_that_cancel_have_no_shares():
    rows = linear_table(600)
    found = cf.audit(lambda d: d.a - (d.s == "v"), rows, LINEAR).drivers("u")
    assert found.leader is None
    assert np.isinf(found.summary()["share_high"]).all()
    assert "could be zero" in found.finding
    assert "higher through a" in found.finding
    assert "lower through s itself" in found.finding


def test_a_model_that_the_group_cannot_reach_has_no_driver():
    report = cf.audit(lambda d: d.z > 0, linear_table(300), LINEAR, to="v")
    assert "No input carries any" in report.drivers().finding
    with pytest.raises(cf.InputError, match="compares 'v' with no other"):
        report.drivers("v")
    with pytest.raises(cf.InputError, match="'w'"):
        report.drivers("w")
