"""A model, a table and an engine, checked once and ready to be asked about."""

from collections.abc import Hashable, Iterable, Mapping
from copy import copy
from dataclasses import dataclass, field, replace
from typing import Any, TypedDict, Unpack

import numpy as np
import pandas as pd
from sklearn.base import clone

from causalfair._utils.arrays import Bools, Floats, Ints, spread_sample
from causalfair.analysis.core.banded_groups import read_groups, target_label
from causalfair.analysis.core.distinct_rows import DistinctRows
from causalfair.analysis.core.graph_coverage import check_coverage
from causalfair.analysis.core.groups import Groups
from causalfair.analysis.core.settings import Settings
from causalfair.analysis.core.weighting import weight_notes
from causalfair.engines.base import CounterfactualEngine
from causalfair.engines.simulation.intervention import Resolving, read_target
from causalfair.engines.simulation.run import MAX_DRAWS, Simulation
from causalfair.engines.simulation.set_values import out_of_range
from causalfair.engines.simulation.steps import Step
from causalfair.engines.structural import StructuralModel
from causalfair.graph import CausalGraph
from causalfair.inputs.bands import Cuts
from causalfair.inputs.errors import InputError, InputTypeError, listing
from causalfair.inputs.models import (
    Scorer,
    check_own_threshold,
    default_threshold,
    make_scorer,
    order_notes,
    with_model_categories,
)
from causalfair.inputs.notes import Note, warned
from causalfair.inputs.settings import (
    Favorable,
    check_count,
    check_favorable,
    check_number,
    check_switch,
)
from causalfair.inputs.tables import check_frame, check_unique_index
from causalfair.inputs.unknown_groups import check_known
from causalfair.inputs.weights import weight_column, weights_of
from causalfair.storage.formats import Stored

_PROBE_ROWS = 1000


class _Weighting(TypedDict, total=False):
    sample_weight: Any


@dataclass(frozen=True, eq=False)
class Question(Stored):
    data: pd.DataFrame
    engine: CounterfactualEngine
    scorer: Scorer
    scores: Floats
    settings: Settings
    resolving: Resolving
    groups: Groups
    distinct: DistinctRows
    notes: tuple[Note, ...]
    replaced: Mapping[Hashable, Step] = field(default_factory=dict)  # in place of the engine's own
    draws: Ints | None = None  # by row, once it is known who needs fewer than `n_draws`
    refits: tuple[CounterfactualEngine, ...] = ()  # for the intervals, where made in advance
    n_unknown: int = 0  # rows of no known group, which are not among `data`
    weights: Floats | None = None  # by row, in the units in which they were given
    weight_column: Hashable | None = None  # where other rows have theirs

    @property
    def inputs(self) -> tuple[Hashable, ...]:
        return self.scorer.inputs or ()

    @property
    def targets(self) -> Bools:
        return self.groups.targets(self.settings.to)

    @property
    def unit(self) -> Floats:
        """By row, what an effect of 1 adds to the score."""
        return self.settings.unit(self.scores)

    def on(self, data: pd.DataFrame) -> "Question":
        """The same question about other rows, whose groups are among its own."""
        engine, seen = self.engine, spread_sample(len(self.data), _PROBE_ROWS)
        if not np.allclose(self.scorer(self.data.take(seen)), self.scores[seen], 1e-5, 1e-9):
            raise InputError("The model has changed since this result was made. Audit it again.")
        check_known(data, engine.graph.sensitive)
        nodes = engine.nodes_in(data, self.inputs)
        engine.schema_.encode(data, nodes)  # our messages before the model's own
        distinct = DistinctRows.read(self.scorer, data, nodes)
        scores, groups = distinct.scores(self.scorer, data), self.groups.on(data)
        _check_shares(self.settings.relative, scores, data.index)
        _check_no_codes(engine, self.scorer, scores)
        weights = self.weights if data is self.data else weights_of(data, self.weight_column)
        return replace(
            self,
            data=data,
            scores=scores,
            groups=groups,
            distinct=distinct,
            draws=None,
            weights=weights,
        )

    def draws_for(self, rows: Ints) -> Ints:
        return np.full(len(rows), self.settings.n_draws) if self.draws is None else self.draws[rows]

    def simulation(self, rows: Ints, group: int, resolving: Resolving | None = None) -> Simulation:
        return self.engine.simulation(
            self.data.take(rows),
            self.groups.as_target(group),
            resolving or self.resolving,
            needed=self.inputs,
            recorded=self.scorer.recorded,
            replaced=self.replaced,
        )

    def candidates(self) -> list[int]:
        """The groups that a row may be sent to for its verdict."""
        return np.flatnonzero(self.targets.any(axis=0)).tolist()

    def features(self) -> list[Hashable]:
        """What the model goes by; for a recorded column, its parents."""
        recorded = self.scorer.recorded
        return list(self.inputs if recorded is None else self.engine.graph.parents(recorded))


