"""The three levels of fair features of Kusner, Loftus, Russell and Silva."""

from collections.abc import Hashable, Mapping
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import TransformerMixin
from sklearn.utils.validation import check_is_fitted

from causalfair._utils.arrays import Floats, sort_rows, spread_sample
from causalfair._utils.threads import one_thread
from causalfair.graph import CausalGraph
from causalfair.inputs.encoding.columns import Column, Kind
from causalfair.inputs.encoding.gaps import filled, filled_columns
from causalfair.inputs.encoding.infer_kinds import describe_column, row_signature
from causalfair.inputs.encoding.schema import Schema
from causalfair.inputs.errors import InputError, InputTypeError, listing
from causalfair.inputs.settings import check_count
from causalfair.inputs.tables import (
    align,
    check_complete,
    check_finite,
    check_frame,
    only_column,
    require_columns,
)
from causalfair.mechanisms.regression.basis import Basis
from causalfair.mechanisms.regression.likelihood import least_squares
from causalfair.mitigation.base import Correction
from causalfair.mitigation.causal.factor import Evidence, fit_factor, trait_means
from causalfair.mitigation.causal.families import choose_family

_MAX_FACTOR_ROWS = 20_000


class CausalFeatures(TransformerMixin, Correction):  # type: ignore[misc]
    """Replaces a table by features that do not depend on the sensitive column.

    Every level keeps the graph's non-descendants of the sensitive column as they are. The
    sensitive column, the outcome and columns outside the graph are never returned.

    Parameters
    ----------
    graph : CausalGraph
    level : {1, 2, 3}
        1 adds nothing. 2 adds ``latent``: the posterior mean of one normal trait behind the
        descendants, learnt with the outcome if `fit` gets one, and inferred without it.
        3 adds each descendant's residual from additive least squares on its parents.
    families : dict, optional
        For level 2, ``"normal"`` or ``"poisson"`` by column. By default small counts are
        Poisson, other numbers are normal, and categories follow a logit.
    """

    def __init__(
        self,
        graph: CausalGraph,
        *,
        level: int = 3,
        families: Mapping[Hashable, str] | None = None,
    ) -> None:
        self.graph = graph
        self.level = level
        self.families = families

    def fit(self, X: pd.DataFrame, y: Any = None) -> Self:
        """Learn from a table that holds the graph's nodes; only level 2 uses `y`."""
        self._check_settings()
        X, graph = check_frame(X, "X"), self.graph
        inputs = self._inputs()
        require_columns(X, inputs, "The graph's node")
        data = X[inputs]
        if self.level == 2 and y is not None and graph.outcome is not None:
            data = data.copy()
            data[graph.outcome] = only_column(align({"X": X, "y": y})["y"], "y")
        self._check_gaps(data)
        tie_break = row_signature(data[inputs])
        self._schema = Schema(
            describe_column(name, values, tie_break, sensitive=name in graph.grouped)
            for name, values in data.items()
        )
        rows = sort_rows(self._schema.encode(data, self._schema.names))
        explained = [*self._mediators(), *self._schema.names[len(inputs) :]]
        self._bases = {
            name: Basis(
                filled_columns(self._schema.select(graph.parents(name))), self._parents(name, rows)
            )
            for name in (explained if self.level > 1 else [])
        }
        with one_thread():
            if self.level == 2:
                self._fit_trait(rows[spread_sample(len(rows), _MAX_FACTOR_ROWS)])
            elif self.level == 3:
                self._fit_lines(rows)
        self.feature_names_in_ = X.columns.to_numpy(dtype=object, copy=True)
        self.n_features_in_ = X.shape[1]
        return self

    def transform(self, X: pd.DataFrame) -> pd.DataFrame:
        """The fair features, on the index of `X`."""
        check_is_fitted(self)
        X = check_frame(X, "X")
        if self.level == 1:
            require_columns(X, self._kept(), "The graph's node")
            return X[self._kept()].copy()
        rows = self._schema.encode(X, self._inputs())
        if self.level == 2:
            evidence = [self._evidence(name, rows) for name in self._mediators()]
            added = {"latent": trait_means(evidence, self._parameters[: len(evidence)])}
        else:
            added = {
                label: values - self._lines[label](self._parents(name, rows)).ravel()
                for name in self._mediators()
                for label, values in self._targets(name, rows).items()
            }
        return X[self._kept()].assign(**added)

    def get_feature_names_out(self, input_features: Any = None) -> Any:
        """The columns that `transform` returns."""
        check_is_fitted(self)
        added = [] if self.level == 1 else ["latent"] if self.level == 2 else list(self._lines)
        return np.array([*self._kept(), *added], dtype=object)

    def _reads_sensitive(self) -> bool:
        return self.level > 1

    def _check_settings(self) -> None:
        graph = self.graph
        if not isinstance(graph, CausalGraph):
            raise InputTypeError(f"`graph` must be a CausalGraph, not {type(graph).__name__}.")
        check_count("level", self.level, 1, 3)
        if self.level == 1 and not self._kept():
            raise InputError(
                "Level 1 keeps only columns that do not descend from the sensitive one, and the "
                "graph has none. Use `level=2` or `level=3`."
            )
        if self.level > 1 and not self._mediators():
            raise InputError("No feature descends from the sensitive column. Use `level=1`.")
        if self.level > 1 and graph.outcome is not None and graph.children(graph.outcome):
            raise InputError(
                f"{listing(graph.children(graph.outcome))} depends on the outcome, which is "
                "unknown at prediction. Leave it out of the graph."
            )
        if unknown := set(self.families or {}) - {*self._mediators(), graph.outcome}:
            raise InputError(
                f"`families` names {listing(unknown)}, but the columns with an equation are "
                f"{listing(self._mediators())} and the outcome."
            )

    def _check_gaps(self, data: pd.DataFrame) -> None:
        if gaps := [name for name in self._mediators() if name in data and data[name].isna().any()]:
            raise InputError(
                f"{listing(gaps)} has missing values and descends from the sensitive column. Who "
                "has a gap may depend on the group too, and no residual takes that out. Use "
                "`CounterfactuallyFair` or `CounterfactualAdapter`, which move the gaps."
            )
        check_finite(data.items())
        check_complete((name, data[name]) for name in self.graph.sensitive if name in data)

    def _inputs(self) -> list[Hashable]:
        if self.level == 1:
            return self._kept()
        return [node for node in self.graph.nodes if node != self.graph.outcome]

    def _mediators(self) -> list[Hashable]:
        graph = self.graph
        descendants = graph.descendants(*graph.sensitive)
        return [node for node in descendants if node not in (*graph.sensitive, graph.outcome)]

    def _kept(self) -> list[Hashable]:
        graph = self.graph
        others = {*graph.sensitive, *self._mediators(), graph.outcome}
        return [node for node in graph.nodes if node not in others]

    def _parents(self, name: Hashable, rows: Floats) -> Floats:
        parents = self.graph.parents(name)
        return filled(self._schema.select(parents), rows[:, self._schema.positions(parents)])

    def _own(self, name: Hashable, rows: Floats) -> tuple[Column, Floats]:
        return self._schema[name], rows[:, self._schema.names.index(name)]

    def _targets(self, name: Hashable, rows: Floats) -> dict[str, Floats]:
        """A number as it is; a category as an indicator for each level but the commonest."""
        column, values = self._own(name, rows)
        if column.kind not in (Kind.BINARY, Kind.UNORDERED):
            return {f"{name}_residual": values}
        others = list(enumerate(column.levels))[1:]
        return {f"{name}={level}_residual": (values == code) * 1.0 for code, level in others}

    def _fit_lines(self, rows: Floats) -> None:
        self._lines = {
            label: least_squares(basis, self._parents(name, rows), values)
            for name, basis in self._bases.items()
            for label, values in self._targets(name, rows).items()
        }

    def _evidence(self, name: Hashable, rows: Floats) -> Evidence:
        (column, values), basis = self._own(name, rows), self._bases[name]
        design = basis.design(((), *basis.main_terms()), self._parents(name, rows))
        return Evidence(choose_family(column, (self.families or {}).get(name)), values, design)

    def _fit_trait(self, rows: Floats) -> None:
        self._parameters = fit_factor([self._evidence(name, rows) for name in self._bases])
