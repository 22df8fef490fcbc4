"""`report.recourse` beside a fine grid, DiCE and the audit, and on real mortgages.

    python -m tests.benchmarks.recourse {grid,dice,time,twins,mortgages} [--people 200]

grid       Each person's effort over the least on a grid with a step of half a percentile.
dice       Validity, cost and CPU time beside DiCE (`pip install dice-ml`), which lets no column
           follow another. So both get three columns of which none causes another.
time       CPU time for about 1,000 refused people and their twins, over that of their audit.
twins      How often the twins' interval holds the truth, where the group has an effect and none.
mortgages  Wooldridge's loan applications.
"""

import argparse
import contextlib
import io
import time

import numpy as np
import pandas as pd
from lightgbm import LGBMClassifier
from sklearn.ensemble import GradientBoostingClassifier
from sklearn.linear_model import LinearRegression, LogisticRegression
from threadpoolctl import threadpool_limits

import causalfair as cf

INPUTS = ["x1", "x2", "x3"]
GRAPH = cf.CausalGraph("a -> {x1 x3}; {x1 x2} -> x3; {x1 x2 x3} -> y", sensitive="a", outcome="y")
STRAIGHT = cf.StructuralModel(GRAPH, mechanisms={"x1": "linear", "x3": "linear"})
UNLINKED = cf.CausalGraph("a -> {x1 x3}; {x1 x2 x3} -> y", sensitive="a", outcome="y")
LEARNERS = {
    "logistic": LogisticRegression(),
    "scikit-learn boosting": GradientBoostingClassifier(random_state=0),
    "LightGBM": LGBMClassifier(verbose=-1, n_jobs=1),
}


def population(n, seed=0, effect=1):
    """Draw from the linear model of von Kügelgen et al., with the group's effect scaled."""
    rng = np.random.default_rng(seed)
    a, x2 = rng.choice([-1, 1], n), rng.normal(size=n)
    x1 = effect * a / 2 + rng.normal(size=n)
    x3 = (effect * a + x1 - x2) / 2 + rng.normal(size=n)
    y = (x1 + x2 + x3 + rng.logistic(size=n) > 0) * 1
    return pd.DataFrame({"a": a, "x1": x1, "x2": x2, "x3": x3, "y": y})


def trained(name):
    rows = population(4000, seed=1000)
    return LEARNERS[name].fit(rows[INPUTS], rows["y"])


def slopes_of_x3(data):
    """Give the least-squares slopes of x3 on x1 and x2."""
    return LinearRegression().fit(data[["x1", "x2", "a"]], data["x3"]).coef_[:2]


def percentile(data, name, values):
    return np.interp(values, np.sort(data[name]), (np.arange(len(data)) + 0.5) / len(data))


def least_on_a_grid(model, data, person, limit, step=0.005):
    """Try every shift of x1 and x2 that costs at most `limit`, while x3 follows them."""
    shifts = np.arange(-int(limit / step), int(limit / step) + 1) * step
    shifts = np.stack(np.meshgrid(shifts, shifts)).reshape(2, -1)
    shifts = shifts[:, np.abs(shifts).sum(axis=0) <= limit]
    rows, cost = pd.DataFrame(), 0
    for name, shift in zip(INPUTS, shifts, strict=False):
        own = percentile(data, name, person[name])
        rows[name] = np.quantile(data[name], np.clip(own + shift, 0, 1), method="hazen")
        cost += np.abs(percentile(data, name, rows[name]) - own)
    rows["x3"] = person["x3"] + (rows - person[["x1", "x2"]]) @ slopes_of_x3(data)
    return cost[model.predict(rows) == 1].min(initial=np.inf)


def beside_the_grid(model, data, n_people):
    """Give some people's efforts and the grid's. The grid stops at 1.5 times their own."""
    found = cf.audit(model, data, STRAIGHT, evidence=False).recourse(["x1", "x2"])
    ours = found.individuals["effort"].head(n_people)
    limits = np.minimum(1.5 * ours + 0.02, 2)
    grid = [least_on_a_grid(model, data, data.loc[i], limit) for i, limit in limits.items()]
    return ours, np.minimum(grid, limits)


def timed(function, *arguments, **options):
    start = time.process_time()
    return function(*arguments, **options), time.process_time() - start


def grid(n_people):
    for name in LEARNERS:
        ours, least = beside_the_grid(trained(name), population(2000), n_people)
        ratios = ours / least
        yield {
            "model": name,
            "mean effort over the grid's": ours.mean() / least.mean(),
            "people within 10%": (ratios <= 1.1).mean(),
            "worst ratio": ratios.max(),
            "worst excess": (ours - least).max(),
        }


