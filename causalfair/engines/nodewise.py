"""Engines that move one column at a time, each by its own mechanism."""

from abc import abstractmethod
from collections.abc import Hashable, Iterable
from contextlib import suppress
from copy import copy
from dataclasses import replace
from functools import cached_property, partial
from typing import Self

import numpy as np

from causalfair._utils.pickling import Cache
from causalfair._utils.progress import progress
from causalfair._utils.threads import in_parallel, one_thread
from causalfair.engines.intervention import Intervention
from causalfair.engines.refining import RefiningEngine
from causalfair.engines.steps import MechanismStep, NotIdentifiedError, Step
from causalfair.engines.structure import discover
from causalfair.graph import CausalGraph
from causalfair.inputs.columns import Schema
from causalfair.inputs.errors import ConvergenceError
from causalfair.inputs.notes import Note
from causalfair.mechanisms.base import Description, Mechanism
from causalfair.mechanisms.cases import Sample
from causalfair.mechanisms.formulas import Derived
from causalfair.mechanisms.nonparametric import fit_nonparametric
from causalfair.mechanisms.supplied import FittedClassifier, KnownEquation

_NAMED = 5
_THREADED_FROM = 20_000  # rows; in smaller fits, threads mostly wait for the interpreter


class NodewiseEngine(RefiningEngine):
    """An engine that moves one column at a time. A subclass supplies `fit_mechanism`."""

    def steps(self, change: Intervention, nodes: list[Hashable]) -> list[Step]:
        moving = self._leaders(change.affected(), nodes)
        for node in moving:
            self._conditioning(node).check_resolving(node, change.resolving)
        return [self._step(node) for node in moving]

    def assumptions(self) -> list[str]:
        return [
            "Each person keeps their rank in every ordered column, given its parents, and their "
            "Gumbel-max noise in every unordered one. Data cannot confirm either."
        ]

    @abstractmethod
    def fit_mechanism(self, sample: Sample) -> Mechanism:
        """For engine authors: fit the mechanism of one column to its training rows."""

    def learn(self) -> None:
        self._steps: dict[Hashable, MechanismStep] = {}
        self._variants = Cache()
        # Most audits never move the outcome, so its mechanism waits until it is needed.
        features = self._leaders(self._moving(), set(self.graph.nodes) - {self.graph.outcome})
        with progress(len(features), "Fitting", "column") as bar:
            for _ in in_parallel(self._step, features, most_threads=self._threads, each=8):
                bar.update()

    @property
    def _threads(self) -> int | None:
        """The most threads to fit in, or None for all."""
        return None if self._concurrent and len(self._training) >= _THREADED_FROM else 1

    def _replicated(self, nodes: tuple[Hashable, ...], count: int, refits: int) -> list[Self]:
        """Vary each step, and make as many engines as the node with the fewest has."""
        moving, engines = self._leaders(self._moving(), nodes), []
        by_node = []
        with progress(len(moving), "Varying the fit", "column") as bar:
            for varied in in_parallel(
                partial(self._varied, count, refits), moving, most_threads=self._threads, each=8
            ):
                by_node.append(varied)
                bar.update()
        for steps in zip(*by_node, strict=False) if moving else [()] * refits:
            engines.append(other := copy(self))
            other._steps = self._steps | dict(zip(moving, steps, strict=True))
        return engines

    def _varied(self, count: int, refits: int, node: Hashable) -> list[MechanismStep]:
        """Vary one node's step: by drawing its mechanism if possible, or else by refits."""
        step = self._step(node)
        rng = np.random.default_rng([self.seed_, self.schema_.names.index(node)])
        with suppress(ConvergenceError):
            sample = self._step_sample(node, step.parents)
            if drawn := step.mechanism.replicates(sample, count, rng):
                return [replace(step, mechanism=mechanism) for mechanism in drawn]
        steps = []
        for index in range(refits):
            half = self._on_rows(self._half(index))
            with suppress(ConvergenceError):
                steps.append(half._new_step(node))
        return steps

    def _changing(self, names: tuple[Hashable, ...]) -> Self:
        """Give a copy in which `names` take the place of the sensitive columns.

        What is derived, screened out or confounded is then judged for a change in them.
        """
        if (key := frozenset(names)) <= set(self.graph.sensitive):
            return self
        if key not in self._variants:
            other, known = copy(self), self._structure.derived
            outcome = None if self.graph.outcome in key else self.graph.outcome
            graph = CausalGraph(self.graph.to_networkx(), sensitive=names, outcome=outcome)
            chosen = [n for n in self.schema_.names if self._chosen_mechanism(n) is not None]
            with one_thread():
                other.graph, found = discover(
                    graph, self.schema_, self._training, {}, [*chosen, *known]
                )
            sources = {name: formula.source_names for name, formula in known.items()}
            derived = {**found.derived, **known}
            other._structure = replace(found, derived=derived, given={**found.given, **sources})
            other.schema_ = Schema(
                replace(c, derived=c.name in derived) for c in self.schema_.columns
            )
            other._steps, other._replicates = {}, Cache()
            self._variants[key] = other
        variant: Self = self._variants[key]
        for engine in (self, *self._variants.values()):
            variant._borrow_steps(engine)
        return variant

    @cached_property
    def _variants(self) -> Cache:
        """The copies that `_changing` has made, by the columns that they change."""
        return Cache()

    def _borrow_steps(self, other: Self) -> None:
        """Take over those of another engine's steps that this one would fit the same way."""
        for node in self._leaders(self._moving(), other._steps.keys() - self._steps.keys()):
            with suppress(NotIdentifiedError):
                if self._step_inputs(node) == other._step_inputs(node):
                    self._steps[node] = other._steps[node]

    def _step_inputs(self, node: Hashable) -> tuple[object, ...]:
        """Give all that decides how a node's step is fitted."""
        dummies = self._structure.dummies.get(node)
        return self._conditioning(node), self.schema_[node].derived, dummies and dummies.members

    def _step(self, node: Hashable) -> MechanismStep:
        """Give a node's step, fitting it when it is first needed."""
        if (node := self._structure.leader(node)) not in self._steps:
            self._steps[node] = self._new_step(node)
        return self._steps[node]

    def _new_step(self, node: Hashable) -> MechanismStep:
        # A known equation sees its parents' gaps as the table has them.
        fills = not isinstance(self._chosen_mechanism(node), KnownEquation | FittedClassifier)
        found = self._conditioning(node)
        return self._fitted_step(node, found, self.fit_mechanism, fill_parents=fills)

    def _fit_notes(self, read: Iterable[Hashable]) -> list[Note]:
        """Add a warning for each poorly fitting equation that the model's inputs rest on."""
        known = [name for name in read if name in self.graph.nodes]
        feeding = self._leaders(self._moving(), {*known, *self.graph.ancestors(*known)})
        poor = []
        for node in feeding:
            with suppress(NotIdentifiedError):  # the question itself will say so
                if misfit := self.describe(node).misfit:
                    poor.append(f"that of {node!r} {misfit}")
        if not poor:
            return super()._fit_notes(read)
        if len(poor) > _NAMED:
            poor[_NAMED:] = [f"and {len(poor) - _NAMED} more, in `summary()`"]
        text = (
            f"Effects that pass through a poorly fitting equation may be wrong: {'; '.join(poor)}."
        )
        return [*super()._fit_notes(read), Note(text, "poor_fit", "warning")]

    def describe(self, node: Hashable) -> Description:
        mechanism = self._step(node).mechanism
        return getattr(mechanism, "description", None) or super().describe(node)


class SequentialTransport(NodewiseEngine):
    """Moves each value to the same rank given its parents, assuming no parametric family.

    This is the sequential transport of Fernandes Machado, Charpentier and Gallic. Conditional
    laws are estimated within each group by a random forest. Ties make a rank an interval, and
    unordered columns keep their Gumbel-max noise.

    Parameters
    ----------
    graph : CausalGraph
    derived : dict, optional
        Columns that are computed from others, as in ``{"ratio": lambda d: d.debt / d.income}``.
        The usual kinds are detected without this.
    random_state : int or None
        Seeds the draws.
    """

    takes_weights = True

    def __init__(
        self, graph: CausalGraph, *, derived: Derived | None = None, random_state: int | None = 0
    ) -> None:
        self.graph = graph
        self.derived = derived
        self.random_state = random_state

    @property
    def _concurrent(self) -> bool:
        return True

    def fit_mechanism(self, sample: Sample) -> Mechanism:
        return fit_nonparametric(sample)
