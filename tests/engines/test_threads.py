import threading
import warnings

import numpy as np
import pandas as pd
import pytest
from threadpoolctl import threadpool_limits

import causalfair as cf
from causalfair.counterfactuals import effects
from causalfair.engines import nodewise, simulation
from causalfair.extend.laws import LAWS, LawTrial, same
from tests.support import LINEAR

ENGINES = {
    "structural": cf.StructuralModel,
    "sequential": cf.SequentialTransport,
    "batched": lambda graph: cf.OptimalTransport(graph, max_pairs=10_000),
}


@pytest.fixture(autouse=True)
def _many_blocks(monkeypatch):
    monkeypatch.setattr(simulation, "_BLOCK_DRAWS", 2000)
    for module in (nodewise, effects):
        monkeypatch.setattr(module, "_THREADED_FROM", 0)


@pytest.mark.parametrize("name", ENGINES)
def test_draws_are_the_same_with_any_number_of_threads(table, name):
    found = []
    for threads in (1, 2):
        with threadpool_limits(threads), warnings.catch_warnings(action="ignore"):
            found.append(ENGINES[name](LINEAR).fit(table).sample(table, "v", n_draws=4))
    pd.testing.assert_frame_equal(*found, check_exact=True)


@pytest.mark.slow
def test_the_users_code_stays_in_the_users_thread(table):
    used = set()

    def watched(rows):
        used.add(threading.get_ident())
        return rows["a"]

    with threadpool_limits(2):
        cf.counterfactual_fairness(watched, table, LINEAR, evidence=False)
        engine = cf.StructuralModel(LINEAR, mechanisms={"b": cf.KnownEquation(watched)})
        engine.fit(table).counterfactual(table, "v")
    assert used == {threading.get_ident()}


@pytest.fixture(scope="module")
def many_jobs():
    rng = np.random.default_rng(0)
    s, z = rng.integers(2, size=2200), rng.normal(size=2200)
    pull = np.outer(s, rng.normal(size=60)) + np.outer(z, rng.normal(size=60)) / 2
    job = (pull + rng.gumbel(size=pull.shape)).argmax(axis=1)
    data = pd.DataFrame({"s": s, "z": z, "job": [f"job {j}" for j in job], "y": job + z > 30})
    graph = cf.CausalGraph("{s z} -> job; job -> y", sensitive="s", outcome="y")
    train = data.head(2000)
    return LawTrial(
        cf.StructuralModel(graph).fit(train), train, train.head(150), data.tail(200), {"s": 1}
    )


@pytest.mark.parametrize("law", LAWS)
def test_laws_for_a_column_of_many_levels_in_threads(many_jobs, law):
    with threadpool_limits(2):
        LAWS[law](many_jobs)
        if law == "coding":
            same(many_jobs.recoded_draws, many_jobs.draws)
