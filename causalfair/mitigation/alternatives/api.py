"""Is there a model that does as well, with less harm, and without reading the group?"""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from causalfair._utils.arrays import Ints, subsample
from causalfair.analysis.tradeoff.candidates import (
    are_regressors,
    read_candidates,
    sensitive_columns,
)
from causalfair.analysis.tradeoff.result import GROUP_MEASURES
from causalfair.analysis.tradeoff.trial import PEOPLE_PER_FOLD, Trial, check_engine
from causalfair.inputs.errors import InputError, collected_warnings, listing
from causalfair.inputs.libraries.wrappers import weight_argument
from causalfair.inputs.notes import Note, warned
from causalfair.inputs.settings import (
    Favorable,
    check_choice,
    check_count,
    check_number,
    check_share,
    read_seed,
)
from causalfair.metrics.impact import large_enough
from causalfair.mitigation.alternatives.judging import Judge
from causalfair.mitigation.alternatives.result import Alternatives
from causalfair.mitigation.alternatives.search import Search
from causalfair.mitigation.alternatives.training import Trainer
from causalfair.mitigation.alternatives.variants import read_grid

_ON_DECISIONS = ("impact_ratio", *GROUP_MEASURES, "counterfactual_harm")
_ON_SCORES = ("weak_demographic_parity", "counterfactual_effect")
_VALIDATION_ROWS, _VALIDATION_SHARES = 2500, (0.1, 0.25)
_FEWEST_ROWS = 10  # of a group, or of one of its labels where the goal is about errors


