"""What fairness costs: cross-validated performance against three kinds of unfairness."""

from collections import Counter
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_list_like
from sklearn.base import clone
from sklearn.model_selection import ParameterGrid, check_cv
from sklearn.pipeline import Pipeline
from sklearn.utils.metadata_routing import get_routing_for_object

from causalfair._utils.arrays import Ints
from causalfair._utils.progress import progress
from causalfair.counterfactuals.options import Options
from causalfair.inputs.errors import InputError, listing, plain, suggestion
from causalfair.inputs.libraries.wrappers import weight_argument
from causalfair.inputs.models import make_scorer
from causalfair.inputs.notes import Note, warned
from causalfair.inputs.settings import Favorable, check_choice, check_count, read_seed
from causalfair.metrics.lipschitz import lipschitz_fairness
from causalfair.report.document import Document, Result, Section, cell
from causalfair.report.plots import frontier_plot
from causalfair.scorecard.card import (
    ERROR_GAPS,
    MEASURES,
    RATE_GAPS,
    SCORE_GAPS,
    Panel,
    Scorecard,
    efficient,
    flat,
    undefined_notes,
)
from causalfair.scorecard.harm import harm_notes
from causalfair.scorecard.training import Auditor, Fold, TrainingTable, check_estimators

_LIPSCHITZ_ROWS = 2000  # of each fold
_STEEP_QUANTILE = 0.95
_SHORT = ("DP", "EOpp", "EOdds", "effect", "flips", "Lipschitz", "ratio", "harm", "means", "KS")
_HEADINGS = dict(zip(MEASURES, _SHORT, strict=True))


@dataclass(frozen=True, eq=False, repr=False)
class Tradeoff(Result):
    """The result of `tradeoff`.

    Attributes
    ----------
    table : DataFrame
        By (``estimator``, ``setting``): each of `scoring`, and a classifier's ``accuracy``; the
        worst gaps between two groups, ``demographic_parity``, ``equal_opportunity`` and
        ``equalized_odds``, and for regressors ``weak_demographic_parity`` (of means) and
        ``strong_demographic_parity`` (of distributions); the lowest ``impact_ratio``; the
        ``favorable_rate`` of all people; and ``counterfactual_effect``, ``counterfactual_flips``
        and ``counterfactual_harm``, as an audit has them. All these have 95% intervals in
        ``<name>_low`` and ``<name>_high``. ``lipschitz_ratio`` is a mean over folds.
    folds : DataFrame
        A row for each ``estimator``, ``setting`` and ``fold``, with the same measures.
    scoring : tuple of str
        The columns of performance. The first sets the frontier.
    judged_by : {"y", "true_labels"}
        The labels behind accuracy and the error rates.
    notes : tuple of Note
        Why a figure is undefined, and other cautions.
    """

    table: pd.DataFrame
    folds: pd.DataFrame
    sensitive: tuple[Hashable, ...]
    pos_label: Hashable
    judged_by: str
    n_rows: int
    n_folds: int
    random_state: int
    notes: tuple[Note, ...]
    scoring: tuple[str, ...] = ("accuracy",)
    threshold: float | None = None
    favorable: Favorable = "high"
    weighted: bool = False

    def frontier(self, measure: str = "demographic_parity") -> pd.DataFrame:
        """Select the rows that no other beats in both performance and `measure`, fairest first.

        Where no decisions are made, demographic parity is that of the mean scores.
        """
        measure = self._resolved(measure)
        check_choice("measure", measure, MEASURES)
        if measure not in self._measured:
            raise InputError(f"`{measure}` was not measured. {' '.join(self.notes)}")
        return efficient(self.table, self.scoring[0], measure)

    def plot(self, ax: Any = None, *, measure: str = "demographic_parity") -> Any:
        """Draw performance against one measure, with the efficient frontier; return the Axes."""
        measure = self._resolved(measure)
        best, shown = self.frontier(measure), [measure, self.scoring[0]]
        judged = "" if self.judged_by == "y" else " on the true labels"
        performance = f"held-out {self.scoring[0]}{judged}"
        return frontier_plot(self.table[shown], best[shown], MEASURES[measure], performance, ax)

    @property
    def finding(self) -> str:
        """The result in plain words."""
        measure, scoring = self._resolved("demographic_parity"), self.scoring[0]
        if measure not in self._measured:
            return "The held-out rows are of one group, so no gap can be measured."
        frontier = self.frontier()
        if frontier.empty:
            return f"The {scoring} is undefined in some fold. Use fewer folds."

        def described(position: int) -> str:
            (name, setting), row = frontier.index[position], frontier.iloc[position]
            return (
                f"{name}{f' ({setting})' if setting else ''}, with {scoring} "
                f"{cell(row[scoring])} at a gap of {cell(row[measure])}"
            )

        parity = "demographic parity" if measure == "demographic_parity" else "mean scores"
        if frontier[scoring].nunique() == 1:
            return f"Best in both {scoring} and the gap in {parity} is {described(0)}."
        best = "most accurate" if scoring == "accuracy" else "best performer"
        return (
            f"The {best} is {described(-1)} in {parity}. The closest to parity is {described(0)}."
        )

    @property
    def _measured(self) -> list[str]:
        return [name for name in MEASURES if name in self.table and self.table[name].notna().any()]

    def _resolved(self, measure: str) -> str:
        """Take the gap in mean scores for demographic parity, where there are no decisions."""
        undecided = self.pos_label is None and self.threshold is None
        return f"weak_{measure}" if undecided and measure == "demographic_parity" else measure

    def _settings(self) -> str:
        sentences = [
            "" if self.pos_label is None else f"The positive class is {self.pos_label!r}.",
            f"A {self.favorable} score is favourable.",
            "" if self.threshold is None else f"A decision is score > {self.threshold:g}.",
            "The figures are weighted." if self.weighted else "",
        ]
        return " ".join(filter(None, sentences))

    def _document(self) -> Document:
        table = self.table[[*self.scoring, *self._measured]].rename(columns=_HEADINGS)
        key = "; ".join(f"{_HEADINGS[name]}: {MEASURES[name]}" for name in self._measured)
        fairer = "Lower is fairer"
        if "impact_ratio" in self._measured:
            fairer += ", but for the ratio"
        settings = (
            f"{self.n_rows:,} rows held out in {self.n_folds} folds, and judged by "
            f"`{self.judged_by}`. {self._settings()}"
        )
        caution = "The best of many looks better than it is: confirm your choice on fresh rows."
        sections = [
            Section("Estimators", [table, f"{fairer}. {key}."]),
            Section("Notes", [[settings, caution, *self.notes]]),
        ]
        return Document(
            "Performance and fairness", self.finding, sections, self.plot, publishable=True
        )


