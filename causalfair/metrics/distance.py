"""How far apart two people are: a distance that is fitted on some rows, and can place new ones.

Gaps are filled (`Filling`), labels encoded, and the columns scaled or whitened. A plain norm
between the resulting points is then the distance that was asked for.
"""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field, replace
from enum import Enum
from functools import cache
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.covariance import ledoit_wolf_shrinkage

from causalfair._utils.arrays import Bools, Floats, Ints, on_distinct, slices
from causalfair._utils.pickling import Portable
from causalfair.inputs.errors import InputError, listing
from causalfair.inputs.labels import flat_index
from causalfair.inputs.notes import Note
from causalfair.inputs.one_hot import Encoding, is_ordered, is_quantity
from causalfair.inputs.quantities import Quantity, read_quantities, with_numbers
from causalfair.inputs.settings import check_choice
from causalfair.inputs.tables import check_finite, check_plain_values, require_columns
from causalfair.metrics.gap_states import Marks, gap_marks, gap_states, spoken_gaps

Metric: TypeAlias = str | Callable[[Floats, Floats], float]

METRICS = ("mahalanobis", "seuclidean", "gower", "blind", "euclidean", "cityblock", "chebyshev")
_UNSCALED = ("euclidean", "cityblock", "chebyshev")
_COVARIANCES = ("sample", "pooled", "shrunk")

_SHRINK_FROM = 0.7  # independent columns per row
_FLAT = 1e-12  # a direction with this share of the largest variance has none


class GapLabel(Enum):
    MISSING = "missing"


@dataclass(frozen=True)
class AmountPart:
    """The name of one of the columns that an amount with gaps becomes."""

    feature: Hashable
    position: int


@dataclass(frozen=True)
class _Amount:
    """The range and mean of the recorded values. `levels` are those of an ordered category."""

    low: float
    high: float
    mean: float
    levels: tuple[Hashable, ...] | None


@dataclass(frozen=True, eq=False)
class Filling:
    """Turns features with gaps into features without, in which each kind of gap has its own place.

    Among labels, a gap is one more label. An amount gets its mean, and a column for each kind of
    gap.

    With `equidistant`, an amount instead becomes two columns: its distances to both ends of its
    range. A gap has 0 in both, so in city blocks it is as far from every value as the two ends are
    from each other.
    """

    marks: Mapping[Hashable, Marks] = field(default_factory=dict)
    amounts: Mapping[Hashable, _Amount] = field(default_factory=dict)
    columns: tuple[Hashable, ...] = ()
    equidistant: bool = False

    @classmethod
    def learn(
        cls, features: pd.DataFrame, marks: Mapping[Hashable, Marks], *, equidistant: bool
    ) -> Self:
        """Learn the range and mean of each amount that has gaps."""
        marks, amounts = {name: each for name, each in marks.items() if each}, {}
        check_finite(features.items())
        for name, own in marks.items():
            check_plain_values(name, values := features[name])
            ranked = equidistant and is_ordered(values)
            if ranked or is_quantity(values):
                levels = tuple(values.cat.categories) if ranked else None
                known = _numbers(values, levels)[gap_states(values, own) == 0]
                known = known if len(known) else np.zeros(1)
                amounts[name] = _Amount(known.min(), known.max(), known.mean(), levels)
        return cls(marks, amounts, tuple(features.columns), equidistant)

    @property
    def notes(self) -> tuple[Note, ...]:
        text = (
            "In the distance, a gap is a state of its own, not an amount: "
            f"{spoken_gaps(self.marks)}. People with the same gap are alike in that column."
        )
        return (Note(text, "missing_values"),) if self.marks else ()

    def __call__(self, features: pd.DataFrame) -> pd.DataFrame:
        """Fill the gaps of these rows."""
        if not self.marks:
            return features
        require_columns(features, self.columns, "The feature")
        parts: dict[Hashable, pd.Series] = {}
        for name in self.columns:
            values = features[name].reset_index(drop=True)
            if name in self.amounts:
                parts |= {
                    AmountPart(name, i): pd.Series(x) for i, x in enumerate(self._split(values))
                }
            elif name in self.marks:
                parts[name] = values.astype(object).mask(values.isna(), GapLabel.MISSING)
            else:
                parts[name] = values
        return pd.concat(parts.values(), axis=1).set_axis(flat_index(parts), axis=1)

    def _split(self, values: pd.Series) -> list[Any]:
        """Turn one amount with gaps into its columns."""
        amount, marks = self.amounts[values.name], self.marks[values.name]
        states, numbers = gap_states(values, marks), _numbers(values, amount.levels)
        if unusable := int((~np.isfinite(numbers[states == 0])).sum()):
            raise InputError(
                f"Column {values.name!r} has {unusable:,} values that are infinite, or missing or "
                "of a category unlike any in training. Correct them, or fit on data with them."
            )
        span = amount.high - amount.low or 1.0
        marked = [span * (states == state) for state in range(1, len(marks) + 1)]
        if self.equidistant:
            ways = numbers - amount.low, amount.low + span - numbers
            return [x / span for x in (*(np.where(states > 0, 0.0, w) for w in ways), *marked)]
        filled = np.where(states > 0, amount.mean, numbers)
        # The dtype says how much of a difference is rounding.
        return [filled.astype("float32") if values.dtype == "float32" else filled, *marked]


