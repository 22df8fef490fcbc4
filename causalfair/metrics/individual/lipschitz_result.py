"""What `lipschitz_fairness` returns."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from causalfair._utils.arrays import distinct
from causalfair.inputs.labels import flat_index, spoken
from causalfair.inputs.notes import Note
from causalfair.inputs.settings import check_count
from causalfair.metrics.geometry.distance import METRICS
from causalfair.metrics.geometry.points import ScoredRows, beside
from causalfair.report import neighbor_plots
from causalfair.report.document import Document, Result, Section, cell, people

_SHOWN_FEATURES = 30
_SEE_ALL = frozenset(METRICS) - {"blind"}


@dataclass(frozen=True, eq=False, repr=False)
class LipschitzResult(Result):
    """The result of `lipschitz_fairness`.

    Attributes
    ----------
    individuals : DataFrame
        Each row's worst ``ratio``, the ``neighbor`` that gives it, their ``distance`` and
        ``score_gap``, and ``flagged`` (missing without a bound). With
        `sensitive_features`, also ``group`` and ``neighbor_group``.
    constant : float
        The largest ratio; infinite if equal features get different scores.
    finite_constant : float
        The largest ratio among pairs whose features differ.
    sampled_from : int or None
        In an audit of a Dask frame, its size, where the rows checked are a sample.
    """

    individuals: pd.DataFrame
    constant: float
    finite_constant: float
    bound: float | None
    metric: str
    n_neighbors: int | None
    n_rows: int
    notes: tuple[Note, ...]
    pairs: str
    _rows: ScoredRows
    _sample: pd.DataFrame
    sampled_from: int | None = None

    @property
    def flagged(self) -> pd.DataFrame:
        """The rows that break the bound, worst first."""
        ranked = self._ranked()
        return ranked[ranked["flagged"].fillna(False).astype(bool)]

    @property
    def finding(self) -> str:
        """The result in plain words."""
        across = self.pairs == "across"
        if np.isinf(self.constant):
            twins = int(np.isinf(self.individuals["ratio"]).sum())
            same = "the same features as" if self.metric in _SEE_ALL else "a distance of 0 to"
            finding = (
                f"{people(twins)} have {same} someone {'in another group ' * across}with a "
                "different score, so the Lipschitz constant is infinite. The largest finite ratio "
                f"is {cell(self.finite_constant)}."
            )
        else:
            where = " across groups" if across else ""
            finding = f"The Lipschitz constant{where} is {cell(self.constant)}: "
            finding += (
                "scores differ by at most that much per unit of distance."
                if self.n_neighbors is None
                else "a lower bound, from near pairs only."
            )
        if self.bound is not None:
            finding += f" The bound of {self.bound:g} is broken for {people(len(self.flagged))}."
        if self.sampled_from is None:
            return finding
        return f"In a sample of {self.n_rows:,} from {self.sampled_from:,} rows: {finding}"

    def worst_pairs(self, n: int = 5) -> pd.DataFrame:
        """The `n` steepest of the rows' worst pairs, with both people's scores and features.

        Pairs with the same features and scores are shown once.

        Returns
        -------
        DataFrame indexed by (``pair``, ``row``); ``.T`` sets the people side by side.
        """
        check_count("n", n, 1)
        labels, ranked = self.individuals.index.to_flat_index(), self._ranked()
        ends = [ranked.index.to_flat_index(), flat_index(ranked["neighbor"])]
        both = np.column_stack([labels.get_indexer(end) for end in ends])
        given = self._rows
        columns = [given.scores, *(values for _, values in given.features.items())]
        twins = distinct(columns, len(labels))[1]
        kept = np.flatnonzero(~pd.DataFrame(np.sort(twins[both])).duplicated())[:n]
        rows = both[kept].ravel()
        table = ranked[["ratio", "distance"]].take(kept.repeat(2)).reset_index(drop=True)
        table["score"] = given.scores[rows]
        if given.labels is not None:
            table["group"] = given.labels[rows]
        table = beside(table, given.features.take(rows))
        index = [np.arange(len(rows)) // 2 + 1, labels[rows]]
        return table.set_axis(pd.MultiIndex.from_arrays(index, names=["pair", "row"]))

    def plot(self, ax: Any = None) -> Any:
        """Draw score gap against distance, for worst and random pairs, and return the Axes."""
        worst = self.individuals[["distance", "score_gap"]]
        return neighbor_plots.gaps(worst, self._sample, self.bound, self.metric, ax)

    def _ranked(self) -> pd.DataFrame:
        return self.individuals.sort_values(["ratio", "score_gap"], ascending=False, kind="stable")

    def _worst(self, count: int) -> pd.DataFrame:
        worst = self._ranked().head(count).astype({"neighbor": str})
        return worst.drop(columns="flagged") if self.bound is None else worst

    def _document(self) -> Document:
        notes = [f"{self.n_rows:,} rows, by the {self.metric} distance.", *self.notes]
        pair = self.worst_pairs(1).iloc[:, 2 : 2 + _SHOWN_FEATURES]
        names = [f"row {spoken(label)}" for label in pair.index.get_level_values("row")]
        sections = [
            Section("Steepest pairs", [self._worst(10)]),
            Section("The worst pair", [pair.astype(object).T.set_axis(names, axis=1)]),
            Section("Notes", [notes]),
        ]
        return Document("Individual fairness", self.finding, sections)
