"""Whether the total effect of the sensitive column is identified, according to dowhy."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from functools import partial

import networkx as nx

from causalfair.graph.dag import Dag, require_directed
from causalfair.inputs.errors import listing
from causalfair.inputs.notes import Note
from causalfair.report.document import Document, Result, Section

_MAX_FRONT_DOOR_CANDIDATES = 10  # dowhy tries every subset


@dataclass(frozen=True, repr=False)
class Identification(Result):
    """The result of `CausalGraph.identify`.

    Attributes
    ----------
    method : {"adjustment", "front door", "no path", None}
        None where no method was found.
    columns : tuple
        The columns to adjust for, or those of the front door.
    """

    method: str | None
    columns: tuple[Hashable, ...]
    sensitive: tuple[Hashable, ...]
    outcome: Hashable
    notes: tuple[Note, ...] = ()

    @property
    def identified(self) -> bool:
        """Whether a method was found."""
        return self.method is not None

    def _document(self) -> Document:
        names = listing(self.columns, 30)
        ending = {
            "no path": "is zero, as no path leads there",
            "adjustment": f"is identified by adjusting for {names}"
            if self.columns
            else "is identified with no adjustment: it is the gap between the groups",
            "front door": f"is identified by the front door through {names}",
            None: "is not identified by adjustment, nor by a front door: a hidden cause opens a "
            "back door that no set of columns closes",
        }[self.method]
        finding = f"The total effect of {listing(self.sensitive)} on {self.outcome!r} {ending}."
        scope = (
            "This holds if the graph is right, and is about averages. One person's "
            "counterfactual also rests on the assumptions of an engine."
        )
        return Document(
            "Identification", finding, [Section("Notes", [[*self.notes, scope]])], publishable=True
        )


def identify(graph: Dag, outcome: Hashable) -> Identification:
    """Seek an adjustment set, and failing that a front door, for the total effect on `outcome`."""
    require_directed(graph, "`identify`")
    result = partial(Identification, sensitive=graph.sensitive, outcome=outcome)
    if outcome not in graph.descendants(*graph.sensitive):
        return result("no path", ())
    # dowhy's `identify_effect` runs every search at once, which takes exponential time.
    from dowhy.causal_identifier import auto_identifier

    declared = graph.to_networkx()
    kept = {outcome, *graph.sensitive}.union(
        *(nx.ancestors(declared, node) for node in (outcome, *graph.sensitive))
    )
    alias = {node: f"n{i:04}" for i, node in enumerate(sorted(kept, key=str))}
    observed = [node for node in graph.nodes if node in kept]
    question = (
        nx.relabel_nodes(declared.subgraph(kept), alias),
        [alias[node] for node in graph.sensitive],
        [alias[outcome]],
        [alias[node] for node in observed],
    )

    def columns(aliases: Iterable[str]) -> tuple[Hashable, ...]:
        chosen = set(aliases)
        return tuple(node for node in observed if alias[node] in chosen)

    if found := auto_identifier.identify_generalized_adjustment_set(*question):
        return result("adjustment", columns(found[0].get_adjustment_variables()))
    candidates = kept.intersection(graph.descendants(*graph.sensitive)) - {outcome}
    notes = [
        Note("Instruments and the rarer formulas of do-calculus were not tried.", "search_limit")
    ]
    if len(candidates) > _MAX_FRONT_DOOR_CANDIDATES:
        notes.append(
            Note(
                f"No front door was sought, as there are over {_MAX_FRONT_DOOR_CANDIDATES} "
                "mediators.",
                "search_limit",
                "caution",
            )
        )
    elif door := auto_identifier.identify_frontdoor(*question):
        return result("front door", columns(door))
    return result(None, (), notes=tuple(notes))
