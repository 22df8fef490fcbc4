"""`dependence`: correlation, mutual information and maximal correlation with the group."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import special, stats

from causalfair._utils.arrays import Bools, Floats, Ints
from causalfair.inputs.decisions import read_weights
from causalfair.inputs.errors import InputError, listing
from causalfair.inputs.groups import MAX_GROUPS, read_groups
from causalfair.inputs.labels import flat_index, group_codes, spoken
from causalfair.inputs.notes import Note
from causalfair.inputs.one_hot import Encoding, is_ordered, is_quantity
from causalfair.inputs.quantities import with_numbers
from causalfair.inputs.settings import check_confidence, check_count, read_seed
from causalfair.inputs.tables import (
    align,
    check_complete,
    check_finite,
    check_plain_values,
    only_column,
)
from causalfair.metrics.clustering import (
    ClusterShuffle,
    cluster_notes,
    degrees_of_freedom,
    given_ids,
    read_ids,
)
from causalfair.metrics.gap_states import gap_marks, gap_states, spoken_gaps
from causalfair.report.document import Document, Result, Section, cell, without_singles

_MAX_STRATA = 100
_SMALL_STRATUM = 100
_FIGURES = ["value", "low", "high", "noise", "p_value"]


@dataclass(frozen=True, eq=False, repr=False)
class DependenceResult(Result):
    """The result of `dependence`.

    Attributes
    ----------
    measures : DataFrame
        A row each for ``correlation``, ``mutual_information`` and ``hgr``, with its ``value`` and
        ``p_value``. The first has the interval ``low`` to ``high``. The others are positive even
        under independence, and have ``noise``: what chance stays below at the confidence level.
    by_stratum : DataFrame
        ``n`` and the last two measures within each stratum of `given`.
    """

    measures: pd.DataFrame
    by_stratum: pd.DataFrame
    given: tuple[Hashable, ...]
    n_bins: int
    n_permutations: int
    confidence: float
    n_rows: int
    notes: tuple[Note, ...]

    @property
    def correlation(self) -> float:
        """Pearson's correlation; partial if anything is given."""
        return float(self.measures["value"]["correlation"])

    @property
    def mutual_information(self) -> float:
        """In nats."""
        return float(self.measures["value"]["mutual_information"])

    @property
    def hgr(self) -> float:
        """The maximal correlation, from 0 (independent) to 1."""
        return float(self.measures["value"]["hgr"])

    @property
    def finding(self) -> str:
        """The result in plain words."""
        if np.isnan(self.hgr):
            return f"The partial correlation is {cell(self.correlation)}."
        kind = "conditional maximal" if self.given else "maximal"
        finding = f"The {kind} correlation (HGR) with the sensitive column is {cell(self.hgr)}"
        if not self.n_permutations:
            return f"{finding}."
        noise, p_value = self.measures.loc["hgr", ["noise", "p_value"]]
        clear = p_value <= 1 - self.confidence + 1e-12
        return (
            f"{finding}, which chance {'does not' if clear else 'could'} explain: it gives up to "
            f"{cell(noise)} (p = {cell(p_value)})."
        )

    def _document(self) -> Document:
        notes = [
            f"{self.n_rows:,} rows; {self.n_permutations:,} permutations; "
            f"{100 * self.confidence:g}% confidence.",
            *self.notes,
        ]
        strata = [without_singles(self.by_stratum)] if 1 < len(self.by_stratum) <= 20 else []
        sections = [
            Section("Measures", [self.measures]),
            Section("By stratum", strata),
            Section("Notes", [notes]),
        ]
        return Document("Dependence", self.finding, sections, publishable=True)


# Mutual information and maximal correlation, within one stratum


