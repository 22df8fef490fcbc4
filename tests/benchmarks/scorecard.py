"""How often the intervals of `compare_models` cover the truth, for levels and for changes.

    python -m tests.benchmarks.scorecard [--runs 60] [DESIGN ...]

Each run has 1,000 rows. The jagged model is exactly fair, where every measure has a kink.
"""

import argparse

import numpy as np
import pandas as pd
from scipy.special import expit
from sklearn.metrics import roc_auc_score

import causalfair as cf

GRAPH = cf.CausalGraph("s -> a; a -> y; z -> y", sensitive="s", outcome="y")
DESIGNS = {"independent": 1, "clusters": 5}  # the rows of one person


def population(n, seed, rows_each=1):
    """Draw rows. Those of one person share the group, and 80% of the variance of each noise."""
    rng = np.random.default_rng(seed)
    person = np.arange(n) // rows_each

    def noise():
        shared = rng.normal(size=n)[person]
        return shared if rows_each == 1 else 0.8**0.5 * shared + 0.2**0.5 * rng.normal(size=n)

    s, z = rng.integers(0, 2, n)[person], noise()
    a = s + noise()
    y = (rng.random(n)[person] < expit(a + z - 0.5)) * 1
    return pd.DataFrame({"s": s, "a": a, "z": z, "y": y}).set_axis(np.arange(n) + 100)


def current(d):
    return expit(d["a"] + d["z"] - 0.5)


def milder(d):
    return expit(0.5 * d["a"] + d["z"] - 0.25)


def jagged(d):
    return expit(np.floor(d["a"] - d["s"]) + d["z"] + 0.5)


def true_figures(model, data):
    other = data.assign(s=1 - data["s"], a=data["a"] + 1 - 2 * data["s"])
    decided, there = model(data) > 0.5, model(other) > 0.5
    rates = decided.groupby(data["s"]).mean()
    by_label = decided.groupby([data["s"], data["y"]]).mean()
    figures = {
        "accuracy": (decided == data["y"]).mean(),
        "roc_auc": roc_auc_score(data["y"], model(data)),
        "impact_ratio": rates.min() / rates.max(),
        "equalized_odds": (by_label[0] - by_label[1]).abs().max(),
        "counterfactual_harm": (there & ~decided).mean(),
        "counterfactual_flips": (there != decided).mean(),
        "counterfactual_effect": (model(other) - model(data)).abs().mean().round(12),
    }
    return pd.Series(figures)


def coverage(design, runs):
    """Give the share of runs that cover, by measure, for each model's level and change."""
    models = {"current": current, "milder": milder, "jagged": jagged}
    everyone, rows_each = population(500_000, 999), DESIGNS[design]
    truth = pd.concat({name: true_figures(model, everyone) for name, model in models.items()})
    change, covered = truth.sub(truth["current"], level=1).drop("current"), []
    for seed in range(runs):
        data, cluster = population(1000, seed, rows_each), np.arange(1000) // rows_each
        found = cf.compare_models(
            models, data, GRAPH, threshold=0.5, cluster=rows_each > 1 and cluster
        )
        low, high = (
            [found.table.at[m, n + end] for m, n in truth.index] for end in ("_low", "_high")
        )
        _, least, most = found.differences.reindex(change.index).to_numpy().T
        covered.append(
            pd.concat({"level": truth.between(low, high), "change": change.between(least, most)})
        )
    return pd.DataFrame(covered).mean().unstack().T


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("designs", nargs="*", default=list(DESIGNS))
    parser.add_argument("--runs", type=int, default=60)
    arguments = parser.parse_args()
    for design in arguments.designs:
        found = coverage(design, arguments.runs)
        print(design, found.round(2), found.mean().groupby(level=0).mean(), sep="\n", flush=True)
