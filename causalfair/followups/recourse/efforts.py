"""The routes of an audit's refused people and of their twins, and the comparison of efforts."""

from collections.abc import Hashable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from causalfair._utils.arrays import Bools, Floats, Ints, distinct_rows, slices
from causalfair._utils.progress import progress
from causalfair._utils.weights import effective_size
from causalfair.counterfactuals.effects import as_the_model_sees, rescore
from causalfair.counterfactuals.fingerprint import fingerprint
from causalfair.counterfactuals.groups import MIN_GROUP_ROWS
from causalfair.counterfactuals.question import Question
from causalfair.counterfactuals.result import without_identifiers
from causalfair.counterfactuals.variants import margin, variants_of
from causalfair.engines.base import CounterfactualEngine
from causalfair.engines.intervention import Resolving
from causalfair.engines.simulation import Block
from causalfair.followups.recourse.actions import Actions
from causalfair.followups.recourse.result import Recourse, finding, notes_on
from causalfair.followups.recourse.search import Routes, RouteSearch
from causalfair.followups.shared import some_rows
from causalfair.inputs.errors import InputError, collected_warnings, plain
from causalfair.inputs.labels import flat_index, group_index
from causalfair.metrics.clustering import ClusteredRows
from causalfair.metrics.intervals import Proportion, critical_value

_Z = critical_value(0.95)
_CELLS_AT_ONCE = 2**23
_TWIN_DRAWS = 256  # in all, where so few are refused that one each would be too noisy
_VARIANTS = 12
_TWINS_PER_VARIANT = 16  # of each group
_CHANCE_DRAWS = 32
_STRETCHES = np.exp(np.linspace(-0.9, 0.9, 25) ** 3)  # from about a half to twice; finest near 1
_FIGURES = ("no_route", "effort", "harder", "effort_over_twin", "no_route_over_twin")


@dataclass(frozen=True)
class _Efforts:
    """The efforts of the refused and of their twins. The last axis is the person; NaN is nobody."""

    own: Floats
    typical: Floats  # of the typical twin
    drawn: Floats  # by draw. A mean over typical twins would leave out the less likely changes.
    varied: Floats  # by variant of the fit: the first draw again, for some of the people
    followed: Floats  # by variant of how columns follow: the shifts of `own` and of the first draw


def recourse_of(question: Question, mutable: Any, costs: Any) -> Recourse:
    """Find each refused person's least accepted change; see `AuditReport.recourse`."""
    if question.scorer.recorded is not None:
        raise InputError(
            f"Recourse needs a model to accept a change, and {question.scorer.recorded!r} is a "
            "recorded column. Fit a model to it, and audit that."
        )
    if not question.rule.decides:
        raise InputError(
            "Recourse needs decisions, and the audit has only scores. Set `threshold`."
        )
    actions = Actions.read(question, mutable, costs)
    if not len(below := np.flatnonzero(question.levels < question.rule.best)):
        raise InputError("The model refuses nobody in this table, so nobody needs recourse.")
    refused = some_rows(question, below)
    routes, efforts = _search_all(question, below, actions)
    individuals, rows = _individuals(question, below, actions, routes, efforts.typical)
    groups, present = refused.groups, np.unique(refused.groups.of_row)
    table = pd.DataFrame([_compared(refused, efforts, group) for group in present], present)
    shown = ["n", *(name + end for name in _FIGURES for end in ("", "_low", "_high"))]
    labels = group_index([groups.labels[group] for group in present], groups.columns)
    table = table.reindex(columns=table.columns.union(shown))
    return Recourse(
        individuals,
        rows,
        notes_on(question, actions, individuals, rows),
        table[shown].set_axis(labels),
        _curves(refused, efforts),
        finding(question, individuals, table, actions),
        fingerprint(question),
    )