def _numbers(values: pd.Series, levels: tuple[Hashable, ...] | None) -> Floats:
    """Read an amount as floats, or an ordered category as its positions."""
    if levels is not None:
        positions = flat_index(levels).get_indexer(values.astype(object))
        return np.where(positions < 0, np.nan, positions)
    if not (is_quantity(values) or values.isna().all()):
        raise InputError(
            f"Column {values.name!r} held numbers in training, but now has dtype {values.dtype}. "
            "Convert it with `pd.to_numeric`."
        )
    return np.asarray(values.to_numpy(dtype=float, na_value=np.nan))


# The distance


class AtomSums(NamedTuple):
    """Points written as short weighted sums of shared vectors, the atoms.

    Up to a shift, point i is the sum over k of ``weight[i, k] * atoms[atom[i, k]]``. There is one
    term for each feature, so an inner product costs no more for hundreds of categories.
    """

    atoms: Floats
    atom: Ints
    weight: Floats
    hot: Bools  # the terms that pick an atom; the others scale one

    def parts(self) -> tuple[Floats, Floats, Ints]:
        """Split the points, around their mean, into two parts at right angles.

        Give their coordinates in the directions that the numbers span, what is left of each atom,
        and the atoms that each point picks. The atoms are centred, so that little can cancel.
        """
        atoms, picked = self.atoms.copy(), self.atom[:, self.hot]
        for own in picked.T:
            shares = np.bincount(own, minlength=len(atoms)) / len(own)
            atoms[shares > 0] -= shares @ atoms
        axes, mixture = np.linalg.qr(atoms[self.atom[0, ~self.hot]].T)
        numbers, along = self.weight[:, ~self.hot], atoms @ axes
        numbers = (numbers - numbers.mean(axis=0)) @ mixture.T
        for own in picked.T:
            numbers += along[own]
        return numbers, atoms - along @ axes.T, picked


_NO_GAPS = Filling()


