"""The search for a similar training row, against plain one-hot distances."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from causalfair._utils.arrays import spread_sample
from causalfair.engines.diagnostics import _unlike
from causalfair.engines.overlap_kernel import Tiles
from causalfair.inputs.columns import Column, Kind, coordinates

DRAWS = {
    "amount": lambda rng, n: rng.lognormal(0, 1, n),
    "normal": lambda rng, n: 1e6 + rng.normal(size=n),
    "ties": lambda rng, n: rng.poisson(2, n),
    "gaps": lambda rng, n: np.where(rng.random(n) < 0.2, -50, rng.integers(40, size=n)),
    "constant": lambda rng, n: np.full(n, 3),
    "labels": lambda rng, n: rng.integers(3, size=n),
    "rare labels": lambda rng, n: rng.geometric(0.3, n) - 1,
}
TABLES = [["rare labels"], ["amount"], ["ties", "gaps", "labels", "rare labels"], list(DRAWS)]


def tables(names, n_rows, n_others):
    rng, columns = np.random.default_rng(0), []
    matrix = np.column_stack([DRAWS[name](rng, n_rows + n_others) for name in names]).astype(float)
    for name, own in zip(names, matrix.T, strict=True):
        values, counts = np.unique(own, return_counts=True)
        if "labels" in name:
            own[:], levels = np.searchsorted(values, own), tuple(range(len(values)))
            columns.append(Column(name, Kind.UNORDERED, np.array(levels, float), counts, levels))
        else:
            columns.append(Column(name, Kind.CONTINUOUS, values, counts))
    return columns, matrix[:n_rows], matrix[n_rows:]


def plain_distances(columns, rows, others):
    return cdist(coordinates(columns, rows), coordinates(columns, others))


@pytest.mark.parametrize("n_others", [2, 64, 701])
@pytest.mark.parametrize("names", TABLES)
def test_nearest_rows_are_those_of_one_hot_distances(names, n_others):
    columns, rows, others = tables(names, 300, n_others)
    plain, search = plain_distances(columns, rows, others), Tiles.of(columns, others).distances
    first, second = np.sort(plain)[:, :2].T
    np.testing.assert_allclose(search(rows), first, atol=1e-8)
    np.testing.assert_allclose(search(rows, least=0.4, most=1.5), first.clip(0.4, 1.5), atol=1e-8)
    np.testing.assert_allclose(search(rows, skip=plain.argmin(axis=1)), second, atol=1e-8)


@pytest.mark.parametrize("n_others", [2, 150, 2100])
@pytest.mark.parametrize("names", TABLES)
def test_marks_are_those_of_a_plain_search_in_any_batch(names, n_others):
    columns, rows, others = tables(names, 2000, n_others)
    usual = np.partition(plain_distances(columns, others, others), 1)[:, 1]
    reach = max(1.1 * np.quantile(usual[spread_sample(n_others, 2000)], 0.995), 0.5)
    expected = plain_distances(columns, rows, others).min(axis=1) > reach
    for column, own, known in zip(columns, rows.T, others.T, strict=True):
        beyond = (own < known.min()) | (own > known.max())
        expected |= ~np.isin(own, known) if column.unordered else beyond
    np.testing.assert_array_equal(_unlike(columns, rows, others), expected)
    for batch in (expected, np.arange(len(rows)) % 7 == 0, [0]):
        np.testing.assert_array_equal(_unlike(columns, rows[batch], others), expected[batch])