@dataclass(frozen=True)
class Variable:
    """A column as codes 0, 1, ...; those of a continuous one follow the order of its values."""

    codes: Ints
    continuous: bool
    n_gaps: int = 0  # the first codes stand for kinds of gap, and lie near no value

    def take(self, rows: Ints) -> Self:
        """Keep some rows, and number the codes that remain from 0."""
        kept, codes = np.unique(self.codes[rows], return_inverse=True)
        n_gaps = int((kept < self.n_gaps).sum())
        return type(self)(codes, self.continuous and n_gaps < len(kept), n_gaps)

    def cells(self, shares: Floats, n_bins: int) -> Ints:
        """Give each row's level, or its quantile bin. Equal values share a bin."""
        if not self.continuous:
            return self.codes
        bins = np.floor((self._ranks(shares) * n_bins).round(9)).clip(max=n_bins - 1)
        bins = np.where(self.codes < self.n_gaps, -1 - self.codes, bins)
        return np.unique(bins, return_inverse=True)[1]

    def functions(self, shares: Floats, pieces: int) -> Floats:
        """Columns that span every function of the levels, or broken lines in the normal score.

        Normal scores make the span free of units, and hold the best function of Gaussian data.
        """
        if not self.continuous:
            return np.eye(self.codes.max() + 1)[self.codes]
        score = special.ndtri(self._ranks(shares).clip(1e-12, 1 - 1e-12))[:, None]
        knots = special.ndtri(np.arange(1, pieces) / pieces)
        gaps = np.equal.outer(self.codes, np.arange(self.n_gaps))
        return np.hstack([np.ones_like(score), score, np.maximum(score - knots, 0), gaps])

    def _ranks(self, shares: Floats) -> Floats:
        """Give each row's weighted mid-rank among the recorded values, from 0 to 1."""
        mass = np.bincount(self.codes, shares)
        mass[: self.n_gaps] = 0
        return np.asarray((mass.cumsum() - mass / 2) / mass.sum())[self.codes]


@dataclass(frozen=True)
class Statistic:
    """A measure, and two ways to redraw it as if there were no dependence."""

    shuffled: Callable[[Ints], float]  # with the second variable's rows in this order
    flipped: Callable[[Floats], float]  # with these signs on each row's contribution


def mutual_information(a: Ints, s: Ints, shares: Floats) -> Statistic:
    """Build the mutual information of two coded columns, with its redraws."""
    shape = a.max() + 1, s.max() + 1

    def table(levels: Ints, weights: Floats) -> Floats:
        cells = np.bincount(a * shape[1] + levels, weights, shape[0] * shape[1])
        return np.asarray(cells, dtype=float).reshape(shape)

    def shuffled(order: Ints) -> float:
        joint = table(s[order], shares)
        apart = np.outer(joint.sum(axis=1), joint.sum(axis=0))
        return max(float(special.rel_entr(joint, apart).sum()), 0.0) if min(shape) > 1 else 0.0

    of_a, of_s = np.bincount(a, shares), np.bincount(s, shares)

    def flipped(signs: Floats) -> float:
        """Near independence the information is half of Pearson's mean square contingency."""
        excess = table(s, shares * signs)
        excess = excess - np.outer(of_a, excess.sum(axis=0))
        excess = excess - np.outer(excess.sum(axis=1), of_s)
        return float((excess**2 / np.outer(of_a, of_s)).sum() / 2)

    return Statistic(shuffled, flipped)


def maximal_correlation(a: Floats, s: Floats, given: Floats, shares: Floats) -> Statistic:
    """Build the maximal correlation, as the first canonical correlation of two spans.

    The span of `given` is first taken out of both.
    """
    root = np.sqrt(shares)[:, None]
    left, right = (residual_axes(root * each, root * given) for each in (a, s))
    weighted, plain = left * root, right / root

    def largest(product: Floats) -> float:
        return min(float(np.linalg.norm(product, 2)), 1.0) if product.size else 0.0

    return Statistic(
        lambda order: largest(weighted.T @ plain[order]),
        lambda signs: largest(left.T @ (right * signs[:, None])),
    )


def residual_axes(columns: Floats, given: Floats) -> Floats:
    """Orthonormal columns that span what `given` leaves unexplained of `columns`."""
    known, own = _axes(_unit(given)), _unit(columns)
    return _axes(own - known @ (known.T @ own))


def _unit(columns: Floats) -> Floats:
    lengths = np.linalg.norm(columns, axis=0)
    return np.asarray(columns[:, lengths > 0] / lengths[lengths > 0])


def _axes(columns: Floats) -> Floats:
    axes, lengths, _ = np.linalg.svd(columns, full_matrices=False)
    return np.asarray(axes[:, lengths > 1e-9])


# From the arguments to the result


