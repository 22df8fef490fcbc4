from . import datasets, metrics, mitigation
from ._version import __version__
from .analysis.audit import AuditReport, audit
from .analysis.comparison import Comparison, compare
from .analysis.conditional import ConditionalEffect, conditional_effect
from .analysis.counterfactual import counterfactual_fairness
from .analysis.counterfactual_result import CounterfactualResult
from .analysis.decomposition import decompose
from .analysis.decomposition_result import Decomposition
from .analysis.explanation import Explanation
from .analysis.lazy_result import LazyCounterfactualResult
from .analysis.placebo import PlaceboResult, placebo
from .analysis.sensitivity import sensitivity
from .analysis.sensitivity_result import Sensitivity
from .analysis.situation import situation_test
from .analysis.situation_result import SituationResult
from .analysis.tradeoff import tradeoff
from .analysis.tradeoff_result import Tradeoff
from .engines.base import CounterfactualEngine
from .engines.diagnosis import Diagnosis
from .engines.optimal import OptimalTransport
from .engines.sequential import SequentialTransport
from .engines.structural import StructuralModel
from .graph import CausalGraph, Falsification, GraphCheck, Identification
from .inputs.errors import (
    AuditWarning,
    ConvergenceError,
    GraphError,
    InputError,
    InputTypeError,
)
from .mechanisms.supplied import KnownEquation
from .metrics.group import group_fairness
from .metrics.group_result import GroupResult
from .metrics.lipschitz import LipschitzResult, lipschitz_fairness
from .metrics.proxy import ProxyResult, proxies
from .metrics.scorers import fairness_scorer
from .metrics.unawareness import UnawarenessResult, unawareness

__all__ = [
    "AuditReport",
    "AuditWarning",
    "CausalGraph",
    "Comparison",
    "ConditionalEffect",
    "ConvergenceError",
    "CounterfactualEngine",
    "CounterfactualResult",
    "Decomposition",
    "Diagnosis",
    "Explanation",
    "Falsification",
    "GraphCheck",
    "GraphError",
    "GroupResult",
    "Identification",
    "InputError",
    "InputTypeError",
    "KnownEquation",
    "LazyCounterfactualResult",
    "LipschitzResult",
    "OptimalTransport",
    "PlaceboResult",
    "ProxyResult",
    "Sensitivity",
    "SequentialTransport",
    "SituationResult",
    "StructuralModel",
    "Tradeoff",
    "UnawarenessResult",
    "__version__",
    "audit",
    "compare",
    "conditional_effect",
    "counterfactual_fairness",
    "datasets",
    "decompose",
    "fairness_scorer",
    "group_fairness",
    "lipschitz_fairness",
    "metrics",
    "mitigation",
    "placebo",
    "proxies",
    "sensitivity",
    "situation_test",
    "tradeoff",
    "unawareness",
]
