"""Populations in which age is the sensitive attribute, with known counterfactuals."""

import numpy as np
import pandas as pd
from scipy.special import expit

import causalfair as cf

GRAPH = cf.CausalGraph.from_roles(
    sensitive="age", continuous=True, confounders=["z"], mediators=["pay", "debt"], outcome="y"
)


def linear(age, z, u, v, strength=1.0):
    """A year adds 0.05 to pay, and 0.5 * 0.05 - 0.01 to debt."""
    pay = strength * 0.05 * (age - 45) + 0.6 * z + u
    return {"pay": pay, "debt": 0.5 * pay - strength * 0.01 * (age - 45) + v}


def curved(age, z, u, v, strength=1.0):
    """Pay peaks at 50 and spreads with age; debt falls off, sooner where z is high."""
    t = strength * (age - 45) / 15
    pay = 1.2 * np.exp(-((t - strength / 3) ** 2)) + 0.4 * z + 0.4 * np.exp(0.2 * t) * u
    return {"pay": pay, "debt": np.exp(0.3 * pay - 0.5 * np.tanh(t) - 0.1 * t * z + 0.3 * v)}


def population(equations, n=2000, seed=0, strength=1.0):
    """The table, and a function that gives it as it would have been at other ages."""
    rng = np.random.default_rng(seed)
    z, u, v = rng.normal(size=(3, n))
    age = np.round(20 + 50 * rng.beta(2 * np.exp(0.2 * z), 2)).astype(int)

    def at(ages):
        ages = np.broadcast_to(ages, n)
        return pd.DataFrame({"z": z, "age": ages, **equations(ages, z, u, v, strength)})

    table = at(age)
    return table.assign(y=(rng.random(n) < expit(table.pay - table.debt / 2)) * 1), at


def price(rows):
    """A year adds 0.02 directly, and 0.05 - 0.5 * 0.015 through the linear mediators."""
    return 0.02 * rows.age + rows.pay - 0.5 * rows.debt


def blind(rows):
    return expit(rows.pay - 0.5 * rows.debt)
