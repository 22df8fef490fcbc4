"""The table on which `tradeoff` and `find_alternatives` train estimators, and judge them."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from types import SimpleNamespace
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from pandas.api.types import is_list_like
from sklearn.base import is_regressor
from sklearn.model_selection import StratifiedKFold
from sklearn.utils.metaestimators import available_if

from causalfair._utils.arrays import Floats, Ints
from causalfair.counterfactuals.options import Options
from causalfair.counterfactuals.question import ask
from causalfair.counterfactuals.rule import DecisionRule
from causalfair.graph import CausalGraph
from causalfair.inputs.clusters import read_clusters
from causalfair.inputs.decisions import read_outcome
from causalfair.inputs.errors import InputError, InputTypeError, collected_warnings, listing
from causalfair.inputs.groups import known_rows, named_columns, read_groups, read_roles
from causalfair.inputs.labels import indicator, positive_label
from causalfair.inputs.notes import Note, without
from causalfair.inputs.settings import check_share
from causalfair.inputs.tables import align, check_frame, holds_numbers, only_column, require_columns
from causalfair.inputs.weights import weight_column, weights_of
from causalfair.scorecard.card import Panel, Scorecard, compared_groups, without_unused
from causalfair.scorecard.harm import Harm
from causalfair.scorecard.predictions import Predictions, read_scoring
from causalfair.scorecard.uncertainty import Sampling

AUDITED_ROWS = 10_000
_FOLD = "_causalfair_fold"


class Fold(NamedTuple):
    """The positions of the rows that train a model, and of those that judge it."""

    train: Ints
    test: Ints


@dataclass(frozen=True, eq=False)
class TrainingTable:
    """Features, labels and options, read and checked once. Rows are known by their positions."""

    panel: Panel  # of all the rows, indexed by position, with the labels to judge by
    y: pd.Series  # the labels to train on
    sensitive: list[Hashable]
    ignored: tuple[Hashable, ...]  # the columns of weights and clusters, which have left `X`
    groups: Ints  # -1 where it is unknown
    labels: list[Hashable]
    rule: DecisionRule
    scoring: tuple[str, ...]  # those that were asked for; the panel adds a classifier's accuracy
    options: Options
    notes: tuple[Note, ...]

    @classmethod
    def read(
        cls,
        estimators: dict[Hashable, Any],
        X: Any,
        y: Any,
        options: Options,
        *,
        engine: Any = None,
        scoring: Any = None,
        true_labels: Any = None,
    ) -> Self:
        """Check a user's arguments. Columns that hold the weights or the clusters leave `X`."""
        regression, graph = _are_regressors(estimators), getattr(engine, "graph", engine)
        if options.continuous or getattr(graph, "continuous", ()):
            raise InputError(
                "Gaps are between groups, but the sensitive attribute is said to be continuous. "
                "Cut it into bands with `pd.cut`, or use `compare_models`."
            )
        options, notes = without_unused(options, "reference", "bands", "outcome", "tolerance")
        given = align({"X": check_frame(X, "X"), "y": y}, {"true_labels": true_labels})
        X, y = given["X"], only_column(given["y"], "y")
        judged = only_column(given.get("true_labels", given["y"]), "true_labels")
        if (outcome := getattr(graph, "outcome", None)) in X.columns:
            raise InputError(f"`X` holds the outcome {outcome!r}. Drop that column.")
        positive = _read_labels(y, judged, options, regression)

        named = options.sensitive
        if named is not None and not is_list_like(named):
            require_columns(X, [named], "The sensitive column")
        sensitive = named_columns(
            X, _named_sensitive(estimators, graph) if named is None else named, "sensitive"
        )
        X, marks = read_roles(X, sensitive, [], None)
        known = np.ones(len(X), dtype=bool)
        if options.unknown == "exclude" and (found := known_rows(X, sensitive))[1]:
            known, text = found[0].to_numpy(), f"Left out for lack of a group: {found[1]:,} rows."
            notes.append(Note(text, "unknown_group", "caution"))
        groups, source = np.full(len(X), -1), f"The sensitive column {listing(sensitive)}"
        groups[known], labels = read_groups(X.loc[known, sensitive], source)

        sampling, ignored, on_clusters = _read_sampling(X, y, sensitive, options)
        sampling = replace(sampling, weights=sampling.weights * known)
        compared, on_groups = compared_groups(groups, labels, sampling.weights, options.min_share)
        scoring = read_scoring(scoring, "r2" if regression else "accuracy")
        asked = tuple(scoring)
        if not regression:
            scoring.setdefault("accuracy", "accuracy")
        X, y, judged = (
            each.reset_index(drop=True) for each in (X.drop(columns=list(ignored)), y, judged)
        )
        rule = DecisionRule(options.favorable, class_levels=() if regression else (0, 1))
        if options.threshold is not None and options.cut is None:
            raise InputTypeError(f"`threshold` must be one number here; got {options.threshold!r}.")
        if options.cuts:
            rule = DecisionRule(options.favorable, options.cuts)
        panel = Panel(X, judged, positive, compared, sampling, scoring, options.favorable)
        notes += marks + on_clusters + on_groups
        return cls(panel, y, sensitive, ignored, groups, labels, rule, asked, options, tuple(notes))

    @property
    def X(self) -> pd.DataFrame:
        return self.panel.X

    @property
    def positive(self) -> Hashable | None:
        """The positive class; None for regressors."""
        return self.panel.positive

    @property
    def usable(self) -> Ints:
        """The rows that have a group and some weight."""
        return np.flatnonzero(self.panel.sampling.weights)

    @property
    def clustered(self) -> bool:
        clusters = self.panel.sampling.clusters
        return bool(clusters.max() + 1 < len(clusters))

    def weights_of(self, rows: Ints | slice) -> Floats | None:
        """Give the user's weights for some rows, if there are any."""
        return None if self.options.sample_weight is None else self.panel.sampling.weights[rows]

    def strata(self, rows: Ints) -> tuple[Ints, Ints]:
        """Give what a split must spread evenly: by cluster, its first row's group and label.

        The second array holds each row's position among those clusters.
        """
        clusters = self.panel.sampling.clusters[rows]
        _, first, member = np.unique(clusters, return_index=True, return_inverse=True)
        cells = 2 * self.groups + indicator(self.y, self.positive).astype(int)
        return cells[rows[first]], member

    def folds(self, rows: Ints, count: int, seed: int) -> list[Fold]:
        """Split some rows into shuffled, stratified folds that keep each cluster whole."""
        cells, member = self.strata(rows)
        if len(cells) < count:
            raise InputError(f"There are {len(cells)} clusters or rows, too few for {count} folds.")
        splits = StratifiedKFold(count, shuffle=True, random_state=seed).split(cells, cells)
        held = [np.isin(member, test) for _, test in splits]
        return [Fold(rows[~each], rows[each]) for each in held]

    def predictions(
        self, models: Sequence[Any], folds: Sequence[Fold], X: pd.DataFrame | None = None
    ) -> Predictions:
        """Ask each fold's model about that fold's test rows, or about their versions in `X`."""
        X = self.X if X is None else X
        asked = zip(models, (X.loc[fold.test] for fold in folds), strict=False)
        return Predictions.of_folds([Predictions.of(*a, self.rule, self.positive) for a in asked])

    def tested(self, folds: Sequence[Fold]) -> Panel:
        """Give the panel of the folds' test rows, in the order of `predictions`."""
        return self.panel.take(np.concatenate([fold.test for fold in folds]))

    def with_outcome(self, engine: Any) -> pd.DataFrame:
        """Give the features, with the labels as the outcome that an engine's graph names."""
        outcome = getattr(getattr(engine, "graph", engine), "outcome", None)
        return self.X if outcome is None else pd.concat([self.X, self.y.rename(outcome)], axis=1)


