"""`find_alternatives` beside fairlearn's `ExponentiatedGradient`, with the same blind estimator.

    python -m tests.benchmarks.alternatives [--only REGEX] [--splits 5]

Both get the same 70% of the rows, and are judged on the rest. Ours is the most accurate candidate,
by the search's own held-out rows, whose gap there is within fairlearn's on the rest. Figures are
means over the splits, and the differences from fairlearn's have their standard errors.
"""

import argparse
import re
import time

import numpy as np
import pandas as pd
from fairlearn import reductions
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits

import causalfair as cf

LEARNERS = {
    "logistic": LogisticRegression(max_iter=1000),
    "boosting": HistGradientBoostingClassifier(random_state=0),
}


def tables():
    adult, law = cf.datasets.load_adult(), cf.datasets.load_law_school().data
    yield (
        "adult",
        adult.data[adult.features].drop(columns="sex"),
        adult.data["income"],
        adult.data["sex"],
    )
    features, passed = law[["LSAT", "UGPA", "sex"]], (law["ZFYA"] > 0).astype(int)
    yield "law, white or not", features, passed, law["race"] == "White"
    yield "law, eight groups", features, passed, law["race"]


def figures(chances, y, groups):
    """Of a randomised rule, the expected ones."""
    rates = pd.Series(chances).groupby(groups.to_numpy()).mean()
    return np.mean(np.where(y == 1, chances, 1 - chances)), np.ptp(rates)


def race(learner, features, y, groups, seed):
    encoded = pd.get_dummies(features, dtype=float)
    encoded = StandardScaler().set_output(transform="pandas").fit_transform(encoded)
    X, new_X, y, new_y, groups, new_groups = train_test_split(
        encoded, y, groups, test_size=0.3, random_state=seed
    )
    start = time.process_time()
    found = cf.find_alternatives(learner, X.assign(group=groups), y, sensitive="group")
    ours, bound = time.process_time() - start, reductions.DemographicParity(difference_bound=0.02)
    peer = reductions.ExponentiatedGradient(learner, bound).fit(X, y, sensitive_features=groups)
    theirs = time.process_time() - start - ours
    accuracy, gap = figures(peer._pmf_predict(new_X)[:, 1], new_y, new_groups)
    gaps = found.table["demographic_parity"]
    name = found.table.loc[gaps <= max(gap, gaps.min()), "accuracy"].idxmax()
    own = figures(found.model(name).predict(new_X), new_y, new_groups)
    return {
        "accuracy": own[0],
        "peer's accuracy": accuracy,
        "gap": own[1],
        "peer's gap": gap,
        "time": ours / theirs,
        "fits": int((found.record["seconds"] > 0).sum()),
        "peer's fits": peer.n_oracle_calls_,
    }


def summarised(runs):
    for name in ("accuracy", "gap"):
        runs[f"{name} less peer's"] = runs[name] - runs[f"peer's {name}"]
    return runs.agg(["mean", "sem", "min", "max"]).T.round(4).to_string()


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--only", default="")
    parser.add_argument("--splits", type=int, default=5)
    arguments = parser.parse_args()
    assert cf.find_alternatives  # imported before any clock runs, as fairlearn is
    with threadpool_limits(1):
        for table, *data in tables():
            for kind, learner in LEARNERS.items():
                if re.search(arguments.only, name := f"{table}, {kind}"):
                    runs = [race(learner, *data, seed) for seed in range(arguments.splits)]
                    print(name, summarised(pd.DataFrame(runs)), sep="\n", flush=True)
