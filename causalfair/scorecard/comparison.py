"""Is the new model really better? Fitted models on the same people and the same draws."""

from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator

from causalfair._utils.arrays import Floats, Ints
from causalfair.counterfactuals.options import Options
from causalfair.counterfactuals.question import Question, ask
from causalfair.inputs.errors import InputError, InputTypeError, listing
from causalfair.inputs.labels import flat_index, positive_label, sorted_labels, spoken
from causalfair.inputs.models import score_changes
from causalfair.inputs.notes import Note
from causalfair.inputs.settings import Favorable
from causalfair.inputs.tables import check_finite, check_frame, holds_numbers
from causalfair.report.document import Document, Result, Section, cell, people
from causalfair.report.numbers import Cutoffs
from causalfair.report.plots import COLOURS, GREY, axes, finish, literal
from causalfair.scorecard.card import (
    ERROR_GAPS,
    MEASURES,
    RATE_GAPS,
    Panel,
    Scorecard,
    compared_groups,
    flat,
    undefined_notes,
    without_unused,
)
from causalfair.scorecard.harm import Harm, harm_notes
from causalfair.scorecard.predictions import Predictions, read_scoring
from causalfair.scorecard.uncertainty import Sampling

_MEANINGS = MEASURES | {
    "impact_ratio": "lowest favourable rate over the highest",
    "favorable_rate": "share of people who get the favourable decision",
    "harmed": "share of people who are flagged as harmed",
}
_NAMES = {
    "counterfactual_harm": "counterfactual harm",
    "counterfactual_effect": "the mean counterfactual effect",
    "impact_ratio": "the impact ratio",
    "weak_demographic_parity": "the gap in mean scores",
}


