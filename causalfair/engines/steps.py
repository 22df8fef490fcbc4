"""The steps by which columns move, and what each must be given where there are hidden causes."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Hashable
from dataclasses import dataclass, field, replace

import numpy as np

from causalfair._utils.arrays import Floats, Ints
from causalfair.engines.intervention import Resolving
from causalfair.graph import CausalGraph
from causalfair.graph.dag import entanglement
from causalfair.inputs.columns import Column, Dummies, Schema
from causalfair.inputs.errors import GraphError, listing
from causalfair.mechanisms.base import Mechanism
from causalfair.mechanisms.cases import Cases, Draws, Sample
from causalfair.mechanisms.noise import Abduction

_COARSE_FROM = 0.2  # the share of rows at one value


@dataclass(frozen=True)
class PairedDraws(Draws):
    """Draws with a second uniform number each, independent of the first."""

    spare: Floats = field(kw_only=True)


class Step(ABC):
    """Moves some columns together, given others as seen and as changed.

    Attributes
    ----------
    columns, parents : tuple of column names
        A row moves only if one of `parents` has changed.
    random : bool
        False where a case has a single counterfactual, so needs no draws.
    """

    columns: tuple[Hashable, ...]
    parents: tuple[Hashable, ...]
    random: bool
    paired = False  # whether its random draws are `PairedDraws`

    @abstractmethod
    def move(self, cases: Cases, draws: Draws) -> tuple[Floats, Ints]:
        """Return rows of new values, and the row that each draw takes."""


@dataclass
class MechanismStep(Step):
    """Moves one column by its mechanism, and keeps the values valid."""

    column: Column
    parents: tuple[Hashable, ...]
    mechanism: Mechanism
    paired: bool = False

    def __post_init__(self) -> None:
        self.columns, self.random = (self.column.name,), self.mechanism.random

    def move(self, cases: Cases, draws: Draws) -> tuple[Floats, Ints]:
        values = cases.values[:, 0]
        moved = self.mechanism.move(Cases(values, cases.seen, cases.changed), draws)
        moved = self.column.make_valid(moved, values[draws.case])
        return moved[:, None], np.arange(len(moved))


@dataclass
class DummiesStep(MechanismStep):
    """Moves a set of dummies as one category."""

    column: Dummies

    def __post_init__(self) -> None:
        self.columns, self.random = self.column.members, self.mechanism.random

    def move(self, cases: Cases, draws: Draws) -> tuple[Floats, Ints]:
        levels = replace(cases, values=self.column.level_of(cases.values))
        return self.column.patterns, self.mechanism.move(levels, draws).astype(np.intp)


class NotIdentifiedError(GraphError):
    """A hidden cause keeps an engine from telling how a column would move."""


def _is_coarse(column: Column) -> bool:
    """Whether a value leaves much of its row's noise unknown."""
    return column.unordered or bool(column.counts.max() >= _COARSE_FROM * column.counts.sum())


@dataclass(frozen=True)
class Conditioning:
    """The columns given which a column keeps its rank, where it is moved on its own."""

    given: tuple[Hashable, ...]
    held: tuple[Hashable, ...] = ()  # read at their factual values, as they only tell of the noise
    moving: tuple[Hashable, ...] = ()  # partners, which must keep their own noise

    def step(self, column: Column, mechanism: Mechanism) -> MechanismStep:
        """Make the step that moves a column by a mechanism fitted on these columns."""
        if self.held:
            mechanism = _Holding(mechanism, [self.given.index(name) for name in self.held])
        if isinstance(column, Dummies):
            return DummiesStep(column, self.given, mechanism)
        return MechanismStep(column, self.given, mechanism)

    def check_resolving(self, node: Hashable, resolving: Resolving) -> None:
        """Refuse a resolved path through a column that shares the node's hidden cause.

        Held while its causes change, that column would no longer stand for its noise.
        """
        cut = any(map(resolving.into, (node, *self.moving)))
        if self.moving and (cut or resolving.columns.intersection(self.moving)):
            raise NotIdentifiedError(
                f"The path-specific counterfactual of {node!r} is not identified: it shares a "
                f"hidden cause with {listing(self.moving)}, so the paths through them cannot be "
                "told from the others. Only the total effect is: ask without `resolving`."
            )


