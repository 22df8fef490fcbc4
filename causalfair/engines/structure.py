"""What a fit learns of a table beyond its graph: derived columns, dummies, ties, idle parents."""

from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import combinations, product

import networkx as nx
import numpy as np
from scipy import special, stats

from causalfair._utils.arrays import Floats, Ints, ranked, spread_sample
from causalfair.engines.intervention import Resolving
from causalfair.graph import CausalGraph
from causalfair.inputs.columns import Column, Dummies, Schema, filled, filled_columns, gaps_as_nan
from causalfair.inputs.errors import InputError, listing
from causalfair.inputs.notes import Note
from causalfair.mechanisms.formulas import Declaration, DeclaredFormula, Formula, LookupTable
from causalfair.mechanisms.relations import arithmetic_relations, dummy_sets, one_source_relations

_SHOWN = 12

Names = tuple[Hashable, ...]

_BINS = 4
_FEW_VALUES = 16
_BEYOND_CHANCE = 12.0  # rows that independent columns would have put in the empty cells
_ALMOST_EMPTY = 0.02  # of a cell's expected rows: real tables have slips
_MOST_TIES = 6

_MANY_PARENTS = 20
_MOST_CHOSEN = 12
_SCREENED_LEVELS = 8  # of a category, the commonest
_SCREENED_ROWS = 20_000


@dataclass(frozen=True)
class Structure:
    """What a fit found in its table, beyond the declared graph."""

    derived: Mapping[Hashable, Formula] = field(default_factory=dict)
    stranded: tuple[Formula, ...] = ()  # relations that the graph cannot keep
    dummies: Mapping[Hashable, Dummies] = field(default_factory=dict)  # by each of the members
    ties: Mapping[Hashable, list[Hashable]] = field(default_factory=dict)
    given: Mapping[Hashable, Names] = field(default_factory=dict)  # where not all the parents
    screened: tuple[Hashable, ...] = ()

    def leader(self, node: Hashable) -> Hashable:
        """Give the node that holds a node's step: itself, or the first of its dummies."""
        return self.dummies[node].members[0] if node in self.dummies else node

    def whole_sets(self, resolving: Resolving) -> Resolving:
        """Extend what is accepted of one dummy to the others of its category."""
        sets = self.dummies
        return resolving.plus(
            columns=[m for name in resolving.columns if name in sets for m in sets[name].members],
            edges=[(a, m) for a, b in resolving.edges if b in sets for m in sets[b].members],
        )

    def notes(self, schema: Schema) -> list[Note]:
        """Describe each finding for the user."""
        notes = schema.notes()
        if self.derived:
            text = f"Recomputed in every counterfactual: {_equations(self.derived.values())}."
            notes.append(Note(text, "derived"))
        if self.stranded:
            text = (
                f"In every row, {_equations(self.stranded)}. The graph moves some of these columns "
                "and holds others fixed, so the counterfactuals break that relation. Add the edges."
            )
            notes.append(Note(text, "broken_relation", "warning"))
        for members in dict.fromkeys(each.members for each in self.dummies.values()):
            notes.append(Note(f"Dummies that move as one category: {listing(members)}.", "dummies"))
        if self.ties:
            pairs = [f"{name} with {', '.join(map(str, ties))}" for name, ties in self.ties.items()]
            text = f"Some combinations never occur, so these move together: {_joined(pairs)}."
            notes.append(Note(text, "ties"))
        if coded := [
            f"{code:g} in {column.name}"
            for column in schema.columns
            for code in column.gaps
            if not np.isnan(code)
        ]:
            text = (
                f"Read as a code for unknown, not as a quantity: {_joined(coded)}. To undo that, "
                "give the column a kind in `mechanisms`."
            )
            notes.append(Note(text, "gap_codes"))
        if codes := [column.name for column in schema.columns if column.coded]:
            text = f"Adjusted for by level, as no smooth curve serves: {listing(codes)}."
            notes.append(Note(text, "codes"))
        if self.screened:
            text = (
                f"Columns with over {_MANY_PARENTS} parents rest on the group and on the parents "
                f"that clearly predict them: {listing(self.screened, 5)}. What passes through the "
                "others counts as the group's own effect."
            )
            notes.append(Note(text, "screened"))
        return notes


