"""A model, a table and an engine, checked once and ready to be asked about."""

from collections.abc import Hashable, Iterable, Mapping
from copy import copy
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone

from causalfair._utils.arrays import Floats, Ints, distinct, merge_rows, spread_sample
from causalfair.analysis.core.graph_coverage import check_coverage
from causalfair.engines.base import CounterfactualEngine
from causalfair.engines.simulation.intervention import Resolving, read_target
from causalfair.engines.simulation.run import MAX_DRAWS, Simulation
from causalfair.engines.simulation.steps import Step
from causalfair.engines.structural import StructuralModel
from causalfair.graph import CausalGraph
from causalfair.inputs.errors import InputError, InputTypeError, listing, warn
from causalfair.inputs.labels import find_group, group_codes, group_label, sorted_labels
from causalfair.inputs.models import Scorer, check_own_threshold, default_threshold, make_scorer
from causalfair.inputs.settings import Favorable, check_count, check_favorable, check_number
from causalfair.inputs.tables import check_frame, check_unique_index

MIN_TARGET_ROWS = 50
_PROBE_ROWS = 1000


@dataclass(frozen=True)
class Settings:
    """The arguments of an audit, with defaults resolved."""

    to: Hashable | None
    threshold: float | None
    tolerance: float | None
    pos_label: Hashable | None
    favorable: Favorable
    resolving: tuple[Hashable, ...]
    n_draws: int
    n_boot: int

    @property
    def can_flag(self) -> bool:
        return self.threshold is not None or self.tolerance is not None


@dataclass(frozen=True, eq=False)
class Question:
    data: pd.DataFrame
    engine: CounterfactualEngine
    scorer: Scorer
    inputs: tuple[Hashable, ...]
    scores: Floats
    settings: Settings
    resolving: Resolving
    sensitive: tuple[Hashable, ...]  # the columns that define the groups
    labels: list[Hashable]
    group: Ints  # each row's position in `labels`
    training_sizes: Ints
    first: Ints  # one row of each set of rows that no engine or model could tell apart
    twin: Ints
    rest: Ints  # codes the columns that the model is given and the engine does not read
    notes: tuple[str, ...]
    replaced: Mapping[Hashable, Step] = field(default_factory=dict)  # in place of the engine's own
    draws: Ints | None = None  # by row, once it is known who needs fewer than `n_draws`
    refits: tuple[CounterfactualEngine, ...] = ()  # for the intervals, where made in advance
    threshold_from_labels: bool = False  # it is one half because every score seen was 0 or 1

    def on(self, data: pd.DataFrame) -> "Question":
        """The same question about other rows, whose groups are among `labels`."""
        engine, seen = self.engine, spread_sample(len(self.data), _PROBE_ROWS)
        if not np.allclose(self.scorer(self.data.take(seen)), self.scores[seen], 1e-5, 1e-9):
            raise InputError("The model has changed since this result was made. Audit it again.")
        nodes = engine.nodes_in(data, self.inputs)
        engine.schema_.encode(data, nodes)  # our messages before the model's own
        rest, first, twin, scores = _scored(self.scorer, data, nodes)
        codes, present = group_codes(data[list(self.sensitive)])
        group = np.array([self.group_named(label) for label in present])[codes]
        return replace(
            self,
            data=data,
            scores=scores,
            group=group,
            first=first,
            twin=twin,
            rest=rest,
            draws=None,
        )

    def draws_for(self, rows: Ints) -> Ints:
        return np.full(len(rows), self.settings.n_draws) if self.draws is None else self.draws[rows]

    def simulation(self, rows: Ints, group: int, resolving: Resolving | None = None) -> Simulation:
        label: Any = self.labels[group]
        target = dict(
            zip(self.sensitive, label if len(self.sensitive) > 1 else [label], strict=True)
        )
        return self.engine.simulation(
            self.data.take(rows),
            target,
            resolving or self.resolving,
            needed=self.inputs,
            recorded=self.scorer.recorded,
            replaced=self.replaced,
        )

    def group_named(self, label: Any) -> int:
        """The position of a group, given as its label or as ``{column: label}``."""
        if isinstance(label, Mapping) and set(label) == set(self.sensitive):
            label = group_label([label[name] for name in self.sensitive])
        return find_group(label, self.labels, listing(self.sensitive))

    def candidates(self) -> list[int]:
        """The groups that a row may be sent to for its verdict."""
        if self.settings.to is not None:
            return [self.labels.index(self.settings.to)]
        return np.flatnonzero(self.training_sizes >= MIN_TARGET_ROWS).tolist()

    def features(self) -> list[Hashable]:
        """What the model goes by; for a recorded column, its parents."""
        recorded = self.scorer.recorded
        return list(self.inputs if recorded is None else self.engine.graph.parents(recorded))


def check_engine(engine: object) -> None:
    if not isinstance(engine, CausalGraph | CounterfactualEngine):
        raise InputTypeError(
            "Expected a CausalGraph or an engine such as `StructuralModel(graph)`; got "
            f"{type(engine).__name__}."
        )


