"""Non-reconstruction: can the group be guessed from the model's output?"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from causalfair.inputs.notes import Note
from causalfair.inputs.settings import check_confidence, check_count, read_seed
from causalfair.inputs.tables import align, check_complete
from causalfair.metrics.clustering import cluster_notes, given_ids, read_ids
from causalfair.metrics.proxy.adversary import Clue
from causalfair.metrics.proxy.out_of_fold_auc import Folds
from causalfair.report import auc_plots
from causalfair.report.document import Document, Result, Section, cell

LIMITS = ["auc", "auc_low", "auc_high"]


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
        return auc_plots.aucs(self.by_group[LIMITS], "AUC for telling a group from the rest", ax)

    def _document(self) -> Document:
        sections = [Section("By group", [self.by_group]), Section("Notes", [list(self.notes)])]
        return Document("Non-reconstruction", self.finding, sections)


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