def by_dice(model, data, people, method):
    """Ask DiCE for one counterfactual each, with its default settings."""
    import dice_ml
    from raiutils.exceptions import UserConfigValidationException

    table = dice_ml.Data(
        dataframe=data[[*INPUTS, "y"]], continuous_features=INPUTS, outcome_name="y"
    )
    explainer = dice_ml.Dice(table, dice_ml.Model(model=model, backend="sklearn"), method=method)
    rows = {}
    for person in people:
        with (
            contextlib.suppress(UserConfigValidationException),  # it found none
            contextlib.redirect_stderr(io.StringIO()),
        ):
            found = explainer.generate_counterfactuals(data.loc[[person], INPUTS], 1, 1)
            rows[person] = found.cf_examples_list[0].final_cfs_df_sparse[INPUTS].iloc[0]
    return pd.DataFrame(rows).T.astype(float)


def dice(n_people):
    data = population(2000)
    deviations = (data[INPUTS] - data[INPUTS].median()).abs().median()
    for name in ("logistic", "LightGBM"):
        report = cf.audit(model := trained(name), data, UNLINKED)
        # DiCE's own measure of distance, so that both aim at the same thing.
        found, seconds = timed(report.recourse, INPUTS, costs=1 / deviations)
        people = found.individuals.index[:n_people]
        offers = {"causalfair": (found.rows, seconds / len(found.individuals))}
        for method in ("random", "genetic"):
            rows, seconds = timed(by_dice, model, data, people, method)
            offers[f"DiCE, {method}"] = rows, seconds / len(people)
        for method, (rows, seconds) in offers.items():
            rows = rows.loc[rows.index.intersection(people), INPUTS]
            valid = rows[model.predict(rows) == 1]
            distances = (valid - data.loc[valid.index, INPUTS]).abs() / deviations
            yield {
                "model": name,
                "method": method,
                "valid": len(valid) / len(people),
                "mean cost": distances.sum(axis=1).mean(),
                "CPU ms a person": 1000 * seconds,
            }


def cpu_time(_):
    lending, inputs = cf.datasets.make_lending(2700), ["income", "savings", "late_payments", "age"]
    earlier = cf.datasets.make_lending(3000, random_state=5).data
    lender = LGBMClassifier(verbose=-1, n_jobs=1).fit(earlier[inputs], earlier["repaid"])
    cases = {name: (trained(name), population(2000), GRAPH, INPUTS) for name in LEARNERS}
    mutable = {"income": "up", "savings": "up", "late_payments": "down"}
    cases["LightGBM, lending"] = lender, lending.data, lending.graph, mutable
    adult = cf.datasets.load_adult()
    inputs, later = [name for name in adult.features if name != "sex"], adult.data[5000:15_000]
    earner = LGBMClassifier(verbose=-1, n_jobs=1).fit(later[inputs], later["income"])
    mutable = {"hours_per_week": (20, 60), "education_num": "up", "occupation": "any"}
    cases["LightGBM, Adult"] = earner, adult.data[:1250], adult.graph, mutable
    for name, (model, data, graph, mutable) in cases.items():
        cf.audit(model, data[:300], graph).recourse(mutable)  # so that imports are not timed
        report, audit = timed(cf.audit, model, data, graph)
        found, seconds = timed(report.recourse, mutable)
        yield {
            "model": name,
            "refused": len(found.individuals),
            "audit, CPU s": audit,
            "recourse, CPU s": seconds,
            "audits": seconds / audit,
        }


def sum_of_inputs(rows):
    return rows["x1"] + rows["x2"] + rows["x3"]


def twins(n_runs):
    for effect in (0, 1):
        # A unit of x2 adds half a unit to the sum, and a twin in group 1 has 2.5 * effect more.
        everyone = population(1_000_000, effect=effect).query("a == -1")
        lack = -sum_of_inputs(everyone).loc[lambda total: total <= 0]
        truth, held = 2 * np.minimum(lack, 2.5 * effect).mean(), []
        for seed in range(n_runs):
            # Routes go far beyond the training range, where the default equations are clipped.
            report = cf.audit(sum_of_inputs, population(400, seed, effect), STRAIGHT, threshold=0)
            row = report.recourse({"x2": (-99, 99)}, costs={"x2": 1}).summary().loc[-1]
            held.append(row["effort_over_twin_low"] <= truth <= row["effort_over_twin_high"])
        yield {"effect": effect, "truth": truth, "held": np.mean(held)}


def mortgages(_):
    from tests.benchmarks import ordinary

    model, data = ordinary.mortgages()
    report = cf.audit(model, data, sensitive="white", outcome="approve", threshold=0.8)
    mutable = dict.fromkeys(["obrat", "loanprc", "loanamt"], lambda own: (0.8 * own, own))
    print(found := report.recourse(mutable))
    accepted = model.predict_proba(found.rows[model.feature_name_])[:, 1] > 0.8
    yield {"offers": len(accepted), "accepted": accepted.sum()}


if __name__ == "__main__":
    studies = {"grid": grid, "dice": dice, "time": cpu_time, "twins": twins, "mortgages": mortgages}
    parser = argparse.ArgumentParser()
    parser.add_argument("study", choices=studies)
    parser.add_argument("--people", "--runs", type=int, default=200)
    arguments = parser.parse_args()
    with threadpool_limits(1):
        results = pd.DataFrame(studies[arguments.study](arguments.people))
    print(results.round(3).to_string(index=False))