def _equations(formulas: Iterable[Formula]) -> str:
    return _joined([formula.description.equation for formula in formulas])


def _joined(items: list[str]) -> str:
    if len(items) > _SHOWN:
        items = [*items[:_SHOWN], f"and {len(items) - _SHOWN} more"]
    return "; ".join(items)


def with_declared(graph: CausalGraph, declarations: Mapping[Hashable, Declaration]) -> CausalGraph:
    """Add edges to the graph, so that each declared column is an effect of its sources."""
    dag = graph.to_networkx()
    for name, declaration in declarations.items():
        if name in graph.sensitive:
            raise InputError(f"The sensitive column {name!r} is set, so cannot be in `derived`.")
        if absent := [n for n in declaration.dtypes if n not in {*graph.nodes, *declarations}]:
            raise InputError(
                f"The function for {name!r} in `derived` reads {listing(absent)}, which the graph "
                "lacks. Add each to the graph."
            )
        if name not in graph.nodes and graph.outcome is not None:
            dag.add_edge(name, graph.outcome)
        _put_after(dag, name, declaration.dtypes)
    return graph.refined(dag)


def discover(
    graph: CausalGraph,
    schema: Schema,
    rows: Floats,
    declarations: Mapping[Hashable, Declaration],
    chosen: Collection[Hashable],
) -> tuple[CausalGraph, Structure]:
    """Find the table's derived columns, dummies, ties and idle parents, and refine the graph.

    `chosen` are the columns whose mechanism the user has set, which are left as they are.
    """
    declared = {
        name: DeclaredFormula(
            each,
            schema[name],
            schema.select(each.dtypes),
            rows[:, schema.positions([*each.dtypes, name])],
        )
        for name, each in declarations.items()
    }
    derived, stranded = _find_derived(graph, schema, rows, declared, chosen)
    dag = graph.to_networkx()
    for name, formula in derived.items():
        _put_after(dag, name, formula.source_names)
    graph = graph.refined(dag)

    settled = {*derived, *graph.sensitive, *chosen}
    free = [
        n for n in graph.descendants(*graph.sensitive) if n in schema.names and n not in settled
    ]
    features = [name for name in free if name != graph.outcome]
    sets = [
        Dummies.of(schema.select(names), rows[:, schema.positions(names)])
        for members in dummy_sets(schema.select(features), rows[:, schema.positions(features)])
        for names in [[features[i] for i in members]]
    ]
    dummies = {name: each for each in sets for name in each.members}
    ties = _ties_in_blocks(graph, schema, rows, features, dummies)
    for name, others in ties.items():
        _link(dag, others, [name])
    given = {name: formula.source_names for name, formula in derived.items()}
    for each in sets:
        given[each.members[0]] = _join(dag, each.members, graph.nodes)
    graph = graph.refined(dag)

    parents = {n: given.get(n, graph.parents(n)) for n in free if n in given or n not in dummies}
    screened = {} if graph.confounded else _screened(graph, schema, rows, parents)
    found = Structure(derived, tuple(stranded), dummies, ties, given | screened, tuple(screened))
    return graph, found


def _link(dag: nx.DiGraph, causes: Collection[Hashable], effects: Collection[Hashable]) -> None:
    """Add each edge from a cause to an effect that closes no circle."""
    for cause, effect in product(causes, effects):
        if not dag.has_edge(cause, effect) and not nx.has_path(dag, effect, cause):
            dag.add_edge(cause, effect)


