"""How far apart two people are: a distance fitted on some rows, which can place new ones."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pandas as pd

from causalfair._utils.arrays import Bools, Floats, Ints, on_distinct
from causalfair._utils.pickling import Portable
from causalfair.inputs.encoding.one_hot import Encoding
from causalfair.inputs.errors import InputError, listing
from causalfair.inputs.notes import Note
from causalfair.inputs.quantities import Quantity, read_quantities, with_numbers
from causalfair.inputs.settings import check_choice
from causalfair.metrics.gap_states import Marks, gap_marks
from causalfair.metrics.geometry.filling import Filling, Part
from causalfair.metrics.geometry.whitening import blind_axes, given_whitener, standardise, whitener

Metric: TypeAlias = str | Callable[[Floats, Floats], float]

METRICS = ("mahalanobis", "seuclidean", "gower", "blind", "euclidean", "cityblock", "chebyshev")
_UNSCALED = ("euclidean", "cityblock", "chebyshev")
_NO_GAPS = Filling()
_COVARIANCES = ("sample", "pooled", "shrunk")


class Sums(NamedTuple):
    """Up to a shift, point i is the sum over k of ``weight[i, k] * atoms[atom[i, k]]``.

    With one term for each feature, an inner product costs no more for hundreds of categories.
    """

    atoms: Floats
    atom: Ints
    weight: Floats
    hot: Bools  # the terms that pick an atom; the others scale one

    def take(self, rows: Bools) -> "Sums":
        return self._replace(atom=self.atom[rows], weight=self.weight[rows])

    def centred(self, unit: float) -> tuple[Floats, Ints, Floats]:
        """The same around the points' mean, with small terms so that little can cancel."""
        atoms, weight = self.atoms / unit, self.weight.copy()
        for picked in self.atom.T[self.hot]:
            shares = np.bincount(picked, minlength=len(atoms)) / len(picked)
            atoms[shares > 0] -= shares @ atoms
        scaled, numbers = self.atom[0, ~self.hot], weight[:, ~self.hot]
        axes, mixture = np.linalg.qr(atoms[scaled].T)
        atoms[scaled], weight[:, ~self.hot] = axes.T, (numbers - numbers.mean(axis=0)) @ mixture.T
        return atoms, self.atom, weight


@dataclass(frozen=True, eq=False)
class Distance:
    """Two rows are as far apart as their points, by `norm`.

    ``cdist(distance.embed(a), distance.embed(b), distance.norm)`` gives all the distances.
    """

    name: str
    encoding: Encoding
    norm: Any = "euclidean"  # "euclidean", "cityblock", "chebyshev" or a function
    centre: Floats | float = 0.0
    factor: Floats | float = 1.0
    mapping: Floats | None = None
    grid: float = 0.0  # points are rounded to this, so that an ignored difference is exactly 0
    notes: tuple[Note, ...] = ()
    filling: Filling = _NO_GAPS
    quantities: tuple[Quantity, ...] = ()

    def codes(self, features: pd.DataFrame, *, allow_unseen: bool = False) -> Floats:
        features = with_numbers(features, self.quantities)
        return self.encoding.codes(self.filling(features), allow_unseen=allow_unseen)

    def embed(self, features: pd.DataFrame, *, allow_unseen: bool = False) -> Floats:
        """Rows as points. Equal rows get equal points."""
        codes = self.codes(features, allow_unseen=allow_unseen)
        return on_distinct(self.place, self.encoding.expand(codes))

    def place(self, matrix: Floats) -> Floats:
        """Encoded rows as points."""
        points: Floats = (matrix - self.centre) * self.factor
        if self.mapping is not None:
            points = points @ self.mapping
        return np.round(points / self.grid) * self.grid + 0.0 if self.grid else points

    def sums(self, codes: Floats) -> Sums | None:
        """Coded rows as sums, where those have fewer terms than the points have coordinates."""
        encoding = self.encoding
        width = len(encoding.rounding)
        if codes.shape[1] >= (width if self.mapping is None else self.mapping.shape[1]):
            return None
        atoms = np.reshape(self.factor, (-1, 1)) * (
            np.eye(width) if self.mapping is None else self.mapping
        )
        return Sums(atoms, *encoding.entries(codes), encoding.hot)


