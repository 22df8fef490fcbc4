"""Counterfactuals by joint optimal transport."""

from collections.abc import Hashable
from typing import Literal

from causalfair.engines.intervention import Intervention
from causalfair.engines.joint_step import JointStep
from causalfair.engines.refining import RefiningEngine
from causalfair.engines.steps import Conditioning, MechanismStep, Step, check_joint
from causalfair.engines.transport_maps import Solver
from causalfair.graph import CausalGraph
from causalfair.inputs.columns import Column, Kind
from causalfair.inputs.errors import InputError, listing
from causalfair.inputs.settings import check_choice, check_count, check_number
from causalfair.mechanisms.base import Description
from causalfair.mechanisms.formulas import Derived
from causalfair.mechanisms.nonparametric import fit_nonparametric

Names = tuple[Hashable, ...]


class OptimalTransport(RefiningEngine):
    """Moves the sensitive column's descendants jointly, by as little as possible.

    The graph only says which columns move. The cost is the squared distance after each column
    is scaled to variance 1 over all training rows, and the map is conditional on the columns
    that stay fixed. An outcome or recorded score moves afterwards, by its rank given its parents.
    So do derived columns, and amounts with gaps and sets of dummies follow the joint move by rank.

    Parameters
    ----------
    graph : CausalGraph
    method : {"exact", "entropic", "gaussian"}
        ``"gaussian"`` is the closed form. Categories and columns with a large point mass are
        not Gaussian, so under it they follow the others by rank.
    regularization : float
        For ``"entropic"``: the blur, as a share of the mean cost.
    max_iter : int, optional
        A solve that needs more iterations raises `ConvergenceError`.
    max_pairs : int
        The most pairs of distinct rows in one solve, at about 50 bytes each. A larger problem
        is solved in batches, with a warning.
    derived : dict, optional
        Columns that are computed from others, as in ``{"ratio": lambda d: d.debt / d.income}``.
        The usual kinds are detected without this.
    random_state : int or None
        Seeds the draws.
    """

    takes_weights = True

    def __init__(
        self,
        graph: CausalGraph,
        *,
        method: Literal["exact", "entropic", "gaussian"] = "exact",
        regularization: float = 0.02,
        max_iter: int | None = None,
        max_pairs: int = 25_000_000,
        derived: Derived | None = None,
        random_state: int | None = 0,
    ) -> None:
        self.graph = graph
        self.method = method
        self.regularization = regularization
        self.max_iter = max_iter
        self.max_pairs = max_pairs
        self.derived = derived
        self.random_state = random_state

    def steps(self, change: Intervention, nodes: list[Hashable]) -> list[Step]:
        """List the joint step, and then the steps of the columns that follow it by rank."""
        if self.graph.continuous:
            raise InputError(
                f"OptimalTransport matches groups, and {listing(self.graph.continuous)} is "
                "continuous. `StructuralModel` and `SequentialTransport` can change it."
            )
        context, together, after = self._roles(change)
        check_joint(self.graph, together, change.sensitive + context)
        joint = tuple(node for node in together if self._is_joint(self.schema_[node]))
        steps: list[Step] = [self._joint_step(change.sensitive, context, joint)] if joint else []
        known = change.sensitive + context + joint
        for node in self._leaders((node for node in together if node not in joint), nodes):
            parents = (
                self._conditioning(node).given
                if node in self._structure.dummies
                else self.graph.parents(node)
            )
            others = [p for p in parents if p in together and p not in joint]
            steps.append(self._rank_step(node, Conditioning((*known, *others))))
        for node in self._leaders(after, nodes):
            found = self._conditioning(node)
            found.check_resolving(node, change.resolving)
            steps.append(self._rank_step(node, found))
        return steps

    def assumptions(self) -> list[str]:
        return [
            "In another group, people would differ from themselves as little as that group's "
            "distribution allows, each column counted in standard deviations. Data cannot "
            "confirm this.",
            *(note for step in self._joint_steps.values() for note in step.notes),
        ]

    def _check_settings(self) -> None:
        check_choice("method", self.method, ("exact", "entropic", "gaussian"))
        check_number("regularization", self.regularization)
        if self.regularization is None or self.regularization <= 0:
            raise InputError("`regularization` must be above 0. For none, use `method='exact'`.")
        if self.max_iter is not None:
            check_count("max_iter", self.max_iter, 1)
        check_count("max_pairs", self.max_pairs, 10_000)

    def learn(self) -> None:
        self._solver = Solver(self.method, self.regularization, self.max_iter, self.max_pairs)
        self._joint_steps: dict[tuple[Names, Names, Names], JointStep] = {}
        self._rank_steps: dict[tuple[Hashable, Conditioning], MechanismStep] = {}
        for step in self._usual_steps(leave_out=self.graph.outcome):
            if isinstance(step, JointStep):
                step.solve_largest()  # so that a solver's failure shows in `fit`

    def _usual_steps(self, leave_out: Hashable = None) -> list[Step]:
        """List the steps for a change in all sensitive columns, with no path held."""
        nodes = [node for node in self.schema_.names if node != leave_out]
        return self.steps(Intervention(self.graph, self.graph.sensitive), nodes)

    def _roles(self, change: Intervention) -> tuple[Names, Names, Names]:
        """Divide the columns: those held fixed, those that move together, and those after.

        A joint map cannot hold one path fixed, so whatever a resolved path enters once it has
        passed through a moving column goes after, by its rank given its own parents.
        """
        graph, affected = self.graph, change.affected()
        moving = {*change.sensitive, *affected}
        stranded = set(graph.descendants(*affected)) - moving
        last = {node for node in (graph.outcome, change.recorded) if node is not None} | stranded
        last |= {node for node in affected if change.resolving.into(node) & moving}
        last |= set(self._structure.derived).intersection(affected)
        last |= set(graph.descendants(*last))
        context = tuple(node for node in self.schema_.names if node not in moving | last)
        together = tuple(node for node in affected if node not in last)
        return context, together, tuple(node for node in affected if node in last)

    def _is_joint(self, column: Column) -> bool:
        """Whether a column can take part in the joint map, under this method."""
        if column.gaps or column.name in self._structure.dummies:
            return False
        if self._solver.method != "gaussian" or column.kind is Kind.CONTINUOUS:
            return True
        shares = column.counts / column.counts.sum()
        bell_shaped = shares.max() < 0.4 and max(shares[0], shares[-1]) < 0.2
        return column.kind is Kind.DISCRETE and bool(bell_shaped)

    def _joint_step(self, sensitive: Names, context: Names, columns: Names) -> JointStep:
        key = sensitive, context, columns
        if key not in self._joint_steps:
            self._joint_steps[key] = JointStep(
                self.schema_, self._training, *key, self._solver, self.weights_
            )
        return self._joint_steps[key]

    def _rank_step(self, node: Hashable, found: Conditioning) -> MechanismStep:
        if (node, found) not in self._rank_steps:
            self._rank_steps[node, found] = self._fitted_step(node, found, fit_nonparametric)
        return self._rank_steps[node, found]

    def describe(self, node: Hashable) -> Description:
        """Say whether a node moves jointly, by its rank, or by its formula."""
        _, together, after = self._roles(Intervention(self.graph, self.graph.sensitive))
        if node not in together + after:
            return Description("set by the intervention", "")
        if node in self._structure.derived:
            return self._structure.derived[node].description
        if node in after:
            given = self._conditioning(self._structure.leader(node)).given
            return Description("rank, afterwards", self.training_sample(node, given).formula())
        step = next(s for s in self._usual_steps(self.graph.outcome) if node in s.columns)
        equation = f"{', '.join(map(str, step.columns))} ~ {' + '.join(map(str, step.parents))}"
        if not isinstance(step, JointStep):
            return Description("rank, afterwards", equation)
        batched = ", in batches" if step.notes else ""
        return Description(f"{self._solver.method} transport{batched}", equation)
