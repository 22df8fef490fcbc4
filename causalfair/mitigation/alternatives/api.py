"""Is there a model that does as well, with less harm, and without reading the group?"""

from typing import Any

import numpy as np
import pandas as pd

from causalfair._utils.arrays import Ints, subsample
from causalfair.counterfactuals.options import Options
from causalfair.inputs.errors import InputError, collected_warnings, listing
from causalfair.inputs.libraries.wrappers import weight_argument
from causalfair.inputs.notes import Note, warned
from causalfair.inputs.settings import (
    check_choice,
    check_count,
    check_number,
    check_share,
    read_seed,
)
from causalfair.mitigation.alternatives.model import Trainer
from causalfair.mitigation.alternatives.result import Alternatives
from causalfair.mitigation.alternatives.search import ON_SCORES, ORIGINAL, Search, read_grid
from causalfair.scorecard.card import ERROR_GAPS, RATE_GAPS, Scorecard, flat
from causalfair.scorecard.harm import harm_notes
from causalfair.scorecard.training import Auditor, Fold, TrainingTable, check_estimators

_ON_DECISIONS = (*RATE_GAPS, *ERROR_GAPS, "counterfactual_harm")
_VALIDATION_ROWS, _VALIDATION_SHARES = 2500, (0.1, 0.25)
_FEWEST_ROWS = 10  # of a group, or of one of its labels where the goal is about errors


def find_alternatives(
    estimator: Any,
    X: pd.DataFrame,
    y: Any,
    *,
    goal: str | None = None,
    engine: Any = None,
    scoring: Any = None,
    param_grid: Any = None,
    max_dropped: int = 2,
    time_budget: float | None = 600,
    test_size: float = 0.2,
    **options: Any,
) -> Alternatives:
    """Search for a less discriminatory alternative to an estimator.

    It retrains the estimator with other weights, without some inputs and with other
    hyperparameters. Training uses the groups, but no candidate reads them when it predicts.

    Parameters
    ----------
    estimator : classifier or regressor
        Or a pipeline. It is cloned, and never shown the sensitive columns.
    X : DataFrame
        The features and the sensitive columns.
    y : array-like
        Binary labels, or a quantity.
    goal : str, optional
        ``"impact_ratio"``, ``"demographic_parity"``, ``"equal_opportunity"``, ``"equalized_odds"``
        or ``"counterfactual_harm"``; on scores, ``"weak_demographic_parity"`` (the gap in means) or
        ``"counterfactual_effect"``. By default the impact ratio, or with an engine counterfactual
        harm; for a regressor without a threshold, their likes on scores.
    engine, scoring
        As in `tradeoff`. The first of `scoring` is the performance to keep.
    param_grid : dict or list of dicts, optional
        Hyperparameters to try, as in `GridSearchCV`. By default, one step to a simpler model.
    max_dropped : int
        The most inputs to drop.
    time_budget : float or None
        Seconds after which no further fit starts. Measuring the held-out rows comes on top.
    test_size : float
        The share of rows that the search never sees.
    **options
        As in `tradeoff`, such as `sensitive`, `threshold`, `favorable`, `cluster` and `min_share`.
        `random_state` seeds the split, and the estimator where it has no seed.

    Returns
    -------
    Alternatives
    """
    check_share("test_size", test_size, ends=False)
    check_count("max_dropped", max_dropped, 0)
    check_number("time_budget", time_budget, minimum=0)
    asked = Options.read({"n_draws": 32} | options)
    table = TrainingTable.read(
        check_estimators({"estimator": estimator}), X, y, asked, engine=engine, scoring=scoring
    )
    grid, seed = read_grid(estimator, param_grid), read_seed(asked.random_state)
    steering, test = _split(table, test_size, seed)
    auditor = Auditor.if_asked(table, engine, np.concatenate(steering))
    goal = _read_goal(goal, table, auditor is not None)
    _check_sizes(table, goal)
    search = Search(Trainer(estimator, table, seed), [steering], goal, auditor, time_budget)
    with collected_warnings() as messages:  # each audit of a candidate would repeat them
        search.run(grid, max_dropped)
        models = {each.name: each.models[0] for each in search.shortlist()}
        final = [Fold(steering.train, test)]
        panel = table.tested(final)
        cards = {n: Scorecard(panel, table.predictions([m], final)) for n, m in models.items()}
        if auditor is not None:
            cards = {name: auditor.audited(card) for name, card in cards.items()}
    compared = table.scoring[0], goal
    rows = [
        flat(card.levels() | {f"{n}_change": card.change(n, cards[ORIGINAL]) for n in compared})
        for card in cards.values()
    ]
    figures = pd.DataFrame(rows, pd.Index(list(cards), name="candidate"))
    notes = [
        *search.notes,
        *table.notes,
        *(warned(text, "audit") for text in dict.fromkeys(messages)),
    ]
    notes += harm_notes({name: card.harm for name, card in cards.items() if card.harm})
    notes += _notes(table, estimator, models[ORIGINAL].feature_names_in_)
    return Alternatives(
        table=figures,
        record=search.record.join(figures[list(compared)]),
        goal=goal,
        scoring=table.scoring,
        sensitive=tuple(table.sensitive),
        held_out=np.isin(np.arange(len(table.X)), test),
        n_training=len(steering.train),
        n_validation=len(steering.test),
        threshold=asked.cut,
        pos_label=table.positive,
        favorable=asked.favorable,
        random_state=seed,
        notes=tuple(dict.fromkeys(notes)),
        _models=models,
    )


