"""Whether the group can be guessed: from scores (`non_reconstruction`) or columns (`proxies`)."""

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
from causalfair.inputs.settings import check_confidence, check_count, read_seed
from causalfair.inputs.tables import align, check_complete, check_frame
from causalfair.metrics.clustering import cluster_notes, given_ids, read_ids
from causalfair.metrics.guessing import Clue, Folds
from causalfair.report import plots
from causalfair.report.document import Document, Result, Section, cell

LIMITS = ["auc", "auc_low", "auc_high"]

_MAX_COLUMNS = 500
_SHOWN = 25


@dataclass(frozen=True, eq=False, repr=False)
class ReconstructionResult(Result):
    """The result of `non_reconstruction`.

    Attributes
    ----------
    auc, auc_low, auc_high : float
        The cross-validated AUC and its interval: over the groups, weighted by their size.
    p_value : float
        Against the hypothesis that what the learner sees is independent of the group.
    auc_without_scores : float or None
        From `features` alone, if any were passed.
    by_group : DataFrame
        ``n``, and the AUC for telling each group from the rest, with simultaneous intervals.
    """

    auc: float
    auc_low: float
    auc_high: float
    p_value: float
    auc_without_scores: float | None
    by_group: pd.DataFrame
    n_permutations: int
    confidence: float
    n_rows: int
    notes: tuple[Note, ...]

    @property
    def finding(self) -> str:
        """The result in plain words."""
        seen = "scores" if self.auc_without_scores is None else "scores and features"
        finding = (
            f"From the {seen}, the group is guessed with an AUC of {cell(self.auc)} "
            f"({cell(self.auc_low)} to {cell(self.auc_high)})"
        )
        if self.n_permutations:
            clear = self.p_value <= 1 - self.confidence + 1e-12
            verb = "does not" if clear else "could"
            finding += f", which chance {verb} explain (p = {cell(self.p_value)})"
        if self.auc_without_scores is None:
            return f"{finding}."
        return f"{finding}. The features alone give {cell(self.auc_without_scores)}."

    def plot(self, ax: Any = None) -> Any:
        """Draw each group's AUC with its interval, and return the Axes."""
        return plots.aucs(self.by_group[LIMITS], "AUC for telling a group from the rest", ax)

    def _document(self) -> Document:
        sections = [Section("By group", [self.by_group]), Section("Notes", [list(self.notes)])]
        return Document("Non-reconstruction", self.finding, sections, self.plot, publishable=True)


def non_reconstruction(
    scores: Any,
    *,
    sensitive_features: Any,
    features: Any = None,
    cluster: Any = None,
    n_permutations: int = 999,
    confidence: float = 0.95,
    random_state: int | None = 0,
) -> ReconstructionResult:
    """Guess the group from the model's output, and test whether that beats chance.

    Parameters
    ----------
    scores : array-like or DataFrame
        Scores or decisions; several columns for class probabilities or a representation.
    sensitive_features : array-like or DataFrame
        The groups. Several columns intersect.
    features : array-like or DataFrame, optional
        What else the learner sees, such as the outcome or the model's inputs.
    cluster : array-like or DataFrame, optional
        Each row's person, household or branch. Folds and permutations keep each one whole.
    n_permutations : int
        0 skips the test.
    confidence : float
    random_state : int or None

    Returns
    -------
    ReconstructionResult

    Examples
    --------
    >>> non_reconstruction(range(40), sensitive_features=["a"] * 20 + ["b"] * 20).auc
    1.0
    """
    check_count("n_permutations", n_permutations, 0, 1_000_000)
    check_confidence(confidence)
    given = align(
        {"scores": scores, "sensitive_features": sensitive_features},
        {"features": features, "cluster": given_ids(cluster)},
    )
    check_complete(("scores", values) for _, values in given["scores"].items())
    clusters, seed = read_ids(given.get("cluster")), read_seed(random_state)
    folds = Folds.deal(given["sensitive_features"], "`sensitive_features`", seed, clusters)
    others = [Clue.read(values) for _, values in given.get("features", {}).items()]
    clues = [Clue.read(values) for _, values in given["scores"].items()] + others
    by_group = folds.by_group(clues, folds.guess(clues), confidence)
    auc, low, high = folds.overall(by_group[LIMITS].to_numpy().T).tolist()
    return ReconstructionResult(
        auc=auc,
        auc_low=low,
        auc_high=high,
        p_value=folds.p_value(clues, n_permutations) if n_permutations else np.nan,
        auc_without_scores=float(folds.overall(folds.guess(others).aucs)) if others else None,
        by_group=by_group,
        n_permutations=int(n_permutations),
        confidence=confidence,
        n_rows=len(folds.group),
        notes=(
            *folds.notes,
            *cluster_notes(clusters, len(folds.group)),
            Note("A better learner might reach a higher AUC.", "lower_bound"),
        ),
    )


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
        return plots.aucs(self.columns[LIMITS].head(_SHOWN), label, ax, together)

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
        return Document("Proxies", self.finding, sections, self.plot, publishable=True)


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
    """Read a column as a `Clue`, and name it if that fails."""
    try:
        return Clue.read(values)
    except TypeError as error:
        raise InputTypeError(
            f"Column {name!r} holds values that cannot be compared ({error}). Convert it to "
            "numbers or labels, or leave it out of `features`."
        ) from None
