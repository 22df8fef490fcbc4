"""The graph check and the draft, per-person intervals, and the published decompositions.

    python -m tests.benchmarks.causes [check] [draft] [intervals] [published]

It needs CAUSALFAIR_WORLDS, with `field_worlds.py` beside that file, and CAUSALFAIR_DATA.
"""

import importlib
import os
import runpy
import sys

import numpy as np
import pandas as pd

import causalfair as cf
from tests.counterfactuals.test_half_sampling import intervals
from tests.followups.test_decomposition import berkeley, census, census_direct_parts
from tests.graph.test_check import rates, yes_or_no
from tests.graph.test_draft import recovery


def main():
    worlds = runpy.run_path(os.environ["CAUSALFAIR_WORLDS"])["WORLDS"]
    parts = sys.argv[1:] or ["check", "draft", "intervals", "published"]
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
