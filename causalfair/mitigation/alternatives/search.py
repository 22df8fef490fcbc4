"""The search for an alternative: which recipes are tried, and in what order."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from time import monotonic
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.model_selection import ParameterGrid

from causalfair._utils.arrays import Floats
from causalfair._utils.progress import progress
from causalfair.counterfactuals.rule import DecisionRule
from causalfair.inputs.errors import InputError, listing, suggestion
from causalfair.inputs.notes import Note
from causalfair.mitigation.alternatives.model import Alternative, Member, Recipe, Trainer, moved
from causalfair.scorecard.card import Scorecard, efficient, unfairness
from causalfair.scorecard.predictions import Predictions
from causalfair.scorecard.tradeoff import setting_text
from causalfair.scorecard.training import Auditor, Fold

ORIGINAL = "original"
ON_SCORES = ("weak_demographic_parity", "counterfactual_effect")
N_FOLDS = 5
_MOST_STEPS = 7
_SHARES = np.arange(101) / 100
_PARTS, _AUDITED_PARTS = 20, 3  # about so many candidates span the gap; fewer if each is audited
_RATE_SLACK = 0.05
_STEERING_AUDIT_ROWS = 2000
_SCREENED_ROWS = (300, 20_000)  # the fewest for a column that may be dropped, and the most in all
# By name, a factor that makes a model simpler. The first that the estimator has is tried.
_SIMPLER = {
    "C": 0.03,
    "max_leaf_nodes": 0.25,
    "num_leaves": 0.25,
    "max_depth": 0.5,
    "min_samples_leaf": 10,
    "n_neighbors": 4,
    "alpha": 30,
}

_FIRST_SLOPE = 0.4  # the change in a rate for each unit of nudge, as is usual
_AIMS = (0.4, -0.1)  # shares of the first gap; the last is past parity, so as to enclose it
_CLOSE_ENOUGH = 0.05
_NARROW_ENOUGH = 0.6
_MOST_GROWTH = 1.0


@dataclass(frozen=True, eq=False)
class Candidate:
    """A model that was tried, and its figures on the folds' test rows."""

    name: str
    models: list[Alternative]  # one for each fold; the last is the one that the user gets
    raw: Predictions  # before the favourable rate is matched
    card: Scorecard

    @property
    def recipe(self) -> Recipe:
        """Its recipe; for a mean of two, the first one's."""
        return self.models[0].recipes[0][1]


