"""Columns with point masses and a continuum: first the segment, then the value in it."""

from collections.abc import Callable
from copy import copy
from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from causalfair._utils.arrays import Floats, Ints, on_distinct
from causalfair.inputs.encoding.columns import nearest_position
from causalfair.mechanisms.core.base import Description, Mechanism
from causalfair.mechanisms.core.cases import Cases, Draws, Probabilities, Sample, look_up
from causalfair.mechanisms.core.ranks import ContinuousLaw, Ranks, normal_score
from causalfair.mechanisms.core.replicates import replicates_of

FitSegments = Callable[[Sample, int], tuple[Probabilities, Description]]
FitContinuum = Callable[[Sample], tuple[ContinuousLaw, Description]]


class Hurdle(Mechanism):
    """Keeps the rank in the whole law. Segments are the masses and the stretches between."""

    def __init__(
        self, sample: Sample, fit_segments: FitSegments, fit_continuum: FitContinuum
    ) -> None:
        self.masses, self.half_width = np.array(sample.column.masses), sample.column.tie_width / 2
        self.slots, segment = np.unique(self._slot(sample.y), return_inverse=True)
        parts = [sample.take(segment == s) for s in range(len(self.slots))]
        self.low, self.high = np.array([(part.y.min(), part.y.max()) for part in parts]).T
        self.probabilities, which = fit_segments(
            replace(sample, y=segment.astype(float)), len(parts)
        )
        fits = {s: fit_continuum(part) for s, part in enumerate(parts) if np.ptp(part.y) > 0}
        self.laws = {s: law for s, (law, _) in fits.items()}
        within = [description for _, description in fits.values()]
        # Each part was fitted at its own effective size, and rival families at that of the whole.
        sizes = np.bincount(segment, sample.effective_weights)
        aic = sum(d.aic * (sizes[s] / parts[s].effective_size) for s, (_, d) in fits.items())
        masses = ", ".join(f"{mass:g}" for mass in self.masses)
        self.description = Description(
            f"hurdle at {masses}: " + "; ".join(dict.fromkeys(d.family for d in [which, *within])),
            "; else ".join([f"mass: {which.equation}", *(d.equation for d in within)]),
            which.fit,
            which.fit_measure,
            which.aic + aic,
            misfit="; ".join(filter(None, (d.misfit for d in [which, *within]))),
        )

    def move(self, cases: Cases, draws: Draws) -> Floats:
        return self.at_rank(cases, draws.case, draws.between(*self.rank_interval(cases)))

    def replicates(self, sample: Sample, count: int, rng: np.random.Generator) -> list[Mechanism]:
        segment, copies = self.segment(sample.y), list[Mechanism]()
        chances = replicates_of(self.probabilities, replace(sample, y=segment * 1.0), count, rng)
        laws = {
            s: replicates_of(law, sample.take(segment == s), count, rng)
            for s, law in self.laws.items()
        }
        for probabilities, *within in zip(chances, *laws.values(), strict=False):
            copies.append(other := copy(self))
            other.probabilities, other.laws = probabilities, dict(zip(laws, within, strict=True))
        return copies

    def ranks(self, sample: Sample, *, additive: bool = False) -> Ranks:
        return _Segments(self)

    def at_rank(self, cases: Cases, case_of: Ints, rank: Floats) -> Floats:
        own = self.segment(cases.values)
        chances = on_distinct(self.probabilities, cases.changed)
        cumulative = chances.cumsum(axis=1)
        segment = look_up(cumulative, case_of, rank)
        value, stays = cases.values[case_of], segment == own[case_of]
        moved = np.where(stays, value, self.low[segment])
        for s, law in self.laws.items():
            here = np.flatnonzero(segment == s)
            case = case_of[here]
            within = 1 - (cumulative[case, s] - rank[here]) / np.maximum(chances[case, s], 1e-300)
            z = special.ndtri(np.clip(within, 1e-15, 1 - 1e-15))
            low = np.minimum(self.low[s], moved[here])
            high = np.maximum(self.high[s], moved[here])
            moved[here] = np.clip(law.value(z, cases.changed, case), low, high)
        return moved

    def rank_interval(self, cases: Cases) -> tuple[Floats, Floats]:
        own = self.segment(cases.values)
        within = np.array([np.zeros(len(own)), np.ones(len(own))])
        for s, law in self.laws.items():
            here = own == s
            for end, offset in enumerate((-self.half_width, self.half_width)):
                z = law.score(cases.values[here] + offset, cases.seen[here])
                within[end, here] = special.ndtr(np.clip(z, -7.5, 7.5))
        chances, rows = on_distinct(self.probabilities, cases.seen), np.arange(len(own))
        low, high = chances.cumsum(axis=1)[rows, own] - (1 - within) * chances[rows, own]
        return low, high

    def _slot(self, y: Floats) -> Ints:
        """Odd at a mass, even between masses."""
        return np.searchsorted(self.masses, y, "left") + np.searchsorted(self.masses, y, "right")

    def segment(self, y: Floats) -> Ints:
        return nearest_position(self.slots.astype(float), self._slot(y).astype(float))


@dataclass(frozen=True)
class _Segments(Ranks):
    hurdle: Hurdle

    def interval(self, y: Floats, x: Floats) -> tuple[Floats, Floats]:
        low, high = self.hurdle.rank_interval(Cases(y, x, x))
        return normal_score(low), normal_score(high)

    def value(self, z: Floats, cases: Cases, case: Ints) -> Floats:
        return self.hurdle.at_rank(cases, case, special.ndtr(z))
