import numpy as np
import pytest

from causalfair._utils import arrays


@pytest.mark.parametrize("multiplier", [arrays.ODD_MULTIPLIER, np.uint64(0)])
def test_distinct_rows_are_those_of_each_column_even_if_every_hash_collides(
    monkeypatch, multiplier
):
    monkeypatch.setattr(arrays, "ODD_MULTIPLIER", multiplier)
    matrix = np.random.default_rng(0).choice([0.0, -0.0, 1.0, -1.0, 1e300], (500, 4))
    first, codes = arrays.distinct_rows(matrix)
    np.testing.assert_equal((first, codes), arrays.distinct(matrix.T, 500))
    assert len(first) == len(np.unique(matrix + 0.0, axis=0))


@pytest.mark.parametrize("width", [0, 1, 2, 5])
@pytest.mark.parametrize("repeated", [False, True])
@pytest.mark.parametrize("order", "CF")
def test_a_repeat_is_found_however_late_it_comes(width, repeated, order):
    matrix = np.asarray(np.random.default_rng(0).normal(size=(1000, width)), order=order)
    if repeated:
        matrix[-1] = matrix[3]
    first, codes = arrays.distinct_rows(matrix)
    assert len(first) == (1000 - repeated if width else 1)
    np.testing.assert_array_equal(arrays.take_rows(matrix, first[codes]), matrix)
