"""What could overturn a finding, and so stands beside it."""

from collections.abc import Hashable
from itertools import compress

import pandas as pd

from causalfair.analysis.core.groups import MIN_GROUP_ROWS, MIN_TARGET_ROWS
from causalfair.analysis.core.question import Question
from causalfair.analysis.evidence.significance import large_enough
from causalfair.graph import GraphCheck
from causalfair.inputs.errors import listing
from causalfair.inputs.notes import Note, of_kind
from causalfair.report.document import people

_OFTEN = 0.05
_MANY_ROWS = 50
_BESIDE_THE_FINDING = (
    "threshold",
    "model_inputs",
    "proxy_outside_graph",
    "broken_relation",
    "assumed_graph",
    "unknown_group",
    "weights_differ",
    "poor_fit",
    "out_of_range",
)


def cautions(question: Question, totals: pd.DataFrame, check: GraphCheck | None) -> list[Note]:
    """`totals` holds the sums of the individuals' figures, with a row for each group present."""
    notes = of_kind(question.notes, *_BESIDE_THE_FINDING)
    if not of_kind(notes, "proxy_outside_graph"):
        notes += of_kind(question.notes, "input_outside_graph")
    threshold, sums = question.settings.threshold, totals.sum()
    one_sided = sums["above"] in (0, sums["n"]) and not sums["flips"]
    if threshold is not None and one_sided and sums["n"] >= _MANY_ROWS:
        text = f"At a threshold of {threshold:g}, everyone gets the same decision in every group."
        notes.append(Note(text, "threshold", "warning"))
    if check is not None and check.rejected:
        failed, tried = check.tests["violated"].sum(), check.tests["p_value"].count()
        text = (
            "The data contradict the causal graph that this rests on "
            f"({failed:,} of {tried:,} test{'s' * bool(tried > 1)} failed)."
        )
        if question.settings.weighted:
            text += " That check ignores the weights, so the way of sampling may be the cause."
        notes.append(Note(text, "graph_rejected", "warning"))
    share = totals["extrapolated"].sum() / max(totals["asked"].sum(), 1)
    if share > _OFTEN:
        text = f"For {share:.0%} of people the counterfactual is extrapolated beyond the data."
        notes.append(Note(text, "extrapolation", "warning"))
    if unjudged := int(totals["n"].sum() - totals["moved"].sum()):
        text = f"{people(unjudged)} could not be judged, as no other group is large enough."
        notes.append(Note(text, "no_target", "warning"))
    return notes + _small_groups(question, totals)


def passed_over(question: Question) -> list[Hashable]:
    """The groups that could be compared with, but are too small to be a default target."""
    groups = question.groups
    unused = ~question.targets.any(axis=0) & (groups.training_sizes >= MIN_GROUP_ROWS)
    unused = unused[: len(groups.destinations)]
    return list(compress(groups.labels, unused)) if question.settings.to is None else []


def _small_groups(question: Question, totals: pd.DataFrame) -> list[Note]:
    groups, targets = question.groups, question.targets[totals.index].any(axis=0)
    sizes, judged, texts = groups.training_sizes, large_enough(question), []
    rows = "rows" if question.engine.weights_ is None else "effective rows"
    if (small := targets & (sizes < MIN_TARGET_ROWS)).any():
        texts.append(
            f"The comparison with group {listing(compress(groups.labels, small), 3)} rests on "
            f"only {sizes[small].min()} {rows}."
        )
    if others := passed_over(question):
        texts.append(
            f"Nobody was compared with {listing(others, 3)}, of under {MIN_TARGET_ROWS} {rows}, "
            "and such a comparison could show more harm."
        )
    if tiny := [groups.labels[g] for g in totals.index if not judged[g] and not small[g]]:
        texts.append(
            f"Groups of under {MIN_GROUP_ROWS} {rows} are too small to judge: {listing(tiny, 3)}."
        )
    return [Note(text, "small_groups", "warning") for text in texts]
