"""What fairness costs: held-out accuracy against three kinds of unfairness."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_list_like
from scipy import stats
from sklearn.base import clone
from sklearn.model_selection import StratifiedKFold, check_cv

from causalfair._utils.arrays import Bools, Floats, Ints
from causalfair._utils.progress import progress
from causalfair.analysis.core.question import fitted_engine
from causalfair.analysis.counterfactual.api import counterfactual_fairness
from causalfair.analysis.tradeoff.candidates import Candidate, read_candidates, sensitive_columns
from causalfair.analysis.tradeoff.result import GROUP_MEASURES, MEASURES, Tradeoff
from causalfair.inputs.decisions import read_outcome
from causalfair.inputs.errors import InputError, listing
from causalfair.inputs.groups import check_groups
from causalfair.inputs.labels import group_codes, indicator, positive_label
from causalfair.inputs.libraries.wrappers import is_thresholded, layers
from causalfair.inputs.models import make_scorer
from causalfair.inputs.notes import Note
from causalfair.inputs.settings import check_count, read_seed
from causalfair.inputs.tables import (
    align,
    check_complete,
    check_frame,
    only_column,
    require_columns,
)
from causalfair.metrics.group.api import group_fairness
from causalfair.metrics.individual.lipschitz import lipschitz_fairness

_PEOPLE_PER_FOLD = 2000
_STEEP_QUANTILE = 0.95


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
    cv: Any = 5,
    n_draws: int = 32,
    random_state: int | None = 0,
) -> Tradeoff:
    """Cross-validate classifiers for accuracy and for group, counterfactual and Lipschitz fairness.

    Parameters
    ----------
    estimators : dict from names to classifiers, or a list of them
        Each is cloned, and fitted on all columns of `X`.
    X : DataFrame
        The features and the sensitive column.
    y : array-like
        The binary labels to train on.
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
    candidates, seed = read_candidates(estimators, strengths), read_seed(random_state)
    given = align({"X": check_frame(X, "X"), "y": y}, {"true_labels": true_labels})
    X = given.pop("X").reset_index(drop=True)
    labels = {name: only_column(frame, name).set_axis(X.index) for name, frame in given.items()}
    y = labels["y"]
    recorded = read_outcome(y, pos_label, "`y`")
    positive = positive_label(y.unique(), pos_label, "`y`")
    judged = labels.get("true_labels", y)
    if unknown := set(judged.unique()) - set(y.unique()):
        raise InputError(f"`true_labels` holds {listing(unknown, 5)}, which `y` does not.")
    if sensitive is None:
        sensitive = sensitive_columns(candidates, engine)
    named: Any = sensitive
    columns = list(named) if is_list_like(named) else [named]
    require_columns(X, columns, "The sensitive column")
    check_complete(X[columns].items())
    codes, groups = group_codes(X[columns])
    check_groups(f"The sensitive column {listing(columns)}", groups)
    splits = _splits(cv, X, y, 2 * codes + recorded, seed)

    trial = _Trial(X, y, indicator(judged, positive) == 1, columns, positive, resolving, n_draws)
    decisions = np.zeros((len(candidates), len(X)), dtype=bool)
    figures, notes = {}, list[Note]()
    with progress(len(splits) * len(candidates), "Fitting", "fit") as bar:
        for fold, (train, test) in enumerate(splits):
            fitted = None if engine is None else fitted_engine(engine, trial.table(train, engine))
            people = np.random.default_rng(seed).permutation(test)[:_PEOPLE_PER_FOLD]
            for i, each in enumerate(candidates):
                try:
                    model = clone(each.estimator).fit(X.take(train), y.take(train))
                    predicted = pd.Series(np.asarray(model.predict(X.take(test))))
                    decisions[i, test] = indicator(predicted, positive)
                    figures[each.name, each.setting, fold] = {
                        **trial.group_figures(decisions[i], test),
                        **trial.counterfactual_figures(model, people, fitted, notes),
                        **trial.lipschitz_figures(model, people, notes),
                    }
                except Exception as error:
                    error.add_note(f"In `tradeoff`: {each.name!r} {each.setting}, fold {fold}.")
                    raise
                bar.update()

    held_out = np.concatenate([test for _, test in splits])
    folds = pd.DataFrame(
        [figures[c.name, c.setting, fold] for c in candidates for fold in range(len(splits))]
    ).reindex(columns=["accuracy", *MEASURES])
    table = _summary(folds, candidates, [trial.group_figures(d, held_out) for d in decisions])
    rows = [(*label, fold) for label in table.index for fold in range(len(splits))]
    folds.index = pd.MultiIndex.from_tuples(rows, names=[*table.index.names, "fold"])
    if engine is None:
        text = "The counterfactual measures need `engine`: a causal graph or an engine."
        notes.append(Note(text, "undefined"))
    if table[list(GROUP_MEASURES)].isna().any(axis=None):
        text = "A group lacks one of the labels, so gaps in its error rates are undefined."
        notes.append(Note(text, "undefined", "caution"))
    if max(len(test) for _, test in splits) > _PEOPLE_PER_FOLD:
        text = (
            f"The counterfactual and Lipschitz measures use {_PEOPLE_PER_FOLD:,} rows of each fold."
        )
        notes.append(Note(text, "sampled"))
    return Tradeoff(
        table=table,
        folds=folds.reset_index(),
        sensitive=tuple(columns),
        pos_label=positive,
        judged_by="y" if true_labels is None else "true_labels",
        n_rows=len(held_out),
        n_folds=len(splits),
        random_state=seed,
        notes=tuple(dict.fromkeys(notes)),
    )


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


