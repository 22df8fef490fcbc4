"""`group_fairness` for `group_probabilities`, such as those from surname and place."""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from causalfair._utils.arrays import Bools, Floats
from causalfair.inputs.decisions import ONE_HALF, read_values, read_weights, within_unit
from causalfair.inputs.encoding.one_hot import is_quantity
from causalfair.inputs.errors import InputError, listing
from causalfair.inputs.groups import check_groups
from causalfair.inputs.labels import find_group, flat_index, sorted_labels
from causalfair.inputs.notes import Note
from causalfair.inputs.settings import Favorable, check_number
from causalfair.inputs.tables import align, check_complete, only_column
from causalfair.metrics.clustering import cluster_notes, read_ids
from causalfair.metrics.intervals import critical_value
from causalfair.metrics.probable_groups.criteria import judge, spanned
from causalfair.metrics.probable_groups.estimates import Estimate, Method
from causalfair.metrics.probable_groups.result import ProbableGroupResult

_ROUNDING = 0.02  # published tables of surnames and places are rounded
_ENDS = ("", "_low", "_high")


def read_probabilities(given: Any, **vectors: Any) -> pd.DataFrame:
    """With its groups in order, and rows that add up to exactly 1 and match the vectors'."""
    table = align({"group_probabilities": given}, vectors)["group_probabilities"]
    if table.shape[1] < 2:
        raise InputError(
            "`group_probabilities` needs a column for each group. For two, pass "
            "`pd.DataFrame({'a': p, 'b': 1 - p})`."
        )
    check_groups("`group_probabilities`", list(table.columns))
    check_complete((f"group_probabilities[{name}]", values) for name, values in table.items())
    if bad := [name for name, v in table.items() if not (is_quantity(v) and within_unit(v))]:
        raise InputError(f"In `group_probabilities`, {listing(bad)} must hold numbers from 0 to 1.")
    table = table[sorted_labels(table.columns)].astype(float)
    if count := int(((totals := table.sum(axis=1)) - 1).abs().gt(_ROUNDING).sum()):
        raise InputError(
            f"{count:,} rows of `group_probabilities` do not add up to 1. Add a column for "
            "everyone else, and drop the rows for which nothing is known."
        )
    return table.div(totals.to_numpy(), axis=0)


def certain_groups(probabilities: pd.DataFrame) -> pd.Index | None:
    """Each row's group, if none is in doubt."""
    table = probabilities.to_numpy()
    return (
        flat_index(probabilities.columns)[table.argmax(axis=1)]
        if np.isin(table, (0, 1)).all()
        else None
    )


def probable_group_fairness(
    y_true: Any,
    scores: Any,
    probabilities: pd.DataFrame,
    *,
    threshold: Any,
    reference: Hashable | None,
    pos_label: Hashable | None,
    favorable: Favorable,
    tolerance: float | Mapping[str, float] | None,
    sample_weight: Any,
    confidence: float,
    simultaneous: bool,
    cluster: Any,
) -> ProbableGroupResult:
    if isinstance(threshold, Mapping | pd.Series | str):
        raise InputError("With `group_probabilities`, `threshold` must be one number, or None.")
    check_number("threshold", threshold)
    optional = {"y_true": y_true, "sample_weight": sample_weight}
    vectors = {n: only_column(v, n) for n, v in align({"scores": scores}, optional).items()}
    truth, quantity, values, _ = read_values(
        vectors.get("y_true"), vectors["scores"], pos_label, [threshold]
    )
    if threshold is ONE_HALF and not within_unit(values):
        raise InputError(
            "The scores are not probabilities. Pass `threshold`, or `threshold=None` to compare "
            "them without a decision."
        )
    if threshold is None and quantity is None and np.isin(values, (0, 1)).all():
        threshold = 0.5
    weights = read_weights(vectors.get("sample_weight", pd.Series(np.ones(len(values)))))
    table, labels = probabilities.to_numpy(), list(probabilities.columns)
    if not (sizes := weights @ table).all():
        raise InputError(f"Nobody can be in group {labels[sizes.argmin()]!r}. Drop its column.")
    base = int(sizes.argmax()) if reference is None else find_group(reference, labels, "the data")

    clusters = read_ids(None if cluster is None else align({"cluster": cluster})["cluster"])
    methods = Method.both(table, weights, clusters)
    decided = None if threshold is None else values > threshold
    estimates = {
        name: {
            method: each.estimate(v * 1.0, among * 1.0, is_rate=not name.startswith("mean"))
            for method, each in methods.items()
        }
        for name, (v, among) in _figures(values, decided, truth, quantity, favorable).items()
    }
    z = critical_value(confidence)
    together = critical_value(confidence, len(labels) - 1 if simultaneous else 1)
    by_group = {"n": table.sum(axis=0)}
    for name, found in estimates.items():
        by_group |= spanned(name, {method: each.levels(z) for method, each in found.items()})
    index = flat_index(labels).rename("group")
    disparities, alone = _comparisons(estimates, index, base, z, together)
    return ProbableGroupResult(
        by_group=pd.DataFrame(by_group, index),
        disparities=disparities,
        estimates=alone,
        criteria=judge(
            estimates, tolerance, confidence, favorable, within_unit(values) and quantity is None
        ),
        reference=labels[base],
        threshold=None if threshold is None else float(threshold),
        favorable=favorable,
        tolerance=tolerance,
        confidence=confidence,
        n_rows=len(values),
        notes=(*cluster_notes(clusters, len(values)), *_notes(estimates)),
    )


