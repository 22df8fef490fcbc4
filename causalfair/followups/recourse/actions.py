"""What people may change, what that costs, and what follows from it in the other columns."""

from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, Self

import numpy as np
import pandas as pd
from pandas.api.types import is_list_like

from causalfair._utils.arrays import Bools, Floats, Ints, take_rows
from causalfair.counterfactuals.question import Question
from causalfair.engines.base import CounterfactualEngine
from causalfair.engines.intervention import Intervention, check_set_columns, read_values
from causalfair.engines.steps import Step
from causalfair.followups.recourse.ties import Tie, tied_pairs
from causalfair.inputs.columns import Column, Kind, Schema, on_code
from causalfair.inputs.errors import InputError, InputTypeError, listing, suggestion
from causalfair.mechanisms.cases import Cases, Draws
from causalfair.mechanisms.relations import dummy_sets

UNLIMITED = 1e100  # an allowance that pays for any change of finite cost

_SIGNS = {"up": (1,), "down": (-1,), "any": (1, -1)}
_SWITCH = 0.5  # the shift in percentile between the two values of any yes-or-no column
_FAR = 1e4  # training ranges, to which a scale of effort is extended
_HALVINGS = 16
_SLACK = 1 + 1e-9  # so that an effort which was spent once buys the same change again


class Slider:
    """A column whose values have an order. Its ways of changing are up, down, or both."""

    def __init__(self, column: Column, allowed: Any, cost: Any) -> None:
        self.columns, self.column, self.cost = (column.name,), column, cost
        self.allowed, self.stops = allowed, column.values
        self.signs = np.array(_SIGNS[allowed if isinstance(allowed, str) else "any"])
        # Below, between and above the stops: whether the values there are valid too.
        self.open = np.full(len(self.stops) + 1, column.kind is not Kind.DISCRETE)
        self.open[[0, -1]] = column.kind is not Kind.DISCRETE or column.step > 0
        for mass in np.searchsorted(self.stops, column.masses):
            self.open[mass : mass + 2] &= np.isin([mass, mass + 1], [0, len(self.stops)])
        if isinstance(allowed, tuple):
            self.allowed = _range(column, allowed)
        elif is_list_like(allowed):
            self.stops = np.unique(_encoded(column, allowed))
            self.open, self.allowed = np.zeros(len(self.stops) + 1, bool), self.stops[[0, -1]]
        far = _FAR * (np.ptp(column.values) or 1.0)
        self.knots = np.r_[column.values[0] - far, column.values, column.values[-1] + far]
        ranks = (column.counts.cumsum() - column.counts / 2) / column.counts.sum()
        self.scale = np.r_[-_FAR, ranks, 1 + _FAR]
        if isinstance(cost, Real):
            self.knots = self.knots[[0, -1]]
            self.scale = float(cost) * self.knots

    @property
    def n_ways(self) -> int:
        return len(self.signs)

    def pull(
        self, own: Floats, start: Floats, way: Ints, allowance: Floats
    ) -> tuple[Floats, Floats]:
        """Move each value from `start` as far as an allowance pays for. Return it and its cost."""
        own, start, sign = own[:, 0], start[:, 0], self.signs[way]
        low, high = self._limits(own)
        end = np.where(sign > 0, high, low)
        far = self._farthest(start, end, sign, allowance * _SLACK)
        new = self._valid(np.where(sign * far < sign * end, far, end), sign)
        moves = (sign * new > sign * start) & (new >= low) & (new <= high)
        if self.column.gaps:
            moves &= self.column.gap_state(own) + self.column.gap_state(start) == 0
        spent = np.zeros(len(new))
        spent[moves] = self._effort(start[moves], new[moves])
        moves &= np.isfinite(spent)
        return np.where(moves, new, start)[:, None], np.where(moves, spent, 0)

    def _limits(self, own: Floats) -> tuple[Any, Any]:
        """Give the lowest and the highest value that each person may choose."""
        if callable(self.allowed):
            ends = self.allowed(self.column.decode(own))
            if not isinstance(ends, tuple) or len(ends) != 2:
                raise InputError(
                    f"The function in `mutable[{self.column.name!r}]` must give `(low, high)`, as "
                    "`lambda own: (own / 2, own)` does."
                )
            return np.asarray(ends[0], dtype=float), np.asarray(ends[1], dtype=float)
        if not isinstance(self.allowed, str):
            return self.allowed[0], self.allowed[1]
        low, high = self.column.values[[0, -1]]
        return own if self.allowed == "up" else low, own if self.allowed == "down" else high

    def _effort(self, start: Floats, new: Floats) -> Floats:
        if callable(self.cost):
            return _priced(self.column, self.cost, start, new)
        there, here = (np.interp(each, self.knots, self.scale) for each in (new, start))
        return np.asarray(np.abs(there - here))

    def _farthest(self, start: Floats, end: Floats, sign: Ints, allowance: Floats) -> Floats:
        """Find where each allowance runs out; under a user's function, by halving."""
        if not callable(self.cost):
            place = np.interp(start, self.knots, self.scale) + sign * allowance
            return np.asarray(np.interp(place, self.scale, self.knots))
        near, far, tried = start, end, end
        for _ in range(_HALVINGS):
            valid = self._valid(tried, sign)
            paid = (sign * valid <= sign * start) | (self._effort(start, valid) <= allowance)
            near, far = np.where(paid, tried, near), np.where(paid, far, tried)
            tried = (near + far) / 2
        return near

    def _valid(self, values: Floats, sign: Ints) -> Floats:
        """Round values back towards where they came from, until the column can hold them."""
        nudged = values + sign * 1e-9 * self.column.scale
        between = np.searchsorted(self.stops, nudged)
        stop = self.stops[np.clip(between - (sign > 0), 0, len(self.stops) - 1)]
        if step := self.column.step:
            values = self.column.on_grid(np.floor(nudged * sign / step) * sign)
        return np.where(self.open[between], values, stop)


