"""Departures from what an engine assumes about each person's noise.

Each is the audit's question with some steps replaced: noises that correlate between mediators,
ranks that are only partly kept, and discrete levels that are paired in any way at all.
"""

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, replace
from itertools import chain, combinations
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_list_like

from causalfair._utils.arrays import Floats, Ints, distinct, on_distinct, spread_sample
from causalfair._utils.weights import some, variance
from causalfair.counterfactuals.effects import outputs_by_draw
from causalfair.counterfactuals.question import Question
from causalfair.engines.base import CounterfactualEngine
from causalfair.engines.intervention import Intervention
from causalfair.engines.nodewise import NodewiseEngine
from causalfair.engines.steps import MechanismStep, PairedDraws
from causalfair.inputs.columns import nearest_position
from causalfair.inputs.errors import InputError, listing, suggestion
from causalfair.inputs.notes import Note
from causalfair.mechanisms.base import Mechanism
from causalfair.mechanisms.cases import Cases, Draws, Probabilities, Sample, look_up
from causalfair.mechanisms.conditional_mean import ConditionalMean
from causalfair.mechanisms.gaps import recorded_part, with_recorded_part
from causalfair.mechanisms.noise import Ranks, normal_score
from causalfair.mechanisms.supplied import KnownEquation

_USUAL_LEVELS = 10  # bounds cost about one audit per level
_MAX_LEVELS = 200
_MAX_ROWS = 20_000
BOUNDS = ("effect_low", "effect_high", "flip_low", "flip_high")
_DRAWS_AT_ONCE = 2**18


