"""Engines that move one column at a time, each by its own mechanism."""

from abc import abstractmethod
from collections.abc import Hashable

from causalfair._utils.progress import progress
from causalfair._utils.threads import in_parallel, one_thread
from causalfair.engines.base import CounterfactualEngine
from causalfair.engines.simulation.intervention import Intervention
from causalfair.engines.simulation.latent_confounders import Conditioning, conditioning
from causalfair.engines.simulation.steps import MechanismStep, Step
from causalfair.mechanisms.core.base import Description, Mechanism
from causalfair.mechanisms.core.cases import Sample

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
        threads = None if self._concurrent and len(self.training_) >= _THREADED_FROM else 1
        with progress(len(features), "Fitting", "column") as bar:
            for _ in in_parallel(self._step, features, most_threads=threads, each=8):
                bar.update()

    def _step(self, node: Hashable) -> MechanismStep:
        if node not in self._steps:
            found = self._conditioning(node)
            with one_thread():
                mechanism = self.fit_mechanism(self.training_sample(node, found.given))
            self._steps[node] = found.step(self.schema_[node], mechanism)
        return self._steps[node]

    def _conditioning(self, node: Hashable) -> Conditioning:
        return conditioning(self.graph, self.schema_, node)

    def describe(self, node: Hashable) -> Description:
        mechanism = self._step(node).mechanism
        return getattr(mechanism, "description", None) or super().describe(node)
