"""What becomes of fitted mechanisms if their noises are in truth correlated.

A column's parents then carry word of its noise u, and the fit has credited them with it. The
fitted score w is what is left: u = m + spread * w, where m is the mean of u given the parents. A
person keeps u, so w must make up for the change in m. This is exact for linear equations with
normal noise, and needs no refit. The setting is that of Kilbertus et al. (2019).
"""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from causalfair._utils.arrays import Floats, spread_sample
from causalfair.engines.base import CounterfactualEngine
from causalfair.engines.steps import MechanismStep
from causalfair.mechanisms.base import Mechanism
from causalfair.mechanisms.cases import Cases, Draws, Sample
from causalfair.mechanisms.conditional_mean import ConditionalMean
from causalfair.mechanisms.gaps import with_recorded_part
from causalfair.mechanisms.noise import Ranks
from causalfair.mechanisms.supplied import KnownEquation

_MAX_ROWS = 20_000


@dataclass(frozen=True)
class _Leak:
    """m for one column: noises that its parents reveal, and a regression for the others."""

    revealed: dict[Hashable, float]
    rest: ConditionalMean | None
    spread: float = 1.0


class CorrelatedNoise:
    """`steps` come in causal order, and `correlation` is labelled by their columns."""

    def __init__(
        self,
        engine: CounterfactualEngine,
        steps: Mapping[Hashable, MechanismStep],
        ranks: Mapping[Hashable, Ranks],
        correlation: pd.DataFrame,
    ) -> None:
        self.schema, self.steps, self.ranks = engine.schema_, steps, ranks
        self.leaks: dict[Hashable, _Leak] = {}
        training = engine.training_rows()[spread_sample(engine.n_training_rows, _MAX_ROWS)]
        choice, names = engine._chosen_mechanism, list(correlation.index)
        matrix, known = correlation.to_numpy(), dict[Hashable, Floats]()
        for i, name in enumerate(names):
            earlier = [j for j in range(i) if names[j] in engine.graph.ancestors(name)]
            # An equation that was not fitted has credited its parents with nothing.
            if not matrix[i, earlier].any() or isinstance(choice(name), KnownEquation):
                continue
            weights = np.linalg.solve(matrix[np.ix_(earlier, earlier)], matrix[i, earlier])
            causes = {names[j]: float(w) for j, w in zip(earlier, weights, strict=True) if w}
            self.leaks[name] = self._fit(name, causes, training, known, choice(name))
            explained = min(self._leak(name, training, known).var(), weights @ matrix[i, earlier])
            self.leaks[name] = replace(self.leaks[name], spread=float(np.sqrt(1 - explained)))

    def corrected(self) -> dict[Hashable, MechanismStep]:
        """The steps that the correlation changes."""
        return {
            name: replace(
                step, mechanism=with_recorded_part(step.mechanism, _Corrected(self, name))
            )
            for name, step in self.steps.items()
            if name in self.leaks
        }

    def shift(self, name: Hashable, cases: Cases) -> Floats:
        """What each case's fitted score must gain for its true noise to stay."""
        rows = np.zeros((2 * len(cases.values), len(self.schema.names)))
        rows[:, self.schema.positions(self.steps[name].parents)] = np.vstack(
            [cases.seen, cases.changed]
        )
        seen, changed = self._leak(name, rows, {}).reshape(2, -1)
        return np.asarray((seen - changed) / self.leaks[name].spread)

    def _fit(
        self,
        name: Hashable,
        causes: dict[Hashable, float],
        training: Floats,
        known: dict[Hashable, Floats],
        choice: object,
    ) -> _Leak:
        # A straight line took up only the straight part of the leak.
        parents, linear = self.steps[name].parents, choice == "linear"
        revealed = {
            cause: weight
            for cause, weight in causes.items()
            if not linear and {cause, *self.steps[cause].parents} <= set(parents)
        }
        others = [
            w * self._noise(c, training, known) for c, w in causes.items() if c not in revealed
        ]
        if not others:
            return _Leak(revealed, None)
        x, columns = training[:, self.schema.positions(parents)], self.schema.select(parents)
        sample = Sample(self.schema[name], columns, np.sum(others, axis=0), x)
        return _Leak(revealed, ConditionalMean(sample, linear=linear))

    def _leak(self, name: Hashable, rows: Floats, known: dict[Hashable, Floats]) -> Floats:
        leak, x = self.leaks[name], rows[:, self.schema.positions(self.steps[name].parents)]
        mean = np.zeros(len(rows)) if leak.rest is None else leak.rest(x)
        for cause, weight in leak.revealed.items():
            mean += weight * self._noise(cause, rows, known)
        return mean

    def _noise(self, name: Hashable, rows: Floats, known: dict[Hashable, Floats]) -> Floats:
        """The expected u of each row; `known` keeps those already worked out for these rows."""
        if name not in known:
            values = rows[:, self.schema.positions([name, *self.steps[name].parents])]
            recorded = self.schema[name].gap_state(values[:, 0]) == 0
            known[name] = np.zeros(len(rows))  # a gap shows nothing of the noise
            if recorded.any():
                known[name][recorded] = self.ranks[name].mean(
                    values[recorded, 0], values[recorded, 1:]
                )
            if name in self.leaks:
                known[name] = self._leak(name, rows, known) + self.leaks[name].spread * known[name]
        return known[name]


class _Corrected(Mechanism):
    def __init__(self, noise: CorrelatedNoise, name: Hashable) -> None:
        self.noise, self.name = noise, name
        self.random = noise.steps[name].random

    def move(self, cases: Cases, draws: Draws) -> Floats:
        ranks = self.noise.ranks[self.name]
        z = ranks.draw(cases, draws) + self.noise.shift(self.name, cases)[draws.case]
        return ranks.value(z, cases, draws.case)
