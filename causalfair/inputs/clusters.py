"""Rows that belong together, such as those of one person: as the caller names them, or detected.

Rows of one cluster are not independent, so a test that counts each of them finds effects that
are not there. Detection looks for two things:

- An id: an unused column, or the index, with many small levels that each keep to one group. A
  finer coding of the group looks the same, so the rows of a level must also resemble each other
  more than they resemble those of the next level, or stand together in the table.
- Copies: equal rows. Where rows are equal by chance, others are equal in all columns but one.
  Copies have few such near misses.
"""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from operator import itemgetter
from typing import Any, Literal, Self, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pandas.api import types
from pandas.tseries.api import guess_datetime_format
from scipy import special

from causalfair._utils.arrays import (
    ODD_MULTIPLIER,
    Bools,
    Floats,
    Ints,
    distinct,
    first_of_each,
    spread_sample,
)
from causalfair.inputs.errors import InputError, InputTypeError, listing
from causalfair.inputs.notes import Note
from causalfair.inputs.partitions import gather, stack
from causalfair.inputs.tables import align, holds_numbers, is_partitioned, require_columns

Hashes: TypeAlias = NDArray[np.uint64]

_MANY = 20  # levels that repeat
_SMALL = 12  # rows in a level; larger ones could be a finer coding, and must be much alike
_MOST_CHANGES = 0.1  # the share of a cluster's pairs of rows that may differ in group
_MOST_DRIFT = 0.75  # of a continuous attribute within a cluster, relative to between any rows
_ALIKE = 0.03  # by how much closer a level's rows must be than others, beyond chance
_MUCH_ALIKE = 0.2
_LEAST_COPIED = 0.4  # from 0 for rows that are equal by chance, to 1 where none is a near miss
_GLANCE = 2000  # rows that tell whether a column has many values
_TESTED_ROWS = 30_000  # of a larger table, whole levels with about so many rows are tested
_HELD_OUT = 12  # columns that are searched for near misses


@dataclass(frozen=True)
class ClusterSource:
    """What tells the clusters apart.

    `names` are the columns or index levels that hold the id, or the columns in which copies
    agree. An index level without a name goes by its position, and the whole index by no names.
    """

    kind: Literal["columns", "index", "copies", "array"]
    names: tuple[Hashable, ...] = ()
    placeholder: Hashable | None = None  # an id, such as -1, that stands for "unknown"

    def ids(self, rows: pd.DataFrame) -> pd.DataFrame:
        """The values that identify each row's cluster, with the placeholder as missing."""
        if self.kind == "array":
            raise InputTypeError("Here `cluster` must name a column, and cannot be its values.")
        if self.kind == "index":
            levels = self.names or range(rows.index.nlevels)
            found = [rows.index.get_level_values(level) for level in levels]
        else:
            found = [_column_or_level(rows, name) for name in self.names]
        ids = pd.DataFrame({i: values.array for i, values in enumerate(found)}, copy=False)
        return ids if self.placeholder is None else ids.mask(ids.isin([self.placeholder]))

    def codes(self, rows: pd.DataFrame) -> Ints:
        """Number the clusters of these rows from 0."""
        ids = self.ids(rows)
        return pd.factorize(_hash_rows(ids))[0] if self.kind == "copies" else cluster_codes(ids)


@dataclass(frozen=True, eq=False)
class Clusters:
    """Which rows belong together.

    Attributes
    ----------
    codes : array of int
        Each row's cluster, from 0. It is empty for a Dask frame; see `on`.
    source : ClusterSource
    note : Note
        Tells the reader what was taken as the cluster.
    """

    codes: Ints
    source: ClusterSource
    note: Note

    def of(self, rows: pd.DataFrame) -> Hashes:
        """Hash each row's cluster, to the same number in whichever partition the row stands."""
        ids = self.source.ids(rows)
        hashes = _hash_rows(ids)
        if self.source.kind != "copies" and (alone := ids.isna().any(axis=1).to_numpy()).any():
            hashes[alone] = _hash_rows(rows.assign(_place=np.arange(len(rows)))[alone])
        return hashes

    def drawn(self, rows: pd.DataFrame, share: float) -> Bools:
        """Mark a random `share` of the clusters, whole. A larger share holds every smaller one."""
        return _lowest(self.of(rows), share)

    def on(self, rows: pd.DataFrame) -> Self:
        """The same clusters with codes for other rows, such as a sample of a Dask frame."""
        return replace(self, codes=self.source.codes(rows))


