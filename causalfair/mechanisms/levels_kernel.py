"""Compiled loops over a column's levels: look-ups, Gumbel-max draws, softmax and Adam."""

from typing import Any

import numpy as np

from causalfair._utils.arrays import Floats, Ints
from causalfair._utils.jit import compiled

_LOWEST = -64.0  # a logit further below the top counts as this: a chance of 1e-28
_RUN = 64
_MOST_BITS = np.int64(2**63 - 1)
_MOMENTUM = 0.9
_F32 = np.float32  # a plain number would widen the sums to 64 bits


@compiled
def search_rows(table: Floats, row: Ints, level: Floats, out: Ints) -> None:
    """Write where each `row` of the table first reaches its `level`, or else its last position."""
    for i in range(len(row)):
        own, position, width = row[i], 0, table.shape[1]
        while width > 1:
            half = width // 2
            position += half * (table[own, position + half - 1] < level[i])
            width -= half
        out[i] = position


@compiled
def transitions(p: Floats, q: Floats, order: Ints, level: Ints, out: Floats) -> None:
    """Write the chances of `gumbel_max_transitions` over zeros. `order` sorts the ratios p / q."""
    below = np.zeros(p.shape[1])  # by rank: the sum of q over lower ratios
    for i in range(len(p)):
        for rank in range(1, len(below)):
            below[rank] = below[rank - 1] + q[i, order[i, rank - 1]]
        above, integral, last_ratio, last_height = 0.0, 0.0, 0.0, 0.0
        for rank in range(len(below) - 1, -1, -1):
            k = order[i, rank]
            above += p[i, k]
            if last_height > 0 or k == level[i]:  # no level with a higher ratio can take over
                ratio = p[i, k] / q[i, k]
                height = above + ratio * below[rank]
                if k == level[i]:
                    out[i, k] = 1 / height
                else:
                    integral += (last_ratio - ratio) / last_height / height
                    out[i, k] = q[i, k] * integral
                last_ratio, last_height = ratio, height


@compiled
def draw_levels(
    p: Floats, q: Floats, row: Ints, own: Ints, case: Ints, uniform: Floats, r: Floats, out: Ints
) -> None:
    """Draw Gumbel-max transitions among many levels into `out`, without sorting the levels.

    A case has the chances `p[row]` as seen and `q` as changed. Draws come case by case, and `r` is
    scratch space.

    In the terms of `gumbel_max_transitions`, a draw u keeps its level if u <= 1 / F(r_own).
    Otherwise F(t) = 1 / u has a root t, and the new level is one with r < t, in proportion to q.
    Between two ratios those candidates stay the same, so u's place in that stretch is a fresh
    uniform number.
    """
    stay = 0.0
    for draw in range(len(case)):
        c = case[draw]
        seen, changed = p[row[c]], q[c]
        if draw == 0 or c != case[draw - 1]:
            for k in range(len(r)):
                r[k] = seen[k] / changed[k]
            above, below = _line(seen, changed, r, r[own[c]])
            stay = 1 / (above + r[own[c]] * below)
        u = uniform[draw]
        out[draw] = own[c] if u <= stay else _new_level(seen, changed, r, own[c], u)


@compiled
def _line(p: Floats, q: Floats, r: Floats, t: float) -> tuple[float, float]:
    """Compute the intercept and slope of F just below t."""
    above, below = 0.0, 0.0
    for k in range(len(r)):
        is_below = np.float64(r[k] < t)  # with a branch instead, the loop is not vector code
        above += p[k] * (1 - is_below)
        below += q[k] * is_below
    return above, below


@compiled
def _new_level(p: Floats, q: Floats, r: Floats, own: int, u: float) -> int:
    """Find the level to which the uniform number `u` leads, given that it leaves its own."""
    # F is convex, so Newton's steps from the right end in the stretch that holds the root.
    t = r[own]
    above, below = _line(p, q, r, t)
    while below > 0:
        root = (1 / u - above) / below
        intercept, slope = _line(p, q, r, root)
        if not 0 < slope < below:
            break
        t, above, below = root, intercept, slope
    left, right = _stretch(r, t, r[own])
    high, low = 1 / (above + left * below), 1 / (above + right * below)
    return _candidate(q, r, t, below * max(u - low, 0.0) / max(high - low, 1e-300), own)


