"""Solving one transport problem with POT, and refusing any plan that is not valid."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.spatial.distance import cdist

from causalfair._utils.arrays import Floats, steady
from causalfair.inputs.errors import ConvergenceError

BYTES_PER_PAIR = 50  # the costs, the plan and the network simplex's arcs
_MARGINAL_ERROR = 1e-4  # the mass that a plan may misplace
_SIMPLEX_ITERATIONS = 100_000_000
_SINKHORN_WORK = 100_000_000_000  # pairs times iterations


@dataclass(frozen=True)
class Solver:
    method: str
    regularization: float
    max_iter: int | None
    max_pairs: int

    def sorts(self, dimensions: int) -> bool:
        """On a line the exact plan comes from sorting, and needs no matrix."""
        return self.method == "exact" and dimensions == 1

    def plan(self, source: Floats, a: Floats, target: Floats, b: Floats) -> Any:
        """The coupling, dense or sparse, of weighted points under squared distance."""
        import ot

        a, b = a / a.sum(), b / b.sum()
        with np.errstate(all="ignore"):
            if self.sorts(source.shape[1]):
                plan, optimal = (
                    ot.emd_1d(source[:, 0], target[:, 0], a, b, dense=False).tocsr(),
                    True,
                )
            elif self.method == "exact":
                plan, optimal = self._simplex(a, b, _costs(source, a, target, b))
            else:
                plan, optimal = self._sinkhorn(a, b, _costs(source, a, target, b)), True
            sums = (np.asarray(plan.sum(axis=axis)).ravel() for axis in (1, 0))
            error = sum(np.abs(got - want).sum() for got, want in zip(sums, (a, b), strict=True))
        if not (optimal and error <= _MARGINAL_ERROR):
            remedy = "`max_iter`" if self.method == "exact" else "`regularization` or `max_iter`"
            raise ConvergenceError(
                f"The {self.method} transport between {len(a):,} and {len(b):,} distinct rows did "
                f"not converge: its marginals are off by {error:.2g}. Raise {remedy}."
            )
        return plan

    def _simplex(self, a: Floats, b: Floats, costs: Floats) -> tuple[Floats, bool]:
        import ot

        limit = self.max_iter or _SIMPLEX_ITERATIONS
        try:
            plan, log = ot.emd(a, b, costs, numItermax=limit, log=True)
        except UserWarning:  # POT warns at the limit, and the user's filters may raise that
            return np.zeros_like(costs), False
        return plan, log["result_code"] == 1

    def _sinkhorn(self, a: Floats, b: Floats, costs: Floats) -> Floats:
        """Potentials stay in the log domain, and start from those of a blurrier problem."""
        import ot

        costs /= float(a @ costs @ b) or 1.0
        rows = costs.min(axis=1)
        potentials = rows, (costs - rows[:, None]).min(axis=0)
        budget = self.max_iter or min(200_000, _SINKHORN_WORK // costs.size)
        stages = max(0, int(np.log(0.1 / self.regularization) / np.log(3)))
        for stage in range(stages, -1, -1):
            plan, log = ot.bregman.sinkhorn_stabilized(
                a,
                b,
                costs,
                self.regularization * 3**stage,
                numItermax=max(budget, 1),
                tau=1e50,
                stopThr=(0.01 if stage else _MARGINAL_ERROR / 2) / np.sqrt(len(b)),
                warmstart=potentials,
                print_period=50,
                log=True,
                warn=False,  # `plan` checks the marginals
            )
            potentials, budget = log["warmstart"], budget - log["n_iter"] - 1
        result: Floats = plan
        return result


def _costs(source: Floats, a: Floats, target: Floats, b: Floats) -> Floats:
    """Centring leaves the plan as it is, but keeps the gap in means out of the costs' scale."""
    costs: Floats = cdist(steady(source - a @ source), steady(target - b @ target), "sqeuclidean")
    return costs