@dataclass(frozen=True, eq=False)
class Distance:
    """A fitted distance. It turns rows into points, which are as far apart by `norm` as the rows.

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
        """Fill and encode rows, with one column for each feature."""
        features = with_numbers(features, self.quantities)
        return self.encoding.codes(self.filling(features), allow_unseen=allow_unseen)

    def embed(self, features: pd.DataFrame, *, allow_unseen: bool = False) -> Floats:
        """Turn rows into points. Equal rows get equal points."""
        return on_distinct(self.place, self.codes(features, allow_unseen=allow_unseen))

    def place(self, codes: Floats) -> Floats:
        """Turn coded rows into points."""
        encoding, mapping = self.encoding, self.mapping
        if mapping is None:
            points = encoding.expand(codes)
            points -= self.centre  # in place, since one-hot columns can fill the memory
            points *= self.factor
            return points
        hot, centre, factor = np.broadcast_arrays(encoding.indicators, self.centre, self.factor)
        labels = _sparse_labels(encoding, codes)
        labels.data *= factor[labels.indices]
        points = (codes[:, ~encoding.hot] - centre[~hot]) * factor[~hot] @ mapping[~hot]
        points += labels @ mapping
        points -= hot * centre * factor @ mapping
        if self.grid:
            points = np.round(points / self.grid) * self.grid + 0.0
        return np.asarray(points)

    def sums(self, codes: Floats) -> AtomSums | None:
        """Write coded rows as `AtomSums`, if those have fewer terms than a point's coordinates."""
        encoding = self.encoding
        width = len(encoding.rounding)
        if codes.shape[1] >= (width if self.mapping is None else self.mapping.shape[1]):
            return None
        atoms = np.reshape(self.factor, (-1, 1)) * (
            np.eye(width) if self.mapping is None else self.mapping
        )
        return AtomSums(atoms, *encoding.entries(codes), encoding.hot)


def _sparse_labels(encoding: Encoding, codes: Floats) -> Any:
    """Encode rows as a sparse matrix, with zeros in place of their numbers."""
    columns, values = (each[:, encoding.hot] for each in encoding.entries(codes))
    starts, shape = np.arange(len(codes) + 1) * columns.shape[1], (len(codes), sum(encoding.widths))
    return sparse.csr_array((values.ravel(), columns.ravel(), starts), shape)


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
    """Fit the distance on features that have no gaps."""
    encoding = Encoding.learn(features, rank_ordered=metric == "gower")
    if callable(metric):
        return Distance(getattr(metric, "__name__", "custom"), encoding, Portable(metric))
    if metric in _UNSCALED:
        return Distance(metric, encoding, metric)
    codes = encoding.codes(features)
    centre, factor = standardise(encoding, codes)
    standard = Distance(metric, encoding, centre=centre, factor=factor)
    if metric == "seuclidean":
        return standard
    if metric == "gower":
        matrix = encoding.expand(codes)
        # Two different categories differ in two indicators, and an amount with gaps in two parts.
        parts = np.repeat([isinstance(name, AmountPart) for name in features], encoding.widths)
        ranges = np.where(encoding.indicators | parts, 2, np.ptp(matrix, axis=0)) * n_features
        factor = np.divide(1, ranges, out=np.zeros(len(ranges)), where=(factor > 0) | parts)
        return Distance(metric, encoding, "cityblock", matrix.min(axis=0), factor)
    if covariance is None or isinstance(covariance, str):
        return _estimated(standard, codes, covariance, groups)
    mapping = given_whitener(covariance, encoding)
    given = Distance(metric, encoding, centre=centre, mapping=mapping)
    if mapping.shape[1] == len(mapping):
        return given
    note = Note(
        "The covariance matrix is singular, so differences in its null space are ignored.",
        "singular_covariance",
        "caution",
    )
    size = float((np.ptp(codes, axis=0) @ np.abs(mapping)).max())
    return replace(given, grid=_grid(size), notes=(note,))


def _check_settings(metric: Metric, covariance: Any, groups: Ints | None) -> None:
    """Refuse a metric or covariance that is unknown, or that needs groups and has none."""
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
    standard: Distance, codes: Floats, covariance: str | None, groups: Ints | None
) -> Distance:
    """Add whitening by an estimated covariance to a distance on standardised columns."""
    varies = np.asarray(standard.factor) > 0
    if not varies.any():
        return standard
    shrink = {"sample": False, "shrunk": True}.get(covariance or "")
    within = groups if covariance == "pooled" else None
    part, shrinkage = whitener(standard, codes, shrink, within)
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
        axes = blind_axes(replace(standard, mapping=mapping).place(codes), groups)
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
    """Choose the step to which coordinates of this size are rounded: a tiny power of two."""
    return float(2.0 ** (np.frexp(size)[1] - 35))