def read_clusters(
    data: Any,
    cluster: Any,
    *,
    sensitive: Sequence[Hashable],
    used: Iterable[Hashable],
    continuous: Iterable[Hashable] = (),
) -> Clusters | None:
    """Read the `cluster` argument. The result is None where rows are taken as independent.

    Parameters
    ----------
    data : DataFrame or Dask frame
        To detect the clusters of a Dask frame, its first partition is read, and then all of it.
    cluster : None, False, name, list of names, or array
        None detects clusters and False turns that off. Names are of columns or index levels;
        several make one id together. A row whose id is missing is a cluster of its own.
    sensitive : list of columns
    used : list of columns
        Those that the model, the graph or the weights read. None is taken for an id.
    continuous : list of columns
        The sensitive ones that are quantities.
    """
    if cluster is False:
        return None
    if cluster is not None:
        return _as_given(data, cluster, sensitive)
    read = set(used) - set(sensitive)
    roles = _Roles(tuple(sensitive), tuple(n for n in data.columns if n in read), set(continuous))
    if not is_partitioned(data):
        return _detect(data, roles)
    found = _detect(_whole_levels_of_dask(data, roles), roles, complete=False)
    return None if found is None else _noted(found.source, _no_codes(), detected=True)


def cluster_codes(ids: pd.DataFrame) -> Ints:
    """Number the distinct ids from 0. A row whose id is missing gets a number of its own."""
    try:
        codes = distinct((values for _, values in ids.items()), len(ids))[1]
    except TypeError as error:
        raise InputTypeError(f"`cluster` must hold ids, as numbers or text ({error}).") from None
    if (alone := ids.isna().any(axis=1).to_numpy()).any():
        codes = pd.factorize(np.where(alone, -1 - np.arange(len(ids)), codes))[0]
    return codes


# Clusters that the caller names


def _as_given(data: Any, cluster: Any, sensitive: Sequence[Hashable]) -> Clusters:
    """Read names or an array of ids, and refuse those that leave nothing to compare."""
    if cluster is True:
        raise InputTypeError(
            "`cluster=True` does not say which rows belong together. Name the column that does, "
            "or leave `cluster` out to have it detected."
        )
    lazy = is_partitioned(data)
    if _holds_values(cluster, data):
        if lazy:
            raise InputTypeError("With a Dask frame, `cluster` must be the name of a column.")
        source = ClusterSource("array")
        codes = cluster_codes(align({"data": data, "cluster": cluster})["cluster"])
    else:
        source = _named_source(data._meta if lazy else data, cluster, sensitive)
        codes = _no_codes() if lazy else source.codes(data)
    if not lazy and not codes.any():
        raise InputError("`cluster` is the same in every row, so there is nothing to compare.")
    return _noted(source, codes, detected=False)


def _holds_values(cluster: Any, data: Any) -> bool:
    """Whether `cluster` is an id for each row, and not one name or several."""
    if not isinstance(cluster, list | tuple | pd.Index):
        return is_partitioned(cluster) or bool(types.is_list_like(cluster))
    return len(cluster) > len(data.columns) or (
        not is_partitioned(data) and len(cluster) == len(data)
    )


def _named_source(data: pd.DataFrame, cluster: Any, sensitive: Sequence[Hashable]) -> ClusterSource:
    """Check that the names are columns or index levels, and not just the group."""
    names = tuple(cluster) if types.is_list_like(cluster) else (cluster,)
    if not names:
        raise InputError("`cluster` names no column.")
    require_columns(data, [n for n in names if n not in data.index.names], "In `cluster`,")
    if set(names) <= set(sensitive):
        raise InputError(
            f"`cluster` names the sensitive column {listing(names)}, which would make each group "
            "a single observation. Name the person, household or branch."
        )
    return ClusterSource("columns" if any(n in data.columns for n in names) else "index", names)