def dependence(
    scores: Any,
    *,
    sensitive_features: Any,
    given: Any = None,
    sample_weight: Any = None,
    cluster: Any = None,
    n_bins: int = 12,
    n_permutations: int = 199,
    confidence: float = 0.95,
    random_state: int | None = 0,
) -> DependenceResult:
    """Mutual information, correlation and maximal (HGR) correlation with the sensitive column.

    Parameters
    ----------
    scores : array-like
        Scores, decisions, the outcome or a feature: numbers or labels. A missing value, or a code
        such as -999, is a state of its own, and is left out of the correlation alone.
    sensitive_features : array-like or DataFrame
        Groups, or a continuous column. Several columns intersect, as groups.
    given : array-like or DataFrame, optional
        Columns to condition on, such as the outcome. The correlation is then partial. Rows with a
        gap in them are set aside and counted.
    sample_weight : array-like, optional
    cluster : array-like or DataFrame, optional
        Each row's person, household or branch. Whole clusters are then redrawn.
    n_bins : int
        A numeric column with more distinct values is continuous. It gets so many quantile bins
        for the mutual information, and broken lines of half as many pieces for HGR.
    n_permutations : int
        Redraws for the p-values and the noise levels; 0 skips them.
    confidence : float
    random_state : int or None

    Returns
    -------
    DependenceResult

    Examples
    --------
    >>> round(dependence([1, 0, 1] * 9, sensitive_features=[-1, 0, 1] * 9).hgr, 6)
    1.0
    """
    check_count("n_bins", n_bins, 2, MAX_GROUPS)
    check_count("n_permutations", n_permutations, 0, 1_000_000)
    check_confidence(confidence)
    rng = np.random.default_rng(read_seed(random_state))
    sides, conditions, shares, clusters, notes = _read(
        scores, sensitive_features, given, sample_weight, given_ids(cluster)
    )
    a, s = (_variable(frame, name, n_bins) for name, frame in sides.items())
    for name, variable in zip(sides, (a, s), strict=True):
        if variable.continuous:
            notes.append(
                Note(
                    f"`{name}` is taken as continuous: {n_bins} quantile bins for the mutual "
                    f"information, and {n_bins // 2} linear pieces for HGR.",
                    "binning",
                )
            )
    linear, linear_notes = _correlation_of_recorded(sides, conditions, shares, confidence, clusters)
    figures, notes = {"correlation": linear}, notes + linear_notes

    smooth = [name for name, values in conditions.items() if _continuous(values, n_bins)]
    stratum, labels = _strata(conditions.drop(columns=smooth))
    by_stratum = pd.DataFrame({"n": np.bincount(stratum)}, flat_index(labels).rename("stratum"))
    measures: dict[str, list[Statistic]] = {}
    if len(smooth) > 1 or len(labels) > _MAX_STRATA:
        notes.append(
            Note(
                f"Mutual information and HGR are undefined: they allow {_MAX_STRATA} strata and "
                f"one continuous column in `given`, which has {len(labels):,} and {len(smooth)}. "
                "Use fewer.",
                "undefined",
                "caution",
            )
        )
    else:
        z = _variable(conditions[smooth], "given", n_bins) if smooth else None
        measures = _by_stratum(a, s, z, stratum, shares, n_bins)
        notes += _conditioning_notes(smooth, by_stratum["n"])
    mass, sizes = np.bincount(stratum, shares), by_stratum["n"].tolist()
    combine: dict[str, Callable[[Floats], Floats]] = {
        "mutual_information": lambda values: values @ mass,
        "hgr": lambda values: values.max(axis=-1),
    }
    # Shuffling is exact for equal weights within exact strata. Otherwise rows differ in
    # variance, which only flipped signs respect; those in turn fail where a level is rare.
    flip = bool(smooth) or bool(np.ptp(shares))
    for name, statistics in measures.items():
        observed = np.array(
            [each.shuffled(np.arange(n)) for each, n in zip(statistics, sizes, strict=True)]
        )
        if clusters is None:
            redrawn = _redraws(statistics, sizes, n_permutations, flip, rng)
        else:
            redrawn = _cluster_redraws(statistics, stratum, clusters, n_permutations, rng)
        draws = combine[name](redrawn)
        figures[name] = _against_chance(float(combine[name](observed)), draws, confidence)
        by_stratum[name] = observed
    order = pd.Index(["correlation", *combine], name="measure")
    return DependenceResult(
        measures=pd.DataFrame([figures.get(name, {}) for name in order], order, _FIGURES, float),
        by_stratum=by_stratum,
        given=tuple(conditions.columns),
        n_bins=int(n_bins),
        n_permutations=int(n_permutations),
        confidence=confidence,
        n_rows=len(shares),
        notes=tuple(notes),
    )