# Linear maps after which the Euclidean distance is a Mahalanobis distance


def standardise(encoding: Encoding, codes: Floats) -> tuple[Floats, Floats]:
    """Find each matrix column's mean, and the factor that gives it variance 1; 0 for a constant."""
    plain, numbers = ~encoding.indicators, codes[:, ~encoding.hot]
    counts, n_rows = _sparse_labels(encoding, codes).sum(axis=0), len(codes)
    centre, squares = counts / n_rows, counts * (n_rows - counts) / n_rows
    centre[plain], spread = numbers.mean(axis=0), np.ptp(numbers, axis=0)
    varies = spread > 2 * encoding.rounding[plain]
    unit = np.ones(len(centre))
    unit[plain] = np.where(varies, spread, 1.0)  # keeps the squares in range
    squares[plain] = varies * (((numbers - centre[plain]) / unit[plain]) ** 2).sum(axis=0)
    deviation = np.sqrt(squares / (n_rows - 1)) * unit
    return centre, np.divide(1, deviation, out=np.zeros(len(centre)), where=squares > 0)


def _correlations(standard: Distance, codes: Floats) -> Floats:
    """Find the covariances of the standardised columns, without writing labels out one-hot."""
    encoding, n_rows = standard.encoding, len(codes)
    hot, centre, factor = np.broadcast_arrays(encoding.indicators, standard.centre, standard.factor)
    labels = _sparse_labels(encoding, codes)
    together = (labels.T @ labels).toarray()
    counts = together.diagonal()
    # Whole numbers cancel exactly, so that a direction without variance gets none by rounding.
    sums: Floats = (n_rows * together - np.outer(counts, counts)) / n_rows
    sums *= np.outer(factor, factor)
    numbers = (codes[:, ~encoding.hot] - centre[~hot]) * factor[~hot]
    numbers -= numbers.mean(axis=0)
    sums[np.ix_(~hot, ~hot)] = numbers.T @ numbers
    if hot.any():
        means = np.vstack([_group_means(numbers, own) for own in codes.T[encoding.hot].astype(int)])
        mixed = (counts * factor)[hot, None] * means
        sums[np.ix_(hot, ~hot)], sums[np.ix_(~hot, hot)] = mixed, mixed.T
    return sums / (n_rows - 1)


def whitener(
    standard: Distance, codes: Floats, shrink: bool | None, groups: Ints | None = None
) -> tuple[Floats, float]:
    """Find the map that whitens the standardised columns that vary, and the Ledoit–Wolf shrinkage.

    With `groups` the covariance is pooled within them. `shrink=None` shrinks only where all pairs
    would otherwise be equally far apart.
    """
    varies, freedom = np.asarray(standard.factor) > 0, len(codes) - 1

    @cache
    def residuals() -> Floats:
        """The rows written out in full, which is slow for many labels, and seldom needed."""
        rows = standard.place(codes) if varies.all() else standard.place(codes)[:, varies]
        rows -= rows.mean(axis=0) if groups is None else _group_means(rows, groups)[groups]
        return rows

    variances, axes = np.linalg.eigh(_correlations(standard, codes)[np.ix_(varies, varies)])
    # A shifted copy of a column differs from it by rounding, which must not be blown up.
    rounding = (standard.encoding.rounding * standard.factor)[varies]
    kept = variances > np.maximum(_FLAT * variances[-1], (rounding @ np.abs(axes)) ** 2)
    if groups is not None:
        freedom -= int(groups.max())
        if not freedom:
            raise InputError("Each group has one row, so there is no covariance within groups.")
    if shrink is None:
        shrink = bool(kept.sum() >= max(2, _SHRINK_FROM * freedom))
    shrinkage = 0.0
    if shrink:
        shrinkage = float(ledoit_wolf_shrinkage(residuals(), assume_centered=True))
    if shrinkage > _FLAT:
        if groups is not None:
            variances, axes = np.linalg.eigh(residuals().T @ residuals() / freedom)
        shrunk = (1 - shrinkage) * np.maximum(variances, 0) + shrinkage * variances.mean()
        return axes / np.sqrt(shrunk), shrinkage
    mapping = axes[:, kept] / np.sqrt(variances[kept])
    if groups is None and variances[kept].min(initial=1) > 1e-5:
        return mapping, 0.0
    # A second pass pools, and regains the digits that nearly collinear columns cost.
    whites = (residuals()[part] @ mapping for part in slices(*residuals().shape))
    variances, axes = np.linalg.eigh(sum(white.T @ white for white in whites) / freedom)
    if variances[0] < 1e-10:
        raise InputError(
            "A feature, or a combination of features, is constant within every group, so the "
            "pooled covariance puts the groups infinitely far apart. Drop the columns that "
            "restate the group."
        )
    return mapping @ (axes / np.sqrt(variances)), 0.0


