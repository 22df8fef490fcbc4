"""The search itself, which sees the training and the validation rows and no others."""

from dataclasses import replace
from itertools import pairwise
from time import monotonic
from typing import Any

import numpy as np
import pandas as pd

from causalfair._utils.progress import progress
from causalfair.analysis.tradeoff.candidates import setting_text
from causalfair.analysis.tradeoff.result import unbeaten, unfairness
from causalfair.inputs.errors import listing
from causalfair.inputs.notes import Note
from causalfair.mitigation.alternatives.judging import Candidate, Judge
from causalfair.mitigation.alternatives.model import Alternative
from causalfair.mitigation.alternatives.steering import Steering
from causalfair.mitigation.alternatives.training import Member, Recipe, Trainer
from causalfair.mitigation.alternatives.variants import worth_dropping

ORIGINAL = "original"
_MOST_STEPS = 7
_SHARES = np.arange(101) / 100
_PARTS = 12  # about so many candidates span the gap; a quarter of that where each needs an audit


class Search:
    def __init__(self, trainer: Trainer, judge: Judge, time_budget: float | None) -> None:
        self.trainer, self.judge, self.notes = trainer, judge, list[Note]()
        self.candidates: list[Candidate] = []
        self._on_a_path: list[Candidate] = []
        self._record: dict[str, dict[str, Any]] = {}
        self._deadline, self._last_fit = (
            monotonic() + (np.inf if time_budget is None else time_budget),
            0.0,
        )

    @property
    def record(self) -> pd.DataFrame:
        return pd.DataFrame.from_dict(self._record, "index").rename_axis("candidate")

    def run(self, grid: list[dict[str, Any]], max_dropped: int) -> None:
        with progress(1 + _MOST_STEPS + max_dropped + len(grid), "Searching", "fit") as self._bar:
            original = self._fit(ORIGINAL, "original", Recipe())
            assert original is not None
            for parameters in grid:
                self._fit(setting_text(parameters), "tuned", Recipe(parameters=parameters))
            performance = np.nan_to_num(self._points(self.candidates)[0], nan=-np.inf)
            self._reweigh(best := self.candidates[performance.argmax()])
            self._drop(best, min(max_dropped, original.model.n_features_in_ - 1))
            if (start := self._better_start()) is not None:
                self._bar.total += _MOST_STEPS
                self._reweigh(start)

    def shortlist(self) -> list[Candidate]:
        """Without those that treat everyone alike, which is fair by any measure and of no use."""
        return [
            each
            for each in self.candidates
            if each.name == ORIGINAL or not self.judge.is_idle(each)
        ]

    def _drop(self, start: Candidate, most: int) -> None:
        """One more column at a time, for as long as that reaches the frontier."""
        ranked = worth_dropping(self.judge, start) if most and self._has_time() else []
        for count in range(1, min(most, len(ranked)) + 1):
            name = _varied(start, f"without {', '.join(map(str, ranked[:count]))}")
            found = self._fit(name, "dropped", replace(start.recipe, dropped=tuple(ranked[:count])))
            frontier = [self.candidates[i] for i in unbeaten(*self._points(self.candidates))]
            if found is not None and found not in frontier:
                return

    def _points(self, candidates: list[Candidate]) -> tuple[Any, Any]:
        rows = [self._record[each.name] for each in candidates]
        performance, values = (np.array([row[key] for row in rows]) for key in self._measures)
        return performance, unfairness(self.judge.goal, values)

    @property
    def _measures(self) -> tuple[str, str]:
        return f"validation_{next(iter(self.judge.trial.scoring))}", f"validation_{self.judge.goal}"

    def _better_start(self) -> Candidate | None:
        """A variant that clearly beats what reweighting reached at the same unfairness."""
        variants = [each for each in self.candidates if each not in self._on_a_path]
        reached, unfair = self._points(self._on_a_path)
        best = unbeaten(reached, unfair)
        if not variants or not len(best):
            return None
        performance, own = self._points(variants)
        lead = np.nan_to_num(performance - np.interp(own, unfair[best], reached[best]))
        trial, outputs = self.judge.trial, self.judge.outputs(self.candidates[0])
        spread = trial.performance(next(iter(trial.scoring)), outputs, self.judge.rows)[1:]
        error = np.sqrt((len(spread) - 1) * spread.var())
        return variants[lead.argmax()] if lead.max() > error else None

    def _reweigh(self, start: Candidate) -> None:
        judge, recipe, path = self.judge, start.recipe, [start]
        steering = Steering(judge, self.trainer, start)
        prefix = _varied(start, "reweighted")
        while len(path) <= _MOST_STEPS and not steering.done:
            causal = judge.is_causal and judge.trial.positive is not None
            nudged = replace(recipe, nudges=steering.propose(), counterfactual=causal)
            if (
                found := self._fit(f"{prefix} {nudged.strength:.3g}", "reweighted", nudged)
            ) is None:
                break
            steering.observe(found)
            path.append(found)
        self._bar.update(_MOST_STEPS + 1 - len(path))
        self._on_a_path += path
        if self._can_blend(start):
            path.sort(key=lambda each: each.recipe.strength)
            for pair in pairwise(path):
                self._blend(prefix, pair, start)

    def _can_blend(self, candidate: Candidate) -> bool:
        """A mean of two decides by its score, so the estimator itself must."""
        trial, outputs = self.judge.trial, self.judge.outputs(candidate)
        if trial.positive is None or trial.threshold is not None:
            return True
        by_score = np.array_equal(outputs.decisions, outputs.scores > 0.5)  # type: ignore[arg-type]
        return by_score and hasattr(candidate.model, "predict_proba")

    def _blend(self, prefix: str, pair: tuple[Candidate, Candidate], start: Candidate) -> None:
        """Means of two neighbours fill the frontier between them, and cost no fit."""
        recipes = [each.recipe for each in pair]
        members = [Member(each.model.estimators_[0], each.model._views[0]) for each in pair]
        for share in self._shares(pair, start):
            if self.judge.is_causal and not self._has_time():
                return
            model = self._model(tuple(zip((1 - share, share), recipes, strict=True)), members)
            strength = (1 - share) * recipes[0].strength + share * recipes[1].strength
            blend = Candidate(self._unused(f"{prefix} {strength:.3g}"), model, pair)
            change = f"{1 - share:.0%} of {pair[0].name!r} and {share:.0%} of {pair[1].name!r}"
            self._add(blend, "mean of two", change, 0.0)
            self._on_a_path.append(blend)

    def _shares(self, pair: tuple[Candidate, Candidate], start: Candidate) -> list[float]:
        """Of the second in the mean: those that get one more part of the way, and the best."""
        judge = self.judge
        if judge.is_causal:  # each would take an audit
            return [0.33, 0.67]
        means = (judge.blended(pair, [1 - share, share]) for share in _SHARES)
        values = np.array([judge.parity.value(judge.treatment(each)) for each in means])
        if not (whole := unfairness(judge.goal, judge.value(start))) > 0:
            return []
        left = np.fmin.accumulate(unfairness(judge.goal, values)) / whole
        # Closer together near parity, where each step costs most.
        parts = np.ceil(np.sqrt(left) * (_PARTS if judge.engine is None else _PARTS / 4))
        chosen = {*(np.flatnonzero(np.diff(parts) < 0) + 1), int(np.nan_to_num(left).argmin())}
        return [float(_SHARES[i]) for i in sorted(chosen - {0, len(_SHARES) - 1})]

    def _unused(self, name: str) -> str:
        return self._unused(f"{name} again") if name in self._record else name

    def _has_time(self) -> bool:
        if monotonic() + self._last_fit <= self._deadline:
            return True
        text = "The search was cut short by `time_budget`. A longer one may find better models."
        self.notes.append(Note(text, "time_budget", "warning"))
        return False

    def _fit(self, name: str, method: str, recipe: Recipe) -> Candidate | None:
        name, change, start = self._unused(name), _described(recipe), monotonic()
        if self.candidates and not self._has_time():
            self._record[name] = {"method": method, "change": change, "status": "out of time"}
            return None
        try:
            candidate = Candidate(name, self._model(((1.0, recipe),), [self.trainer.train(recipe)]))
            self._add(candidate, method, change, monotonic() - start)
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
        return candidate

    def _add(self, candidate: Candidate, method: str, change: str, seconds: float) -> None:
        judge = self.judge
        figures = judge.performance(judge.outputs(candidate)), judge.value(candidate)
        status = "treats everyone alike" if judge.is_idle(candidate) else "measured"
        row = {"method": method, "change": change, "status": status, "seconds": seconds}
        self._record[candidate.name] = row | dict(zip(self._measures, figures, strict=True))
        self.candidates.append(candidate)

    def _model(
        self, recipes: tuple[tuple[float, Recipe], ...], members: list[Member]
    ) -> Alternative:
        trainer, trial = self.trainer, self.trainer.trial
        model = Alternative(
            trainer.estimator,
            sensitive=trial.sensitive,
            recipes=recipes,
            threshold=trial.threshold,
            pos_label=trial.positive,
            engine=trainer.engine if any(each.counterfactual for _, each in recipes) else None,
            resolving=trial.resolving,
            random_state=trainer.seed,
        )
        return model._adopt(members, trial.positive)


def _varied(start: Candidate, change: str) -> str:
    return change if start.name == ORIGINAL else f"{start.name}, {change}"


def _described(recipe: Recipe) -> str:
    nudges = [
        f"{group!r}{'' if both else ' positives' if label else ' negatives'} {value:+.3g}"
        for (group, label), value in recipe.nudges.items()
        for both in [recipe.nudges.get((group, not label)) == value]
        if label or not both
    ]
    parts = [
        f"drops {listing(recipe.dropped)}" * bool(recipe.dropped),
        setting_text(recipe.parameters),
        f"nudges {', '.join(nudges)}" * bool(nudges),
        "against counterfactuals" * recipe.counterfactual,
    ]
    return "; ".join(filter(None, parts)) or "none"