class Switch:
    """A column of labels, or a set of dummies. Its ways of changing are the labels to take."""

    def __init__(
        self, columns: tuple[Column, ...], labels: Floats, mutable: Mapping[Hashable, Any],
        costs: Mapping[Hashable, Any], data: pd.DataFrame,
    ) -> None:  # fmt: skip
        self.columns, self.labels = tuple(column.name for column in columns), labels
        self.n_ways = count = len(labels)
        # The cost from each label to each other. The last row is for a gap, which stays.
        self.costs = np.full((count + 1, count), np.inf)
        prices, allowed = np.zeros(count**2), np.ones(count**2, dtype=bool)
        pairs = np.repeat(labels, count, axis=0).T, np.tile(labels, (count, 1)).T
        switched_on, others_off = np.zeros((2, count**2), dtype=bool)
        for column, old, new in zip(columns, *pairs, strict=True):
            on, changes = new == on_code(column), old != new
            if column.name not in mutable:  # a dummy that only gives way to another
                allowed &= ~(changes & on)
                others_off |= changes
                continue
            switched_on |= changes & on
            allowed &= ~changes | _permitted(column, mutable[column.name], old, new, data)
            cost = costs.get(column.name, _SWITCH)
            price = _priced(column, cost, old, new) if callable(cost) else cost
            prices = np.maximum(prices, np.where(changes, price, 0))
        allowed &= (switched_on | ~others_off) & (prices > 0)
        self.costs[:-1] = np.where(allowed, prices, np.inf).reshape(count, count)

    def pull(
        self, own: Floats, start: Floats, way: Ints, allowance: Floats
    ) -> tuple[Floats, Floats]:
        """Take the label `way` where an allowance pays for it. Return the values and the cost."""
        label = pd.MultiIndex.from_arrays(self.labels.T).get_indexer(
            pd.MultiIndex.from_arrays(start.T)
        )
        cost = self.costs[label, way]
        moves = np.isfinite(cost) & (cost <= allowance * _SLACK)
        return np.where(moves[:, None], self.labels[way], start), np.where(moves, cost, 0)


