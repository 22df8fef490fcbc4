"""What `dependence` returns."""

from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from causalfair.inputs.notes import Note
from causalfair.report.document import Document, Result, Section, cell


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
        strata = [self.by_stratum] if 1 < len(self.by_stratum) <= 20 else []
        sections = [
            Section("Measures", [self.measures]),
            Section("By stratum", strata),
            Section("Notes", [notes]),
        ]
        return Document("Dependence", self.finding, sections)
