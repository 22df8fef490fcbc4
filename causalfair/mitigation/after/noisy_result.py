"""The result of `noisy_group_bound`."""

from dataclasses import dataclass
from typing import Any

import pandas as pd

from causalfair.inputs.notes import Note
from causalfair.report.document import Document, Result, Section
from causalfair.report.figures import COLOURS, axes, finish

_NAMES = {"tpr": "True positive rate", "fpr": "False positive rate"}


@dataclass(frozen=True, eq=False, repr=False)
class NoisyGroupBound(Result):
    """The gaps that may be left between the true groups.

    Attributes
    ----------
    by_rate : DataFrame
        For "tpr" and "fpr": ``noisy_gap``, between the recorded groups; ``gap_before``, between
        the true ones; ``factor``, the largest share of it that survives; ``bound``, their
        product; ``bound_high``, its upper limit; and the ``reason`` where there is no bound.
    sweep : DataFrame
        The bounds, were both groups' flip rates equal to the index. NaN where the sizes of the
        noisy groups rule that rate out.
    warnings : tuple of Note
    """

    by_rate: pd.DataFrame
    sweep: pd.DataFrame
    warnings: tuple[Note, ...]
    n_rows: int
    n_audited: int
    confidence: float

    @property
    def bound(self) -> float:
        """The bound on the equalized odds gap: the larger of the two, or NaN if one is missing."""
        return float(self.by_rate["bound"].max(skipna=False))

    def plot(self, ax: Any = None) -> Any:
        """The bounds against the flip rate that is assumed. Returns the axes."""
        ax = axes(ax)
        lines = {
            name: ax.plot(self.sweep.index, self.sweep[rate], style, color=colour)[0]
            for (rate, name), colour, style in zip(
                _NAMES.items(), COLOURS, ("-", "--"), strict=False
            )
        }
        ax.set_xlim(0, 0.5)
        ax.set_ylim(bottom=0)
        return finish(ax, "Share of each group recorded wrongly", "Largest gap left", lines)

    def _document(self) -> Document:
        finding = "There is no bound on the equalized odds gap."
        if not pd.isna(self.bound):
            finding = (
                f"After the correction, the true groups' equalized odds gap is at most "
                f"{self.bound:.3f} (upper {self.confidence:.0%} limit "
                f"{self.by_rate['bound_high'].max():.3f}). Before, it is "
                f"{self.by_rate['gap_before'].max():.3f}."
            )
        if self.warnings:
            finding += " See the warnings."
        source = f"{self.n_audited:,} audited rows" if self.n_audited else "the given flip rates"
        assumptions = [
            f"Based on {self.n_rows:,} rows and {source}.",
            "The correction is fitted on decisions with the noisy groups, and applied with the "
            "true ones. Its own sampling error comes on top of the bound.",
            "Given the label and the true group, decisions are independent of the noisy group. "
            "A group that was predicted from the model's own features usually breaks this.",
        ]
        sections = [
            Section("Warnings", [list(self.warnings)]),
            Section("Gaps", [self.by_rate.drop(columns="reason")]),
            Section("Assumptions", [assumptions]),
        ]
        return Document("Equalized odds with noisy groups", finding, sections)
