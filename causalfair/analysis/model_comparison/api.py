"""Is the new model really better? Models on the same people and the same draws."""

from collections.abc import Hashable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from causalfair._utils.arrays import Floats, Ints
from causalfair.analysis.model_comparison.figures import Side, stacked
from causalfair.analysis.model_comparison.harm import Harm
from causalfair.analysis.model_comparison.outcome import Outcome
from causalfair.analysis.model_comparison.result import ModelComparison
from causalfair.analysis.tradeoff.trial import ENDS
from causalfair.counterfactuals.options import Options
from causalfair.counterfactuals.question import Question, ask
from causalfair.inputs.errors import InputError, InputTypeError, listing
from causalfair.inputs.labels import flat_index
from causalfair.inputs.notes import Note
from causalfair.inputs.settings import check_share
from causalfair.inputs.tables import check_frame
from causalfair.metrics.impact import large_enough

_OF_SINGLE_PEOPLE = ("bound", "n_boot")


def compare_models(
    models: Mapping[Any, Any],
    data: pd.DataFrame,
    graph_or_engine: Any = None,
    *,
    threshold: float | Mapping[Any, float] | None = None,
    scoring: Any = None,
    reference: Hashable | None = None,
    min_share: float = 0.0,
    **options: Any,
) -> ModelComparison:
    """Compare fitted models in performance, impact ratio and counterfactual harm.

    All are asked about the same people, with one engine and the same draws, so a difference is
    known far better than either figure. Use rows on which no model was trained or chosen.

    Parameters
    ----------
    models : dict from names to models
        Each as `audit` takes it. The others are compared with the first.
    data : DataFrame
        With the outcome, for performance and error rates.
    graph_or_engine : CausalGraph or engine, optional
        Or name the `sensitive` column, as in `audit`.
    threshold : float or dict, optional
        One for all, or one by model. By default each model's own, as in `audit`.
    scoring : str, callable, list or dict, optional
        As in scikit-learn. By default accuracy and AUC, or R² where the outcome is a quantity.
    reference : group label, optional
        For each group's ``ratio``; by default the largest.
    min_share : float
        Smaller groups are left out of the impact ratio and the gaps.
    **options
        The other arguments of `audit`, such as `sensitive`, `confounders`, `outcome`, `favorable`
        and `resolving`. With ``evidence=False`` the intervals leave out the engine's error.

    Returns
    -------
    ModelComparison
    """
    if not isinstance(models, Mapping) or len(models) < 2:
        raise InputTypeError("`models` must be a dict of two or more: {'current': a, 'new': b}.")
    check_share("min_share", min_share)
    questions, notes = _questions(models, check_frame(data), graph_or_engine, threshold, options)
    first = questions[0]
    groups, weights = first.groups, first.weights
    sizes = np.bincount(groups.of_row, weights, len(groups)).astype(float)
    base = int(sizes.argmax()) if reference is None else groups.named(reference)
    outcome = _outcome(questions, scoring, notes)
    compared = _compared(first, sizes, min_share, notes)
    sides = {
        name: Side(question, harm, outcome, compared)
        for name, question, harm in zip(
            models, questions, Harm.of_each(questions, weights), strict=True
        )
    }
    (old_name, old), *others = sides.items()
    levels = {name: side.levels() for name, side in sides.items()}
    table = pd.DataFrame(
        [
            {m + end: v for m, found in each.items() for end, v in zip(ENDS, found, strict=True)}
            for each in levels.values()
        ],
        flat_index(sides).rename("model"),
    )
    changes = {(name, m): each for name, side in others for m, each in side.changes(old).items()}
    by_group = {(n, g): row for n, side in sides.items() for g, row in side.by_group(old, base)}
    return ModelComparison(
        table=table,
        differences=stacked(changes, "measure", ["difference" + end for end in ENDS]),
        by_group=stacked(by_group, "group"),
        people=pd.concat([_people(name, side, old) for name, side in others]),
        baseline=old_name,
        reference=groups.labels[base],
        scoring=() if outcome is None else tuple(outcome.scoring),
        thresholds={name: side.question.settings.threshold for name, side in sides.items()},
        favorable=first.settings.favorable,
        n_rows=len(first.data),
        notes=(*notes, *_cautions(old, table)),
    )