Lever = Slider | Switch


@dataclass(frozen=True)
class Actions:
    """The levers that people have, and the steps by which other columns follow them."""

    engine: CounterfactualEngine  # made for a change in the levers, and not in the group
    levers: list[Lever]
    steps: list[Step]
    not_causes: set[tuple[Hashable, Hashable]]  # a lever's column, and a later one tied to it
    ties: list[Tie]
    mutable: tuple[Hashable, ...]
    priced: tuple[Hashable, ...]  # those of `mutable` whose costs the user gave

    @classmethod
    def read(cls, question: Question, mutable: Any, costs: Any) -> Self:
        """Check a user's `mutable` and `costs` against the audit's graph and columns."""
        engine, graph = question.engine, question.engine.graph
        mutable, costs = _as_dicts(mutable, costs)
        check_set_columns(mutable, graph)
        _check_roles(question, mutable, engine)
        levers = _levers(question, mutable, costs)
        names = tuple(name for lever in levers for name in lever.columns)
        nodes = engine._nodes_in(question.data, question.inputs)
        # A lever that another one affects keeps its equation, to follow until it is pulled itself.
        later = set(graph.descendants(*names))
        first = tuple(n for lever in levers if set(lever.columns) - later for n in lever.columns)
        if graph.confounded:  # this refuses what a hidden cause leaves unknown
            every = engine._changing(names)
            every.steps(Intervention(every.graph, names), nodes)
        changing = engine._changing(first)
        _check_roles(question, names, changing)  # it may have found more derived columns
        pairs = {pair for pair in tied_pairs(engine, changing) if set(pair) <= set(nodes)}
        not_causes, moving, steps = {pair for pair in pairs if pair[0] in names}, set(names), []
        for step in changing.steps(Intervention(changing.graph, first), nodes):
            if any(p in moving and (p, step.columns[0]) not in not_causes for p in step.parents):
                steps.append(step)
                moving.update(step.columns)
        ties = [Tie(engine, pair) for pair in pairs if moving.intersection(pair)]
        return cls(changing, levers, steps, not_causes, ties, tuple(mutable), tuple(costs))

    def variants(self, nodes: list[Hashable], count: int) -> list[Self]:
        """Give the same actions under variants of the equations by which columns follow."""
        change = Intervention(self.engine.graph, self.engine.graph.sensitive)
        following = [step.columns for step in self.steps]
        return [
            replace(self, steps=[s for s in each.steps(change, nodes) if s.columns in following])
            for each in self.engine._fit_variants(nodes, count)[:count]
        ]

    def reach(self, own: Floats) -> Floats:
        """Give the effort that takes each lever to its limit, by encoded row, lever and way."""
        n, most_ways = len(own), max(lever.n_ways for lever in self.levers)
        reach = np.zeros((n, len(self.levers), most_ways))
        for i, lever in enumerate(self.levers):
            cells = own[:, self.engine.schema_.positions(lever.columns)]
            for way in range(lever.n_ways):
                _, cost = lever.pull(cells, cells, np.full(n, way), np.full(n, UNLIMITED))
                reach[:, i, way] = cost
        return reach

    def carry_out(self, own: Floats, ways: Ints, allowances: Floats) -> tuple[Floats, Floats]:
        """Pull the levers of encoded rows in causal order. Return the rows, and each one's cost.

        `ways` and `allowances` are by row and lever. A column whose counterfactual is random
        takes its typical value. A plan that would break a tie changes nothing.
        """
        values, spent = own.copy(order="F"), np.zeros(allowances.shape)
        schema, order = self.engine.schema_, self.engine.graph.nodes
        # The sort is stable, so a column follows its causes before its own lever is pulled.
        turns: list[Step | Lever] = [*self.steps, *self.levers]
        for turn in sorted(turns, key=lambda turn: min(map(order.index, turn.columns))):
            at = np.array(schema.positions(turn.columns))
            if isinstance(turn, Step):
                parents = schema.positions(turn.parents)
                held = [(name, turn.columns[0]) in self.not_causes for name in turn.parents]
                seen = own[:, parents]
                changed = np.where(held, seen, values[:, parents])
                if len(rows := np.flatnonzero((seen != changed).any(axis=1))):
                    cases = Cases(*(take_rows(x, rows) for x in (own[:, at], seen, changed)))
                    options, choice = turn.move(cases, Draws.typical_of(len(rows)))
                    values[np.ix_(rows, at)] = options[choice]
            elif len(rows := np.flatnonzero(allowances[:, (i := self.levers.index(turn))] > 0)):
                cells = np.ix_(rows, at)
                values[cells], spent[rows, i] = turn.pull(
                    own[cells], values[cells], ways[rows, i], allowances[rows, i]
                )
        for tie in self.ties:
            broken = tie.broken(own, values)
            values[broken], spent[broken] = own[broken], 0
        return values, spent


