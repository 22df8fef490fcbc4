"""A lender's table as it really comes: gaps, a code, derived columns, dummies, ties and an id."""

import numpy as np
import pandas as pd
from scipy.special import expit

import causalfair as cf

JOBS = ["job_clerk", "job_driver", "job_nurse"]


def derive(rows):
    return {
        "ratio": rows["debt"] / rows["income"],
        "spare": rows["income"] - rows["debt"],
        "log_income": np.log(rows["income"]),
        "band": np.array(list("ABC"))[np.digitize(rows["income"], [40, 60])],
        "debt_again": rows["debt"],
    }


def applicants(n=1500, seed=0, strength=1.0):
    rng = np.random.default_rng(seed)
    age, b = rng.normal(size=n), rng.random(n) < 0.45
    shift = strength * b
    owns = rng.random(n) < expit(0.4 + 0.5 * age - shift)
    job = np.argmax(rng.gumbel(size=(n, 3)) + np.outer(shift, [1, 0, -1]), axis=1)
    table = pd.DataFrame(
        {
            "id": [f"case {i}" for i in range(n)],
            "age": age,
            "group": np.where(b, "b", "a"),
            "income": np.exp(rng.normal(3.9 + 0.2 * age - 0.25 * shift, 0.4)),
            "debt": rng.gamma(3, 6 + shift),
            "history": np.where(
                rng.random(n) < expit(1.5 - shift), rng.normal(680 - 35 * shift, 50), np.nan
            ),
            "tenure": np.where(rng.random(n) < 0.1 + 0.1 * shift, -999, rng.gamma(2, 3, n)),
            "housing": np.where(owns, "owns", "rents"),
            "mortgage": owns * (rng.random(n) < 0.7) * rng.gamma(5, 30, n),
            **{name: (job == i) * 1 for i, name in enumerate(JOBS)},
        }
    )
    return table.assign(**derive(table))


def score(rows):
    """Reads every column but the id and the group."""
    known = ((rows["history"] - 660) / 50).fillna(-1) + 0.05 * rows["tenure"].clip(lower=-5)
    means = (
        0.5 * (rows["band"] == "C") + rows["log_income"] - 3.9 - rows["ratio"] + rows["spare"] / 200
    )
    rest = (
        rows[JOBS] @ [0.1, 0.2, 0.4] + rows["mortgage"] / 500 - 0.2 * (rows["housing"] == "rents")
    )
    owed = (rows["debt"] + rows["debt_again"] - rows["income"]) / 400
    return expit(known + means + rest + 0.1 * rows["age"] - owed)


def as_block(table, **roles):
    roles = {"sensitive": "group", "confounders": ["age"]} | roles
    taken = {"id", roles["sensitive"], *roles["confounders"], roles.get("outcome")}
    return cf.CausalGraph.from_roles(mediators=[set(table) - taken], **roles)
