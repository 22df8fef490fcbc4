"""Mechanisms for columns with gaps, built from mechanisms that know of none."""

from collections.abc import Callable
from copy import copy
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from causalfair._utils.arrays import Floats, Ints, on_distinct
from causalfair.inputs.columns import Column, filled, filled_columns, recorded_column, state_column
from causalfair.mechanisms.base import (
    Constant,
    Description,
    GumbelMax,
    LevelChances,
    Mechanism,
    gumbel_max_transitions,
)
from causalfair.mechanisms.cases import Cases, Draws, Probabilities, Sample, look_up
from causalfair.mechanisms.families.multinomial import fit_multinomial
from causalfair.mechanisms.noise import Abduction, GumbelNoise, Ranks, Uniforms
from causalfair.mechanisms.reuse import reused

Fit = Callable[[Sample], Mechanism]


def fit_with_gaps(fit: Fit, sample: Sample, *, fill_parents: bool = True) -> Mechanism:
    """Fit a column that may have gaps, with a `fit` that knows of none.

    `fit` sees only the recorded values. With `fill_parents`, the parents' gaps are filled too.
    """
    fit_value = partial(_fit_filled, fit) if fill_parents else fit
    if not sample.column.gaps:
        return fit_value(sample)
    states, recorded = parts(sample)
    if not len(recorded):
        return Constant()
    return WithGaps(_fit_filled(_fit_state, states), fit_value(recorded), sample.column, recorded)


def without_gaps(sample: Sample) -> Sample:
    """Fill the parents' gaps, and add their states as further parents."""
    parents = sample.parents
    return replace(sample, parents=filled_columns(parents), x=filled(parents, sample.x))


def recorded_part(mechanism: Mechanism, sample: Sample) -> tuple[Mechanism, Sample]:
    """Return the mechanism of the recorded values, and the rows that it was fitted on."""
    if isinstance(mechanism, WithGaps):
        return mechanism.value, parts(sample)[1]
    return mechanism, sample


def with_recorded_part(mechanism: Mechanism, part: Mechanism) -> Mechanism:
    """Replace the mechanism of the recorded values. The gaps move as before."""
    if not isinstance(mechanism, WithGaps):
        return part
    other = copy(mechanism)
    other.value = part
    return other


def _fit_filled(fit: Fit, sample: Sample) -> Mechanism:
    if not any(parent.gaps for parent in sample.parents):
        return fit(sample)
    return Filled(fit(without_gaps(sample)), sample.parents)


@reused
def _fit_state(sample: Sample) -> Mechanism:
    n_states = len(sample.column.values)
    return GumbelMax(*fit_multinomial(sample, n_states), n_states)


def parts(sample: Sample) -> tuple[Sample, Sample]:
    """Split a sample into one of its gap states and one of its recorded values."""
    state = sample.column.gap_state(sample.y)
    return (
        replace(sample, column=state_column(sample.column), y=state.astype(float)),
        replace(sample.take(state == 0), column=recorded_column(sample.column)),
    )


def _some(cases: Cases, draws: Draws, chosen: Ints, uniform: Floats) -> tuple[Cases, Draws]:
    """Select the chosen draws and their cases, and give those draws the numbers in `uniform`."""
    rows, case = np.unique(draws.case[chosen], return_inverse=True)
    part = Cases(cases.values[rows], cases.seen[rows], cases.changed[rows])
    by_draw = {name: x[chosen] for name, x in vars(draws).items() if isinstance(x, np.ndarray)}
    by_draw |= {"case": case, "uniform": uniform[chosen]}
    return part, replace(draws, **by_draw)  # type: ignore[arg-type]


class Filled(Mechanism):
    """Gives a mechanism each parent with gaps as its state and its filled value."""

    def __init__(self, mechanism: Mechanism, parents: tuple[Column, ...]) -> None:
        self.mechanism, self.parents, self.random = mechanism, parents, mechanism.random
        if hasattr(mechanism, "description"):
            self.description = mechanism.description

    def rows(self, x: Floats) -> Floats:
        return filled(self.parents, x)

    def cases(self, cases: Cases) -> Cases:
        return Cases(cases.values, self.rows(cases.seen), self.rows(cases.changed))

    def move(self, cases: Cases, draws: Draws) -> Floats:
        return self.mechanism.move(self.cases(cases), draws)

    def replicates(self, sample: Sample, count: int, rng: np.random.Generator) -> list[Mechanism]:
        found = self.mechanism.replicates(without_gaps(sample), count, rng)
        return [Filled(mechanism, self.parents) for mechanism in found]

    def level_chances(self, column: Column) -> LevelChances | None:
        law = self.mechanism.level_chances(column)
        return law and law._replace(probabilities=partial(self._chances, law.probabilities))

    def ranks(self, sample: Sample, *, additive: bool = False) -> Ranks | None:
        ranks = self.mechanism.ranks(without_gaps(sample), additive=additive)
        return ranks and _FilledRanks(ranks, self)

    def _chances(self, probabilities: Probabilities, x: Floats) -> Floats:
        return probabilities(self.rows(x))