class Departures:
    """Builds each kind of departure, and keeps the reason for whatever it must leave out.

    Mediators are the columns that can move and that the score depends on, a recorded score
    included. Resolving ones count: they stay, but their noise still misleads the other fits.
    Derived ones do not: they have no noise, and follow their sources.
    """

    def __init__(self, question: Question) -> None:
        self.question, self.notes = question, list[Note]()
        self.skipped: dict[str, str] = {}
        engine, graph = question.engine, question.engine.graph
        read = [name for name in question.inputs if name in graph.nodes]
        relevant, change = (
            {*read, *graph.ancestors(*read)},
            Intervention(graph, question.groups.columns),
        )
        noisy = relevant.difference(engine._structure.derived)
        self.mediators = [name for name in change.affected() if name in noisy]
        self.moving = set(replace(change, resolving=question.resolving).affected())
        self.steps: dict[Hashable, MechanismStep] = {}
        self.obstacle = ""
        if not isinstance(engine, NodewiseEngine):
            self.obstacle = (
                f"{type(engine).__name__} has no noise of each column to vary. Use "
                "`StructuralModel` or `SequentialTransport`."
            )
            return
        for step in engine.steps(change, self.mediators):
            name = step.columns[0]
            if type(step) is MechanismStep and set(step.parents) <= set(graph.parents(name)):
                self.steps[step.column.name] = step
        if hidden := [name for name in self.mediators if name not in self.steps]:
            text = f"The noise of {listing(hidden)} is not varied: " + (
                "they are dummies."
                if set(hidden) <= set(engine._structure.dummies)
                else "the graph's own hidden causes already decide how it is carried over."
            )
            self.notes.append(Note(text, "not_varied", "caution"))
        if gapped := [name for name, step in self.steps.items() if step.column.gaps]:
            text = (
                f"In {listing(gapped)}, only the noise of recorded values is varied. Who lacks "
                "a value stays as in the audit, and there are no bounds over couplings."
            )
            self.notes.append(Note(text, "not_varied", "caution"))
        if any(len(set(block) & set(self.mediators)) > 1 for block in graph.blocks):
            text = "No order inside a block is tried. Pass graphs that have one as `rivals`."
            self.notes.append(Note(text, "block_order"))

    def confounding(self, between: Any, strengths: list[float]) -> dict[float, Question]:
        """Build a question for each signed correlation between the mediators' noises."""
        ranks = self._ranks(additive=True)
        names = list(ranks)
        pairs = list(combinations(names, 2)) if between is None else self._pairs(between, names)
        if not pairs:
            self._skip("confounding", "The score depends on fewer than two ordered mediators.")
            return {}
        graph = self.question.engine.graph
        tried = set(chain(*pairs))
        in_block = any(tried <= set(block) for block in graph.blocks)
        if in_block and tried.isdisjoint(graph.descendants(*tried)):
            reason = "The mediators to vary are in one block, which allows for correlated noise."
            self._skip("confounding", reason)
            return {}
        if between is None and (rest := [name for name in self.steps if name not in ranks]):
            text = f"Hidden confounding leaves out {listing(rest)}, whose noise has no order."
            self.notes.append(Note(text, "not_varied", "caution"))
        pattern = np.zeros((len(names), len(names)))
        for pair in pairs:
            i, j = map(names.index, pair)
            pattern[i, j] = pattern[j, i] = 1
        questions, impossible = {}, []
        for strength in sorted({sign * each + 0.0 for each in strengths for sign in (-1, 1)}):
            matrix = np.eye(len(names)) + strength * pattern
            if np.linalg.eigvalsh(matrix)[0] < 1e-6:
                impossible.append(strength)
                continue
            correlation = pd.DataFrame(matrix, pd.Index(names, tupleize_cols=False))
            noise = CorrelatedNoise(self.question.engine, self.steps, ranks, correlation)
            questions[strength] = replace(self.question, replaced=noise.corrected())
        if impossible:
            remedy = " Name one pair in `between` to go further." if len(pairs) > 1 else ""
            reason = (
                f"Correlations of {listing(impossible)} were not tried: the noises cannot have "
                f"them and remain distinct.{remedy}"
            )
            if questions:
                self.notes.append(Note(reason, "not_varied", "caution"))
            else:
                self._skip("confounding", reason)
        return questions

    def rank(self, strengths: list[float]) -> dict[float, Question]:
        """Build a question for each strength: 1 less the noise's correlation between the worlds."""
        ranks, questions = self._ranks(additive=False), {}
        if unknown := [
            name
            for name, step in self.steps.items()
            if step.random and name not in ranks and not step.mechanism.level_chances(step.column)
        ]:
            text = f"The noise of {listing(unknown)} is not varied: its mechanism does not give it."
            self.notes.append(Note(text, "not_varied", "caution"))
        for strength in strengths:
            loose = {}
            for name, step in self.steps.items():
                if name in ranks:
                    part = with_recorded_part(step.mechanism, LooseRank(ranks[name], strength))
                    loose[name] = replace(step, mechanism=part)
                elif (law := step.mechanism.level_chances(step.column)) is not None:
                    mechanism = LooseLevel(step.mechanism, law.probabilities, strength)
                    loose[name] = replace(step, mechanism=mechanism)
            if not self.moving.intersection(loose):
                self._skip("rank", "The score depends on no mediator that moves and has noise.")
                return {}
            paired = {name: replace(step, paired=True) for name, step in loose.items()}
            questions[strength] = replace(self.question, replaced=paired)
        return questions

    def discrete(self, chosen: Any) -> list[MechanismStep]:
        """Choose the steps whose couplings are to be bounded."""
        laws = {
            n: s.mechanism.level_chances(s.column)
            for n, s in self.steps.items()
            if n in self.moving
        }
        sizes = {name: len(law.values) for name, law in laws.items() if law is not None}
        if chosen is None:
            names = [name for name, size in sizes.items() if size <= _USUAL_LEVELS]
            if wide := [name for name in sizes if name not in names]:
                text = (
                    f"No bounds over couplings for {listing(wide)}, with over {_USUAL_LEVELS} "
                    "levels. Name them in `couplings`; each level costs about one audit."
                )
                self.notes.append(Note(text, "not_varied", "caution"))
            reason = f"No mediator that moves is discrete with at most {_USUAL_LEVELS} levels."
        else:
            names = list(dict.fromkeys(chosen if is_list_like(chosen) else [chosen]))
            reason = "`couplings` is empty."
        for name in names:
            self._require(name, sizes, "couplings", "moving, discrete mediators")
            if sizes[name] > _MAX_LEVELS:
                raise InputError(
                    f"{name!r} has {sizes[name]} levels, and bounds take at most {_MAX_LEVELS}. "
                    "Merge some levels."
                )
        if not names:
            self._skip("coupling", reason)
        return [self.steps[name] for name in names]

    def _ranks(self, *, additive: bool) -> dict[Hashable, Ranks]:
        """Get the ranks of each mediator whose noise has an order."""
        engine, found = self.question.engine, {}
        for name, step in self.steps.items():
            sample = engine.training_sample(name, step.parents)
            mechanism, sample = recorded_part(step.mechanism, sample)
            found[name] = mechanism.ranks(sample, additive=additive)
        return {name: ranks for name, ranks in found.items() if ranks is not None}

    def _pairs(self, between: Any, names: list[Hashable]) -> list[tuple[Hashable, Hashable]]:
        """Read `between` as pairs of ordered mediators."""
        items = list(between) if is_list_like(between) else [between]
        if len(items) == 2 and not any(map(is_list_like, items)):
            items = [items]
        pairs = [tuple(item) if is_list_like(item) else (item,) for item in items]
        if not pairs or any(len(pair) != 2 or pair[0] == pair[1] for pair in pairs):
            raise InputError(
                f"`between` takes pairs of two columns, as in `[('a', 'b')]`; got {between!r}."
            )
        for name in (name for pair in pairs for name in pair):
            self._require(name, names, "between", "ordered mediators")
        return [(pair[0], pair[1]) for pair in pairs]

    def _require(self, name: Any, known: Iterable[Hashable], argument: str, kind: str) -> None:
        """Refuse an argument that names a column to which its departure does not apply."""
        if self.obstacle:
            raise InputError(f"`{argument}` cannot be honoured. {self.obstacle}")
        if name not in (known := list(known)):
            hint = "" if name in self.question.engine.graph.nodes else suggestion(name, known)
            raise InputError(
                f"`{argument}` names {name!r}, which is not among the {kind} that the score "
                f"depends on: {listing(known) or 'there are none'}.{hint}"
            )

    def _skip(self, departure: str, reason: str) -> None:
        self.skipped[departure] = self.obstacle or reason