def _noted(source: ClusterSource, codes: Ints, *, detected: bool) -> Clusters:
    """Add the note that says what was taken as the cluster."""
    if source.kind == "copies":
        rows = "Many rows are copies of others, more than chance explains. Copies"
    elif source.kind == "array":
        rows = "Rows with the same value of `cluster`"
    elif source.kind == "columns" or (source.names and isinstance(source.names[0], str)):
        rows = f"Rows with the same {listing(source.names)}"
    elif source.names:
        rows = f"Rows with the same label in level {source.names[0]} of the index"
    else:
        rows = "Rows with the same index label"
    text = f"{rows} are taken to belong together, and tests and intervals allow for that"
    if len(codes):
        text += f": {len(codes):,} rows make {codes.max() + 1:,} clusters"
    text += "."
    if source.placeholder is not None:
        text += f" The value {listing([source.placeholder])} is read as unknown."
    if detected:
        text += " This was detected from the data; `cluster=False` turns it off."
    return Clusters(codes, source, Note(text, "clusters"))


def _no_codes() -> Ints:
    return np.empty(0, dtype=np.intp)


# Detection


@dataclass(frozen=True)
class _Roles:
    """What the columns are for. `inputs` are the used ones, without the sensitive."""

    sensitive: tuple[Hashable, ...]
    inputs: tuple[Hashable, ...]
    continuous: set[Hashable]

    @property
    def read(self) -> list[Hashable]:
        return [*self.sensitive, *self.inputs]


def _detect(data: pd.DataFrame, roles: _Roles, *, complete: bool = True) -> Clusters | None:
    """Find the coarsest clustering that the data bear out. A sample is not `complete`."""
    if len(data) < 2 * _MANY or not roles.sensitive:
        return None
    read, found = data[roles.read], []
    for candidate in _candidates(data, roles):
        source = _with_placeholder(candidate, data, roles)
        if _is_id(source.ids(data), read, roles):
            found.append((source, source.codes(data)))
    if copies := _copies(data, roles, complete):
        # Of sources that make the same clusters, the first is named. In a copied table every
        # measurement looks like an id, so copies go before columns of fractions.
        found.append(copies)
        found.sort(key=lambda each: each[0].kind == "columns" and _is_fractional(each[0], data))
    if not found:
        return None
    (source, codes), *coarser = sorted(found, key=lambda each: -each[1].max())
    for other, other_codes in coarser:
        # A household must join different people. A person's height only seems to, by chance.
        once = first_of_each(codes)
        if _is_id(other.ids(data).iloc[once], read.iloc[once], roles):
            source, codes = other, other_codes
    return _noted(source, codes, detected=True)


def _candidates(data: pd.DataFrame, roles: _Roles) -> Iterator[ClusterSource]:
    """The index, its levels and the unused columns, where they have many values and no dates."""
    index, sources = data.index, []
    if index.nlevels > 1 or index.has_duplicates:
        for place, name in enumerate(index.names):
            if isinstance(name, str) or index.nlevels > 1:
                sources.append(ClusterSource("index", (name if isinstance(name, str) else place,)))
        if index.has_duplicates and len(sources) != 1:
            sources.append(ClusterSource("index"))
    sources += [ClusterSource("columns", (n,)) for n in data.columns if n not in roles.read]
    glance = data.iloc[spread_sample(len(data), _GLANCE)]
    for source in sources:
        if not set(source.names) & set(roles.read) and _could_be_id(source.ids(glance)):
            yield source


def _could_be_id(ids: pd.DataFrame) -> bool:
    """Whether there are many values, which are neither dates nor containers."""
    ids = ids.dropna()
    if ids.empty or not all(map(_is_hashable, (values for _, values in ids.items()))):
        return False
    first = ids.iloc[0, 0]
    written_date = isinstance(first, str) and not first.isdigit() and _reads_as_date(first)
    is_date = written_date or hasattr(first, "year")
    return not is_date and len(ids.drop_duplicates()) >= _MANY


def _reads_as_date(text: str) -> bool:
    # pandas warns of a day that comes first, so every number is made one that could be a month.
    harmless = pd.Series([text]).str.replace(r"(?<!\d)\d\d(?!\d)", "10", regex=True)[0]
    return "%d" in (guess_datetime_format(harmless) or "")