def require_engine(engine: object) -> None:
    if not isinstance(engine, CausalGraph | CounterfactualEngine):
        raise InputTypeError(
            "Expected a CausalGraph or an engine such as `StructuralModel(graph)`; got "
            f"{type(engine).__name__}."
        )


def with_categories(models: Iterable[Any], data: pd.DataFrame, engine: Any) -> pd.DataFrame:
    """Mark what the models declare categorical, unless the graph or the engine says otherwise."""
    require_engine(engine)
    graph = getattr(engine, "graph", engine)
    decided = [*graph.sensitive, graph.outcome, *(getattr(engine, "mechanisms", None) or ())]
    if hasattr(engine, "schema_"):
        decided += [column.name for column in engine.schema_.columns if not column.unordered]
    return with_model_categories(models, data, decided)


def fitted_engine(
    engine: Any, data: pd.DataFrame, random_state: int | None = 0, **weighting: Unpack[_Weighting]
) -> CounterfactualEngine:
    """The caller's engine is never changed, and refitting it later changes no result.

    An analysis that can use weights says so by passing `sample_weight`, even if that is None.
    """
    if isinstance(engine, CausalGraph):
        engine = StructuralModel(engine, random_state=random_state)
    require_engine(engine)
    if not weighting:
        engine.refuse_weights("Unlike `audit`, this analysis")
    given = {name: value for name, value in weighting.items() if value is not None}
    fitted: CounterfactualEngine = (
        copy(engine) if engine.__sklearn_is_fitted__() else clone(engine).fit(data, **given)
    )
    return fitted


def pose(
    model: Any,
    data: pd.DataFrame,
    engine: Any,
    *,
    to: Any = None,
    threshold: float | None = None,
    tolerance: float | None = None,
    relative: bool = False,
    pos_label: Hashable | None = None,
    favorable: Favorable = "high",
    resolving: Iterable[Any] = (),
    n_draws: int = 256,
    n_boot: int = 0,
    evidence: bool = False,
    bands: Cuts = None,
    random_state: int | None = 0,
    n_unknown: int = 0,
    notes: Iterable[Note] = (),
    moves_recorded: bool = True,
    **weighting: Unpack[_Weighting],
) -> Question:
    """Without `sample_weight`, even as None, a weighted engine is refused."""
    check_favorable(favorable)
    check_number("threshold", threshold)
    check_number("tolerance", tolerance, minimum=0)
    check_count("n_draws", n_draws, 1, MAX_DRAWS)
    check_count("n_boot", n_boot, 0)
    check_switch("evidence", evidence)
    check_switch("relative", relative)
    data = check_frame(data).copy()
    check_unique_index(data.index)
    weights = weights_of(data, weighting.get("sample_weight"))
    data = with_categories([model], data, engine)
    engine = fitted_engine(engine, data, random_state, **weighting)
    graph, schema = engine.graph, engine.schema_
    target = {} if to is None else read_target(to, graph, schema)
    accepted = engine.structure_.whole_sets(Resolving.read(resolving, graph))
    schema.encode(data, engine.nodes_in(data, needed=()))  # our messages before the model's own

    probe = _probe_rows(engine, data)
    scorer = make_scorer(model, data, probe, pos_label, threshold, graph.sensitive)
    inputs = scorer.inputs or ()
    moved = inputs if moves_recorded or scorer.recorded is None else graph.parents(scorer.recorded)
    notes = [*notes, *check_coverage(scorer, inputs, data, graph), *engine.fit_notes(moved)]
    free = [n for n in schema.names if n not in graph.sensitive and not engine.chosen_mechanism(n)]
    notes += scorer.issued_notes() + order_notes(scorer, schema.select(free))
    distinct = DistinctRows.read(scorer, data, engine.nodes_in(data, inputs))
    scores = distinct.scores(scorer, data)
    _check_shares(relative, scores, data.index)
    _check_no_codes(engine, scorer, scores)
    if relative and tolerance is not None and tolerance >= 1:
        text = f"A relative tolerance is a share: {tolerance:g} means {tolerance:,.0%}."
        notes.append(warned(text, "threshold"))
    notes += weight_notes(engine, weights)
    if n_unknown:
        text = (
            f"The group is unknown in {n_unknown:,} more row{'s' * (n_unknown > 1)}, which this "
            "audit leaves out."
        )
        notes.append(Note(text, "unknown_group", "caution"))
    if engine.sampled_from_ is not None:
        text = (
            f"The engine was fitted on a sample by group: {engine.n_training_rows:,} of "
            f"{engine.sampled_from_:,} rows."
        )
        notes.append(Note(text, "sampled"))
    if threshold is None:
        threshold = default_threshold(scorer, scores, probe)
        stated = scorer.probabilities or scorer.threshold is not None
        scorer = replace(scorer, looks_binary=threshold is not None and not stated)
        notes += check_own_threshold(model, scorer, probe)
    elif scorer.probabilities and not 0 <= threshold <= 1:
        text = f"The threshold of {threshold:g} is no probability, so no decision can flip."
        notes.append(warned(text, "threshold"))

    chosen, groups = target_label(target), read_groups(engine, data, target, bands, scorer, probe)
    notes += groups.notes(chosen)
    if not set(graph.continuous).isdisjoint(target):
        sent = engine.simulation(data, target, accepted, needed=())
        notes += [warned(text, "out_of_range") for text in out_of_range(sent)]
    settings = Settings(
        to=chosen,
        threshold=threshold,
        tolerance=tolerance,
        pos_label=scorer.pos_label,
        favorable=favorable,
        resolving=accepted.as_tuple(),
        n_draws=int(n_draws),
        n_boot=int(n_boot),
        evidence=evidence,
        relative=bool(relative),
        weighted=weights is not None,
    )
    if scorer.recorded is not None:  # an edge into the model is an edge into its recorded score
        seen = accepted.into(graph.outcome).intersection(graph.parents(scorer.recorded))
        accepted = accepted.plus(edges=[(name, scorer.recorded) for name in seen])
    return Question(
        data,
        engine,
        scorer,
        scores,
        settings,
        accepted,
        groups,
        distinct,
        tuple(notes),
        n_unknown=n_unknown,
        weights=weights,
        weight_column=weight_column(data, weighting.get("sample_weight")),
    )


