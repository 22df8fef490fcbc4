"""Individual effects against populations whose counterfactuals are known."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import causalfair as cf
from tests.populations import AWKWARD, POPULATIONS


def mean_errors(make_engine, seeds):
    return {n: np.mean([p.error(make_engine, s) for s in seeds]) for n, p in POPULATIONS.items()}


@pytest.mark.slow
def test_structural_model_on_populations_of_many_shapes():
    errors = mean_errors(cf.StructuralModel, range(3))
    assert max(errors.values()) <= 0.10, errors
    assert np.mean(list(errors.values())) <= 0.06, errors


@pytest.mark.slow
@pytest.mark.parametrize("name", AWKWARD)
def test_structural_model_on_awkward_populations(name):
    assert AWKWARD[name].error(cf.StructuralModel, 0) <= 0.10


@pytest.mark.slow
def test_sequential_transport_on_populations_of_many_shapes():
    errors = mean_errors(cf.SequentialTransport, range(3))
    assert max(errors.values()) <= 0.25, errors
    assert np.mean(list(errors.values())) <= 0.15, errors


@pytest.mark.slow
@pytest.mark.parametrize(
    ("engine", "worst", "average"),
    [("StructuralModel", 0.10, 0.06), ("SequentialTransport", 0.20, 0.10)],
)
def test_reference_worlds(worlds, engine, worst, average, monkeypatch):
    effects_alone = partial(cf.counterfactual_fairness, evidence=False)
    monkeypatch.setattr(cf, "counterfactual_fairness", effects_alone)
    errors = [
        np.mean([worlds["error_of_causalfair"](world, seed, engine) for seed in range(3)])
        for world in worlds["WORLDS"].values()
    ]
    assert max(errors) <= worst, errors
    assert np.mean(errors) <= average, errors


@pytest.mark.slow
def test_lending_effects_match_the_simulated_truth(make_engine):
    lending = cf.datasets.make_lending(6000)

    def score(d):
        return np.log(d.income) + 0.1 * d.education.cat.codes - 0.1 * d.late_payments

    truth = score(lending.counterfactuals["A"]) - score(lending.counterfactuals["B"])
    scores = cf.counterfactual_fairness(
        score, lending.data, make_engine(lending.graph), evidence=False
    ).scores
    assert (scores["A"] - scores["B"]).mean() == pytest.approx(truth.mean(), rel=0.1)


MEDIATORS = {
    "continuous": lambda v, rng: v + 0.3 * v**2 + rng.normal(size=len(v)),
    "whole score": lambda v, rng: np.round(50 + 10 * v + 4 * rng.normal(size=len(v))),
    "count": lambda v, rng: rng.poisson(np.exp(0.5 + 0.6 * v)),
    "binary": lambda v, rng: rng.random(len(v)) < expit(1.5 * v),
    "unordered": lambda v, rng: pd.Categorical(
        (np.outer(v, [-1, 0, 1]) + rng.gumbel(size=(len(v), 3))).argmax(axis=1)
    ),
    "zero-inflated": lambda v, rng: (rng.random(len(v)) < expit(v)) * rng.lognormal(v / 2, 0.5),
}


@pytest.mark.slow
@pytest.mark.parametrize("mediator", MEDIATORS)
@pytest.mark.parametrize("confounding", ["four numbers", "thirty regions"])
def test_a_gap_that_confounders_explain_is_no_effect(make_engine, mediator, confounding):
    rng, n = np.random.default_rng(0), 5000
    if confounding == "four numbers":
        fixed = pd.DataFrame(rng.normal(size=(n, 4)), columns=list("abcd"))
        common = fixed.sum(axis=1).to_numpy() / 2
    else:
        region = rng.integers(30, size=n)
        fixed, common = pd.DataFrame({"region": region.astype(str)}), rng.normal(size=30)[region]
    data = fixed.assign(s=rng.random(n) < expit(1.2 * common), m=MEDIATORS[mediator](common, rng))
    graph = cf.CausalGraph.from_roles(sensitive="s", mediators="m", confounders=list(fixed))
    after = make_engine(graph).fit(data).sample(data[~data.s], True, n_draws=16)
    before, target, moved = (
        d["m"].astype(float).mean() for d in (data[~data.s], data[data.s], after)
    )
    assert abs(moved - before) < 0.15 * (target - before)