@dataclass(frozen=True)
class _FilledRanks(Ranks):
    """The ranks of a `Filled` mechanism."""

    ranks: Ranks
    filling: Filled

    def interval(self, y: Floats, x: Floats) -> tuple[Floats, Floats]:
        return self.ranks.interval(y, self.filling.rows(x))

    def value(self, z: Floats, cases: Cases, case: Ints) -> Floats:
        return self.ranks.value(z, self.filling.cases(cases), case)

    def at(self, z: Floats, x: Floats, seen: Floats) -> Floats:
        return self.ranks.at(z, self.filling.rows(x), seen)


class WithGaps(Mechanism):
    """Moves a column with gaps: first whether it is recorded, and then its value.

    The state has Gumbel noise of its own. Someone who gains a value draws a fresh rank for it.
    """

    def __init__(
        self, state: Mechanism, value: Mechanism, column: Column, recorded: Sample
    ) -> None:
        law = state.level_chances(state_column(column))
        assert law is not None
        self.state, self.value, self.column = state, value, column
        self.noise = _GapNoise(
            GumbelNoise(law.probabilities, len(law.values)), value.abduction(recorded), column
        )
        own = getattr(value, "description", Description("", recorded.formula()))
        self.description = replace(
            own,
            family=f"{own.family}; logit for its gaps",
            equation=f"{own.equation}; {state.description.equation}",
        )

    def move(self, cases: Cases, draws: Draws) -> Floats:
        """Draw each new state, and then move or draw the value of those who have one."""
        before = self.column.gap_state(cases.values)
        laws = (on_distinct(self.noise.state.probabilities, x) for x in (cases.seen, cases.changed))
        chances = gumbel_max_transitions(next(laws), next(laws), before.astype(float))
        after, uniform = chances.argmax(axis=1)[draws.case], draws.uniform
        if not draws.typical:
            after = look_up(chances.cumsum(axis=1), draws.case, uniform)
            # "Recorded" comes first, so the numbers that lead there are uniform below its chance.
            uniform = np.minimum(uniform / np.maximum(chances[draws.case, 0], 1e-300), 1 - 1e-12)
        moved, had = np.r_[np.nan, self.column.gap_values][after], before[draws.case] == 0
        if len(kept := np.flatnonzero((after == 0) & had)):
            moved[kept] = self.value.move(*_some(cases, draws, kept, uniform))
        if len(gained := np.flatnonzero((after == 0) & ~had)):
            noise = self.noise.recorded.fresh(len(gained), uniform[gained].reshape)
            moved[gained] = self.noise.recorded.value(noise, cases.changed[draws.case[gained]])
        return np.asarray(moved)

    def replicates(self, sample: Sample, count: int, rng: np.random.Generator) -> list[Mechanism]:
        states, recorded = parts(sample)
        pairs = zip(
            self.state.replicates(states, count, rng),
            self.value.replicates(recorded, count, rng),
            strict=False,
        )
        return [WithGaps(state, value, self.column, recorded) for state, value in pairs]

    def abduction(self, sample: Sample) -> Abduction:
        return self.noise


@dataclass(frozen=True)
class _GapNoise(Abduction):
    """The noise of a column with gaps: the value's, and then a Gumbel number for each state."""

    state: GumbelNoise
    recorded: Abduction
    column: Column

    def fresh(self, n: int, uniforms: Uniforms) -> Floats:
        return np.column_stack([self.recorded.fresh(n, uniforms), self.state.fresh(n, uniforms)])

    def inferred(self, y: Floats, x: Floats, uniforms: Uniforms) -> Floats:
        """Infer both noises. Behind a gap, the value's noise is drawn afresh."""
        state, noise = self.column.gap_state(y), self.recorded.fresh(len(y), uniforms)
        if (there := state == 0).any():
            noise[there] = self.recorded.inferred(y[there], x[there], uniforms)
        return np.column_stack([noise, self.state.inferred(state.astype(float), x, uniforms)])

    def value(self, noise: Floats, x: Floats) -> Floats:
        state = self.state.value(noise[:, 1:], x).astype(np.intp)
        gaps = np.r_[np.nan, self.column.gap_values][state]
        return np.where(state == 0, self.recorded.value(noise[:, 0], x), gaps)
