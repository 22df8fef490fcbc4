"""Each model's counterfactual harm by person, and what its means owe to the engine's fit."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from causalfair._utils.arrays import Floats, Ints
from causalfair._utils.progress import progress
from causalfair.analysis.tradeoff.paired import Change, mean_change
from causalfair.counterfactuals.effects import (
    Effects,
    better_off,
    effects_by_destination,
    exceeds_limits,
    settle,
)
from causalfair.counterfactuals.grounds import ground
from causalfair.counterfactuals.question import Question
from causalfair.counterfactuals.variants import margin, variants_of
from causalfair.engines.base import CounterfactualEngine
from causalfair.inputs.errors import collected_warnings
from causalfair.metrics.intervals import critical_value

_REPLICATES = 12
_ROWS = 2000
_DRAWS = 2**13  # of all distinct rows, for each replicate
_DRAWS_PER_ROW = (4, 256)


@dataclass(frozen=True, eq=False)
class Harm:
    people: pd.DataFrame  # a column for each measure; missing for those who have no target
    errors: pd.DataFrame  # by replicate of the engine: how its means differ from the fit's
    weights: Floats

    @classmethod
    def of_each(cls, questions: Sequence[Question], weights: Floats) -> list[Self]:
        """The questions share their rows and their engine, and so their draws and replicates."""
        replicates, found = _replicates(questions), []
        rows = np.random.default_rng(0).permutation(np.flatnonzero(weights))[:_ROWS]
        for asked in questions:
            unweighed = replace(asked, settings=replace(asked.settings, evidence=False))
            question = ground(unweighed)[0]
            people = _by_person(*settle(question, question.candidates()))
            found.append(cls(people, _errors(question, rows, weights[rows], replicates), weights))
        return found

    def level(self, name: str) -> Change:
        value, low, high = self._interval(name, self.people[name], self._error(name), unseen=True)
        return Change(
            value, max(low, 0.0), high if name == "counterfactual_effect" else min(high, 1)
        )

    def change(self, name: str, old: Self, *, unseen: bool) -> Change:
        values, errors = self.people[name] - old.people[name], self._error(name) - old._error(name)
        return self._interval(name, values, errors, unseen=unseen)

    def _error(self, name: str) -> Floats:
        return np.asarray(self.errors.reindex(columns=[name]), dtype=float).ravel()

    def _interval(self, name: str, values: pd.Series, errors: Floats, *, unseen: bool) -> Change:
        known = values.notna().to_numpy() & (self.weights > 0)
        if not known.any():
            return Change(np.nan, np.nan, np.nan)
        unseen &= name != "counterfactual_effect"
        mean, variance = mean_change(values[known], 0, self.weights[known], unseen=unseen)
        # Around the fit, and not the replicates' own mean, so that the bias of noise counts too.
        fitting = margin(np.sqrt(np.mean(errors**2)), len(errors)) if len(errors) else 0.0
        reach = float(np.hypot(critical_value(0.95) * np.sqrt(variance), fitting))
        return Change(mean, mean - reach, mean + reach)


def _by_person(question: Question, effects: Effects) -> pd.DataFrame:
    own, settings, columns = effects.at(question.targets()), question.settings, {}
    if settings.decides:
        columns["counterfactual_harm"], columns["counterfactual_flips"] = own.gain, own.flip
    if settings.can_flag:
        harmed = exceeds_limits(settings, own.mean, own.flip) & better_off(question, own)
        columns["harmed"] = np.where(question.targets() >= 0, harmed, np.nan)
    return pd.DataFrame(columns | {"counterfactual_effect": np.abs(own.mean)})


def _replicates(questions: Sequence[Question]) -> list[CounterfactualEngine]:
    first = questions[0]
    if not first.settings.evidence:
        return []
    inputs = {name for question in questions for name in question.inputs}
    return list(variants_of(first, _REPLICATES, inputs))


def _errors(
    question: Question, rows: Ints, weights: Floats, replicates: list[CounterfactualEngine]
) -> pd.DataFrame:
    if not replicates:
        return pd.DataFrame()
    sample, means = question.on(question.data.take(rows)), []
    n_draws = np.clip(2 ** np.floor(np.log2(_DRAWS / len(sample.distinct.first))), *_DRAWS_PER_ROW)
    sample = replace(sample, draws=np.full(len(rows), int(n_draws)))
    with collected_warnings(), progress(1 + len(replicates), "Measuring error", "fit") as bar:
        for engine in (question.engine, *replicates):
            again = replace(sample, engine=engine)
            people = _by_person(again, effects_by_destination(again, again.candidates()))
            means.append(weights @ people.fillna(0) / (weights @ people.notna()))
            bar.update()
    return pd.DataFrame(means[1:]) - means[0]