class Search:
    """Tries recipes on the rows of some folds, and sees no others.

    With several folds, each recipe is also trained on all their rows, which is the model to keep.
    """

    def __init__(
        self,
        trainer: Trainer,
        folds: list[Fold],
        goal: str,
        auditor: Auditor | None,
        *,
        time_budget: float | None,
        match_rate: bool,
    ) -> None:
        self.trainer, self.table, self.folds = trainer, trainer.table, folds
        self.goal, self.auditor, self.scoring = goal, auditor, trainer.table.scoring[0]
        self.is_causal, self.on_scores = goal.startswith("counterfactual"), goal in ON_SCORES
        self.panel, self.rows = self.table.tested(folds), np.sort(np.concatenate(folds[0]))
        self._trainings = [fold.train for fold in folds] + ([self.rows] if len(folds) > 1 else [])
        scored = any(hasattr(trainer.estimator, m) for m in ("predict_proba", "decision_function"))
        self.matches_rate = (
            match_rate and not self.on_scores and (scored or self.table.positive is None)
        )
        self.candidates: list[Candidate] = []
        self.notes: list[Note] = []
        self._on_a_path: list[Candidate] = []
        self._record: dict[str, dict[str, Any]] = {}
        self._deadline = monotonic() + (np.inf if time_budget is None else time_budget)
        self._last_fit = 0.0

    @property
    def record(self) -> pd.DataFrame:
        """A row for everything that was tried."""
        return pd.DataFrame.from_dict(self._record, "index").rename_axis("candidate")

    def run(self, grid: list[dict[str, Any]], max_dropped: int) -> None:
        """Tune, reweigh the best setting, drop inputs, and reweigh again from a better start."""
        with progress(1 + _MOST_STEPS + max_dropped + len(grid), "Searching", "fit") as self._bar:
            original = self._fit(ORIGINAL, "original", Recipe())
            assert original is not None
            if self.matches_rate and hasattr(self.trainer.estimator, "predict_proba"):
                # Candidates decide by their scores, so `predict` need not be called as well.
                cuts = self.table.rule.cuts or (0.5,)
                self.table = replace(self.table, rule=DecisionRule(self.panel.favorable, cuts))
            if self.is_causal and self.auditor is not None:
                self.trainer = replace(self.trainer, engine=self.auditor.engine)
            for parameters in grid:
                self._fit(setting_text(parameters), "tuned", Recipe(parameters=parameters))
            performance = self._points(self.candidates)[self.scoring].fillna(-np.inf)
            self._reweigh(best := self.candidates[performance.argmax()])
            self._drop(best, min(max_dropped, original.models[0].n_features_in_ - 1))
            if (start := self._better_start()) is not None:
                self._bar.total += _MOST_STEPS
                self._reweigh(start)

    def shortlist(self) -> list[Candidate]:
        """List the candidates, but those that treat everyone alike or miss the favourable rate."""
        status = self.record["status"]
        return [c for c in self.candidates if c.name == ORIGINAL or status[c.name] == "measured"]

    def _points(self, candidates: Sequence[Candidate]) -> pd.DataFrame:
        """Tabulate the performance and the goal of some candidates."""
        rows = self.record.loc[[each.name for each in candidates]]
        return pd.DataFrame({n: rows[f"validation_{n}"] for n in (self.scoring, self.goal)})

    def _frontier(self, candidates: Sequence[Candidate]) -> pd.DataFrame:
        return efficient(self._points(candidates), self.scoring, self.goal)

    def _better_start(self) -> Candidate | None:
        """Find a variant that clearly beats what reweighting reached at the same unfairness."""
        variants = [each for each in self.candidates if each not in self._on_a_path]
        path, points = self._frontier(self._on_a_path), self._points(variants)
        if not variants or path.empty:
            return None
        own, along = (unfairness(self.goal, each[self.goal]) for each in (points, path))
        lead = np.nan_to_num(points[self.scoring] - np.interp(own, along, path[self.scoring]))
        spread = self.candidates[0].card.jackknifed(self.scoring)[1:]
        error = np.sqrt((len(spread) - 1) * spread.var())
        return variants[lead.argmax()] if lead.max() > error else None

    # Dropping inputs

    def _drop(self, start: Candidate, most: int) -> None:
        """Drop one more input at a time, for as long as that reaches the frontier."""
        ranked = self._worth_dropping(start) if most and self._has_time() else []
        for count in range(1, min(most, len(ranked)) + 1):
            name = _varied(start, f"without {', '.join(map(str, ranked[:count]))}")
            found = self._fit(name, "dropped", replace(start.recipe, dropped=tuple(ranked[:count])))
            if found is not None and found.name not in self._frontier(self.candidates).index:
                return

    def _worth_dropping(self, start: Candidate) -> list[Hashable]:
        """Rank inputs by how much fairer the model gets, for what it loses, if each is shuffled."""
        table, goal, columns = self.table, self.goal, list(start.models[0].feature_names_in_)
        if self.is_causal:  # a gap stands in for the goal, which would take an audit each time
            graph = self.trainer.engine.graph
            columns = [name for name in columns if name in graph.descendants(*graph.sensitive)]
            goal = "weak_demographic_parity" if self.on_scores else "demographic_parity"
        if not columns:
            return []
        folds = self.folds[:N_FOLDS]
        count = max(_SCREENED_ROWS[0], _SCREENED_ROWS[1] // len(columns)) // len(folds)
        folds = [fold._replace(test=fold.test[:count]) for fold in folds]
        panel = table.tested(folds)
        X = table.X.take(np.unique(panel.X.index))
        donors = np.random.default_rng(0).permutation(len(X))

        def figures(name: Hashable | None) -> tuple[float, float]:
            shuffled = X.copy(deep=False)
            if name is not None:
                shuffled[name] = X[name].array.take(donors)
            card = Scorecard(panel, table.predictions(start.models, folds, shuffled))
            return unfairness(goal, card.value(goal)), card.value(self.scoring)

        gains, losses = (np.array(figures(None)) - [figures(name) for name in columns]).T
        losses = np.maximum(losses, 0)
        # A column that costs nothing and gains next to nothing must not come first.
        merit = gains / (losses + 0.25 * losses.max() + 1e-12)
        return [columns[i] for i in np.argsort(-merit, kind="stable") if gains[i] > 0]

    # Reweighting

    def _reweigh(self, start: Candidate) -> None:
        """Fit a path of ever stronger nudges up to parity, and fill it in with means of two."""
        steering, path, prefix = Steering(self, start), [start], _varied(start, "reweighted")
        causal = self.is_causal and self.table.positive is not None
        while len(path) <= _MOST_STEPS and not steering.done:
            nudged = replace(start.recipe, nudges=steering.propose(), counterfactual=causal)
            found = self._fit(f"{prefix} {nudged.strength:.3g}", "reweighted", nudged)
            if found is None:
                break
            steering.observe(found)
            path.append(found)
        self._bar.update(_MOST_STEPS + 1 - len(path))
        self._on_a_path += path
        if self.matches_rate or self._decides_by_score(start):
            for pair in pairwise(sorted(path, key=lambda each: each.recipe.strength)):
                self._blend(prefix, pair, start)

    def _decides_by_score(self, candidate: Candidate) -> bool:
        """Say whether the estimator decides by a cut on its score, as a mean of two must."""
        made = candidate.card.predictions
        if not made.rule.class_levels:
            return True
        at_half = np.array_equal(made.positive, made.scores > 0.5)
        return at_half and hasattr(candidate.models[0], "predict_proba")

    def _blend(self, prefix: str, pair: tuple[Candidate, Candidate], start: Candidate) -> None:
        """Add means of two neighbours, which fill the frontier between them and cost no fit."""
        a, b = pair
        for share in self._shares(pair, start):
            if self.is_causal and not self._has_time():
                return
            recipes = (1 - share, a.recipe), (share, b.recipe)
            models = [
                self._model(recipes, [Member(m.estimators_[0], m._views[0]) for m in both])
                for both in zip(a.models, b.models, strict=True)
            ]
            name = f"{prefix} {(1 - share) * a.recipe.strength + share * b.recipe.strength:.3g}"
            change = f"{1 - share:.0%} of {a.name!r} and {share:.0%} of {b.name!r}"
            raw = _blended(pair, share)
            self._on_a_path.append(
                self._add(self._unused(name), models, raw, "mean of two", change)
            )

    def _shares(self, pair: tuple[Candidate, Candidate], start: Candidate) -> list[float]:
        """Choose the second's shares in the mean: each that closes one more part of the gap."""
        if self.is_causal:  # each would take an audit
            return [0.33, 0.67]
        if not (whole := unfairness(self.goal, start.card.value(self.goal))) > 0:
            return []
        parity = self.panel.parity(self.goal)
        cards = (
            Scorecard(self.panel, self._matched(_blended(pair, share))[0]) for share in _SHARES
        )
        values = np.array([parity.value(card.treatment(self.goal)) for card in cards])
        left = np.fmin.accumulate(unfairness(self.goal, values)) / whole
        # Closer together near parity, where each step costs most.
        parts = np.ceil(left**0.75 * (_PARTS if self.auditor is None else _AUDITED_PARTS))
        chosen = {*(np.flatnonzero(np.diff(parts) < 0) + 1), int(np.nan_to_num(left).argmin())}
        return [float(_SHARES[i]) for i in sorted(chosen - {0, len(_SHARES) - 1})]

    # Fitting and recording

    def _matched(self, raw: Predictions) -> tuple[Predictions, float | None]:
        """Move scores so that the original's share of decisions is positive; also give the cut."""
        values, position = np.unique(raw.scores, return_inverse=True)
        if not (self.matches_rate and self.candidates and len(values) > 1):
            return raw, None
        weights = self.panel.sampling.weights
        wanted = weights @ ~self.candidates[0].card.predictions.positive
        nearest = np.abs(np.bincount(position, weights).cumsum()[:-1] - wanted).argmin()
        cut = float(values[nearest : nearest + 2].mean())
        scores = moved(raw.scores, cut, self.table.options.cut, self.trainer.estimator)
        levels = raw.rule.levels(scores, (raw.scores > cut).astype(int))
        return replace(raw, scores=scores, levels=levels), cut

    def _ties_spoil_the_rate(self, model: Alternative) -> bool:
        """Say whether the model to keep misses the rate, with many people tied next to its cut.

        A miss alone shows nothing, since the model may have learnt these rows by heart.
        """
        rows, original = np.unique(self.panel.X.index), self.candidates[0].card.predictions
        made = self.table.predictions([model], [Fold(rows, rows)])
        weights = self.table.panel.sampling.weights[rows]
        wanted = np.average(original.positive, weights=self.panel.sampling.weights)
        miss = np.average(made.positive, weights=weights) - wanted
        if abs(miss) <= _RATE_SLACK:
            return False
        nearest = (
            made.scores[made.positive].min() if miss > 0 else made.scores[~made.positive].max()
        )
        return bool(np.average(made.scores == nearest, weights=weights) > _RATE_SLACK)

    def _fit(self, name: str, method: str, recipe: Recipe) -> Candidate | None:
        """Train a recipe in every fold. A failure is recorded, unless it is the original's."""
        name, change, start = self._unused(name), _described(recipe), monotonic()
        if self.candidates and not self._has_time():
            self._record[name] = {"method": method, "change": change, "status": "out of time"}
            return None
        try:
            members = [self.trainer.train(recipe, rows) for rows in self._trainings]
            models = [self._model(((1.0, recipe),), [member]) for member in members]
            seconds, made = monotonic() - start, self.table.predictions(models, self.folds)
            return self._add(name, models, made, method, change, seconds)
        except Exception as error:
            if not self.candidates:
                raise
            status = f"failed: {type(error).__name__}: {error}"
            self._record[name] = {"method": method, "change": change, "status": status}
            self.notes.append(Note(f"Candidate {name!r} {status}", "failed_candidate", "caution"))
            return None
        finally:
            self._last_fit = monotonic() - start
            self._bar.update()

    def _add(
        self,
        name: str,
        models: list[Alternative],
        raw: Predictions,
        method: str,
        change: str,
        seconds: float = 0.0,
    ) -> Candidate:
        """Measure a candidate and put it on the record."""
        made, cut = self._matched(raw)
        for model in models:
            model.cut = cut
        card = Scorecard(self.panel, replace(made, models=tuple(models)))
        if self.is_causal and self.auditor is not None:
            card = self.auditor.audited(card, limit=_STEERING_AUDIT_ROWS, quick=True)
        status = "measured" if np.ptp(card.treatment(self.goal)) else "treats everyone alike"
        if status == "measured" and cut is not None and self._ties_spoil_the_rate(models[-1]):
            status = "misses the favourable rate"
        row = {"method": method, "change": change, "status": status, "seconds": seconds}
        figures = {f"validation_{each}": card.value(each) for each in (self.scoring, self.goal)}
        self._record[name] = row | figures
        self.candidates.append(Candidate(name, models, raw, card))
        return self.candidates[-1]

    def _model(
        self, recipes: tuple[tuple[float, Recipe], ...], members: list[Member]
    ) -> Alternative:
        trainer, table = self.trainer, self.table
        model = Alternative(
            trainer.estimator,
            sensitive=table.sensitive,
            recipes=recipes,
            threshold=table.options.cut,
            pos_label=table.positive,
            engine=trainer.engine if any(each.counterfactual for _, each in recipes) else None,
            resolving=tuple(table.options.resolving),
            ignored=table.ignored,
            random_state=trainer.seed,
        )
        return model._adopt(members, table.positive)

    def _unused(self, name: str) -> str:
        return self._unused(f"{name} again") if name in self._record else name

    def _has_time(self) -> bool:
        if monotonic() + self._last_fit <= self._deadline:
            return True
        text = "The search was cut short by `time_budget`. A longer one may find better models."
        if len(self.folds) > N_FOLDS:
            text += " Fewer `n_repeats` make it quicker."
        self.notes.append(Note(text, "time_budget", "warning"))
        return False


class _Point(NamedTuple):
    """A set of nudges, and how far groups lag under it. Both are by label and group."""

    nudges: Floats
    lags: Floats


class Steering:
    """Chooses each set of nudges from what the last ones did, so that a few fits reach parity.

    Each group is nudged in proportion to how far it lags behind the mean. The step is a secant's
    until parity is passed, and is then halved.
    """

    def __init__(self, search: "Search", start: Candidate) -> None:
        self._search, panel = search, search.panel
        self._parity = parity = panel.parity(search.goal)
        self._groups = np.unique(panel.groups[panel.groups >= 0])
        self._shares = parity.sizes.reshape(-1, len(self._groups)) / parity.sizes.sum()
        self._rows = np.maximum(self._shares * panel.X.index[parity.cells >= 0].nunique(), 1)
        self._first = self._lags(start)
        self._short = _Point(np.zeros_like(self._first), self._first)
        self._past: _Point | None = None
        self._trying, self._slope, self._count = self._short.nudges, _FIRST_SLOPE, 0

    @property
    def done(self) -> bool:
        """Whether parity is nearly reached, or lies between two fits that are close enough."""
        whole = np.ptp(self._first, axis=1).max()
        if self._past is None:
            return bool(np.ptp(self._short.lags, axis=1).max() <= _CLOSE_ENOUGH * whole)
        return bool(
            np.ptp(self._short.lags - self._past.lags, axis=1).max() <= _NARROW_ENOUGH * whole
        )

    def propose(self) -> dict[tuple[Hashable, bool], float]:
        """Give the next nudges to try."""
        nudges, lags = self._short
        if self._past is None:
            size, first, so_far = (np.sqrt(self._dot(v, v)) for v in (lags, self._first, nudges))
            aim = min(_AIMS[min(self._count, len(_AIMS) - 1)] * first, 0.5 * size)
            length = min((size - aim) / self._slope, _MOST_GROWTH * so_far or np.inf)
            self._trying = nudges + lags * length / size
        else:
            self._trying = (nudges + self._past.nudges) / 2
        self._count += 1
        table, goal = self._search.table, self._search.goal
        deserving = table.options.favorable == "high"
        labels = {
            "equal_opportunity": [(deserving,)],
            "equalized_odds": [(deserving,), (not deserving,)],
        }
        return {
            (table.labels[group], label): float(self._trying[row, i])
            for row, both in enumerate(labels.get(goal, [(True, False)]))
            for label in both
            for i, group in enumerate(self._groups)
        }

    def observe(self, candidate: Candidate) -> None:
        """Take in what the proposed nudges did."""
        found, step = _Point(self._trying, self._lags(candidate)), self._trying - self._short.nudges
        if all(self._dot(found.lags, each) <= 0 for each in (self._first, step)):
            self._past = found
        else:
            slope = self._dot(self._short.lags - found.lags, step) / self._dot(step, step)
            self._short, self._slope = found, max(slope, 1e-6)

    def _dot(self, a: Floats, b: Floats) -> float:
        return float((self._shares * a * b).sum())

    def _lags(self, candidate: Candidate) -> Floats:
        """Measure how far each group's positive decisions, or scores, are below the mean."""
        search = self._search
        values = self._positive(candidate.card.predictions)
        if search.is_causal:
            there = search.table.predictions(
                candidate.models, search.folds, search.trainer.counterfactuals
            )
            values = (values - self._positive(there)) / 2
        lags = self._centred(-self._parity.means(values).reshape(self._shares.shape))
        if len(self._groups) > 2:  # so that a tiny group's noise does not steer
            lags *= lags**2 / np.maximum(lags**2 + values.var() / self._rows, 1e-300)
        return self._centred(lags)

    def _positive(self, made: Predictions) -> Floats:
        table = self._search.table
        if not self._search.on_scores:
            return made.positive.astype(float)
        unit = float(table.y.take(self._search.rows).std()) if table.positive is None else 1.0
        return made.scores / unit

    def _centred(self, table: Floats) -> Floats:
        return np.asarray(table - np.average(table, 1, self._shares, keepdims=True))


def read_grid(estimator: Any, param_grid: Any) -> list[dict[str, Any]]:
    """Read the user's settings, or else take one step towards a simpler model."""
    known = estimator.get_params()
    if param_grid is not None:
        grid = [each for each in ParameterGrid(param_grid) if each]
        if unknown := [key for each in grid for key in each if key not in known]:
            raise InputError(
                f"`param_grid` names {listing(unknown[:1])}, which is no parameter of the "
                f"estimator.{suggestion(unknown[0], known)}"
            )
        return grid
    for name, factor in _SIMPLER.items():
        for key, value in known.items():
            if key.split("__")[-1] == name and type(value) in (int, float) and 0 < value < np.inf:
                whole = isinstance(value, int) and name not in ("C", "alpha")
                return [{key: max(round(value * factor), 2) if whole else value * factor}]
    return []


def _blended(pair: tuple[Candidate, Candidate], share: float) -> Predictions:
    """Average two candidates' scores, with `share` for the second."""
    a, b = (each.raw for each in pair)
    scores = (1 - share) * a.scores + share * b.scores
    return replace(a, scores=scores, levels=a.rule.levels(scores, (scores > 0.5).astype(int)))


def _varied(start: Candidate, change: str) -> str:
    """Name a change to a candidate."""
    return change if start.name == ORIGINAL else f"{start.name}, {change}"


def _described(recipe: Recipe) -> str:
    """Write a recipe out for the record."""
    parts, nudges = [setting_text(recipe.parameters)], []
    if recipe.dropped:
        parts.insert(0, f"drops {listing(recipe.dropped)}")
    for (group, label), value in recipe.nudges.items():
        if recipe.nudges.get((group, not label)) != value:
            nudges.append(f"{group!r} {'positives' if label else 'negatives'} {value:+.3g}")
        elif label:
            nudges.append(f"{group!r} {value:+.3g}")
    if nudges:
        parts.append(f"nudges {', '.join(nudges)}")
    if recipe.counterfactual:
        parts.append("against counterfactuals")
    return "; ".join(filter(None, parts)) or "none"