@dataclass(frozen=True, eq=False, repr=False)
class ModelComparison(Result):
    """The result of `compare_models`.

    Attributes
    ----------
    table : DataFrame
        By model: each of `scoring`; the measures of `Tradeoff` that the inputs allow, such as
        ``impact_ratio``, ``equalized_odds`` and ``counterfactual_harm``; and the share flagged as
        ``harmed``. The counterfactual ones are those of each model's audit. Each has a 95%
        interval in ``_low`` and ``_high``; that of ``harmed`` allows for the sample alone.
    differences : DataFrame
        By (``model``, ``measure``): the ``difference`` from `baseline`, with a paired 95% interval
        in ``difference_low`` and ``difference_high``. Each interval holds alone.
    by_group : DataFrame
        By (``model``, ``group``): ``n``; the ``favorable_rate``, or without decisions the
        ``mean_score``; its ``ratio`` to that of `reference`; its ``change`` from `baseline`, with
        an interval; how many rows ``gain`` and ``lose``; and the counterfactual harm, against
        its ``comparison_group``.
    people : DataFrame
        On the data's index, those whose decision differs from the baseline's, or without decisions
        their score: ``model``, ``group``, ``baseline_score``, ``score`` and whether one ``gains``.
    baseline : name
        The first model.
    thresholds : dict
        By model.
    """

    table: pd.DataFrame
    differences: pd.DataFrame
    by_group: pd.DataFrame
    people: pd.DataFrame
    baseline: Hashable
    reference: Hashable
    scoring: tuple[str, ...]
    thresholds: dict[Hashable, Cutoffs]
    favorable: Favorable
    n_rows: int
    notes: tuple[Note, ...]

    @property
    def finding(self) -> str:
        """The result in plain words."""
        found = [self._sentence(position) for position in range(1, len(self.table))]
        return " ".join([*found, *(note for note in self.notes if note.severity == "warning")])

    def plot(self, ax: Any = None) -> Any:
        """Draw each difference from the baseline with its interval, and return the Axes."""
        ax, legend, count = axes(ax), {}, len(self.table) - 1
        for i, name in enumerate(self.table.index[1:]):
            rows, colour = self._changes(i + 1), COLOURS[i % len(COLOURS)]
            value, low, high = rows.to_numpy().T
            heights = [row + 0.6 * ((i + 0.5) / count - 0.5) for row in range(len(rows))]
            ax.hlines(heights, low, high, color=colour)
            legend[name] = ax.plot(value, heights, "o", color=colour)[0]
        labels = [literal(self._with_direction(measure)) for measure in rows.index]
        ax.set_yticks(range(len(rows)), labels)
        ax.axvline(0, color=GREY, linewidth=1, zorder=0)
        ax.invert_yaxis()
        return finish(ax, f"difference from {spoken(self.baseline)}", "", legend)

    def _more_is_better(self, measure: str) -> bool:
        return measure in (*self.scoring, "impact_ratio")

    def _with_direction(self, measure: str) -> str:
        if measure == "favorable_rate":
            return measure
        return f"{measure} ({'higher' if self._more_is_better(measure) else 'lower'} is better)"

    def _changes(self, position: int) -> pd.DataFrame:
        """Select one model's differences. Names may be tuples, so it goes by position."""
        size = len(self.differences) // (len(self.table) - 1)
        return self.differences.iloc[(position - 1) * size : position * size].droplevel(0)

    def _sentence(self, position: int) -> str:
        """Say how one model differs from the baseline."""
        name, changes = self.table.index[position], self._changes(position)
        opening = f"From {listing([self.baseline])} to {listing([name])}"
        size = len(self.by_group) // len(self.table)
        gain, lose = self.by_group.iloc[position * size :][:size][["gain", "lose"]].sum()
        if not (gain or lose or changes.fillna(0).any(axis=None)):
            return f"{opening}, nothing changes."
        decides = "favorable_rate" in self.by_group
        measures = ["impact_ratio", "counterfactual_harm"]
        if not decides:
            measures = ["weak_demographic_parity", "counterfactual_effect"]
        clauses = []
        for measure in changes.dropna().index.intersection(
            [*self.scoring[:1], *measures], sort=False
        ):
            (_, low, high), levels = changes.loc[measure], self.table[measure]
            verdict = "better" if (low > 0) == self._more_is_better(measure) else "worse"
            clauses.append(
                f"{_NAMES.get(measure, measure)} goes from {cell(levels.iloc[0])} to "
                f"{cell(levels.iloc[position])} "
                f"({'no clear change' if low <= 0 <= high else verdict})"
            )
        gainers = people(int(gain))
        moved = f"{gainers} would gain in score, and {int(lose):,} would lose"
        if decides:
            moved = f"{gainers} would gain the favourable decision, and {int(lose):,} would lose it"
        return f"{opening}, {'; '.join(clauses) or 'nothing is measured'}. {moved}."

    def _document(self) -> Document:
        measures = list(self._changes(1).index)
        table = self.table[measures].T.rename_axis(index="measure", columns=None)
        for position in range(1, len(self.table)):
            heading = f"change to {spoken(self.table.index[position])}"
            if len(self.table) == 2:
                heading = "change"
            table[f"{heading} (95% interval)"] = [
                f"{cell(value)} ({cell(low)} to {cell(high)})"
                for value, low, high in self._changes(position).to_numpy()
            ]
        key = "; ".join(f"{name}: {_MEANINGS[name]}" for name in measures if name in _MEANINGS)
        cuts = {name: cut for name, cut in self.thresholds.items() if cut is not None}
        rules = ", ".join(
            f"{listing(np.ravel(cut))} for {listing([name])}" for name, cut in cuts.items()
        )
        method = [
            f"{self.n_rows:,} rows. A {self.favorable} score is favourable.",
            "The intervals hold only if no model was trained or chosen on these rows. The "
            "counterfactual figures also rest on the graph.",
        ]
        if cuts:
            method[0] += f" A decision is score > {rules}."
        groups = self.by_group.drop(columns=["change_low", "change_high"])
        sections = [
            Section("Models", [table, f"{key}."]),
            Section("Groups", [groups, f"Ratios are to group {listing([self.reference])}."]),
            Section("Notes", [[*method, *self.notes]]),
        ]
        publishable = bool(groups["n"].min() > 1)  # a group of one has one person's figures
        return Document("Models compared", self.finding, sections, self.plot, publishable)


