"""Which counterfactuals lie where the target group has no data."""

from collections.abc import Hashable, Sequence

import numpy as np

from causalfair._utils.arrays import Bools, Floats, Ints, distinct_rows, slices, spread_sample
from causalfair._utils.threads import in_parallel
from causalfair.engines.simulation.run import Simulation
from causalfair.inputs.columns import Column

_CALIBRATION_ROWS = 2000
_MAX_REFERENCE_ROWS = 30_000
_USUAL = 0.995  # the share of the target's own rows that sets what counts as near
_MIN_REACH = 0.5  # standard deviations
_QUERY_BLOCK = 1000


def compared_columns(simulation: Simulation) -> tuple[list[Hashable], list[Hashable]]:
    """The features that stay fixed, and those that move."""
    graph = simulation.graph
    features = [n for n in simulation.nodes if n != graph.outcome and n not in simulation.target]
    moving = graph.descendants(*simulation.target)
    return [n for n in features if n not in moving], [n for n in features if n in moving]


def outside_support(simulation: Simulation, training: Floats) -> Bools:
    """Rows whose typical counterfactual is unlike any training row of the target group.

    The fixed columns are also checked alone: a transport lands its moving columns on real
    rows whether or not the target group has anyone comparable.
    """
    schema, reference = simulation.schema, training[simulation.in_target(training)]
    outside = simulation.moves
    if not len(reference) or not outside.any():
        return outside
    moved, (fixed, moving) = simulation.typical()[outside], compared_columns(simulation)
    fixed += [name for name in simulation.target if name in simulation.graph.continuous]
    strange = np.zeros(len(moved), dtype=bool)
    for names in filter(None, (fixed, moving and fixed + moving)):
        at = schema.positions(names)
        strange |= _unlike(schema.select(names), moved[:, at], reference[:, at])
    outside[outside] = strange
    return outside


def _unlike(columns: Sequence[Column], rows: Floats, reference: Floats) -> Bools:
    first, codes = distinct_rows(rows)
    rows, unlike = rows[first], np.zeros(len(first), dtype=bool)
    for column, values, known in zip(columns, rows.T, reference.T, strict=True):
        if column.unordered:
            unlike |= ~np.isin(values, known)
        else:
            slack = 1e-9 * column.scale
            unlike |= (values < known.min() - slack) | (values > known.max() + slack)
    if len(reference) < 2:
        return unlike[codes]
    reference = reference[spread_sample(len(reference), _MAX_REFERENCE_ROWS)]
    first, own = distinct_rows(reference)
    # Shuffled, so that a row with many neighbours soon meets one.
    order = np.random.default_rng(0).permutation(len(first))
    others, probes = reference[first[order]], own[spread_sample(len(own), _CALIBRATION_ROWS)]
    single = probes[np.bincount(own)[probes] == 1]  # the others are nearest to their twins
    usual = _distances(columns, reference[first[single]], others, skip=np.argsort(order)[single])
    usual = np.pad(usual, (0, len(probes) - len(single)))
    reach = max(1.1 * float(np.quantile(usual, _USUAL)), _MIN_REACH)
    unlike[~unlike] = _distances(columns, rows[~unlike], others, enough=reach) > reach
    return unlike[codes]


def _distances(
    columns: Sequence[Column],
    rows: Floats,
    others: Floats,
    *,
    skip: Ints | None = None,
    enough: float = 0.0,
) -> Floats:
    """To the nearest of `others`, in standard deviations; the search stops within `enough`."""
    from causalfair.engines.diagnostics.overlap_kernel import TILE, nearest

    scale = np.array([1.0 if column.unordered else column.scale for column in columns])
    apart = np.array([2 / column.scale**2 if column.unordered else 0.0 for column in columns])
    left_out = np.full(len(rows), -1) if skip is None else skip
    # The padding is never nearer than a real row: it is infinitely far, or differs in every label.
    padded = np.pad(others / scale, ((0, -len(others) % TILE), (0, 0)), constant_values=np.inf)
    tiles = np.ascontiguousarray(padded.reshape(-1, TILE, len(columns)).transpose(0, 2, 1))
    rows, limit = np.ascontiguousarray(rows / scale), (enough * (1 - 1e-12)) ** 2

    def search(part: slice) -> Floats:
        squares = np.full(len(rows[part]), np.inf)
        nearest(rows[part], tiles, apart, left_out[part], limit, np.empty(TILE), squares)
        return np.asarray(np.sqrt(squares))

    found = in_parallel(search, slices(len(rows), 1, _QUERY_BLOCK))
    return np.asarray(np.concatenate([np.empty(0), *found]))