def find_alternatives(
    estimator: Any,
    X: pd.DataFrame,
    y: Any,
    *,
    sensitive: Hashable | Sequence[Hashable] | None = None,
    goal: str | None = None,
    engine: Any = None,
    resolving: Sequence[Any] = (),
    scoring: Any = None,
    threshold: float | None = None,
    pos_label: Hashable | None = None,
    favorable: Favorable = "high",
    sample_weight: Any = None,
    min_share: float = 0.0,
    param_grid: Any = None,
    max_dropped: int = 2,
    time_budget: float | None = 600,
    test_size: float = 0.2,
    random_state: int | None = 0,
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
    sensitive : column or list of columns, optional
        By default, what `engine` names.
    goal : str, optional
        ``"impact_ratio"``, ``"demographic_parity"``, ``"equal_opportunity"``, ``"equalized_odds"``
        or ``"counterfactual_harm"``; on scores, ``"weak_demographic_parity"`` (the gap in means) or
        ``"counterfactual_effect"``. By default the impact ratio, or with an engine counterfactual
        harm; for a regressor without a threshold, their likes on scores.
    engine, resolving, scoring, threshold, pos_label, favorable, sample_weight
        As in `tradeoff`. The first of `scoring` is the performance to keep.
    min_share : float
        Smaller groups are left out of the impact ratio and the gaps.
    param_grid : dict or list of dicts, optional
        Hyperparameters to try, as in `GridSearchCV`. By default, one step to a simpler model.
    max_dropped : int
        The most inputs to drop.
    time_budget : float or None
        Seconds after which no further fit starts. Measuring the held-out rows comes on top.
    test_size : float
        The share of rows that the search never sees.
    random_state : int or None
        Seeds the split, and the estimator where it has no seed.

    Returns
    -------
    Alternatives
    """
    check_share("test_size", test_size, ends=False)
    check_share("min_share", min_share)
    check_count("max_dropped", max_dropped, 0)
    check_number("time_budget", time_budget, minimum=0)
    check_engine(engine)
    given, seed = read_candidates({"estimator": estimator}, None), read_seed(random_state)
    grid = read_grid(estimator, param_grid)
    trial = Trial.read(
        X,
        y,
        regression=are_regressors(given),
        sensitive=sensitive_columns(given, engine) if sensitive is None else sensitive,
        sample_weight=sample_weight,
        pos_label=pos_label,
        scoring=scoring,
        threshold=threshold,
        favorable=favorable,
        resolving=resolving,
    )
    goal = _read_goal(goal, trial, engine)
    compared = _compared(trial, goal, min_share)
    training, validation, test = _split(trial, test_size, seed)
    engine = trial.engine_on(np.r_[training, validation], engine)
    trainer = Trainer(estimator, trial, training, engine, seed)
    search = Search(trainer, Judge(trial, validation, goal, compared, engine), time_budget)
    with collected_warnings() as messages:  # each audit of a candidate would repeat them
        search.run(grid, max_dropped)
        shortlist = search.shortlist()
        table = Judge(trial, test, goal, compared, engine).figures(shortlist)
    notes = [warned(text, "audit") for text in dict.fromkeys(messages)]
    notes += _notes(trial, trainer, shortlist[0].model.feature_names_in_, len(test))
    return Alternatives(
        table=table,
        record=search.record.join(table[[next(iter(trial.scoring)), goal]]),
        goal=goal,
        scoring=tuple(trial.scoring),
        sensitive=tuple(trial.sensitive),
        held_out=np.isin(np.arange(len(trial.X)), test),
        n_training=len(training),
        n_validation=len(validation),
        threshold=threshold,
        pos_label=trial.positive,
        favorable=favorable,
        random_state=seed,
        notes=tuple(dict.fromkeys([*search.notes, *trial.notes, *notes])),
        _models={each.name: each.model for each in shortlist},
    )


def _read_goal(goal: str | None, trial: Trial, engine: Any) -> str:
    decides = trial.positive is not None or trial.threshold is not None
    if goal is None:
        return (_ON_DECISIONS if decides else _ON_SCORES)[0 if engine is None else -1]
    check_choice("goal", goal, (*_ON_DECISIONS, *_ON_SCORES))
    if goal.startswith("counterfactual") and engine is None:
        raise InputError(f"`goal={goal!r}` needs `engine`: a causal graph or an engine.")
    if goal.startswith("equal") and trial.positive is None:
        raise InputError(f"`goal={goal!r}` compares error rates, which a regressor has not.")
    if goal in _ON_DECISIONS and not decides:
        raise InputError(f"`goal={goal!r}` compares decisions. Pass a `threshold`.")
    if goal == "weak_demographic_parity" and trial.positive is not None:
        raise InputError(f"`goal={goal!r}` is for regressors. Pass 'demographic_parity'.")
    return goal


def _compared(trial: Trial, goal: str, min_share: float) -> Ints:
    """Each row's group, or -1 where it is left out of the gaps."""
    kept = large_enough(list(np.bincount(trial.groups, trial.weights)), min_share)
    if kept.sum() < 2:
        raise InputError(f"`min_share={min_share:g}` leaves no two groups to compare.")
    if not kept.all():
        small = listing(trial.labels[group] for group in np.flatnonzero(~kept))
        text = f"Under `min_share`, and left out of the impact ratio and gaps: {small}."
        trial.notes.append(Note(text, "small_groups", "caution"))
    weighed = np.ones(len(trial.X), dtype=bool) if trial.weights is None else trial.weights > 0
    cells = {"rows": weighed}
    if goal.startswith("equal") and trial.truth is not None:
        cells = {
            "positive labels": weighed & trial.truth,
            "negative labels": weighed & ~trial.truth,
        }
        if goal == "equal_opportunity":  # which is about those who deserve the favourable decision
            del cells["negative labels" if trial.favorable == "high" else "positive labels"]
    for what, rows in cells.items():
        counts = np.bincount(trial.groups, rows)
        for group in np.flatnonzero(kept & (counts < _FEWEST_ROWS)):
            raise InputError(
                f"Group {trial.labels[group]!r} has {counts[group]:.0f} {what}, and the search "
                f"needs {_FEWEST_ROWS}. Merge small groups, or leave them out with `min_share`."
            )
    return np.where(kept[trial.groups], trial.groups, -1)


def _split(trial: Trial, test_size: float, seed: int) -> tuple[Ints, Ints, Ints]:
    """Rows to train on, to steer by and to report on, each with its share of groups and labels."""
    rng, rows = np.random.default_rng(seed), np.arange(len(trial.X))
    rows = rows if trial.weights is None else rows[trial.weights > 0]
    held = subsample(trial.cells[rows], test_size, rng)
    test, rest = rows[held], rows[~held]
    share = float(np.clip(_VALIDATION_ROWS / max(len(rest), 1), *_VALIDATION_SHARES))
    held = subsample(trial.cells[rest], share, rng)
    if held.all() or len(test) < 2 * _FEWEST_ROWS:
        raise InputError(
            f"With `test_size={test_size:g}`, {len(rows):,} rows are too few to search on some and "
            f"measure on {2 * _FEWEST_ROWS} others."
        )
    return rest[~held], rng.permutation(rest[held]), rng.permutation(test)


def _notes(trial: Trial, trainer: Trainer, inputs: Any, n_held_out: int) -> list[Note]:
    notes = []
    if copies := [name for name in inputs if _tells_the_group(trial.X[name], trial.groups)]:
        text = (
            f"{listing(copies)} tells the group exactly, so a model that reads it is not blind. "
            "Drop it from `X`, unless the estimator ignores it."
        )
        notes.append(warned(text, "reads_group"))
    if weight_argument(trainer.estimator) is None:
        text = "The estimator takes no weights, so rows were repeated or left out in their place."
        notes.append(Note(text, "resampled"))
    if trial.weights is not None:
        notes.append(Note("Fits and figures use `sample_weight`.", "weighted"))
    if trainer.engine is not None:
        text = (
            f"Counterfactual figures use {min(n_held_out, PEOPLE_PER_FOLD):,} held-out rows, and "
            "their intervals leave out the engine's error. `compare_models` allows for it."
        )
        notes.append(Note(text, "sampled", "caution"))
    return notes


def _tells_the_group(values: pd.Series, groups: Ints) -> bool:
    """Whether it has few values, and some group shares none of them with another."""
    try:
        codes, levels = pd.factorize(values, use_na_sentinel=False)
    except TypeError:  # cells such as lists
        return False
    if len(levels) * _FEWEST_ROWS > len(values):
        return False
    shared = pd.Series(groups).groupby(codes).transform("nunique") > 1
    return bool((~shared.groupby(groups).any()).any())
