"""How far the assumptions must fail before the finding, or a person's flag, changes."""

from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from pandas.api.types import is_list_like
from sklearn.base import clone

from causalfair._utils.arrays import Bools, Floats, Ints, distinct
from causalfair._utils.progress import progress
from causalfair._utils.weights import some
from causalfair.counterfactuals.effects import effects_on, exceeds_limits
from causalfair.counterfactuals.fingerprint import Fingerprint, fingerprint
from causalfair.counterfactuals.individuals import marked, maybe_flags, target_labels
from causalfair.counterfactuals.options import Settings
from causalfair.counterfactuals.question import Question
from causalfair.counterfactuals.result import CounterfactualResult
from causalfair.engines.base import CounterfactualEngine
from causalfair.followups.comparison import under
from causalfair.followups.departures import BOUNDS, Departures, coupling_bounds
from causalfair.followups.hidden_cause import Robustness, hidden_cause_of
from causalfair.graph import CausalGraph
from causalfair.graph.display import in_brief
from causalfair.inputs.errors import ConvergenceError, InputError, InputTypeError, listing
from causalfair.inputs.labels import flat_index, spoken
from causalfair.inputs.notes import Note
from causalfair.inputs.settings import check_count, check_number
from causalfair.report import plots
from causalfair.report.document import Document, Figure, Personal, Result, Section, people

STRENGTHS = (0.1, 0.2, 0.4, 0.6, 0.8)
_SHOWN = 10
_MEANINGS = {
    "confounding": "Correlated noise is the correlation between the noises of mediators.",
    "rank": "Rank is 1 less the correlation of a person's noise between the two worlds.",
    "coupling": "Coupling counts the verdicts that some pairing of a mediator's levels overturns.",
}


_CALLED = {
    "confounding": "correlated noise",
    "rank": "weaker ranks",
    "rival": "other graphs",
    "coupling": "other couplings",
    "hidden cause": "a hidden cause of the group",
}
_NEVER_TRIED = ("selection into the data", "mismeasured columns", "several departures at once")