def _read(
    scores: Any, sensitive_features: Any, given: Any, sample_weight: Any, cluster: Any
) -> tuple[dict[str, pd.DataFrame], pd.DataFrame, Floats, Ints | None, list[Note]]:
    """Read the two sides, the conditions, weights that sum to 1 and the clusters.

    Rows without weight, or with a gap in a condition, are left out.
    """
    sides = {"scores": scores, "sensitive_features": sensitive_features}
    frames = align(sides, {"given": given, "sample_weight": sample_weight, "cluster": cluster})
    ids = frames.pop("cluster", None)
    frames = {name: with_numbers(frame) for name, frame in frames.items()}
    only_column(frames["scores"].isna(), "scores")
    weights: Floats = np.ones(len(frames["scores"]))
    notes = []
    for name, frame in frames.items():
        columns = [(name if frame.shape[1] == 1 else key, values) for key, values in frame.items()]
        (check_finite if name in ("scores", "given") else check_complete)(columns)
        for column in columns:
            check_plain_values(*column)
    if sample_weight is not None:
        weights = read_weights(only_column(frames["sample_weight"], "sample_weight"))
    if not (used := weights > 0).any():
        raise InputError("`sample_weight` is zero for every row.")
    if not used.all():
        notes.append(
            Note(f"{(~used).sum():,} rows have a weight of zero, and do not count.", "zero_weights")
        )
    conditions = frames.get("given", frames["scores"].iloc[:, :0])
    # People who share a gap are not alike in what it hides, so they make no stratum.
    if unknown := (used & _lacking(conditions)).sum():
        used &= ~_lacking(conditions)
        if not used.any():
            raise InputError("Every row has a gap in `given`, so nobody can be compared.")
        gaps = spoken_gaps({name: gap_marks(values) for name, values in conditions.items()})
        text = f"Set aside for a gap in `given`: {unknown:,} of {len(used):,} rows, in {gaps}."
        notes.append(Note(text, "set_aside", "caution"))
    shares = weights[used] / weights[used].sum()
    clusters = read_ids(None if ids is None else ids[used])
    notes += cluster_notes(clusters, len(shares))
    return {n: frames[n][used] for n in sides}, conditions[used], shares, clusters, notes


def _lacking(frame: pd.DataFrame) -> Bools:
    """Mark the rows that have a gap in some column."""
    return sum((gap_states(values) for _, values in frame.items()), np.zeros(len(frame))) > 0


def _correlation_of_recorded(
    sides: dict[str, pd.DataFrame],
    given: pd.DataFrame,
    shares: Floats,
    confidence: float,
    clusters: Ints | None,
) -> tuple[dict[str, float], list[Note]]:
    """Compute the correlation on the rows without a gap, and note any that were left out."""
    columns = {name: frame.iloc[:, 0] for name, frame in sides.items() if frame.shape[1] == 1}
    if (kept := ~_lacking(pd.DataFrame(columns))).all():
        return correlation(sides, given, shares, confidence, clusters)
    if not kept.any():
        raise InputError("Every row has a gap in `scores` or `sensitive_features`.")
    recorded = {name: frame[kept] for name, frame in sides.items()}
    figures, notes = correlation(
        recorded,
        given[kept],
        shares[kept] / shares[kept].sum(),
        confidence,
        None if clusters is None else clusters[kept],
    )
    gaps = spoken_gaps({name: gap_marks(values) for name, values in columns.items()})
    text = (
        f"{(~kept).sum():,} rows have a gap: {gaps}. "
        "The correlation leaves them out. In the other measures a gap is a state of its own, so "
        "who lacks a value counts as dependence too."
    )
    return figures, [*notes, Note(text, "missing_values", "caution")]


def _continuous(values: pd.Series, n_bins: int) -> bool:
    return (is_quantity(values) or is_ordered(values)) and values.nunique() > n_bins


