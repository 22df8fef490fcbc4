"""From an audit's individuals to the subgroups in which its harm is concentrated."""

from collections.abc import Hashable, Sequence

import pandas as pd

from causalfair.counterfactuals.evidence import Evidence
from causalfair.counterfactuals.question import Question
from causalfair.counterfactuals.subgroups.estimate import COLUMNS, FEWEST_ROWS, Harm, concentrations
from causalfair.counterfactuals.subgroups.result import Subgroups
from causalfair.inputs.errors import listing
from causalfair.inputs.notes import Note
from causalfair.inputs.one_hot import is_quantity
from causalfair.inputs.quantities import with_amounts
from causalfair.inputs.settings import check_count, check_share, read_seed
from causalfair.inputs.tables import check_plain_values

_MOST_LABELS = 100  # more, in a column that nothing reads, may be people's names
_MOST_CONDITIONS = 5


def harmed_subgroups(
    question: Question,
    individuals: pd.DataFrame,
    evidence: Evidence | None,
    columns: Sequence[Hashable] | None,
    *,
    max_conditions: int,
    max_rules: int,
    min_share: float,
    random_state: int | None,
) -> Subgroups:
    check_count("max_conditions", max_conditions, 1, _MOST_CONDITIONS)
    check_count("max_rules", max_rules, 1)
    check_share("min_share", min_share)
    seed, sensitive = read_seed(random_state), question.groups.columns
    data = with_amounts(question.data, but=sensitive)
    columns, notes = _default_columns(question, data) if columns is None else (list(columns), [])
    for name in columns:
        check_plain_values(name, data[name])

    settings = question.settings
    values = individuals["harmed" if settings.can_flag else "effect"].astype("Float64")
    known = values.notna().to_numpy()
    sign = 1 if settings.can_flag or settings.favorable == "high" else -1
    harm = Harm(
        sign * values.to_numpy(dtype=float, na_value=0.0),
        known * question.weights / question.weights.max(),
        question.groups.of_row * bool(set(sensitive) & set(columns)),
        settings.can_flag,
    )
    if not known.all():
        text = f"{(~known).sum():,} rows have no verdict, and are in no figure."
        notes.append(Note(text, "no_target", "caution"))
    if settings.weighted:
        notes.append(Note("Shares and harm are weighted; `n` counts rows.", "weighted"))
    if evidence is None:
        text = "The audit did not measure fitting error, so some of this harm may be noise."
        notes.append(Note(text, "evidence_off", "caution"))

    if reason := _reason_not_to_search(harm, evidence, set(columns) - set(sensitive)):
        notes.append(Note(reason, "undefined"))
        rules = pd.DataFrame([], pd.Index([], name="rule"), COLUMNS, dtype=float)
        members, sizes = pd.DataFrame(index=individuals.index), (0, 0)
    else:
        rules, members, sizes = concentrations(
            data[columns],
            harm,
            sensitive,
            max_conditions=max_conditions,
            max_rules=max_rules,
            min_share=min_share,
            seed=seed,
        )
    return Subgroups(
        rules,
        members,
        "harmed" if settings.can_flag else "relative_loss" if settings.relative else "loss",
        tuple(columns),
        *sizes,
        settings.favorable,
        seed,
        tuple(notes),
    )


def _reason_not_to_search(harm: Harm, evidence: Evidence | None, others: set[Hashable]) -> str:
    counted = harm.weights > 0
    if not others:
        return "There is no column to search but the sensitive ones."
    if counted.sum() < 4 * FEWEST_ROWS:
        return f"A search needs {4 * FEWEST_ROWS} rows with a verdict."
    if not (harm.values[counted] > 0).any():
        return "The audit marks nobody as harmed."
    if evidence is not None and not evidence.found:
        return "The audit found no evidence of harm beyond fitting error, so none was sought."
    return ""


def _default_columns(question: Question, data: pd.DataFrame) -> tuple[list[Hashable], list[Note]]:
    """All that can describe people: neither the outcome nor the score, nor names or dates."""
    graph, kept, unusable = question.engine.graph, list[Hashable](), list[Hashable]()
    for name, values in data.items():
        if name in (graph.outcome, question.scorer.recorded, question.weight_column):
            continue
        try:
            check_plain_values(name, values)
            few = is_quantity(values) or name in graph.nodes or values.nunique() <= _MOST_LABELS
        except TypeError:  # also that of cells which cannot be compared
            few = False
        (kept if few else unusable).append(name)
    text = f"Not searched, as dates or text of many values: {listing(unusable)}."
    return kept, [Note(text, "columns_left_out")] if unusable else []