def _is_fractional(source: ClusterSource, data: pd.DataFrame) -> bool:
    values = source.ids(data.head(_GLANCE))[0].dropna()
    return holds_numbers(values) and bool((values % 1 != 0).any())


def _with_placeholder(source: ClusterSource, data: pd.DataFrame, roles: _Roles) -> ClusterSource:
    """Mark the commonest id as "unknown" if it is far commoner than the next and mixes groups."""
    glance = data.iloc[spread_sample(len(data), _GLANCE)]
    ids = source.ids(glance)
    counts = ids[0].value_counts()
    if ids.shape[1] > 1 or counts.iloc[0] < max(_MANY, 3 * counts.iloc[1]):
        return source
    rows = glance[ids[0].isin(counts.index[:1]).to_numpy()]
    if all(rows[name].nunique() == 1 for name in roles.sensitive):
        return source
    return replace(source, placeholder=counts.index[0])


def _is_id(ids: pd.DataFrame, read: pd.DataFrame, roles: _Roles) -> bool:
    """Whether the ids have many small levels, each of one group, whose rows belong together."""
    if _has_few_levels(ids):
        return False
    places = np.flatnonzero(ids.notna().all(axis=1))
    share = min(1.0, _TESTED_ROWS / max(len(places), 1))
    if share < 1:
        places = places[_lowest(_hash_rows(ids)[places], share)]
    levels = _ordered_codes(ids.iloc[places])
    sizes = np.bincount(levels)
    if (sizes > 1).sum() < _MANY:
        return False
    typical = float(sizes @ sizes) / len(levels)  # the size of the level that a random row is in
    if len(levels) / typical / share < max(_MANY, typical):
        return False
    groups = read[list(roles.sensitive)].iloc[places]
    constant = _constant_attribute(levels, groups, roles)
    if constant is None:
        return False
    name, by_chance = constant
    rows, partners = _pairs_within(levels)
    stand_together = np.median(places[partners] - places[rows]) == 1
    if typical <= _SMALL and stand_together and by_chance < 1e-6:
        return True
    if not stand_together and np.median(sizes) == 1 and _looks_measured(ids.iloc[places], share):
        return False
    # The next level is sought in the same group, or the group alone would make a level alike.
    group = np.zeros_like(levels) if name in roles.continuous else _ordered_codes(groups[[name]])
    order = _ordered_codes(pd.DataFrame({0: group[first_of_each(levels)][levels], 1: levels}))
    least = _ALIKE if typical <= _SMALL else _MUCH_ALIKE
    alike_by_chance = _chance_of_likeness(order, read[list(roles.inputs)].iloc[places], least)
    return alike_by_chance < 1e-3 and alike_by_chance * by_chance < 1e-6


def _has_few_levels(ids: pd.DataFrame) -> bool:
    """Whether a glance at a large table shows its levels to be far larger than they are many."""
    sizes = np.bincount(cluster_codes(ids.iloc[spread_sample(len(ids), _GLANCE)]))
    shared = sizes @ (sizes - 1) / sizes.sum() ** 2  # the chance that two rows share a level
    return bool(shared**2 * len(ids) > 4)


def _looks_measured(ids: pd.DataFrame, share: float) -> bool:
    """Whether the values lie as a measurement's do: with gaps between them, and in a hump.

    Ids are consecutive or spread evenly. A survey weight, which is computed from sex, race and
    age, differs from an id in little else. `ids` holds this `share` of the distinct values.
    """
    if ids.shape[1] > 1 or not holds_numbers(ids[0]):
        return False
    values = np.unique(ids[0].to_numpy(dtype=float))
    low, lower, upper, high = np.quantile(values, [0.01, 0.25, 0.75, 0.99], method="lower")
    consecutive = np.median(np.diff(values)) * share <= 2 and not (values % 1).any()
    return not consecutive and bool(upper - lower < 0.35 * (high - low))


