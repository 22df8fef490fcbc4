"""The search for the cheapest change that a model accepts, for many people at once.

A plan gives each lever a way and an allowance of effort. The search tries each lever alone, then
breeds plans from the near misses, and trims what it finds. Only a plan that costs less than the
person's best route so far reaches the model.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from causalfair._utils.arrays import Bools, Floats, Ints, take_rows
from causalfair.followups.recourse.actions import UNLIMITED, Actions, Switch

# From people and encoded rows for them: whether each row is accepted, and how good its score is.
Judge = Callable[[Ints, Floats], tuple[Bools, Floats]]

# The shares of a lever's reach that are tried alone, in four calls of the model.
_LADDER = ((1 / 4, 1 / 2, 1), (1 / 8, 3 / 4), (3 / 8, 5 / 8, 7 / 8), (1 / 32, 1 / 2, 1))
_NEAR_MISSES = 16
_PLANS_PER_LEVER = 5
_CUTS = 4


class Routes(NamedTuple):
    """Each person's cheapest accepted plan, and the encoded row that it leads to."""

    effort: Floats  # infinite where none was found
    spent: Floats  # by lever
    ways: Ints
    values: Floats

    def take(self, rows: Ints) -> "Routes":
        return Routes(self.effort[rows], self.spent[rows], self.ways[rows], self.values[rows])


class _Phase(NamedTuple):
    """How new plans are bred. The shares are of the plans in a round."""

    budget: float  # the most that a plan may cost, over the best route's effort
    fresh: float  # the share that are drawn at random
    crossed: float  # that mix two parents; the rest change one lever of one parent
    from_best: float  # whose parent is the best route, and not a near miss
    filled: float  # that spend the whole budget
    least_cut: float  # the smallest share of a route that trimming tries to take back
    patience: tuple[int, int]  # rounds without a gain, for the smallest and for large efforts
    on_steps: int  # times that patience, where the score moves in steps
    most_rounds: int


# Trees accept small islands, which only a wide search finds. A smooth model needs the polish.
_EXPLORE = _Phase(0.95, 0.25, 0.25, 0.2, 0.3, 0.1, (4, 12), 2, 32)
_POLISH = _Phase(0.993, 0.0, 0.0, 0.6, 1.0, 0.004, (1, 3), 1, 10)


