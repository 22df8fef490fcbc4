"""Choosing one candidate per group, by a loss that ties the groups together."""

import numpy as np

from causalfair._utils.arrays import Floats, Ints

_MAX_ENUMERATED = 3


def best_combination(errors: Floats, rates: Floats, strength: float) -> Ints:
    """Minimise the sum of errors, plus `strength` times the rates' distances from their mean.

    `errors` is by group and candidate; `rates` by group, candidate and rate. The minimum is
    exact up to three groups, and found by coordinate descent above that.
    """
    n_groups, n_candidates = errors.shape
    alone: Ints = errors.argmin(axis=1)
    if not (strength and rates.size):
        return alone
    each = np.arange(n_groups)

    def loss(combinations: Ints) -> Floats:
        chosen = rates[each, combinations]
        spread = np.abs(chosen - chosen.mean(axis=1, keepdims=True)).sum(axis=(1, 2))
        return np.asarray(errors[each, combinations].sum(axis=1) + strength * spread)

    def best(combinations: Ints) -> Ints:
        return np.asarray(combinations[loss(combinations).argmin()])

    if n_groups <= _MAX_ENUMERATED:
        blocks = np.indices([n_candidates] * n_groups).reshape(n_groups, n_candidates, -1)
        return best(np.array([best(block) for block in blocks.transpose(1, 2, 0)]))

    # Descent cannot move all groups together, so it starts from the best common rate.
    centres = rates.mean(axis=0)[:, None, None]
    near = (errors + strength * np.abs(rates - centres).sum(axis=3)).argmin(axis=2)
    current = best(np.vstack([near, alone]))
    while True:
        start = current
        for group in each:
            options = np.tile(current, (n_candidates + 1, 1))  # the first one stays, and wins ties
            options[1:, group] = np.arange(n_candidates)
            current = best(options)
        if loss(current[None])[0] >= loss(start[None])[0]:
            return current
