"""Sharing people's effects out among the inputs that change, for explanations and for reasons."""

import re
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from os.path import commonprefix
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd

from causalfair._utils.arrays import Bools, Floats, Ints, distinct, slices, take_rows
from causalfair.counterfactuals.effects import as_the_model_sees, effects_on, rescore
from causalfair.counterfactuals.explanation import NOTABLE, Explanation, value_text
from causalfair.counterfactuals.individuals import Standing, marked
from causalfair.counterfactuals.question import Question
from causalfair.counterfactuals.shapley import shapley
from causalfair.engines.intervention import Intervention
from causalfair.engines.simulation import Simulation, hashed
from causalfair.engines.steps import Step
from causalfair.inputs.bands import as_typed
from causalfair.inputs.columns import on_code
from causalfair.inputs.errors import InputError, listing, plain
from causalfair.inputs.labels import flat_index, group_label, spoken
from causalfair.inputs.notes import Note

_EXACT_INPUTS = 10
_EXACT_PARENTS = 7  # fewer, since a recorded decision is played out at every draw
_SAMPLED_COALITIONS = 2**10  # of one person, where more columns change than that
_BATCH = 200  # a run of the engine costs little more for these than for one person
_CELLS_AT_ONCE = 2**22

_REASONS = 3
_REASON_COALITIONS = 2**18  # in the first round, of all who are flagged
_FEWEST_DRAWS = 2
_CLEAR_LEAD = 2.0  # standard errors
_GROWTH = 4  # of the draws, for those whose main reason is not yet clear


class Input(NamedTuple):
    """What a reader knows as one input: a column, a set of dummies, or the label."""

    name: Hashable
    columns: list[Hashable]  # those of it that the score goes by
    is_label: bool = False


def inputs_of(question: Question) -> list[Input]:
    """List the label, whether or not the score goes by it, and then the other inputs.

    A column that is computed from the label alone, such as a dummy of it, is part of the label.
    """
    sensitive, features = question.groups.columns, question.features()
    structure, label = question.engine._structure, set(sensitive)
    for name in question.engine.graph.nodes:
        if name in structure.derived and label.issuperset(structure.derived[name].source_names):
            label.add(name)
    title = sensitive[0] if len(sensitive) == 1 else " and ".join(map(str, sensitive))
    sets: dict[Hashable, list[Hashable]] = {}
    for name in (name for name in features if name not in label):
        sets.setdefault(structure.leader(name), []).append(name)
    found, taken = [Input(title, [n for n in features if n in label], True)], {title, *features}
    for columns in sets.values():
        name = columns[0] if len(columns) == 1 else _name_of_set(columns, taken)
        found.append(Input(name, columns))
        taken.add(name)
    return found


def _name_of_set(dummies: list[Hashable], taken: set[Hashable]) -> str:
    """Name a set of dummies by its stem, as "job" for "job_clerk" and "job_nurse", or by all."""
    shared = commonprefix(list(map(str, dummies)))  # noqa: RUF071 (these are no paths)
    stem = re.match(r"(.+?)[_=:.\[ ]+[^_=:.\[ ]*$", shared)
    return stem[1] if stem and stem[1] not in taken else " | ".join(map(str, dummies))