@dataclass(frozen=True, eq=False, repr=False)
class Sensitivity(Result):
    """The result of `sensitivity`. Everyone keeps the audit's counterfactual group throughout.

    Attributes
    ----------
    robustness_value : float
        How strong an unrecorded common cause of the group and the decisions must be to erase the
        finding: the share that it explains of the unexplained variation in both. It is 1 if none
        can, and NaN if that could not be examined.
    hidden_cause : Robustness or None
        The effect at stake, and the recorded confounders for comparison.
    individuals : DataFrame
        For each person who was tried: the audit's ``group``, ``score``, ``counterfactual_group``,
        ``effect`` and ``flagged``; ``effect_min`` and ``effect_max`` over all departures in the
        equations; what it takes to overturn the verdict; and ``robust``, where none of them did.
        ``confounding_to_overturn``, for correlated noise between mediators, and
        ``rank_to_overturn`` are the least strength tried that does it, and infinite if none does.
        ``rival_overturns`` and ``coupling_overturns`` say whether any does. A departure that was
        skipped gives missing values.
    effects, flags : dict of DataFrame
        For ``"confounding"`` and ``"rank"`` a column per strength, and for ``"rival"`` one per
        graph.
    bounds : dict of DataFrame
        By discrete mediator: ``effect_low``, ``effect_high``, ``flip_low`` and ``flip_high``
        over all its couplings.
    skipped : dict
        Why a departure was not tried.
    """

    individuals: pd.DataFrame
    effects: dict[str, pd.DataFrame]
    flags: dict[str, pd.DataFrame]
    bounds: dict[Hashable, pd.DataFrame]
    skipped: dict[str, str]
    settings: Settings
    engine: CounterfactualEngine
    n_rows: int
    notes: tuple[Note, ...]
    _table: pd.DataFrame
    hidden_cause: Robustness | None = None
    _drawn_from: int | None = None  # how many were flagged, or else audited, if not all were tried
    _weights: Floats | None = None
    _fingerprint: Fingerprint | None = None

    @property
    def flagged(self) -> pd.DataFrame:
        """The rows that the audit flags, those that are easiest to overturn first."""
        rows = self.individuals[self.individuals["flagged"].fillna(False).astype(bool)]
        least = rows[["confounding_to_overturn", "rank_to_overturn"]].min(axis=1).fillna(np.inf)
        return rows.iloc[np.lexsort([rows["robust"].fillna(True).to_numpy(dtype=bool), least])]

    @property
    def robustness_value(self) -> float:
        """How strong a hidden cause must be to erase the finding, from 0 to 1."""
        return np.nan if self.hidden_cause is None else self.hidden_cause.robustness_value

    @property
    def finding(self) -> str:
        """The result in plain words: first the finding as a whole, and then single people."""
        cause, untried = self.hidden_cause, [_CALLED[kind] for kind in self.skipped]
        sentences = [] if cause is None else [cause.sentence, cause._against_confounders()]
        *first, last = (*untried, *_NEVER_TRIED)
        sentences += [self._of_people(), f"Not tried: {', '.join(first)}, and {last}."]
        return " ".join(filter(None, sentences))

    def adjusted_range(
        self, strength: float, of_outcome: float | None = None
    ) -> tuple[float, float]:
        """Give the 95% range of ``hidden_cause.effect`` under a hidden cause of a given strength.

        Parameters
        ----------
        strength : float
            The share that it explains of the unexplained variation in the group, below 1.
        of_outcome : float, optional
            That in the decisions or scores; by default the same.
        """
        of_outcome = strength if of_outcome is None else of_outcome
        for name, share in {"strength": strength, "of_outcome": of_outcome}.items():
            check_number(name, share, minimum=0)
        if strength is None or strength >= 1 or of_outcome > 1:
            raise InputError("A hidden cause's strength is a share below 1, such as 0.1 for 10%.")
        if self.hidden_cause is None:
            raise InputError(
                f"No hidden cause was examined. {self.skipped.get('hidden cause', '')}"
            )
        return self.hidden_cause.adjusted_range(strength, of_outcome)

    def _of_people(self) -> str:
        """Say what the departures in the equations do to people's effects and flags."""
        rows, flagged = self.individuals, self.flagged
        if self._table.empty:
            return "No departure in the equations could be tried."
        tried = ", ".join(_CALLED[kind] for kind in self._table.index.unique("departure"))
        if rows["effect"].isna().all():
            return "Nobody can be judged: no other group is large enough. Pass `to`."
        if not self.settings.can_flag:
            size, span = (
                self.settings.effect_text(_mean(each.to_numpy(), self._weights))
                for each in (rows["effect"].abs(), rows["effect_max"] - rows["effect_min"])
            )
            return (
                f"People's effects are {size} in size on average, and range over {span} under the "
                f"other departures tried ({tried}). Pass `threshold` or `tolerance` to flag anyone."
            )
        lost, others = self._table["flags_lost"], int((~rows["robust"]).sum())
        others -= int((~flagged["robust"]).sum())
        gained = f" Under some departure, {others:,} more could be flagged." if others else ""
        if flagged.empty:
            among = f"{'' if self._drawn_from is None else 'a sample of '}{people(self.n_rows)}"
            return f"The audit flags none of {among}." + (
                gained or f" No other departure tried ({tried}) changes that."
            )
        among = f"{people(len(flagged))} flagged"
        if (self._drawn_from or 0) > len(flagged):
            among = f"a sample of {len(flagged):,} of the {self._drawn_from:,} people flagged"
        finding = (
            f"If the group has no hidden cause, then of {among}, {int(flagged['robust'].sum()):,} "
            f"stay flagged under the other departures tried ({tried})."
        )
        if lost.max():
            kind, setting = lost.index[lost.argmax()]
            finding += f" The most flags, {int(lost.max()):,}, fall to {_named(kind, setting)}."
        return finding + gained

    def summary(self) -> pd.DataFrame:
        """Give a row per case: how far effects move on average, and the flags lost and gained."""
        return self._table.copy()

    def plot(self, ax: Any = None) -> Any:
        """Draw the strengths at which a hidden cause could erase the finding, and return the Axes.

        Where no hidden cause has any bearing, this is `plot_flags`.
        """
        if self.hidden_cause is None or not self.hidden_cause._estimate.scale:
            return self.plot_flags(ax)
        return self.hidden_cause._plot(ax)

    def plot_flags(self, ax: Any = None) -> Any:
        """Draw the share of flags that each case overturns, and return the Axes.

        Where nobody is flagged, draw how far the effects move.
        """
        values, label = self._table["mean_change"], "mean absolute change in the effect"
        if count := len(self.flagged):
            values, label = (
                self._table["flags_lost"] / count,
                f"share of {count:,} flags overturned",
            )
        curves: dict[str, dict[float, float]] = {}
        levels = {}
        for (kind, setting), value in values.items():
            if kind == "rank":
                curves.setdefault("weaker ranks", {0.0: 0.0})[setting] = value
            elif kind != "confounding":
                levels[_named(kind, setting)] = value
            elif setting:
                name = f"correlated noise, {'positive' if setting > 0 else 'negative'}"
                curves.setdefault(name, {0.0: 0.0})[abs(setting)] = value
        lines = {name: pd.Series(points).sort_index() for name, points in curves.items()}
        return plots.departures(lines, levels, label, ax)

    def _document(self) -> Document:
        table, flagged = self._table, self.flagged
        kinds = {kind for kind, _ in table.index}
        meanings = [meaning for kind, meaning in _MEANINGS.items() if kind in kinds]
        shown = (
            flagged.head(_SHOWN)
            .dropna(axis=1, how="all")
            .drop(columns=["counterfactual_group", "flagged", "robust"], errors="ignore")
        )
        shown = shown.rename(columns=lambda name: name.split("_to_")[0].split("_overturns")[0])
        shown = self.settings.shown(shown.rename(columns={"confounding": "correlated noise"}))
        table = table.rename(index={"confounding": _CALLED["confounding"]}, level="departure")
        cause, figure = self.hidden_cause, None
        if cause is not None and cause._estimate.scale and len(table):
            figure = Figure(self.plot_flags, "What each departure overturns.", 4.2, 6.8)
        fragile = [
            f"The first {len(shown)} of {len(flagged):,}; `.flagged` has all. A strength is the "
            "least tried that overturns the flag.",
            shown.astype(object).mask(shown.isin([np.inf]), "none"),
        ]
        settings = self.settings
        assumptions = [
            f"A {settings.favorable} {settings.measure} is favourable. "
            "Each departure is tried on its own, and "
            "everyone keeps the audit's counterfactual group.",
            f"{type(self.engine).__name__} was fitted on {self.engine.n_training_rows:,} rows, "
            f"with the graph {in_brief(self.engine.graph)}",
        ]
        if settings.relative:
            assumptions.append(
                f"Effects, and changes in them, are shares of each person's {settings.measure}."
            )
        if settings.resolving:
            assumptions.append(f"Accepted as fair, and so held: {listing(settings.resolving, 30)}.")
        sections = [
            Section("A hidden cause of the group", [] if cause is None else cause._parts()),
            Section(
                "Departures in the equations", [figure, table.dropna(axis=1, how="all"), meanings]
            ),
            Section(
                "Flags that are easiest to overturn",
                [*map(Personal, fragile)] if len(flagged) else [],
            ),
            Section(
                "Not tried",
                [[f"{_CALLED[kind].capitalize()}: {why}" for kind, why in self.skipped.items()]],
            ),
            Section("Assumptions", [assumptions]),
            Section("Notes", [list(self.notes)]),
        ]
        return Document(
            "Sensitivity of the audit", self.finding, sections, self.plot, publishable=True
        )


