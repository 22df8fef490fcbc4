"""Is there a model that does as well, with less harm, and without reading the group?"""

from typing import Any

import numpy as np
import pandas as pd

from causalfair._utils.arrays import Ints, subsample
from causalfair.counterfactuals.options import Options
from causalfair.inputs.errors import InputError, InputTypeError, collected_warnings, listing
from causalfair.inputs.libraries.wrappers import weight_argument
from causalfair.inputs.notes import Note, warned
from causalfair.inputs.settings import (
    check_choice,
    check_count,
    check_number,
    check_share,
    check_switch,
    read_seed,
)
from causalfair.inputs.tables import align, check_frame, only_column, require_columns
from causalfair.mitigation.alternatives.model import Trainer
from causalfair.mitigation.alternatives.result import Alternatives
from causalfair.mitigation.alternatives.search import (
    N_FOLDS,
    ON_SCORES,
    ORIGINAL,
    Search,
    read_grid,
)
from causalfair.scorecard.card import ERROR_GAPS, RATE_GAPS, Panel, Scorecard, flat
from causalfair.scorecard.harm import harm_notes
from causalfair.scorecard.training import Auditor, Fold, TrainingTable, check_estimators

_ON_DECISIONS = (*RATE_GAPS, *ERROR_GAPS, "counterfactual_harm")
_ENOUGH_ROWS = 10_000  # for a single split; a smaller table is cross-validated up to so many
_MOST_REPEATS = 10
_USUAL_TEST_SIZE = 0.2
_FEWEST_JUDGED = 20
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
    test_size: float | None = None,
    holdout: tuple[Any, Any] | None = None,
    n_repeats: int | None = None,
    match_rate: bool = True,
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
    test_size : float, optional
        The share of rows to keep from the search, and to report and choose on. By default a table
        of under 10,000 rows is cross-validated instead, and of a larger one a fifth is kept.
    holdout : (X, y), optional
        Your own rows to report on. Nothing is trained or chosen on them. With it, `sample_weight`
        and `cluster` must name columns.
    n_repeats : int, optional
        Cross-validate so many times, in five folds each. By default, until 10,000 predictions are
        made, but at most ten times. Fewer are quicker, and leave more to the seed.
    match_rate : bool
        Whether each candidate's scores are moved so that it gives the favourable decision to the
        same share of people as the original. If not, one may look fairer by accepting everyone.
    **options
        As in `tradeoff`, such as `sensitive`, `threshold`, `favorable`, `cluster` and `min_share`.
        `random_state` seeds the folds or the split, and the estimator where it has no seed.

    Returns
    -------
    Alternatives
    """
    check_count("max_dropped", max_dropped, 0)
    check_number("time_budget", time_budget, minimum=0)
    check_switch("match_rate", match_rate)
    asked, n_rows = Options.read({"n_draws": 32} | options), len(check_frame(X, "X"))
    if holdout is not None:
        X, y = _with_holdout(X, y, holdout)
    named = check_estimators({"estimator": estimator})
    table = TrainingTable.read(named, X, y, asked, engine=engine, scoring=scoring)
    grid, seed = read_grid(estimator, param_grid), read_seed(asked.random_state)
    folds, test = _plan(table, n_rows, test_size, n_repeats, seed)
    searched = np.concatenate(folds[0])
    auditor = Auditor.if_asked(table, engine, searched)
    goal = _read_goal(goal, table, auditor is not None)
    _check_sizes(table.panel.take(np.arange(n_rows)), table, goal)
    trainer = Trainer(estimator, table, seed)
    search = Search(trainer, folds, goal, auditor, time_budget=time_budget, match_rate=match_rate)
    with collected_warnings() as messages:  # each audit of a candidate would repeat them
        search.run(grid, max_dropped)
        models = {each.name: each.models[-1] for each in search.shortlist()}
        cards = {each.name: each.card for each in search.shortlist()}
        if len(test):
            final = [Fold(searched, test)]
            panel = table.tested(final)
            cards = {n: Scorecard(panel, table.predictions([m], final)) for n, m in models.items()}
        if auditor is not None:
            cards = {name: auditor.audited(card) for name, card in cards.items()}
    # A candidate that is chosen by these very figures needs intervals that hold for all at once.
    n_compared = max(len(cards) - 1, 1) if holdout is None else 1
    compared, rows = (table.scoring[0], goal), []
    for card in cards.values():
        changes = {
            f"{n}_change": card.change(n, cards[ORIGINAL]).among(n_compared) for n in compared
        }
        rows.append(flat(card.levels() | changes))
    figures = pd.DataFrame(rows, pd.Index(list(cards), name="candidate"))
    notes = [*search.notes, *table.notes]
    notes += [warned(text, "audit") for text in dict.fromkeys(messages)]
    notes += harm_notes({name: card.harm for name, card in cards.items() if card.harm})
    notes += _notes(table, estimator, models[ORIGINAL].feature_names_in_)
    clusters = table.panel.sampling.clusters
    if np.isin(clusters[test], clusters[searched]).any():
        text = "`holdout` shares clusters with `X`, which flatters a flexible model."
        notes.append(warned(text, "clusters"))
    if match_rate and not (search.matches_rate or search.on_scores):
        text = "The estimator gives no score, so the favourable rates could not be matched."
        notes.append(Note(text, "unmatched_rate", "caution"))
    return Alternatives(
        table=figures,
        record=search.record.join(figures[list(compared)]),
        goal=goal,
        scoring=table.scoring,
        sensitive=tuple(table.sensitive),
        held_out=np.isin(np.arange(n_rows), test),
        n_training=len(folds[0].train if len(folds) == 1 else searched),
        n_validation=len(folds[0].test if len(folds) == 1 else searched),
        threshold=asked.cut,
        pos_label=table.positive,
        favorable=asked.favorable,
        random_state=seed,
        notes=tuple(dict.fromkeys(notes)),
        _models=models,
        n_repeats=len(folds) // N_FOLDS,
        n_holdout=0 if holdout is None else len(test),
        n_compared=n_compared,
        matched_rate=search.matches_rate,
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


def _check_sizes(panel: Panel, table: TrainingTable, goal: str) -> None:
    """Refuse groups that are too small to steer by."""
    groups, deserving = panel.groups, panel.deserving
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


def _with_holdout(X: Any, y: Any, holdout: Any) -> tuple[pd.DataFrame, pd.Series]:
    """Put the user's holdout after the other rows."""
    if not isinstance(holdout, tuple | list) or len(holdout) != 2:
        raise InputTypeError("`holdout` must be a pair: `holdout=(X_test, y_test)`.")
    own = align({"X": check_frame(X, "X"), "y": y})
    held = align({"holdout[0]": check_frame(holdout[0], "holdout[0]"), "holdout[1]": holdout[1]})
    require_columns(held["holdout[0]"], own["X"].columns, "In `holdout`,")
    labels = [only_column(own["y"], "y"), only_column(held["holdout[1]"], "holdout[1]")]
    return pd.concat([own["X"], held["holdout[0]"][own["X"].columns]]), pd.concat(labels)


