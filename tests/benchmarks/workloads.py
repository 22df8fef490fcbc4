"""Default audits in the one-line form, with a LightGBM model. A release must be able to run this.

    python -P workloads.py NAME

It prints its times in seconds, and its peak memory, as JSON. `against_release.py` compares them.
"""

import json
import os
import resource
import sys
import time
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from lightgbm import LGBMClassifier

import causalfair as cf

TRAINING_ROWS = 50_000


def as_categories(data):
    return data.astype(dict.fromkeys(data.select_dtypes(exclude=["number", "bool"]), "category"))


def case(data, outcome, sensitive, confounders):
    data = as_categories(data)
    train = data.head(TRAINING_ROWS)
    model = LGBMClassifier(verbose=-1).fit(train.drop(columns=[outcome, sensitive]), train[outcome])
    return model, data, {"sensitive": sensitive, "confounders": confounders}


def lending(n_rows):
    return case(cf.datasets.make_lending(n_rows).data, "repaid", "group", ["age"])


def adult():
    return case(cf.datasets.load_adult().data, "income", "sex", ["age", "race", "native_country"])


def census():
    data = pd.read_csv(Path(os.environ["CAUSALFAIR_DATA"]) / "gov_census.csv.gz")
    common = ["age", "race", "hispanic_origin", "citizenship", "nativity", "economic_region"]
    data = data.sample(frac=1, random_state=0)
    return case(data.assign(salary=data["salary"] > 50_000), "salary", "sex", common)


def wide(n_mediators):
    sys.path.insert(0, str(Path(os.environ["CAUSALFAIR_WORLDS"]).parent))
    from field_worlds import wide_world

    world = wide_world(n_mediators, 0)
    data = world.sample(5000, 0)
    labels = np.random.default_rng(0).random(len(data)) < world.score(data)
    return case(data.assign(y=labels), "y", "s", ["z0", "z1", "z2"])


CASES = {
    "lending-5k": partial(lending, 5000),
    "lending-10k": partial(lending, 10_000),
    "lending-100k": partial(lending, 100_000),
    "lending-1m": partial(lending, 1_000_000),
    "adult": adult,
    "census": census,
    "wide-10": partial(wide, 10),
    "wide-100": partial(wide, 100),
}
WITH_PAGE = ("lending-5k", "adult")


def timed(work):
    start = time.perf_counter()
    result = work()
    return time.perf_counter() - start, result


def warm_up():
    """Loads the libraries and the compiled loops."""
    _, data, roles = lending(600)
    data = data.assign(sector=data["sector"].cat.codes.astype(str) + (data.index % 15).astype(str))
    cf.audit(
        lambda rows: rows["income"] * rows["sector"].str.len() > 60_000, data, **roles
    ).to_html(max_people=1)


def measure(name, **options):
    model, data, roles = CASES[name]()
    warm_up()

    def audit(*engine, **more):
        report = cf.audit(model, data, *engine, **options, **more)
        return report.finding and report

    seconds, report = timed(partial(audit, **roles))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    figures = {"audit": seconds, "peak MB": peak / (1e6 if sys.platform == "darwin" else 1e3)}
    if name in WITH_PAGE:
        figures["page"] = timed(report.to_html)[0]
        figures["again"] = timed(partial(audit, report.engine, threshold=0.6))[0]
    return figures


if __name__ == "__main__":
    warnings.simplefilter("ignore", cf.AuditWarning)
    print(json.dumps(measure(sys.argv[1], evidence="--no-evidence" not in sys.argv)))