def _named(kind: str, setting: Any) -> str:
    if kind == "rival":
        return f"the rival {setting!r}"
    if kind == "coupling":
        return f"some coupling of {spoken(setting)}"
    return f"{_CALLED[kind]} at {setting:g}"


def sensitivity_of(
    result: CounterfactualResult,
    *,
    strengths: Iterable[float],
    between: Iterable[Any] | None,
    rivals: Mapping[str, Any] | Iterable[Any],
    couplings: Iterable[Hashable] | None,
    max_people: int | None,
) -> Sensitivity:
    """Repeat an audit under departures from its assumptions; see `AuditReport.sensitivity`."""
    rows, drawn_from, sampling = _people_to_try(result, max_people)
    question, verdicts = result._question.take(rows), _Audited.of(result._answers.iloc[rows])
    grid, departures = _read_strengths(strengths), Departures(question)
    discrete = departures.discrete(couplings)
    cases: dict[str, dict[Any, Question]] = {
        "confounding": departures.confounding(between, grid),
        "rank": departures.rank(grid),
        "rival": {},
    }
    for name, rival in _read_rivals(rivals).items():
        cases["rival"][name], notes = _under_rival(question, name, rival)
        departures.notes += notes
    if not cases["rival"]:
        departures.skipped["rival"] = "No other graph was passed as `rivals`."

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
    try:
        cause = hidden_cause_of(result)
    except (InputError, ConvergenceError) as error:
        cause, departures.skipped["hidden cause"] = None, str(error)
    notes = [*sampling, *departures.notes]
    tried = _tabulate(question, verdicts, found, bounds, departures.skipped, notes)
    if drawn_from is not None and verdicts.flagged.any():  # nobody else was tried
        tried._table["flags_gained"] = np.nan
    answers = fingerprint(result._question)
    return replace(tried, hidden_cause=cause, _drawn_from=drawn_from, _fingerprint=answers)


