"""The softmax of a wide table, by a series that the compiler turns into vector instructions.

NumPy's float64 exponential is several times slower on processors without AVX-512. The gain and the
accuracy rest on numba's compiler, so its version is bounded and both are tested.
"""

from causalfair._utils.arrays import Floats
from causalfair._utils.jit import compiled

_LOWEST = -64.0  # a logit further below the top counts as this: a chance of 1e-28


@compiled
def softmax_in_place(logits: Floats) -> None:
    """Each row's largest logit must be 0. The relative error is below 1e-12."""
    for i in range(len(logits)):
        row, total = logits[i], 0.0
        for k in range(len(row)):
            # exp(x) is the series for x / 1024, squared ten times.
            x = (row[k] if row[k] > _LOWEST else _LOWEST) * (1 / 1024)
            tail = 1 / 120 + x * (1 / 720 + x * (1 / 5040 + x * (1 / 40320)))
            value = 1 + x * (1 + x * (1 / 2 + x * (1 / 6 + x * (1 / 24 + x * tail))))
            for _ in range(10):
                value *= value
            row[k] = value
            total += value
        scale = 1 / total
        for k in range(len(row)):
            row[k] *= scale
