"""An audit's question, put again under another graph."""

from collections.abc import Mapping
from typing import Any

from pandas.api.types import is_list_like
from sklearn.base import clone

from causalfair.counterfactuals.options import Options
from causalfair.counterfactuals.question import Question, ask
from causalfair.engines.base import CounterfactualEngine
from causalfair.graph import CausalGraph
from causalfair.inputs.errors import InputError, InputTypeError, listing
from causalfair.inputs.notes import Note


def read_rivals(rivals: Any, graph: CausalGraph) -> dict[str, Any]:
    """Graphs or engines by name."""
    if isinstance(rivals, Mapping):
        named = {str(name): rival for name, rival in rivals.items()}
    else:
        listed = rivals if is_list_like(rivals) else [] if rivals is None else [rivals]
        named = {f"graph {i}": rival for i, rival in enumerate(listed, start=1)}
    for name, rival in named.items():
        other = rival.graph if isinstance(rival, CounterfactualEngine) else rival
        if not isinstance(other, CausalGraph):
            raise InputTypeError(
                f"The rival {name!r} must be a CausalGraph or an engine, not "
                f"{type(other).__name__}."
            )
        if other.sensitive != graph.sensitive:
            raise InputError(
                f"The rival {name!r} has other sensitive columns ({listing(other.sensitive)}) "
                f"than the audit ({listing(graph.sensitive)}), so answers another question."
            )
    return named


def under_rival(
    question: Question, model: Any, name: str, rival: Any
) -> tuple[Question, list[Note]]:
    """The question, and what the reader must know about it."""
    engine, settings, notes = question.engine, question.settings, []
    if isinstance(rival, CausalGraph):
        columns = [n for n in rival.nodes if n != rival.outcome or n in question.data.columns]
        lacking = [n for n in columns if n not in engine.schema_.names]
        rival = _with_graph(engine, rival, refit=not lacking)
        if lacking:
            text = f"Fitted on the audited rows, as the engine's lack {listing(lacking)}."
            notes.append(Note(text, "refitted"))
    graph = rival.graph
    # What a graph lacks passes on nothing, so there is nothing to accept.
    edges = [*graph.edges, *((n, graph.outcome) for n in graph.nodes if graph.outcome is not None)]
    items: tuple[Any, ...] = settings.resolving
    resolving = [
        (item[0], graph.outcome) if _enters_model(item, engine.graph) else item for item in items
    ]
    if graph.outcome is None and any(_enters_model(i, engine.graph) for i in settings.resolving):
        raise InputError(f"The rival {name!r} needs an `outcome` for the edges in `resolving`.")
    options = Options(
        cluster=False,
        to=None if settings.to is None else question.destinations.goals[question.candidates()[0]],
        threshold=settings.threshold,
        tolerance=settings.tolerance,
        relative=settings.relative,
        pos_label=settings.pos_label,
        favorable=settings.favorable,
        resolving=[item for item in resolving if item in graph.nodes or item in edges],
        n_draws=settings.n_draws,
    )
    again = ask(model, question.data, rival, options)
    again.engine._refuse_weights("Unlike `audit`, this analysis")
    notes += [note for note in again.notes if note not in question.notes]
    return again, [Note(f"Under the rival {name!r}: {n}", n.kind, n.severity) for n in notes]


def _enters_model(item: Any, graph: CausalGraph) -> bool:
    return isinstance(item, tuple) and item[1] == graph.outcome


def _with_graph(engine: CounterfactualEngine, graph: CausalGraph, refit: bool) -> Any:
    """The same kind of engine, fitted on the same rows where they hold the graph's columns."""
    settings = engine.get_params(deep=False)
    if "graph" not in settings:
        raise InputError(f"{type(engine).__name__} takes no other graph. Pass rival engines.")
    changes: dict[str, Any] = {"graph": graph}
    if settings.get("mechanisms"):
        changes["mechanisms"] = {
            n: m for n, m in settings["mechanisms"].items() if n in graph.nodes
        }
    return engine._refitted_with(**changes) if refit else clone(engine).set_params(**changes)