def check_estimators(estimators: dict[Hashable, Any]) -> dict[Hashable, Any]:
    """Refuse whatever is not a scikit-learn predictor."""
    for name, each in estimators.items():
        usable = all(hasattr(each, method) for method in ("fit", "predict", "get_params"))
        if isinstance(each, type) or not usable:
            raise InputTypeError(
                f"Estimator {name!r} must be an instance of a scikit-learn predictor; got "
                f"{each!r}. Put a transformer in a Pipeline that ends with one."
            )
    return estimators


def _are_regressors(estimators: dict[Hashable, Any]) -> bool:
    """Say whether the estimators are regressors, and refuse a mixture."""
    found = [n for n, e in estimators.items() if hasattr(e, "__sklearn_tags__") and is_regressor(e)]
    if 0 < len(found) < len(estimators):
        raise InputTypeError(
            f"{listing(found)} is a regressor, and cannot be compared with a classifier. Pass one "
            "kind."
        )
    return bool(found)


def _read_labels(y: pd.Series, judged: pd.Series, options: Options, regression: bool) -> Any:
    """Check the labels, and give their positive class; None for regressors."""
    if regression:
        if not all(holds_numbers(each) or each.dtype.kind == "b" for each in (y, judged)):
            raise InputError(f"A regressor needs numbers, but `y` has dtype {y.dtype}.")
        return None
    read_outcome(y, options.pos_label, "`y`")
    if unknown := set(judged.unique()) - set(y.unique()):
        raise InputError(f"`true_labels` holds {listing(unknown, 5)}, which `y` does not.")
    if options.cut is not None:
        check_share("threshold", options.cut, ends=False)
    return positive_label(y.unique(), options.pos_label, "`y`")


def _named_sensitive(estimators: dict[Hashable, Any], graph: Any) -> list[Hashable]:
    """Find the sensitive columns that the graph, or else all the estimators, name."""
    if isinstance(graph, CausalGraph):
        return list(graph.sensitive)
    found = set()
    for estimator in estimators.values():
        for key, value in estimator.get_params().items():
            if isinstance(value, CausalGraph):
                found.add(value.sensitive)
            elif key.split("__")[-1] == "sensitive" and value is not None:
                found.add(tuple(value) if is_list_like(value) else (value,))
    if len(found) != 1:
        named = "different ones" if found else "none"
        raise InputError(f"Pass `sensitive`, the column of groups: the estimators name {named}.")
    return list(found.pop())


