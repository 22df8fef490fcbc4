"""`find_alternatives` on real tables: how steady it is, how honest, and beside fairlearn.

    python -m tests.benchmarks.alternatives {seeds,selection,peer} [--only REGEX] [--runs 5]

seeds      Each run searches the same 1,000 rows with another seed and default settings. The choices
           are judged on up to 10,000 fresh rows.
selection  Each run searches other 1,000 rows, cross-validated twice. What it reports of its choice
           is set against what fresh rows show.
peer       Beside `ExponentiatedGradient` with the same blind estimator, and like it at any
           favourable rate. Both get the same 70% of the rows, and are judged on the rest. Ours is
           the most accurate candidate whose gap on the search's own rows is within fairlearn's.
"""

import argparse
import re
import time

import numpy as np
import pandas as pd
from fairlearn import reductions
from lightgbm import LGBMClassifier
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits

import causalfair as cf

LEARNERS = {
    "logistic": LogisticRegression(max_iter=1000),
    "boosting": HistGradientBoostingClassifier(random_state=0),
}
ON_FEW_ROWS = {
    "logistic": LEARNERS["logistic"],
    "LightGBM": LGBMClassifier(verbose=-1, n_jobs=1),
    "forest": RandomForestClassifier(30),
}


def tables():
    """Yield each table's name, its encoded features, the favourable outcome and the groups."""
    adult, compas = cf.datasets.load_adult(), cf.datasets.load_compas()
    law = cf.datasets.load_law_school().data
    grades, passed = law[["LSAT", "UGPA", "sex"]], law["ZFYA"] > 0
    for name, features, y, groups in [
        (
            "adult",
            adult.data[adult.features].drop(columns="sex"),
            adult.data["income"],
            adult.data["sex"],
        ),
        (
            "compas",
            compas.data[compas.features].drop(columns="race"),
            1 - compas.data["two_year_recid"],
            compas.data["race"] == "African-American",
        ),
        ("law, white or not", grades, passed, law["race"] == "White"),
        ("law, eight groups", grades, passed, law["race"]),
    ]:
        encoded = StandardScaler().fit_transform(pd.get_dummies(features, dtype=float))
        yield name, pd.DataFrame(encoded, features.index).add_prefix("x"), y.astype(int), groups


def on_few_rows(learner, features, y, groups, sample, **options):
    """Search 1,000 rows. Give the result, and a function for a candidate's figures on others."""
    order, X = np.random.default_rng(sample).permutation(len(y)), features.assign(group=groups)
    rows, fresh = order[:1000], order[1000:11_000]
    found = cf.find_alternatives(learner, X.iloc[rows], y.iloc[rows], sensitive="group", **options)

    def afresh(name):
        decided = pd.Series(found.model(name).predict(X.iloc[fresh]), y.index[fresh])
        rates = decided.groupby(groups.iloc[fresh]).mean()
        accuracy = (decided == y.iloc[fresh]).mean()
        return pd.Series(
            {
                "impact_ratio": rates.min() / rates.max(),
                "accuracy": accuracy,
                "rate": decided.mean(),
            }
        )

    return found, afresh


def seeds(learner, features, y, groups, run):
    found, afresh = on_few_rows(learner, features, y, groups, sample=1, random_state=run)
    original, best = afresh("original"), afresh(found.choose())
    return {
        "original's ratio": original["impact_ratio"],
        "ratio": best["impact_ratio"],
        "ratio, for two points": afresh(found.choose(0.02))["impact_ratio"],
        "change in accuracy": best["accuracy"] - original["accuracy"],
        "change in favourable rate": best["rate"] - original["rate"],
    }


def selection(learner, features, y, groups, run):
    found, afresh = on_few_rows(learner, features, y, groups, sample=run, n_repeats=2)
    name, figures = found.choose(), {}
    reported, true = found.table.loc[name], afresh(name) - afresh("original")
    for measure in ("impact_ratio", "accuracy"):
        change, low, high = reported.filter(like=f"{measure}_change")
        figures[f"{measure}: change overstated by"] = change - true[measure]
        figures[f"{measure}: covered"] = float(low <= true[measure] <= high)
    return figures


def figures(chances, y, groups):
    """Of a randomised rule, the expected ones."""
    rates = pd.Series(chances).groupby(groups.to_numpy()).mean()
    return np.mean(np.where(y == 1, chances, 1 - chances)), np.ptp(rates)


def peer(learner, features, y, groups, run):
    X, new_X, y, new_y, groups, new_groups = train_test_split(
        features, y, groups, test_size=0.3, random_state=run
    )
    start = time.process_time()
    found = cf.find_alternatives(
        learner, X.assign(group=groups), y, sensitive="group", match_rate=False
    )
    ours, bound = time.process_time() - start, reductions.DemographicParity(difference_bound=0.02)
    other = reductions.ExponentiatedGradient(learner, bound).fit(X, y, sensitive_features=groups)
    theirs = time.process_time() - start - ours
    accuracy, gap = figures(other._pmf_predict(new_X)[:, 1], new_y, new_groups)
    gaps = found.table["demographic_parity"]
    name = found.table.loc[gaps <= max(gap, gaps.min()), "accuracy"].idxmax()
    own = figures(found.model(name).predict(new_X), new_y, new_groups)
    return {
        "accuracy": own[0],
        "peer's accuracy": accuracy,
        "gap": own[1],
        "peer's gap": gap,
        "accuracy less peer's": own[0] - accuracy,
        "gap less peer's": own[1] - gap,
        "time": ours / theirs,
        "fits": int((found.record["seconds"] > 0).sum()),
        "peer's fits": other.n_oracle_calls_,
    }


if __name__ == "__main__":
    studies = {each.__name__: each for each in (seeds, selection, peer)}
    parser = argparse.ArgumentParser()
    parser.add_argument("study", choices=studies)
    parser.add_argument("--only", default="")
    parser.add_argument("--runs", type=int, default=5)
    arguments = parser.parse_args()
    study = studies[arguments.study]
    assert cf.find_alternatives  # imported before any clock runs, as fairlearn is
    with threadpool_limits(1):
        for table, *data in tables():
            if study is not peer and data[-1].nunique() > 2:  # 1,000 rows lack the small groups
                continue
            for kind, learner in (LEARNERS if study is peer else ON_FEW_ROWS).items():
                if re.search(arguments.only, name := f"{table}, {kind}"):
                    runs = pd.DataFrame(study(learner, *data, run) for run in range(arguments.runs))
                    summary = runs.agg(["mean", "sem", "min", "max"]).T.round(4).to_string()
                    print(name, summary, sep="\n", flush=True)
