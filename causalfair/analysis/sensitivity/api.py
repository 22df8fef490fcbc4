"""How far the assumptions must fail before a verdict changes."""

from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_list_like

from causalfair._utils.arrays import Floats, Ints, distinct
from causalfair._utils.progress import progress
from causalfair.analysis.sensitivity.alternative_graphs import read_rivals, under_rival
from causalfair.analysis.sensitivity.coupling_bounds import BOUNDS, coupling_bounds
from causalfair.analysis.sensitivity.result import Sensitivity
from causalfair.analysis.sensitivity.scenarios import Scenarios
from causalfair.analysis.sensitivity.tipping_points import Audited, tabulate
from causalfair.counterfactuals.effects import effects_on
from causalfair.counterfactuals.options import Options
from causalfair.counterfactuals.question import Question, ask
from causalfair.counterfactuals.result import evaluate
from causalfair.inputs.errors import InputError
from causalfair.inputs.settings import Favorable, check_number
from causalfair.inputs.tables import check_frame


def sensitivity(
    model: Any,
    data: pd.DataFrame,
    engine: Any,
    *,
    strengths: Iterable[float] = (0.1, 0.2, 0.4, 0.6, 0.8),
    between: Iterable[Any] | None = None,
    rivals: Mapping[str, Any] | Iterable[Any] = (),
    couplings: Iterable[Hashable] | None = None,
    to: Any = None,
    threshold: float | None = None,
    tolerance: float | None = None,
    relative: bool = False,
    pos_label: Hashable | None = None,
    favorable: Favorable = "high",
    resolving: Iterable[Any] = (),
    n_draws: int = 256,
) -> Sensitivity:
    """Repeat an audit under departures from its assumptions, and see what overturns each verdict.

    There are four kinds of departure, each tried on its own:

    - ``"confounding"``: a hidden cause makes the noises of ordered mediators correlate, at plus
      and minus each strength.
    - ``"rank"``: people keep their noise only in part; its correlation between the two worlds is
      1 less the strength.
    - ``"rival"``: another graph is right.
    - ``"coupling"``: a discrete mediator's levels in the two worlds are paired in any way at all.

    Each case costs about one audit. A fitted engine gives a person the same answer in any batch,
    so for a large table pass only the flagged rows.

    Parameters
    ----------
    model, data, engine, to, threshold, tolerance, pos_label, favorable, resolving, n_draws
        As in `counterfactual_fairness`.
    relative : bool
        Effects and `tolerance` are shares of the person's own score.
    strengths : numbers from 0 to 1
        Strength 0 is the audit, and is always included.
    between : list of pairs of columns, optional
        The mediators that share a hidden cause. By default, every pair of ordered ones.
    rivals : graphs or engines, as a list or a dict by name
        A graph gets an engine like `engine`, fitted on the same rows.
    couplings : list of columns, optional
        The discrete mediators to bound, one at a time. By default, those with up to 10 levels.

    Returns
    -------
    Sensitivity
    """
    grid = _read_strengths(strengths)
    options = Options(
        to=to,
        threshold=threshold,
        tolerance=tolerance,
        relative=relative,
        pos_label=pos_label,
        favorable=favorable,
        resolving=resolving,
        n_draws=n_draws,
    )
    question = ask(model, check_frame(data), engine, options)
    question.engine._refuse_weights("Unlike `audit`, this analysis")
    named, scenarios = read_rivals(rivals, question.engine.graph), Scenarios(question)
    discrete = scenarios.discrete(couplings)
    cases: dict[str, dict[Any, Question]] = {
        "confounding": scenarios.confounding(between, grid),
        "rank": scenarios.rank(grid),
        "rival": {},
    }
    for name, rival in named.items():
        cases["rival"][name], notes = under_rival(question, model, name, rival)
        scenarios.notes += notes
    if not named:
        scenarios.skipped["rival"] = "No other graph was passed as `rivals`."

    result = evaluate(question)
    question, verdicts = result._question, Audited.of(result._answers)
    found: dict[str, dict[Any, Floats]] = {kind: {} for kind, each in cases.items() if each}
    bounds, index = {}, question.data.index
    with progress(sum(map(len, cases.values())) + len(discrete), "Varying", "case") as bar:
        for kind in found:
            for setting, case in cases[kind].items():
                if setting == 0:
                    continue
                # A rival fitted on other rows may know other groups.
                target = _targets_in(case, question, verdicts.target)
                alike = replace(case, draws=question.draws)
                found[kind][setting] = _at(alike, target, partial(_effect_and_flip, alike), 2)
                bar.update()
        for step in discrete:
            table = _at(question, verdicts.target, partial(coupling_bounds, question, step=step), 4)
            bounds[step.column.name] = pd.DataFrame(table.T, index, list(BOUNDS))
            bar.update()
    for kind in found.keys() - {"rival"}:
        with_audit = found[kind] | {0.0: np.array([verdicts.effect, verdicts.flip])}
        found[kind] = {strength: with_audit[strength] for strength in sorted(with_audit)}
    return tabulate(question, verdicts, found, bounds, scenarios.skipped, scenarios.notes)


def _read_strengths(strengths: Any) -> list[float]:
    values = list(strengths) if is_list_like(strengths) else [strengths]
    for value in values:
        check_number("strengths", value)
    if not values or not all(value is not None and 0 <= value <= 1 for value in values):
        raise InputError(
            f"`strengths` must be numbers from 0 to 1; got {values}. Confounding is tried with "
            "both signs."
        )
    return sorted({float(value) for value in values})


def _effect_and_flip(question: Question, rows: Ints, destination: int) -> Floats:
    effects = effects_on(question, rows, destination)
    return np.array([effects.mean, effects.flip])


def _targets_in(case: Question, question: Question, target: Ints) -> Ints:
    positions = np.full(len(question.destinations) + 1, -1)
    for group in np.unique(target[target >= 0]):
        positions[group] = case.destinations.named(question.destinations.labels[group])
    return positions[target]


def _at(
    question: Question, target: Ints, figures: Callable[[Ints, int], Floats], depth: int
) -> Floats:
    """An answer for each row in its own target group; NaN for a row without one.

    Rows that are asked about together have the same number of draws.
    """
    draws = question.draws_for(np.arange(len(target)))
    first, twin = distinct([question.distinct.twin, target, draws], len(target))
    table = np.full((depth, len(first)), np.nan)
    for group, count in np.unique(np.c_[target, draws][target >= 0], axis=0).tolist():
        here = (target[first] == group) & (draws[first] == count)
        table[:, here] = figures(first[here], group)
    return table[:, twin]
