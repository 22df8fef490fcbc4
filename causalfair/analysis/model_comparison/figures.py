"""The figures of each model, and their paired changes from the first model."""

from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from causalfair._utils.arrays import Bools, Floats, Ints
from causalfair.analysis.model_comparison.harm import Harm
from causalfair.analysis.model_comparison.outcome import Outcome
from causalfair.analysis.tradeoff.paired import Change, Parity, mean_change, normal_change
from causalfair.analysis.tradeoff.performance import Outputs, with_interval
from causalfair.analysis.tradeoff.trial import ENDS, group_gaps
from causalfair.counterfactuals.question import Question
from causalfair.inputs.labels import flat_index
from causalfair.inputs.models import score_changes


@dataclass(frozen=True, eq=False)
class Side:
    """One model's answers."""

    question: Question
    harm: Harm
    outcome: Outcome | None
    compared: Ints  # each row's group, or -1 where it is left out of the gaps

    @property
    def weights(self) -> Floats:
        return self.harm.weights

    @cached_property
    def outputs(self) -> Outputs:
        scores, threshold = self.question.scores, self.question.settings.threshold
        return Outputs(None, scores, None if threshold is None else scores > threshold)

    @cached_property
    def favoured(self) -> Bools | None:
        decided, high = self.outputs.decisions, self.question.settings.favorable == "high"
        return None if decided is None else decided == high

    @cached_property
    def performance(self) -> dict[str, Floats]:
        if (outcome := self.outcome) is None:
            return {}
        weights = self.weights[outcome.rows] if np.ptp(self.weights) else None
        given = self.question, self.outputs, weights
        return {name: outcome.performance(name, *given) for name in outcome.scoring}

    def levels(self) -> dict[str, Change]:
        found = {name: _jackknife(values) for name, values in self.performance.items()}
        settings = self.question.settings
        for names, rows, truth in self._parities():
            given = settings.threshold, settings.favorable, self.weights[rows]
            gaps = group_gaps(truth, self.outputs.of_rows(rows), self.compared[rows], *given)
            found |= {name: Change(*(gaps[name + end] for end in ENDS)) for name in names}
        return found | {name: self.harm.level(name) for name in self.harm.people}

    def changes(self, old: "Side") -> dict[str, Change]:
        unseen = self.differs(old)
        found = {
            n: _jackknife(values - old.performance[n]) for n, values in self.performance.items()
        }
        if (outcome := self.outcome) and outcome.scoring.get("accuracy") == "accuracy":
            right, before = (
                s.outputs.of_rows(outcome.rows).decisions == outcome.truth for s in (self, old)
            )
            moved = mean_change(right, before, self.weights[outcome.rows], unseen=unseen)
            found["accuracy"] = normal_change(*moved)
        for names, rows, truth in self._parities():
            for name in names:
                favorable = self.question.settings.favorable
                parity = Parity.of(name, self.compared[rows], truth, self.weights[rows], favorable)
                decided = self.favoured is not None
                found[name] = parity.change(
                    self._good[rows], old._good[rows], unseen=unseen and decided
                )
        return found | {n: self.harm.change(n, old.harm, unseen=unseen) for n in self.harm.people}

    def differs(self, old: "Side") -> bool:
        """Whether other people than these might be treated differently by the two."""
        same_rule = self.question.settings.threshold == old.question.settings.threshold
        return not same_rule or bool(score_changes(self.question.scores, old.question.scores).any())

    def better_off(self, old: "Side") -> Floats:
        """1 for those who gain, -1 for those who lose, and 0 for the rest."""
        return np.sign(score_changes(self._good, old._good))

    def by_group(self, old: "Side", reference: int) -> Iterator[tuple[Hashable, dict[str, Any]]]:
        groups, moved = self.question.groups, self.better_off(old)
        name = "mean_score" if self.favoured is None else "favorable_rate"
        new, before = (s.question.scores if s.favoured is None else s._good for s in (self, old))
        unseen, harm = self.differs(old) and self.favoured is not None, self.harm.people.iloc[:, 0]

        def mean(values: Any, group: int) -> float:
            weights = self.weights * (groups.of_row == group) * pd.notna(values)
            return float(np.nansum(weights * values) / weights.sum()) if weights.any() else np.nan

        base = mean(new, reference)
        for group in np.unique(groups.of_row[self.weights > 0]):
            own, rate = groups.of_row == group, mean(new, group)
            change = normal_change(
                *mean_change(new[own], before[own], self.weights[own], unseen=unseen)
            )
            row = {"n": int(own.sum()), name: rate, "ratio": rate / base if base > 0 else np.nan}
            row |= {"change" + end: value for end, value in zip(ENDS, change, strict=True)}
            row |= {"gain": int((moved[own] > 0).sum()), "lose": int((moved[own] < 0).sum())}
            yield groups.labels[group], row | {harm.name: mean(harm.to_numpy(), group)}

    @cached_property
    def _good(self) -> Floats:
        """What a person gets, so that more is better."""
        if self.favoured is not None:
            return self.favoured.astype(float)
        return self.question.scores * (1.0 if self.question.settings.favorable == "high" else -1.0)

    def _parities(self) -> Iterator[tuple[tuple[str, ...], Ints, Bools | None]]:
        """Measures, with the rows and outcomes on which they rest."""
        counted, outcome = (self.compared >= 0) & (self.weights > 0), self.outcome
        if len(np.unique(self.compared[counted])) < 2:
            return
        if self.favoured is None:
            yield ("weak_demographic_parity",), np.flatnonzero(counted), None
            return
        yield ("impact_ratio", "demographic_parity"), np.flatnonzero(counted), None
        if outcome is not None and outcome.truth is not None:
            rows, truth = outcome.rows[counted[outcome.rows]], outcome.truth[counted[outcome.rows]]
            if set(self.compared[rows]) == set(self.compared[counted]):
                yield ("equal_opportunity", "equalized_odds"), rows, truth


def _jackknife(values: Floats) -> Change:
    return Change(*with_interval("", values).values())


def stacked(rows: Mapping[tuple[Any, Any], Any], inner: str, columns: Any = None) -> Any:
    """A frame by model and `inner`, whose labels may be tuples."""
    levels = [flat_index(labels) for labels in zip(*rows, strict=True)]
    index = pd.MultiIndex.from_arrays(levels, names=["model", inner])
    frame = pd.DataFrame(list(rows.values()), index)
    return frame if columns is None else frame.set_axis(columns, axis=1)
