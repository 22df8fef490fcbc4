"""Why two groups' scores differ: directly, through mediators, or by common causes."""

from collections.abc import Hashable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from causalfair._utils.arrays import Floats, spread_sample
from causalfair.analysis.decomposition.confounding import confounders
from causalfair.analysis.decomposition.estimator import PARTS, Gap, refit_share, replicates
from causalfair.analysis.decomposition.omissions import find_omissions
from causalfair.analysis.decomposition.outcome_regression import (
    RecordedOutcome,
    chosen_mechanism,
    decided,
)
from causalfair.analysis.decomposition.ranges import Sides, read_sides
from causalfair.analysis.decomposition.result import Decomposition
from causalfair.analysis.recorded_rows import with_records
from causalfair.counterfactuals.choosing_engine import fitted_engine
from causalfair.counterfactuals.groups import MIN_TARGET_ROWS
from causalfair.counterfactuals.options import Options
from causalfair.counterfactuals.question import Question, ask
from causalfair.counterfactuals.variants import margin
from causalfair.engines.base import CounterfactualEngine
from causalfair.inputs.errors import InputError, listing
from causalfair.inputs.labels import spoken
from causalfair.inputs.notes import Note, warned, without
from causalfair.inputs.settings import Favorable, check_count, check_favorable, check_number
from causalfair.inputs.tables import check_frame
from causalfair.mechanisms.supplied import KnownEquation
from causalfair.metrics.gap_states import is_gap

_SUPPORT_ROWS = 1000
_OFTEN = 0.02


def decompose(
    model: Any,
    data: pd.DataFrame,
    engine: Any,
    *,
    reference: Any,
    group: Any,
    baseline: Any = None,
    threshold: float | None = None,
    pos_label: Hashable | None = None,
    favorable: Favorable = "high",
    n_boot: int = 20,
) -> Decomposition:
    """Split the gap between two groups' mean scores into direct, indirect and spurious parts.

    People of the `reference` group are given the label of `group` (the direct part), and then
    the mediators that they would have had in it (the indirect part). The spurious part is
    what the graph's confounders carry. Where the model reads inputs that the graph lacks, or the
    data show a link to the group that it lacks, the rest is a fourth part, ``outside``.

    Parameters
    ----------
    model, data, engine, pos_label, favorable
        As in `counterfactual_fairness`. Name the outcome as `model` to split the gap in the data.
        Rows that lack it are then set aside and counted, and the engine is refitted without them.
    reference, group : group label, or ``{column: label}``
        The gap is the mean in `group` less the mean in `reference`. For a continuous attribute,
        each is a range such as ``(25, 39)``, or a number, which stands for the people nearest it.
    baseline : recorded column or model, optional
        Split its gap too, and compare. Name the outcome to see whether the model amplifies the
        disparity in its data.
    threshold : float, optional
        Split the gap in the decisions ``score > threshold``. By default, that in the scores.
    n_boot : int
        Refits of the engine on subsamples, for the 95% intervals. With 0, only the parts that
        need no fit have one.

    Returns
    -------
    Decomposition
    """
    check_favorable(favorable)
    check_number("threshold", threshold)
    check_count("n_boot", n_boot, 0)
    if n_boot == 1:
        raise InputError("One refit shows no spread. Pass `n_boot=0`, or 2 or more.")
    if reference is None or group is None:
        raise InputError("`reference` and `group` must each name a group; one of them is None.")
    data = check_frame(data)
    engine = fitted_engine(engine, data)
    engine._refuse_weights("Unlike `audit`, this analysis")
    models = [model] if baseline is None else [model, baseline]
    data, set_aside = with_records(models, data, engine)
    engine = _among_recorded(engine, models)
    # Scores need no threshold; any one keeps `ask` from looking for the model's own.
    cut = 0.5 if threshold is None else threshold
    sides = read_sides(engine, data, reference, group)
    options = Options(
        to=sides.to, bands=sides.bands, threshold=cut, pos_label=pos_label, favorable=favorable
    )
    # A recorded score has a regression of its own here.
    gaps = [
        _gap(ask(each, data, engine, options, moves_recorded=False), sides, threshold)
        for each in models
    ]
    refits = replicates(gaps, n_boot)
    result, *others = (_result(gap, r, n_boot) for gap, r in zip(gaps, refits, strict=True))
    result, *others = (replace(r, notes=(*set_aside, *r.notes)) for r in (result, *others))
    return _against(result, others[0], gaps, refits) if others else result