def compare_models(
    models: Mapping[Any, Any],
    data: pd.DataFrame,
    graph_or_engine: Any = None,
    *,
    threshold: float | Mapping[Any, float] | None = None,
    scoring: Any = None,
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
    **options
        Those of `audit`, such as `engine`, `sensitive`, `confounders`, `outcome`, `favorable`,
        `resolving` and `cluster`. `reference` is the group of each group's ``ratio``, by default
        the largest. Groups under `min_share` are left out of the impact ratio and the gaps.

    Returns
    -------
    ModelComparison
    """
    if not isinstance(models, Mapping) or len(models) < 2:
        raise InputTypeError("`models` must be a dict of two or more: {'current': a, 'new': b}.")
    engine = options.pop("engine", None)
    asked, notes = without_unused(Options.read(options))
    questions = _questions(models, check_frame(data), graph_or_engine, engine, threshold, asked)
    baseline, *others = questions
    first = questions[baseline]
    panel, groups = _panel(list(questions.values()), scoring, asked.min_share, notes), first.groups
    reference = int(np.bincount(groups.of_row, first.weights).argmax())
    if asked.reference is not None:
        reference = groups.named(asked.reference)

    harms = {name: Harm.of(question, flags=True) for name, question in questions.items()}
    cards = {n: Scorecard(panel, _predictions(q, panel), harms[n]) for n, q in questions.items()}
    old, levels = cards[baseline], [card.levels() for card in cards.values()]
    table = pd.DataFrame(map(flat, levels), flat_index(cards).rename("model"))
    differences = {
        (name, measure): cards[name].change(measure, old).columns("difference")
        for name in others
        for measure in levels[0]
        if measure != "strong_demographic_parity"  # which has no paired interval
    }
    by_group = {
        (name, label): row
        for name, card in cards.items()
        for label, row in _by_group(card, old, first, reference)
    }
    notes += harm_notes(harms) + undefined_notes(table, RATE_GAPS + ERROR_GAPS)
    if asked.relative:
        notes.append(Note("The counterfactual effect is a share of one's own score.", "relative"))
    if first.settings.weighted:
        notes.append(Note("Rates and means are weighted; counts of people are not.", "weighted"))
    return ModelComparison(
        table=table,
        differences=_stacked(differences, "measure"),
        by_group=_stacked(by_group, "group"),
        people=pd.concat([_people(name, cards[name], old, first) for name in others]),
        baseline=baseline,
        reference=groups.labels[reference],
        scoring=tuple(panel.scoring),
        thresholds={name: question.settings.threshold for name, question in questions.items()},
        favorable=asked.favorable,
        n_rows=len(first.data),
        notes=tuple(notes),
    )


def _questions(
    models: Mapping[Any, Any],
    data: pd.DataFrame,
    graph: Any,
    engine: Any,
    threshold: Any,
    options: Options,
) -> dict[Hashable, Question]:
    """Ask about each model with one engine, which is fitted for the first."""
    thresholds = threshold if isinstance(threshold, Mapping) else dict.fromkeys(models, threshold)
    if unknown := [name for name in thresholds if name not in models]:
        raise InputError(f"`threshold` names {listing(unknown)}; the models are {listing(models)}.")
    questions = {}
    for name, model in models.items():
        own = replace(options, threshold=thresholds.get(name))
        try:
            questions[name] = ask(model, data, graph, own, engine=engine, beside=models.values())
        except Exception as error:
            error.add_note(f"In `compare_models`: the model {name!r}.")
            raise
        graph, engine, options = None, questions[name].engine, options.without_graph()
    undecided = [name for name, question in questions.items() if not question.rule.decides]
    if 0 < len(undecided) < len(models):
        raise InputError(
            f"Model {listing(undecided)} makes no decision, but another does. Give it a threshold: "
            f"`threshold={{{undecided[0]!r}: ...}}`."
        )
    return questions


def _panel(questions: list[Question], scoring: Any, min_share: float, notes: list[Note]) -> Panel:
    """Gather the people. Without a usable outcome there is no performance, and a note says why."""
    first, n_rows = questions[0], len(questions[0].data)
    try:
        outcome, positive = _outcome(questions)
    except InputError as error:
        if scoring is not None:
            raise
        notes.append(Note(f"Performance is not compared. {error}", "outcome_not_used", "caution"))
        outcome, positive, scorers = pd.Series(np.full(n_rows, np.nan)), None, {}
    else:
        if scoring is None and positive is not None:
            scoring = ["accuracy", "roc_auc"] if first.rule.decides else "roc_auc"
            if any(question.scorer.positive is not None for question in questions):
                scoring = "accuracy"  # the AUC of bare labels would understate that model
        scorers = read_scoring(scoring, "r2" if positive is None else "roc_auc")
        if missing := outcome.isna().sum():
            text = f"Performance and error rates leave out {missing:,} rows that have no outcome."
            notes.append(Note(text, "missing_outcome", "caution"))
    if first.rule.best > 1:
        text = f"Rates and their ratios are of people {first.rule.at_least(first.rule.best)}."
        notes.append(Note(text, "method", "caution"))
    groups, small = compared_groups(
        first.groups.of_row, first.groups.labels, first.weights, min_share
    )
    notes += small
    clusters = np.arange(n_rows) if first.clusters is None else first.clusters.codes
    sampling = Sampling(first.weights, clusters)
    return Panel(first.data, outcome, positive, groups, sampling, scorers, first.rule.favorable)


def _outcome(questions: list[Question]) -> tuple[pd.Series, Hashable | None]:
    """Find the outcome and its positive class, or say in an `InputError` why it cannot be used."""
    first, scorers = questions[0], [question.scorer for question in questions]
    name = first.engine.graph.outcome
    if name is None or name not in first.data.columns:
        raise InputError("No outcome is named, or the data lacks it.")
    if any(scorer.recorded == name for scorer in scorers):
        raise InputError(f"The outcome {name!r} is itself one of the models.")
    outcome = first.data[name]
    check_finite([(name, known := outcome.dropna())])
    if known.nunique() == 2:
        return outcome, positive_label(known.unique(), first.settings.pos_label, f"column {name!r}")
    classifies = any(scorer.probabilities or scorer.positive is not None for scorer in scorers)
    if classifies or known.nunique() < 2 or not holds_numbers(known):
        raise InputError(f"The outcome {name!r} is neither two classes nor the score's quantity.")
    return outcome, None


class _AnyModel(BaseEstimator):  # type: ignore[misc]
    """What a scikit-learn scorer needs to know of a model that may be a function or a column."""

    def __init__(self, scores: Floats, panel: Panel) -> None:
        if panel.positive is not None:
            self.classes_ = np.array(sorted_labels(panel.outcome.dropna().unique()))
        if scores.min() >= 0 and scores.max() <= 1:
            self.predict_proba = self.predict

    def predict(self, X: pd.DataFrame) -> Any:
        raise InputError(
            "`scoring` asks for what is not known: decisions without a `threshold`, or "
            "predictions for another table than the one it is given."
        )


def _predictions(question: Question, panel: Panel) -> Predictions:
    scores, model = question.scores, _AnyModel(question.scores, panel)
    return Predictions(scores, question.levels, question.rule, (model,), np.zeros(len(scores), int))


def _better_off(card: Scorecard, old: Scorecard) -> Ints:
    """Give 1 for those who gain a better decision, or else score, and -1 for those who lose."""
    new, before = card.predictions, old.predictions
    if new.rule.decides:
        return np.asarray(np.sign(new.levels - before.levels), dtype=np.intp)
    return np.asarray(new.rule.sign * np.sign(score_changes(new.scores, before.scores)), np.intp)


def _by_group(
    card: Scorecard, old: Scorecard, question: Question, reference: int
) -> Iterator[tuple[Hashable, dict[str, Any]]]:
    """Yield each group's label, and its row of `ModelComparison.by_group`."""
    assert card.harm is not None
    decides, groups, sampling = question.rule.decides, question.groups, card.panel.sampling
    name = "favorable_rate" if decides else "mean_score"
    new, before = (
        each.treatment(name) if decides else each.predictions.scores for each in (card, old)
    )
    moved, unseen = _better_off(card, old), decides and card.differs(old)
    harm = card.harm.people.iloc[:, 0]
    base = sampling.mean(np.where(groups.of_row == reference, new, np.nan)).value
    for group in np.unique(groups.of_row[sampling.weights > 0]):
        own, label = groups.of_row == group, groups.labels[group]
        mean = sampling.take(own).mean
        rate = mean(new[own]).value
        yield (
            label,
            {
                "n": int(own.sum()),
                name: rate,
                "ratio": rate / base if base > 0 else np.nan,
                **mean((new - before)[own], unseen=unseen).columns("change"),
                "gain": int((moved[own] > 0).sum()),
                "lose": int((moved[own] < 0).sum()),
                harm.name: mean(harm[own]).value,
                "comparison_group": card.harm.comparisons.get(label),
            },
        )


def _people(name: Hashable, card: Scorecard, old: Scorecard, question: Question) -> pd.DataFrame:
    """List those whom a model treats otherwise than the baseline does."""
    moved = _better_off(card, old)
    columns = {
        "model": flat_index([name]).repeat(len(moved)),
        "group": flat_index(question.groups.labels)[question.groups.of_row],
        "baseline_score": old.predictions.scores,
        "score": card.predictions.scores,
        "gains": moved > 0,
    }
    return pd.DataFrame(columns, question.data.index)[moved != 0]


def _stacked(rows: Mapping[Any, dict[str, Any]], inner: str) -> pd.DataFrame:
    """Make a frame by model and `inner`, whose labels may be tuples."""
    levels = [flat_index(labels) for labels in zip(*rows, strict=True)]
    return pd.DataFrame(rows.values(), pd.MultiIndex.from_arrays(levels, names=["model", inner]))
