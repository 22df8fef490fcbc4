"""Do weighted audits keep their level where the sampling depends on the mediators?

Run with ``python -m tests.benchmarks.weighted_surveys [runs]``.
"""

import sys

import numpy as np
import pandas as pd
from scipy import special

import causalfair as cf

GRAPH = cf.CausalGraph("{z s} -> {a job}", sensitive="s")
THRESHOLD = 0.8


def model(rows):
    return rows["a"] + 0.5 * (rows["job"] == "b")


def survey(shift, seed, n=4000):
    """In group 1, a high `a` and job "b" make a person likelier to be asked."""
    rng = np.random.default_rng(seed)
    z, s = rng.normal(size=n), rng.integers(2, size=n)
    a = 0.5 * z + shift * s + rng.normal(size=n)
    job = np.array(list("abc"))[(np.outer(z, [0, 0.5, -0.5]) + rng.gumbel(size=(n, 3))).argmax(1)]
    chance = (0.08 + 0.7 * special.expit(s * (a + (job == "b")) - 1)) * rng.uniform(0.3, 1, n)
    table = pd.DataFrame({"z": z, "s": s, "a": a, "job": job, "w": 1 / chance})
    return table[rng.random(n) < chance]


def trial(shift, seed, sample_weight):
    table = survey(shift, seed)
    result = cf.counterfactual_fairness(
        model, table, GRAPH, threshold=THRESHOLD, sample_weight=sample_weight, n_draws=64
    )
    own, row = table[table["s"] == 0], result.expected.loc[0]
    scores = model(own)
    harmed = np.average((scores <= THRESHOLD) & (scores + shift > THRESHOLD), weights=own["w"])
    return {
        "rows": len(table),
        "effective": table["w"].sum() ** 2 / (table["w"] ** 2).sum(),
        "found": result.evidence.found,
        "mean_effect": row["mean_effect"],
        "effect_covered": row["mean_effect_low"] <= shift <= row["mean_effect_high"],
        "harm_covered": row["harmed_low"] <= harmed * row["n"] <= row["harmed_high"],
    }


if __name__ == "__main__":
    runs = int(sys.argv[1]) if len(sys.argv) > 1 else 100
    for shift, weights, count in ((0, "w", runs), (0.5, "w", runs), (0, None, runs // 10)):
        found = pd.DataFrame([trial(shift, seed, weights) for seed in range(count)])
        print(f"shift {shift}, weights {weights}, {count} runs:", found.mean().round(3).to_dict())
