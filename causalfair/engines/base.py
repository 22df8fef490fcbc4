"""The interface that every counterfactual engine shares."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import asdict, replace
from functools import cache, partial
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import stats
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from causalfair._utils.arrays import (
    Bools,
    Floats,
    Ints,
    distinct_rows,
    spread_sample,
    subsample,
)
from causalfair._utils.pickling import Cache
from causalfair._utils.progress import progress
from causalfair._utils.weights import some, value_order
from causalfair.engines.diagnostics import Diagnosis, diagnose, outside_support
from causalfair.engines.intervention import (
    Intervention,
    Resolving,
    check_set_columns,
    names_a_group,
    read_target,
    read_values,
    with_whole_sets,
)
from causalfair.engines.simulation import MAX_DRAWS, Simulation, out_of_range, warn_of_setting
from causalfair.engines.steps import NotIdentifiedError, Step
from causalfair.engines.structure import Structure
from causalfair.graph import CausalGraph
from causalfair.graph.dag import require_directed
from causalfair.inputs.clusters import Clusters, read_clusters
from causalfair.inputs.columns import Column, Schema, decode
from causalfair.inputs.errors import (
    ConvergenceError,
    InputError,
    InputTypeError,
    collected_warnings,
    listing,
    nearest,
    warn,
)
from causalfair.inputs.groups import check_intersections, check_known
from causalfair.inputs.kinds import describe_column, describe_quantity, row_signature
from causalfair.inputs.notes import Note, of_kind
from causalfair.inputs.partitions import map_rows, sample_by_group
from causalfair.inputs.settings import check_count, read_seed
from causalfair.inputs.tables import (
    check_complete,
    check_finite,
    check_frame,
    is_partitioned,
    require_columns,
)
from causalfair.inputs.weights import check_groups_weigh, weight_column, weights_of
from causalfair.mechanisms.base import Description
from causalfair.mechanisms.cases import Sample
from causalfair.storage.formats import Stored

_MAX_SAMPLE_CELLS = 500_000_000
_STAND_INS = 1000
N_REFITS = 10

_BITS = 32  # of a weight's own size, so that a change of units cannot tip a choice


class CounterfactualEngine(Stored, BaseEstimator, ABC):  # type: ignore[misc]
    """Answers one question: what would this row have been in another group?

    The base class checks and encodes tables and draws the noise. An engine supplies `learn`,
    `steps` and `assumptions`; see `causalfair.extend`.

    A fitted engine holds its training rows, for the graph's columns, in encoded form.
    """

    graph: CausalGraph
    random_state: int | None
    seed_: int
    schema_: Schema
    _training: Floats
    _replicates: Cache
    _structure = Structure()
    weights_: Floats | None = None  # of the training rows; above zero, and free of units
    _clusters: Ints | None = None  # of the training rows, where some belong together
    _assumed: tuple[Note, ...] = ()  # what an audit assumed, if it made the graph
    _own_noise = True  # False in engines stored by 0.1, which keep their draws
    takes_weights = False
    sampled_from_: int | None = None  # the size of the table, where training is a sample of it

    def __init__(self, graph: CausalGraph | None = None, *, random_state: int | None = 0) -> None:
        if graph is not None:  # a subclass may pass nothing, and set its own
            self.graph = graph
            self.random_state = random_state

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if {"learn", "fit_mechanism"} & vars(cls).keys():  # a fit of its own must say so itself
            cls.takes_weights = vars(cls).get("takes_weights", False)

    def fit(self, data: pd.DataFrame, sample_weight: Any = None, *, cluster: Any = None) -> Self:
        """Learn from a table that holds every node of the graph; the outcome may be absent.

        Of a Dask frame with over 200,000 rows, it takes a sample by group; `sampled_from_` then
        holds the frame's size.

        Parameters
        ----------
        data : DataFrame
        sample_weight : array or column name, optional
            Survey weights or exposures, in any unit. For a Dask frame, a column's name.
        cluster : column name, array or False, optional
            Which rows belong together; see `audit`. By default that is detected.

        Returns
        -------
        The engine itself.
        """
        if not isinstance(self.graph, CausalGraph):
            raise InputTypeError(
                f"`graph` must be a CausalGraph, not {type(self.graph).__name__}. "
                "Write `CausalGraph(edges, sensitive=...)`."
            )
        require_directed(self.graph, "An engine")
        self._check_settings()
        if sample_weight is not None and not self.takes_weights:
            raise InputError(
                f"{type(self).__name__} cannot use `sample_weight`. If it reads `weights_` or its "
                "samples' `weights`, set `takes_weights = True` on the class."
            )
        if is_partitioned(data):
            weighted = () if (name := weight_column(data, sample_weight)) is None else (name,)
            sample = sample_by_group(data, self.graph.grouped, self.graph.nodes)
            self.fit(sample.rows, *weighted, cluster=cluster).sampled_from_ = sample.drawn_from
            return self
        data = check_frame(data)
        fitted = copy(self)  # a fit that fails must not leave a half-fitted engine
        graph = fitted.graph = self._full_graph(data)
        nodes = [node for node in graph.nodes if not fitted._may_lack(node, data)]
        require_columns(data, nodes, "The graph's node")
        check_known(data, graph.sensitive)
        check_finite((node, data[node]) for node in nodes)
        fitted.sampled_from_, fitted._own_noise = None, True
        fitted.seed_ = read_seed(self.random_state)
        fitted.schema_ = fitted._described(data, nodes)
        check_intersections(data[list(graph.grouped)])
        weights = fit_weights(data, graph.grouped, sample_weight)
        rows = fitted.schema_.encode(data, nodes)
        if weights is not None:
            fitted.schema_, rows = reweighted(fitted.schema_, rows, weights)
        rows = fitted._refine(data, rows)
        if not isinstance(cluster, Clusters):
            used = [*nodes, weight_column(data, sample_weight)]
            cluster = read_clusters(
                data, cluster, sensitive=graph.sensitive, used=used, continuous=graph.continuous
            )
        order = value_order(rows, weights)
        order = order if weights is None else order[weights[order] > 0]
        rows, fitted.weights_ = rows.take(order, axis=0), some(weights, order)
        fitted._clusters = None if cluster is None else pd.factorize(cluster.codes[order])[0]
        fitted._relearned(rows)
        self.__dict__.update(fitted.__dict__)
        return self

    def counterfactual(
        self, data: pd.DataFrame, to: Any, *, resolving: Iterable[Any] = ()
    ) -> pd.DataFrame:
        """Give each row its typical counterfactual in another group.

        Where a column's counterfactual is a distribution, this takes its median, or its
        likeliest category. Shares and means are therefore right in `sample`, not here.

        Parameters
        ----------
        data : DataFrame
        to : group label, or ``{column: label}`` with several sensitive columns
            For a continuous attribute: a number, or a function such as ``lambda age: age - 20``.
        resolving : list of columns or of ``(cause, effect)`` edges
            Those that pass on their factual values.

        Returns
        -------
        DataFrame with the index, columns and dtypes of `data`; a lazy one for a Dask frame.
        """
        if is_partitioned(data):
            check_is_fitted(self)
            examples = self._stand_ins(data)
            self._nodes_in(data._meta, needed=None)
            # Copies, so that refitting the engine changes no table that is not yet computed.
            resolving = resolving if isinstance(resolving, str) else list(resolving)
            move = partial(copy(self).counterfactual, to=to, resolving=resolving)
            return lazy_counterfactual(move, data, examples, self.schema_)
        data = check_frame(data)
        simulation = self._simulation_to_group(data, to, resolving)
        return simulation.frame(np.arange(len(data)), simulation.typical(), data.columns)

    def intervene(
        self, data: pd.DataFrame, values: Mapping[Hashable, Any], *, resolving: Iterable[Any] = ()
    ) -> pd.DataFrame:
        """Give each row its typical counterfactual, had any nodes been set to other values.

        A column that is set no longer follows its causes. Its value is never rounded or clipped;
        outside the training range, it warns. `sample` takes the same dict, and gives the draws.

        Parameters
        ----------
        data : DataFrame
        values : dict
            By column: a constant, one value for each row, or a function from `data` to either.
        resolving
            As in `counterfactual`.

        Returns
        -------
        DataFrame with the index, columns and dtypes of `data`. A column of whole numbers that is
        set to fractions becomes float.
        """
        data = check_frame(data)
        simulation = self._simulation_to_values(data, values, resolving)
        return simulation.frame(np.arange(len(data)), simulation.typical(), data.columns)

    def sample(
        self, data: pd.DataFrame, to: Any, *, n_draws: int = 64, resolving: Iterable[Any] = ()
    ) -> pd.DataFrame:
        """Draw from each row's counterfactual distribution.

        Parameters
        ----------
        data, to, resolving
            As in `counterfactual`. `to` may also be any dict that `intervene` takes.
        n_draws : int
            Powers of two are spread most evenly.

        Returns
        -------
        DataFrame indexed by (``draw``, row label).
        """
        check_count("n_draws", n_draws, 1, MAX_DRAWS)
        data = check_frame(data)
        read = (
            self._simulation_to_group
            if names_a_group(to, self.graph, data)
            else self._simulation_to_values
        )
        simulation = read(data, to, resolving)
        if data.size * n_draws > _MAX_SAMPLE_CELLS:
            raise InputError(
                f"{n_draws:,} draws of this table make {data.size * n_draws:,} cells; the limit "
                f"is {_MAX_SAMPLE_CELLS:,}. Pass fewer rows at a time: each gets the same draws."
            )
        values = simulation.by_ancestors().draws(int(n_draws))
        rows = np.tile(np.arange(len(data)), n_draws)
        draws = simulation.frame(rows, values.reshape(len(rows), -1), data.columns)
        labels = [draws.index.get_level_values(i) for i in range(data.index.nlevels)]
        index = [np.arange(n_draws).repeat(len(data)), *labels]
        return draws.set_axis(pd.MultiIndex.from_arrays(index, names=["draw", *data.index.names]))

    def diagnose(self, data: pd.DataFrame, to: Any) -> Diagnosis:
        """Check whether the moved rows look like the real target group.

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
        self._refuse_weights("`diagnose`")
        simulation = self._simulation_to_group(data, to, ())
        if quantities := [name for name in simulation.target if name in self.graph.continuous]:
            raise InputError(
                f"{listing(quantities)} is continuous, so there is no target group to compare "
                "with. `summary` and `plot` show how well each equation fits."
            )
        return diagnose(simulation, self._training)

    def summary(self, *, outcome: bool = True) -> pd.DataFrame:
        """Describe each node's kind, family, equation, fit and any misfit, as a frame.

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
                    description = self.describe(node)
                except NotIdentifiedError:
                    description = Description("not identified", "")
            elif node in self.graph.sensitive:
                description = Description("set by the intervention", "")
            else:
                description = Description("held fixed" if known else "not in the data", "")
            kind = self.schema_[node].kind.value if known else ""
            rows[node] = {"kind": kind, **asdict(description)}
        return pd.DataFrame.from_dict(rows, orient="index").drop(columns="aic").rename_axis("node")

    @abstractmethod
    def learn(self) -> None:
        """For engine authors: fit to `training_sample`s, replacing all earlier state."""

    @abstractmethod
    def steps(self, change: Intervention, nodes: list[Hashable]) -> list[Step]:
        """For engine authors: list the steps, in order, that move the affected `nodes`."""

    @abstractmethod
    def assumptions(self) -> list[str]:
        """Say what the engine's counterfactuals rest on, in plain sentences."""

    def describe(self, node: Hashable) -> Description:
        """For engine authors: give a moving node's row in `summary`."""
        return Description(type(self).__name__, self.training_sample(node).formula())

    def _chosen_mechanism(self, node: Hashable) -> object:
        """Give the mechanism that the user chose for a node, or None."""
        return None

    @property
    def n_training_rows(self) -> int:
        """How many rows the engine was fitted on."""
        return len(self._training)

    @property
    def _n_distinct_rows(self) -> int:
        """How many of the training rows differ."""
        if "distinct" not in self._replicates:
            self._replicates["distinct"] = len(distinct_rows(self._training)[0])
        return int(self._replicates["distinct"])

    def training_rows(self, names: Iterable[Hashable] | None = None) -> Floats:
        """For engine authors: give encoded columns, by default all, sorted by their values."""
        return self._training if names is None else self._training[:, self.schema_.positions(names)]

    def _training_table(self, names: Sequence[Hashable]) -> pd.DataFrame:
        """Decode columns of the training rows into a table."""
        return decode(self.schema_.select(names), self.training_rows(names))

    def training_sample(self, node: Hashable, parents: Iterable[Hashable] | None = None) -> Sample:
        """For engine authors: give a node's training rows, with its parents or other columns."""
        parents = tuple(self.graph.parents(node) if parents is None else parents)
        return self._sample(self.schema_[node], self.training_rows([node])[:, 0], parents)

    def _refitted(self, rows: Ints) -> Self:
        """Fit a copy on some of the training rows, with the same column kinds."""
        other = self._on_rows(np.sort(rows))
        return other._relearned(other._training)

    def _half_refit(self, index: int) -> Self:
        """Fit a copy on a random half of each group.

        It strays from the full fit as far as that strays from the truth. Unlike a resample, a half
        repeats no row: repeats pass for structure where terms are chosen by BIC or out of bag.
        """
        return self._refitted(self._half(index))

    def _fit_variants(
        self, nodes: Iterable[Hashable], count: int, refits: int = N_REFITS
    ) -> list[Self]:
        """Make copies whose steps for `nodes` differ from this fit's by fitting error.

        There are `count`, or `refits` where each needs a refit.
        """
        if (key := (tuple(nodes), count, refits)) not in self._replicates:
            with collected_warnings():  # the fit itself has issued them
                self._replicates[key] = self._replicated(*key)
        found: list[Self] = self._replicates[key]
        return found

    def _refitted_with(self, **settings: Any) -> Self:
        """Fit a copy with other settings, such as another graph on the same columns."""
        other: Self = copy(self).set_params(**settings)
        table = self._training_table(self.schema_.names)
        other.graph = other._full_graph(table)
        names = [name for name in other.graph.nodes if name in self.schema_.names]
        other.schema_ = Schema(self.schema_.select(names))
        rows = other._refine(table, self.training_rows(names))
        order = value_order(rows, self.weights_)
        return other._on_rows(order)._relearned(rows[order])

    def _simulation(
        self,
        data: pd.DataFrame,
        target: dict[Hashable, Hashable],
        resolving: Resolving,
        *,
        needed: Iterable[Hashable] | None = None,
        recorded: Hashable | None = None,
        replaced: Mapping[Hashable, Step] | None = None,
    ) -> Simulation:
        """Prepare to send rows to a target that is already read.

        The `replaced` steps, by their first column, stand in for the engine's own.
        """
        nodes = self._nodes_in(data, needed)

        def steps(change: Intervention) -> list[Step]:
            return [(replaced or {}).get(s.columns[0], s) for s in self.steps(change, nodes)]

        return Simulation(
            steps,
            data,
            target,
            self._structure.whole_sets(resolving),
            graph=self.graph,
            schema=self.schema_,
            nodes=nodes,
            seed=self.seed_,
            concurrent=self._concurrent,
            recorded=recorded,
            own_noise=self._own_noise,
        )

    def _simulation_to_values(
        self, data: pd.DataFrame, values: Mapping[Hashable, Any], resolving: Iterable[Any] = ()
    ) -> Simulation:
        """Check the values that `intervene` takes, and prepare to send rows to them."""
        check_is_fitted(self)
        check_set_columns(values, self.graph)
        require_columns(data, values, "The graph's node")
        factual = self.schema_.encode(data, self._nodes_in(data, needed=None))
        goals = read_values(values, data, self.schema_)
        free = [
            n for n in self.schema_.names if n not in {*self.graph.sensitive, self.graph.outcome}
        ]
        goals = with_whole_sets(goals, self.schema_, free, self._training, factual)
        engine = self._changing(tuple(goals))
        simulation = engine._simulation(data, {}, Resolving.read(resolving, engine.graph)).setting(
            goals
        )
        warn_of_setting(simulation)
        for note in of_kind(engine._structure.notes(self.schema_), "broken_relation"):
            warn(note)
        return simulation

    def _refuse_weights(self, what: str) -> None:
        """Raise if the fit is weighted, for an analysis that would take each row once."""
        if self.weights_ is not None:
            raise InputError(
                f"{what} cannot use the `sample_weight` with which this engine was fitted. Fit "
                "one without it, on rows drawn in proportion to their weights if they matter."
            )

    def _fit_notes(self, read: Iterable[Hashable]) -> list[Note]:
        """List what to know of the fit, for a model that reads these columns."""
        return self._structure.notes(self.schema_)

    def _outside_support(self, simulation: Simulation) -> Bools:
        """Mark the rows whose counterfactual is unlike any training row of the target group."""
        return outside_support(simulation, self._training)

    def _stand_ins(self, table: Any) -> pd.DataFrame:
        """Give training rows of every group, typed like a Dask table, without reading it."""
        require_columns(table._meta, self._nodes_in(table._meta, needed=()), "The graph's node")
        groups = distinct_rows(self.training_rows(self.graph.grouped))[0]
        rows = np.union1d(groups, spread_sample(self.n_training_rows, _STAND_INS))
        return typed_like(table, self.schema_, self._training[rows])

    def _nodes_in(self, data: pd.DataFrame, needed: Iterable[Hashable] | None) -> list[Hashable]:
        """List the nodes to read from `data`: the outcome only if it is there and `needed`."""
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

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "schema_")

    @property
    def _concurrent(self) -> bool:
        """Whether its steps may be fitted and run in several threads at once."""
        return False

    def _changing(self, names: tuple[Hashable, ...]) -> Self:
        """Give an engine whose steps follow a change in `names`, or refuse."""
        if others := [name for name in names if name not in self.graph.sensitive]:
            raise InputError(
                f"{type(self).__name__} can only change the group, so it cannot set "
                f"{listing(others)}. `StructuralModel` and `SequentialTransport` can set any node."
            )
        return self

    def _sample(self, column: Column, y: Floats, parents: tuple[Hashable, ...]) -> Sample:
        """Pair a column's training values with those of its parents, weights and clusters."""
        x = self.training_rows(parents)
        sample = Sample.sorted(column, self.schema_.select(parents), y, x, self.weights_)
        if self._clusters is None:
            return sample
        groups = self.training_rows(self.graph.sensitive)
        return replace(sample, design_effect=design_effect(y, groups, self._clusters))

    def _on_rows(self, rows: Ints) -> Self:
        """Copy the engine with only some training rows. It has not yet learned from them."""
        other = copy(self)
        other._training, other.weights_ = self._training[rows], some(self.weights_, rows)
        other._clusters = None if self._clusters is None else self._clusters[rows]
        return other

    def _half(self, index: int) -> Ints:
        """Draw a random half of each group, in whole clusters."""
        # In a copy from `_changing`, the graph's sensitive columns are no groups.
        grouped = [name for name in self.graph.grouped if self.schema_[name].sensitive]
        strata = distinct_rows(self.training_rows(grouped))[1]
        rng = np.random.default_rng([self.seed_, index])
        if self._clusters is None:
            return np.flatnonzero(subsample(strata, 0.5, rng))
        _, first, cluster = np.unique(self._clusters, return_index=True, return_inverse=True)
        return np.flatnonzero(subsample(strata[first], 0.5, rng)[cluster])

    def _replicated(self, nodes: tuple[Hashable, ...], count: int, refits: int) -> list[Self]:
        """Make the variants for `_fit_variants`, by refitting on halves."""
        found = []
        with progress(refits, "Refitting", "refit") as bar:
            for index in range(refits):
                with suppress(ConvergenceError):
                    found.append(self._half_refit(index))
                bar.update()
        return found

    def _relearned(self, training: Floats) -> Self:
        """Learn from these encoded rows, dropping what was cached of the earlier fit."""
        self._training, self._replicates = training, Cache()
        self.learn()
        return self

    def _check_settings(self) -> None:
        """Refuse bad constructor arguments."""

    def _full_graph(self, data: pd.DataFrame) -> CausalGraph:
        """Give the graph that a fit starts from."""
        return self.graph.declared

    def _refine(self, data: pd.DataFrame, rows: Floats) -> Floats:
        """Adapt the graph and the schema to what the table shows, and return `rows` to match."""
        return rows

    def _described(self, data: pd.DataFrame, nodes: list[Hashable]) -> Schema:
        """Describe each column. Labels that are equally common are ordered by their rows."""
        features = [node for node in nodes if node != self.graph.outcome]
        signature, columns = cache(lambda: row_signature(data[features])), []
        for node in nodes:
            if node in self.graph.continuous:
                column = describe_quantity(node, data[node])
            else:
                column = self._column(node, data[node], np.zeros(len(data)))
            if column.levels and len(set(column.counts)) < len(column.counts):
                column = self._column(node, data[node], signature())
            columns.append(column)
        return Schema(columns)

    def _column(self, node: Hashable, values: pd.Series, tie_break: Floats) -> Column:
        """Describe a column. Gaps are refused, as a user's steps would take them for numbers."""
        check_complete([(node, values)])
        return describe_column(node, values, tie_break, sensitive=node in self.graph.sensitive)

    def _moving(self) -> list[Hashable]:
        """List the fitted columns that a sensitive column affects."""
        descendants = self.graph.descendants(*self.graph.sensitive)
        return [node for node in descendants if node in self.schema_.names]

    def _may_lack(self, node: Hashable, data: pd.DataFrame) -> bool:
        """Whether the table may lack a node: only the outcome, unless it seems misspelled."""
        if node != self.graph.outcome or node in data.columns or self.graph.children(node):
            return False
        spare = [name for name in data.columns if name not in self.graph.nodes]
        return nearest(node, spare, cutoff=0.8) is None

    def _simulation_to_group(
        self, data: pd.DataFrame, to: Any, resolving: Iterable[Any]
    ) -> Simulation:
        """Check a user's `to` and `resolving`, and prepare to send rows to that group."""
        check_is_fitted(self)
        target = read_target(to, self.graph, self.schema_)
        simulation = self._simulation(
            check_frame(data), target, Resolving.read(resolving, self.graph)
        )
        for text in out_of_range(simulation):
            warn(text)
        return simulation


