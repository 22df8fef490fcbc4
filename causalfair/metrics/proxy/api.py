"""Which columns, alone and together, reveal the sensitive one."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from causalfair.inputs.clusters import read_clusters
from causalfair.inputs.errors import InputError, InputTypeError, listing
from causalfair.inputs.groups import named_columns
from causalfair.inputs.labels import flat_index
from causalfair.inputs.notes import Note
from causalfair.inputs.quantities import with_numbers
from causalfair.inputs.settings import check_confidence, read_seed
from causalfair.inputs.tables import check_frame
from causalfair.metrics.proxy.adversary import Clue
from causalfair.metrics.proxy.out_of_fold_auc import Folds
from causalfair.metrics.proxy.reconstruction import LIMITS
from causalfair.report import auc_plots
from causalfair.report.document import Document, Result, Section, cell

_MAX_COLUMNS = 500
_SHOWN = 25


@dataclass(frozen=True, eq=False, repr=False)
class ProxyResult(Result):
    """The result of `proxies`. Every AUC is cross-validated, and 0.5 is guessing.

    Attributes
    ----------
    columns : DataFrame
        A row per column, most revealing first: its ``auc`` alone, ``auc_low`` and ``auc_high``;
        ``flagged`` if it reveals some group beyond chance; and ``importance``, the fall in the
        AUC of all the columns together when this one is shuffled.
    auc, auc_low, auc_high : float
        For all the columns together.
    by_group : DataFrame
        Each column's AUC for telling each group from the rest.
    together : DataFrame
        By group: ``n``, and the AUC of all the columns, with its interval.
    """

    columns: pd.DataFrame
    auc: float
    auc_low: float
    auc_high: float
    by_group: pd.DataFrame
    together: pd.DataFrame
    sensitive: tuple[Hashable, ...]
    confidence: float
    n_rows: int
    notes: tuple[Note, ...]

    @property
    def flagged(self) -> pd.DataFrame:
        """The columns that alone reveal some group beyond chance, most revealing first."""
        return self.columns[self.columns["flagged"]]

    @property
    def finding(self) -> str:
        """The result in plain words."""
        finding = (
            f"Together the columns predict {listing(self.sensitive)} with an AUC of "
            f"{cell(self.auc)} ({cell(self.auc_low)} to {cell(self.auc_high)})."
        )
        if self.flagged.empty:
            return f"{finding} No column alone clearly beats chance."
        best = self.flagged["auc"]
        return (
            f"{finding} Columns that beat chance alone: {len(best)} of {len(self.columns)}, led "
            f"by {listing(best.index[:1])} at {cell(best.iloc[0])}."
        )

    def plot(self, ax: Any = None) -> Any:
        """Draw the AUC of all the columns and of the 25 most revealing, and return the Axes."""
        label = f"AUC for predicting {', '.join(map(str, self.sensitive))}"
        together = self.auc, self.auc_low, self.auc_high
        return auc_plots.aucs(self.columns[LIMITS].head(_SHOWN), label, ax, together)

    def _document(self) -> Document:
        groups = self.together[self.together["auc"].notna()]
        known = self.by_group.loc[:, self.together["auc"].notna().to_numpy()]
        groups = groups.assign(best_column=known.idxmax(), its_auc=known.max())
        heading = "Columns" if len(self.columns) <= _SHOWN else f"The first {_SHOWN} columns"
        sections = [
            Section(heading, [self.columns.head(_SHOWN)]),
            Section("Together, by group", [groups] if len(self.together) > 2 else []),
            Section("Notes", [list(self.notes)]),
        ]
        return Document("Proxies", self.finding, sections)


def proxies(
    data: pd.DataFrame,
    *,
    sensitive: Any,
    features: Any = None,
    cluster: Any = None,
    confidence: float = 0.95,
    random_state: int | None = 0,
) -> ProxyResult:
    """Find the columns from which the sensitive one can be guessed, alone and together.

    Parameters
    ----------
    data : DataFrame
        Numbers, labels or dates. A missing value, or a code such as -999, is a value of its own.
    sensitive : column or list of columns
        Several columns intersect.
    features : list of columns, optional
        By default all the others, except one that `cluster` names.
    cluster : column, list of columns, array or False, optional
        As in `audit`: the rows that belong together, which stay in one fold. By default they
        are detected, from the index, copied rows and columns that are not among `features`.
    confidence : float
        The intervals for single columns hold together at this level.
    random_state : int or None

    Returns
    -------
    ProxyResult
    """
    check_confidence(confidence)
    data = check_frame(data)
    names = named_columns(data, sensitive, "sensitive")
    chosen = data.columns if features is None else named_columns(data, features, "features")
    clusters = read_clusters(data, cluster, sensitive=names, used=chosen)
    if features is None and clusters is not None and clusters.source.kind == "columns":
        chosen = [name for name in chosen if name not in clusters.source.names]
    columns = [name for name in chosen if name not in names]
    if not 0 < len(columns) <= _MAX_COLUMNS:
        raise InputError(
            f"There are {len(columns):,} columns beside {listing(names)}; `proxies` needs 1 to "
            f"{_MAX_COLUMNS}. Choose them with `features`."
        )
    source = f"The sensitive column {listing(names)}"
    codes = None if clusters is None else clusters.codes
    folds = Folds.deal(data[names], source, read_seed(random_state), codes)
    clues, index = (
        [_clue(*each) for each in with_numbers(data[columns]).items()],
        flat_index(columns),
    )
    alone = [folds.by_group([c], folds.guess([c]), confidence, len(clues)) for c in clues]
    figures = np.array([each[LIMITS].to_numpy().T for each in alone])
    joint = folds.guess(clues, shuffle_each=True)
    table = pd.DataFrame(folds.overall(figures), index.rename("column"), LIMITS)
    table["flagged"] = (figures[:, 1] > 0.5).any(axis=1)
    table["importance"] = folds.overall(joint.aucs - joint.shuffled_aucs)
    together = folds.by_group(clues, joint, confidence)
    auc, low, high = folds.overall(together[LIMITS].to_numpy().T).tolist()
    order, notes = np.argsort(-table["auc"].to_numpy(), kind="stable"), folds.notes
    if clusters is not None:
        notes.append(clusters.note)
    if missing := [name for name in columns if data[name].isna().any()]:
        notes.append(
            Note(f"Being missing counts as a value in {listing(missing)}.", "missing_values")
        )
    notes.append(
        Note(
            "`importance` is the fall in the joint AUC when a column is shuffled. Columns that "
            "repeat each other share it, so dropping the important ones need not hide the group.",
            "importance",
        )
    )
    return ProxyResult(
        columns=table.take(order),
        auc=auc,
        auc_low=low,
        auc_high=high,
        by_group=pd.DataFrame(figures[:, 0], table.index, together.index).take(order),
        together=together,
        sensitive=tuple(names),
        confidence=confidence,
        n_rows=len(data),
        notes=tuple(notes),
    )


def _clue(name: Hashable, values: pd.Series) -> Clue:
    try:
        return Clue.read(values)
    except TypeError as error:
        raise InputTypeError(
            f"Column {name!r} holds values that cannot be compared ({error}). Convert it to "
            "numbers or labels, or leave it out of `features`."
        ) from None