# Correlated noise


@dataclass(frozen=True)
class _Leak:
    """The mean of a column's noise given its parents: noises that they reveal, and a regression."""

    revealed: dict[Hashable, float]
    rest: ConditionalMean | None
    spread: float = 1.0


class CorrelatedNoise:
    """Corrects fitted mechanisms for noises that are in truth correlated.

    A column's parents then carry word of its noise u, and the fit has credited them with it. The
    fitted score w is what is left: u = m + spread * w, where m is the mean of u given the parents.
    A person keeps u, so w must make up for the change in m. This is exact for linear equations with
    normal noise, and needs no refit. The setting is that of Kilbertus et al. (2019).

    `steps` come in causal order, and `correlation` is labelled by their columns.
    """

    def __init__(
        self,
        engine: CounterfactualEngine,
        steps: Mapping[Hashable, MechanismStep],
        ranks: Mapping[Hashable, Ranks],
        correlation: pd.DataFrame,
    ) -> None:
        self.schema, self.steps, self.ranks = engine.schema_, steps, ranks
        self.leaks: dict[Hashable, _Leak] = {}
        rows = spread_sample(engine.n_training_rows, _MAX_ROWS)
        training, self.weights = engine.training_rows()[rows], some(engine.weights_, rows)
        choice, names = engine._chosen_mechanism, list(correlation.index)
        matrix, known = correlation.to_numpy(), dict[Hashable, Floats]()
        for i, name in enumerate(names):
            earlier = [j for j in range(i) if names[j] in engine.graph.ancestors(name)]
            # An equation that was not fitted has credited its parents with nothing.
            if not matrix[i, earlier].any() or isinstance(choice(name), KnownEquation):
                continue
            weights = np.linalg.solve(matrix[np.ix_(earlier, earlier)], matrix[i, earlier])
            causes = {names[j]: float(w) for j, w in zip(earlier, weights, strict=True) if w}
            self.leaks[name] = self._fit(name, causes, training, known, choice(name))
            leaked = variance(self._leak(name, training, known), self.weights)
            explained = min(leaked, weights @ matrix[i, earlier])
            self.leaks[name] = replace(self.leaks[name], spread=float(np.sqrt(1 - explained)))

    def corrected(self) -> dict[Hashable, MechanismStep]:
        """Give the steps that the correlation changes."""
        return {
            name: replace(
                step, mechanism=with_recorded_part(step.mechanism, _Corrected(self, name))
            )
            for name, step in self.steps.items()
            if name in self.leaks
        }

    def shift(self, name: Hashable, cases: Cases) -> Floats:
        """Compute what each case's fitted score must gain for its true noise to stay."""
        rows = np.zeros((2 * len(cases.values), len(self.schema.names)))
        rows[:, self.schema.positions(self.steps[name].parents)] = np.vstack(
            [cases.seen, cases.changed]
        )
        seen, changed = self._leak(name, rows, {}).reshape(2, -1)
        return np.asarray((seen - changed) / self.leaks[name].spread)

    def _fit(
        self,
        name: Hashable,
        causes: dict[Hashable, float],
        training: Floats,
        known: dict[Hashable, Floats],
        choice: object,
    ) -> _Leak:
        """Find what a column's parents show of its noise, a weighted sum of its causes'."""
        # A straight line took up only the straight part of the leak.
        parents, linear = self.steps[name].parents, choice == "linear"
        revealed = {
            cause: weight
            for cause, weight in causes.items()
            if not linear and {cause, *self.steps[cause].parents} <= set(parents)
        }
        others = [
            w * self._noise(c, training, known) for c, w in causes.items() if c not in revealed
        ]
        if not others:
            return _Leak(revealed, None)
        x, columns = training[:, self.schema.positions(parents)], self.schema.select(parents)
        sample = Sample(self.schema[name], columns, np.sum(others, axis=0), x, self.weights)
        return _Leak(revealed, ConditionalMean(sample, linear=linear))

    def _leak(self, name: Hashable, rows: Floats, known: dict[Hashable, Floats]) -> Floats:
        """Compute m for each row."""
        leak, x = self.leaks[name], rows[:, self.schema.positions(self.steps[name].parents)]
        mean = np.zeros(len(rows)) if leak.rest is None else leak.rest(x)
        for cause, weight in leak.revealed.items():
            mean += weight * self._noise(cause, rows, known)
        return mean

    def _noise(self, name: Hashable, rows: Floats, known: dict[Hashable, Floats]) -> Floats:
        """Compute the expected u of each row. `known` keeps those that are already worked out."""
        if name not in known:
            values = rows[:, self.schema.positions([name, *self.steps[name].parents])]
            recorded = self.schema[name].gap_state(values[:, 0]) == 0
            known[name] = np.zeros(len(rows))  # a gap shows nothing of the noise
            if recorded.any():
                known[name][recorded] = self.ranks[name].mean(
                    values[recorded, 0], values[recorded, 1:]
                )
            if name in self.leaks:
                known[name] = self._leak(name, rows, known) + self.leaks[name].spread * known[name]
        return known[name]