def _constant_attribute(
    levels: Ints, groups: pd.DataFrame, roles: _Roles
) -> tuple[Hashable, float] | None:
    """Find a sensitive column that keeps to the levels, with the p-value of that by chance.

    One is enough: a household shares its ethnicity but not its sex.
    """
    rows, partners = _pairs_within(levels)
    found = []
    for name, values in groups.items():
        smooth = name in roles.continuous
        scale = _Comparable.of(values, ordered=smooth)
        within, chance = scale.distances(rows, partners).mean(), scale.mean_distance
        if smooth and within <= _MOST_DRIFT * chance:
            # The distance between two random ranks has a spread of about 0.7 times its mean.
            found.append((name, special.ndtr((within / chance - 1) * np.sqrt(len(rows)) / 0.7)))
        elif not smooth and within <= min(_MOST_CHANGES, chance / 2):
            # One odd row spoils two pairs, so only half of them count as independent.
            found.append((name, special.pdtr(within * len(rows) / 2, chance * len(rows) / 2)))
    return min(found, key=itemgetter(1), default=None)


def _chance_of_likeness(levels: Ints, inputs: pd.DataFrame, least: float) -> float:
    """Test whether, in some input, rows are closer to their own level than to the next.

    Equal birth years or salaries make people alike too, but no more than nearly equal ones do.
    Only inputs count in which they are closer by `least`, as a share of the usual distance.
    """
    rng, sizes = np.random.default_rng(0), np.bincount(levels)
    order, starts = np.lexsort([rng.random(len(levels)), levels]), sizes.cumsum() - sizes
    turns = np.flatnonzero(sizes[levels[order]] > 1)
    rows, own = order[turns], levels[order[turns]]
    partners = order[starts[own] + (turns - starts[own] + 1) % sizes[own]]
    beside = np.where(own + 1 < len(sizes), own + 1, own - 1)
    strangers = order[starts[beside] + rng.integers(sizes[beside])]
    repeating, best = int((sizes > 1).sum()), 1.0
    for _, values in inputs.items():
        scale = _Comparable.of(values, ordered=holds_numbers(values))
        gains = scale.distances(rows, strangers) - scale.distances(rows, partners)
        if gains.mean() > least * scale.mean_distance:
            excess = gains.mean() - _ALIKE * scale.mean_distance
            error = np.linalg.norm(np.bincount(own, gains - gains.mean())) / len(rows)
            best = min(best, special.stdtr(repeating - 1, -excess / max(error, 1e-12)))
    return min(1.0, best * max(inputs.shape[1], 1))


@dataclass(frozen=True)
class _Comparable:
    """A column on which rows can be compared: by rank if it is ordered, else as same or not."""

    values: Floats
    ordered: bool
    mean_distance: float  # between two random rows

    @classmethod
    def of(cls, column: pd.Series, *, ordered: bool) -> Self:
        codes = _ordered_codes(column.to_frame())
        shares = np.bincount(codes) / len(codes)
        if not ordered:
            return cls(codes.astype(float), False, float(1 - shares @ shares))
        below = shares.cumsum()
        ranks = below - shares / 2
        return cls(ranks[codes], True, float(2 * np.diff(ranks) @ (below * (1 - below))[:-1]))

    def distances(self, rows: Ints, others: Ints) -> Floats:
        gaps = np.abs(self.values[rows] - self.values[others])
        return gaps if self.ordered else np.sign(gaps)


def _pairs_within(levels: Ints) -> tuple[Ints, Ints]:
    """Pair each row with the next row of its level."""
    order = np.argsort(levels, kind="stable")
    same = np.diff(levels[order]) == 0
    return order[:-1][same], order[1:][same]


# Copies