def _put_after(dag: nx.DiGraph, name: Hashable, sources: Collection[Hashable]) -> None:
    """Make a column an effect of its sources.

    Where it was declared as a cause of one, its own causes take its place there.
    """
    dag.add_nodes_from([name, *sources])
    earlier = set(sources).union(*(nx.ancestors(dag, source) for source in sources))
    for child in [child for child in dag[name] if child in earlier]:
        dag.remove_edge(name, child)
        dag.add_edges_from((cause, child) for cause in list(dag.pred[name]))
    dag.add_edges_from((source, name) for source in sources)


def _join(dag: nx.DiGraph, members: Names, order: Names) -> Names:
    """Give a set of dummies the same causes, and return those."""
    later = set(members).union(*(nx.descendants(dag, name) for name in members))
    causes = {cause for name in members for cause in dag.pred[name]} - later
    dag.add_edges_from(product(causes, members))
    for first, second in combinations(members, 2):
        _link(dag, [first], [second])
    return tuple(name for name in order if name in causes)


def _ties_in_blocks(
    graph: CausalGraph,
    schema: Schema,
    rows: Floats,
    names: list[Hashable],
    dummies: Mapping[Hashable, Dummies],
) -> dict[Hashable, list[Hashable]]:
    """Find the tied columns within each block. A set of dummies counts as one column."""
    ties = {}
    for block in graph.blocks:
        columns = [dummies.get(name) or schema[name] for name in block if name in names]
        members = {c.name: c.members if isinstance(c, Dummies) else (c.name,) for c in columns}
        values = {
            c.name: c.level_of(own) if isinstance(c, Dummies) else own[:, 0]
            for c in dict.fromkeys(columns)
            for own in [rows[:, schema.positions(members[c.name])]]
        }
        for name, others in _tied_columns(list(dict.fromkeys(columns)), values).items():
            ties[members[name][0]] = [each for other in others for each in members[other]]
    return ties


def _screened(
    graph: CausalGraph, schema: Schema, rows: Floats, parents: Mapping[Hashable, Names]
) -> dict[Hashable, Names]:
    """Choose the parents to keep, for each column that has too many to search.

    Whatever predicts the group stays too, or a weak confounder would pass for an effect.
    """
    wide = {name: each for name, each in parents.items() if len(each) > _MANY_PARENTS}
    if not wide:
        return {}
    selector, moving = _ParentSelector(schema, rows), set(graph.descendants(*graph.sensitive))
    fixed = [name for name in schema.names if name not in {*moving, *graph.sensitive}]
    vital = set(graph.sensitive).union(*(selector.choose(s, fixed, []) for s in graph.sensitive))
    found = {}
    for name, offered in wide.items():
        kept = [parent for parent in offered if parent in vital]
        if set(kept).isdisjoint(graph.sensitive):  # a small effect must not become none
            kept += selector.choose(name, [p for p in offered if p in moving], kept, least=1)
        kept += selector.choose(name, [p for p in offered if p not in kept], kept)
        found[name] = tuple(parent for parent in offered if parent in kept)
    return found