def conditioning(graph: CausalGraph, schema: Schema, node: Hashable) -> Conditioning:
    """Choose what a node must be given to allow for hidden causes, or refuse if nothing does."""
    if not graph.confounded:
        return Conditioning(graph.parents(node))
    found = entanglement(graph, node)
    reached = {*graph.sensitive, *graph.descendants(*graph.sensitive)}
    sensitive = tuple(name for name in found.partners if name in graph.sensitive)
    moving = tuple(name for name in found.partners if name in reached and name not in sensitive)
    if sensitive:
        causes = set().union(*map(graph.parents, (node, *found.partners)))
        if causes.intersection(sensitive):
            raise _refusal(
                graph,
                node,
                f"is not identified: hidden causes link it to {listing(sensitive)}, so the data "
                f"cannot tell their effect from that of a change in {listing(sensitive)}",
            )
        # This is the front door. It takes parents that move while what they rest on does not.
        if moving or not reached.isdisjoint(set().union(*map(graph.parents, found.partners))):
            raise _refusal(
                graph,
                node,
                f"is not identified by its rank: hidden causes link it both to "
                f"{listing(sensitive)} and to columns that move",
            )
    if coarse := [name for name in moving if _is_coarse(schema[name])]:
        raise _refusal(
            graph,
            node,
            f"is not identified: it shares a hidden cause with {listing(coarse)}, which also "
            "affects it, and whose few values do not reveal a person's noise",
        )
    return Conditioning(found.given, sensitive, moving)


def check_joint(
    graph: CausalGraph, together: Collection[Hashable], given: Collection[Hashable]
) -> None:
    """Refuse to move columns as one if a hidden cause links them to what they are given.

    Hidden causes among the columns themselves do no harm.
    """
    if not graph.confounded:
        return
    tied = {*graph.sensitive, *graph.descendants(*graph.sensitive)}.intersection(given)
    for node in together:
        partners = entanglement(graph, node, [*together, *given]).partners
        if linked := [partner for partner in partners if partner in tied]:
            raise _refusal(
                graph,
                node,
                f"is not identified by joint transport: hidden causes link it to "
                f"{listing(linked)}, on which the map is conditional. `StructuralModel` allows "
                "for more such graphs",
            )


def _refusal(graph: CausalGraph, node: Hashable, reason: str) -> NotIdentifiedError:
    remedy = "Measure the hidden cause and add it as a column, or state that it is absent."
    if node == graph.outcome and not graph.children(node):
        remedy = "The features can still move: drop the outcome column, or audit a model."
    return NotIdentifiedError(f"The counterfactual of {node!r} {reason}. {remedy}")


def unheld(mechanism: Mechanism) -> Mechanism:
    """Give the mechanism as it was fitted, without any `_Holding` around it."""
    return mechanism.mechanism if isinstance(mechanism, _Holding) else mechanism


class _Holding(Mechanism):
    """A mechanism that reads some of its columns as they were seen."""

    def __init__(self, mechanism: Mechanism, positions: list[int]) -> None:
        self.mechanism, self.positions = mechanism, positions
        self.random = mechanism.random
        if hasattr(mechanism, "description"):
            self.description = mechanism.description

    def move(self, cases: Cases, draws: Draws) -> Floats:
        changed = cases.changed.copy()
        changed[:, self.positions] = cases.seen[:, self.positions]
        moved = self.mechanism.move(Cases(cases.values, cases.seen, changed), draws)
        stays = (changed == cases.seen).all(axis=1)[draws.case]
        moved[stays] = cases.values[draws.case][stays]
        return moved

    def abduction(self, sample: Sample) -> Abduction:
        return self.mechanism.abduction(sample)

    def replicates(self, sample: Sample, count: int, rng: np.random.Generator) -> list[Mechanism]:
        return [_Holding(m, self.positions) for m in self.mechanism.replicates(sample, count, rng)]