def _copies(data: pd.DataFrame, roles: _Roles, complete: bool) -> tuple[ClusterSource, Ints] | None:
    """Find copies in the columns that are read, as after a bad join, or else in all columns."""
    glance = data.iloc[spread_sample(len(data), _GLANCE)]
    variety = {name: v.nunique(dropna=False) for name, v in glance.items() if _is_hashable(v)}
    read = [name for name in variety if name in roles.read]
    # A row number that was added after the copying would hide it.
    spare = (n for n in variety if n in read or variety[n] < len(glance) or not data[n].is_unique)
    cells = _equal_rows(data[read], variety)
    if cells is None:
        return None
    for names in dict.fromkeys([tuple(read), tuple(spare)]):
        table = data[list(names)]
        cells = cells if len(names) == len(read) else _equal_rows(table, variety)
        if cells is None:
            return None
        if _lacks_near_misses(_dummies_as_labels(table, roles), roles):
            return ClusterSource("copies", names), cells
        sizes = np.bincount(cells)
        if complete and len(sizes) >= 2 * _MANY and (times := np.gcd.reduce(sizes)) > 1:
            # Every row stands so many times, also if others are equal to it by chance.
            turn = pd.Series(cells).groupby(cells).cumcount().to_numpy() % (sizes[cells] // times)
            return ClusterSource("copies", names), distinct([cells, turn], len(cells))[1]
    return None


def _equal_rows(table: pd.DataFrame, variety: dict[Hashable, int]) -> Ints | None:
    """Number the distinct rows, or give None if few rows repeat."""
    # Two varied columns often show at little cost that no row repeats.
    for names in (sorted(table.columns, key=variety.__getitem__)[-2:], list(table.columns)):
        cells: Ints = pd.factorize(_hash_rows(table[names]))[0]
        if len(cells) - (cells.max() + 1) < _MANY:
            return None
    return cells


def _lacks_near_misses(table: pd.DataFrame, roles: _Roles) -> bool:
    """Whether rows that agree in all other columns agree in the last one too, beyond chance.

    The column that does most to tell people apart is never left out, since it may be the only one
    that does. Adjacent columns are also left out in pairs, as one may be derived from the other.
    """
    others = [name for name in table.columns if name not in roles.sensitive]
    if not others:
        return False
    whole = _hash_rows(table)
    variety = table.iloc[spread_sample(len(table), _GLANCE)].nunique().to_dict()
    varied = sorted(others, key=lambda name: -variety[name])[:_HELD_OUT]
    finest = min(varied[:3], key=lambda name: len(pd.unique(whole - _hash_rows(table, [name]))))
    blocks = [[name] for name in (*varied, *roles.sensitive) if name != finest]
    pairs = (list(pair) for pair in pairwise(table.columns) if finest not in pair)
    blocks += [pair for pair in pairs if pair[0] in varied]
    surprises = []
    for block in blocks:
        held = _hash_rows(table, block)
        tested = _lowest(whole - held, _TESTED_ROWS / len(table))
        rest, held = pd.factorize((whole - held)[tested])[0], held[tested]
        repeated = int((np.bincount(rest) > 1).sum())
        misses = _mixed_levels(rest, held)
        by_chance = _mixed_levels(rest, np.random.default_rng(0).permutation(held))
        if repeated < _MANY // 2 or misses > (1 - _LEAST_COPIED) * by_chance:
            return False
        surprises.append(special.pdtr(misses, by_chance))
    if min(surprises) >= 1e-6:
        return False
    return not any(_group_follows(table, name, whole, roles) for name in varied[:3])


def _dummies_as_labels(table: pd.DataFrame, roles: _Roles) -> pd.DataFrame:
    """Merge each run of dummies into one column, since any one dummy follows from the others."""
    columns: dict[Hashable, Any] = {}
    labels = None  # of the current run: which dummy is set, or 0 for none
    for place, (name, values) in enumerate(table.items(), start=1):
        is_dummy = types.is_numeric_dtype(values) and values.isin([0, 1]).all()
        if name in roles.sensitive or not is_dummy:
            columns[name], labels = values.array, None
            continue
        is_set = values.to_numpy(dtype=bool)
        if labels is None or labels[is_set].any():
            columns[name] = labels = np.zeros(len(table), dtype=np.intp)
        labels[is_set] = place
    return pd.DataFrame(columns, copy=False)


def _mixed_levels(levels: Ints, values: Hashes) -> int:
    """Count the levels that hold more than one value."""
    return len(np.unique(levels[values != values[first_of_each(levels)][levels]]))


def _group_follows(table: pd.DataFrame, column: Hashable, whole: Hashes, roles: _Roles) -> bool:
    """Whether the group is a range of a column, as an age band is of age."""
    rows = table.iloc[first_of_each(pd.factorize(whole)[0])[:_TESTED_ROWS]]
    # Ties fall in the order of their hashes, as the table itself may be sorted by group.
    order = np.lexsort([_hash_rows(rows), _ordered_codes(rows[[column]])])
    scales = (
        _Comparable.of(rows[name], ordered=name in roles.continuous) for name in roles.sensitive
    )
    return all(s.distances(order[:-1], order[1:]).mean() < s.mean_distance / 4 for s in scales)


# Dask


def _whole_levels_of_dask(table: Any, roles: _Roles) -> pd.DataFrame:
    """Sample a Dask frame so that rows which may belong together stay together.

    A random sample seldom holds two rows of one person, and neither does one partition of a panel
    that is stored by year. So rows are drawn by a hash of each column that could be an id, and
    of the whole row.
    """
    first = table.partitions[0].compute()
    first = first if len(first) else table.head(_GLANCE, npartitions=-1)
    # Each partition numbers its rows anew, unless the index was set and so has a name.
    candidates = _candidates(first if first.index.name else first.reset_index(drop=True), roles)
    sources = [source for source in candidates if not _is_fractional(source, first)]
    if first.index.name and not first.index.has_duplicates:
        sources.append(ClusterSource("index", (first.index.name,)))
    names = [*roles.read, *(source.names[0] for source in sources if source.kind == "columns")]
    sources.append(ClusterSource("copies", tuple(roles.read)))
    share = _TESTED_ROWS / max(len(first) * table.npartitions, 1)
    parts = gather(partial(_drawn_by_any, sources, share), table[names])
    rows = stack(parts) if parts else first[names]
    return rows if first.index.name else rows.reset_index(drop=True)


def _drawn_by_any(sources: list[ClusterSource], share: float, rows: pd.DataFrame) -> pd.DataFrame:
    """Keep the rows that some source draws, but no more than would fill a small table."""
    drawn = np.any([_lowest(_hash_rows(source.ids(rows)), share) for source in sources], axis=0)
    return rows[drawn].head(int(2 * share * len(sources) * len(rows)) + _GLANCE)


# Hashes and codes


def _column_or_level(rows: pd.DataFrame, name: Hashable) -> Any:
    return rows[name] if name in rows.columns else rows.index.get_level_values(name)


def _is_hashable(values: pd.Series) -> bool:
    """Whether a column holds plain values, and not lists or dicts."""
    if isinstance(values.dtype, pd.ArrowDtype):
        return not issubclass(values.dtype.type, list | dict)
    return not types.is_object_dtype(values) or all(map(types.is_hashable, values))


def _ordered_codes(table: pd.DataFrame) -> Ints:
    """Number the distinct rows in the order of their values."""
    codes = np.zeros(len(table), dtype=np.intp)
    for _, values in table.items():
        own = pd.factorize(values if _is_hashable(values) else values.astype(str), sort=True)[0]
        codes = np.unique(codes * (len(table) + 1) + own + 1, return_inverse=True)[1]
    return codes


def _hash_rows(table: pd.DataFrame, names: Iterable[Hashable] | None = None) -> Hashes:
    """Hash each row as a sum over its columns, so that the part of `names` can be taken out."""
    total = np.zeros(len(table), dtype=np.uint64)
    for name in table.columns if names is None else names:
        salted = _hash_values(table[name]) + np.uint64(table.columns.get_loc(name) + 1)
        total += pd.util.hash_array(salted * ODD_MULTIPLIER)
    return total


def _hash_values(values: pd.Series) -> Hashes:
    """Hash a column. An id hashes alike as an integer and as a float, which a gap makes of it."""
    if types.is_float_dtype(values):
        numbers = values.to_numpy(dtype=float, na_value=np.nan)
        whole = (np.abs(numbers) < 2.0**63) & (numbers == np.rint(numbers))
        integers = np.where(whole, numbers, 0).astype(np.int64)
        bits = np.where(np.isnan(numbers), np.nan, numbers).view(np.int64)  # one kind of NaN
        return np.asarray(pd.util.hash_array(np.where(whole, integers, bits)))
    if types.is_signed_integer_dtype(values) and not values.hasnans:
        values = values.astype(np.int64)
    plain = values if _is_hashable(values.head(_GLANCE)) else values.astype(str)
    return np.asarray(pd.util.hash_pandas_object(plain, index=False))


def _lowest(hashes: Hashes, share: float) -> Bools:
    """Mark the hashes that fall in the lowest `share` of their range."""
    return np.asarray(hashes / 2.0**64 <= share)