def blind_axes(white: Floats, groups: Ints) -> Floats:
    """The directions of whitened points along which all groups have the same mean."""
    means = _group_means(white - white.mean(axis=0), groups)
    _, lengths, axes = np.linalg.svd(means - means[0])
    blind: Floats = axes[int((lengths > 1e-9).sum()) :].T
    if not blind.size:
        raise InputError(
            f"The means of the {len(means)} groups differ in every direction of the features, so "
            '`metric="blind"` would leave no distance. Use more features or fewer groups.'
        )
    return blind


def _group_means(points: Floats, groups: Ints) -> Floats:
    return np.asarray(pd.DataFrame(points).groupby(groups).mean())


def given_whitener(covariance: Any, encoding: Encoding) -> Floats:
    """The map for a user's covariance matrix, by its Moore–Penrose inverse."""
    matrix = _read_covariance(covariance, encoding)
    # Rank is judged on correlations, or a column in small units would pass for a constant.
    scale = np.sqrt(np.abs(np.diag(matrix)))
    scale = np.where(scale > 1e-14 * scale.max(), scale, scale.max() or 1.0)
    correlation = matrix / np.outer(scale, scale)
    variances, axes = np.linalg.eigh(correlation)
    symmetric = np.allclose(correlation, correlation.T, rtol=0, atol=1e-6)
    if not symmetric or variances[0] < -1e-8 or variances[-1] <= 0:
        raise InputError("`covariance` must be symmetric, positive semi-definite and not zero.")
    kept = variances > _FLAT * variances[-1]
    mapping = axes[:, kept] / np.sqrt(variances[kept]) / scale[:, None]
    flat = np.linalg.qr(axes[:, ~kept] / scale[:, None])[0]
    return np.asarray(mapping - flat @ (flat.T @ mapping))


def _read_covariance(covariance: Any, encoding: Encoding) -> Floats:
    """Check a user's covariance matrix, and put it in the order of the features."""
    names = list(encoding.columns)
    if encoding.levels:
        raise InputError(
            f"A `covariance` matrix needs numeric features, but {listing(encoding.levels)} holds "
            "labels. Encode it first, for example with `pd.get_dummies`."
        )
    if isinstance(covariance, pd.DataFrame):
        if not set(covariance.index) == set(covariance.columns) == set(names):
            raise InputError(
                f"The rows and columns of `covariance` must be the features ({listing(names)}). "
                "Pass `.to_numpy()` to pair them by position."
            )
        covariance = covariance.loc[names, names]
    try:
        matrix = np.array(covariance, dtype=float, ndmin=2)
    except (TypeError, ValueError):
        matrix = np.empty(0)
    if matrix.shape != (len(names),) * 2 or not np.isfinite(matrix).all():
        raise InputError(
            f"`covariance` must be a {len(names)} × {len(names)} matrix of finite numbers: a row "
            "and a column for each feature."
        )
    return matrix
