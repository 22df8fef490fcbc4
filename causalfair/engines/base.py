"""The interface that every counterfactual engine shares."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable
from copy import copy
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from causalfair._utils.arrays import Floats, Ints, sort_rows
from causalfair.engines.dask_run import lazy_counterfactual
from causalfair.engines.diagnostics.diagnosis import Diagnosis, diagnose
from causalfair.engines.simulation.intervention import Change, Resolving, read_target
from causalfair.engines.simulation.latent_confounders import NotIdentifiedError
from causalfair.engines.simulation.run import MAX_DRAWS, Simulation
from causalfair.engines.simulation.steps import Step
from causalfair.graph import CausalGraph
from causalfair.inputs.dask.sampling import sample_by_group
from causalfair.inputs.encoding.columns import Column
from causalfair.inputs.encoding.infer_kinds import describe_column, row_signature
from causalfair.inputs.encoding.schema import Schema
from causalfair.inputs.errors import InputError, InputTypeError, nearest
from causalfair.inputs.settings import check_count
from causalfair.inputs.settings import read_seed as read_seed
from causalfair.inputs.tables import check_complete, check_frame, is_partitioned, require_columns
from causalfair.mechanisms.core.base import Description
from causalfair.mechanisms.core.cases import Sample

_MAX_SAMPLE_CELLS = 500_000_000


class CounterfactualEngine(BaseEstimator, ABC):  # type: ignore[misc]
    """Answers one question: what would this row have been in another group?

    The base class checks and encodes tables, draws the noise and keeps values valid. An
    engine supplies `_fit`, `steps` and its own description.

    A fitted engine holds its training rows, for the graph's columns, in encoded form.
    """

    graph: CausalGraph
    random_state: int | None
    seed_: int
    schema_: Schema
    training_: Floats
    sampled_from_: int | None = None  # the size of the table, where training is a sample of it

    def fit(self, data: pd.DataFrame) -> Self:
        """Learn from a table that holds every node of the graph; the outcome may be absent.

        Of a Dask frame with over 200,000 rows, it takes a sample by group; `sampled_from_` then
        holds the frame's size.

        Returns
        -------
        The engine itself.
        """
        if not isinstance(self.graph, CausalGraph):
            raise InputTypeError(
                f"`graph` must be a CausalGraph, not {type(self.graph).__name__}. "
                "Write `CausalGraph(edges, sensitive=...)`."
            )
        self._check_settings()
        if is_partitioned(data):
            sample = sample_by_group(data, self.graph.sensitive, self.graph.nodes)
            self.fit(sample.rows).sampled_from_ = sample.drawn_from
            return self
        data = check_frame(data)
        nodes = [node for node in self.graph.nodes if not self._may_lack(node, data)]
        require_columns(data, nodes, "The graph's node")
        check_complete((node, data[node]) for node in nodes)
        tie_break = row_signature(data[[node for node in nodes if node != self.graph.outcome]])
        fitted = copy(self)  # a fit that fails must not leave a half-fitted engine
        fitted.sampled_from_ = None
        fitted.seed_ = read_seed(self.random_state)
        fitted.schema_ = Schema(self._describe(node, data[node], tie_break) for node in nodes)
        fitted.training_ = sort_rows(fitted.schema_.encode(data, nodes))
        fitted._fit()
        self.__dict__.update(fitted.__dict__)
        return self

    def counterfactual(
        self, data: pd.DataFrame, to: Any, *, resolving: Iterable[Any] = ()
    ) -> pd.DataFrame:
        """One typical counterfactual for each row.

        Where a column's counterfactual is a distribution, this takes its median, or its
        likeliest category. Shares and means are therefore right in `sample`, not here.

        Parameters
        ----------
        data : DataFrame
        to : group label, or ``{column: label}`` with several sensitive columns
        resolving : list of columns or of ``(cause, effect)`` edges
            Those that pass on their factual values.

        Returns
        -------
        DataFrame with the index, columns and dtypes of `data`; a lazy one for a Dask frame.
        """
        if is_partitioned(data):
            check_is_fitted(self)
            return lazy_counterfactual(self, data, to, resolving)
        data = check_frame(data)
        simulation = self._simulation(data, to, resolving)
        return simulation.frame(np.arange(len(data)), simulation.typical(), data.columns)

    def sample(
        self, data: pd.DataFrame, to: Any, *, n_draws: int = 64, resolving: Iterable[Any] = ()
    ) -> pd.DataFrame:
        """Draws from each row's counterfactual distribution.

        Parameters
        ----------
        data, to, resolving
            As in `counterfactual`.
        n_draws : int
            Powers of two are spread most evenly.

        Returns
        -------
        DataFrame indexed by (``draw``, row label).
        """
        check_count("n_draws", n_draws, 1, MAX_DRAWS)
        data = check_frame(data)
        simulation = self._simulation(data, to, resolving)
        if data.size * n_draws > _MAX_SAMPLE_CELLS:
            raise InputError(
                f"{n_draws:,} draws of this table make {data.size * n_draws:,} cells; the limit "
                f"is {_MAX_SAMPLE_CELLS:,}. Pass fewer rows at a time: each gets the same draws."
            )
        values = simulation.draws(int(n_draws))
        rows = np.tile(np.arange(len(data)), n_draws)
        draws = simulation.frame(rows, values.reshape(len(rows), -1), data.columns)
        labels = [draws.index.get_level_values(i) for i in range(data.index.nlevels)]
        index = [np.arange(n_draws).repeat(len(data)), *labels]
        return draws.set_axis(pd.MultiIndex.from_arrays(index, names=["draw", *data.index.names]))

    def diagnose(self, data: pd.DataFrame, to: Any) -> Diagnosis:
        """Do the moved rows look like the real target group?

        The comparison is with the target group's training rows, weighted to resemble the
        moved rows in the columns that stay fixed.

        Parameters
        ----------
        data, to
            As in `counterfactual`. Rows that are already in the target group are left out.

        Returns
        -------
        Diagnosis
        """
        return diagnose(self._simulation(data, to, ()))

    def summary(self, *, outcome: bool = True) -> pd.DataFrame:
        """Each node's kind, family, equation and fit, as a frame.

        Parameters
        ----------
        outcome : bool
            Whether to include the outcome, whose mechanism is fitted when first needed.
        """
        check_is_fitted(self)
        rows = {}
        for node in (n for n in self.graph.nodes if outcome or n != self.graph.outcome):
            known = node in self.schema_.names
            if node in self._moving():
                try:
                    description = self._description(node)
                except NotIdentifiedError:
                    description = Description("not identified", "")
            elif node in self.graph.sensitive:
                description = Description("set by the intervention", "")
            else:
                description = Description("held fixed" if known else "not in the data", "")
            kind = self.schema_[node].kind.value if known else ""
            rows[node] = {"kind": kind, **vars(description)}
        return pd.DataFrame.from_dict(rows, orient="index").drop(columns="aic").rename_axis("node")

    @abstractmethod
    def steps(self, change: Change, nodes: list[Hashable]) -> list[Step]:
        """For engine authors: how those of `nodes` that the change reaches move, in order."""

    @abstractmethod
    def assumptions(self) -> list[str]:
        """What the engine's counterfactuals rest on, in plain sentences."""

    def nodes_in(self, data: pd.DataFrame, needed: Iterable[Hashable] | None) -> list[Hashable]:
        """For engine authors: the nodes to read. The outcome is one only if present and needed."""
        outcome = self.graph.outcome
        if outcome is None or self.graph.children(outcome):
            return list(self.schema_.names)
        wanted = outcome in data.columns and (needed is None or outcome in needed)
        if wanted and outcome not in self.schema_.names:
            raise InputError(
                f"The engine was fitted without the outcome {outcome!r}, so cannot move it. "
                "Drop that column, or fit on data that holds it."
            )
        return [node for node in self.schema_.names if wanted or node != outcome]

    def refitted(self, rows: Ints) -> Self:
        """For engine authors: a copy fitted on some training rows, with the same column kinds."""
        other = copy(self)
        other.training_ = self.training_[np.sort(rows)]
        other._fit()
        return other

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "schema_")

    @abstractmethod
    def _fit(self) -> None:
        """Learn from `training_`, replacing all earlier state."""

    @abstractmethod
    def _description(self, node: Hashable) -> Description: ...

    @property
    def _concurrent(self) -> bool:
        """Whether its steps may be fitted and run in several threads at once."""
        return False

    def _check_settings(self) -> None:
        """Refuse bad constructor arguments."""

    def _describe(self, node: Hashable, values: pd.Series, tie_break: Floats) -> Column:
        return describe_column(node, values, tie_break, sensitive=node in self.graph.sensitive)

    def _moving(self) -> list[Hashable]:
        descendants = self.graph.descendants(*self.graph.sensitive)
        return [node for node in descendants if node in self.schema_.names]

    def _sample(self, node: Hashable, parents: tuple[Hashable, ...]) -> Sample:
        rows = self.training_[:, self.schema_.positions([node, *parents])]
        return Sample.sorted(
            self.schema_[node], self.schema_.select(parents), rows[:, 0], rows[:, 1:]
        )

    def _may_lack(self, node: Hashable, data: pd.DataFrame) -> bool:
        """An outcome may be absent, but a column of nearly its name suggests a slip."""
        if node != self.graph.outcome or node in data.columns or self.graph.children(node):
            return False
        spare = [name for name in data.columns if name not in self.graph.nodes]
        return nearest(node, spare, cutoff=0.8) is None

    def _simulation(self, data: pd.DataFrame, to: Any, resolving: Iterable[Any]) -> Simulation:
        check_is_fitted(self)
        target = read_target(to, self.graph, self.schema_)
        return Simulation(self, check_frame(data), target, Resolving.read(resolving, self.graph))