def _variable(frame: pd.DataFrame, name: str, n_bins: int) -> Variable:
    """Code one side as levels, or as ranks if it is continuous. Each kind of gap gets a code."""
    first = frame.iloc[:, 0]
    marks = gap_marks(first) if frame.shape[1] == 1 and name != "given" else ()
    states = gap_states(first, marks)
    smooth = frame.shape[1] == 1 and _continuous(first[states == 0], n_bins)
    if smooth or first.hasnans:
        codes = states - 1
        if smooth or first.nunique() <= MAX_GROUPS:
            codes[states == 0] = len(marks) + pd.factorize(first[states == 0], sort=smooth)[0]
            return Variable(codes, smooth, len(marks))
        frame = frame[states == 0]  # to be refused for its many labels, not for its gaps
    if name == "scores" and first.nunique() == 1:
        return Variable(np.zeros(len(first), dtype=np.intp), continuous=False)
    return Variable(read_groups(frame, f"`{name}`")[0], continuous=False)


def _strata(columns: pd.DataFrame) -> tuple[Ints, list[Hashable]]:
    """Number the combinations of the conditions; without any, all rows form one stratum."""
    if columns.shape[1]:
        return group_codes(columns)
    return np.zeros(len(columns), dtype=np.intp), ["all"]


def _by_stratum(
    a: Variable, s: Variable, z: Variable | None, stratum: Ints, shares: Floats, n_bins: int
) -> dict[str, list[Statistic]]:
    """Build each measure within each stratum. `z` is a continuous condition, if there is one."""
    information, hgr, comparable = [], [], False
    for rows in (np.flatnonzero(stratum == each) for each in range(stratum.max() + 1)):
        pair, own = (a.take(rows), s.take(rows)), shares[rows] / shares[rows].sum()
        known = np.ones((len(rows), 1)) if z is None else z.take(rows).functions(own, n_bins)
        left, right = (each.functions(own, n_bins // 2) for each in pair)
        hgr.append(maximal_correlation(left, right, known, own))
        information.append(
            mutual_information(pair[0].cells(own, n_bins), pair[1].cells(own, n_bins), own)
        )
        comparable |= bool(residual_axes(right, known).size)
    if not comparable:
        raise InputError(
            "`given` determines `sensitive_features`, so nobody can be compared. Drop the "
            "columns that restate the group."
        )
    return {"mutual_information": information, "hgr": hgr} if z is None else {"hgr": hgr}


def _conditioning_notes(smooth: list[Hashable], sizes: pd.Series) -> list[Note]:
    """Explain how HGR was conditioned, and caution where a stratum is small."""
    notes = []
    if smooth:
        notes.append(
            Note(
                f"HGR is partial: smooth functions of {listing(smooth)} are taken out of both "
                "sides. The mutual information is undefined given a continuous column; bin it "
                "with `pd.qcut`.",
                "partial_hgr",
                "caution",
            )
        )
    if len(sizes) > 1:
        notes.append(
            Note("HGR is the largest over the strata of `given`; see `.by_stratum`.", "strata")
        )
        if sizes.min() < _SMALL_STRATUM:
            notes.append(
                Note(
                    f"A stratum of size {sizes.min()} may decide it by chance. Merge strata.",
                    "small_stratum",
                    "caution",
                )
            )
    return notes


def _redraws(
    statistics: list[Statistic], sizes: list[int], count: int, flip: bool, rng: np.random.Generator
) -> Floats:
    """Redraw each stratum's statistic as if there were no dependence.

    The result is by method (shuffled rows, then flipped signs), draw and stratum.
    """
    draws = np.empty((1 + flip, count, len(sizes)))
    for i, (each, n) in enumerate(zip(statistics, sizes, strict=True)):
        draws[0, :, i] = [each.shuffled(rng.permutation(n)) for _ in range(count)]
        if flip:
            draws[1, :, i] = [each.flipped(rng.choice([-1.0, 1.0], n)) for _ in range(count)]
    return draws


def _cluster_redraws(
    statistics: list[Statistic], stratum: Ints, clusters: Ints, count: int, rng: np.random.Generator
) -> Floats:
    """As `_redraws`, but whole clusters are shuffled, and each has one sign in all strata."""
    draws, seed = np.empty((2, count, len(statistics))), rng.integers(2**32)
    for i, each in enumerate(statistics):
        own, signs = clusters[stratum == i], np.random.default_rng(seed)
        shuffle, n_clusters = ClusterShuffle(own), clusters.max() + 1
        draws[0, :, i] = [each.shuffled(shuffle(rng)) for _ in range(count)]
        draws[1, :, i] = [
            each.flipped(signs.choice([-1.0, 1.0], n_clusters)[own]) for _ in range(count)
        ]
    return draws


def _against_chance(value: float, draws: Floats, confidence: float) -> dict[str, float]:
    """Set a value against its redraws, by whichever method of redrawing is the more cautious."""
    if not draws.size:
        return {"value": value}
    beaten = (draws >= value * (1 - 1e-9) - 1e-14).sum(axis=1).max()
    return {
        "value": value,
        "noise": float(np.quantile(draws, confidence, axis=1, method="higher").max()),
        "p_value": (1 + int(beaten)) / (1 + draws.shape[1]),
    }


# Pearson's correlation


def correlation(
    sides: dict[str, pd.DataFrame],
    given: pd.DataFrame,
    shares: Floats,
    confidence: float,
    clusters: Ints | None,
) -> tuple[dict[str, float], list[Note]]:
    """Compute Pearson's correlation of the two sides, given some columns, with notes.

    The interval does not assume normality. There are no figures where it is undefined.
    """
    root, controls = np.sqrt(shares)[:, None], Encoding.learn(given).matrix(given)
    known = root * np.c_[np.ones(len(shares)), controls - shares @ controls]
    residuals, notes = [], []
    for name, frame in sides.items():
        if frame.shape[1] == 1 and is_quantity(frame.iloc[:, 0]):
            values = frame.to_numpy(dtype=float)
        else:
            codes, labels = group_codes(frame)
            if len(labels) > 2:
                return {}, [
                    Note(
                        f"The correlation is undefined, as `{name}` holds over two labels.",
                        "undefined",
                        "caution",
                    )
                ]
            values = codes[:, None].astype(float)
            notes.append(
                Note(
                    f"For the correlation, {spoken(labels[-1])} counts as 1 in `{name}`.", "coding"
                )
            )
        values = (values - values[0]) / (np.ptp(values) or 1.0)
        centred = root * (values - shares @ values)
        axis = residual_axes(centred, known)
        if not axis.size:
            why = "a linear function of `given`" if np.ptp(values) else "constant"
            return {}, [
                Note(f"The correlation is undefined, as `{name}` is {why}.", "undefined", "caution")
            ]
        residuals.append((axis * np.sign(axis.T @ centred)).ravel())
    a, s = residuals
    value = float(np.clip(a @ s, -1, 1))
    size = 1 / float(shares @ shares)
    freedom = size - 2 - int(np.linalg.matrix_rank(known / np.abs(known).max(axis=0).clip(1e-300)))
    if freedom < 1:
        return {"value": value}, [
            *notes,
            Note("There are too few rows for an interval.", "no_interval", "caution"),
        ]
    if abs(value) > 1 - 1e-12:
        return {"value": value, "low": value, "high": value, "p_value": 0.0}, notes
    # Fisher's error holds for normal data; the sandwich for any, but only in large samples.
    influence = (a * s - value * (a**2 + s**2) / 2) / (1 - value**2)
    leverage = np.maximum(a**2, s**2).clip(max=0.75)
    error = np.sqrt(max(1, size * ((influence / (1 - leverage)) ** 2).sum()) / freedom)
    if clusters is not None:
        leverage = np.maximum(np.bincount(clusters, a**2), np.bincount(clusters, s**2))
        sums = np.bincount(clusters, influence) / (1 - leverage.clip(max=0.75))
        error = max(error, np.linalg.norm(sums))
        freedom = min(freedom, degrees_of_freedom(leverage) - 1)
    centre, half = np.arctanh(value), error * stats.t.ppf((1 + confidence) / 2, freedom + 1)
    figures = {
        "value": value,
        "low": float(np.tanh(centre - half)),
        "high": float(np.tanh(centre + half)),
        "p_value": float(2 * stats.t.sf(abs(centre) / error, freedom + 1)),
    }
    return figures, notes
