from . import datasets, extend, metrics, mitigation
from ._version import __version__
from .auditing.api import audit
from .auditing.result import AuditReport
from .counterfactuals.api import counterfactual_fairness
from .counterfactuals.curve import Curve
from .counterfactuals.explanation import Explanation
from .counterfactuals.lazy import LazyCounterfactualResult
from .counterfactuals.result import CounterfactualResult
from .counterfactuals.subgroups import Subgroups
from .engines.base import CounterfactualEngine
from .engines.diagnostics import Diagnosis
from .engines.nodewise import SequentialTransport
from .engines.optimal import OptimalTransport
from .engines.structural import StructuralModel
from .followups.api import (
    compare,
    conditional_effect,
    decompose,
    placebo,
    sensitivity,
    situation_test,
)
from .followups.comparison import Comparison
from .followups.conditional_effect import ConditionalEffect
from .followups.decomposition import Decomposition
from .followups.drivers import Drivers
from .followups.hidden_cause import Robustness
from .followups.periods import Periods
from .followups.placebo import PlaceboResult
from .followups.recourse.result import Recourse
from .followups.sensitivity import Sensitivity
from .followups.situation import SituationResult
from .graph import CausalGraph, Falsification, GraphCheck, Identification
from .graph.draft import GraphDraft, suggest_graph
from .inputs.errors import (
    AuditWarning,
    ConvergenceError,
    GraphError,
    InputError,
    InputTypeError,
)
from .inputs.notes import Note
from .mechanisms.supplied import KnownEquation
from .metrics.group import fairness_scorer, group_fairness
from .metrics.group_result import GroupResult
from .metrics.lipschitz import LipschitzResult, lipschitz_fairness
from .metrics.probable_groups import ProbableGroupResult
from .metrics.proxy import ProxyResult, proxies
from .metrics.unawareness import UnawarenessResult, unawareness
from .mitigation.alternatives.api import find_alternatives
from .mitigation.alternatives.result import Alternatives
from .scorecard.comparison import ModelComparison, compare_models
from .scorecard.tradeoff import Tradeoff, tradeoff

__all__ = [
    "Alternatives",
    "AuditReport",
    "AuditWarning",
    "CausalGraph",
    "Comparison",
    "ConditionalEffect",
    "ConvergenceError",
    "CounterfactualEngine",
    "CounterfactualResult",
    "Curve",
    "Decomposition",
    "Diagnosis",
    "Drivers",
    "Explanation",
    "Falsification",
    "GraphCheck",
    "GraphDraft",
    "GraphError",
    "GroupResult",
    "Identification",
    "InputError",
    "InputTypeError",
    "KnownEquation",
    "LazyCounterfactualResult",
    "LipschitzResult",
    "ModelComparison",
    "Note",
    "OptimalTransport",
    "Periods",
    "PlaceboResult",
    "ProbableGroupResult",
    "ProxyResult",
    "Recourse",
    "Robustness",
    "Sensitivity",
    "SequentialTransport",
    "SituationResult",
    "StructuralModel",
    "Subgroups",
    "Tradeoff",
    "UnawarenessResult",
    "__version__",
    "audit",
    "compare",
    "compare_models",
    "conditional_effect",
    "counterfactual_fairness",
    "datasets",
    "decompose",
    "extend",
    "fairness_scorer",
    "find_alternatives",
    "group_fairness",
    "lipschitz_fairness",
    "metrics",
    "mitigation",
    "placebo",
    "proxies",
    "sensitivity",
    "situation_test",
    "suggest_graph",
    "tradeoff",
    "unawareness",
]
