"""An audit's question, put again under other assumptions about each person's noise."""

from collections.abc import Hashable, Iterable
from dataclasses import replace
from itertools import chain, combinations
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_list_like

from causalfair.analysis.sensitivity.correlated_noise import CorrelatedNoise
from causalfair.analysis.sensitivity.relaxed_rank import LooseLevel, LooseRank
from causalfair.counterfactuals.question import Question
from causalfair.engines.intervention import Intervention
from causalfair.engines.nodewise import NodewiseEngine
from causalfair.engines.steps import MechanismStep
from causalfair.inputs.errors import InputError, listing, suggestion
from causalfair.inputs.notes import Note
from causalfair.mechanisms.gaps import recorded_part, with_recorded_part
from causalfair.mechanisms.noise import Ranks

_USUAL_LEVELS = 10  # bounds cost about one audit per level
_MAX_LEVELS = 200


class Scenarios:
    """Builds each kind of departure, and keeps the reason for whatever it must leave out.

    Mediators are the columns that can move and that the score depends on, a recorded score
    included. Resolving ones count: they stay, but their noise still misleads the other fits.
    Derived ones do not: they have no noise, and follow their sources.
    """

    def __init__(self, question: Question) -> None:
        self.question, self.notes = question, list[Note]()
        self.skipped: dict[str, str] = {}
        engine, graph = question.engine, question.engine.graph
        read = [name for name in question.inputs if name in graph.nodes]
        relevant, change = (
            {*read, *graph.ancestors(*read)},
            Intervention(graph, question.groups.columns),
        )
        noisy = relevant.difference(engine._structure.derived)
        self.mediators = [name for name in change.affected() if name in noisy]
        self.moving = set(replace(change, resolving=question.resolving).affected())
        self.steps: dict[Hashable, MechanismStep] = {}
        self.obstacle = ""
        if not isinstance(engine, NodewiseEngine):
            self.obstacle = (
                f"{type(engine).__name__} has no noise of each column to vary. Use "
                "`StructuralModel` or `SequentialTransport`."
            )
            return
        for step in engine.steps(change, self.mediators):
            name = step.columns[0]
            if type(step) is MechanismStep and set(step.parents) <= set(graph.parents(name)):
                self.steps[step.column.name] = step
        if hidden := [name for name in self.mediators if name not in self.steps]:
            text = f"The noise of {listing(hidden)} is not varied: " + (
                "they are dummies."
                if set(hidden) <= set(engine._structure.dummies)
                else "the graph's own hidden causes already decide how it is carried over."
            )
            self.notes.append(Note(text, "not_varied", "caution"))
        if gapped := [name for name, step in self.steps.items() if step.column.gaps]:
            text = (
                f"In {listing(gapped)}, only the noise of recorded values is varied. Who lacks "
                "a value stays as in the audit, and there are no bounds over couplings."
            )
            self.notes.append(Note(text, "not_varied", "caution"))
        if any(len(set(block) & set(self.mediators)) > 1 for block in graph.blocks):
            text = "No order inside a block is tried. Pass graphs that have one as `rivals`."
            self.notes.append(Note(text, "block_order"))

    def confounding(self, between: Any, strengths: list[float]) -> dict[float, Question]:
        """By signed correlation."""
        ranks = self._ranks(additive=True)
        names = list(ranks)
        pairs = list(combinations(names, 2)) if between is None else self._pairs(between, names)
        if not pairs:
            self._skip("confounding", "The score depends on fewer than two ordered mediators.")
            return {}
        graph = self.question.engine.graph
        tried = set(chain(*pairs))
        in_block = any(tried <= set(block) for block in graph.blocks)
        if in_block and tried.isdisjoint(graph.descendants(*tried)):
            reason = "The mediators to vary are in one block, which allows for correlated noise."
            self._skip("confounding", reason)
            return {}
        if between is None and (rest := [name for name in self.steps if name not in ranks]):
            text = f"Hidden confounding leaves out {listing(rest)}, whose noise has no order."
            self.notes.append(Note(text, "not_varied", "caution"))
        pattern = np.zeros((len(names), len(names)))
        for pair in pairs:
            i, j = map(names.index, pair)
            pattern[i, j] = pattern[j, i] = 1
        questions, impossible = {}, []
        for strength in sorted({sign * each + 0.0 for each in strengths for sign in (-1, 1)}):
            matrix = np.eye(len(names)) + strength * pattern
            if np.linalg.eigvalsh(matrix)[0] < 1e-6:
                impossible.append(strength)
                continue
            correlation = pd.DataFrame(matrix, pd.Index(names, tupleize_cols=False))
            noise = CorrelatedNoise(self.question.engine, self.steps, ranks, correlation)
            questions[strength] = replace(self.question, replaced=noise.corrected())
        if impossible:
            remedy = " Name one pair in `between` to go further." if len(pairs) > 1 else ""
            reason = (
                f"Correlations of {listing(impossible)} were not tried: the noises cannot have "
                f"them and remain distinct.{remedy}"
            )
            if questions:
                self.notes.append(Note(reason, "not_varied", "caution"))
            else:
                self._skip("confounding", reason)
        return questions

    def rank(self, strengths: list[float]) -> dict[float, Question]:
        """By 1 less the correlation of each column's noise between the two worlds."""
        ranks, questions = self._ranks(additive=False), {}
        if unknown := [
            name
            for name, step in self.steps.items()
            if step.random and name not in ranks and not step.mechanism.level_chances(step.column)
        ]:
            text = f"The noise of {listing(unknown)} is not varied: its mechanism does not give it."
            self.notes.append(Note(text, "not_varied", "caution"))
        for strength in strengths:
            loose = {}
            for name, step in self.steps.items():
                if name in ranks:
                    part = with_recorded_part(step.mechanism, LooseRank(ranks[name], strength))
                    loose[name] = replace(step, mechanism=part)
                elif (law := step.mechanism.level_chances(step.column)) is not None:
                    mechanism = LooseLevel(step.mechanism, law.probabilities, strength)
                    loose[name] = replace(step, mechanism=mechanism)
            if not self.moving.intersection(loose):
                self._skip("rank", "The score depends on no mediator that moves and has noise.")
                return {}
            paired = {name: replace(step, paired=True) for name, step in loose.items()}
            questions[strength] = replace(self.question, replaced=paired)
        return questions

    def discrete(self, chosen: Any) -> list[MechanismStep]:
        """The steps whose couplings are to be bounded."""
        laws = {
            n: s.mechanism.level_chances(s.column)
            for n, s in self.steps.items()
            if n in self.moving
        }
        sizes = {name: len(law.values) for name, law in laws.items() if law is not None}
        if chosen is None:
            names = [name for name, size in sizes.items() if size <= _USUAL_LEVELS]
            if wide := [name for name in sizes if name not in names]:
                text = (
                    f"No bounds over couplings for {listing(wide)}, with over {_USUAL_LEVELS} "
                    "levels. Name them in `couplings`; each level costs about one audit."
                )
                self.notes.append(Note(text, "not_varied", "caution"))
            reason = f"No mediator that moves is discrete with at most {_USUAL_LEVELS} levels."
        else:
            names = list(dict.fromkeys(chosen if is_list_like(chosen) else [chosen]))
            reason = "`couplings` is empty."
        for name in names:
            self._require(name, sizes, "couplings", "moving, discrete mediators")
            if sizes[name] > _MAX_LEVELS:
                raise InputError(
                    f"{name!r} has {sizes[name]} levels, and bounds take at most {_MAX_LEVELS}. "
                    "Merge some levels."
                )
        if not names:
            self._skip("coupling", reason)
        return [self.steps[name] for name in names]

    def _ranks(self, *, additive: bool) -> dict[Hashable, Ranks]:
        engine, found = self.question.engine, {}
        for name, step in self.steps.items():
            sample = engine.training_sample(name, step.parents)
            mechanism, sample = recorded_part(step.mechanism, sample)
            found[name] = mechanism.ranks(sample, additive=additive)
        return {name: ranks for name, ranks in found.items() if ranks is not None}

    def _pairs(self, between: Any, names: list[Hashable]) -> list[tuple[Hashable, Hashable]]:
        items = list(between) if is_list_like(between) else [between]
        if len(items) == 2 and not any(map(is_list_like, items)):
            items = [items]
        pairs = [tuple(item) if is_list_like(item) else (item,) for item in items]
        if not pairs or any(len(pair) != 2 or pair[0] == pair[1] for pair in pairs):
            raise InputError(
                f"`between` takes pairs of two columns, as in `[('a', 'b')]`; got {between!r}."
            )
        for name in (name for pair in pairs for name in pair):
            self._require(name, names, "between", "ordered mediators")
        return [(pair[0], pair[1]) for pair in pairs]

    def _require(self, name: Any, known: Iterable[Hashable], argument: str, kind: str) -> None:
        if self.obstacle:
            raise InputError(f"`{argument}` cannot be honoured. {self.obstacle}")
        if name not in (known := list(known)):
            hint = "" if name in self.question.engine.graph.nodes else suggestion(name, known)
            raise InputError(
                f"`{argument}` names {name!r}, which is not among the {kind} that the score "
                f"depends on: {listing(known) or 'there are none'}.{hint}"
            )

    def _skip(self, departure: str, reason: str) -> None:
        self.skipped[departure] = self.obstacle or reason
