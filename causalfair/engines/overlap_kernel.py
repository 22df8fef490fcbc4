"""The inner loop of the search for a similar training row; see `diagnostics.py`."""

from causalfair._utils.arrays import Floats, Ints
from causalfair._utils.jit import compiled

TILE = 64


@compiled
def nearest(
    rows: Floats, tiles: Floats, apart: Floats, skip: Ints, enough: float, work: Floats, out: Floats
) -> None:
    """Write each row's least squared distance to `out`, or the first that is at most `enough`.

    `tiles` holds the other rows by tile, column and place. Where `apart` is above 0, a column
    holds labels, and two that differ add that much. `skip` is the other row to leave out.
    """
    for i in range(len(rows)):
        for tile in range(len(tiles)):
            for j in range(TILE):
                work[j] = 0.0
            for k in range(len(apart)):
                value, step, others = rows[i, k], apart[k], tiles[tile, k]
                if step > 0:
                    for j in range(TILE):
                        work[j] += 0.0 if others[j] == value else step
                else:
                    for j in range(TILE):
                        work[j] += (others[j] - value) * (others[j] - value)
            least, nearer = out[i], False
            for j in range(TILE):
                nearer |= work[j] < least
            for j in range(TILE if nearer else 0):
                if work[j] < out[i] and tile * TILE + j != skip[i]:
                    out[i] = work[j]
            if out[i] <= enough:
                break
