"""Ranges of a continuous attribute, which stand in for groups."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any, Self, TypeAlias

import numpy as np
import pandas as pd
from pandas.api.types import is_list_like

from causalfair._utils.arrays import Floats
from causalfair.inputs.columns import Column
from causalfair.inputs.errors import InputError, listing
from causalfair.inputs.labels import Band
from causalfair.inputs.settings import check_count

Cuts: TypeAlias = int | Sequence[float] | Mapping[Hashable, int | Sequence[float]] | None

MAX_BANDS = 20
_USUAL_BANDS = 5
_ROWS_PER_BAND = 100


@dataclass(frozen=True)
class Bands:
    """Each cut belongs to the band above it."""

    cuts: tuple[float, ...]
    whole: bool  # whether the attribute and the cuts are whole numbers

    @classmethod
    def read(cls, column: Column, asked: Any = None) -> Self:
        """By default, up to five bands of about equal size."""
        if asked is None:
            asked = int(np.clip(column.counts.sum() // _ROWS_PER_BAND, 2, _USUAL_BANDS))
        if isinstance(asked, Integral):
            check_count("bands", int(asked), 2, MAX_BANDS)
            cuts = round_quantiles(column, np.arange(1, int(asked)) / int(asked))
            cuts = (
                cuts[cuts > column.values[0]] if cuts[-1] > column.values[0] else column.values[1:2]
            )
        else:
            cuts = _own_cuts(column, asked)
        whole = not np.any(np.r_[column.values, cuts] % 1)
        return cls(tuple(cuts.tolist()), whole)

    @property
    def labels(self) -> list[Band]:
        shown = [as_typed(cut) for cut in self.cuts]
        texts = [f"{'up to' if _closes(self.cuts[0]) else 'under'} {shown[0]}"]
        for low, cut in zip(shown, self.cuts[1:], strict=False):
            last = self._last_before(cut)
            texts.append(f"{low}" if last == low else f"{low} to {last}")
        labels = [Band(text) for text in (*texts, f"{shown[-1]} and over")]
        for label, left in zip(labels, (-np.inf, *self.cuts), strict=True):
            label.left = left
        return labels

    def of(self, values: pd.Series) -> pd.Series:
        """Each value's label."""
        place = np.searchsorted(self.cuts, values.to_numpy(dtype=float), side="right")
        labels = np.array(self.labels, dtype=object)
        return pd.Series(labels[place], values.index, dtype=object, name=values.name)

    def _last_before(self, cut: float) -> float | str:
        if self.whole:
            return as_typed(cut) - 1
        return as_typed(cut) if _closes(cut) else f"under {as_typed(cut)}"


def _closes(cut: float) -> bool:
    """A cut that is a hair above a round number leaves that number in the band below."""
    return bool(cut == np.nextafter(as_typed(cut), np.inf))


def read_bands(columns: Sequence[Column], asked: Cuts) -> dict[Hashable, Bands]:
    names = [column.name for column in columns]
    if asked is not None and not columns:
        raise InputError("`bands` cuts a continuous sensitive column, and this audit changes none.")
    if isinstance(asked, Mapping) and (others := [name for name in asked if name not in names]):
        raise InputError(f"`bands` names {listing(others)}, but can only cut {listing(names)}.")
    by_name = asked if isinstance(asked, Mapping) else dict.fromkeys(names, asked)
    return {column.name: Bands.read(column, by_name.get(column.name)) for column in columns}


def round_quantiles(column: Column, shares: Floats) -> Floats:
    """The distinct ones, with no more digits than keep them apart, and within the range."""
    exact = np.quantile(column.values, shares, weights=column.counts, method="inverted_cdf")
    exact = np.unique(exact)
    gap = np.diff(exact).min(initial=column.scale)
    rounded = np.round(exact, int(np.ceil(-np.log10(gap / 3)))) + 0.0
    inside = (rounded >= column.values[0]) & (rounded <= column.values[-1])
    return np.where(inside, rounded, exact)


def as_typed(number: float) -> float:
    """40, not 40.0."""
    number = float(f"{number:.15g}")
    return int(number) if number.is_integer() else number


def _own_cuts(column: Column, asked: Any) -> Floats:
    cuts = pd.to_numeric(pd.Series(asked if is_list_like(asked) else []), errors="coerce")
    if cuts.empty or cuts.hasnans or not (np.diff(cuts) > 0).all():
        raise InputError(
            "`bands` takes a number of bands, or the rising values at which a new one starts, as "
            f"in `bands=[25, 40, 60]`; got {asked!r}."
        )
    low, high = column.values[[0, -1]]
    inside = cuts[(cuts > low) & (cuts <= high)].to_numpy(dtype=float)
    if not 0 < len(inside) < MAX_BANDS:
        raise InputError(
            f"`bands` cuts {column.name!r}, which runs from {low:g} to {high:g}, into "
            f"{len(inside) + 1}. It must make 2 to {MAX_BANDS} bands."
        )
    return np.asarray(inside)
