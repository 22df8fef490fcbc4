"""In linear populations, do the drivers' intervals hold the true shares?

Run with ``python -m tests.benchmarks.drivers [SAMPLES]``.
"""

import sys
import warnings

import numpy as np
import pandas as pd

import causalfair as cf
from causalfair.followups.drivers import Pair

GRAPH = cf.CausalGraph("z -> {s a}; s -> {a b c d}; a -> b", sensitive="s")
DESIGNS = ("plain", "small", "tied", "survey", "households", "recorded")


def population(design, seed, n=1000):
    """Give a table, a model, the audit's options and the true shares. The group leaves c alone."""
    rng, n = np.random.default_rng(seed), 300 if design == "small" else n
    z, pull, *noise = rng.normal(size=(6, n))
    options = {"cluster": False}
    if design == "households":
        home = np.arange(n) // 4
        z, pull, options = z[home], pull[home], {"cluster": home}
        noise = [(each[home] + rng.normal(size=n)) / 2**0.5 for each in noise]
    if design == "survey":
        options["sample_weight"] = rng.lognormal(0, 0.6, n)
    s = (0.5 * z + pull > 0) * 1
    a = 0.7 * z + s + noise[0]
    b = 0.5 * a + 0.5 * s + noise[1]
    data = pd.DataFrame({"z": z, "s": s, "a": a, "b": b, "c": noise[2], "d": noise[3] - 0.5 * s})
    slopes = pd.Series(
        {"s": 0.4, "z": 1, "a": 1 if design == "tied" else 2, "b": 1, "c": 3, "d": 1}
    )
    parts = slopes * pd.Series({"s": 1, "z": 0, "a": 1, "b": 1, "c": 0, "d": -0.5})

    def model(rows):
        return rows[slopes.index] @ slopes

    if design == "recorded":
        graph = cf.CausalGraph(f"{GRAPH}; {{s z a b c d}} -> pay", sensitive="s", outcome="pay")
        data["pay"] = model(data) + rng.normal(size=n)
        return data, "pay", options | {"graph": graph}, parts / parts.sum()
    return data, model, options | {"graph": GRAPH}, parts / parts.sum()


def run(design, seed):
    """Give each fitted input's error, whether its interval holds, and whether a leader is named."""
    data, model, options, truth = population(design, seed)
    result = cf.counterfactual_fairness(model, data, options.pop("graph"), **options)
    shares = Pair.of(result, 0).shares()
    table = shares.table.assign(truth=truth).drop("z")
    return table.assign(
        error=(table["share"] - table["truth"]).abs(),
        covered=table["truth"].between(table["share_low"], table["share_high"]),
        leader_named=len(shares.leaders) == 1,
    )[["error", "covered", "leader_named"]]


if __name__ == "__main__":
    warnings.simplefilter("ignore", cf.AuditWarning)
    for design in DESIGNS:
        seeds = range(int(sys.argv[1]) if sys.argv[1:] else 60)
        found = pd.concat([run(design, seed) for seed in seeds])
        each = found["covered"].groupby(level=0).mean()
        print(design, found.mean().round(3).to_dict(), each.round(2).to_dict(), flush=True)
