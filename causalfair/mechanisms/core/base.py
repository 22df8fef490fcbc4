"""What every mechanism must do, and what more it can offer."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from causalfair._utils.arrays import Floats
from causalfair._utils.weights import variance
from causalfair.inputs.encoding.columns import Column
from causalfair.inputs.errors import InputError
from causalfair.mechanisms.core.abduction import Abduction, GumbelNoise, NoNoise, RankNoise
from causalfair.mechanisms.core.cases import Cases, Draws, Probabilities, Sample
from causalfair.mechanisms.core.ranks import LevelRanks, Ranks, equation_ranks


@dataclass(frozen=True)
class Description:
    """A node's row in an engine's ``summary()``."""

    family: str
    equation: str
    fit: float = np.nan
    fit_measure: str = ""
    aic: float = np.inf  # comparable between the families for one column
    misfit: str = ""  # how the fit departs from held-out rows, if it clearly does


class LevelChances(NamedTuple):
    """A law over a few values: a function from rows of parents to chances, and the values."""

    probabilities: Probabilities
    values: Floats


class Mechanism(ABC):
    """The law of a column given its parents, and the noise that a person carries with them.

    A mechanism must `move`. One that is not `random`, or that has `level_chances` or `ranks`,
    also gets `abduction`. The plot of its fit, the export to dowhy and `sensitivity` use those.

    Attributes
    ----------
    description : Description, optional
    random : bool
        False where a case has a single counterfactual, so needs no draws.
    takes_weights : bool
        Set it to True if `fit` uses ``sample.weights``. Otherwise a weighted fit refuses it.
    """

    description: Description
    random = True
    takes_weights = False

    def fit(self, sample: Sample) -> "Mechanism":
        """Learn from training rows, and return the fitted mechanism: this one, or another.

        It is called on a copy of what was passed in ``mechanisms=``.
        """
        return self

    @abstractmethod
    def move(self, cases: Cases, draws: Draws) -> Floats:
        """The counterfactual value for each draw."""

    def replicates(self, sample: Sample, count: int, rng: np.random.Generator) -> list["Mechanism"]:
        """Copies that stray from this fit as far as it strays from the truth.

        They measure an audit's fitting error. Where the list is empty, the engine refits the
        mechanism on random halves of the rows instead.
        """
        return []

    def level_chances(self, column: Column) -> LevelChances | None:
        """The chances of the column's values, where it has few."""
        return None

    def ranks(self, sample: Sample, *, additive: bool = False) -> Ranks | None:
        """The noise as a standard normal score; None where it has no order or is unknown.

        With `additive`, the score of an equation's noise is that noise over its spread.
        """
        if sample.column.unordered:
            return None
        if (levels := self.level_chances(sample.column)) is not None:
            return LevelRanks(*levels)
        return None if self.random else equation_ranks(self, sample, additive)

    def abduction(self, sample: Sample) -> Abduction:
        """The mechanism as an equation in explicit noise, which can also make new people."""
        if (ranks := self.ranks(sample)) is not None:
            return RankNoise(ranks, sample.column)
        if (levels := self.level_chances(sample.column)) is not None:
            return GumbelNoise(levels.probabilities, len(levels.values))
        if self.random:
            raise InputError(
                f"The mechanism of {sample.column.name!r} is random, but does not say what its "
                "noise is. Give it `level_chances`, `ranks` or `abduction`."
            )
        return NoNoise(self, float(sample.y[0]), sample.x[0])


class Constant(Mechanism):
    """A column that never varied in training."""

    random = False
    description = Description("constant", "")

    def move(self, cases: Cases, draws: Draws) -> Floats:
        return cases.values[draws.case]

    def replicates(self, sample: Sample, count: int, rng: np.random.Generator) -> list[Mechanism]:
        return [self] * count


def explained_variance(y: Floats, predicted: Floats, weights: Floats | None = None) -> float:
    if np.ptp(y) == 0:
        return np.nan
    return float(1 - variance(y - predicted, weights) / variance(y, weights))


def explained_deviance(log_likelihood: float, counts: Floats) -> float:
    """McFadden's R²: the gain over knowing only the share of each level."""
    counts = counts[counts > 0]
    baseline = counts @ np.log(counts / counts.sum())
    return float(1 - log_likelihood / baseline) if baseline < 0 else np.nan
