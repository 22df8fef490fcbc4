"""What fairness costs: held-out performance against three kinds of unfairness."""

from collections.abc import Hashable, Sequence
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_list_like
from sklearn.base import clone
from sklearn.model_selection import StratifiedKFold, check_cv

from causalfair._utils.arrays import Floats, Ints
from causalfair._utils.progress import progress
from causalfair.analysis.tradeoff.candidates import (
    Candidate,
    are_regressors,
    read_candidates,
    sensitive_columns,
)
from causalfair.analysis.tradeoff.performance import Outputs, with_interval
from causalfair.analysis.tradeoff.result import GROUP_MEASURES, MEASURES, SCORE_MEASURES, Tradeoff
from causalfair.analysis.tradeoff.trial import PEOPLE_PER_FOLD, Trial, check_engine
from causalfair.inputs.errors import InputError
from causalfair.inputs.libraries.wrappers import weight_argument
from causalfair.inputs.notes import Note
from causalfair.inputs.settings import Favorable, check_count, read_seed


def tradeoff(
    estimators: Any,
    X: pd.DataFrame,
    y: Any,
    *,
    strengths: Any = None,
    sensitive: Hashable | Sequence[Hashable] | None = None,
    engine: Any = None,
    resolving: Sequence[Any] = (),
    true_labels: Any = None,
    pos_label: Hashable | None = None,
    scoring: Any = None,
    threshold: float | None = None,
    favorable: Favorable = "high",
    sample_weight: Any = None,
    cv: Any = 5,
    n_draws: int = 32,
    random_state: int | None = 0,
) -> Tradeoff:
    """Cross-validate estimators for performance and group, counterfactual and Lipschitz fairness.

    Parameters
    ----------
    estimators : dict from names to estimators, or a list of them
        All classifiers or all regressors. Each is cloned, and fitted on all columns of `X`.
    X : DataFrame
        The features and the sensitive column.
    y : array-like
        The binary labels, or the quantity, to train on.
    strengths : list or dict, optional
        A list gives values for every estimator that has a ``strength``, also within a pipeline.
        A dict gives, by estimator name, such a list or ``{parameter: values}``.
    sensitive : column or list of columns, optional
        By default, what `engine` or else the estimators name.
    engine : engine or CausalGraph, optional
        Needed for the counterfactual measures. Unless it is fitted, a copy is fitted on each
        fold's training rows.
    resolving : list of columns or edges
        As in `counterfactual_fairness`.
    true_labels : array-like, optional
        Labels to judge by in place of `y`, where `y` is known to be biased.
    pos_label : label, optional
        The positive class; needed unless the labels are 0/1, -1/1 or boolean.
    scoring : str, callable, list or dict, optional
        As in scikit-learn, so higher is better; by default accuracy, or R² for regressors. Each
        gets a column under its name, and a lone function ``score``. The first sets the frontier.
    threshold : float, optional
        A decision is ``score > threshold``. By default a classifier's own `predict` decides, and
        a regressor makes no decision.
    favorable : {"high", "low"}
        Which score is good for the person.
    sample_weight : array-like, optional
        Weighs every figure, and the fit of each estimator that takes weights.
    cv : int, splitter or list of (train, test) positions
        A number gives shuffled folds, stratified by group and label. No row may be held out twice.
    n_draws : int
        Counterfactual draws per row.
    random_state : int or None
        Seeds the folds. The estimators keep their own seeds.

    Returns
    -------
    Tradeoff
    """
    check_engine(engine)
    candidates, seed = read_candidates(estimators, strengths), read_seed(random_state)
    trial = Trial.read(
        X,
        y,
        regression=are_regressors(candidates),
        sensitive=sensitive_columns(candidates, engine) if sensitive is None else sensitive,
        true_labels=true_labels,
        sample_weight=sample_weight,
        pos_label=pos_label,
        scoring=scoring,
        threshold=threshold,
        favorable=favorable,
        resolving=resolving,
        n_draws=n_draws,
    )
    splits = _splits(cv, trial.X, trial.y, trial.cells, seed)
    runs = [_Runs(trial) for _ in candidates]
    with progress(len(splits) * len(candidates), "Fitting", "fit") as bar:
        for fold, (train, test) in enumerate(splits):
            fitted = trial.engine_on(train, engine)
            people = np.random.default_rng(seed).permutation(test)[:PEOPLE_PER_FOLD]
            for each, own in zip(candidates, runs, strict=True):
                try:
                    own.add(_fit(each, trial, train), test, people, fitted)
                except Exception as error:
                    error.add_note(f"In `tradeoff`: {each.name!r} {each.setting}, fold {fold}.")
                    raise
                bar.update()

    labels, tests = [(c.name, c.setting) for c in candidates], [test for _, test in splits]
    index = pd.MultiIndex.from_tuples(labels, names=["estimator", "setting"])
    classifies = trial.truth is not None
    measures = [name for name in MEASURES if not (classifies and name in SCORE_MEASURES)]
    columns = list(dict.fromkeys([*trial.scoring, *["accuracy"] * classifies, *measures]))
    table = pd.DataFrame([own.pooled(tests) for own in runs], index)
    table = table.reindex(columns=[*columns, *table.columns.difference(columns, sort=False)])
    rows = [(*label, fold) for label in labels for fold in range(len(splits))]
    folds = pd.DataFrame(
        [figures for own in runs for figures in own.figures],
        pd.MultiIndex.from_tuples(rows, names=[*index.names, "fold"]),
    )
    return Tradeoff(
        table=table,
        folds=folds.reindex(columns=columns).reset_index(),
        sensitive=tuple(trial.sensitive),
        pos_label=trial.positive,
        judged_by="y" if true_labels is None else "true_labels",
        n_rows=sum(map(len, tests)),
        n_folds=len(splits),
        random_state=seed,
        notes=tuple(dict.fromkeys([*trial.notes, *_notes(trial, table, engine, tests)])),
        scoring=tuple(trial.scoring),
        threshold=threshold,
        favorable=favorable,
        weighted=sample_weight is not None,
    )


