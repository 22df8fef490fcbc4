"""Do the situation test's intervals cover, and what do they still find?

Run with ``python -m tests.benchmarks.situation_intervals``.
"""

from itertools import product

import numpy as np
import pandas as pd
from scipy.special import expit

import causalfair as cf

GRAPH = cf.CausalGraph("s -> {a b}", sensitive="s")
RULES = {
    "smooth": lambda a, b, penalty: expit(a + b - 2 * penalty),
    "step": lambda a, b, penalty: 1.0 * (a + b > 1.5 * penalty),
    "jagged": lambda a, b, penalty: 1.0 * (np.sin(2 * a) + np.abs(b) > 0.8 + 1.2 * penalty),
}


def run(rule, n, shift, penalty, engine, seed):
    """Group 1 has both features lower by `shift` standard deviations, and bears the penalty.

    A person's truth is the chance of a favourable decision in the other group, at their
    counterfactual with an engine and at their own features without, less that in their own.
    """
    rng, s, chance = np.random.default_rng(seed), np.arange(n) % 2, RULES[rule]
    a, b = rng.normal(-shift * s, size=(2, n))
    own, move = chance(a, b, penalty * s), engine * shift * (2 * s - 1)
    truth = chance(a + move, b + move, penalty * (1 - s)) - own
    data = pd.DataFrame({"s": s, "a": a, "b": b, "decision": rng.random(n) < own})
    fitted = cf.StructuralModel(GRAPH, mechanisms={"a": "linear", "b": "linear"})
    found = cf.situation_test(
        "decision", data, fitted if engine else None, sensitive="s", features=["a", "b"]
    ).individuals
    low, high = found["difference_low"], found["difference_high"]
    given = low.notna()
    return pd.DataFrame(
        {
            "withheld": ~given,
            "coverage": ((low <= truth) & (truth <= high)).where(given),
            "false flags": found["flagged"].fillna(False).where(truth == 0),
            "power": ((low > 0) & (truth > 0) | (high < 0) & (truth < 0)).where(abs(truth) > 0.3),
        }
    ).astype(float)


def measure(rule, n, shift, engine=False, runs=10, seed=0):
    """Shares of people. Coverage is the lower of those with and without a penalty."""
    fair, unfair = (
        pd.concat(run(rule, n, shift, penalty, engine, seed + i) for i in range(runs)).mean()
        for penalty in (0, 1)
    )
    return {
        "withheld": fair["withheld"],
        "coverage": min(fair["coverage"], unfair["coverage"]),
        "false flags": fair["false flags"],
        "power": unfair["power"],
    }


def table(runs=((200, 10), (2000, 2)), seed=100):
    rows = {
        (engine, n, shift, rule): measure(rule, n, shift, engine, count, seed)
        for engine, (n, count), shift, rule in product((False, True), runs, (0, 1, 2), RULES)
    }
    return pd.DataFrame(rows).T.rename_axis(["engine", "rows", "shift", "rule"])


if __name__ == "__main__":
    print((100 * table()).round(1).to_string())
