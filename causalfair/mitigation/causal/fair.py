"""Corrections that use an engine: moving everyone to one group, or averaging over all groups."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import OneToOneFeatureMixin, TransformerMixin, clone, is_regressor
from sklearn.dummy import DummyClassifier
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from causalfair._utils.arrays import Floats, Ints
from causalfair.counterfactuals.effects import as_the_model_sees
from causalfair.counterfactuals.graph_coverage import proxies_outside
from causalfair.counterfactuals.groups import MIN_TARGET_ROWS
from causalfair.engines import intervention
from causalfair.engines.base import CounterfactualEngine
from causalfair.engines.intervention import Resolving
from causalfair.engines.simulation import MAX_DRAWS, Simulation
from causalfair.engines.structural import StructuralModel
from causalfair.graph import CausalGraph
from causalfair.inputs.bands import Bands
from causalfair.inputs.columns import filled, state_column
from causalfair.inputs.decisions import read_weights
from causalfair.inputs.errors import InputTypeError, listing, warn
from causalfair.inputs.labels import group_codes
from causalfair.inputs.settings import check_count
from causalfair.inputs.tables import align, check_frame, only_column, require_columns
from causalfair.mitigation.base import Correction, read_target, row_uniforms
from causalfair.mitigation.learners import fit_learner, tagged_like

_DRAWS = 64

_MOST_BANDS = 10


def fresh_engine(engine: Any) -> CounterfactualEngine:
    """Make an unfitted copy of an engine, so that no training row of another fold leaks in."""
    if isinstance(engine, CausalGraph):
        return StructuralModel(engine)
    if not isinstance(engine, CounterfactualEngine):
        raise InputTypeError(
            "`engine` must be a CausalGraph or an engine such as `StructuralModel(graph)`; got "
            f"{type(engine).__name__}."
        )
    engine._refuse_weights("This estimator")
    fresh: CounterfactualEngine = clone(engine)
    return fresh


class CounterfactualAdapter(OneToOneFeatureMixin, TransformerMixin, Correction):  # type: ignore[misc]
    """Moves everyone to one group, as fairadapt does. The index, columns and dtypes are kept.

    An outcome column in the table moves too, so a model can be trained on adapted labels.

    Parameters
    ----------
    engine : engine or CausalGraph
        A clone is fitted on `X`. A graph gets a `StructuralModel`.
    to : group label, or ``{column: label}``
    resolving : list of columns or of ``(cause, effect)`` edges
        Those that pass on their factual values.
    typical : bool
        Where a counterfactual is a distribution, a row gets one draw from it, which keeps the
        shares of categories right. With True it gets the median or likeliest value instead.

    Attributes
    ----------
    engine_ : the fitted engine
    """

    def __init__(
        self, engine: Any, to: Any, *, resolving: Iterable[Any] = (), typical: bool = False
    ) -> None:
        self.engine = engine
        self.to = to
        self.resolving = resolving
        self.typical = typical

    def fit(self, X: pd.DataFrame, y: Any = None) -> Self:
        """Fit the engine on `X`; `y` is not used."""
        X = check_frame(X, "X")
        engine = fresh_engine(self.engine).fit(X)
        self._target = intervention.read_target(self.to, engine.graph, engine.schema_)
        self._resolving = Resolving.read(self.resolving, engine.graph)
        self.engine_ = engine
        self._record_columns(X)
        return self

    def transform(self, X: pd.DataFrame) -> pd.DataFrame:
        """Each row in the group `to`. Equal rows get equal results, in any batch."""
        check_is_fitted(self)
        X = check_frame(X, "X")
        simulation = self.engine_._simulation(X, self._target, self._resolving)
        values, turns = simulation.factual.copy(), self._turns(X)
        for block in simulation.blocks(None if self.typical else _DRAWS):
            states = as_the_model_sees(simulation, block)[1]
            if block.state is not None:
                states = states[block.state[np.arange(len(block.rows)), turns[block.rows]]]
            values[block.rows] = states
        return simulation.frame(np.arange(len(X)), values, X.columns)

    def _turns(self, X: pd.DataFrame) -> Ints:
        """Choose which draw each row takes.

        Rows that agree in a column and its causes share its draws. If all took the first, a
        category would move as one, and the shares would be wrong.
        """
        names = [n for n in self.feature_names_in_ if n in X and n != self.engine_.graph.outcome]
        return (_DRAWS * row_uniforms(X[names], self.engine_.seed_, 0)).astype(np.intp)


def _estimator_has(method: str) -> Callable[[Any], bool]:
    return lambda self: self.estimator is None or hasattr(self.estimator, method)


class CounterfactuallyFair(Correction):
    """Predicts from who a person would be in every group, which their own group does not change.

    The estimator learns from the data as it is. A prediction is its mean over the person's
    versions in all groups, each weighted by that group's share among people with the same
    causes of the sensitive column. Given the estimator, no fair prediction has less squared error.

    With continuous mediators it is the same for a person and their counterfactual, as far as
    the engine is right. With discrete ones the counterfactual is uncertain, so the groups get
    the same mean prediction given the non-descendants, but single people need not.

    Parameters
    ----------
    estimator : classifier, regressor or pipeline
        Sees the columns of `X`. The graph's outcome is never among them.
    engine : engine or CausalGraph
        A clone is fitted on `X`. A graph gets a `StructuralModel`.
    resolving : list of columns or of ``(cause, effect)`` edges
        Paths along which the prediction may depend on the group.
    n_draws : int
        Draws per row and group, where a counterfactual is a distribution.

    Attributes
    ----------
    engine_, estimator_ : the fitted engine and estimator
    groups_ : list
        Those averaged over. One with under 50 rows is left out, but its members are predicted.
        For a continuous attribute, they are the medians of up to ten bands of equal size.
    """

    _with_gaps: tuple[Hashable, ...] = ()  # among the causes of the sensitive column

    def __init__(
        self, estimator: Any, engine: Any, *, resolving: Iterable[Any] = (), n_draws: int = 32
    ) -> None:
        self.estimator = estimator
        self.engine = engine
        self.resolving = resolving
        self.n_draws = n_draws

    def fit(self, X: pd.DataFrame, y: Any, sample_weight: Any = None) -> Self:
        """Fit the engine, then the estimator. Only the latter uses `sample_weight`."""
        check_count("n_draws", self.n_draws, 1, MAX_DRAWS)
        engine = fresh_engine(self.engine)
        X = check_frame(X, "X").drop(columns=[engine.graph.outcome], errors="ignore")
        target, weights = read_target(X, y).to_numpy(), None
        if sample_weight is not None:
            given = align({"X": X, "sample_weight": sample_weight})["sample_weight"]
            column = only_column(given, "sample_weight")
            weights = read_weights(column) * column.max()
        self._resolving = Resolving.read(self.resolving, engine.graph)
        self.engine_ = engine.fit(X)
        if proxies := proxies_outside(list(X.columns), X, engine.graph):
            warn(
                f"The prediction may stay unfair: it reads {listing(proxies, 30)}, associated with "
                f"{listing(engine.graph.sensitive)} but outside the graph. Add or drop each."
            )
        self._learn_shares(X)
        self.estimator_ = fit_learner(self.estimator, X, target, weights)
        self._record_columns(X)
        return self

    @property
    def classes_(self) -> Any:
        """A classifier's labels."""
        return self.estimator_.classes_

    def predict(self, X: pd.DataFrame) -> Any:
        """A regressor's mean prediction, or the class with the highest mean score."""
        if is_regressor(self):
            return self._mean(X, lambda model, rows: model.predict(rows))
        if hasattr(self, "predict_proba"):
            scores = self.predict_proba(X)
        elif hasattr(self, "decision_function"):
            scores = self.decision_function(X)
        else:
            scores = self._mean(X, lambda m, rows: m.predict(rows)[:, None] == m.classes_)
        return self.classes_[scores.argmax(axis=1) if scores.ndim > 1 else (scores > 0) * 1]

    @available_if(_estimator_has("predict_proba"))  # type: ignore[untyped-decorator]
    def predict_proba(self, X: pd.DataFrame) -> Floats:
        """The probability of each class, in the order of ``classes_``."""
        return np.clip(self._mean(X, lambda model, rows: model.predict_proba(rows)), 0, 1)

    @available_if(_estimator_has("decision_function"))  # type: ignore[untyped-decorator]
    def decision_function(self, X: pd.DataFrame) -> Floats:
        """The mean of the estimator's margins."""
        return self._mean(X, lambda model, rows: model.decision_function(rows))

    def score(self, X: pd.DataFrame, y: Any, sample_weight: Any = None) -> float:
        """Accuracy, or R² for a regressor."""
        measure = r2_score if is_regressor(self) else accuracy_score
        return float(measure(read_target(X, y), self.predict(X), sample_weight=sample_weight))

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "estimator_")

    def __sklearn_tags__(self) -> Any:
        return tagged_like(self.estimator, super().__sklearn_tags__())

    def _changed(self) -> list[Hashable]:
        return [n for n in self.engine_.graph.sensitive if n not in self._resolving.columns]

    def _learn_shares(self, X: pd.DataFrame) -> None:
        """Choose `groups_`, and fit their shares given the causes of the sensitive column."""
        graph, changed = self.engine_.graph, self._changed()
        codes, labels = group_codes(self._rounded(X[changed]))
        sizes = np.bincount(codes)
        kept = sizes >= min(MIN_TARGET_ROWS, sizes.max())
        self.groups_ = [label for label, keep in zip(labels, kept, strict=True) if keep]
        moving = {*changed, *graph.descendants(*changed)}
        self._causes = [name for name in graph.ancestors(*changed) if name not in moving]
        varies = self._causes and len(self.groups_) > 1
        self._with_gaps = tuple(name for name in self._causes if X[name].isna().any())
        rows = self._complete_causes(X)[kept[codes]]
        self._membership = fit_learner(
            None if varies else DummyClassifier(), rows, codes[kept[codes]]
        )

    def _complete_causes(self, X: pd.DataFrame) -> pd.DataFrame:
        """Select the causes of the sensitive column, with each gap as a level of its own."""
        rows, schema = X[self._causes].copy(), self.engine_.schema_
        for name in self._with_gaps:
            column = schema[name]
            values = filled([column], schema.encode(X, [name])[:, schema.positions([name])])
            rows[name] = values[:, 0].astype(str) if column.unordered else values[:, 0]
            if column.gaps:
                rows[state_column(column).name] = values[:, 1].astype(str)
        return rows

    def _rounded(self, groups: pd.DataFrame) -> pd.DataFrame:
        """Replace each continuous attribute by the median of its band."""
        groups, continuous = (
            groups.copy(),
            [n for n in groups if n in self.engine_.graph.continuous],
        )
        kinds = len(group_codes(groups.drop(columns=continuous))[1])
        for name in continuous:
            count = (len(groups) / (2 * MIN_TARGET_ROWS * kinds)) ** (1 / len(continuous))
            bands = Bands.read(self.engine_.schema_[name], int(np.clip(count, 2, _MOST_BANDS)))
            band = pd.factorize(bands.of(groups[name]))[0]
            groups[name] = groups[name].groupby(band).transform("quantile", interpolation="lower")
        return groups

    def _simulation(self, X: pd.DataFrame, group: Any) -> Simulation:
        names = self._changed()
        target = dict(zip(names, group if len(names) > 1 else [group], strict=True))
        return self.engine_._simulation(X, target, self._resolving, needed=())

    def _versions(self, X: pd.DataFrame, group: Hashable) -> Iterator[tuple[Ints, Any, Floats]]:
        """Yield the rows' versions in a group, in blocks: positions, values and chances."""
        simulation = self._simulation(X, group)
        if len(own := np.flatnonzero(~simulation.moves)):
            yield own, X.take(own), np.ones(len(own))
        for block in simulation.blocks(self.n_draws):
            rows, values = as_the_model_sees(simulation, block)
            yield rows, simulation.frame(rows, values, X.columns), block.weights()

    def _mean(self, X: pd.DataFrame, output: Callable[[Any, pd.DataFrame], Any]) -> Floats:
        """Average the estimator's `output` over each row's versions in all groups."""
        check_is_fitted(self)
        X = check_frame(X, "X")
        require_columns(X, self.feature_names_in_, "The training column")
        X, total = X[list(self.feature_names_in_)], None
        shares = self._membership.predict_proba(self._complete_causes(X)).T
        for group, share in zip(self.groups_, shares, strict=True):
            for rows, versions, chances in self._versions(X, group):
                values = np.asarray(output(self.estimator_, versions), dtype=float)
                total = np.zeros((len(X), *values.shape[1:])) if total is None else total
                np.add.at(total, rows, (share[rows] * chances * values.T).T)
        return np.asarray(total)
