"""What a recorded outcome would have been on average, under other values of its parents."""

from collections.abc import Hashable

import numpy as np

from causalfair._utils.arrays import Bools, Floats, distinct_rows, on_distinct
from causalfair.counterfactuals.question import Question
from causalfair.engines.intervention import Intervention
from causalfair.inputs.columns import decode
from causalfair.mechanisms.cases import Cases, Draws, Sample
from causalfair.mechanisms.conditional_mean import ConditionalMean
from causalfair.mechanisms.supplied import KnownEquation


def decided(scores: Floats, threshold: float | None) -> Floats:
    return scores if threshold is None else (scores > threshold).astype(float)


def chosen_mechanism(question: Question) -> object:
    return question.engine._chosen_mechanism(question.scorer.recorded)


class RecordedOutcome:
    """Fitted within each group, which keeps every interaction with the group.

    The engine's own mechanism may drop a weak interaction, and with it much of the direct part.
    """

    def __init__(self, question: Question, threshold: float | None) -> None:
        self.question, self.threshold = question, threshold
        self.name, self.schema = question.scorer.recorded, question.engine.schema_
        parents = question.features()
        changed = set(question.groups.columns).intersection(question.engine.graph.grouped)
        self.groups: list[Hashable] = [name for name in parents if name in changed]
        self.others: list[Hashable] = [name for name in parents if name not in self.groups]
        self._fits: dict[tuple[float, ...], ConditionalMean] = {}

    def __call__(self, factual: Floats, values: Floats) -> Floats:
        """The expected outcome for rows of `values`, up to a constant for each person."""
        if isinstance(chosen_mechanism(self.question), KnownEquation):
            return self._by_equation(factual, values)
        keys, x = (values[:, self.schema.positions(names)] for names in (self.groups, self.others))
        means, (first, group) = np.empty(len(values)), distinct_rows(keys)
        for i, key in enumerate(keys[first]):
            means[group == i] = on_distinct(self._fit(tuple(key)), x[group == i])
        return means

    def unmatched(self, rows: Floats, target: dict[Hashable, float]) -> Bools:
        """Whether each row has a category that the target group never showed in training."""
        known = self._training(tuple(target[name] for name in self.groups))
        at = self.schema.positions(name for name in self.others if self.schema[name].levels)
        return sum((~np.isin(rows[:, i], known[:, i]) for i in at), np.zeros(len(rows))) > 0

    def _training(self, key: tuple[float, ...]) -> Floats:
        training = self.question.engine.training_rows()
        return training[np.equal(training[:, self.schema.positions(self.groups)], key).all(axis=1)]

    def _fit(self, key: tuple[float, ...]) -> ConditionalMean:
        if key not in self._fits:
            rows, column = self._training(key), self.schema[self.name]
            y = self._scores(rows[:, self.schema.positions([self.name])])
            x, parents = rows[:, self.schema.positions(self.others)], self.others
            self._fits[key] = ConditionalMean(
                Sample.sorted(column, self.schema.select(parents), y, x),
                linear=chosen_mechanism(self.question) == "linear",
            )
        return self._fits[key]

    def _scores(self, encoded: Floats) -> Floats:
        scores = self.question.scorer(decode([self.schema[self.name]], encoded))
        return decided(scores, self.threshold)

    def _by_equation(self, factual: Floats, values: Floats) -> Floats:
        engine = self.question.engine
        (step,) = engine.steps(
            Intervention(engine.graph, self.question.groups.columns), [self.name]
        )
        own, parents = map(self.schema.positions, (step.columns, step.parents))
        options, choice = step.move(
            Cases(factual[:, own], factual[:, parents], values[:, parents]),
            Draws.typical_of(len(values)),
        )
        return self._scores(options)[choice]