def _check_no_codes(engine: CounterfactualEngine, scorer: Scorer, scores: Floats) -> None:
    if scorer.recorded is None:
        return
    column = engine.schema_[scorer.recorded]
    if (coded := np.isin(scores, column.gaps)).any():
        raise InputError(
            f"Column {column.name!r} holds {listing(np.unique(scores[coded]))} in {coded.sum():,} "
            "rows, which looks like a code for unknown, and is no score. Drop those rows."
        )


def _check_shares(relative: bool, scores: Floats, index: pd.Index) -> None:
    if relative and (bad := scores <= 0).any():
        raise InputError(
            "With `relative=True`, an effect is a share of the person's own score, which must be "
            f"above zero. It is not in {bad.sum():,} of {len(bad):,} rows (first: "
            f"{listing(index[bad][:3])}; lowest: {scores.min():g}). Leave out `relative`, or "
            "those rows. If the model predicts a logarithm, audit its exponential."
        )


def as_batch(engine: CounterfactualEngine, data: pd.DataFrame, training: Ints) -> pd.DataFrame:
    """Training rows, typed like the data, from which they take the columns outside the graph."""
    rows = data.take(np.arange(len(training)) % len(data)).reset_index(drop=True)
    return _overwritten(engine, rows, engine.training_rows()[training])


def _probe_rows(engine: CounterfactualEngine, data: pd.DataFrame) -> pd.DataFrame:
    """Rows of the batch, and as many again whose graph columns come from training."""
    own = data.take(spread_sample(len(data), _PROBE_ROWS))
    training = engine.training_rows()[spread_sample(engine.n_training_rows, _PROBE_ROWS)]
    rows = own.take(np.arange(len(own) + len(training)) % len(own)).reset_index(drop=True)
    return _overwritten(
        engine, rows, np.vstack([np.full((len(own), training.shape[1]), np.nan), training])
    )


def _overwritten(engine: CounterfactualEngine, rows: pd.DataFrame, encoded: Floats) -> pd.DataFrame:
    for column, values in zip(engine.schema_.columns, encoded.T, strict=True):
        if column.name in rows.columns:
            rows[column.name] = column.overwrite(rows[column.name], values, ~np.isnan(values))
    return rows
