"""The arguments that counterfactual questions share."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from typing import Any, TypedDict

from causalfair.inputs.bands import Cuts
from causalfair.inputs.settings import Favorable


class Options(TypedDict, total=False):
    """The keyword arguments of `counterfactual_fairness`, as they are given."""

    to: Any
    threshold: float | None
    tolerance: float | None
    pos_label: Hashable | None
    favorable: Favorable
    resolving: Iterable[Any]
    n_draws: int
    n_boot: int
    evidence: bool
    bands: Cuts


@dataclass(frozen=True)
class Settings:
    """The arguments of an audit, with defaults resolved."""

    to: Hashable | None
    threshold: float | None
    tolerance: float | None
    pos_label: Hashable | None
    favorable: Favorable
    resolving: tuple[Hashable, ...]
    n_draws: int
    n_boot: int
    evidence: bool = False

    @property
    def can_flag(self) -> bool:
        return self.threshold is not None or self.tolerance is not None