def _among_recorded(engine: CounterfactualEngine, models: list[Any]) -> CounterfactualEngine:
    """A fit to everyone would leave the selection of those with an outcome in the spurious part."""
    names = [each for each in models if isinstance(each, str) and each in engine.schema_.names]
    lacking = [is_gap(engine.schema_[name], engine.training_rows([name])[:, 0]) for name in names]
    if not np.any(lacking):
        return engine
    kept = np.flatnonzero(~np.any(lacking, axis=0))
    for name in engine.graph.sensitive:
        column, codes = engine.schema_[name], engine.training_rows([name])[kept, 0]
        if absent := [label for i, label in enumerate(column.levels) if i not in codes]:
            raise InputError(
                f"Nobody in group {listing(absent)} has a value for {listing(names)}. Fit the "
                "engine without that group."
            )
    return engine._refitted(kept)


def _gap(question: Question, sides: Sides, threshold: float | None) -> Gap:
    pair = question.groups.named(sides.reference), question.groups.named(sides.group)
    labels = question.groups.labels
    if pair[0] == pair[1]:
        raise InputError(f"`reference` and `group` are both {labels[pair[0]]!r}. Name two groups.")
    for each in pair:
        audited, trained = (
            int((question.groups.of_row == each).sum()),
            question.groups.training_sizes[each],
        )
        if min(audited, trained) < 2:
            raise InputError(
                f"Group {labels[each]!r} has {audited} rows in the data and {trained} in "
                "the engine's training. A gap needs at least two of each group in both."
            )
    omissions = find_omissions(question, pair, decided(question.scores, threshold))
    return Gap(question, *pair, threshold, omissions)


def _result(gap: Gap, refits: Floats, n_boot: int) -> Decomposition:
    question = gap.question
    estimates, changes = gap.split(np.arange(len(question.data)))
    reach = _refit_margin(refits)
    reach[0] = _gap_margin(gap, gap.scores)
    if question.scorer.recorded is None:  # a model's direct part is a plain mean
        reach[1] = margin(changes.std(ddof=1) / np.sqrt(len(changes)), len(changes) - 1)
    names = [*PARTS, *(f"through {spoken(name)}" for name in gap.mediators)]
    order = [0, 1, 2, *range(len(PARTS), len(names)), 3, *([4] if gap.omissions else [])]
    table = _intervals(estimates, reach, names).iloc[order]
    mediators = pd.Index(gap.mediators, name="mediator", tupleize_cols=False)
    labels = [question.groups.labels[each] for each in (gap.reference, gap.group)]
    return Decomposition(
        total=float(estimates[0]),
        direct=float(estimates[1]),
        indirect=float(estimates[2]),
        spurious=float(estimates[3]),
        by_mediator=pd.Series(estimates[len(PARTS) :], mediators, name="indirect"),
        reference=labels[0],
        group=labels[1],
        n_reference=len(changes),
        n_group=int((question.groups.of_row == gap.group).sum()),
        source=question.scorer.name,
        threshold=gap.threshold,
        pos_label=question.settings.pos_label,
        favorable=question.settings.favorable,
        n_boot=n_boot,
        engine=question.engine,
        baseline=None,
        amplification=None,
        notes=(
            Note(_coverage(gap, len(refits), n_boot), "intervals"),
            *_remainder(gap),
            *_cautions(gap),
        ),
        _table=table,
        outside=float(estimates[4]),
        outside_inputs=gap.omissions.inputs,
        unlinked=gap.omissions.unlinked,
        _quantities=question.groups.quantities,
    )


def _against(
    result: Decomposition, baseline: Decomposition, gaps: list[Gap], refits: list[Floats]
) -> Decomposition:
    """Both were measured on the same rows and refits, so their errors largely cancel."""
    parts = list(PARTS if any(gap.omissions for gap in gaps) else PARTS[:-1])
    own, other = (
        each.summary()["estimate"].reindex(parts, fill_value=0.0) for each in (result, baseline)
    )
    reach = _refit_margin(refits[0][:, : len(parts)] - refits[1][:, : len(parts)])
    reach[0] = _gap_margin(gaps[0], gaps[0].scores - gaps[1].scores)
    table = _intervals((own - other).to_numpy(), reach, parts)
    table = table.rename(columns={"estimate": "difference"})
    table.insert(0, "baseline", other)
    table.insert(0, "model", own)
    notes = list(
        dict.fromkeys([*result.notes, *without(baseline.notes, "intervals", "no_confounder")])
    )
    if result.outside_inputs and gaps[1].question.scorer.recorded is not None:
        text = (
            f"What passes through {listing(result.outside_inputs)} is outside for the model, but "
            "falls into the recorded baseline's other parts. Only the totals can be compared."
        )
        notes.append(Note(text, "unlike_parts", "caution"))
    shares = [bool(((gap.scores >= 0) & (gap.scores <= 1)).all()) for gap in gaps]
    if shares[0] != shares[1]:
        text = (
            "Only one of the model and the baseline lies between 0 and 1, so their gaps may be "
            "in different units. Compare probabilities or decisions with a binary outcome."
        )
        notes.append(warned(text, "units"))
    return replace(result, baseline=baseline, amplification=table, notes=tuple(notes))