def _fit(candidate: Candidate, trial: Trial, rows: Ints) -> Any:
    model, given = clone(candidate.estimator), {}
    if trial.weights is not None:
        if argument := weight_argument(model):
            given[argument] = trial.weights[rows]
        else:
            text = (
                f"{candidate.name!r} takes no weights: it is judged with them, but trained without."
            )
            trial.notes.append(Note(text, "unweighted_fit", "caution"))
    return model.fit(trial.X.take(rows), trial.y.take(rows), **given)


class _Runs:
    """One candidate's folds."""

    def __init__(self, trial: Trial) -> None:
        self.trial = trial
        self.outputs: list[Outputs] = []
        self.figures: list[dict[str, float]] = []
        self.performance: dict[str, list[Floats]] = {name: [] for name in trial.scoring}

    def add(self, model: Any, test: Ints, people: Ints, engine: Any) -> None:
        trial = self.trial
        outputs = Outputs.of(model, trial.X.take(test), trial.positive, trial.threshold)
        self.outputs.append(Outputs(None, outputs.scores, outputs.decisions))
        for name, found in self.performance.items():
            found.append(trial.performance(name, outputs, test))
        harm = pd.DataFrame() if engine is None else trial.counterfactuals(model, people, engine)
        self.figures.append(
            trial.group_figures(outputs, test)
            | {name: found[-1][0] for name, found in self.performance.items()}
            | trial.counterfactual_figures(harm, people)
            | trial.lipschitz_figures(model, people)
        )

    def pooled(self, tests: list[Ints]) -> dict[str, float]:
        """A gap is a size, so averaging it over small folds would overstate it: rows are pooled."""
        trial, decided = self.trial, [each.decisions for each in self.outputs]
        outputs = Outputs(
            None,
            np.concatenate([each.scores for each in self.outputs]),
            None if decided[0] is None else np.concatenate([np.asarray(d) for d in decided]),
        )
        means = pd.DataFrame(self.figures).filter(MEASURES).mean(skipna=False).to_dict()
        figures: dict[str, float] = means | trial.group_figures(outputs, np.concatenate(tests))
        for name, found in self.performance.items():
            if not name == trial.scoring[name] == "accuracy":
                figures |= with_interval(name, np.average(found, 0, list(map(len, tests))))
        return figures


def _notes(trial: Trial, table: pd.DataFrame, engine: Any, tests: list[Ints]) -> list[Note]:
    notes = []
    if engine is None:
        text = "The counterfactual measures need `engine`: a causal graph or an engine."
        notes.append(Note(text, "undefined"))
    if trial.truth is None:
        text = "A regressor has no error rates, and makes decisions only at a `threshold`."
        notes.append(Note(text, "undefined"))
    elif table[list(GROUP_MEASURES)].isna().any(axis=None):
        text = "A group lacks one of the labels, so gaps in its error rates are undefined."
        notes.append(Note(text, "undefined", "caution"))
    if "favorable_rate" in table and (table["favorable_rate"] == 0).any():
        text = "Where nobody gets the favourable decision, the impact ratio is undefined."
        notes.append(Note(text, "undefined", "caution"))
    if max(map(len, tests)) > PEOPLE_PER_FOLD:
        text = (
            f"The counterfactual and Lipschitz measures use {PEOPLE_PER_FOLD:,} rows of each fold."
        )
        notes.append(Note(text, "sampled"))
    return notes


def _splits(
    cv: Any, X: pd.DataFrame, y: pd.Series, cells: Ints, seed: int
) -> list[tuple[Ints, Ints]]:
    if isinstance(cv, Integral) or not (hasattr(cv, "split") or is_list_like(cv)):
        check_count("cv", cv, 2, len(X))
        pairs = StratifiedKFold(cv, shuffle=True, random_state=seed).split(X, cells)
    else:
        pairs = check_cv(cv).split(X, y)
    rows = np.arange(len(X))
    splits = [(rows[train], rows[test]) for train, test in pairs]
    if not splits or np.bincount(np.concatenate([test for _, test in splits])).max() > 1:
        raise InputError(
            "`cv` must hold out some rows, and none twice, or the intervals would be too narrow. "
            "Pass a number of folds, or a splitter such as KFold."
        )
    return splits
