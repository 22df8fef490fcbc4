"""Shapley values: each player's fair share of what all achieve together."""

from collections.abc import Callable
from math import comb

import numpy as np

from causalfair._utils.arrays import Bools, Floats, Ints

_ALWAYS_EXACT = 3  # players


def shapley(
    n_players: int, worth: Callable[[Bools], Floats], max_coalitions: int
) -> tuple[Floats, bool]:
    """Find the shares, which sum to the worth of all less that of none, and if they are exact.

    `worth` takes a row of memberships for each coalition.
    """
    if n_players == 0:
        return np.zeros(0), True
    if 2**n_players <= max_coalitions:
        ids, bits = np.arange(2**n_players), 1 << np.arange(n_players)
        members = (ids[:, None] & bits) > 0
        values = worth(members)
        weights = np.array([1 / (n_players * comb(n_players - 1, k)) for k in range(n_players)])
        shares = [
            weights[members[without].sum(axis=1)] @ (values[without | bit] - values[without])
            for bit in bits
            for without in [ids[ids & bit == 0]]
        ]
        return np.array(shares), True
    rng = np.random.default_rng(0)
    turns = np.array(
        [rng.permutation(n_players) for _ in range(max_coalitions // n_players // 2 + 1)]
    )
    turns = np.vstack([turns, n_players - 1 - turns])
    members = turns[:, None, :] < np.arange(n_players + 1)[:, None]
    gains = np.diff(worth(members.reshape(-1, n_players)).reshape(len(turns), -1), axis=1)
    return np.take_along_axis(gains, turns, axis=1).mean(axis=0), False


def mean_shapley(
    n_players: int, weights: Floats, worth: Callable[[Ints, Bools], Floats], budget: int
) -> Floats:
    """Sum the weighted shares in many games; `worth` takes a game and members per row.

    Past `budget` evaluations each game gets random orders of its own. Their errors average out
    over the games, and the shares still sum exactly.
    """
    n_games = len(weights)
    games = np.arange(n_games)
    if n_players <= _ALWAYS_EXACT or 2**n_players * n_games <= budget:

        def total(members: Bools) -> Floats:
            values = worth(np.tile(games, len(members)), members.repeat(n_games, axis=0))
            return values.reshape(len(members), n_games) @ weights

        return shapley(n_players, total, 2**n_players)[0]
    repeats = max(1, budget // (n_games * n_players))
    games = np.tile(games, repeats)
    turns = np.random.default_rng(0).random((len(games), n_players)).argsort(axis=1)
    gains = np.diff([worth(games, turns < turn) for turn in range(n_players + 1)], axis=0).T
    return np.asarray(weights[games] @ np.take_along_axis(gains, turns, axis=1) / repeats)