@compiled
def _stretch(r: Floats, t: float, most: float) -> tuple[float, float]:
    """Find the largest ratio below t, or 0, and the least of the others and `most`."""
    # Positive floats are ordered as their bits are, and only integers' extremes become vector code.
    bits, limit = r.view(np.int64), np.float64(t).view(np.int64)
    left, right = np.int64(0), np.float64(most).view(np.int64)
    for k in range(len(bits)):
        each = bits[k]
        left = max(left, each if each < limit else np.int64(0))
        right = min(right, _MOST_BITS if each < limit else each)
    return np.int64(left).view(np.float64), np.int64(right).view(np.float64)


@compiled
def _candidate(q: Floats, r: Floats, t: float, remaining: float, own: int) -> int:
    """Find the level at which the sum of q over the ratios below t passes `remaining`."""
    start = 0
    while start + _RUN < len(r):  # whole runs are summed at once, and skipped
        stop = start + _RUN
        total = _line(q[start:stop], q[start:stop], r[start:stop], t)[1]
        if total > remaining:
            break
        start, remaining = stop, remaining - total
    for k in range(start, len(r)):
        remaining -= q[k] * (r[k] < t)  # no branch, which would be mispredicted half the time
        if remaining < 0:
            return k
    for k in range(len(r) - 1, -1, -1):  # only rounding leaves any over
        if r[k] < t:
            return k
    return own


@compiled
def softmax_in_place(logits: Floats) -> None:
    """Apply the softmax to rows whose largest logit is 0, to a relative error below 1e-12.

    It computes `exp` by a series that the compiler turns into vector instructions, as NumPy's is
    several times slower on processors without AVX-512. The gain and the accuracy rest on numba's
    compiler, so its version is bounded and both are tested.
    """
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


@compiled
def misses_in_place(
    logits: Floats, level: Ints, weights: Floats, rare: Any, coefficients: Floats, gradient: Floats
) -> None:
    """Turn a batch's float32 logits into weighted chances, less 1 for the level that was seen.

    `rare` holds the starts, columns and values of a sparse design. Its part of the logits is added
    first, from its `coefficients`, and its part of the gradient is added to `gradient`.
    """
    starts, columns, values = rare
    for i in range(len(logits)):
        row = logits[i]
        for entry in range(starts[i], starts[i + 1]):
            own, value = coefficients[columns[entry]], values[entry]
            for k in range(len(row)):
                row[k] += value * own[k]
        # The seen level's logit serves as the top, since a maximum does not become vector code.
        top, total = row[level[i]], _F32(0)
        for k in range(len(row)):
            x = min(max(row[k] - top, _F32(-30)), _F32(30)) * _F32(1 / 128)
            value = _F32(1 / 6) + x * (_F32(1 / 24) + x * _F32(1 / 120))
            value = _F32(1) + x * (_F32(1) + x * (_F32(1 / 2) + x * value))
            for _ in range(7):
                value *= value
            row[k] = value
            total += value
        scale = weights[i] / total
        for k in range(len(row)):
            row[k] *= scale
        row[level[i]] -= weights[i]
        for entry in range(starts[i], starts[i + 1]):
            own, value = gradient[columns[entry]], values[entry]
            for k in range(len(row)):
                own[k] += value * row[k]


@compiled
def adam_step(
    free: Floats, gradient: Floats, mean: Floats, square: Floats, rates: Floats, forgetting: float
) -> None:
    """Take one step of Adam in float32, with a rate for each row, and update its moments."""
    for i in range(len(free)):
        own, slopes, means, squares, rate = free[i], gradient[i], mean[i], square[i], rates[i]
        for k in range(len(own)):
            means[k] += _F32(1 - _MOMENTUM) * (slopes[k] - means[k])
            squares[k] += _F32(forgetting) * (slopes[k] * slopes[k] - squares[k])
            own[k] -= rate * means[k] / (np.sqrt(squares[k]) + _F32(1e-6))