class RouteSearch:
    """Finds the routes of people whose encoded rows are `own`.

    Everyone gets the same random numbers, so nobody's route depends on who else is searched.
    """

    def __init__(self, actions: Actions, own: Floats, judge: Judge) -> None:
        self.actions, self.own, self.judge = actions, own, judge
        n, d = shape = len(own), len(actions.levers)
        self.everyone, self.reach = np.arange(n), actions.reach(own)  # by person, lever and way
        self.n_ways = np.array([lever.n_ways for lever in actions.levers])
        self.switches = np.array([isinstance(lever, Switch) for lever in actions.levers])
        self.best = Routes(np.full(n, np.inf), np.zeros(shape), np.zeros(shape, int), own.copy())
        self.good_ways = np.zeros(shape, int)  # in which each lever did best alone
        self.stepwise = np.zeros(n, dtype=bool)  # whether different plans gave the very same score
        # The refused plans with the best scores, best first.
        self.miss_merit = np.full((n, _NEAR_MISSES), -np.inf)
        self.miss_spent = np.zeros((n, _NEAR_MISSES, d))
        self.miss_ways = np.zeros((n, _NEAR_MISSES, d), int)

    def run(self) -> Routes:
        """Search, and give each person's best route."""
        accepted = self.judge(self.everyone, self.own)[0]  # as a twin may be
        self.best.effort[accepted] = 0
        self._try_alone()
        for phase in (_EXPLORE, _POLISH):
            self._evolve(phase)
        return self.best

    def _attempt(self, people: Ints, ways: Ints, allowances: Floats) -> Floats:
        """Try plans, given by person, plan and lever, and return the merits of their scores.

        A cheaper route becomes the person's best, and a near miss is remembered.
        """
        n, m, d = allowances.shape
        ways, owner = np.broadcast_to(ways, allowances.shape), people.repeat(m)
        values, spent = self.actions.carry_out(
            take_rows(self.own, owner), ways.reshape(-1, d), allowances.reshape(-1, d)
        )
        effort = spent.sum(axis=1)
        asked = np.flatnonzero((effort > 0) & (effort < self.best.effort[owner]))
        accepted, merit = np.zeros(n * m, dtype=bool), np.full(n * m, -np.inf)
        if len(asked):
            accepted[asked], merit[asked] = self.judge(owner[asked], take_rows(values, asked))
        won = np.where(accepted, effort, np.inf).reshape(n, m).argmin(axis=1) + m * np.arange(n)
        won = won[accepted[won]]
        for kept, new in zip(self.best, (effort, spent, ways.reshape(-1, d), values), strict=True):
            kept[owner[won]] = new[won]
        self._remember(people, merit.reshape(n, m), spent.reshape(n, m, d), ways)
        return merit.reshape(n, m)

    def _remember(self, people: Ints, merit: Floats, spent: Floats, ways: Ints) -> None:
        """Keep the best-scoring plans that are clearly cheaper than the best route."""
        merit = np.hstack([self.miss_merit[people], merit])
        spent = np.hstack([self.miss_spent[people], spent])
        ways = np.hstack([self.miss_ways[people], ways])
        effort, each = spent.sum(axis=2), np.arange(len(people))[:, None]
        merit[effort > (_EXPLORE.budget + 0.001) * self.best.effort[people, None]] = -np.inf
        # Of plans with the same score, the cheapest is enough.
        order = np.lexsort((effort, -merit), axis=1)
        merit = merit[each, order]
        repeated = (merit[:, 1:] == merit[:, :-1]) & np.isfinite(merit[:, 1:])
        self.stepwise[people] |= (repeated & (np.diff(effort[each, order]) > 1e-6)).any(axis=1)
        merit[:, 1:][repeated] = -np.inf
        kept = np.argsort(-merit, axis=1, kind="stable")[:, :_NEAR_MISSES]
        self.miss_merit[people], kept = merit[each, kept], order[each, kept]
        self.miss_spent[people], self.miss_ways[people] = spent[each, kept], ways[each, kept]

    def _try_alone(self) -> None:
        """Try each lever alone in each of its ways, and then all at their best together."""
        top, amounts = np.full(self.good_ways.shape, -np.inf), np.zeros(self.good_ways.shape)
        for call, shares in enumerate(_LADDER):
            tried = [
                (lever, way, share)
                for lever, count in enumerate(self.n_ways)
                for way in range(count)
                for share in shares
                if not self.switches[lever] or (call == 0 and share == 1)
            ]
            if not tried:
                break
            levers, ways, parts = map(np.array, zip(*tried, strict=True))
            budget = _EXPLORE.budget * self.best.effort[:, None]
            amount = np.minimum(self.reach[:, levers, ways], budget) * parts
            plans = amount[:, :, None] * np.eye(len(self.n_ways))[levers]
            merit = self._attempt(self.everyone, ways[:, None], plans)
            for k, (lever, way, _) in enumerate(tried):
                better = merit[:, k] > top[:, lever]
                top[better, lever], amounts[better, lever] = merit[better, k], amount[better, k]
                self.good_ways[better, lever] = way
        plans = np.stack([amounts, np.full(amounts.shape, UNLIMITED)], axis=1)
        self._attempt(self.everyone, self.good_ways[:, None], plans)

    def _evolve(self, phase: _Phase) -> None:
        """Breed plans for each person, until too many rounds in a row bring no gain."""
        rng, idle = np.random.default_rng(0), np.zeros(len(self.own))
        whole_reach = self.reach.max(axis=2).sum(axis=1)
        for _ in range(phase.most_rounds):
            before = self.best.effort.copy()
            # A larger effort leaves more room for a cheaper route, and none leaves most.
            room = before / np.maximum(whole_reach, 1e-100)
            patience = np.interp(room, (0, 0.3), phase.patience)
            patience[self.stepwise] *= phase.on_steps
            if not len(people := np.flatnonzero((idle < patience) & (before > 0))):
                break
            ways, plans = self._breed(people, phase, rng)
            best_ways, trimmed = self._trim(people, phase, rng)
            trimmed[idle[people] > 0] = 0  # that route has been trimmed already
            self._attempt(people, np.hstack([ways, best_ways]), np.hstack([plans, trimmed]))
            idle = np.where(self.best.effort < before * (1 - phase.least_cut / 4), 0, idle + 1)

    def _breed(self, people: Ints, phase: _Phase, rng: np.random.Generator) -> tuple[Ints, Floats]:
        """Make one round of plans within the budget: their ways and their allowances."""
        d = len(self.n_ways)
        m = _PLANS_PER_LEVER * max(d, 3)
        kind = rng.random((m, 1))
        fresh, crossed = kind < phase.fresh, kind > 1 - phase.crossed
        mutated = np.eye(d, dtype=bool)[np.arange(m) % d]

        # Each lever inherits from a parent: 0 is the best route, and the rest are near misses.
        ranks = 1 + rng.exponential([3, 6], (m, 2)).astype(int) % _NEAR_MISSES
        first = np.where(rng.random((m, 1)) < phase.from_best, 0, ranks[:, :1])
        parent = np.where(crossed & (rng.random((m, d)) < 0.5), ranks[:, 1:], first)
        genes = people[:, None, None], parent, np.arange(d)
        plans = np.hstack([self.best.spent[:, None], self.miss_spent])[genes]
        ways = np.hstack([self.best.ways[:, None], self.miss_ways])[genes]
        at_random = rng.random((m, d)) < np.where(self.switches, 0.6, 0.3)
        other = np.where(
            at_random, rng.integers(self.n_ways, size=(m, d)), self.good_ways[genes[::2]]
        )
        ways = np.where((plans == 0) | fresh | (mutated & self.switches), other, ways)

        reach = self.reach[genes[0], genes[2], ways]
        budget = phase.budget * self.best.effort[people, None, None]
        budget = np.minimum(budget, reach.sum(axis=2, keepdims=True))
        # Most steps are small. Some take a lever to its limit, or leave it out.
        step = rng.normal(size=(m, 1)) * np.exp(rng.uniform(np.log(0.04), np.log(0.7), (m, 1)))
        step = np.where(rng.random((m, 1)) < 0.15, np.sign(step), step)
        drawn = rng.exponential(size=(m, d)) * (mutated | (rng.random((m, d)) < 2.5 / d))
        drawn *= (1 - rng.random((m, 1)) ** 2 / 2) / drawn.sum(axis=1, keepdims=True)
        plans = np.where(fresh, drawn * budget, plans + (mutated & ~crossed) * step * budget)
        plans = np.where(self.switches, reach * (plans > 0) * (reach <= budget), plans)
        plans = np.clip(plans, 0, np.minimum(reach, budget))

        # The other levers pay for what goes over the budget, or take what is left of it.
        excess = plans.sum(axis=2, keepdims=True) - budget
        excess = np.where(~fresh & (rng.random((m, 1)) < phase.filled), excess, excess.clip(0))
        shares = plans * (~mutated * rng.exponential(size=(m, d)) ** 2 + 1e-9) * ~self.switches
        plans = np.clip(plans - excess * _over_sum(shares, shares), 0, reach)
        plans *= np.minimum(_over_sum(budget, plans), 1)
        # Another lever may have carried this one further from its limit than `reach` says.
        return ways, np.where((plans == reach) & (plans > 0), UNLIMITED, plans)

    def _trim(self, people: Ints, phase: _Phase, rng: np.random.Generator) -> tuple[Ints, Floats]:
        """Make plans that take back some of the best route: of all its amounts, or of one lever."""
        d = len(self.n_ways)
        cuts = phase.least_cut ** ((np.arange(_CUTS) + rng.random((d + 1, 1))) / _CUTS)
        cuts[1:, 0] = 1  # a lever may not be needed at all
        levers = np.vstack([~self.switches, np.eye(d)])
        kept = 1 - (cuts[:, :, None] * levers[:, None]).reshape(-1, d)
        plans = self.best.spent[people, None] * kept
        return np.broadcast_to(self.best.ways[people, None], plans.shape), plans


def _over_sum(values: Floats, plans: Floats) -> Floats:
    """Divide by the sum over each plan's levers, which may be 0."""
    return np.asarray(values / np.maximum(plans.sum(axis=2, keepdims=True), 1e-100))