def _summary(
    folds: pd.DataFrame, candidates: list[Candidate], pooled: list[dict[str, float]]
) -> pd.DataFrame:
    """A gap is a size, so averaging it over small folds would overstate it: rows are pooled."""
    means = folds.to_numpy().reshape(len(candidates), -1, folds.shape[1]).mean(axis=1)
    table = pd.DataFrame(means, columns=folds.columns).assign(**pd.DataFrame(pooled))
    labels = [(each.name, each.setting) for each in candidates]
    return table.set_axis(pd.MultiIndex.from_tuples(labels, names=["estimator", "setting"]))


@dataclass(frozen=True, eq=False)
class _Trial:
    X: pd.DataFrame
    y: pd.Series
    truth: Bools
    sensitive: list[Hashable]
    positive: Hashable
    resolving: Sequence[Any]
    n_draws: int

    def table(self, rows: Ints, engine: Any) -> pd.DataFrame:
        """What an engine is fitted on: the features, and the labels as its graph's outcome."""
        table = self.X.take(rows)
        outcome = getattr(getattr(engine, "graph", engine), "outcome", None)
        if outcome in table.columns:
            raise InputError(f"`X` holds the outcome {outcome!r}. Drop that column.")
        if outcome is not None:
            table = pd.concat([table, self.y.take(rows).rename(outcome)], axis=1)
        return table

    def group_figures(self, decisions: Bools, rows: Ints) -> dict[str, float]:
        truth, decided, groups = (
            self.truth[rows],
            decisions[rows],
            self.X[self.sensitive].take(rows),
        )
        correct = stats.binomtest(int((truth == decided).sum()), len(rows))
        low, high = correct.proportion_ci(method="wilson")
        figures = {"accuracy": correct.statistic, "accuracy_low": low, "accuracy_high": high}
        if len(groups.drop_duplicates()) > 1:  # a user's fold may hold a single group
            criteria = group_fairness(truth, decided, sensitive_features=groups).criteria
            for name in GROUP_MEASURES:
                for end in ("", "_low", "_high"):
                    figures[name + end] = criteria.loc[name, f"gap{end}"]
        return figures

    def counterfactual_figures(
        self, model: Any, rows: Ints, engine: Any, notes: list[Note]
    ) -> dict[str, float]:
        if engine is None:
            return {}
        people = counterfactual_fairness(
            model,
            self.X.take(rows),
            engine,
            threshold=None if any(map(is_thresholded, layers(model))) else 0.5,
            pos_label=self.positive,
            resolving=self.resolving,
            n_draws=self.n_draws,
            evidence=False,
        ).individuals
        if people["effect"].isna().any():
            text = "Counterfactual measures are undefined: groups need 10 training rows."
            notes.append(Note(text, "undefined", "caution"))
        return {
            "counterfactual_effect": people["effect"].abs().mean(skipna=False),
            "counterfactual_flips": people["flip_probability"].mean(skipna=False),
        }

    def lipschitz_figures(self, model: Any, rows: Ints, notes: list[Note]) -> dict[str, float]:
        people = self.X.take(rows)
        scores: Floats = make_scorer(model, people, people, self.positive, None)(people)
        try:
            result = lipschitz_fairness(scores, people.drop(columns=self.sensitive))
        except InputError as error:  # such as missing values, which some estimators accept
            text = f"The Lipschitz measure is undefined. {error}"
            notes.append(Note(text, "undefined", "caution"))
            return {}
        ratio = np.quantile(result.individuals["ratio"], _STEEP_QUANTILE, method="inverted_cdf")
        if np.isinf(ratio):
            text = (
                "The Lipschitz ratio is infinite where many people differ in score from someone "
                "with the same features."
            )
            notes.append(Note(text, "undefined", "caution"))
        return {"lipschitz_ratio": float(ratio)}
