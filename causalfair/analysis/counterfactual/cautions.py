"""What could overturn a finding, and so stands beside it."""

from itertools import compress

import pandas as pd

from causalfair.analysis.core.groups import MIN_GROUP_ROWS, MIN_TARGET_ROWS
from causalfair.analysis.core.question import Question
from causalfair.graph import GraphCheck
from causalfair.inputs.errors import listing
from causalfair.inputs.notes import Note, of_kind
from causalfair.report.document import people

_OFTEN = 0.05


def cautions(question: Question, totals: pd.DataFrame, check: GraphCheck | None) -> list[Note]:
    """`totals` holds the sums of the individuals' figures, with a row for each group present."""
    notes = of_kind(question.notes, "threshold", "proxy_outside_graph")
    if not of_kind(notes, "proxy_outside_graph"):
        notes += of_kind(question.notes, "input_outside_graph")
    if check is not None and check.rejected:
        failed, tried = check.tests["violated"].sum(), check.tests["p_value"].count()
        text = (
            "The data contradict the causal graph that this rests on "
            f"({failed:,} of {tried:,} test{'s' * bool(tried > 1)} failed)."
        )
        notes.append(Note(text, "graph_rejected", "warning"))
    share = totals["extrapolated"].sum() / max(totals["asked"].sum(), 1)
    if share > _OFTEN:
        text = f"For {share:.0%} of people the counterfactual is extrapolated beyond the data."
        notes.append(Note(text, "extrapolation", "warning"))
    if unjudged := int(totals["n"].sum() - totals["moved"].sum()):
        text = f"{people(unjudged)} could not be judged, as no other group is large enough."
        notes.append(Note(text, "no_target", "warning"))
    return notes + _small_groups(question, totals)


def _small_groups(question: Question, totals: pd.DataFrame) -> list[Note]:
    groups, targets = question.groups, question.targets[totals.index].any(axis=0)
    sizes, texts = groups.training_sizes, []
    if (small := targets & (sizes < MIN_TARGET_ROWS)).any():
        texts.append(
            f"The comparison with group {listing(compress(groups.labels, small), 3)} rests on "
            f"only {sizes[small].min()} rows."
        )
    if tiny := [
        groups.labels[g] for g in totals.index if sizes[g] < MIN_GROUP_ROWS and not small[g]
    ]:
        texts.append(
            f"Groups of under {MIN_GROUP_ROWS} rows are too small to judge: {listing(tiny, 3)}."
        )
    return [Note(text, "small_groups", "warning") for text in texts]
