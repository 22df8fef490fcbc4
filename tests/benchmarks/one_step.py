"""The census split by a cross-fitted one-step estimator, which shares no code with `decompose`.

Run with ``python -m tests.benchmarks.one_step``. It needs CAUSALFAIR_DATA.
"""

import numpy as np
import pandas as pd
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.linear_model import LogisticRegression, RidgeCV
from sklearn.model_selection import KFold
from sklearn.preprocessing import OneHotEncoder, SplineTransformer

BOOSTING = {"max_depth": 4, "learning_rate": 0.1, "max_iter": 200, "random_state": 0}
LEARNERS = {
    "splines": (lambda: RidgeCV([0.1, 1, 10, 100]), lambda: LogisticRegression(max_iter=2000)),
    "boosting": (
        lambda: HistGradientBoostingRegressor(**BOOSTING),
        lambda: HistGradientBoostingClassifier(**BOOSTING),
    ),
}


def encoded(table, learner):
    numbers = SplineTransformer() if learner == "splines" else "passthrough"
    return make_column_transformer(
        (numbers, make_column_selector(dtype_include="number")),
        remainder=OneHotEncoder(min_frequency=10),
        sparse_threshold=0,
    ).fit_transform(table)


def split(confounders, mediators, in_group, outcome, learner="splines"):
    """Estimate the direct, indirect and spurious parts, from the other rows to the group's.

    Two means over the reference group are needed: of the outcome with the group's label alone, and
    with its mediators too. Each is a regression's prediction plus its residuals, weighted by the
    odds of the groups, so that it is right if either the regression or the odds are.
    """
    z, zw = (encoded(each, learner) for each in (confounders, confounders.join(mediators)))
    group, y = np.asarray(in_group), np.asarray(outcome, dtype=float)
    regressor, classifier = LEARNERS[learner]
    relabelled, moved = np.empty((2, len(y)))
    for train, test in KFold(5, shuffle=True, random_state=0).split(y):
        members = train[group[train]]
        for scores, x in ((relabelled, zw), (moved, z)):
            mean = regressor().fit(x[members], y[members]).predict(x[test])
            chance = classifier().fit(x[train], group[train]).predict_proba(x[test])[:, 1]
            odds = (1 - chance) / chance.clip(0.01)
            scores[test] = np.where(group[test], odds * (y[test] - mean), mean)

    def influence(terms, rows):
        """The mean of `terms` per row of a group, and each row's part in its error."""
        mean = terms.sum() / rows.sum()
        return np.r_[mean, (terms - mean * rows) / rows.sum()]

    means = [influence(each, ~group) for each in (y * ~group, relabelled, moved)]
    parts = np.diff([*means, influence(y * group, group)], axis=0)
    columns = {"estimate": parts[:, 0], "error": np.linalg.norm(parts[:, 1:], axis=1)}
    return pd.DataFrame(columns, ["direct", "indirect", "spurious"])


if __name__ == "__main__":
    from tests.followups.test_decomposition import census_roles

    data, common, between = census_roles()
    for name in LEARNERS:
        found = split(data[common], data[between], data["sex"] == "female", data["salary"], name)
        print(name, found.round().to_string(), sep="\n", flush=True)
