"""Answering a question for every row of its table."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from causalfair._utils.arrays import Bools, Ints
from causalfair.analysis.core.effects import settle
from causalfair.analysis.core.flags import judge
from causalfair.analysis.core.half_sampling import bootstrap
from causalfair.analysis.core.question import Question
from causalfair.analysis.counterfactual.result import CounterfactualResult
from causalfair.analysis.evidence.assess import FitError, Sums, assess
from causalfair.inputs.labels import flat_index, group_index
from causalfair.inputs.notes import Note
from causalfair.report.document import people


def evaluate(question: Question) -> CounterfactualResult:
    error = FitError.of(question)
    return assessed(evaluate_rows(question, error), error)


def assessed(rows: CounterfactualResult, error: FitError | None) -> CounterfactualResult:
    """With what is said of all its rows together."""
    assert rows._flips is not None
    question = rows._question
    changes, groups = rows.scores.to_numpy() - question.scores[:, None], question.groups
    sums = Sums.of(
        question.settings,
        len(groups),
        groups.of_row,
        question.scores,
        changes,
        rows._flips,
        question.weights,
    )
    return replace(rows, _assessment=assess(question, sums, error), _flips=None)


def evaluate_rows(question: Question, error: FitError | None) -> CounterfactualResult:
    """Each row's own figures, which are the same in any batch."""
    index, settings = question.data.index, question.settings
    destinations = question.groups.destinations
    question, effects = settle(question, range(len(destinations)))
    verdicts = judge(question, effects)
    labels, extrapolated = (
        flat_index(question.groups.labels),
        _extrapolated(question, verdicts.target),
    )
    columns = {
        "group": labels[question.groups.of_row],
        "score": question.scores,
        "counterfactual_group": target_labels(question, verdicts.target),
        "counterfactual_score": question.scores + question.unit * verdicts.effect,
        "effect": verdicts.effect,
        "flip_probability": verdicts.flip,
        "flagged": maybe_flags(verdicts.flagged, verdicts.defined),
        "harmed": maybe_flags(verdicts.harmed, verdicts.defined),
        "borderline": maybe_flags(verdicts.borderline, verdicts.defined),
        "extrapolated": extrapolated,
    }
    if settings.n_boot:
        low, high, share = bootstrap(question, verdicts.target, verdicts.effect)
        columns["effect_low"], columns["effect_high"] = low, high
        columns["flag_stability"] = np.where(verdicts.defined, share, np.nan)
    confirmed = verdicts.flagged if error is None else error.screen.confirmed(question, verdicts)
    columns["confirmed"] = maybe_flags(confirmed, verdicts.defined & (error is not None))
    notes = (
        *question.notes,
        *counted_notes(int((verdicts.target < 0).sum()), int(extrapolated.sum())),
    )
    scores = pd.DataFrame(
        question.scores[:, None] + question.unit[:, None] * effects.mean[:, : len(destinations)],
        index=index,
        columns=group_index(destinations, question.groups.columns),
    )
    return CounterfactualResult(
        pd.DataFrame(columns, index=index),
        scores,
        notes,
        question,
        _flips=effects.flip[:, : len(destinations)],
    )


def counted_notes(without_target: int, extrapolated: int) -> list[Note]:
    notes = []
    if without_target:
        text = (
            f"{without_target:,} rows have no other group large enough to be a default "
            "target, so their effects and flags are missing. Pass `to`."
        )
        notes.append(Note(text, "no_target", "caution"))
    if extrapolated:
        text = (
            f"For {people(extrapolated)}, the counterfactual resembles nobody in the other group "
            "(`extrapolated`), so the verdict is less sure. A fitted column never leaves its "
            "training range, which can hide an effect."
        )
        notes.append(Note(text, "extrapolation", "caution"))
    return notes


def target_labels(question: Question, target: Ints) -> pd.Index:
    if (target >= 0).all():
        return flat_index(question.groups.destinations)[target]
    return pd.Index([*question.groups.labels, None], dtype=object, tupleize_cols=False)[target]


def maybe_flags(values: Bools, defined: Bools) -> Any:
    return values if defined.all() else pd.arrays.BooleanArray(values, ~defined)


def _extrapolated(question: Question, target: Ints) -> Bools:
    target = target[question.distinct.first]
    outside = np.zeros(len(target), dtype=bool)
    for group in np.unique(target[target >= 0]):
        rows = target == group
        simulation = question.simulation(question.distinct.first[rows], group)
        outside[rows] = question.engine.outside_support(simulation)
    return outside[question.distinct.twin]
