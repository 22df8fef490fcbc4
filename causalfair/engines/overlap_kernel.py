"""The search for a similar training row; see `diagnostics.py`.

Two rows are at least as far apart as their distances from a central row differ. So the rows lie
in tiles by that distance, their radius, and a search spreads out from its own.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from causalfair._utils.arrays import Floats, Ints, slices
from causalfair._utils.jit import compiled
from causalfair._utils.threads import in_parallel
from causalfair.inputs.columns import Column

TILE = 64
_TASKS = 8  # few, since each costs a little to start
_SLACK = 1e-9  # covers the rounding of a radius, relative to its size


class Tiles(NamedTuple):
    """Rows to search among, in standard deviations."""

    scale: Floats
    apart: Floats  # above 0 for a column of labels: what two that differ add to a squared distance
    centre: Floats
    values: Floats  # by tile, column and place
    row: Ints  # by tile and place
    inner: Floats  # each tile's least radius
    outer: Floats  # and its greatest

    @classmethod
    def of(cls, columns: Sequence[Column], rows: Floats) -> "Tiles":
        """Sort the rows into tiles. The last row is repeated to fill its tile."""
        scale = np.array([1.0 if column.unordered else column.scale for column in columns])
        apart = np.array([2 / column.scale**2 if column.unordered else 0.0 for column in columns])
        rows = rows / scale
        # Labels are numbered from the commonest.
        centre = np.where(apart > 0, 0, rows.mean(axis=0))
        radius = _radii(rows, centre, apart)
        row = np.pad(np.argsort(radius), (0, -len(rows) % TILE), "edge").reshape(-1, TILE)
        values = np.ascontiguousarray(rows[row].transpose(0, 2, 1))
        return cls(scale, apart, centre, values, row, radius[row[:, 0]], radius[row[:, -1]])

    def distances(
        self, rows: Floats, *, skip: Ints | None = None, least: float = 0.0, most: float = np.inf
    ) -> Floats:
        """Measure each row's distance to the nearest in the tiles, leaving out the one in `skip`.

        Distances are clipped to `most` and to just under `least`, which shortens the search.
        """
        left_out = np.full(len(rows), -1) if skip is None else np.ascontiguousarray(skip)
        squares, enough = np.full(len(rows), most**2), (least * (1 - 1e-12)) ** 2

        def search(part: slice) -> None:
            scaled = np.divide(rows[part], self.scale, order="C")
            radii = _radii(scaled, self.centre, self.apart)
            start = np.searchsorted(self.outer, radii)
            nearest(scaled, radii, start, self, left_out[part], enough, squares[part])

        list(in_parallel(search, slices(len(rows), _TASKS, len(rows) + _TASKS)))
        return np.asarray(np.sqrt(squares))


def _radii(rows: Floats, centre: Floats, apart: Floats) -> Floats:
    squares = np.where(apart > 0, apart * (rows != centre), (rows - centre) ** 2)
    return np.asarray(np.sqrt(squares.sum(axis=1)))


@compiled
def nearest(
    rows: Floats, radii: Floats, start: Ints, tiles: Tiles, skip: Ints, enough: float, out: Floats
) -> None:
    """Lower `out` to each row's least squared distance, or to `enough` if that is more.

    A row's search begins at the tile that `start` gives.
    """
    apart, values, inner, outer = tiles.apart, tiles.values, tiles.inner, tiles.outer
    work = np.empty(TILE)
    for i in range(len(rows)):
        radius, least, above, below = radii[i], out[i], start[i], start[i] - 1
        while least > enough and (below >= 0 or above < len(inner)):
            inward = radius - outer[below] if below >= 0 else np.inf
            outward = inner[above] - radius if above < len(inner) else np.inf
            # Written so that a radius that is not a number ends the search too.
            if not min(inward, outward) * (1 - _SLACK) - _SLACK * radius <= np.sqrt(least):
                break
            if inward < outward:
                tile, below = below, below - 1
            else:
                tile, above = above, above + 1
            for j in range(TILE):
                work[j] = 0.0
            for k in range(len(apart)):
                value, step = rows[i, k], apart[k]
                if step > 0:
                    for j in range(TILE):
                        work[j] += 0.0 if values[tile, k, j] == value else step
                else:
                    for j in range(TILE):
                        work[j] += (values[tile, k, j] - value) * (values[tile, k, j] - value)
            nearer, near_enough = False, False
            for j in range(TILE):
                counts = tiles.row[tile, j] != skip[i]
                nearer |= counts & (work[j] < least)
                near_enough |= counts & (work[j] <= enough)
            if near_enough:
                least = enough
            for j in range(TILE if nearer and not near_enough else 0):
                if tiles.row[tile, j] != skip[i]:
                    least = min(least, work[j])
        out[i] = least
