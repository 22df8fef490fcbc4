"""The scorecard: a model's performance, gaps and harm on a panel of people, and paired changes."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
import pandas as pd

from causalfair._utils.arrays import Bools, Floats, Ints
from causalfair.counterfactuals.options import Options
from causalfair.inputs.errors import InputError, listing
from causalfair.inputs.labels import indicator
from causalfair.inputs.libraries.wrappers import lineage
from causalfair.inputs.models import score_changes
from causalfair.inputs.notes import Note
from causalfair.inputs.settings import Favorable
from causalfair.metrics.group import worst_gaps
from causalfair.metrics.group_data import read_scored
from causalfair.metrics.impact import large_enough
from causalfair.scorecard.harm import Harm
from causalfair.scorecard.predictions import Predictions, replayed_score
from causalfair.scorecard.uncertainty import (
    ENDS,
    UNMEASURED,
    Measurement,
    Parity,
    Sampling,
    from_jackknife,
)

MEASURES = {
    "demographic_parity": "demographic parity gap",
    "equal_opportunity": "equal opportunity gap",
    "equalized_odds": "equalized odds gap",
    "counterfactual_effect": "mean absolute counterfactual effect",
    "counterfactual_flips": "share of decisions that flip in the counterfactual",
    "lipschitz_ratio": "Lipschitz ratio (95th percentile)",
    "impact_ratio": "impact ratio",
    "counterfactual_harm": "share of people who would be favoured only in another group",
    "weak_demographic_parity": "gap in mean scores",
    "strong_demographic_parity": "gap in the distribution of scores",
}
RATE_GAPS = ("impact_ratio", "demographic_parity")
ERROR_GAPS = ("equal_opportunity", "equalized_odds")
SCORE_GAPS = ("weak_demographic_parity", "strong_demographic_parity")


@dataclass(frozen=True, eq=False)
class Panel:
    """The people on whom models are judged. Rows are known by their positions."""

    X: pd.DataFrame
    outcome: pd.Series  # missing where it is not known
    positive: Hashable | None  # None unless the outcome has two classes
    groups: Ints  # -1 for those who are left out of the gaps
    sampling: Sampling
    scoring: dict[str, Any]
    favorable: Favorable

    def __post_init__(self) -> None:
        if taken := set(self.scoring) & {*MEASURES, "favorable_rate", "harmed"}:
            raise InputError(f"`scoring` names {listing(taken)}, which is a measure. Rename it.")

    def take(self, rows: Ints) -> Self:
        return replace(
            self,
            X=self.X.take(rows),
            outcome=self.outcome.take(rows),
            groups=self.groups[rows],
            sampling=self.sampling.take(rows),
        )

    @cached_property
    def recorded(self) -> Bools:
        """Whose outcome is known."""
        return np.asarray(self.outcome.notna())

    @cached_property
    def deserving(self) -> Floats:
        """1 where the outcome merits the favourable decision, 0 where not, and else NaN."""
        found = np.full(len(self.X), np.nan)
        if self.positive is not None:
            positive = indicator(self.outcome[self.recorded], self.positive)
            found[self.recorded] = positive if self.favorable == "high" else 1 - positive
        return found

    def parity(self, measure: str) -> Parity:
        """Lay out one of the gaps between groups."""
        return Parity.of(measure, self.groups, self.deserving, self.sampling)


@dataclass(frozen=True, eq=False)
class Scorecard:
    """One model's figures on a panel."""

    panel: Panel
    predictions: Predictions
    harm: Harm | None = None

    def take(self, rows: Ints) -> "Scorecard":
        """Narrow the card to some rows. Only its values hold there, and not its intervals."""
        harm = self.harm and replace(self.harm, people=self.harm.people.take(rows))
        return Scorecard(self.panel.take(rows), self.predictions.take(rows), harm)

    def value(self, name: str) -> float:
        """Compute one figure without its interval."""
        if name in self.panel.scoring:
            return self._performance(name, self.panel.recorded)
        if self.harm is not None and name in self.harm.people:
            return self.panel.sampling.mean(self.harm.people[name]).value
        return self.panel.parity(name).value(self.treatment(name))

    def treatment(self, measure: str) -> Floats:
        """Give what a measure is about: each person's score, or 1 for the favourable decision."""
        if measure in (*SCORE_GAPS, "counterfactual_effect"):
            return self.predictions.scores
        return self.predictions.favoured.astype(float)

    def levels(self) -> dict[str, Measurement]:
        """Estimate every figure that the panel and the model allow."""
        sampling, found = self.panel.sampling, {}
        for name in self.panel.scoring:
            if self._is_accuracy(name):
                known = self.panel.recorded
                found[name] = sampling.take(known).share(self._correct[known] == 1)
            else:
                found[name] = from_jackknife(self.jackknifed(name))
        found |= self.gaps()
        if self.predictions.rule.decides:
            found["favorable_rate"] = sampling.share(self.predictions.favoured)
        if self.harm is not None:
            found |= {name: self.harm.level(name, sampling) for name in self.harm.people}
        return found

    def change(self, name: str, old: "Scorecard") -> Measurement:
        """Estimate how a figure changes from another model's on the same panel."""
        sampling, unseen = self.panel.sampling, self.differs(old)
        if self._is_accuracy(name):
            return sampling.mean(self._correct - old._correct, unseen=unseen)
        if name in self.panel.scoring:
            return from_jackknife(self.jackknifed(name) - old.jackknifed(name))
        if self.harm is not None and old.harm is not None and name in self.harm.people:
            return self.harm.change(name, old.harm, sampling, unseen=unseen)
        new, before = self.treatment(name), old.treatment(name)
        if name == "favorable_rate":
            return sampling.mean(new - before, unseen=unseen)
        return self.panel.parity(name).change(new, before, unseen=unseen and name not in SCORE_GAPS)

    def differs(self, old: "Scorecard") -> bool:
        """Say whether two models might treat anyone differently, in this panel or outside it."""
        a, b = self.predictions, old.predictions
        if a.rule != b.rule or not np.array_equal(a.levels, b.levels, equal_nan=True):
            return True
        return bool(score_changes(a.scores, b.scores).any())

    def gaps(self) -> dict[str, Measurement]:
        """Estimate the worst gaps between two groups, as `group_fairness` does."""
        panel, found = self.panel, dict[str, Measurement]()
        if self.predictions.rule.decides:
            found |= self._gaps(RATE_GAPS if panel.positive is None else RATE_GAPS + ERROR_GAPS)
        if not found or (panel.positive is None and panel.recorded.any()):
            found |= self._gaps(SCORE_GAPS)
        return found

    def jackknifed(self, name: str) -> Floats:
        """Compute one of the scorings on all the rows, and then without each batch of them."""
        if name not in self._jackknives:
            measure = partial(self._performance, name)
            self._jackknives[name] = self.panel.sampling.jackknife(measure)
        return self._jackknives[name]

    @cached_property
    def _jackknives(self) -> dict[str, Floats]:
        return {}

    def _is_accuracy(self, name: str) -> bool:
        binary = self.panel.positive is not None and self.predictions.rule.decides
        return binary and self.panel.scoring.get(name) == "accuracy"

    @cached_property
    def _correct(self) -> Floats:
        """1 where the decision is the deserved one, and NaN where that is unknown."""
        return np.asarray(1 - np.abs(self.panel.deserving - self.predictions.favoured))

    def _performance(self, name: str, among: Bools) -> float:
        """Score each fold's rows `among` the panel's, and average over the folds."""
        panel, fold, weights = self.panel, self.predictions.fold, self.panel.sampling.weights
        among = among & panel.recorded
        if self._is_accuracy(name):
            return float(np.average(self._correct[among], weights=weights[among]))
        scorer, scores, sizes = panel.scoring[name], [], []
        # Repeated cross-validation has too many folds to score one by one. A user's own function
        # must be, since it may put other questions to the fold's model.
        standard = isinstance(scorer, str) or lineage(scorer, "sklearn")
        if standard and panel.X.index.has_duplicates:
            fold = np.zeros_like(fold)
        for rows in (np.flatnonzero(among & (fold == each)) for each in np.unique(fold[among])):
            X = panel.X if isinstance(scorer, str) else panel.X.take(rows)  # a name never reads it
            made, y = self.predictions.take(rows), panel.outcome.take(rows)
            scores.append(replayed_score(scorer, made, X, y, panel.positive, weights[rows]))
            sizes.append(len(rows))
        return float(np.average(scores, weights=sizes))

    def _gaps(self, names: tuple[str, ...]) -> dict[str, Measurement]:
        panel, rows = self.panel, self.panel.groups >= 0
        if len(np.unique(panel.groups[rows])) < 2:  # a user's fold may hold a single group
            return dict.fromkeys(names, UNMEASURED)
        clusters = panel.sampling.clusters[rows]
        scored = read_scored(
            panel.deserving[rows] if ERROR_GAPS[0] in names else None,
            self.treatment(names[0])[rows],
            panel.groups[rows],
            threshold=None if names == SCORE_GAPS else 0.5,
            pos_label=None,
            sample_weight=panel.sampling.weights[rows],
            strata=None,
            cluster=clusters if 1 < len(np.unique(clusters)) < len(clusters) else None,
        )
        gaps = worst_gaps(scored, "high").rename(index={"four_fifths": "impact_ratio"})
        gaps = gaps.reindex(names)[[f"gap{end}" for end in ENDS]]
        return {name: Measurement(*row) for name, row in zip(names, gaps.to_numpy(), strict=True)}


