"""What the series for `exp` assumes of the compiler."""

import re

import numba
import numpy as np
from scipy.special import softmax

from causalfair._utils.jit import OPTIONS
from causalfair.mechanisms.levels_kernel import softmax_in_place


def test_reordered_arithmetic_keeps_the_series_accurate_over_its_whole_range():
    logits = np.c_[np.zeros(1000), np.linspace(-64, 0, 67_000).reshape(1000, 67)]
    expected = softmax(logits, axis=1)
    softmax_in_place(logits)
    np.testing.assert_allclose(logits, expected, rtol=1e-12)


def test_lower_logits_get_a_tiny_positive_chance():
    logits = np.array([[0, -65, -1e4, -np.inf]])
    softmax_in_place(logits)
    np.testing.assert_allclose(logits, np.exp([[0, -64, -64, -64]]), rtol=1e-12)


def test_the_series_is_compiled_to_vector_instructions():
    fresh = numba.njit(softmax_in_place.py_func, **OPTIONS)  # cached code cannot be inspected
    fresh(np.zeros((1, 64)))
    code = fresh.inspect_llvm(fresh.signatures[0])
    assert re.search(r"fmul [a-z ]*<[\w ]+ x double> (%[\w.]+), \1\b", code)  # the squaring
