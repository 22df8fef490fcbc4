"""The compiled loop for the weighted cross product of two sparse designs."""

from causalfair._utils.arrays import Floats, Ints
from causalfair._utils.jit import compiled

Rows = tuple[Ints, Ints, Floats]  # of a CSR matrix: where each row starts, its columns, its values


@compiled
def add_cross_product(left: Rows, weights: Floats, right: Rows, total: Floats) -> None:
    """Add left' diag(weights) right to `total`.

    SciPy would transpose one matrix and build a sparse result, which takes ten times as long.
    """
    starts, columns, values = right
    for row in range(len(weights)):
        for i in range(left[0][row], left[0][row + 1]):
            sums, factor = total[left[1][i]], weights[row] * left[2][i]
            for j in range(starts[row], starts[row + 1]):
                sums[columns[j]] += factor * values[j]
