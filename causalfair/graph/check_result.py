"""The result of testing a graph against data."""

from dataclasses import dataclass
from typing import Any

import pandas as pd

from causalfair.graph.declared import Edge
from causalfair.graph.independence import NEGLIGIBLE
from causalfair.inputs.errors import InputError
from causalfair.inputs.notes import Note
from causalfair.report import checks
from causalfair.report.document import Document, Result, Section

_SHOWN = 25


@dataclass(frozen=True, eq=False, repr=False)
class GraphCheck(Result):
    """The result of `CausalGraph.check`.

    Attributes
    ----------
    tests : DataFrame
        A row for each claim that ``first`` and ``second`` are independent, ``given`` some
        columns: ``effect_size`` (a partial correlation, from 0 to 1), ``p_value``,
        ``p_adjusted`` (Holm) and ``violated``. Violations come first, largest first.
    suggestions : DataFrame
        The edges that would explain the violations: ``cause``, ``effect``, ``effect_size``,
        ``reversible`` (the graph also allows the other direction) and ``affects_audit`` (it
        touches a sensitive column or a descendant).
    """

    tests: pd.DataFrame
    suggestions: pd.DataFrame
    alpha: float
    n_rows: int
    notes: tuple[Note, ...]

    @property
    def verdict(self) -> str:
        """``"rejected"``, ``"not rejected"``, or ``"untestable"`` where no test could be made."""
        if not self.tests["p_value"].count():
            return "untestable"
        return "rejected" if self.rejected else "not rejected"

    @property
    def rejected(self) -> bool:
        """Whether any test failed. False is no pass where the `verdict` is untestable."""
        return bool(self.tests["violated"].any())

    @property
    def missing_edges(self) -> list[Edge]:
        """The likely missing edges as ``(cause, effect)`` pairs, strongest first."""
        return list(zip(self.suggestions["cause"], self.suggestions["effect"], strict=True))

    def plot(self, ax: Any = None) -> Any:
        """Draw the largest effect sizes, marking the failed tests, and return the Axes."""
        shown = self.tests.dropna(subset="p_value").head(_SHOWN)
        if shown.empty:
            raise InputError("No independence could be tested, so there is nothing to draw.")
        labels = [f"{a} – {b}" for a, b in zip(shown["first"], shown["second"], strict=True)]
        return checks.dependences(shown.set_axis(labels), ax)

    def _finding(self) -> str:
        n_tests = self.tests["p_value"].count()
        if not n_tests:
            return (
                "The graph implies no independence that these data can test, so they can neither "
                "support nor contradict it. It rests on your knowledge alone."
            )
        implied = f"the {n_tests} independences" if n_tests > 1 else "the one independence"
        if not self.rejected:
            largest = self.tests["effect_size"].max()
            return (
                f"The data do not contradict {implied} that the graph implies (largest effect "
                f"size {largest:.2f}). That does not prove it: other graphs imply the same."
            )
        edges = [f"{cause} -> {effect}" for cause, effect in self.missing_edges]
        more = f" and {len(edges) - 5} more" if len(edges) > 5 else ""
        count = f"{self.tests['violated'].sum()} of " if n_tests > 1 else ""
        return (
            f"The data contradict {count}{implied} that the graph implies. Likely missing, "
            f"strongest first: {', '.join(edges[:5])}{more}."
        )

    def _document(self) -> Document:
        tests = self.tests.head(_SHOWN).set_index(["first", "second"])
        tests["given"] = [", ".join(map(str, given)) or "nothing" for given in tests["given"]]
        notes: list[str] = list(self.notes)
        if len(tests):
            notes.append(
                f"{self.n_rows:,} rows; level {self.alpha:g} over all tests together (Holm). A "
                f"test fails where the partial correlation is clearly above {NEGLIGIBLE:g}. With "
                "many rows a slight one is enough, so read the effect sizes."
            )
        if len(self.tests) > _SHOWN:
            notes.append(f"The table shows {_SHOWN} of {len(self.tests):,} tests; see `.tests`.")
        if self.rejected:
            notes.append("A hidden common cause, or selected rows, would fail the same tests.")
        edges = self.suggestions.head(_SHOWN).set_index(["cause", "effect"])
        sections = [
            Section("Likely missing edges", [edges]),
            Section("Tests", [tests]),
            Section("Notes", [notes]),
        ]
        return Document("Check of the graph", self._finding(), sections)