def _figures(
    scores: Floats,
    decided: Bools | None,
    truth: Bools | None,
    quantity: Floats | None,
    favorable: str,
) -> dict[str, tuple[Any, Bools]]:
    """What each is the mean of, and among whom."""
    everyone, figures = np.ones(len(scores), dtype=bool), dict[str, tuple[Any, Bools]]()
    if decided is not None:
        figures["selection_rate"] = decided, everyone
        figures["favorable_rate"] = decided == (favorable == "high"), everyone
    if decided is not None and truth is not None:
        figures |= {"tpr": (decided, truth), "fpr": (decided, ~truth), "fnr": (~decided, truth)}
        figures |= {"ppv": (truth, decided), "npv": (~truth, ~decided)}
        figures["accuracy"] = decided == truth, everyone
    if quantity is not None:
        figures["mean_error"] = scores - quantity, everyone
    return figures | {"mean_score": (scores, everyone)}


def _comparisons(
    estimates: dict[str, dict[str, Estimate]], index: pd.Index, base: int, z: float, together: float
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The ranges against the reference, and each method's own figures."""
    ranges, alone, others = {}, {}, np.arange(len(index)) != base
    for name, found in estimates.items():
        parts = {
            "value": {m: each.levels(z) for m, each in found.items()},
            "difference": {m: each.differences(together)[..., base] for m, each in found.items()},
            "ratio": {m: each.ratios(together)[..., base] for m, each in found.items()},
        }
        columns = spanned("difference", parts["difference"]) | spanned("ratio", parts["ratio"])
        ranges[name] = pd.DataFrame(columns, index)[others]
        for method in found:
            own = {p + end: v[method][i] for p, v in parts.items() for i, end in enumerate(_ENDS)}
            alone[method, name] = pd.DataFrame(own, index)
    return pd.concat(ranges, names=["metric"]).sort_index(level=0, sort_remaining=False), pd.concat(
        dict(sorted(alone.items())), names=["method", "metric"]
    )


def _notes(estimates: dict[str, dict[str, Estimate]]) -> list[Note]:
    notes = []
    means = {name: np.array([e.means for e in found.values()]) for name, found in estimates.items()}
    if undefined := [name for name, values in means.items() if np.isnan(values).any()]:
        text = f"Undefined for some group, which has nobody to count: {listing(undefined)}."
        notes.append(Note(text, "undefined", "caution"))
    rates = (name for name, found in estimates.items() if found["linear"].is_rate)
    if cut := [name for name in rates if (np.abs(means[name] - 0.5) > 0.5 + 1e-9).any()]:
        text = (
            f"A linear estimate of {listing(cut)} lay outside 0 to 1, and was cut. The group is "
            "hard to tell from the others, or that assumption is wrong."
        )
        notes.append(Note(text, "out_of_range", "caution"))
    return notes