def _as_dicts(mutable: Any, costs: Any) -> tuple[dict[Hashable, Any], dict[Hashable, Any]]:
    """Check the form of both arguments. A list of columns lets each change in any way."""
    if not isinstance(mutable, Mapping):
        mutable = dict.fromkeys(mutable if is_list_like(mutable) else [mutable], "any")
    if not mutable:
        raise InputError('`mutable` must name a column, as in `{"debt": "down"}`.')
    for name, allowed in mutable.items():
        if not (
            allowed in _SIGNS
            if isinstance(allowed, str)
            else callable(allowed) or (is_list_like(allowed) and len(allowed))
        ):
            raise InputError(
                f'`mutable[{name!r}]` must be "up", "down", "any", a range `(low, high)` or a list '
                f"of values; got {allowed!r}."
            )
    if not isinstance(costs, Mapping | pd.Series | None):
        raise InputTypeError(f"`costs` must be a dict by column; got {type(costs).__name__}.")
    costs = {} if costs is None else dict(costs)
    for name, cost in costs.items():
        if name not in mutable:
            raise InputError(
                f"`costs` names {name!r}, which is not in `mutable`.{suggestion(name, mutable)}"
            )
        if not (callable(cost) or (isinstance(cost, Real) and 0 < float(cost) < np.inf)):
            raise InputError(
                f"`costs[{name!r}]` must be a number above 0, for one unit of change, or a "
                f"function of the old and the new values; got {cost!r}."
            )
    return dict(mutable), costs


def _check_roles(
    question: Question, names: Iterable[Hashable], engine: CounterfactualEngine
) -> None:
    """Refuse the columns that nobody can set: group, confounders, outcome and derived ones."""
    graph, derived = question.engine.graph, engine._structure.derived
    linked = [set(pair) for pair in graph.confounded if set(pair) & set(graph.sensitive)]
    hidden = set[Hashable]().union(*linked) - set(graph.descendants(*graph.sensitive))
    confounders = {*graph.ancestors(*graph.sensitive, *hidden), *hidden}
    for name in names:
        if name in graph.sensitive:
            reason = "is sensitive, and recourse never changes the group"
        elif name in confounders:
            reason = "is a confounder, and recourse never changes what comes before the group"
        elif name == graph.outcome:
            reason = "is the outcome, which comes after the decision"
        elif name in question.rule.within:
            reason = "names the pool of a shortlist, in which people stay"
        elif name in derived:
            reason = f"is computed from {listing(derived[name].source_names)}, and follows those"
        else:
            continue
        raise InputError(f"{name!r} {reason}. Leave it out of `mutable`.")