def _intervals(estimates: Floats, reach: Floats, names: list[str]) -> pd.DataFrame:
    columns = {"estimate": estimates, "low": estimates - reach, "high": estimates + reach}
    return pd.DataFrame(columns, pd.Index(names, name="part"))


def _refit_margin(refits: Floats) -> Floats:
    if len(refits) < 2:
        return np.full(refits.shape[1], np.nan)
    return margin(refits.std(axis=0, ddof=1), len(refits) - 1)


def _gap_margin(gap: Gap, scores: Floats) -> Floats:
    """Welch's interval."""
    samples = [scores[gap.question.groups.of_row == each] for each in (gap.reference, gap.group)]
    sizes = np.array(list(map(len, samples)))
    variances = np.array([sample.var(ddof=1) for sample in samples]) / sizes
    if not variances.any():
        return np.zeros(())
    freedom = 1 / np.sum((variances / variances.sum()) ** 2 / (sizes - 1))
    return margin(np.sqrt(variances.sum()), freedom)


def _coverage(gap: Gap, n_refits: int, n_boot: int) -> str:
    if n_refits < 2:
        why = f"only {n_refits} of {n_boot} refits converged" if n_boot else "`n_boot` is 0"
        return f"Parts that rest on a fit have no interval, since {why}."
    lost = f" Another {n_boot - n_refits} did not converge." if n_refits < n_boot else ""
    return (
        "The 95% intervals cover the sampling of these rows and of the engine's training rows, "
        f"by {n_refits} refits on {refit_share(gap):.0%} of them.{lost} They take the model, the "
        "graph and the form of each equation as given."
    )


def _remainder(gap: Gap) -> list[Note]:
    """What the direct and indirect parts leave is not always confounding."""
    notes, question = [], gap.question
    if unlinked := gap.omissions.unlinked:
        text = (
            f"The groups differ in {listing(unlinked, 30)} by more than the graph allows. Add an "
            f"edge from {listing(question.groups.columns)}, or a common cause."
        )
        notes.append(Note(text, "missing_link", "warning"))
    if gap.omissions:
        text = (
            f"The outside part of {question.scorer.name} is what neither the graph's paths nor its "
            "confounders carry. It may be an effect of the group or have a common cause with it; "
            "only a fuller graph can say which."
        )
        notes.append(Note(text, "outside_part"))
    elif not confounders(question) and not question.engine.graph.confounded:
        text = "The graph has no confounder, so the spurious part is chance or error of the fit."
        notes.append(Note(text, "no_confounder"))
    return notes


def _cautions(gap: Gap) -> list[Note]:
    question, group = (
        gap.question,
        gap.question.groups.within(gap.question.groups.labels[gap.group]),
    )
    # The note on small groups names every one of them; two matter here.
    notes = without(question.notes, "small_groups", "bands")
    pair = (gap.reference, gap.group)
    if small := [
        question.groups.labels[g]
        for g in pair
        if question.groups.training_sizes[g] < MIN_TARGET_ROWS
    ]:
        text = f"Groups with under {MIN_TARGET_ROWS} training rows: {listing(small)}."
        notes.append(Note(text, "small_groups", "caution"))
    rows, recorded = (
        np.flatnonzero(question.groups.of_row == gap.reference),
        question.scorer.recorded,
    )
    held = question.resolving.plus(columns=[] if recorded is None else [recorded])
    simulation = question.simulation(
        rows[spread_sample(len(rows), _SUPPORT_ROWS)], gap.target, held
    )
    if (share := question.engine._outside_support(simulation).mean()) > _OFTEN:
        text = (
            f"About {share:.0%} of the reference group would resemble nobody {group}, "
            "so the indirect and spurious parts rest on extrapolation."
        )
        notes.append(Note(text, "extrapolation", "caution"))
    choice = chosen_mechanism(question)
    if recorded is None or isinstance(choice, KnownEquation):
        return notes
    outcome = RecordedOutcome(question, gap.threshold)
    if not isinstance(choice, str | None):
        text = f"The mean of {recorded!r} was fitted afresh, not by its `mechanisms` entry."
        notes.append(Note(text, "refitted"))
    if set(question.features()).isdisjoint(question.groups.columns):
        text = (
            f"The direct part is zero by assumption: the graph has no edge from "
            f"{listing(question.groups.columns)} to {recorded!r}. Add it to measure that part."
        )
        notes.append(Note(text, "no_direct_edge", "caution"))
    elif (share := outcome.unmatched(simulation.factual, simulation.target).mean()) > _OFTEN:
        text = (
            f"About {share:.0%} of the reference group have a category that nobody "
            f"{group} has, so the direct part rests on extrapolation."
        )
        notes.append(Note(text, "extrapolation", "caution"))
    return notes
