"""The follow-ups as functions, for use without an audit.

Each takes `audit`'s arguments, and then those of the report's method of the same name.
"""

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import replace
from typing import Any, Literal

from causalfair.counterfactuals.choosing_engine import graph_and_engine
from causalfair.counterfactuals.options import Options
from causalfair.counterfactuals.over_graphs import audit_result
from causalfair.counterfactuals.question import Question, ask
from causalfair.counterfactuals.result import CounterfactualResult, evaluate
from causalfair.engines.structural import StructuralModel
from causalfair.followups.comparison import Comparison, by_name, comparison_of
from causalfair.followups.conditional_effect import ConditionalEffect, conditional_effect_of
from causalfair.followups.decomposition import Decomposition, decomposition_of, default_sides
from causalfair.followups.placebo import PlaceboResult, placebo_of
from causalfair.followups.sensitivity import STRENGTHS, Sensitivity, sensitivity_of
from causalfair.followups.shared import with_records
from causalfair.followups.situation import SituationResult, situation_test_of
from causalfair.inputs.errors import InputError, InputTypeError
from causalfair.inputs.notes import Note
from causalfair.inputs.tables import check_frame, is_partitioned
from causalfair.metrics.distance import Metric


def sensitivity(
    model: Any,
    data: Any,
    graph: Any = None,
    *,
    engine: Any = None,
    strengths: Iterable[float] = STRENGTHS,
    between: Iterable[Any] | None = None,
    rivals: Mapping[str, Any] | Iterable[Any] = (),
    couplings: Iterable[Hashable] | None = None,
    max_people: int | None = None,
    **options: Any,
) -> Sensitivity:
    """See what would overturn an audit; see `AuditReport.sensitivity`. By default all are tried."""
    result = evaluate(ask(model, data, graph, Options.read(options), engine=engine).sampled())
    return sensitivity_of(
        result,
        strengths=strengths,
        between=between,
        rivals=rivals,
        couplings=couplings,
        max_people=max_people,
    )


def placebo(
    model: Any,
    data: Any,
    graph: Any = None,
    *,
    engine: Any = None,
    group: Hashable | None = None,
    **options: Any,
) -> PlaceboResult:
    """Audit two random halves of one group against each other; see `AuditReport.placebo`."""
    asked = Options.read(options)
    question = ask(model, data, graph, asked, engine=engine).sampled()
    return placebo_of(question, group, asked.random_state)


def compare(
    model: Any, data: Any, engines: Any, *, graph: Any = None, **options: Any
) -> Comparison:
    """Audit one model with at least two engines; see `AuditReport.compare`.

    An engine that is given by name takes the graph of the first. If the first is a name, that is
    `graph`, or the one that `sensitive` stands in for.
    """
    named = by_name(engines)
    first = next(iter(named.values()))
    _, result = audit_result(model, data, graph, Options.read(options), engine=first)
    return comparison_of(result, named)


def conditional_effect(
    result: Any, by: Hashable, *, to: Hashable | None = None, bins: int = 10
) -> ConditionalEffect:
    """Average the effects over one feature; see `AuditReport.conditional_effect`.

    `result` comes from `audit` or from `counterfactual_fairness`.
    """
    if not isinstance(result := getattr(result, "counterfactual", result), CounterfactualResult):
        raise InputTypeError(
            "`result` must come from `audit` or `counterfactual_fairness`; got "
            f"{type(result).__name__}."
        )
    return conditional_effect_of(result._followed_up(), by, to, bins)


def decompose(
    model: Any,
    data: Any,
    graph: Any = None,
    *,
    engine: Any = None,
    reference: Any = None,
    group: Any = None,
    baseline: Any = None,
    about: Literal["decisions", "scores"] | None = None,
    n_boot: int | None = None,
    **options: Any,
) -> Decomposition:
    """Split the gap between two groups; see `AuditReport.decompose`.

    It is the gap in scores, unless a decision rule or `about` is given. Name the outcome as
    `model` to split the gap in the data. Rows that lack it are then set aside and counted.
    """
    asked = Options.read(options)
    beside = [] if baseline is None or isinstance(baseline, str) else [baseline]
    question = _ask_of_recorded(model, data, graph, engine, asked, beside)
    if reference is None or group is None:
        reference, group = default_sides(evaluate(question), reference, group)
    if about is None and all(each is None for each in (asked.threshold, asked.grades, asked.top_k)):
        about = "scores"
    return decomposition_of(
        question, reference, group, baseline=baseline, about=about, n_boot=n_boot
    )


def situation_test(
    model: Any,
    data: Any,
    graph: Any = None,
    *,
    engine: Any = None,
    features: Any = None,
    n_neighbors: int = 15,
    metric: Metric = "gower",
    tolerance: float = 0.0,
    confidence: float = 0.95,
    **options: Any,
) -> SituationResult:
    """Compare each person's neighbours in two groups; see `AuditReport.situation_test`.

    With `sensitive` alone, and no graph, engine or `confounders`, it is the test without
    counterfactuals. By default, each person is compared with the largest other group. A column of
    recorded decisions need not be in the graph; rows that lack one are set aside and counted.
    """
    asked, (graph, engine) = Options.read(options), graph_and_engine(graph, engine)
    counterfactual = graph is not None or engine is not None or "confounders" in options
    if not counterfactual:
        if asked.sensitive is None:
            raise InputError("Without an engine, name the column of groups: pass `sensitive`.")
        if asked.resolving:
            raise InputError("`resolving` needs an engine: without one, every column is accepted.")
        engine = _Unfitted
    elif declared := graph or getattr(engine, "graph", None):
        names = asked.sensitive if isinstance(asked.sensitive, list | tuple) else [asked.sensitive]
        if set(names) == set(declared.sensitive):  # it may repeat the graph's
            asked = replace(asked, sensitive=None)
    return situation_test_of(
        _ask_of_recorded(model, data, graph, engine, asked),
        counterfactual=counterfactual,
        to=None,
        features=features,
        n_neighbors=n_neighbors,
        metric=metric,
        tolerance=tolerance,
        confidence=confidence,
    )


class _Unfitted(StructuralModel):
    """Reads the columns and the groups but fits no equation, for a test that moves nobody."""

    takes_weights = True

    def learn(self) -> None:
        pass


def _ask_of_recorded(
    model: Any, data: Any, graph: Any, engine: Any, options: Options, beside: Iterable[Any] = ()
) -> Question:
    """Ask a question that does not move a recorded score, of the rows that have one."""
    notes: list[Note] = []
    if not is_partitioned(data):
        data = check_frame(data)
        kept, notes = with_records(model, data, graph if engine is None else engine)
        if notes:
            data, options = data[kept], options.among(data, kept)
    question = ask(model, data, graph, options, engine=engine, beside=beside, check_equations=False)
    return replace(
        question,
        notes=(*notes, *question.notes),
        reading_notes=(*notes, *question.reading_notes),
    ).sampled()
