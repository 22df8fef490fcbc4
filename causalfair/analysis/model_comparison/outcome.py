"""How well each model predicts the outcome, whatever kind of model it is."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator

from causalfair._utils.arrays import Bools, Floats, Ints
from causalfair.analysis.tradeoff.performance import Outputs, Replay, jackknifed, read_scoring
from causalfair.counterfactuals.question import Question
from causalfair.inputs.decisions import read_outcome
from causalfair.inputs.errors import InputError
from causalfair.inputs.labels import positive_label, sorted_labels
from causalfair.inputs.tables import check_finite, holds_numbers


@dataclass(frozen=True, eq=False)
class Outcome:
    rows: Ints  # where it is recorded
    values: pd.Series
    truth: Bools | None  # None for a quantity
    positive: Hashable | None
    scoring: dict[str, Any]

    @classmethod
    def read(cls, questions: Sequence[Question], scoring: Any) -> Self:
        """An `InputError` says why performance cannot be measured."""
        first = questions[0]
        name, settings = first.engine.graph.outcome, [each.settings for each in questions]
        if name is None or name not in first.data.columns:
            raise InputError("No outcome is named, or the data lacks it.")
        if any(each.scorer.recorded == name for each in questions):
            raise InputError(f"The outcome {name!r} is itself one of the models.")
        rows = np.flatnonzero(first.data[name].notna())
        check_finite([(name, values := first.data[name].take(rows))])
        if values.nunique() == 2:
            given = settings[0].pos_label
            truth = read_outcome(values, given, f"column {name!r}")
            usual = ["accuracy"] * (settings[0].threshold is not None) + ["roc_auc"]
            scorers = read_scoring(usual if scoring is None else scoring, "roc_auc")
            return cls(rows, values, truth, positive_label(values.unique(), given, ""), scorers)
        classifies = any(q.scorer.probabilities or q.scorer.positive is not None for q in questions)
        if classifies or values.nunique() < 2 or not holds_numbers(values):
            raise InputError(
                f"The outcome {name!r} is neither two classes nor the score's quantity."
            )
        return cls(rows, values, None, None, read_scoring(scoring, "r2"))

    def performance(self, name: str, question: Question, outputs: Outputs, weights: Any) -> Floats:
        """As `jackknifed` gives it."""
        model = _Audited(question, sorted_labels(self.values.unique()), self.positive)
        replay = Replay(outputs.of_rows(self.rows, model), self.positive)
        given = question.data.take(self.rows), self.values, weights
        return jackknifed(partial(replay.evaluate, self.scoring[name], *given), len(self.rows))


class _Audited(BaseEstimator):  # type: ignore[misc]
    """What a scikit-learn scorer needs to know of a model that may be a function or a column."""

    def __init__(self, question: Question, labels: list[Any], positive: Hashable | None) -> None:
        if positive is not None:
            self.classes_ = np.array(labels)
        if question.scores.min() >= 0 and question.scores.max() <= 1:
            self.predict_proba = self.predict

    def predict(self, X: pd.DataFrame) -> Any:
        raise InputError(
            "`scoring` asks for what is not known: decisions without a `threshold`, or "
            "predictions for another table than the one it is given."
        )
