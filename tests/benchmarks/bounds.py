"""How often the bounds on harm hold the truth, and how near the floor comes to it.

    python -m tests.benchmarks.bounds [simulated | ihdp] [runs]

`ihdp` needs CAUSALFAIR_DATA to hold the folder `ihdp`.
"""

import os
import sys
import warnings
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit

import causalfair as cf

PAIRINGS = {"kept": 1, "independent": 0, "reversed": -1}


def population(seed, pairing, confounding, n=5000):
    """Returns the table, and group b's rows as they would be in group a."""
    rng = np.random.default_rng(seed)
    z, (own, fresh) = rng.normal(size=(n, 3)), rng.normal(size=(2, n))
    in_b = rng.random(n) < expit(confounding * (z[:, 0] + 0.5 * z[:, 1]))
    base = 0.6 * z[:, 0] - 0.4 * z[:, 1] ** 2 + 0.4
    data = pd.DataFrame(z, columns=["z0", "z1", "z2"])
    data = data.assign(s=np.where(in_b, "b", "a"), x=base + own - 0.45 * in_b)
    return data, (base + (pairing * own if pairing else fresh))[in_b]


def figures(result, group, truth):
    row = result.expected.loc[group]
    return {
        "truth": truth,
        "bounds hold": row["at_least"] <= truth <= row["at_most"],
        "interval holds": row["harmed_low"] <= truth <= row["harmed_high"],
        "floor / truth": row["at_least"] / max(truth, 1),
        "overruled": any(note.kind == "outside_bounds" for note in result.notes),
    }


def simulated(seeds):
    for seed, confounding in product(seeds, (0.5, 2.0)):
        data, _ = population(seed, 1, confounding)
        result = cf.counterfactual_fairness(
            lambda rows: rows["x"] > 0, data, sensitive="s", confounders=["z0", "z1", "z2"]
        )
        for name, pairing in PAIRINGS.items():  # the table is the same under each
            there = population(seed, pairing, confounding)[1]
            truth = ((data["x"][data["s"] == "b"] <= 0) & (there > 0)).sum()
            yield f"ranks {name}, confounding {confounding}", figures(result, "b", truth)


def ihdp(_seeds):
    """The decision is an outcome above the median of the group that people are sent to."""
    confounders = [f"z{i}" for i in range(25)]
    for number in range(1, 11):
        path = Path(os.environ["CAUSALFAIR_DATA"], "ihdp", f"ihdp_npci_{number}.csv.gz")
        table = pd.read_csv(path, names=["treated", "y", "other", "mean0", "mean1", *confounders])
        for favorable, group in (("high", 0), ("low", 1)):
            cut = table["y"][table["treated"] != group].median()
            result = cf.counterfactual_fairness(
                "y",
                table[["treated", "y", *confounders]],
                sensitive="treated",
                confounders=confounders,
                threshold=cut,
                favorable=favorable,
            )
            now, there = ((table[name] > cut) == (favorable == "high") for name in ("y", "other"))
            truth = (~now & there)[table["treated"] == group].sum()
            yield f"group {group}, {favorable} is favourable", figures(result, group, truth)


if __name__ == "__main__":
    warnings.simplefilter("ignore", cf.AuditWarning)
    parts = {"simulated": simulated, "ihdp": ihdp}
    for part in sys.argv[1:2] or parts:
        count = int(sys.argv[2]) if sys.argv[2:] else 100
        names, rows = zip(*parts[part](range(2000, 2000 + count)), strict=True)
        table = pd.DataFrame(rows, names).astype(float).groupby(level=0)
        print(part, table.mean().assign(runs=table.size()).round(3).to_string(), sep="\n")
