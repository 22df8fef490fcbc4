"""The graph check and the draft, per-person intervals, and the published decompositions.

    python -m tests.benchmarks.causes [check] [draft] [uncertain] [intervals] [published]

It needs CAUSALFAIR_WORLDS, with `field_worlds.py` beside that file, and CAUSALFAIR_DATA.
"""

import gc
import importlib
import os
import runpy
import sys
import time

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression

import causalfair as cf
from tests.counterfactuals.test_half_sampling import intervals
from tests.counterfactuals.test_over_graphs import applicants, score
from tests.followups.test_decomposition import berkeley, census, census_direct_parts
from tests.graph.test_check import rates, yes_or_no
from tests.graph.test_draft import recovery


def cost_of_doubt():
    """Print the processor time of three uncertain columns, over that of an audit that is sure."""
    data, unsure = applicants(5000, direct=0.6), ["area", "school", "tenure"]
    inputs = data.drop(columns="s")
    repaid = score(data) > np.random.default_rng(0).random(len(data))

    def seconds(model, **roles):
        times = []
        for _ in range(3):
            gc.collect()  # or the last audit's equations would be reused
            start = time.process_time()
            cf.audit(model, data, sensitive="s", **roles)
            times.append(time.process_time() - start)
        return min(times)

    for model in (LogisticRegression(), HistGradientBoostingClassifier()):
        model.fit(inputs, repaid)
        sure = np.array([seconds(model), seconds(model, confounders=unsure)])
        ratios = seconds(model, uncertain=unsure) / sure
        print(type(model).__name__, "over as mediators, and as confounders:", ratios.round(1))


def main():
    worlds = runpy.run_path(os.environ["CAUSALFAIR_WORLDS"])["WORLDS"]
    parts = sys.argv[1:] or ["check", "draft", "uncertain", "intervals", "published"]
    if "check" in parts:
        for name, world in worlds.items():
            print(name, rates(world, range(20)).round(3).to_dict(), flush=True)
        for log_odds in (0, 0.45, 0.7):
            found = np.array([yes_or_no(seed, log_odds) for seed in range(200)]) < 0.05
            print(f"Log odds {log_odds}, ours and a logit's:", found.mean(axis=0), flush=True)
    if "draft" in parts:
        sys.path.append(os.path.dirname(os.environ["CAUSALFAIR_WORLDS"]))
        field = importlib.import_module("field_worlds")
        for name, some, seeds in (
            ("reference", worlds.values(), range(10)),
            ("gaps, derived columns", field.FIELD_WORLDS.values(), range(5)),
            ("15 mediators", [field.wide_world(15, seed) for seed in range(5)], [0]),
            ("40 mediators", [field.wide_world(40, 0)], [0]),
        ):
            counts = pd.DataFrame([recovery(world, seed) for world in some for seed in seeds])
            print(name, counts.sum().to_dict(), flush=True)
    if "uncertain" in parts:
        cost_of_doubt()
    if "intervals" in parts:
        for name in ("linear", "skewed"):
            for n_rows in (1000, 4000):
                found = intervals(worlds[name], n_rows, range(30))
                print(name, n_rows, found.round(4).to_dict(), flush=True)
    if "published" in parts:
        for found in (berkeley(cf.StructuralModel, n_boot=0), census(n_boot=0)):
            print(found.summary().iloc[:, 0].round(4).to_string(), flush=True)
        for known in (None, -7000):
            print(f"Direct part, ours and a forest's (truth {known}):", census_direct_parts(known))


if __name__ == "__main__":
    main()
