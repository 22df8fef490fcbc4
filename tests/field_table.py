"""A table as lenders have it, whose truth is known."""

import numpy as np
import pandas as pd

import causalfair as cf

FIELD = cf.CausalGraph.from_roles(
    sensitive="s",
    confounders="age",
    mediators=[{"income", "debt", "ratio", "tenure", "job"}],
    outcome="y",
)


def field_table(n=1000, seed=0, shift=1.0):
    """Group "v" earns more, has `shift` more tenure, and lacks it more often (-999)."""
    rng = np.random.default_rng(seed)
    age, v = rng.normal(size=n), rng.random(n) < 0.5
    income = np.exp(3 + 0.2 * shift * v + 0.1 * age + 0.3 * rng.normal(size=n))
    debt, tenure = np.exp(2 + 0.4 * rng.normal(size=n)), 6 + shift * v + rng.normal(size=n)
    job = np.array(["a", "b", None])[rng.choice(3, n, p=[0.5, 0.35, 0.15])]
    table = pd.DataFrame({"age": age, "s": np.where(v, "v", "u"), "income": income, "debt": debt})
    table["debt"] = table["debt"].mask(rng.random(n) < 0.1)
    table["tenure"] = np.where(rng.random(n) < 0.1 + 0.2 * shift * v, -999, tenure)
    y = 0.5 * tenure + 0.7 * v + rng.normal(size=n)
    return table.assign(ratio=table["debt"] / income, job=job, y=y)


def field_model(rows):
    tenure = rows["tenure"].mask(rows["tenure"] == -999, 4.0)
    return 0.5 * tenure - rows["ratio"].fillna(0.4) + 0.2 * rows["job"].isna()