def tradeoff(
    estimators: Any,
    X: pd.DataFrame,
    y: Any,
    *,
    strengths: Any = None,
    engine: Any = None,
    true_labels: Any = None,
    scoring: Any = None,
    cv: Any = 5,
    **options: Any,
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
    engine : engine or CausalGraph, optional
        Needed for the counterfactual measures, unless `confounders` stands in for a graph. If it
        is not fitted, a copy is fitted on `X`.
    true_labels : array-like, optional
        Labels to judge by in place of `y`, where `y` is known to be biased.
    scoring : str, callable, list or dict, optional
        As in scikit-learn, so higher is better; by default accuracy, or R² for regressors. Each
        gets a column under its name, and a lone function ``score``. The first sets the frontier.
    cv : int, splitter or list of (train, test) positions
        A number gives shuffled folds, stratified by group and label, that keep each cluster whole.
        No row may be held out twice.
    **options
        Those of `audit`, such as `pos_label`, `favorable`, `resolving`, `cluster` and `min_share`.

        - `sensitive` is by default what `engine`, or else the estimators, name.
        - Without a `threshold`, a classifier's `predict` decides, and a regressor does not.
        - `sample_weight` weighs every figure, and the fit of each estimator that takes weights.
        - A column that `sample_weight` or `cluster` names is not shown to the estimators.
        - `random_state` seeds the folds. The estimators keep their own seeds.
        - `n_draws` is 32 by default.

    Returns
    -------
    Tradeoff
    """
    named, asked = _named(estimators), Options.read({"n_draws": 32} | options)
    candidates, seed = _at_strengths(named, strengths), read_seed(asked.random_state)
    table = TrainingTable.read(
        named, X, y, asked, engine=engine, scoring=scoring, true_labels=true_labels
    )
    notes = list(table.notes)
    folds, auditor = _folds(table, cv, seed, notes), Auditor.if_asked(table, engine, table.usable)
    panel, rows, by_fold, harms = table.tested(folds), [], [], {}
    with progress(len(folds) * len(candidates), "Fitting", "fit") as bar:
        for (name, setting), estimator in candidates.items():
            try:
                models = []
                for fold in folds:
                    models.append(_fit(name, estimator, table, fold.train, notes))
                    bar.update()
                card = Scorecard(panel, table.predictions(models, folds))
                if auditor is not None:
                    card = auditor.audited(card)
                if card.harm is not None:
                    harms[f"{name} {setting}".strip()] = card.harm
                own = _by_fold(card, table, seed, notes)
            except Exception as error:
                error.add_note(f"In `tradeoff`: {name!r} {setting}".strip() + ".")
                raise
            # A gap is a size, so its mean over small folds would overstate it: rows are pooled.
            lipschitz = np.mean([each["lipschitz_ratio"] for each in own])
            rows.append(flat(card.levels()) | {"lipschitz_ratio": lipschitz})
            by_fold += [{"estimator": name, "setting": setting} | each for each in own]

    measures = [name for name in MEASURES if table.positive is None or name not in SCORE_GAPS]
    columns = [*panel.scoring, *measures]
    found = pd.DataFrame(
        rows, pd.MultiIndex.from_tuples(candidates, names=["estimator", "setting"])
    )
    notes += undefined_notes(found, RATE_GAPS + ERROR_GAPS) + harm_notes(harms)
    if auditor is None:
        text = "The counterfactual measures need `engine`: a causal graph or an engine."
        notes.append(Note(text, "undefined"))
    if table.positive is None:
        text = "A regressor has no error rates, and makes decisions only at a `threshold`."
        notes.append(Note(text, "undefined"))
    return Tradeoff(
        table=found.reindex(columns=[*columns, *found.columns.difference(columns, sort=False)]),
        folds=pd.DataFrame(by_fold, columns=["estimator", "setting", "fold", *columns]),
        sensitive=tuple(table.sensitive),
        pos_label=table.positive,
        judged_by="y" if true_labels is None else "true_labels",
        n_rows=len(panel.X),
        n_folds=len(folds),
        random_state=seed,
        notes=tuple(dict.fromkeys(notes)),
        scoring=table.scoring,
        threshold=asked.cut,
        favorable=asked.favorable,
        weighted=asked.sample_weight is not None,
    )


def _folds(table: TrainingTable, cv: Any, seed: int, notes: list[Note]) -> list[Fold]:
    """Read `cv`. A splitter that takes groups is given the clusters."""
    if isinstance(cv, Integral) or not (hasattr(cv, "split") or is_list_like(cv)):
        check_count("cv", cv, 2, len(table.X))
        return table.folds(table.usable, cv, seed)
    splitter, clusters = check_cv(cv), table.panel.sampling.clusters
    takes_groups = get_routing_for_object(splitter).consumes("split", ["groups"])
    splits = splitter.split(table.X, table.y, clusters if takes_groups else None)
    positions, weights = np.arange(len(clusters)), table.panel.sampling.weights
    folds = [Fold(*(positions[part][weights[part] > 0] for part in pair)) for pair in splits]
    if not folds or np.bincount(np.concatenate([fold.test for fold in folds])).max() > 1:
        raise InputError(
            "`cv` must hold out some rows, and none twice, or the intervals would be too narrow. "
            "Pass a number of folds, or a splitter such as KFold."
        )
    if table.clustered and any(np.isin(clusters[a], clusters[b]).any() for a, b in folds):
        text = (
            "`cv` trains and tests on rows of one cluster, which flatters a flexible model. Pass a "
            "number of folds, or GroupKFold."
        )
        notes.append(warned(text, "clusters"))
    return folds


def _fit(
    name: Hashable, estimator: Any, table: TrainingTable, rows: Ints, notes: list[Note]
) -> Any:
    """Fit a copy of an estimator, with the weights if it takes any."""
    model, given = clone(estimator), {}
    if (weights := table.weights_of(rows)) is not None:
        if argument := weight_argument(model):
            given[argument] = weights
        else:
            text = f"{name!r} takes no weights: it is judged with them, but trained without."
            notes.append(Note(text, "unweighted_fit", "caution"))
    return model.fit(table.X.take(rows), table.y.take(rows), **given)


def _by_fold(
    card: Scorecard, table: TrainingTable, seed: int, notes: list[Note]
) -> list[dict[str, float]]:
    """Compute each fold's own figures."""
    found, rng = [], np.random.default_rng(seed)
    for fold, model in enumerate(card.predictions.models):
        own = card.take(np.flatnonzero(card.predictions.fold == fold))
        names = [*own.panel.scoring, *([] if own.harm is None else own.harm.people)]
        people = own.panel.take(rng.permutation(len(own.panel.X))[:_LIPSCHITZ_ROWS])
        found.append(
            {"fold": fold, "lipschitz_ratio": _lipschitz_ratio(model, people, table, notes)}
            | {name: own.value(name) for name in names}
            | {name: gap.value for name, gap in own.gaps().items()}
        )
        if len(own.panel.X) > _LIPSCHITZ_ROWS:
            text = f"The Lipschitz measure uses {_LIPSCHITZ_ROWS:,} rows of each fold."
            notes.append(Note(text, "sampled"))
    return found


def _lipschitz_ratio(model: Any, people: Panel, table: TrainingTable, notes: list[Note]) -> float:
    """Give a high quantile of people's worst Lipschitz ratios."""
    scores = make_scorer(model, people.X, people.X, people.positive, None)(people.X)
    try:
        result = lipschitz_fairness(scores, people.X.drop(columns=table.sensitive))
    except InputError as error:  # such as missing values, which some estimators accept
        notes.append(
            Note(f"The Lipschitz measure is undefined. {error}", "not_computed", "caution")
        )
        return np.nan
    ratios, weights = result.individuals["ratio"].to_numpy(), people.sampling.weights
    ratio = np.quantile(ratios, _STEEP_QUANTILE, method="inverted_cdf", weights=weights)
    if np.isinf(ratio):
        text = (
            "The Lipschitz ratio is infinite where many people differ in score from someone with "
            "the same features."
        )
        notes.append(Note(text, "undefined", "caution"))
    return float(ratio)


def _named(estimators: Any) -> dict[Hashable, Any]:
    """Read one estimator, a list or a dict, and name the first two kinds by their classes."""
    if not isinstance(estimators, Mapping):
        given = list(estimators) if isinstance(estimators, list | tuple) else [estimators]
        estimators, seen = {}, Counter[str]()
        for each in given:
            steps = [step for _, step in each.steps] if isinstance(each, Pipeline) else [each]
            name = " + ".join(type(step).__name__ for step in steps)
            seen[name] += 1
            estimators[name if seen[name] == 1 else f"{name} {seen[name]}"] = each
    if not estimators:
        raise InputError("`estimators` is empty. Pass a dict from names to estimators.")
    return check_estimators(dict(estimators))


def _at_strengths(named: dict[Hashable, Any], strengths: Any) -> dict[tuple[Hashable, str], Any]:
    """Copy each estimator at each of its strengths, by name and setting."""
    if strengths is None:
        strengths = {}
    elif not isinstance(strengths, Mapping):
        strengths = {name: strengths for name, each in named.items() if _dials(each)}
        if not strengths:
            raise InputError(
                "No estimator has a `strength` parameter. Name the one to vary, as in "
                "`strengths={name: {parameter: values}}`."
            )
    for name in strengths:
        if name not in named:
            raise InputError(
                f"`strengths` names {name!r}, but the estimators are {listing(named)}."
                f"{suggestion(name, named)}"
            )
    return {
        (name, setting): each
        for name in named
        for setting, each in _varied(name, named[name], strengths.get(name)).items()
    }


def _dials(estimator: Any) -> list[str]:
    """List the parameters called `strength`, also within a pipeline."""
    return [key for key in estimator.get_params() if key.split("__")[-1] == "strength"]


def _varied(name: Hashable, estimator: Any, values: Any) -> dict[str, Any]:
    """Copy an estimator at each of some strengths, under a text such as "strength=5"."""
    if values is None:
        return {"": estimator}
    if not isinstance(values, Mapping):
        dials = _dials(estimator)
        if len(dials) != 1:
            raise InputError(
                f"Estimator {name!r} has {len(dials)} parameters called `strength`. Name the one "
                f"to vary, as in `strengths={{{name!r}: {{parameter: values}}}}`."
            )
        values = {dials[0]: values}
    grid = {key: list(each) if is_list_like(each) else [] for key, each in values.items()}
    if not all(grid.values()):
        raise InputError(f"The strengths of {name!r} must be a list of values, such as [0, 1, 5].")
    settings = {setting_text(each): each for each in ParameterGrid(grid)}
    if len(settings) < len(ParameterGrid(grid)):
        raise InputError(f"The strengths of {name!r} repeat a value. Give each once.")
    return {text: clone(estimator).set_params(**each) for text, each in settings.items()}


def setting_text(parameters: Mapping[str, Any]) -> str:
    """Write parameters briefly, without the names of a pipeline's steps."""
    shown = {k: f"{v:g}" if isinstance(v, float) else plain(v) for k, v in parameters.items()}
    return ", ".join(f"{key.split('__')[-1]}={value}" for key, value in shown.items())
