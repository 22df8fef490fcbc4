"""Auditing under each graph that a partly known one stands for.

Every graph gets a verdict, counts and bounds. Flags are tested only under the graph that shows the
least, and the others are then asked about its flagged people alone.
"""

from dataclasses import replace
from typing import Any

import networkx as nx
import numpy as np
import pandas as pd

from causalfair._utils.progress import progress
from causalfair.counterfactuals import wording
from causalfair.counterfactuals.choosing_engine import engine_on, inputs_of
from causalfair.counterfactuals.evidence import Assessment
from causalfair.counterfactuals.graph_range import GraphRange, tabulate
from causalfair.counterfactuals.lazy import result_given, result_of
from causalfair.counterfactuals.memory import remembering
from causalfair.counterfactuals.options import Options
from causalfair.counterfactuals.question import Question, ask, ask_again
from causalfair.counterfactuals.result import CounterfactualResult, examples_of, prepare
from causalfair.engines.base import CounterfactualEngine
from causalfair.graph import CausalGraph
from causalfair.graph.orientations import deciding_edges, orientations
from causalfair.inputs.notes import Note, of_kind

_IN_FULL = 4  # graphs; with more, each is asked in brief


class Directions:
    """The graphs that a partly known one stands for, for a model that reads `inputs`."""

    def __init__(self, graph: CausalGraph, inputs: Any) -> None:
        self.graph = graph
        roles: dict[str, Any] = {
            n: getattr(graph, n) for n in ("sensitive", "outcome", "continuous")
        }
        edges = deciding_edges(graph, inputs)
        answered = [
            ([self._answer(dag, *e) for e in edges], dag) for dag in orientations(graph, inputs)
        ]
        answered.sort(key=lambda each: each[0])
        self.graphs = [CausalGraph(dag, **roles) for _, dag in answered]
        doubts = pd.DataFrame([dict(answers) for answers, _ in answered], range(len(answered)))
        self.doubts = doubts.loc[:, doubts.nunique() > 1]
        self.labels = [", ".join(row) or "as declared" for row in self.doubts.to_numpy()]

    def _answer(self, dag: nx.DiGraph, left: Any, right: Any) -> tuple[str, str]:
        """Name the question that an edge leaves open, and say how one graph answers it."""
        cause, effect = (left, right) if dag.has_edge(left, right) else (right, left)
        if cause in self.graph.sensitive and effect not in self.graph.sensitive:
            return f"the role of {effect}", f"{effect} is a mediator"
        if effect in self.graph.sensitive and cause not in self.graph.sensitive:
            return f"the role of {cause}", f"{cause} is a confounder"
        return f"the direction between {left} and {right}", f"{cause} causes {effect}"

    def engine(self, like: CounterfactualEngine, index: int) -> CounterfactualEngine:
        """Make an unfitted engine for one of the graphs, with another's settings."""
        engine = engine_on(self.graphs[index], like, None)
        engine._assumed = like._assumed
        return engine

    def resolving(self, given: Any, index: int) -> list[Any]:
        """Leave out the accepted edges that one of the graphs points the other way."""
        graph, items = self.graphs[index], given if pd.api.types.is_list_like(given) else [given]
        turned = [(b, a) for a, b in graph.edges if (a, b) not in self.graph.edges]
        items = [tuple(item) if isinstance(item, list) else item for item in items]
        return [item for item in items if item is not None and item not in turned]


def audit_result(
    model: Any, data: Any, graph: Any, options: Options, *, engine: Any = None, lazily: bool = False
) -> tuple[Question, CounterfactualResult]:
    """Ask a question and answer it, under several graphs if some edges have no known direction."""
    found: list[Directions] = []

    def first_graph(
        engine: CounterfactualEngine, rows: Any, asked: Options
    ) -> tuple[CounterfactualEngine, Options]:
        found.append(directions := Directions(engine.graph, inputs_of([model], rows, asked)))
        resolving = directions.resolving(asked.resolving, 0)
        return directions.engine(engine, 0), replace(asked, resolving=resolving)

    question = ask(model, data, graph, options, engine=engine, lazily=lazily, directing=first_graph)
    if not found:
        question = remembering(question, model)
        return question, result_of(question)
    return question, _over_graphs(question, found[0], options)


def _over_graphs(first: Question, directions: Directions, options: Options) -> CounterfactualResult:
    """Count under every graph, and answer in full under the one that shows the least."""
    count, prepared, counted = len(directions.graphs), [], []
    with progress(count, "Auditing", "graph") as bar:
        for index in range(count):
            question = _under(first, directions, index, options) if index else first
            question, grounds = prepare(replace(question, brief=count > _IN_FULL))
            prepared.append((question, grounds))
            settings = replace(question.settings, n_boot=0)
            counted.append(
                result_given(replace(question, settings=settings, counts_only=True), grounds)
            )
            bar.update()

    assessments = [each._assessment for each in counted if each._assessment is not None]
    table = tabulate(first, assessments).assign(graph=directions.graphs)
    table.index = pd.Index(directions.labels, name="assumption")
    harm = table["harmed"] if first.rule.decides else first.rule.sign * table["mean_effect"]
    order = np.lexsort([harm.fillna(0), table["found"].eq(True)])
    weakest = int(order[0])
    others = [i for i in order.tolist() if i != weakest]
    cautions = _cautions(counted, assessments, directions.labels, [weakest, *others])
    if table["found"].nunique() > 1:
        text = "The possible graphs disagree, and the audit cannot say which of them is right."
        cautions.insert(0, Note(text, "graphs_disagree", "warning"))
    graphs = GraphRange(
        directions.graph,
        table,
        directions.doubts,
        tuple(assessments),
        weakest,
        tuple((examples_of(prepared[i][0]), prepared[i][1]) for i in others),
        tuple(cautions),
    )
    question, grounds = prepared[weakest]
    return result_given(replace(question, graphs=graphs), grounds)


def _under(first: Question, directions: Directions, index: int, options: Options) -> Question:
    """Put the question about the first graph to another, on the same rows and the same table."""
    engine = directions.engine(first.engine, index)
    resolving = directions.resolving(options.resolving, index)
    question = ask_again(first, engine=engine, resolving=resolving)
    question.engine.sampled_from_ = first.engine.sampled_from_
    notes = (*question.notes, *of_kind(first.notes, "sampled"))
    return replace(question, notes=notes, table=first.table, sample=first.sample)


def _cautions(
    counted: list[CounterfactualResult],
    assessments: list[Assessment],
    labels: list[str],
    order: list[int],
) -> list[Note]:
    """List the cautions that the first graph in `order` does not raise, each kind once."""
    notes, kinds = [], set[str]()
    for index in order:
        own = wording.cautions(counted[index]._question, counted[index]._totals, None)
        own += [note for note in assessments[index].notes if note.severity != "info"]
        for note in (note for note in own if note.kind not in kinds and index != order[0]):
            text = f"If {labels[index]}: {note.published()}"
            notes.append(Note(text, note.kind, note.severity))
        kinds.update(note.kind for note in own)
    return notes
