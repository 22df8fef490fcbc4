import numpy as np
import pandas as pd
import pytest

from causalfair.inputs.kinds import describe_column

NOISE = np.random.default_rng(0).normal(size=1000)


def described(values):
    return describe_column("x", pd.Series(values), np.zeros(len(values)))


@pytest.mark.parametrize(
    ("values", "kind"),
    [
        (NOISE, "continuous"),
        (NOISE.astype(object), "continuous"),
        (np.arange(1000) % 150, "discrete"),
        (np.arange(1000) % 151, "continuous"),
        (np.arange(100) % 21, "continuous"),
        (np.maximum(NOISE, 0), "point mass"),
        (np.maximum(NOISE, -1.6), "point mass"),
        (NOISE > 0, "binary"),
        (np.where(NOISE > 0, "yes", "no"), "binary"),
        (pd.Categorical(np.arange(1000) % 3), "unordered"),
        (pd.Categorical(list("abc") * 9, ordered=True), "discrete"),
    ],
)
def test_kinds(values, kind):
    assert described(values).kind == kind


@pytest.mark.parametrize(
    ("values", "step"),
    [(NOISE, 0), (1e-9 * NOISE, 0), (NOISE.round(2), 0.01), (1000 * NOISE.round(2), 10)],
)
def test_the_grid_of_a_rounded_column(values, step):
    assert described(values).step == step


def test_a_count_that_showed_two_values_accepts_a_third():
    column = described([0, 0, 0, 1])
    assert column.decode(column.encode(pd.Series([0, 1, 2]))).tolist() == [0, 1, 2]