def _people_to_try(
    result: CounterfactualResult, limit: int | None
) -> tuple[Ints, int | None, list[Note]]:
    """Choose everyone or, of a larger table, some of the flagged; failing those, some of all.

    Also returns how many they were drawn from, and a note that says so.
    """
    everyone = np.arange(len(result._answers))
    if limit is not None:
        check_count("max_people", limit, 1)
    if limit is None or len(everyone) <= limit:
        return everyone, None, []
    flagged = marked(result._answers, "flagged")
    pool = everyone[flagged] if flagged.any() else everyone
    question = result._question
    pool = pool[np.lexsort([question.scores[pool], question.groups.of_row[pool]])]
    # Each stands for an equal run of scores, so the two ends are not over-represented.
    count = min(limit, len(pool))
    rows = pool[(2 * np.arange(count) + 1) * len(pool) // (2 * count)]
    text = (
        f"The departures in the equations were tried on {len(rows):,} of the {len(pool):,} "
        f"{'flagged ' if flagged.any() else ''}people. Pass `max_people=None` to try everyone."
    )
    return np.sort(rows), len(pool), [Note(text, "people_tried")]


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
    """Find each row's target among the destinations of another case."""
    positions = np.full(len(question.destinations) + 1, -1)
    for group in np.unique(target[target >= 0]):
        positions[group] = case.destinations.named(question.destinations.labels[group])
    return positions[target]


def _at(
    question: Question, target: Ints, figures: Callable[[Ints, int], Floats], depth: int
) -> Floats:
    """Compute figures for each row in its own target group; NaN for a row without one.

    Rows that are asked about together have the same number of draws.
    """
    draws = question.draws_for(np.arange(len(target)))
    first, twin = distinct([question.distinct.twin, target, draws], len(target))
    table = np.full((depth, len(first)), np.nan)
    for group, count in np.unique(np.c_[target, draws][target >= 0], axis=0).tolist():
        here = (target[first] == group) & (draws[first] == count)
        table[:, here] = figures(first[here], group)
    return table[:, twin]


def _read_rivals(rivals: Any) -> dict[str, Any]:
    """Name the rival graphs or engines."""
    if isinstance(rivals, Mapping):
        return {str(name): rival for name, rival in rivals.items()}
    listed = rivals if is_list_like(rivals) else [] if rivals is None else [rivals]
    return {f"graph {i}": rival for i, rival in enumerate(listed, start=1)}


def _under_rival(question: Question, name: str, rival: Any) -> tuple[Question, list[Note]]:
    """Put the question to a rival, and list what is new for the reader.

    A graph gets an engine like the audit's, fitted on the same rows where they hold its columns.
    """
    engine, notes = question.engine, []
    graph = rival.graph if isinstance(rival, CounterfactualEngine) else rival
    if not isinstance(graph, CausalGraph):
        raise InputTypeError(
            f"The rival {name!r} must be a CausalGraph or an engine, not {type(graph).__name__}."
        )
    if rival is graph:
        rival = _with_graph(engine, graph)
        columns = [n for n in graph.nodes if n != graph.outcome or n in question.data.columns]
        if lacking := [n for n in columns if n not in engine.schema_.names]:
            text = f"Fitted on the audited rows, as the engine's lack {listing(lacking)}."
            notes.append(Note(text, "refitted"))
        elif graph.sensitive == engine.graph.sensitive:  # or else `under` refuses it
            rival = engine._refitted_with(**rival.get_params(deep=False))
            rival._assumed = ()
    again = under(question, name, rival)
    notes += [note for note in again.notes if note not in question.notes]
    return again, [Note(f"Under the rival {name!r}: {n}", n.kind, n.severity) for n in notes]


def _with_graph(engine: CounterfactualEngine, graph: CausalGraph) -> Any:
    """Make an unfitted engine with the same settings, as far as they apply to another graph."""
    settings = engine.get_params(deep=False)
    if "graph" not in settings:
        raise InputError(f"{type(engine).__name__} takes no other graph. Pass rival engines.")
    changes = {
        setting: {name: each for name, each in settings[setting].items() if name in graph.nodes}
        for setting in ("mechanisms", "derived")
        if settings.get(setting)
    }
    return clone(engine).set_params(graph=graph, **changes)


class _Audited(NamedTuple):
    """What the audit itself says of each row."""

    target: Ints
    effect: Floats
    flip: Floats
    flagged: Bools
    set_aside: Bools  # past a limit by the fitted equations, but not flagged
    defined: Bools

    @classmethod
    def of(cls, answers: pd.DataFrame) -> Self:
        """Read an audit's answers."""
        flagged, defined = marked(answers, "flagged"), answers["flagged"].notna().to_numpy()
        target, effect, likely = (answers[n].to_numpy() for n in ("_target", "effect", "_likely"))
        return cls(
            target,
            effect,
            answers["flip_probability"].to_numpy(),
            flagged,
            likely & ~flagged,
            defined,
        )


def _tabulate(
    question: Question,
    audit: _Audited,
    found: dict[str, dict[Any, Floats]],
    bounds: dict[Hashable, pd.DataFrame],
    skipped: dict[str, str],
    notes: list[Note],
) -> Sensitivity:
    """Work out what it takes to overturn each verdict.

    `found` holds the effects and flip probabilities of each case, by kind and setting.
    """
    index, settings = question.data.index, question.settings

    def is_flagged(effect: Floats, flip: Floats) -> Bools:
        return exceeds_limits(settings, effect, flip) & ~audit.set_aside

    # For each case: its least and greatest effects, and whose verdict it overturns.
    cases: dict[tuple[str, Any], tuple[Floats, Floats, Bools]] = {}
    effects, flags = {}, {}
    for kind, answers in found.items():
        verdicts = {setting: is_flagged(*answer) for setting, answer in answers.items()}
        effects[kind] = pd.DataFrame({setting: a[0] for setting, a in answers.items()}, index)
        flags[kind] = pd.DataFrame(
            {setting: maybe_flags(v, audit.defined) for setting, v in verdicts.items()}, index
        )
        for setting, (effect, _) in answers.items():
            cases[kind, setting] = effect, effect, verdicts[setting] != audit.flagged
    for name, table in bounds.items():
        low, high, flip_low, flip_high = table.to_numpy().T
        always = is_flagged(np.clip(0, low, high), flip_low)
        ever = is_flagged(np.maximum(-low, high), flip_high)
        cases["coupling", name] = low, high, np.where(audit.flagged, ~always, ever)

    ends = [audit.effect, *(end for case in cases.values() for end in case[:2])]
    columns = {
        "group": flat_index(question.groups.labels)[question.groups.of_row],
        "score": question.scores,
        "counterfactual_group": target_labels(question, audit.target),
        "effect": audit.effect,
        "flagged": maybe_flags(audit.flagged, audit.defined),
        "effect_min": np.min(ends, axis=0),
        "effect_max": np.max(ends, axis=0),
    }
    robust = np.ones(len(index), dtype=bool)
    for kind in ("confounding", "rank", "rival", "coupling"):
        overturns = {setting: case[2] for (k, setting), case in cases.items() if k == kind}
        known, any_does = audit.defined & bool(overturns), np.zeros(len(index), dtype=bool)
        any_does |= np.any(list(overturns.values()), axis=0)
        robust &= ~any_does
        if kind in ("rival", "coupling"):
            columns[f"{kind}_overturns"] = maybe_flags(any_does, known)
        else:
            needed = [np.where(does, abs(strength), np.inf) for strength, does in overturns.items()]
            least = np.min(needed, axis=0, initial=np.inf)
            columns[f"{kind}_to_overturn"] = np.where(known, least, np.nan)
    columns["robust"] = maybe_flags(robust, audit.defined & bool(cases))
    return Sensitivity(
        individuals=pd.DataFrame(columns, index),
        effects=effects,
        flags=flags,
        bounds=bounds,
        skipped=skipped,
        settings=settings,
        engine=question.engine,
        n_rows=len(index),
        notes=(*notes, *question.notes),
        _table=_summary(audit, cases, question.weights),
        _weights=question.weights,
    )


def _mean(values: Floats, weights: Floats | None) -> float:
    """Average the values that are known, by weight."""
    known = ~np.isnan(values)
    return float(np.average(values[known], weights=some(weights, known))) if known.any() else np.nan


def _summary(
    audit: _Audited, cases: dict[tuple[str, Any], tuple[Floats, Floats, Bools]], weights: Floats
) -> pd.DataFrame:
    """Tabulate how far each case moves the effects, and how many flags it takes and adds."""
    rows = [
        (
            _mean(np.maximum(high - audit.effect, audit.effect - low), weights),
            (overturned & audit.flagged).sum(),
            (overturned & ~audit.flagged).sum(),
        )
        for low, high, overturned in cases.values()
    ]
    levels = [pd.Index([key[i] for key in cases], dtype=object) for i in (0, 1)]
    index = pd.MultiIndex.from_arrays(levels, names=["departure", "case"])
    table = pd.DataFrame(rows, index, ["mean_change", "flags_lost", "flags_gained"])
    return table if audit.defined.any() else table.assign(flags_lost=np.nan, flags_gained=np.nan)
