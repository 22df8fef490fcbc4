"""Do the per-person intervals hold the true effects? tests/benchmarks/causes.py runs more seeds."""

import numpy as np
import pandas as pd
import pytest

import causalfair as cf


def intervals(world, n_rows, seeds, n_boot=20):
    """The share of people whose interval holds their true effect, and its mean width."""
    graph, runs = cf.CausalGraph(world.edges, sensitive="s", outcome=world.outcome), []
    for seed in seeds:
        data = world.sample(n_rows, seed)
        engine, people = cf.StructuralModel(graph).fit(data), data.head(300)
        rows = cf.counterfactual_fairness(
            world.score, people, engine, n_boot=n_boot, n_draws=32, evidence=False
        ).individuals
        low, high, truth = rows["effect_low"], rows["effect_high"], world.true_effect(people)
        runs.append(
            {"cover": np.mean((low <= truth) & (truth <= high)), "width": (high - low).mean()}
        )
    return pd.DataFrame(runs).mean()


@pytest.mark.slow
def test_intervals_cover_and_narrow(worlds):
    few, many = (intervals(worlds["WORLDS"]["linear"], n, range(16), 8) for n in (250, 1000))
    assert min(few["cover"], many["cover"]) >= 0.90  # people share a fit, so it takes many seeds
    assert 0.35 < many["width"] / few["width"] < 0.65