def _levers(
    question: Question, mutable: Mapping[Hashable, Any], costs: Mapping[Hashable, Any]
) -> list[Lever]:
    """Make a lever of each mutable column, and one of each set of dummies."""
    engine, graph, schema = question.engine, question.engine.graph, question.engine.schema_
    fixed = {*graph.sensitive, graph.outcome, *engine._structure.derived}
    free = [name for name in schema.names if name not in fixed]
    sets = [
        [free[i] for i in s] for s in dummy_sets(schema.select(free), engine.training_rows(free))
    ]
    levers: list[Lever] = []
    for name in (name for name in free if name in mutable):
        column, members = schema[name], next((each for each in sets if name in each), [name])
        if any(name in lever.columns for lever in levers):
            continue
        if column.kind not in (Kind.BINARY, Kind.UNORDERED):
            levers.append(Slider(column, _checked_list(column, mutable[name]), costs.get(name)))
            continue
        labels = np.unique(engine.training_rows(members), axis=0)
        labels = labels[column.decode(labels[:, members.index(name)]).notna()]
        labels = labels[column.gap_state(labels[:, 0]) == 0]
        levers.append(Switch(schema.select(members), labels, mutable, costs, question.data))
    return levers


def _checked_list(column: Column, allowed: Any) -> Any:
    """Refuse a list of two amounts, which is more likely meant as a range."""
    if isinstance(allowed, list) and len(allowed) == 2 and column.kind is not Kind.DISCRETE:
        raise InputError(
            f"`mutable[{column.name!r}]` is a list of two values. For all that lie between them, "
            f"write `{tuple(allowed)!r}`; for those two alone, a set."
        )
    return allowed


def _encoded(column: Column, values: Any) -> Floats:
    """Encode the values that a user lists for a column."""
    values = pd.Series(list(values))
    if values.hasnans:
        raise InputError(f"`mutable[{column.name!r}]` lists a gap, which nobody can choose.")
    table = values.to_frame(column.name)
    return read_values({column.name: values}, table, Schema([column]))[column.name]


def _range(column: Column, ends: tuple[Any, ...]) -> Floats:
    """Encode a range. An end that is None or infinite is that of the training rows."""
    limits = column.values[[0, -1]]
    for i, end in enumerate(ends[:2]):
        if end not in (None, np.inf, -np.inf):
            limits[i] = _encoded(column, [end])[0]
    if len(ends) != 2 or limits[0] > limits[1]:
        raise InputError(
            f"`mutable[{column.name!r}]` is a tuple, so must be a range `(low, high)`; got "
            f"{ends!r}. For single values, write a list."
        )
    return limits


def _permitted(column: Column, allowed: Any, old: Floats, new: Floats, data: pd.DataFrame) -> Bools:
    """Mark the changes of label that a user's entry in `mutable` allows."""
    if is_list_like(allowed):
        return np.isin(new, _encoded(column, allowed))
    if allowed == "any":
        return np.ones(len(new), dtype=bool)
    dtype, before, after = data[column.name].dtype, column.decode(old), column.decode(new)
    if getattr(dtype, "ordered", False):
        before, after = before.astype(dtype), after.astype(dtype)
    elif callable(allowed) or column.unordered or isinstance(column.levels[0], str):
        raise InputError(
            f'{column.name!r} holds labels without an order, so `mutable` takes "any" or a list of '
            f"those that people may change to, among {listing(column.levels)}."
        )
    return np.asarray(after > before if allowed == "up" else after < before)


def _priced(column: Column, cost: Callable[..., Any], old: Floats, new: Floats) -> Floats:
    """Ask a user's function what some changes cost. None is free, so the least stays defined."""
    prices = np.asarray(cost(column.decode(old), column.decode(new)), dtype=float)
    if prices.shape not in ((), old.shape) or not (prices >= 0).all():
        raise InputError(
            f"The function in `costs[{column.name!r}]` must give a number of at least 0 for each "
            "pair of old and new values, as `lambda old, new: abs(new - old)` does."
        )
    return np.broadcast_to(prices, old.shape).clip(min=1e-12)
