"""Laws that can say how they would have come out on other samples, without being refitted."""

from typing import Any, Protocol, runtime_checkable

import numpy as np
from scipy import linalg

from causalfair._utils.arrays import Floats
from causalfair.mechanisms.core.cases import Sample


@runtime_checkable
class Replicable(Protocol):
    def replicates(self, sample: Sample, count: int, rng: np.random.Generator) -> list[Any]: ...


def replicates_of(law: object, sample: Sample, count: int, rng: np.random.Generator) -> list[Any]:
    """Empty where the law cannot say."""
    return law.replicates(sample, count, rng) if isinstance(law, Replicable) else []


def balanced_normals(size: int, count: int, rng: np.random.Generator) -> Floats:
    """Standard normal vectors, as columns, with exact second moments if they are enough."""
    draws = rng.standard_normal((size, count))
    if size > count:
        return draws
    left, _, right = linalg.svd(draws, full_matrices=False)
    return np.asarray(np.sqrt(count) * left @ right)


def error_axes(information: Floats, least: Floats) -> Floats:
    """A root of the inverse of `information`, which is first raised to the diagonal `least`.

    A level that a group never showed has almost no information. Its coefficient lies far out, and
    a normal law of that width would reach back to chances that the data rule out.
    """
    spectrum, axes = linalg.eigh(information, np.diag(least))
    # The symmetric root, since rounding decides the axes' signs.
    return np.asarray(axes / np.sqrt(np.maximum(spectrum, 1)) @ axes.T * np.sqrt(least))


def widened(root: Floats, outer: Floats) -> Floats:
    """In each direction, the model's own variance or the sandwich's, whichever is larger."""
    excess, axes = linalg.eigh(root.T @ outer @ root)
    return np.asarray(root @ (axes * np.sqrt(np.maximum(excess, 1))) @ axes.T)
