"""The arguments that counterfactual questions share."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from typing import Any, Literal, TypedDict

import numpy as np
import pandas as pd

from causalfair._utils.arrays import Floats
from causalfair.inputs.bands import Cuts
from causalfair.inputs.settings import Favorable
from causalfair.report.document import cell


class Options(TypedDict, total=False):
    """The keyword arguments of `counterfactual_fairness`, as they are given."""

    to: Any
    threshold: float | None
    tolerance: float | None
    relative: bool
    sample_weight: Any
    unknown: Literal["raise", "exclude"]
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
    relative: bool = False
    weighted: bool = False

    @property
    def can_flag(self) -> bool:
        return self.threshold is not None or self.tolerance is not None

    def unit(self, scores: Floats) -> Floats:
        """What an effect of 1 adds to each score."""
        return scores if self.relative else np.ones(scores.shape)

    def effect_text(self, effect: float) -> str:
        if not self.relative or np.isnan(effect):
            return cell(effect)
        return f"{effect + 0.0:,.{1 if effect == 0 or abs(effect) >= 0.001 else 3}%}"

    @property
    def tolerance_text(self) -> str:
        assert self.tolerance is not None
        return f"{100 * self.tolerance:g}%" if self.relative else f"{self.tolerance:g}"

    def shown(self, table: pd.DataFrame) -> pd.DataFrame:
        """For reading: relative effects in percent, which their headings then say."""
        names = [name for name in table if "effect" in str(name) and self.relative]
        table = table.assign(**{name: 100 * table[name] for name in names})
        return table.rename(columns={name: f"{name} (%)" for name in names})
