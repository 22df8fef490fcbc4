"""The linear program of optimized preprocessing."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.optimize import linprog

from causalfair._utils.arrays import Floats, Ints
from causalfair.inputs.errors import ConvergenceError, InputError

_TIE_BREAK = 1e-3
_INFEASIBLE = 2


@dataclass(frozen=True)
class Sources:
    """The (features, label, group) cells of the training data.

    A state is `2 * feature cell + label`.
    """

    states: Ints
    groups: Ints
    counts: Floats


def solve_table(
    sources: Sources,
    distortion: Floats,
    limits: Sequence[tuple[Floats, float]],
    tolerance: float,
) -> Floats:
    """The probability of each new state (columns) for each source (rows).

    Each limit is a matrix whose mean under every row may not pass a bound. An infinite
    distortion forbids the move.
    """
    n_sources, n_states = distortion.shape
    source, state = np.nonzero(np.isfinite(distortion))
    group_sizes = np.bincount(sources.groups, sources.counts)

    def by(rows: Ints, values: Floats, n_rows: int) -> sparse.csr_array:
        return sparse.csr_array((values, (rows, np.arange(len(rows)))), (n_rows, len(rows)))

    within_group = (sources.counts / group_sizes[sources.groups])[source]
    rates = by(sources.groups[source], within_group * (state % 2), len(group_sizes))
    # Masses are in rows, not shares: the solver treats tiny coefficients as zero.
    mass = by(state, sources.counts[source], n_states)
    before = np.bincount(sources.states, sources.counts, n_states)
    # Further variables: the mass that each state gains, and the lowest group rate.
    gain, lowest = sparse.eye_array(n_states), np.ones((len(group_sizes), 1))
    blocks = [[mass, -gain, None], [rates, None, -lowest], [-rates, None, lowest]]
    blocks += [[by(source, m[source, state], n_sources), None, None] for m, _ in limits]
    bounds = [before, np.full(len(lowest), tolerance), np.zeros(len(lowest))]
    bounds += [np.full(n_sources, bound) for _, bound in limits]
    whole = by(source, np.ones(len(source)), n_sources)
    whole.resize((n_sources, len(source) + n_states + 1))
    moves = _TIE_BREAK * sources.counts[source] * distortion[source, state]
    solution = linprog(
        np.r_[moves, np.ones(n_states), 0.0],  # the gains sum to the total variation distance
        A_ub=sparse.block_array(blocks),
        b_ub=np.concatenate(bounds),
        A_eq=whole,
        b_eq=np.ones(n_sources),
    )
    if solution.status == _INFEASIBLE:
        base_rates = (
            np.bincount(sources.groups, sources.counts * (sources.states % 2)) / group_sizes
        )
        raise InputError(
            f"No change within `max_distortion` brings the base rates, {np.ptp(base_rates):.3f} "
            f"apart, within `tolerance={tolerance:g}`. Raise one of the two."
        )
    if not solution.success:
        raise ConvergenceError(f"The linear program was not solved: {solution.message}")
    table = np.zeros(distortion.shape)
    table[source, state] = solution.x[: len(source)].clip(0)
    return np.asarray(table / table.sum(axis=1, keepdims=True))