def _read_goal(goal: str | None, table: TrainingTable, causal: bool) -> str:
    """Choose the default goal, or check that the given one can be measured."""
    decides = table.rule.decides
    if goal is None:
        return (_ON_DECISIONS if decides else ON_SCORES)[-1 if causal else 0]
    check_choice("goal", goal, (*_ON_DECISIONS, *ON_SCORES))
    if goal.startswith("counterfactual") and not causal:
        raise InputError(f"`goal={goal!r}` needs `engine`: a causal graph or an engine.")
    if goal.startswith("equal") and table.positive is None:
        raise InputError(f"`goal={goal!r}` compares error rates, which a regressor has not.")
    if goal in _ON_DECISIONS and not decides:
        raise InputError(f"`goal={goal!r}` compares decisions. Pass a `threshold`.")
    if goal == "weak_demographic_parity" and table.positive is not None:
        raise InputError(f"`goal={goal!r}` is for regressors. Pass 'demographic_parity'.")
    return goal


def _check_sizes(table: TrainingTable, goal: str) -> None:
    """Refuse groups that are too small to steer by."""
    groups, deserving = table.panel.groups, table.panel.deserving
    present = np.unique(groups[groups >= 0])
    if len(present) < 2:
        raise InputError(
            f"`min_share={table.options.min_share:g}` leaves no two groups to compare."
        )
    cells = {"rows": groups >= 0}
    if goal in ERROR_GAPS:
        cells = {"rows that deserve the favourable decision": deserving == 1}
    if goal == "equalized_odds":
        cells["rows that do not deserve the favourable decision"] = deserving == 0
    for what, rows in cells.items():
        for group in present:
            if (count := np.sum(rows & (groups == group))) < _FEWEST_ROWS:
                raise InputError(
                    f"Group {table.labels[group]!r} has {count} {what}, and the search needs "
                    f"{_FEWEST_ROWS}. Merge small groups, or leave them out with `min_share`."
                )


def _split(table: TrainingTable, test_size: float, seed: int) -> tuple[Fold, Ints]:
    """Choose the rows to train and to steer on, and those to report on. Clusters stay whole."""
    rng = np.random.default_rng(seed)

    def split(rows: Ints, share: float) -> Fold:
        cells, member = table.strata(rows)
        held = subsample(cells, share, rng)[member]
        return Fold(rows[~held], rows[held])

    rest, test = split(table.usable, test_size)
    share = float(np.clip(_VALIDATION_ROWS / max(len(rest), 1), *_VALIDATION_SHARES))
    train, validation = split(rest, share)
    if not len(train) or len(test) < 2 * _FEWEST_ROWS:
        raise InputError(
            f"With `test_size={test_size:g}`, {len(table.usable):,} rows are too few to search on "
            f"some and measure on {2 * _FEWEST_ROWS} others."
        )
    return Fold(train, rng.permutation(validation)), test


def _notes(table: TrainingTable, estimator: Any, inputs: Any) -> list[Note]:
    """Warn of inputs that copy the group, and say how weights were used."""
    notes, X, groups = [], table.X.take(table.usable), table.groups[table.usable]
    if copies := [name for name in inputs if _tells_the_group(X[name], groups)]:
        text = (
            f"{listing(copies)} tells the group exactly, so a model that reads it is not blind. "
            "Drop it from `X`, unless the estimator ignores it."
        )
        notes.append(warned(text, "reads_group"))
    if weight_argument(estimator) is None:
        text = "The estimator takes no weights, so rows were repeated or left out in their place."
        notes.append(Note(text, "resampled"))
    if table.options.sample_weight is not None:
        notes.append(Note("Fits and figures use `sample_weight`.", "weighted"))
    return notes


def _tells_the_group(values: pd.Series, groups: Ints) -> bool:
    """Say whether a column has few values, and some group shares none of them with another."""
    try:
        codes, levels = pd.factorize(values, use_na_sentinel=False)
    except TypeError:  # cells such as lists
        return False
    if len(levels) * _FEWEST_ROWS > len(values):
        return False
    shared = pd.Series(groups).groupby(codes).transform("nunique") > 1
    return bool((~shared.groupby(groups).any()).any())
