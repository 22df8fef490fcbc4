"""Candidates, and what they do to rows on which they were not trained."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from causalfair._utils.arrays import EVERY, Floats, Ints
from causalfair.analysis.tradeoff.paired import Parity, mean_change, normal_change
from causalfair.analysis.tradeoff.performance import Outputs, Replay, with_interval
from causalfair.analysis.tradeoff.trial import ENDS, PEOPLE_PER_FOLD, Trial, group_gaps
from causalfair.mitigation.alternatives.model import Alternative
from causalfair.mitigation.alternatives.training import Recipe


@dataclass(frozen=True, eq=False)
class Candidate:
    name: str
    model: Alternative
    parts: Sequence["Candidate"] = ()  # those of which it is a mean

    @property
    def recipe(self) -> Recipe:
        return self.model.recipes[0][1]


@dataclass(frozen=True, eq=False)
class Judge:
    trial: Trial
    rows: Ints  # in random order
    goal: str
    compared: Ints  # the group of each of the trial's rows; -1 for those left out of the gaps
    engine: Any
    _outputs: dict[Candidate, Outputs] = field(default_factory=dict)
    _harms: dict[Candidate, pd.DataFrame] = field(default_factory=dict)

    @property
    def is_causal(self) -> bool:
        return self.goal.startswith("counterfactual")

    @property
    def on_scores(self) -> bool:
        return self.goal in ("weak_demographic_parity", "counterfactual_effect")

    @cached_property
    def X(self) -> pd.DataFrame:
        return self.trial.X.take(self.rows)

    @cached_property
    def weights(self) -> Floats:
        given = self.trial.weights_of(self.rows)
        return np.ones(len(self.rows)) if given is None else given

    @cached_property
    def parity(self) -> Parity:
        truth = None if self.trial.truth is None else self.trial.truth[self.rows]
        return Parity.of(
            self.goal, self.compared[self.rows], truth, self.weights, self.trial.favorable
        )

    def outputs(self, candidate: Candidate) -> Outputs:
        if candidate not in self._outputs:
            model = candidate.model
            if candidate.parts:
                mean = self.blended(candidate.parts, [share for share, _ in model.recipes])
                found = mean.of_rows(EVERY, model)
            else:
                found = self.outputs_on(model, self.X)
            self._outputs[candidate] = found
        return self._outputs[candidate]

    def outputs_on(self, model: Alternative, X: pd.DataFrame) -> Outputs:
        return Outputs.of(model, X, self.trial.positive, self._cut)

    @property
    def _cut(self) -> float | None:
        """Once the estimator is seen to decide at one half, that saves a call of `predict`."""
        first = next(iter(self._outputs.values()), None)
        if (
            first is None
            or self.trial.threshold is not None
            or not hasattr(first.model, "predict_proba")
        ):
            return self.trial.threshold
        same = first.model.classes_[1] == self.trial.positive and np.all(
            first.decisions == (first.scores > 0.5)
        )
        return 0.5 if same else None

    def blended(self, parts: Sequence[Candidate], shares: list[float]) -> Outputs:
        scores = np.average([self.outputs(each).scores for each in parts], 0, shares)
        cut = self.trial.threshold if self.trial.positive is None else self.trial.threshold or 0.5
        return Outputs(None, scores, None if cut is None else scores > cut)

    def treatment(self, outputs: Outputs) -> Floats:
        """What the goal compares between groups: the favourable decision, or else the score."""
        if self.on_scores:
            return outputs.scores
        return self.trial.favoured(outputs.decisions).astype(float)

    def performance(self, outputs: Outputs) -> float:
        trial = self.trial
        if next(iter(trial.scoring.values())) == "accuracy" and trial.truth is not None:
            return trial.mean(trial.truth[self.rows] == outputs.decisions, self.rows)
        measure = trial.scorer_for(
            next(iter(trial.scoring)), Replay(outputs, trial.positive), self.rows
        )
        return float(measure(np.arange(len(self.rows))))

    def value(self, candidate: Candidate) -> float:
        """Of the goal."""
        if self.is_causal:
            return self.trial.mean(self._harm(candidate)[self.goal], self.rows[:PEOPLE_PER_FOLD])
        return self.parity.value(self.treatment(self.outputs(candidate)))

    def is_idle(self, candidate: Candidate) -> bool:
        return not np.ptp(self.treatment(self.outputs(candidate)))

    def figures(self, candidates: Sequence[Candidate]) -> pd.DataFrame:
        """With intervals, and paired changes from the first."""
        trial, first = self.trial, next(iter(self.trial.scoring))
        scored = [
            {name: trial.performance(name, self.outputs(each), self.rows) for name in trial.scoring}
            for each in candidates
        ]
        rows = []
        for candidate, own in zip(candidates, scored, strict=True):
            row: dict[str, float] = {}
            for name, values in own.items():
                row |= with_interval(name, values)
            row |= self._levels(candidate) | with_interval(
                f"{first}_change", own[first] - scored[0][first]
            )
            rows.append(row | self._changes(candidate, candidates[0]))
        return pd.DataFrame(rows, pd.Index([each.name for each in candidates], name="candidate"))

    def _levels(self, candidate: Candidate) -> dict[str, float]:
        trial, outputs, row = self.trial, self.outputs(candidate), dict[str, float]()
        if trial.truth is not None:
            row |= trial.share("accuracy", trial.truth[self.rows] == outputs.decisions, self.rows)
        if outputs.decisions is not None:
            row["favorable_rate"] = trial.mean(trial.favoured(outputs.decisions), self.rows)
        kept = self.compared[self.rows] >= 0
        rows = self.rows[kept]
        truth = None if trial.truth is None else trial.truth[rows]
        settings = trial.threshold, trial.favorable, trial.weights_of(rows)
        row |= group_gaps(truth, outputs.of_rows(kept), self.compared[rows], *settings)
        if self.engine is not None:
            row |= trial.counterfactual_figures(self._harm(candidate), self.rows[:PEOPLE_PER_FOLD])
        return row

    def _changes(self, candidate: Candidate, original: Candidate) -> dict[str, float]:
        trial, pair = self.trial, (candidate, original)
        outputs, unseen, found = list(map(self.outputs, pair)), candidate is not original, {}
        if trial.truth is not None and next(iter(trial.scoring.items())) == ("accuracy",) * 2:
            right, before = (each.decisions == trial.truth[self.rows] for each in outputs)
            found["accuracy"] = normal_change(
                *mean_change(right, before, self.weights, unseen=unseen)
            )
        unseen &= not self.on_scores
        if self.is_causal:
            new, old = (self._harm(each)[self.goal] for each in pair)
            moved = mean_change(new, old, self.weights[:PEOPLE_PER_FOLD], unseen=unseen)
            found[self.goal] = normal_change(*moved)
        else:
            found[self.goal] = self.parity.change(*map(self.treatment, outputs), unseen=unseen)
        return {
            f"{name}_change{end}": value
            for name, change in found.items()
            for end, value in zip(ENDS, change, strict=True)
        }

    def _harm(self, candidate: Candidate) -> pd.DataFrame:
        if candidate not in self._harms:
            people = self.rows[:PEOPLE_PER_FOLD]
            self._harms[candidate] = self.trial.counterfactuals(
                candidate.model, people, self.engine
            )
        return self._harms[candidate]