def _plan(
    table: TrainingTable, n_rows: int, test_size: float | None, n_repeats: int | None, seed: int
) -> tuple[list[Fold], Ints]:
    """Choose the folds to search on, and any other rows to report on. Clusters stay whole.

    Rows past the first `n_rows` are the user's holdout.
    """
    rng, usable = np.random.default_rng(seed), table.usable
    rest, test = usable[usable < n_rows], usable[usable >= n_rows]
    has_holdout = n_rows < len(table.X)
    repeated = n_repeats is not None or (test_size is None and len(rest) < _ENOUGH_ROWS)

    def split(rows: Ints, share: float) -> Fold:
        cells, member = table.strata(rows)
        held = subsample(cells, share, rng)[member]
        return Fold(rows[~held], rng.permutation(rows[held]))

    if test_size is not None:
        check_share("test_size", test_size, ends=False)
        if has_holdout:
            raise InputError("Pass `holdout` or `test_size`, and not both.")
    if test_size is not None or not (has_holdout or repeated):
        rest, test = split(rest, test_size or _USUAL_TEST_SIZE)
    if len(rest) < _FEWEST_JUDGED or 0 < len(test) < _FEWEST_JUDGED:
        raise InputError(
            f"There are {len(rest):,} rows to search on and {len(test):,} to report on, which is "
            f"too few. Each needs {_FEWEST_JUDGED}."
        )
    if not repeated:
        return [
            split(rest, float(np.clip(_VALIDATION_ROWS / len(rest), *_VALIDATION_SHARES)))
        ], test
    if n_repeats is None:
        n_repeats = min(round(_ENOUGH_ROWS / len(rest)), _MOST_REPEATS)
    check_count("n_repeats", n_repeats, 1)
    seeds = rng.integers(2**31, size=n_repeats)
    return [fold for each in seeds for fold in table.folds(rest, N_FOLDS, each)], test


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
