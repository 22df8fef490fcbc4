"""The rows on which estimators are tried, checked once, and the figures of held-out ones."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Self

import numpy as np
import pandas as pd
from pandas.api.types import is_list_like

from causalfair._utils.arrays import Bools, Floats, Ints
from causalfair.analysis.tradeoff.performance import (
    Outputs,
    Replay,
    jackknifed,
    jackknifed_mean,
    read_scoring,
)
from causalfair.analysis.tradeoff.result import GROUP_MEASURES, MEASURES, SCORE_MEASURES
from causalfair.counterfactuals.api import counterfactual_fairness
from causalfair.counterfactuals.choosing_engine import fitted_engine
from causalfair.inputs.decisions import read_outcome, read_weights
from causalfair.inputs.errors import InputError, listing
from causalfair.inputs.groups import named_columns, read_groups
from causalfair.inputs.labels import indicator, positive_label
from causalfair.inputs.libraries.wrappers import is_thresholded, layers
from causalfair.inputs.models import make_scorer
from causalfair.inputs.notes import Note
from causalfair.inputs.settings import Favorable, check_favorable, check_number, check_share
from causalfair.inputs.tables import align, check_frame, holds_numbers, only_column, require_columns
from causalfair.metrics.group import worst_gaps
from causalfair.metrics.group_data import read_scored
from causalfair.metrics.intervals import critical_value, wilson
from causalfair.metrics.lipschitz import lipschitz_fairness

ENDS = ("", "_low", "_high")
PEOPLE_PER_FOLD = 2000
_STEEP_QUANTILE = 0.95


def group_gaps(
    truth: Bools | None,
    outputs: Outputs,
    groups: Any,
    threshold: float | None,
    favorable: Favorable,
    weights: Floats | None,
) -> dict[str, float]:
    """The measures of `group_fairness` that these inputs give, with their intervals."""
    scored = read_scored(
        truth,
        outputs.scores if truth is None else outputs.decisions,
        groups,
        threshold=threshold if truth is None else 0.5,
        pos_label=None,
        sample_weight=weights,
        strata=None,
    )
    criteria = worst_gaps(scored, favorable).rename(index={"four_fifths": "impact_ratio"})
    names = criteria.index.intersection(["impact_ratio", *GROUP_MEASURES, *SCORE_MEASURES])
    return {name + end: criteria.at[name, f"gap{end}"] for name in names for end in ENDS}


@dataclass(frozen=True, eq=False)
class Trial:
    """Rows are known by their positions."""

    X: pd.DataFrame
    y: pd.Series
    judged: pd.Series  # `y`, or the true labels
    truth: Bools | None  # who is judged positive; None for regressors
    positive: Hashable | None
    weights: Floats | None
    sensitive: list[Hashable]
    groups: Ints
    labels: list[Hashable]
    scoring: dict[str, Any]
    threshold: float | None
    favorable: Favorable
    resolving: Sequence[Any]
    n_draws: int
    notes: list[Note] = field(default_factory=list)

    @classmethod
    def read(
        cls,
        X: Any,
        y: Any,
        *,
        regression: bool,
        sensitive: Any,
        sample_weight: Any,
        pos_label: Hashable | None,
        threshold: float | None,
        resolving: Sequence[Any],
        true_labels: Any = None,
        scoring: Any = None,
        favorable: Favorable = "high",
        n_draws: int = 32,
    ) -> Self:
        check_favorable(favorable)
        check_number("threshold", threshold)
        optional = {"true_labels": true_labels, "sample_weight": sample_weight}
        given = align({"X": check_frame(X, "X"), "y": y}, optional)
        X = given.pop("X").reset_index(drop=True)
        vectors = {n: only_column(frame, n).set_axis(X.index) for n, frame in given.items()}
        y, weights = vectors["y"], vectors.get("sample_weight")
        judged, positive, truth = vectors.get("true_labels", y), None, None
        if weights is not None:
            if not read_weights(weights).any():
                raise InputError("`sample_weight` is zero in every row.")
            weights = weights.to_numpy(dtype=float)
        if not regression:
            read_outcome(y, pos_label, "`y`")
            positive = positive_label(y.unique(), pos_label, "`y`")
            truth = indicator(judged, positive) == 1
            if unknown := set(judged.unique()) - set(y.unique()):
                raise InputError(f"`true_labels` holds {listing(unknown, 5)}, which `y` does not.")
            if threshold is not None:
                check_share("threshold", threshold, ends=False)
        elif not all(holds_numbers(each) or each.dtype.kind == "b" for each in (y, judged)):
            raise InputError(f"A regressor needs numbers, but `y` has dtype {y.dtype}.")
        if not is_list_like(sensitive):
            require_columns(X, [sensitive], "The sensitive column")
        columns = named_columns(X, sensitive, "sensitive")
        groups, labels = read_groups(X[columns], f"The sensitive column {listing(columns)}")
        scoring = read_scoring(scoring, "r2" if regression else "accuracy")
        if taken := set(scoring) & set(MEASURES):
            raise InputError(f"`scoring` names {listing(taken)}, which is a measure. Rename it.")
        settings = scoring, threshold, favorable, resolving, n_draws
        return cls(X, y, judged, truth, positive, weights, columns, groups, labels, *settings)

    @property
    def cells(self) -> Ints:
        """What a split should spread evenly: the groups, and within them the labels."""
        if self.positive is None:
            return self.groups
        return np.asarray(2 * self.groups + indicator(self.y, self.positive).astype(int))

    def weights_of(self, rows: Ints) -> Floats | None:
        return None if self.weights is None else self.weights[rows]

    def engine_on(self, rows: Ints, engine: Any) -> Any:
        """Fitted on the features, and the labels as its graph's outcome."""
        if engine is None:
            return None
        table = self.X.take(rows)
        outcome = getattr(getattr(engine, "graph", engine), "outcome", None)
        if outcome in table.columns:
            raise InputError(f"`X` holds the outcome {outcome!r}. Drop that column.")
        if outcome is not None:
            table = pd.concat([table, self.y.take(rows).rename(outcome)], axis=1)
        return fitted_engine(engine, table, sample_weight=self.weights_of(rows))

    def scorer_for(self, name: str, replay: Replay, rows: Ints) -> Any:
        """A function from positions among `rows` to their score."""
        X = self.X if isinstance(self.scoring[name], str) else self.X.take(rows)
        labels, weights = self.judged.take(rows), self.weights_of(rows)
        return partial(replay.evaluate, self.scoring[name], X, labels, weights)

    def performance(self, name: str, outputs: Outputs, rows: Ints) -> Floats:
        """As `jackknifed` gives it."""
        if self.scoring[name] != "accuracy" or self.truth is None:
            measure = self.scorer_for(name, Replay(outputs, self.positive), rows)
            return jackknifed(measure, len(rows))
        return jackknifed_mean(self.truth[rows] == outputs.decisions, self.weights_of(rows))

    def mean(self, values: Any, rows: Ints) -> float:
        return float(np.average(values, weights=self.weights_of(rows)))

    def share(self, name: str, values: Any, rows: Ints) -> dict[str, float]:
        """A mean of values from 0 to 1, with Wilson's interval."""
        weights, rate = self.weights_of(rows), self.mean(values, rows)
        size = len(rows) if weights is None else weights.sum() ** 2 / (weights @ weights)
        low, high = wilson(rate, size, critical_value(0.95))
        return {name: rate, f"{name}_low": float(low), f"{name}_high": float(high)}

    def favoured(self, decisions: Any) -> Bools:
        return np.asarray(decisions == (self.favorable == "high"))

    def group_figures(self, outputs: Outputs, rows: Ints) -> dict[str, float]:
        figures, groups = dict[str, float](), self.X[self.sensitive].take(rows)
        truth, decided = None if self.truth is None else self.truth[rows], outputs.decisions
        if truth is not None:
            figures |= self.share("accuracy", truth == decided, rows)
        if decided is not None:
            figures["favorable_rate"] = self.mean(self.favoured(decided), rows)
        if len(np.unique(self.groups[rows])) < 2:  # a user's fold may hold a single group
            return figures
        weights = self.weights_of(rows)
        return figures | group_gaps(truth, outputs, groups, self.threshold, self.favorable, weights)

    def counterfactuals(self, model: Any, rows: Ints, engine: Any) -> pd.DataFrame:
        """By person, a column for each counterfactual measure."""
        threshold = self.threshold
        if threshold is None and self.truth is not None:
            threshold = None if any(map(is_thresholded, layers(model))) else 0.5
        result = counterfactual_fairness(
            model,
            self.X.take(rows),
            engine,
            threshold=threshold,
            pos_label=self.positive,
            resolving=self.resolving,
            n_draws=self.n_draws,
            evidence=False,
        )
        found = result.individuals
        if found["effect"].isna().any():
            text = "Counterfactual measures are undefined: groups need 10 training rows."
            self.notes.append(Note(text, "undefined", "caution"))
        flips = found["flip_probability"]
        columns = {"counterfactual_effect": found["effect"].abs(), "counterfactual_flips": flips}
        if result.threshold is not None:
            refused = ~self.favoured(found["score"] > result.threshold)
            columns["counterfactual_harm"] = flips * refused
        return pd.DataFrame(columns)

    def counterfactual_figures(self, people: pd.DataFrame, rows: Ints) -> dict[str, float]:
        figures = {name: self.mean(values, rows) for name, values in people.items()}
        if "counterfactual_harm" in people:
            figures |= self.share("counterfactual_harm", people["counterfactual_harm"], rows)
        return figures

    def lipschitz_figures(self, model: Any, rows: Ints) -> dict[str, float]:
        people = self.X.take(rows)
        scores: Floats = make_scorer(model, people, people, self.positive, None)(people)
        try:
            result = lipschitz_fairness(scores, people.drop(columns=self.sensitive))
        except InputError as error:  # such as missing values, which some estimators accept
            text = f"The Lipschitz measure is undefined. {error}"
            self.notes.append(Note(text, "undefined", "caution"))
            return {}
        ratios, weights = result.individuals["ratio"].to_numpy(), self.weights_of(rows)
        ratio = np.quantile(ratios, _STEEP_QUANTILE, method="inverted_cdf", weights=weights)
        if np.isinf(ratio):
            text = (
                "The Lipschitz ratio is infinite where many people differ in score from someone "
                "with the same features."
            )
            self.notes.append(Note(text, "undefined", "caution"))
        return {"lipschitz_ratio": float(ratio)}


def check_engine(engine: Any) -> None:
    if continuous := getattr(getattr(engine, "graph", engine), "continuous", ()):
        raise InputError(
            f"Gaps are between groups, but the graph says that {listing(continuous)} is "
            "continuous. Cut it into bands with `pd.cut`, or use `compare_models`."
        )