def _read_sampling(
    X: pd.DataFrame, y: pd.Series, sensitive: list[Hashable], options: Options
) -> tuple[Sampling, tuple[Hashable, ...], list[Note]]:
    """Read the weights and the clusters, and name the columns that hold them."""
    weights = weights_of(X, options.sample_weight)
    if weights is not None and not weights.any():
        raise InputError("`sample_weight` is zero in every row.")
    table = X.assign(_causalfair_label=y.array)  # rows are copies only if their labels agree
    clusters = read_clusters(table, options.cluster, sensitive=sensitive, used=table.columns)
    spent = [weight_column(X, options.sample_weight)]
    if clusters is not None and clusters.source.kind == "columns":
        spent += clusters.source.names
    ignored = tuple(name for name in X.columns if name in spent and name not in sensitive)
    weights = np.ones(len(X)) if weights is None else weights
    if clusters is None:
        return Sampling(weights, np.arange(len(X))), ignored, []
    return Sampling(weights, clusters.codes), ignored, [clusters.note]


class Auditor:
    """Adds counterfactual harm to scorecards. One engine, fitted on `rows`, serves every model."""

    def __init__(self, table: TrainingTable, engine: Any, rows: Ints) -> None:
        self.engine, self._table, self._rows = engine, table, rows
        self._data, self._fitted = table.with_outcome(engine), False

    @classmethod
    def if_asked(cls, table: TrainingTable, engine: Any, rows: Ints) -> Self | None:
        """Make an auditor if the user gave an engine, or the confounders that stand for a graph."""
        if engine is None and table.options.confounders is not Options().confounders:
            engine = "structural"
        return None if engine is None else cls(table, engine, rows)

    def audited(
        self, card: Scorecard, *, limit: int = AUDITED_ROWS, quick: bool = False
    ) -> Scorecard:
        """Audit up to `limit` people of a card. If `quick`, fitting error is not taken off."""
        positions, made = card.panel.X.index.to_numpy(), card.predictions
        first = np.unique(positions, return_index=True)[1]  # a row may be held out more than once
        chosen = np.sort(np.random.default_rng(0).permutation(first)[:limit])
        rows, fold = positions[chosen], made.fold[chosen]
        if not self._fitted:
            self._fit(made.models[0])
        data, options = self._data.take(rows), self._options(rows).without_graph()
        options = replace(options, evidence=options.evidence and not quick)
        question, notes = ask(made.models[0], data, self.engine, options), list[Note]()
        if fold.any():
            by_fold = _ModelByFold(made.models, list(self._table.X.columns))
            notes += question.notes
            with collected_warnings():  # the first fold's model has just issued them
                question = ask(by_fold, data.assign(**{_FOLD: fold}), self.engine, options)
            question = replace(question, notes=())
        harm = Harm.of(question, flags=False).placed(chosen, len(positions))
        notes = without([*notes, *harm.notes], "clusters", "weights")
        if len(first) > limit:
            notes.append(Note(f"The counterfactual figures use {limit:,} of the rows.", "sampled"))
        return replace(card, harm=replace(harm, notes=tuple(notes)))

    def _fit(self, model: Any) -> None:
        """Fit the engine as an audit would. A graph that is assumed covers every feature."""
        options, table = self._options(self._rows), self._table
        has_graph = isinstance(getattr(self.engine, "graph", self.engine), CausalGraph)
        options = replace(options, sensitive=None if has_graph else table.sensitive)
        reads_all = SimpleNamespace(predict=None, feature_names_in_=table.X.columns)
        data, beside = self._data.take(self._rows), [] if has_graph else [reads_all]
        self.engine = ask(model, data, None, options, engine=self.engine, beside=beside).engine
        self._fitted = True

    def _options(self, rows: Ints) -> Options:
        table = self._table
        return replace(
            table.options,
            pos_label=table.positive,
            sample_weight=table.weights_of(rows),
            cluster=table.panel.sampling.clusters[rows] if table.clustered else False,
        )


class _ModelByFold:
    """Gives each row to the model of its fold, so that one audit covers a cross-validation."""

    def __init__(self, models: Sequence[Any], columns: list[Hashable]) -> None:
        self.models, self.feature_names_in_ = models, [*columns, _FOLD]
        if hasattr(models[0], "classes_"):
            self.classes_ = models[0].classes_

    def predict(self, X: pd.DataFrame) -> Any:
        return self._asked("predict", X)

    @available_if(lambda self: hasattr(self.models[0], "predict_proba"))  # type: ignore[untyped-decorator]
    def predict_proba(self, X: pd.DataFrame) -> Any:
        return self._asked("predict_proba", X)

    def _asked(self, method: str, X: pd.DataFrame) -> Any:
        rows, members = X.drop(columns=_FOLD), X.groupby(_FOLD).indices
        found = [getattr(self.models[fold], method)(rows.take(at)) for fold, at in members.items()]
        return np.concatenate(found)[np.argsort(np.concatenate(list(members.values())))]
