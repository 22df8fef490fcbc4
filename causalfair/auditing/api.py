"""The whole audit: counterfactual, individual and group fairness together."""

from collections.abc import Hashable, Iterable, Sequence
from typing import Any, Literal

import numpy as np

from causalfair.auditing.measures import group_parts, lipschitz_part
from causalfair.auditing.result import AuditReport
from causalfair.counterfactuals.options import Options, Threshold
from causalfair.counterfactuals.over_graphs import audit_result
from causalfair.graph.causal_graph import Continuous
from causalfair.inputs.bands import Cuts
from causalfair.inputs.errors import InputError, InputTypeError
from causalfair.inputs.notes import without
from causalfair.inputs.settings import Favorable
from causalfair.mechanisms.formulas import Derived
from causalfair.metrics.group_result import GroupResult

# Notes of the parts that only point to an option.
_ADVERTISING = ("no_bound", "no_tolerance")


def audit(
    model: Any,
    data: Any,
    graph: Any = None,
    *,
    engine: Any = None,
    sensitive: Hashable | Sequence[Hashable] | None = None,
    confounders: Hashable | Sequence[Hashable] = (),
    uncertain: Hashable | Sequence[Hashable] = (),
    outcome: Hashable | None = None,
    continuous: Continuous = False,
    derived: Derived | None = None,
    to: Any = None,
    threshold: Threshold = None,
    grades: Sequence[Hashable] | None = None,
    top_k: float | None = None,
    within: Hashable | Sequence[Hashable] | None = None,
    tolerance: float | None = None,
    relative: bool = False,
    sample_weight: Any = None,
    cluster: Any = None,
    unknown: Literal["raise", "exclude"] = "raise",
    pos_label: Hashable | None = None,
    favorable: Favorable = "high",
    resolving: Iterable[Any] = (),
    reference: Hashable | None = None,
    min_share: float = 0.0,
    bound: float | None = None,
    n_draws: int = 256,
    n_boot: int = 0,
    evidence: bool = True,
    bands: Cuts = None,
    random_state: int | None = 0,
) -> AuditReport:
    """Check a model for counterfactual, individual and group fairness.

    Past 250,000 distinct rows the Lipschitz check uses a sample by group, as does the fit of a
    large Dask frame, and the notes say so. The counterfactual and group parts use every row.

    Parameters
    ----------
    model : fitted estimator, callable or str
        An estimator, pipeline, booster or statsmodels result fitted on a DataFrame; a function from
        a frame to scores; or the name of a graph column that holds recorded scores or decisions.
    data : DataFrame
        The people to audit: a pandas, Polars, Arrow or Dask table, best held out from training.
        People are looked up by the index, which may repeat only for rows that belong together.
    graph : CausalGraph or engine, optional
        What causes what. An engine that is not yet fitted is copied, and fitted on `data`.
    engine : engine, its class, or str, optional
        How counterfactuals are made: ``"structural"`` (the default), ``"sequential"``, or optimal
        transport as ``"exact"``, ``"entropic"`` or ``"gaussian"``. An instance is used as it is;
        one whose graph is None takes `graph`, or the one that is assumed.
    sensitive : column name or list of them, optional
        In place of a graph. The model's other inputs are then mediators in no known order.
    confounders : list of column names
        With `sensitive`: the columns that it does not affect, such as age. They stay as they are.
    uncertain : list of column names
        With `sensitive`: up to five columns that may be confounders or mediators. The audit tries
        each both ways, as it does a graph's ``--`` edges; see `AuditReport.graphs`.
    outcome : column name, optional
        With `sensitive`: what the model predicts, for the groups' error rates.
    continuous : bool, or list of sensitive columns
        With `sensitive`: it is a quantity, such as age, and not a set of groups.
    derived : dict, optional
        Columns that are computed from others, as in ``{"ratio": lambda d: d.debt / d.income}``,
        and so recomputed in every counterfactual. The usual kinds are detected without this.
    to : group label, or ``{column: label}``, optional
        The group to send everyone to. By default each group is compared with the largest one of
        at least 50 rows in which it would be better off, unless another is clearly better still.
        For a continuous attribute, it is a number or a function such as ``lambda age: age - 20``;
        by default, values across the range are tried.
    threshold : float, list of them, or "median", optional
        A decision is ``score > threshold``. By default the model's own, or else 0.5 for
        probabilities and for scores that are all 0 or 1; otherwise there is none. Several cut the
        score into grades. ``"median"`` is that of all scores, rows of unknown group included.
    grades : list, optional
        The classes of a model or a recorded column, worst first; or names for the bands that
        `threshold` makes. A person is harmed if they would have had a better grade.
    top_k : int or share, optional
        The best so many scores make a shortlist. A person is harmed if they would have made it
        while the others stayed as they are. All who tie for the last place are on it.
    within : column name or list of them, optional
        With `top_k`: each pool, such as a vacancy, has a list of its own.
    tolerance : float, optional
        Also flag people whose score would differ by more than this. It is in units of the score,
        so is not applied to the group criteria, which compare rates.
    relative : bool
        Effects and `tolerance` are shares of the person's own score, as suits prices and pay: 0.05
        is 5%. Scores must be above zero. `threshold` stays in their units.
    sample_weight : array or column name, optional
        Survey weights or exposures, in any unit, for the fit and for every share and mean. Flags
        still count rows. An engine that is already fitted stays as it is. For Dask, a name.
    cluster : column name, list of them, array or False, optional
        Says which rows belong together, as those of one person, household or branch do. Every
        test and interval allows for it. By default such an id is detected among the unused
        columns and the index, and so are copied rows; False turns that off.
    unknown : {"raise", "exclude"}
        What to do with rows whose group or recorded score is missing, or is a mark such as "NA".
        Excluded ones are counted in the notes, and those without a group in ``n_unknown``.
    pos_label : label, optional
        The class that the score speaks for; needed unless the labels are 0/1, -1/1 or boolean.
    favorable : {"high", "low"}
        Which score is good for the person: ``"low"`` for a risk score.
    resolving : list of columns or of ``(cause, effect)`` edges
        Those whose dependence on the sensitive column you accept: they pass on their factual
        values. The edge ``(x, outcome)`` means that the model sees the factual ``x``.
    reference : group label, optional
        The group that the group measures compare the others with; by default the largest, and
        for the four-fifths rule the one with the highest rate of favourable decisions.
    min_share : float
        Groups with a smaller share of the people, such as 0.02, are left out of that rule.
    bound : float, optional
        The most that scores may differ per unit of distance between two people, over the model's
        inputs less the sensitive columns. Without it, the Lipschitz check ranks and does not flag.
    n_draws : int
        The most draws per row, where discrete columns make a counterfactual a distribution. A row
        whose verdict is clear gets a quarter of them, or in a large table a sixteenth.
    n_boot : int
        Above 0, each person's effect gets a 95% interval and their flag a stability, from at
        least so many variants of the fit.
    evidence : bool
        Test whether the group matters, give the counts intervals, and keep fitting error off the
        list. False saves time, and leaves noise in.
    bands : int, list of numbers, or dict of them by column, optional
        How a continuous attribute is cut into groups, for the counts and the group measures: a
        number of bands, or the values at which a new one starts, as in ``[25, 40, 60]``. By
        default, up to five of about equal size.
    random_state : int or None
        Seeds the draws. An engine that has its own graph keeps its own seed.

    Returns
    -------
    AuditReport
        A part that cannot be computed is None and says why; the rest stands.
    """
    given = dict(locals())
    options = Options.read({name: given[name] for name in Options.__dataclass_fields__})
    question, counterfactual = audit_result(model, data, graph, options, engine=engine)
    if reference is not None:
        reference = question.groups.labels[question.groups.named(reference)]
    notes, skipped, group, lipschitz = list(counterfactual.notes), {}, None, None
    cuts: tuple[GroupResult, ...] = ()
    try:
        cuts = group_parts(question, reference, min_share, notes)
        # Whoever reads the measures of one cut alone must not be shown a cut that passes.
        group = min(cuts, key=lambda cut: np.fmin(cut.impact["impact_ratio"].min(), np.inf))
        notes += group.notes
    except InputError as error:
        skipped["group"] = f"Not computed. {error}"
    try:
        lipschitz = lipschitz_part(question, bound)
        notes += lipschitz.notes
    except (InputError, InputTypeError) as error:
        skipped["lipschitz"] = f"Not computed. {error}"
    return AuditReport(
        counterfactual,
        lipschitz,
        group,
        skipped,
        tuple(without(notes, *_ADVERTISING)),
        cuts if question.rule.grades else (),
    )