def flat(measurements: dict[str, Measurement]) -> dict[str, float]:
    """Lay measurements out as one row of a table."""
    return {k: v for name, each in measurements.items() for k, v in each.columns(name).items()}


def compared_groups(
    groups: Ints, labels: list[Hashable], weights: Floats, min_share: float
) -> tuple[Ints, list[Note]]:
    """Set to -1 the group of the rows that have no weight, or whose group is under `min_share`."""
    sizes = np.bincount(groups[weights > 0], weights[weights > 0], len(labels))
    kept, notes = large_enough(sizes, min_share), []
    if small := [labels[group] for group in np.flatnonzero(~kept & (sizes > 0))]:
        text = f"Under `min_share`, and left out of the impact ratio and gaps: {listing(small)}."
        notes.append(Note(text, "small_groups", "caution"))
    return np.where(kept[groups] & (weights > 0), groups, -1), notes


def without_unused(options: Options, *names: str) -> tuple[Options, list[Note]]:
    """Reset the options of an audit that have no part in a scorecard, and say so."""
    defaults = {name: getattr(Options(), name) for name in ("bound", "n_boot", *names)}
    given = [name for name, value in defaults.items() if getattr(options, name) is not value]
    text = f"A comparison of models does not use {listing(given)}. Audit one model for that."
    return replace(options, **defaults), [Note(text, "unused_setting")] if given else []


def undefined_notes(table: pd.DataFrame, names: Sequence[str]) -> list[Note]:
    """Say why any of the named gaps is missing from a table."""
    if not (lacking := [n for n in names if n in table and table[n].isna().any()]):
        return []
    text = (
        f"Undefined for some model: {listing(lacking)}. There is one group only, a group lacks one "
        "of the labels, or nobody gets the favourable decision."
    )
    return [Note(text, "undefined", "caution")]


def unfairness(measure: str, values: Any) -> Any:
    """Turn a measure so that lower is fairer, which changes only the impact ratio."""
    return 1 - values if measure == "impact_ratio" else values


def efficient(table: pd.DataFrame, scoring: str, measure: str) -> pd.DataFrame:
    """Select the rows that no other beats in both performance and a measure, fairest first."""
    good, bad = table[scoring].to_numpy(), unfairness(measure, table[measure].to_numpy())
    order = np.lexsort([-good, bad])
    order = order[~np.isnan(good[order] + bad[order])]
    no_worse = (good[order, None] >= good[order]) & (bad[order, None] <= bad[order])
    return table.iloc[order[~(no_worse & ~no_worse.T).any(axis=0)]]