class _Corrected(Mechanism):
    """Moves a column so that its true noise stays, and not its fitted score."""

    def __init__(self, noise: CorrelatedNoise, name: Hashable) -> None:
        self.noise, self.name = noise, name
        self.random = noise.steps[name].random

    def move(self, cases: Cases, draws: Draws) -> Floats:
        ranks = self.noise.ranks[self.name]
        z = ranks.draw(cases, draws) + self.noise.shift(self.name, cases)[draws.case]
        return ranks.value(z, cases, draws.case)


# Weaker ranks


@dataclass(frozen=True)
class LooseRank(Mechanism):
    """Moves an ordered column so that its normal scores correlate at 1 - `strength`."""

    noise: Ranks
    strength: float

    def move(self, cases: Cases, draws: Draws) -> Floats:
        kept = 1 - self.strength
        z = kept * self.noise.draw(cases, draws)
        if isinstance(draws, PairedDraws):
            z += np.sqrt(1 - kept**2) * normal_score(draws.spare)
        return self.noise.value(z, cases, draws.case)


@dataclass(frozen=True)
class LooseLevel(Mechanism):
    """Draws noise without order afresh with chance `strength`, for the same correlation."""

    mechanism: Mechanism
    probabilities: Probabilities
    strength: float

    def move(self, cases: Cases, draws: Draws) -> Floats:
        moved = self.mechanism.move(cases, draws)
        if isinstance(draws, PairedDraws):
            fresh = draws.spare < self.strength
            cumulative = on_distinct(self.probabilities, cases.changed).cumsum(axis=1)
            moved[fresh] = look_up(cumulative, draws.case[fresh], draws.uniform[fresh])
        return moved