def fitted_engine(
    engine: Any, data: pd.DataFrame, random_state: int | None = 0
) -> CounterfactualEngine:
    """The caller's engine is never changed, and refitting it later changes no result."""
    if isinstance(engine, CausalGraph):
        return StructuralModel(engine, random_state=random_state).fit(data)
    check_engine(engine)
    fitted: CounterfactualEngine = (
        copy(engine) if engine.__sklearn_is_fitted__() else clone(engine).fit(data)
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
    pos_label: Hashable | None = None,
    favorable: Favorable = "high",
    resolving: Iterable[Any] = (),
    n_draws: int = 256,
    n_boot: int = 0,
    random_state: int | None = 0,
) -> Question:
    check_favorable(favorable)
    check_number("threshold", threshold)
    check_number("tolerance", tolerance, minimum=0)
    check_count("n_draws", n_draws, 1, MAX_DRAWS)
    check_count("n_boot", n_boot, 0)
    data = check_frame(data).copy()
    check_unique_index(data.index)
    engine = fitted_engine(engine, data, random_state)
    graph, schema = engine.graph, engine.schema_
    target = {} if to is None else read_target(to, graph, schema)
    accepted = Resolving.read(resolving, graph)
    schema.encode(data, engine.nodes_in(data, needed=()))  # our messages before the model's own

    probe = _probe_rows(engine, data)
    scorer = make_scorer(model, data, probe, pos_label, threshold)
    inputs = scorer.inputs or ()
    notes = check_coverage(scorer, inputs, data, graph)
    rest, first, twin, scores = _scored(scorer, data, engine.nodes_in(data, inputs))
    if engine.sampled_from_ is not None:
        notes.append(
            f"The engine was fitted on a sample by group: {engine.n_training_rows:,} of "
            f"{engine.sampled_from_:,} rows."
        )
    unstated = threshold is None
    if threshold is None:
        threshold = default_threshold(scorer, scores, probe)
        notes += check_own_threshold(model, scorer, probe)
    elif scorer.probabilities and not 0 <= threshold <= 1:
        notes.append(f"The threshold of {threshold:g} is no probability, so no decision can flip.")
        warn(notes[-1])

    sensitive = tuple(target) or graph.sensitive
    chosen = group_label(list(target.values())) if target else None
    labels, group, sizes = _groups(engine, data, sensitive, chosen)
    small = [label for label, n in zip(labels, sizes, strict=True) if n < MIN_TARGET_ROWS]
    if small and chosen is None:
        notes.append(
            f"Groups with under {MIN_TARGET_ROWS} training rows are no default target: "
            f"{listing(small, 30)}. Pass `to` to send people there."
        )
    elif small:
        notes.append(f"Groups with under {MIN_TARGET_ROWS} training rows: {listing(small, 30)}.")
    settings = Settings(
        to=chosen,
        threshold=threshold,
        tolerance=tolerance,
        pos_label=scorer.pos_label,
        favorable=favorable,
        resolving=accepted.as_tuple(),
        n_draws=int(n_draws),
        n_boot=int(n_boot),
    )
    if scorer.recorded is not None:  # an edge into the model is an edge into its recorded score
        seen = accepted.into(graph.outcome).intersection(graph.parents(scorer.recorded))
        accepted = accepted.plus(edges=[(name, scorer.recorded) for name in seen])
    return Question(
        data=data,
        engine=engine,
        scorer=scorer,
        inputs=inputs,
        scores=scores,
        settings=settings,
        resolving=accepted,
        sensitive=sensitive,
        labels=labels,
        group=group,
        training_sizes=sizes,
        first=first,
        twin=twin,
        rest=rest,
        notes=tuple(notes),
        threshold_from_labels=unstated and threshold is not None and not scorer.probabilities,
    )


def _probe_rows(engine: CounterfactualEngine, data: pd.DataFrame) -> pd.DataFrame:
    """Rows of the batch, and as many again whose graph columns come from training."""
    schema = engine.schema_
    own = data.take(spread_sample(len(data), _PROBE_ROWS))
    training = engine.training_rows()[spread_sample(engine.n_training_rows, _PROBE_ROWS)]
    rows = own.take(np.arange(len(own) + len(training)) % len(own)).reset_index(drop=True)
    unknown = np.full((len(own), training.shape[1]), np.nan)
    for column, values in zip(schema.columns, np.vstack([unknown, training]).T, strict=True):
        if column.name in rows.columns:
            rows[column.name] = column.overwrite(rows[column.name], values, ~np.isnan(values))
    return rows


def _scored(
    scorer: Scorer, data: pd.DataFrame, nodes: list[Hashable]
) -> tuple[Ints, Ints, Ints, Floats]:
    """A question's `rest`, `first`, `twin` and `scores`. Each distinct row is scored once."""
    rest = _codes(data, [name for name in scorer.columns if name not in nodes])
    first, twin = distinct([rest, _codes(data, nodes)], len(data))
    return rest, first, twin, scorer(data.take(first))[twin]


def _codes(data: pd.DataFrame, columns: list[Hashable]) -> Ints:
    try:
        return distinct((data[name] for name in columns), len(data))[1]
    except TypeError:  # cells such as lists cannot be compared; merging only saves time
        return np.arange(len(data))


def _groups(
    engine: CounterfactualEngine,
    data: pd.DataFrame,
    sensitive: tuple[Hashable, ...],
    chosen: Hashable | None,
) -> tuple[list[Hashable], Ints, Ints]:
    """All labels, each row's position among them, and each label's training rows."""
    columns = engine.schema_.select(sensitive)
    keys, counts = merge_rows(engine.training_rows(sensitive))
    sizes = {
        group_label([c.levels[int(code)] for c, code in zip(columns, key, strict=True)]): int(count)
        for key, count in zip(keys, counts, strict=True)
    }
    codes, present = group_codes(data[list(sensitive)])
    labels = sorted_labels({*sizes, *present, *([] if chosen is None else [chosen])})
    group = np.array([labels.index(label) for label in present])[codes]
    return labels, group, np.array([sizes.get(label, 0) for label in labels])
