"""Engines that move one column at a time, each by its own mechanism."""

from abc import abstractmethod
from collections.abc import Callable, Hashable
from contextlib import suppress
from copy import copy
from dataclasses import replace
from typing import Self

import numpy as np

from causalfair._utils.progress import progress
from causalfair._utils.threads import in_parallel, one_thread
from causalfair.engines.base import N_REFITS, CounterfactualEngine
from causalfair.engines.simulation.intervention import Intervention
from causalfair.engines.simulation.latent_confounders import Conditioning, conditioning
from causalfair.engines.simulation.steps import MechanismStep, Step
from causalfair.inputs.errors import ConvergenceError
from causalfair.mechanisms.core.base import Description, Mechanism
from causalfair.mechanisms.core.cases import Sample

_N_DRAWN = 24  # replicates, where none needs a refit
_THREADED_FROM = 2000  # rows; in smaller fits, threads mostly wait for the interpreter


class NodewiseEngine(CounterfactualEngine):
    """An engine that moves one column at a time. A subclass supplies `fit_mechanism`."""

    def steps(self, change: Intervention, nodes: list[Hashable]) -> list[Step]:
        moving = [node for node in change.affected() if node in nodes]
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
        """For engine authors: the mechanism of one column, fitted to its training rows."""

    def learn(self) -> None:
        self._steps: dict[Hashable, MechanismStep] = {}
        # Most audits never move the outcome, so its mechanism waits until it is needed.
        features = [node for node in self._moving() if node != self.graph.outcome]
        with progress(len(features), "Fitting", "column") as bar:
            for _ in in_parallel(self._step, features, most_threads=self._threads, each=8):
                bar.update()

    @property
    def _threads(self) -> int | None:
        return None if self._concurrent and len(self.training_) >= _THREADED_FROM else 1

    def _replicated(self, nodes: tuple[Hashable, ...]) -> list[Self]:
        """As many as the node with the fewest has."""
        moving, engines = [node for node in self._moving() if node in nodes], []
        by_node = []
        with progress(len(moving), "Varying the fit", "column") as bar:
            for varied in in_parallel(self._varied, moving, most_threads=self._threads, each=8):
                by_node.append(varied)
                bar.update()
        for steps in zip(*by_node, strict=False) if moving else [()] * N_REFITS:
            engines.append(other := copy(self))
            other._steps = self._steps | dict(zip(moving, steps, strict=True))
        return engines

    def _varied(self, node: Hashable) -> list[MechanismStep]:
        step, found = self._step(node), self._conditioning(node)
        rng = np.random.default_rng([self.seed_, self.schema_.names.index(node)])
        with suppress(ConvergenceError):
            sample = self.training_sample(node, step.parents)
            if drawn := step.mechanism.replicates(sample, _N_DRAWN, rng):
                return [replace(step, mechanism=mechanism) for mechanism in drawn]
        steps, half = [], copy(self)
        for index in range(N_REFITS):
            half.training_ = self.training_[self._half(index)]
            with suppress(ConvergenceError):
                mechanism = self.fit_mechanism(half.training_sample(node, found.given))
                steps.append(found.step(step.column, mechanism))
        return steps

    def _step(self, node: Hashable) -> MechanismStep:
        if node not in self._steps:
            found = self._conditioning(node)
            with one_thread():
                mechanism = self.fit_mechanism(self.training_sample(node, found.given))
            self._steps[node] = found.step(self.schema_[node], mechanism)
        return self._steps[node]

    def _steps_setting(
        self, names: tuple[Hashable, ...], nodes: list[Hashable]
    ) -> Callable[[Intervention], list[Step]]:
        if not self.graph.confounded or set(names) == set(self.graph.sensitive):
            return lambda change: self.steps(change, nodes)

        def step(node: Hashable, change: Intervention) -> Step:
            """What a hidden cause allows depends on which columns are set."""
            found = self._conditioning(node, names)
            found.check_resolving(node, change.resolving)
            if (node, found) not in self._steps:
                with one_thread():
                    mechanism = self.fit_mechanism(self.training_sample(node, found.given))
                self._steps[node, found] = found.step(self.schema_[node], mechanism)
            return self._steps[node, found]

        return lambda change: [step(node, change) for node in change.affected() if node in nodes]

    def _conditioning(self, node: Hashable, changed: tuple[Hashable, ...] = ()) -> Conditioning:
        return conditioning(self.graph, self.schema_, node, changed)

    def describe(self, node: Hashable) -> Description:
        mechanism = self._step(node).mechanism
        return getattr(mechanism, "description", None) or super().describe(node)
