"""Two-valued columns of which at most one is ever on."""

import re
from collections.abc import Sequence

import numpy as np

from causalfair._utils.arrays import Floats
from causalfair.inputs.encoding.columns import Column, Kind
from causalfair.inputs.encoding.dummies import on_code

# The rows that two unrelated flags would share, beyond which sharing none is no accident.
_BEYOND_CHANCE = 15.0
_BEYOND_CHANCE_IF_NAMED = 3.0


def dummy_sets(columns: Sequence[Column], rows: Floats) -> list[list[int]]:
    """Positions of the columns of each set. A shared prefix helps, but is not needed."""
    at = [i for i, c in enumerate(columns) if c.kind is Kind.BINARY and not c.gaps]
    on = (rows[:, at] == [on_code(columns[i]) for i in at]).astype(np.float32)
    shared = on.T @ on
    sizes = np.diag(shared).astype(float)
    named: dict[str, list[int]] = {}
    for k, i in enumerate(at):
        for end in re.finditer(r"[_=:.\[ ]", name := str(columns[i].name)):
            named.setdefault(name[: end.end()], []).append(k)

    def expected(members: list[int]) -> float:
        if sizes[members].sum() == len(rows):
            return np.inf
        return float(sizes[members].sum() ** 2 - sizes[members] @ sizes[members]) / 2 / len(rows)

    sets, free = [], set(range(len(at)))
    for prefix in sorted(named, key=lambda prefix: (len(prefix), prefix)):
        members = named[prefix]
        exclusive = shared[np.ix_(members, members)].sum() == sizes[members].sum()
        if exclusive and free >= set(members) and expected(members) > _BEYOND_CHANCE_IF_NAMED:
            sets.append(members)
            free -= set(members)
    for first in (by_size := np.argsort(-sizes, kind="stable").tolist()):
        if first not in free:
            continue
        members = [first]
        for other in by_size:
            if other in free and not shared[other, members].any():
                gain = expected([*members, other]) - expected(members)
                members += [other] * bool(gain > _BEYOND_CHANCE)
        if members[1:]:
            sets.append(members)
            free -= set(members)
    return [[at[k] for k in sorted(members)] for members in sets]
