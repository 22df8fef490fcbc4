import numpy as np
import pandas as pd
import pytest

import causalfair as cf
from tests.support import linear_table


@pytest.fixture(scope="module")
def people():
    """Has a name with a space, categories out of alphabetical order, and integer categories."""
    table = linear_table(300).rename(columns={"a": "net pay"})
    noise = np.random.default_rng(1).normal(size=(2, len(table)))
    job = np.array(["clerk", "nurse", "baker"])[np.digitize(table.b + noise[0], [0, 1.5])]
    return table.assign(
        job=pd.Categorical(job, ["nurse", "clerk", "baker"]),
        zone=pd.Categorical(np.where(table.y + noise[1] > 0.5, 30, 10), [30, 10]),
        years=1 + table.z.abs(),
    ).drop(columns="b")


@pytest.fixture(scope="module")
def fitted(people):
    graph = cf.CausalGraph.from_roles(
        sensitive="s", confounders=["z"], mediators=["net pay", "job", "zone"], outcome="y"
    )
    return cf.StructuralModel(graph).fit(people)
