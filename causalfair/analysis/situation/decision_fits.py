"""How decisions change with the features, so that what the neighbours' places explain is known."""

import numpy as np
from scipy.special import expit
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.linear_model import LogisticRegression

from causalfair._utils.arrays import Floats, Ints, slices, sort_rows

VIEWS = 2
_ROWS = (1000, 5000)  # of each group, fewer of a wide table
_CELLS = 500_000
_LOOSE = 100.0  # a penalty would flatten a sharp rule, and with it the allowance
_TREES = 32  # enough that every row is out of some bag
_NOISY_LEAF = 15


class DecisionFits:
    """Two views of the chance of a favourable decision.

    A logistic fit with a level for each group follows a trend past a group's last rows. Trees
    within each group follow any shape, also one that differs between groups.
    """

    def __init__(self, points: Floats, favoured: Floats, members: dict[int, Ints]) -> None:
        samples = [_sample(np.c_[favoured[rows], points[rows]]) for rows in members.values()]
        rows = np.vstack(samples)
        member = np.repeat(np.eye(len(samples)), list(map(len, samples)), axis=0)
        # From the sorted rows, so that the order of the table decides nothing.
        y, x = rows[:, 0], rows[:, 1:]
        self.centre, self.scale = x.mean(axis=0), np.where(np.ptp(x, axis=0), x.std(axis=0), 1.0)
        self.slopes, levels = np.zeros(x.shape[1]), np.zeros(len(samples))
        if np.ptp(y):
            line = LogisticRegression(C=_LOOSE, max_iter=10_000)
            line.fit(np.c_[(x - self.centre) / self.scale, member], y)
            self.slopes, levels = np.split(line.coef_[0], [x.shape[1]])
            levels = levels + line.intercept_[0]
        self.levels = dict(zip(members, levels, strict=True))
        self.trees = {
            group: _trees(self._placed(sample[:, 1:]), sample[:, 0])
            for group, sample in zip(members, samples, strict=True)
        }

    def __call__(self, points: Floats, group: int) -> tuple[Floats, Floats]:
        """For members of a group at these points: a column for each view, and the trees' doubt.

        Near the edge of a sharp rule, the rows leave open which side a point is on. Noisy
        decisions have no such edge, and the intervals of the rates already hold their noise.
        """
        chances, doubt = np.empty((len(points), VIEWS)), np.zeros(len(points))
        trees = self.trees[group]
        for part in slices(len(points), points.shape[1] + _TREES):
            x = self._placed(points[part])
            votes = np.array([tree.predict(x) for tree in trees.estimators_])
            chances[part] = np.c_[expit(x[:, -1] + self.levels[group]), votes.mean(axis=0)]
            if trees.min_samples_leaf == 1:
                doubt[part] = votes.std(axis=0)
        return chances, doubt

    def _placed(self, points: Floats) -> Floats:
        """Standardised, beside the logistic index: trees cannot cut along a slant."""
        x = (points - self.centre) / self.scale
        return np.column_stack([x, x @ self.slopes])


def _sample(rows: Floats) -> Floats:
    size = min(len(rows), int(np.clip(_CELLS // rows.shape[1], *_ROWS)))
    return sort_rows(rows)[np.linspace(0, len(rows) - 1, size).round().astype(np.intp)]


def _trees(x: Floats, y: Floats) -> ExtraTreesRegressor:
    """Leaves of one person if those predict best out of bag, as for a rule without noise."""

    def grown(leaf: int, bagged: bool) -> ExtraTreesRegressor:
        trees = ExtraTreesRegressor(
            _TREES, min_samples_leaf=leaf, bootstrap=bagged, oob_score=bagged, random_state=0
        )
        return trees.fit(x, y)

    sharp, noisy = grown(1, True), grown(int(np.clip(len(y) // 15, 2, _NOISY_LEAF)), True)
    return grown(1, False) if sharp.oob_score_ > noisy.oob_score_ else noisy
