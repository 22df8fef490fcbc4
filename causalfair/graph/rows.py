"""The rows on which a graph is tested, with their gaps and their exact relations."""

from collections.abc import Hashable, Iterable
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from causalfair._utils.arrays import Bools, Floats, first_of_each, row_order
from causalfair.graph.dag import Dag
from causalfair.inputs.clusters import read_clusters
from causalfair.inputs.columns import Schema
from causalfair.inputs.errors import InputError, listing, nearest
from causalfair.inputs.groups import MAX_GROUPS
from causalfair.inputs.kinds import describe_column, row_signature
from causalfair.inputs.notes import Note
from causalfair.inputs.settings import check_count, check_number
from causalfair.inputs.tables import check_complete, check_finite, check_frame, require_columns
from causalfair.mechanisms.formulas import Formula
from causalfair.mechanisms.relations import arithmetic_relations, dummy_sets, one_source_relations
from causalfair.metrics.gap_states import is_gap

MIN_ROWS = 50


def check_alpha(alpha: float) -> None:
    check_number("alpha", alpha)
    if alpha is None or not 0 < alpha < 1:
        raise InputError(f"`alpha` must lie between 0 and 1; got {alpha}.")


def generator(random_state: int | None) -> np.random.Generator:
    if random_state is not None:
        check_count("random_state", random_state, 0, 2**32 - 1)
    return np.random.default_rng(random_state)


def read_rows(
    graph: Dag, data: pd.DataFrame, max_rows: int, rng: np.random.Generator, cluster: Any
) -> tuple[Schema, Floats, list[Note]]:
    """Encode the rows, in a random order that the table's own does not affect, with notes.

    The tests need independent rows, so of each cluster only one is kept.
    """
    data, nodes, notes = check_frame(data), list(graph.nodes), []
    outcome = graph.outcome
    if outcome is not None and outcome not in data.columns and not graph.children(outcome):
        spare = [name for name in data.columns if name not in nodes]
        if nearest(outcome, spare, cutoff=0.8) is None:
            nodes.remove(outcome)
            notes.append(
                Note(
                    f"The outcome {outcome!r} is not in the data, so its edges are untested.",
                    "no_outcome",
                    "caution",
                )
            )
    require_columns(data, nodes, "The graph's node")
    check_complete((node, data[node]) for node in graph.sensitive)
    check_finite((node, data[node]) for node in nodes)
    if len(data) < MIN_ROWS:
        raise InputError(f"`data` has {len(data)} rows; testing a graph needs {MIN_ROWS}.")
    tie_break = row_signature(data[nodes])
    # Numbered groups have no order. Unlike an audit, a check can also take a continuous column.
    grouped = [name for name in graph.grouped if 2 < data[name].nunique() <= MAX_GROUPS]
    schema = Schema(
        describe_column(n, data[n], tie_break, sensitive=n in grouped, codes=True) for n in nodes
    )
    rows, shuffled = schema.encode(data, nodes), rng.permutation(len(data))
    clusters = read_clusters(
        data, cluster, sensitive=graph.sensitive, used=nodes, continuous=graph.continuous
    )
    order = row_order(rows.T, len(rows))[shuffled]
    if clusters is not None:
        order = order[np.sort(first_of_each(clusters.codes[order]))]
        if len(order) < MIN_ROWS:
            raise InputError(
                f"Testing a graph needs {MIN_ROWS} independent rows, and there are {len(order)}. "
                f"{clusters.note}"
            )
        notes += [clusters.note, Note("The tests use one random row of each cluster.", "clusters")]
    if len(order) > max_rows:
        notes.append(
            Note(
                f"The tests use a random {max_rows:,} of {len(order):,} rows (`max_rows`).",
                "subsample",
            )
        )
    return schema, rows[order[:max_rows]], notes


def usable_rows(schema: Schema, rows: Floats, needed: Iterable[Hashable]) -> Bools:
    """Select the rows without a gap in these columns.

    People who share a gap are not alike in the value that it hides. Given a gap, that value's
    causes and effects would still go together, and a true graph would be rejected.
    """
    usable = np.ones(len(rows), dtype=bool)
    for name in needed:
        usable &= ~is_gap(schema[name], rows[:, schema.positions([name])[0]])
    return usable


class ExactRelations:
    """Finds derived columns and dummies as an engine does. Those in `apart` are never dummies."""

    def __init__(self, schema: Schema, rows: Floats, apart: Iterable[Hashable]) -> None:
        self.columns = [column for column in schema.columns if len(column.values) > 1]
        self.rows = rows[:, schema.positions(column.name for column in self.columns)]
        names = [c.name for c in self.columns if c.name not in set(apart)]
        self.dummies = [
            tuple(names[i] for i in members)
            for members in dummy_sets(schema.select(names), rows[:, schema.positions(names)])
        ]
        self._fixed: dict[frozenset[Hashable], set[Hashable]] = {}

    @property
    def notes(self) -> list[Note]:
        return [
            Note(
                f"Not tested against each other, as dummies of one category: {listing(m)}.",
                "dummies",
            )
            for m in self.dummies
        ]

    def fixed_by(self, given: Iterable[Hashable]) -> set[Hashable]:
        """Return `given`, and all the columns that can be computed from them."""
        if (key := frozenset(given)) and key not in self._fixed:
            known = self._fixed[key] = set(key)
            while (
                more := {f.column.name for f in self._formulas if known >= {*f.source_names}}
                - known
            ):
                known |= more
        return self._fixed.get(key, set())

    @cached_property
    def _formulas(self) -> list[Formula]:
        finders = arithmetic_relations, one_source_relations
        return [f for find in finders for each in find(self.columns, self.rows) for f in each]