class Game:
    """The counterfactuals of some rows, in which each column may take its change or stay as it is.

    A state is one counterfactual of one row. The dummies of a category change together, so that the
    model never sees a row with two categories. `variants` are further runs of `simulation` with
    other steps, whose states go to the model together with its own.
    """

    def __init__(
        self,
        question: Question,
        rows: Ints,
        simulation: Simulation,
        n_draws: int,
        variants: Sequence[Simulation] = (),
    ) -> None:
        self.question, self.rows, self.simulation = question, rows, simulation
        self.n_draws, runs = n_draws, [simulation, *variants]
        self.steps = [_recorded_step(question, run) for run in runs]
        self._draw_states(runs)
        read = question.scorer.columns
        if question.scorer.recorded is not None:
            read = tuple(name for step in self.steps if step is not None for name in step.parents)
        self.columns = [name for name in simulation.nodes if name in read]
        self._at = simulation.schema.positions(self.columns)
        self.differs = self.values[:, self._at] != simulation.factual[:, self._at][self.owner]
        leaders = map(question.engine._structure.leader, self.columns)
        self._player = pd.factorize(flat_index(list(leaders)))[0]

    def _draw_states(self, runs: list[Simulation]) -> None:
        """Set each state's `run`, `owner`, `weights`, `draw` and `values`, and rows' `chances`."""
        simulation, count = self.simulation, self.n_draws
        self.chances = np.zeros((len(runs), *simulation.factual.shape))  # that a column changes
        none = np.empty(0, dtype=np.intp)
        parts: list[tuple[Any, ...]] = [(none, none, np.empty(0), none, simulation.factual[:0])]
        for run, step in enumerate(self.steps):
            for block in runs[run].blocks(count):
                (owner, values), weights = as_the_model_sees(simulation, block), block.weights()
                changed = block.values != simulation.factual[owner]
                self.chances[run] += _sums(owner, weights[:, None] * changed, len(self.rows))
                draw = pd.Series(owner).groupby(owner).cumcount().to_numpy()
                if step is not None:
                    held = simulation.resolving.into(step.columns[0])
                    at = simulation.schema.positions(held.intersection(simulation.nodes))
                    values[:, at] = simulation.factual[:, at][owner]
                if step is not None and step.random and block.state is not None:
                    state, draw = block.state.ravel(), np.tile(np.arange(count), len(block.rows))
                    owner, values = owner[state], values[state]
                    weights = np.full(len(draw), 1 / count)
                parts.append((np.full(len(owner), run), owner, weights, draw, values))
        self.run, self.owner, self.weights, self.draw, self.values = map(
            np.concatenate, zip(*parts, strict=True)
        )

    def changes(self, states: Ints, moved: Bools) -> tuple[Floats, Floats]:
        """Give the changes in score and in level, where only the `moved` ones of `columns` move."""
        simulation, question, owner = self.simulation, self.question, self.owner[states]
        mixed = take_rows(simulation.factual, owner)
        for at, own in zip(self._at, moved.T, strict=True):
            mixed[own, at] = self.values[states[own], at]
        for run, step in enumerate(self.steps):
            if step is not None:
                own = np.flatnonzero(self.run[states] == run)
                at_step = simulation.schema.positions(step.columns)
                mixed[own[:, None], at_step] = simulation.responses(
                    step, owner[own], self.draw[states[own]], self.n_draws, mixed[own]
                )
        scores, levels = rescore(question, simulation, self.rows, owner, mixed)
        people = self.rows[owner]
        unit = question.settings.unit(facts := question.scores[people])
        return (scores - facts) / unit, levels - question.levels[people]

    def shares(self, budget: Ints | int) -> Floats:
        """Share out each state's effect among `columns`, in at most about `budget` coalitions.

        What a set of dummies does is shared evenly among those of them that change.
        """
        changing = _sums(self._player, self.differs.T * 1.0, self._player.max(initial=-1) + 1).T
        seeds = hashed(self.simulation.seeds()[self.owner], [self.draw])

        def worth(states: Ints, members: Bools) -> Floats:
            return self.changes(states, members[:, self._player])[0]

        shares = shapley(changing > 0, worth, budget, seeds) / np.maximum(changing, 1)
        return np.asarray(shares[:, self._player] * self.differs)

    def among(self, each: int) -> Ints:
        """Split a budget for each row among its states."""
        return np.asarray(each // np.bincount(self.owner)[self.owner])

    def members(self, inputs: list[Input]) -> Bools:
        """Mark by column and input which belongs to which."""
        marks = [[name in each.columns for each in inputs] for name in self.columns]
        return np.array(marks, dtype=bool).reshape(len(self.columns), len(inputs))

    def by_row(self, table: Floats) -> Floats:
        """Average a table of states over each row's own."""
        return _sums(self.owner, self.weights[:, None] * table, len(self.rows))

    def by_run(self, table: Floats) -> Floats:
        """Average a table of states over all the rows, for each run."""
        return _sums(self.run, self.weights[:, None] * table, len(self.steps)) / len(self.rows)


def _sums(codes: Ints, table: Floats, count: int) -> Floats:
    """Add up the rows of a table that have the same code."""
    sums = np.zeros((count, table.shape[1]))
    np.add.at(sums, codes, table)
    return sums


def _recorded_step(question: Question, simulation: Simulation) -> Step | None:
    """Find the step that moves a recorded column, which then takes the place of a model."""
    recorded, graph, resolving = question.scorer.recorded, simulation.graph, simulation.resolving
    if recorded is None or recorded in resolving.into(graph.outcome):
        return None
    steps = simulation.steps(Intervention(graph, tuple(simulation.target), resolving, recorded))
    step = next((step for step in steps if recorded in step.columns), None)
    if step is not None and len(step.columns) > 1:
        raise InputError(
            f"The engine moves {recorded!r} together with other columns, so the effect on it "
            "cannot be shared out among its causes."
        )
    return step


def explain(
    question: Question, answers: pd.DataFrame, rows: Ints, to: Hashable | None = None
) -> Iterator[Explanation]:
    """Explain each of some rows, in order, at its own comparison or at `to`."""
    own, audited = answers["_target"].to_numpy(), question.destinations
    targets = own
    if to is not None:
        destinations, chosen = audited.including(to, question.engine)
        question, targets = replace(question, destinations=destinations), np.full(len(own), chosen)
    elif (own[rows] < 0).any():
        label = plain(answers.index[rows[own[rows].argmin()]])
        raise InputError(f"Row {label!r} has no default target group. Pass `to`.")
    was_audited = question.destinations is audited
    cells = question.settings.n_draws * len(question.engine.graph.nodes)
    for part in slices(len(rows), cells, min(_BATCH * cells, _CELLS_AT_ONCE)):
        some = rows[part]
        first, kinds = distinct([targets[some], question.draws_for(some)], len(some))
        batches = [
            _Batch(question, some[kinds == k], targets[some[i]]) for k, i in enumerate(first)
        ]
        records = answers.iloc[some].to_dict("records")
        for row, kind, answer in zip(some, kinds, records, strict=True):
            found = batches[kind].explain(answers.index[row], row)
            if was_audited and not np.isclose(
                found.counterfactual_score, answer[f"_score {targets[row]}"], 1e-5, 1e-9
            ):
                raise InputError(
                    "The model has changed since this result was computed. Audit it again."
                )
            yield replace(
                found,
                chosen=_why_chosen(question, row, named=to is not None),
                standing=Standing(answer["_standing"]).name.lower(),
                assumption="" if question.graphs is None else question.graphs.assumption,
                tested=bool(was_audited and targets[row] == own[row]),
                label_decides=bool(was_audited and answer[f"_label {targets[row]}"]),
            )


def _why_chosen(question: Question, row: int, *, named: bool) -> Literal["named", "only", "group"]:
    if named or question.settings.to is not None:
        return "named"
    return "only" if (~question.stays[question.groups.of_row[row]]).sum() == 1 else "group"


def _ranks(question: Question, row: int, moved: float) -> tuple[int, int, int] | None:
    """Give a person's rank on a shortlist, that of a `moved` score, and their pool's places."""
    if (shortlist := question.rule.shortlist) is None:
        return None
    pool = shortlist.pools_of(question.data.take([row]))
    merits = question.rule.sign * np.array([question.scores[row], moved])
    own, other = shortlist.ranks(pool, merits, merits[:1]).tolist()
    return own, other, int(shortlist.places[pool[0]])


def measure_of(question: Question) -> str:
    """Name what a person's expected score is, also where it only codes their decision."""
    scorer = question.scorer
    if scorer.grades:
        return "grade"
    if scorer.recorded is None or not question.gives_labels:
        return question.settings.measure
    return f"chance of {scorer.recorded} being {1 if scorer.positive is None else scorer.positive}"


def locate(question: Question, label: Hashable) -> Ints:
    """Find the positions of the rows that have a label."""
    rows = question.data.index.to_flat_index().get_indexer_for(flat_index([label]))
    if rows[0] < 0:
        raise InputError(
            f"{plain(label)!r} is not a label of the data's index, which starts "
            f"{listing(question.data.index[:3])}. Pass a label, not a position."
        )
    return np.asarray(rows)


class _Batch:
    """Some people who are sent to the same group, with the same number of draws."""

    def __init__(self, question: Question, rows: Ints, group: int) -> None:
        self.question, self.rows, self.group = question, rows, group
        simulation = question.simulation(rows, group)
        self.nodes, self.effects = simulation.nodes, effects_on(question, rows, group)
        self.factual, self.typical = (
            simulation.frame(np.arange(len(rows)), each, self.nodes).astype(object).to_numpy()
            for each in (simulation.factual, simulation.typical())
        )
        game = Game(question, rows, simulation, int(question.draws_for(rows)[0]))
        self.changes = self._changes(game.chances[0][:, simulation.schema.positions(self.nodes)])
        changing = game.by_row(game.differs * 1.0) > 0
        self.n_changing = changing.sum(axis=1)
        self.limit = _EXACT_INPUTS if question.scorer.recorded is None else _EXACT_PARENTS
        exact = (self.n_changing <= self.limit)[game.owner]
        shares = game.shares(np.where(exact, 2**self.limit, game.among(_SAMPLED_COALITIONS)))
        table = pd.DataFrame(game.by_row(shares), columns=flat_index(game.columns))
        self.contributions = self._contributions(table, changing)

    def _changes(self, chances: Floats) -> list[pd.DataFrame]:
        """Tabulate for each person the columns that may change."""
        person, node = np.nonzero(chances)
        changes = pd.DataFrame(
            {
                "factual": pd.Series(self.factual[person, node], dtype=object),
                "counterfactual": pd.Series(self.typical[person, node], dtype=object),
                "change_probability": chances[person, node],
            }
        )
        changes.index = flat_index([self.nodes[i] for i in node]).rename("column")
        return _by_person(changes, chances != 0)

    def _contributions(self, table: pd.DataFrame, changing: Bools) -> list[pd.Series]:
        """List each person's shares, largest first: of every feature, and of what else changes."""
        features = self.question.features()
        names = flat_index(list(dict.fromkeys([*features, *table.columns]))).rename("column")
        listed = np.tile(np.arange(len(names)) < len(features), (len(table), 1))
        listed[:, names.get_indexer(table.columns)] |= changing
        shares = table.reindex(columns=names, fill_value=0.0).to_numpy()
        order = np.argsort(-np.abs(shares), axis=1, kind="stable")
        shares, listed = (np.take_along_axis(each, order, axis=1) for each in (shares, listed))
        contributions = pd.Series(shares[listed], names[order[listed]], name="contribution")
        return _by_person(contributions, listed)

    def explain(self, label: Hashable, row: int) -> Explanation:
        question, person = self.question, int(np.flatnonzero(self.rows == row)[0])
        sampled = (
            f"{self.n_changing[person]} columns change, and shares are exact up to {self.limit}. "
            "These come from sampled orders, and still sum to the effect."
        )
        score, effects, rule = question.scores[row], self.effects, question.rule
        effect, flip = effects.mean[person], effects.flip[person]
        unit = question.settings.unit(question.scores[[row]])[0]
        group, other = self._labels(person)
        return Explanation(
            label=plain(label),
            group=group,
            counterfactual_group=other,
            score=float(score),
            counterfactual_score=float(score + unit * effect),
            effect=float(effect),
            flip_probability=float(flip),
            threshold=question.settings.threshold,
            favorable=question.settings.favorable,
            contributions=self.contributions[person],
            changes=self.changes[person],
            notes=() if self.n_changing[person] <= self.limit else (Note(sampled, "sampled"),),
            relative=question.settings.relative,
            quantities=question.groups.quantities,
            has_favorable=bool(question.levels[row] == question.rule.best)
            if question.rule.decides
            else None,
            recorded=question.settings.recorded,
            grade=rule.grades[int(question.levels[row])] if rule.grades else None,
            gains=bool(effects.gain[person] >= effects.loss[person]) if rule.decides else None,
            ranks=_ranks(question, row, score + unit * effect),
            _measure=measure_of(question),
            _coded=bool(question.scorer.grades)
            or (question.gives_labels and question.settings.recorded is not None),
        )

    def _labels(self, person: int) -> list[Hashable]:
        """Say where a person is and is sent: in a continuous attribute, a value and not a band."""
        groups = self.question.groups
        if not groups.quantities:
            return [groups.labels[groups.of_row[self.rows[person]]], groups.labels[self.group]]
        at = list(map(self.nodes.index, groups.columns))
        rows = (table[person, at] for table in (self.factual, self.typical))
        return [group_label([as_typed(v) if isinstance(v, float) else v for v in r]) for r in rows]


def _by_person(stacked: pd.DataFrame | pd.Series, entries: Bools) -> list[Any]:
    """Cut a table with a row for each of people's `entries`. Slices cost less than new tables."""
    bounds = [0, *entries.sum(axis=1).cumsum().tolist()]
    return [stacked.iloc[start:end] for start, end in pairwise(bounds)]


def reasons(question: Question, answers: pd.DataFrame, rows: Ints, n_flagged: int) -> pd.DataFrame:
    """Give each of some flagged rows its ``main_reason``, an input, and its ``reasons`` in words.

    They are the largest contributions in the direction of the flag. The more people are flagged in
    all, the fewer draws each gets, so a person has the same reasons in any part of one table.
    """
    first, twin = distinct([question.distinct.twin[rows]], len(rows))
    rows, inputs = rows[first], inputs_of(question)
    targets, found = answers["_target"].to_numpy()[rows], np.empty((len(rows), 2), dtype=object)
    signs = question.rule.sign * np.where(marked(answers, "harmed")[rows], 1, -1)
    for part in slices(len(rows), 16 * len(question.engine.graph.nodes), _CELLS_AT_ONCE):
        some, budget = rows[part], _REASON_COALITIONS // n_flagged
        shares = _shares_of_inputs(question, some, targets[part], signs[part], budget)
        found[part] = _in_words(question.simulation_to_each(some, targets[part]), inputs, shares)
    return pd.DataFrame(found[twin], columns=["main_reason", "reasons"])


def _shares_of_inputs(
    question: Question, rows: Ints, targets: Ints, signs: Ints, budget: int
) -> Floats:
    """Estimate by row and input the contributions times `signs`, in about `budget` coalitions each.

    Whoever has no clear leader gets a second round, and whoever has none at all more still.
    """
    inputs, most = inputs_of(question), question.draws_for(rows)
    moving = set(question.engine.graph.descendants(*question.groups.columns))
    per_draw = 1 + sum(not moving.isdisjoint(each.columns) for each in inputs) // 2
    count = max(2 ** int(np.log2(max(budget // per_draw, 1))), _FEWEST_DRAWS)
    shares, errors = np.zeros((2, len(rows), len(inputs)))
    asked, second_round = np.ones(len(rows), dtype=bool), True
    while asked.any():
        for n_draws in np.unique(np.minimum(most[asked], count)).tolist():
            own = np.flatnonzero(asked & (np.minimum(most, count) == n_draws))
            sent = question.simulation_to_each(rows[own], targets[own])
            game = Game(question, rows[own], sent, n_draws)
            each = np.minimum(game.among(budget), 2**_EXACT_INPUTS)
            table = game.shares(each) @ game.members(inputs) * signs[own][game.owner, None]
            shares[own] = game.by_row(table)
            lead = table[np.arange(len(table)), shares[own].argmax(axis=1)[game.owner], None]
            gaps = lead - table
            spread = game.by_row((gaps - game.by_row(gaps)[game.owner]) ** 2)
            errors[own] = np.sqrt(spread / max(n_draws - 1, 1))
        best = shares.max(axis=1, keepdims=True)
        unclear = ((best - shares < _CLEAR_LEAD * errors) & (shares >= NOTABLE * best)).any(axis=1)
        asked &= (most > count) & ((best[:, 0] <= 0) | (unclear & second_round))
        count, budget, second_round = _GROWTH * count, _GROWTH * budget, False
    return shares


def _in_words(simulation: Simulation, inputs: list[Input], shares: Floats) -> Any:
    """Name each row's largest positive shares: the first by its input, and all in a phrase each."""
    order = np.argsort(-shares, axis=1, kind="stable")[:, :_REASONS]
    largest = np.take_along_axis(shares, order, axis=1)
    named = (largest > 0) & (largest >= NOTABLE * largest[:, :1])
    tables = simulation.factual, simulation.typical()
    phrases = np.full(order.shape, "", dtype=object)
    for i in np.unique(order[named]):
        row, place = np.nonzero(named & (order == i))
        name, columns, is_label = inputs[i]
        if is_label:
            phrases[row, place] = f"{spoken(name)} itself"
            continue
        values = (_texts(simulation, row, table[row], columns) for table in tables)
        phrases[row, place] = [
            f"{spoken(name)} (is {own}, "
            f"{'may differ' if own == other else f'would typically be {other}'})"
            for own, other in zip(*values, strict=True)
        ]
    names = np.array([spoken(each.name) for each in inputs], dtype=object)
    texts = ["; ".join(filter(None, each)) or "no one input stands out" for each in phrases]
    main = np.where(named[:, 0], names[order[:, 0]], "none")
    return np.column_stack([main, np.array(texts, dtype=object)])


def _texts(simulation: Simulation, rows: Ints, values: Floats, columns: list[Hashable]) -> Any:
    """Write some rows' encoded values of a column; of a set of dummies, the one that is on."""
    if len(columns) > 1:
        schema = simulation.schema
        on = values[:, schema.positions(columns)] == list(map(on_code, schema.select(columns)))
        names = np.array([*map(spoken, columns), "another"], dtype=object)
        return names[np.where(on.any(axis=1), on.argmax(axis=1), -1)]
    decoded = simulation.frame(rows, values, columns).iloc[:, 0]
    codes, levels = pd.factorize(decoded, use_na_sentinel=False)
    return np.array(list(map(value_text, levels)), dtype=object)[codes]