def _find_derived(
    graph: CausalGraph,
    schema: Schema,
    rows: Floats,
    declared: Mapping[Hashable, Formula],
    chosen: Collection[Hashable],
) -> tuple[dict[Hashable, Formula], list[Formula]]:
    """Decide which column of each exact relation is the derived one.

    Return the formulas to recompute, and those of columns that the graph wrongly holds fixed.
    """
    moving = {*graph.sensitive, *graph.descendants(*graph.sensitive)}
    derived, stranded, order = dict(declared), dict[Hashable, Formula](), nx.DiGraph()
    order.add_nodes_from(schema.names)
    order.add_edges_from((s, name) for name, f in declared.items() for s in f.source_names)
    if not nx.is_directed_acyclic_graph(order):
        circle = listing(name for name, _ in nx.find_cycle(order))
        raise InputError(f"In `derived`, {circle} are computed from each other. Leave one out.")
    names = [c.name for c in schema.columns if c.name != graph.outcome and len(c.values) > 1]
    columns, table = schema.select(names), rows[:, schema.positions(names)]

    def likeliest(formula: Formula) -> tuple[object, ...]:
        """Rank a formula: best if it matches to the last bit and its sources vary freely."""
        column, x = formula.column, rows[:, schema.positions(formula.source_names)]
        closed, own = (
            not isinstance(formula, LookupTable),
            rows[:, schema.positions([column.name])[0]],
        )
        exact = closed and np.mean(formula(x) == own) > 0.999
        earlier = len(set(formula.source_names).intersection(graph.ancestors(column.name)))
        fine = closed and not column.step and all(source.step for source in formula.sources)
        return exact, fine, earlier, column.unordered, -_dependence(formula, x)

    relations = arithmetic_relations(columns, table) + one_source_relations(columns, table)
    relations = [sorted(each, key=likeliest, reverse=True) for each in relations]
    # Relations among original columns come before those that restate them in derived ones.
    results = {each[0].column.name for each in relations if likeliest(each[0])[0]}
    relations.sort(key=lambda each: not results.isdisjoint(each[0].source_names))
    for relation in relations:
        members = {relation[0].column.name, *relation[0].source_names}
        # A relation that only restates one already taken would close a circle.
        options = [
            formula
            for formula in relation
            if (name := formula.column.name) not in {*derived, *chosen, *graph.sensitive}
            and not any(nx.has_path(order, name, source) for source in formula.source_names)
        ]
        if not options or moving.isdisjoint(members):
            continue
        if len(relation) > 1 and not members.isdisjoint(chosen):
            continue
        best = options[0]
        if best.column.name not in moving:
            later = set(graph.descendants(best.column.name)) & moving
            # Solved from several fixed columns alone, a mediator would silently stop moving.
            solved = (
                each
                for each in options
                if each.column.name in later
                and (len(each.sources) == 1 or not moving.isdisjoint(each.source_names))
            )
            best = next(solved, best)
        name = best.column.name
        unlinked = moving.isdisjoint(best.source_names) and not set(best.source_names) <= set(
            graph.ancestors(name)
        )
        if name in moving and not unlinked:
            derived[name] = best
            order.add_edges_from((source, name) for source in best.source_names)
        else:
            stranded.setdefault(name, best)
    return derived, [formula for name, formula in stranded.items() if name not in derived]


def _dependence(formula: Formula, x: Floats) -> float:
    """Measure how closely a formula's sources go together, by rank."""
    x = np.column_stack([gaps_as_nan(c, v) for c, v in zip(formula.sources, x.T, strict=True)])
    ranks = x[~np.isnan(x).any(axis=1)].argsort(axis=0, kind="stable").argsort(axis=0)
    return round(float(np.abs(np.corrcoef(ranks, rowvar=False)).mean()), 6)


def _tied_columns(
    columns: Sequence[Column], values: Mapping[Hashable, Floats]
) -> dict[Hashable, list[Hashable]]:
    """Find, for each column, the earlier ones with which it rules out some combinations.

    Loosely related columns keep their own noise, which carries their dependence well enough, and
    an invented order among them would only add error. Labels come before amounts.
    """
    cells = {column.name: cells_of(column, values[column.name]) for column in columns}
    strengths = {
        frozenset(pair): strength
        for pair in combinations(cells, 2)
        if (strength := _ruled_out(*map(cells.__getitem__, pair))) > _BEYOND_CHANCE
    }

    def turn(column: Column) -> tuple[bool, float, int]:
        total = sum(each for pair, each in strengths.items() if column.name in pair)
        return not column.levels, -round(total, 6), len(column.values)

    order, ties = [column.name for column in sorted(columns, key=turn)], {}
    for i, name in enumerate(order):
        tied = {other: strengths.get(frozenset((name, other)), 0.0) for other in order[:i]}
        strongest = sorted(filter(tied.get, tied), key=tied.__getitem__, reverse=True)
        ties[name] = strongest[:_MOST_TIES]
    return {name: others for name, others in ties.items() if others}


