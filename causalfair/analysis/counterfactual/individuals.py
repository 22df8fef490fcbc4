"""Ordering and summing the table of individuals."""

import numpy as np
import pandas as pd

from causalfair._utils.arrays import Bools, Floats, Ints

MARKS = ["flagged", "harmed", "borderline", "extrapolated", "confirmed"]


def marked(individuals: pd.DataFrame, column: str) -> Bools:
    """Results of the first release lack ``confirmed``."""
    if column not in individuals:
        return np.zeros(len(individuals), dtype=bool)
    return np.asarray(individuals[column].fillna(False), dtype=bool)


def worst_first(flagged: pd.DataFrame) -> Ints:
    # Single precision, since the last bits of equal effects differ between batches.
    keys = [flagged["effect"].abs().astype(np.float32), flagged["flip_probability"].fillna(0)]
    keys += [marked(flagged, "harmed"), marked(flagged, "confirmed")]
    return np.lexsort([-np.asarray(key, dtype=float) for key in keys])


def totals(
    individuals: pd.DataFrame, group: Ints, threshold: float | None, weights: Floats | None = None
) -> pd.DataFrame:
    """Sums by group, which add up over parts of a table. A sum of nothing is missing.

    Scores, effects and flips are weighted. Counts are of rows, and by weight under ``weight_``.
    """
    effect, labels = individuals["effect"], individuals[["group", "counterfactual_group"]]
    terms = individuals.reindex(columns=["score", "effect", *MARKS]).assign(
        n=1,
        above=individuals["score"] > (np.nan if threshold is None else threshold),
        size=effect.abs(),
        flips=individuals["flip_probability"],
        moved=effect.notna(),
        asked=effect.notna() & np.not_equal(*labels.astype(str).to_numpy().T),
        judged=individuals["flagged"].notna(),
        confirmed_harmed=marked(individuals, "confirmed") & marked(individuals, "harmed"),
    )
    for name in ("n", "moved", "asked", "judged", "flagged"):
        terms[f"weight_{name}"] = terms[name] if weights is None else terms[name] * weights
    for name in () if weights is None else ("score", "effect", "size", "flips"):
        terms[name] *= weights
    return terms.groupby(group).sum(min_count=1)