def _search_all(question: Question, people: Ints, actions: Actions) -> tuple[Routes, _Efforts]:
    """Search for some people and for all their twins together, which saves calls of the model."""
    group, target = question.groups.of_row[people], question.targets()[people]
    moved = np.flatnonzero((target >= 0) & ~question.stays[group, target])
    n_draws = 2 ** int(np.log2(np.clip(_TWIN_DRAWS / max(len(moved), 1), 1, 8)))
    # Each layer is some of the people, and an encoded row for each to start from.
    layers = [(np.arange(len(people)), question.simulation(people, 0).factual)]
    layers += [(moved, rows) for rows in _twins(question, people[moved], None)]
    layers += [(moved, rows) for rows in _twins(question, people[moved], n_draws)]
    if question.settings.evidence and len(moved):
        for i, variant in enumerate(variants := variants_of(question, _VARIANTS)):
            some = moved[_spread(question, people[moved], _TWINS_PER_VARIANT, i / len(variants))]
            layers.append((some, _twins(question, people[some], 1, variant)[0]))
    owners, starts = (np.concatenate(each) for each in zip(*layers, strict=True))
    routes = _routes(question, actions, people[owners], starts)
    table = np.full((len(layers), len(people)), np.nan)
    layer = np.arange(len(layers)).repeat([len(some) for some, _ in layers])
    table[layer, owners] = routes.effort
    followed = np.empty((0, 2, len(people)))
    if question.settings.evidence and actions.steps:
        tried = _spread(question, people, 3 * _TWINS_PER_VARIANT, 0.5)
        at = np.flatnonzero(np.isin(owners, tried) & np.isin(layer, [0, 2]))
        shifts = _shifts(question, actions, people[owners[at]], starts[at], routes.take(at))
        followed = np.full((len(shifts), 2, len(people)), np.nan)
        followed[:, layer[at] // 2, owners[at]] = shifts
    efforts = _Efforts(table[0], table[1], table[2 : 2 + n_draws], table[2 + n_draws :], followed)
    return routes.take(np.arange(len(people))), efforts


def _spread(question: Question, people: Ints, count: int, offset: float) -> Ints:
    """Pick up to `count` of each group, evenly by score. Give their places among `people`."""
    ranked = np.argsort(question.scores[people], kind="stable")
    ranked = ranked[question.weights[people[ranked]] > 0]
    group, places = question.groups.of_row[people[ranked]], (np.arange(count) + offset) / count
    members = [ranked[group == each] for each in np.unique(group)]
    return np.unique([each[(places * len(each)).astype(int)] for each in members]).astype(int)


def _shifts(
    question: Question, actions: Actions, people: Ints, starts: Floats, routes: Routes
) -> Floats:
    """Measure how efforts shift under each variant of the equations by which columns follow.

    Each route is stretched or shrunk until it is just accepted, which spares a new search.
    """
    facts, owner = question.simulation(people, 0), np.arange(len(people)).repeat(len(_STRETCHES))
    plans = routes.spent[owner] * np.tile(_STRETCHES, len(people))[:, None]
    shifts = []
    for variant in actions.variants(facts.nodes, _VARIANTS):
        values, spent = variant.carry_out(starts[owner], routes.ways[owner], plans)
        levels = rescore(question, facts, people, owner, values).levels.reshape(len(people), -1)
        costs = spent.sum(axis=1).reshape(levels.shape)
        costs = np.where(levels > question.levels[people, None], costs, costs.max(axis=1)[:, None])
        shifts.append(costs.min(axis=1) - routes.effort)
    return np.where(np.isinf(shifts), np.nan, shifts).reshape(-1, len(people))


def _twins(
    question: Question,
    people: Ints,
    n_draws: int | None,
    variant: CounterfactualEngine | None = None,
) -> list[Floats]:
    """Encode people as they would be in their comparison groups: by draw, or the typical one."""
    if not len(people):
        return [np.empty((0, len(question.engine.schema_.names)))] * (n_draws or 1)
    sent = question.simulation_to_each(people, question.targets()[people])
    if variant is not None:
        sent = sent.by(partial(variant.steps, nodes=sent.nodes))
    with collected_warnings():  # the audit has issued those of the engine
        drawn = [sent.typical()] if n_draws is None else list(sent.draws(n_draws))
    each = np.arange(len(people))
    return [as_the_model_sees(sent, Block(each, each, values))[1] for values in drawn]


def _routes(question: Question, actions: Actions, people: Ints, starts: Floats) -> Routes:
    """Find the route from each encoded start to a better decision than its person has now."""
    keys = np.column_stack([question.distinct.rest[people], question.levels[people], starts])
    first, same = distinct_rows(keys)
    ways = sum(lever.n_ways + 10 for lever in actions.levers)
    parts = slices(len(first), 3 * ways * (starts.shape[1] + len(actions.levers)), _CELLS_AT_ONCE)
    found = []
    with progress(len(first), "Searching for routes", "row") as bar:
        for own in (first[part] for part in parts):
            facts = question.simulation(people[own], 0)

            def judge(
                rows: Ints, values: Floats, facts: Any = facts, among: Ints = people[own]
            ) -> tuple[Bools, Floats]:
                scores, levels = rescore(question, facts, among, rows, values)
                return levels > question.levels[among[rows]], question.rule.sign * scores

            found.append(RouteSearch(actions, starts[own], judge).run())
            bar.update(len(own))
    return Routes(*map(np.concatenate, zip(*found, strict=True))).take(same)


def _individuals(
    question: Question, people: Ints, actions: Actions, routes: Routes, twin_efforts: Floats
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Tabulate each person's route, and decode the rows that the model accepted."""
    facts, found = question.simulation(people, 0), np.flatnonzero(np.isfinite(routes.effort))
    unread = {question.engine.graph.outcome} - set(facts.nodes)
    left_out = {*without_identifiers(question).withheld, *unread}
    columns = [name for name in question.data if name not in left_out]
    rows = facts.frame(found, routes.values[found], columns)
    changes: list[dict[Hashable, Any]] = [{} for _ in people]
    for lever, pulled in zip(actions.levers, routes.spent[found].T > 0, strict=True):
        for name in lever.columns:
            for person, value in zip(found[pulled], rows[name][pulled], strict=True):
                changes[person][name] = plain(value)
    after, chance = np.full((2, len(people)), np.nan)
    after[found] = rescore(question, facts, people, found, routes.values[found]).scores
    chance[found] = _chances(question, actions, people[found], routes.take(found))
    elsewhere = flat_index(question.destinations.labels)[question.targets()[people]]
    table = {
        "group": flat_index(question.groups.labels)[question.groups.of_row[people]],
        "score": question.scores[people],
        "change": changes,
        "effort": routes.effort,
        "score_after": after,
        "chance": chance,
        "counterfactual_group": elsewhere.where(~np.isnan(twin_efforts)),
        "twin_effort": twin_efforts,
    }
    return pd.DataFrame(table, facts.data.index), rows


def _chances(question: Question, actions: Actions, people: Ints, routes: Routes) -> Floats:
    """Give the share of draws in which a route is accepted, as random columns follow it."""
    chances, engine = np.ones(len(people)), actions.engine
    if not any(step.random for step in actions.steps):
        return chances
    for pulled in np.unique(routes.spent > 0, axis=0):
        here = np.flatnonzero(((routes.spent > 0) == pulled).all(axis=1))
        names = [name for i in np.flatnonzero(pulled) for name in actions.levers[i].columns]
        names += {later for _, later in actions.not_causes}.difference(names)
        goals = routes.values[here][:, engine.schema_.positions(names)].T
        data = question.data.take(people[here])
        sent = engine._simulation(data, {}, Resolving(), needed=question.inputs)
        sent = sent.setting(dict(zip(names, goals, strict=True)))
        drawn = np.vstack(list(sent.draws(_CHANCE_DRAWS)))
        owners = np.tile(np.arange(len(here)), _CHANCE_DRAWS)
        levels = rescore(question, sent, people[here], owners, drawn).levels
        chances[here] = (levels.reshape(-1, len(here)) > question.levels[people[here]]).mean(axis=0)
    return chances


def _compared(refused: Question, efforts: _Efforts, group: int) -> dict[str, Any]:
    """Give a group's row of the summary, and what the finding needs of the other refused."""
    inside, counted, own = refused.groups.of_row == group, refused.weights > 0, efforts.own
    members, others = np.flatnonzero(inside & counted), np.flatnonzero(~inside & counted)
    row: dict[str, Any] = {"n": int(inside.sum())}

    def record(name: str, value: float, reach: float, *variations: Floats) -> None:
        # A variant strays from the fit as the fit does from the truth, and moves everyone alike.
        for shifts in filter(len, variations):
            errors = np.array([_mean(refused, members, each)[0] for each in shifts])
            errors = errors[~np.isnan(errors)]
            error = margin(np.sqrt(np.mean(errors**2)), len(errors)) if len(errors) else np.nan
            reach = float(np.hypot(reach, error))
        row.update({name: value, f"{name}_low": value - reach, f"{name}_high": value + reach})

    lacking, routed = np.isinf(own) * 1.0, np.where(np.isinf(own), np.nan, own)
    row["others_no_route"] = _mean(refused, others, lacking)[0]
    row["others_effort"] = _mean(refused, others, routed)[0]
    row["no_route"] = _mean(refused, members, lacking)[0]
    record("effort", *_mean(refused, members, routed), efforts.followed[:, 0])
    row["effort_low"] = np.maximum(row["effort_low"], 0)
    size = effective_size(refused.weights[members]) if len(members) else np.nan
    if len(members) >= MIN_GROUP_ROWS:
        share = Proportion(
            row["no_route"], size, refused.clustered(members).design(lacking[members])
        )
        row["no_route_low"], row["no_route_high"] = share.interval(_Z)
    if min(len(members), len(others)) >= MIN_GROUP_ROWS:
        row |= _harder(refused, own.round(9), members, others)

    twins, varied = efforts.drawn, efforts.varied
    record(
        "effort_over_twin",
        *_mean(refused, members, _effort_gap(own, twins)),
        _effort_gap(own, varied) - _effort_gap(own, twins[0]),
        efforts.followed[:, 0] - efforts.followed[:, 1],
    )
    value, reach = _mean(refused, members, _route_gap(own, twins))
    reach = np.maximum(reach, 3 / size)  # where no pair differs, up to three in so many still may
    record("no_route_over_twin", value, reach, _route_gap(own, varied) - _route_gap(own, twins[0]))
    return row


def _effort_gap(own: Floats, twins: Floats) -> Floats:
    """Subtract the twins' efforts; NaN unless both have a route."""
    own, twins = (np.where(np.isinf(each), np.nan, each) for each in (own, twins))
    return np.where(np.isclose(own, twins, atol=0), 0, own - twins)  # rounding is no gap


def _route_gap(own: Floats, twins: Floats) -> Floats:
    """Give 1 where only the twin has a route, and -1 where only the person has."""
    return np.where(np.isnan(twins), np.nan, np.isinf(own) * 1.0 - np.isinf(twins))


def _mean(refused: Question, members: Ints, values: Floats) -> tuple[float, float]:
    """Average some people's values that are not NaN, over any draws, and give the 95% margin.

    One person's value is no mean, and would be theirs to publish.
    """
    values = np.atleast_2d(values)[:, members]
    counts = (~np.isnan(values)).sum(axis=0)
    if (known := counts > 0).sum() < 2:
        return np.nan, np.nan
    means, members = np.nanmean(values[:, known], axis=0), members[known]
    weights = refused.weights[members] * counts[known]
    rows = ClusteredRows(weights, weights**2, refused.cluster_codes[members])
    reach = rows.margin(means, _Z) if len(members) >= MIN_GROUP_ROWS else np.nan
    return float(np.average(means, weights=weights)), reach


def _harder(refused: Question, efforts: Floats, members: Ints, others: Ints) -> dict[str, Any]:
    """Give the chance that a member needs more than one of the others, with DeLong's interval."""
    values, rank = np.unique(efforts, return_inverse=True)

    def share_below(people: Ints, among: Ints) -> Floats:
        mass = np.bincount(rank[among], refused.weights[among], len(values))
        return np.asarray(((mass.cumsum() - mass / 2) / mass.sum())[rank[people]])

    places = np.r_[share_below(others, members), share_below(members, others)]
    inside = np.arange(len(places)) >= len(others)
    value = np.average(places[inside], weights=refused.weights[members])
    reach = refused.clustered(np.r_[others, members]).margin(places, _Z, inside)
    low, high = np.clip([value - reach, value + reach], 0, 1)
    return {"harder": value, "harder_low": low, "harder_high": high}


def _curves(refused: Question, efforts: _Efforts) -> dict[str, pd.DataFrame]:
    """Give the shares of each group, and of its twins, within each effort; the largest first."""
    both = np.vstack([efforts.own, efforts.drawn])
    grid = np.linspace(0, both[np.isfinite(both)].max(initial=0) or 1, 101)
    groups, curves = refused.groups, {}
    sizes = np.bincount(groups.of_row[refused.weights > 0])
    for group in np.argsort(-sizes, kind="stable")[: (sizes >= MIN_GROUP_ROWS).sum()]:
        own, weights = both[:, groups.of_row == group], refused.weights[groups.of_row == group]
        shares = np.array([np.average(own <= each, axis=1, weights=weights) for each in grid])
        twins = np.nan if np.isnan(own).any() else shares[:, 1:].mean(axis=1)
        name = groups.called(groups.labels[group])
        curves[name] = pd.DataFrame({"people": shares[:, 0], "twins": twins}, grid)
    return curves