def cells_of(column: Column, values: Floats) -> Ints:
    """Bin a column. Labels, gaps and point masses each get a cell, and the rest share a few."""
    levels, codes = ranked(values)
    if column.levels or len(column.values) <= _BINS:
        return codes
    common = column.values[column.counts >= column.counts.sum() / _FEW_VALUES]
    apart = np.isin(levels, [*column.gap_values, *column.masses, *common])
    counts = np.bincount(codes) * ~apart
    bins = (counts.cumsum() - (counts + 1) / 2) * _BINS // max(counts.sum(), 1)
    return ranked(np.where(apart, np.arange(len(levels)) + _BINS, bins))[1].take(codes)


def _ruled_out(first: Ints, second: Ints) -> float:
    """Count the rows that independence would put in the empty cells, less a margin."""
    shape = first.max() + 1, second.max() + 1
    seen = np.bincount(first * shape[1] + second, minlength=shape[0] * shape[1]).reshape(shape)
    expected = np.outer(seen.sum(axis=1), seen.sum(axis=0)) / len(first)
    empty, chance = seen <= _ALMOST_EMPTY * expected, np.exp(-expected)
    spread = np.sqrt(np.sum(expected**2 * chance * (1 - chance)))
    return float(np.sum(expected * (empty - chance)) - 3 * spread)


class _ParentSelector:
    """Forward selection by partial correlation, on normal scores and indicators."""

    def __init__(self, schema: Schema, rows: Floats) -> None:
        rows = rows[spread_sample(len(rows), _SCREENED_ROWS)]
        parts = [_features(c, values) for c, values in zip(schema.columns, rows.T, strict=True)]
        ends = np.cumsum([part.shape[1] for part in parts])
        self.at = dict(zip(schema.names, np.split(np.arange(ends[-1]), ends[:-1]), strict=True))
        table = np.hstack(parts)
        table = (table - table.mean(axis=0)) / np.maximum(table.std(axis=0), 1e-9)
        self.moments, self.n_rows = table.T @ table / len(rows), len(rows)

    def choose(
        self, name: Hashable, offered: Sequence[Hashable], kept: Sequence[Hashable], least: int = 0
    ) -> list[Hashable]:
        """Pick those `offered` that clearly predict `name` given `kept`; at least `least`."""
        rest, chosen, offered = self.moments, list[Hashable](), list(offered)
        for other in kept:
            rest = self._given(rest, other)
        while offered and len(chosen) < _MOST_CHOSEN:
            gains = np.round([self._gain(rest, name, other) for other in offered], 6)
            if gains.max() <= 0 and len(chosen) >= least:
                break
            chosen.append(offered.pop(int(gains.argmax())))
            rest = self._given(rest, chosen[-1])
        return chosen

    def _gain(self, rest: Floats, name: Hashable, other: Hashable) -> float:
        """Score how much `other` helps to predict `name`, less a penalty for its size."""
        own, new = self.at[name], self.at[other]
        spread = np.diag(rest) + 1e-6
        squares = rest[own][:, new] ** 2 / np.outer(spread[own], spread[new])
        return float(self.n_rows * squares.sum() - 2 * (squares.size - 1) - np.log(self.n_rows))

    def _given(self, rest: Floats, name: Hashable) -> Floats:
        """Partial a column out of a matrix of moments."""
        at = self.at[name]
        inverse = np.linalg.inv(rest[np.ix_(at, at)] + 1e-6 * np.eye(len(at)))
        return np.asarray(rest - rest[:, at] @ inverse @ rest[at])


def _features(column: Column, values: Floats) -> Floats:
    """Turn a column into normal scores, or indicators of its commonest levels."""
    parts = [
        np.equal.outer(x, np.arange(max(1, min(len(each.values) - 1, _SCREENED_LEVELS)))) * 1.0
        if each.unordered
        else special.ndtri((stats.rankdata(x) - 0.5) / len(x))[:, None]
        for each, x in zip(
            filled_columns([column]), filled([column], values[:, None]).T, strict=True
        )
    ]
    return np.hstack(parts)