# Any coupling of a discrete column


@dataclass(frozen=True)
class Forced(Mechanism):
    """Takes one level whenever a parent changes."""

    level: float
    random = False

    def move(self, cases: Cases, draws: Draws) -> Floats:
        return np.full(len(draws.case), self.level)


def coupling_bounds(question: Question, rows: Ints, group: int, step: MechanismStep) -> Floats:
    """Compute `BOUNDS` by row, over all ways to pair a column's levels in the two worlds.

    Let p and q be the column's laws under the parents as seen and as changed. For someone at level
    i, any chances of the new levels are possible that stay within q / p[i]. The bounds fill the
    worst or the best levels first. With two levels they are Fréchet's. Every other column moves as
    the engine has it.
    """
    size = max(1, _DRAWS_AT_ONCE // question.settings.n_draws)
    parts = [_bounds(question, rows[i : i + size], group, step) for i in range(0, len(rows), size)]
    return np.hstack(parts)


def _bounds(question: Question, rows: Ints, group: int, step: MechanismStep) -> Floats:
    """Compute the bounds for one batch of rows."""
    law = step.mechanism.level_chances(step.column)
    name, n_draws = step.column.name, int(question.draws_for(rows)[0])
    assert law is not None
    probabilities, levels = law
    simulation = question.simulation(rows, group)
    own = simulation.factual[:, simulation.schema.positions([name, *step.parents])]
    moving = [p for p in step.parents if p not in question.resolving.into(name)]

    # A case is a person with one set of changed parents; each may have a coupling of its own.
    drawn = simulation.draws(n_draws)[..., simulation.schema.positions(moving)]
    drawn, owner = drawn.reshape(n_draws * len(rows), -1), np.tile(np.arange(len(rows)), n_draws)
    first, case = distinct([owner, *drawn.T], len(owner))
    person = owner[first]
    changed = own[person, 1:]
    changed[:, [step.parents.index(p) for p in moving]] = drawn[first]
    seen = on_distinct(probabilities, own[:, 1:])
    chance = seen[np.arange(len(rows)), nearest_position(levels, own[:, 0])]
    room = on_distinct(probabilities, changed) / np.maximum(chance, 1e-300)[person, None]

    gains, factual = np.zeros((2, *room.shape)), question.scores[rows][owner]
    for j, level in enumerate(levels):
        forced = replace(question, replaced={name: replace(step, mechanism=Forced(level))})
        drawn_outputs = outputs_by_draw(forced, rows, np.full(len(rows), group), n_draws)
        scores, decisions = (each.ravel() for each in drawn_outputs)
        gains[0, :, j] = np.bincount(case, (scores - factual) / question.settings.unit(factual))
        if question.rule.decides:
            gains[1, :, j] = np.bincount(case, decisions != question.levels[rows][owner])
    bounds = np.array(
        [
            np.bincount(person, sign * _least(sign * gain, room)) / n_draws
            for gain in gains
            for sign in (1, -1)
        ]
    )
    bounds[2:] = np.nan if not question.rule.decides else bounds[2:].round(12)
    return bounds + 0.0


def _least(gains: Floats, room: Floats) -> Floats:
    """Find, by row, the least mean gain of any chances that stay within `room`."""
    order = np.argsort(gains, axis=1)
    filled = np.minimum(np.take_along_axis(np.minimum(room, 1), order, axis=1).cumsum(axis=1), 1)
    filled[:, -1] = 1
    taken = np.diff(filled, axis=1, prepend=0)
    return np.asarray((taken * np.take_along_axis(gains, order, axis=1)).sum(axis=1))