def fit_weights(data: pd.DataFrame, sensitive: Sequence[Hashable], given: Any) -> Floats | None:
    """Read the weights, scaled to a mean of 1. Give None where they are all the same."""
    if (weights := weights_of(data, given)) is None:
        return None
    check_groups_weigh(data, sensitive, weights)
    if np.ptp(weights) == 0:
        return None
    fractions, powers = np.frexp(weights / weights.max())
    weights = np.ldexp(np.round(fractions * 2**_BITS), powers)
    return np.asarray(weights / weights.mean())


def reweighted(schema: Schema, rows: Floats, weights: Floats) -> tuple[Schema, Floats]:
    """Count each column's values by weight, and return the new schema with `rows` to match.

    The counts set a column's scale, and the scale sets the numbers that encode its gaps.
    """
    columns, rows = [], rows.copy()
    for column, values in zip(schema.columns, rows.T, strict=True):
        state = column.gap_state(values) if column.gaps else np.zeros(len(values), dtype=np.intp)
        there = state == 0
        counts = np.bincount(
            column.nearest_position(values[there]), weights[there], len(column.values)
        )
        gaps = tuple(np.bincount(state, weights)[1:].tolist())
        columns.append(
            replace(column, counts=counts * 1.0, gap_counts=gaps) if counts.any() else column
        )
        values[~there] = columns[-1].gap_values[state[~there] - 1]
    return Schema(columns), rows