def fit_distance(
    features: pd.DataFrame,
    metric: Metric = "mahalanobis",
    *,
    covariance: Any = None,
    groups: Ints | None = None,
    marks: Mapping[Hashable, Marks] | None = None,
) -> Distance:
    """Learn scales and covariances from `features`; `groups` holds codes 0, 1, ...

    `marks` are the gaps of those columns for which they are known already.
    """
    _check_settings(metric, covariance, groups)
    if len(features) < 2 or features.shape[1] == 0:
        raise InputError("Comparing people needs at least two rows and one feature.")
    quantities = read_quantities(features)
    features = with_numbers(features, quantities)
    own = callable(metric) or not isinstance(covariance, str | None)
    # Where no scale is learned, a code distorts none, and is far from every amount as it is.
    found = {
        n: gap_marks(v, codes=not own and metric not in _UNSCALED) for n, v in features.items()
    }
    if own and (gapped := [name for name, each in found.items() if each]):
        raise InputError(
            f"{listing(gapped)} has missing values, and your own `metric` or `covariance` does not "
            "say how far a gap is from a value. Fill them, or use a named metric on its own."
        )
    known = {} if own else {name: each for name, each in (marks or {}).items() if name in found}
    filling = Filling.learn(features, found | known, equidistant=metric == "gower")
    distance = _fit(filling(features), features.shape[1], metric, covariance, groups)
    notes = (*distance.notes, *filling.notes)
    return replace(distance, filling=filling, quantities=quantities, notes=notes)


def _fit(
    features: pd.DataFrame, n_features: int, metric: Metric, covariance: Any, groups: Ints | None
) -> Distance:
    encoding = Encoding.learn(features, rank_ordered=metric == "gower")
    if callable(metric):
        return Distance(getattr(metric, "__name__", "custom"), encoding, Portable(metric))
    if metric in _UNSCALED:
        return Distance(metric, encoding, metric)
    matrix = encoding.matrix(features)
    centre, factor = standardise(matrix, encoding.rounding)
    standard = Distance(metric, encoding, centre=centre, factor=factor)
    if metric == "seuclidean":
        return standard
    if metric == "gower":
        # Two different categories differ in two indicators, and an amount with gaps in two parts.
        parts = np.repeat([isinstance(name, Part) for name in features], encoding.widths)
        ranges = np.where(encoding.indicators | parts, 2, np.ptp(matrix, axis=0)) * n_features
        factor = np.divide(1, ranges, out=np.zeros(len(ranges)), where=(factor > 0) | parts)
        return Distance(metric, encoding, "cityblock", matrix.min(axis=0), factor)
    if covariance is None or isinstance(covariance, str):
        return _estimated(standard, matrix, covariance, groups)
    mapping = given_whitener(covariance, encoding)
    given = Distance(metric, encoding, centre=centre, mapping=mapping)
    if mapping.shape[1] == len(mapping):
        return given
    note = Note(
        "The covariance matrix is singular, so differences in its null space are ignored.",
        "singular_covariance",
        "caution",
    )
    size = float((np.ptp(matrix, axis=0) @ np.abs(mapping)).max())
    return replace(given, grid=_grid(size), notes=(note,))


def _check_settings(metric: Metric, covariance: Any, groups: Ints | None) -> None:
    if not callable(metric):
        check_choice("metric", metric, METRICS)
    if covariance is not None and metric != "mahalanobis":
        raise InputError('`covariance` applies only to `metric="mahalanobis"`. Leave it out.')
    if isinstance(covariance, str):
        check_choice("covariance", covariance, _COVARIANCES)
    pooled = isinstance(covariance, str) and covariance == "pooled"
    if groups is None and (pooled or metric == "blind"):
        setting = 'covariance="pooled"' if pooled else 'metric="blind"'
        raise InputError(f"`{setting}` needs the groups. Pass `sensitive_features`.")


def _estimated(
    standard: Distance, matrix: Floats, covariance: str | None, groups: Ints | None
) -> Distance:
    varies = np.asarray(standard.factor) > 0
    if not varies.any():
        return standard
    points, rounding = matrix, standard.encoding.rounding * standard.factor
    points -= standard.centre  # in place, since one-hot columns can fill the memory
    points *= standard.factor
    shrink = {"sample": False, "shrunk": True}.get(covariance or "")
    within = groups if covariance == "pooled" else None
    part, shrinkage = whitener(
        points if varies.all() else points[:, varies], rounding[varies], shrink, within
    )
    mapping, notes, grid = np.zeros((len(varies), part.shape[1])), [], 0.0
    mapping[varies] = part
    if within is not None:
        notes.append(Note("The covariance is pooled within groups.", "pooled_covariance"))
    if shrinkage or shrink:
        why = "With so many columns for so few rows, all pairs would be equally far apart. "
        notes.append(
            Note(
                f"{'' if shrink else why}The covariance was shrunk by {shrinkage:.2f} "
                "(Ledoit–Wolf).",
                "shrinkage",
            )
        )
    if standard.name == "blind" and groups is not None:
        axes = blind_axes(points @ mapping, groups)
        mapping, grid = mapping @ axes, _grid(1.0)
        notes.append(
            Note(
                f"The distance ignores {len(axes) - axes.shape[1]} of {len(axes)} directions: "
                "those that predict the group linearly.",
                "blind_distance",
            )
        )
    return replace(standard, mapping=mapping, grid=grid, notes=tuple(notes))


def _grid(size: float) -> float:
    return float(2.0 ** (np.frexp(size)[1] - 35))
