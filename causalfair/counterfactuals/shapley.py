"""Shapley values of many games at once: each player's fair share of what all achieve together."""

from collections.abc import Callable
from math import comb

import numpy as np

from causalfair._utils.arrays import Bools, Floats, Ints, distinct
from causalfair.engines.simulation import hashed

_CELLS_AT_ONCE = 2**22
_ROUNDING = 1e-13


def shapley(
    playing: Bools, worth: Callable[[Ints, Bools], Floats], budget: Ints | int, seeds: Ints
) -> Floats:
    """Share out what each game's players are worth together, by game and player.

    `playing` marks by game the players who can make a difference. `worth` takes a game and its
    members in each row, and is zero without members. A game with more coalitions than its `budget`
    is played in random orders, which its seed alone chooses. Their errors average out over many
    games, and each game's shares still sum exactly.
    """
    shares, counts = np.zeros(playing.shape), playing.sum(axis=1)
    exact = 2.0 ** np.minimum(counts, 62) <= budget
    orders = np.where(exact, 0, np.maximum(budget // np.maximum(counts, 1), 1))
    costs = np.where(exact, 2 ** np.minimum(counts, 62), orders * counts)
    turn = costs.cumsum() * playing.shape[1] // _CELLS_AT_ONCE
    for games in np.split(np.arange(len(turn)), np.flatnonzero(np.diff(turn)) + 1):
        if not len(games := games[counts[games] > 0]):
            continue
        first, kind = distinct([counts[games], orders[games]], len(games))
        plans = [
            _Plan(games[kind == k], playing, int(orders[game]), seeds)
            for k, game in enumerate(games[first])
        ]
        values = worth(
            np.concatenate([plan.games.repeat(plan.size) for plan in plans]),
            np.vstack([plan.members() for plan in plans]),
        )
        ends = np.cumsum([plan.size * len(plan.games) for plan in plans])
        for plan, own in zip(plans, np.split(values, ends[:-1]), strict=True):
            shares[plan.games[:, None], plan.players] = plan.shares(own.reshape(-1, plan.size))
    return shares


class _Plan:
    """The coalitions to try in some games with equally many players: all, or those of orders."""

    def __init__(self, games: Ints, playing: Bools, n_orders: int, seeds: Ints) -> None:
        self.games, self.width = games, playing.shape[1]
        self.players = np.nonzero(playing[games])[1].reshape(len(games), -1)
        count, self.turns = self.players.shape[1], None
        if not n_orders:
            self.inside = (np.arange(1, 2**count)[None, :, None] >> np.arange(count)) % 2 > 0
        else:
            # Every second order is the one before it reversed, which cancels much of their error.
            order = np.arange(n_orders)[:, None]
            start = seeds[games, None, None].astype(np.uint64)
            lots = hashed(start, [order // 2, self.players[:, None]])
            self.turns = np.where(order % 2, ~lots, lots).argsort(axis=2).argsort(axis=2)
            inside = self.turns[:, :, None] <= np.arange(count)[:, None]
            self.inside = inside.reshape(len(games), -1, count)
        self.size = self.inside.shape[1]

    def members(self) -> Bools:
        """Mark the members, with a row for each game and coalition."""
        members = np.zeros((len(self.games), self.size, self.width), dtype=bool)
        np.put_along_axis(members, self.players[:, None], self.inside, axis=2)
        return members.reshape(-1, self.width)

    def shares(self, values: Floats) -> Floats:
        """Turn the coalitions' worths, by game, into the players' shares."""
        count = self.players.shape[1]
        if self.turns is not None:
            gains = np.diff(values.reshape(self.turns.shape), axis=2, prepend=0)
            return np.asarray(np.take_along_axis(gains, self.turns, axis=2).mean(axis=1))
        # The chance that a given set of k others is just who comes before a player.
        chance = np.array([1 / (count * comb(count - 1, k)) for k in range(count)] + [0.0])
        sizes = self.inside[0].sum(axis=1, keepdims=True)
        shares = values @ np.where(self.inside[0], chance[sizes - 1], -chance[sizes])
        # What rounding leaves to a player who never makes a difference must not pass for a reason.
        rounding = _ROUNDING * np.abs(values).max(axis=1, keepdims=True)
        return np.where(np.abs(shares) > rounding, shares, 0)