def design_effect(values: Floats, groups: Floats, clusters: Ints) -> float:
    """Estimate how much clusters raise the variance of the groups' effect on a column.

    This is Moulton's factor. It is the cluster size for copies, and 1 if either the column or the
    groups, of which `groups` has a column for each attribute, vary freely within clusters.
    """
    sizes = np.bincount(clusters)
    pairs = float(sizes @ (sizes - 1))

    def likeness(column: Floats) -> float:
        centred = stats.rankdata(column) - (len(column) + 1) / 2
        products = (np.bincount(clusters, centred) ** 2).sum() - centred @ centred
        return float(np.clip(products / max(pairs * centred.var(), 1e-300), 0, 1))

    return 1 + pairs / len(clusters) * likeness(values) * max(map(likeness, groups.T))


def typed_like(table: Any, schema: Schema, rows: Floats) -> pd.DataFrame:
    """Decode rows with the dtypes of a Dask table, without reading any partition."""
    empty = table._meta
    columns = {}
    for name in (name for name in empty.columns if name in schema.names):
        values, dtype = schema[name].decode(rows[:, schema.names.index(name)]), empty[name].dtype
        if isinstance(dtype, pd.CategoricalDtype):
            listed = table[name].cat.known and values.dropna().isin(dtype.categories).all()
            columns[name] = values.astype(dtype if listed else "category")
        elif (dtype.kind in "iufb") == (values.dtype.kind in "iufb"):
            whole = values.round() if dtype.kind in "iu" else values
            columns[name] = (
                whole if values.hasnans and isinstance(dtype, np.dtype) else whole.astype(dtype)
            )
        else:  # the partitions will say what is wrong with it
            columns[name] = values
    return pd.DataFrame(columns)


def lazy_counterfactual(
    move: Callable[[pd.DataFrame], pd.DataFrame], table: Any, examples: pd.DataFrame, schema: Schema
) -> Any:
    """Apply `move` lazily to a Dask table, with the dtypes that it gives `examples`."""
    from dask.dataframe.utils import clear_known_categories

    # This checks the arguments now, and fits whatever the engine had left until it was needed.
    empty, moved = table._meta, move(examples)
    labelled = [name for name in moved if isinstance(empty[name].dtype, pd.CategoricalDtype)]
    widened = {
        name: dtype
        for name, dtype in moved.dtypes.items()
        if dtype != examples[name].dtype and name not in labelled
    }
    growing = [
        name
        for name in labelled
        if not set(schema[name].levels or [None]) <= set(empty[name].cat.categories)
    ]
    meta = clear_known_categories(empty.astype(widened), growing, index=False)
    return map_rows(_moved, (move, widened), table, meta)


def _moved(shared: tuple[Any, ...], rows: pd.DataFrame) -> pd.DataFrame:
    """Move one partition. A stored Dask frame names this function."""
    move, dtypes = shared
    return move(rows).astype(dtypes)
