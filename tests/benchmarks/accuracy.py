"""The engines against known counterfactuals and published figures.

    python -m tests.benchmarks.accuracy

It needs CAUSALFAIR_WORLDS and CAUSALFAIR_DATA.
"""

import os
import runpy

import pandas as pd

import causalfair as cf
from tests.engines.test_accuracy import mean_errors
from tests.engines.transport.test_optimal import METHODS, gaussian_errors
from tests.mitigation.causal.test_causal import (
    CONTINUOUS_WORLDS,
    brier_scores,
    effect_left,
    kusner_errors,
)
from tests.support import ENGINES
from tests.test_published import adult_share_gaps, law_school_effects, verdicts_by_seed


def show(title, table):
    print(f"\n{title}\n{table.round(4).to_string()}", flush=True)


def stability(dataset):
    engine = cf.StructuralModel(dataset.graph)
    flagged, borderline = verdicts_by_seed(dataset, engine, dataset.data)
    varies = flagged.any(axis=0) & ~flagged.all(axis=0)
    return {
        "ever flagged": flagged.any(axis=0).sum(),
        "always flagged": flagged.all(axis=0).sum(),
        "varying and borderline": borderline[:, varies].mean(1).min() if varies.any() else None,
        "borderline": borderline.mean(axis=1).max(),
    }


def main():
    reference = runpy.run_path(os.environ["CAUSALFAIR_WORLDS"])
    worlds, error = reference["WORLDS"], reference["error_of_causalfair"]
    errors = {
        engine: {n: sum(error(w, seed, engine) for seed in range(3)) / 3 for n, w in worlds.items()}
        for engine in ("StructuralModel", "SequentialTransport")
    }
    show("Relative error on the reference populations", pd.DataFrame(errors))
    errors = {name: mean_errors(ENGINES[name], range(3)) for name in ("structural", "sequential")}
    show("Relative error of individual effects", pd.DataFrame(errors))
    errors = {method: gaussian_errors(method) for method in METHODS}
    show("Against the closed-form map", pd.DataFrame(errors, index=["training", "new"]))

    law = cf.datasets.load_law_school().data
    effects = {name: law_school_effects(law, make) for name, make in ENGINES.items()}
    show("Law school", pd.DataFrame(effects, index=["aware", "unaware", "race alone"]))

    adult = cf.datasets.load_adult()
    gaps = {
        name: adult_share_gaps(adult.data, make(adult.graph).fit(adult.data))
        for name, make in ENGINES.items()
    }
    show("Adult: women sent to men, less men of the same ages", pd.DataFrame(gaps))
    runs = {dataset.name: stability(dataset) for dataset in (cf.datasets.load_compas(), adult)}
    show("Six seeds", pd.DataFrame(runs))

    left = {name: effect_left(worlds[name]) for name in CONTINUOUS_WORLDS}
    show("Effect left by CounterfactuallyFair", pd.Series(left))
    show("Brier score", pd.Series(brier_scores(worlds["linear"]), ["fair", "true noise"]))
    show("Kusner's RMSE", pd.Series(kusner_errors(law), ["full", "unaware", "level 3", "level 2"]))


if __name__ == "__main__":
    main()