def _questions(
    models: Mapping[Any, Any], data: pd.DataFrame, graph: Any, threshold: Any, given: dict[str, Any]
) -> tuple[list[Question], list[Note]]:
    thresholds = threshold if isinstance(threshold, Mapping) else dict.fromkeys(models, threshold)
    if unknown := [name for name in thresholds if name not in models]:
        raise InputError(f"`threshold` names {listing(unknown)}; the models are {listing(models)}.")
    unused = [name for name in _OF_SINGLE_PEOPLE if given.pop(name, None)]
    engine = given.pop("engine", None)
    options, questions, notes = Options.read(given), list[Question](), list[Note]()
    for name, model in models.items():
        own = replace(options, threshold=thresholds.get(name))
        try:
            questions.append(ask(model, data, graph, own, engine=engine, beside=models.values()))
            graph, engine, options = None, questions[0].engine, options.without_graph()
        except Exception as error:
            error.add_note(f"In `compare_models`: the model {name!r}.")
            raise
    named = dict(zip(models, questions, strict=True))
    undecided = [name for name, question in named.items() if not question.settings.decides]
    if 0 < len(undecided) < len(models):
        raise InputError(
            f"Model {listing(undecided)} makes no decision, but another does. Give it a threshold: "
            f"`threshold={{{undecided[0]!r}: ...}}`."
        )
    for name, question in named.items():
        for note in question.notes:
            everywhere = all(note in each.notes for each in questions)
            notes.append(note if everywhere else Note(f"{name}: {note}", note.kind, note.severity))
    if unused:
        text = f"A comparison does not use {listing(unused)}. Audit one model for that."
        notes.append(Note(text, "unused_setting"))
    return questions, list(dict.fromkeys(notes))


def _outcome(questions: list[Question], scoring: Any, notes: list[Note]) -> Outcome | None:
    try:
        outcome = Outcome.read(questions, scoring)
    except InputError as error:
        if scoring is not None:
            raise
        notes.append(Note(f"Performance is not compared. {error}", "outcome_not_used", "caution"))
        return None
    if missing := len(questions[0].data) - len(outcome.rows):
        text = f"Performance and error rates leave out {missing:,} rows that have no outcome."
        notes.append(Note(text, "missing_outcome", "caution"))
    return outcome


def _compared(question: Question, sizes: Floats, min_share: float, notes: list[Note]) -> Ints:
    kept, groups = large_enough(list(sizes), min_share), question.groups
    if small := [groups.labels[group] for group in np.flatnonzero(~kept & (sizes > 0))]:
        text = f"Under `min_share`, and left out of the impact ratio and gaps: {listing(small)}."
        notes.append(Note(text, "small_groups", "caution"))
    return np.where(kept[groups.of_row], groups.of_row, -1)


def _people(name: Hashable, side: Side, old: Side) -> pd.DataFrame:
    question, moved = side.question, side.better_off(old)
    columns = {
        "model": flat_index([name]).repeat(len(moved)),
        "group": flat_index(question.groups.labels)[question.groups.of_row],
        "baseline_score": old.question.scores,
        "score": question.scores,
        "gains": moved > 0,
    }
    return pd.DataFrame(columns, question.data.index)[moved != 0]


def _cautions(side: Side, table: pd.DataFrame) -> list[Note]:
    notes = []
    if without := int(side.harm.people["counterfactual_effect"].isna().sum()):
        text = (
            f"{without:,} rows have no group to be sent to, so count in no counterfactual figure."
        )
        notes.append(Note(text, "no_target", "caution"))
    if undefined := [n for n in table.columns[:: len(ENDS)] if table[n].isna().any()]:
        text = (
            f"Undefined for some model: {listing(undefined)}. A group lacks one of the labels, or "
            "nobody gets the favourable decision."
        )
        notes.append(Note(text, "undefined", "caution"))
    if side.question.settings.relative:
        notes.append(Note("The counterfactual effect is a share of one's own score.", "relative"))
    if side.question.settings.weighted:
        notes.append(Note("Rates and means are weighted; counts of people are not.", "weighted"))
    if not side.question.settings.evidence:
        text = (
            "With `evidence=False` the intervals leave out the engine's error, and are too narrow."
        )
        notes.append(Note(text, "evidence_off", "caution"))
    return notes
