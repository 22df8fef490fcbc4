"""Scikit-learn estimators that correct an unfair model."""

from causalfair.mitigation.after.barycenter import WassersteinBarycenter
from causalfair.mitigation.after.debiaser import IndividualGroupDebiaser
from causalfair.mitigation.after.decoupled import DecoupledClassifier
from causalfair.mitigation.after.lipschitz import LipschitzSmoother
from causalfair.mitigation.after.noisy_groups import NoisyGroupBound, noisy_group_bound
from causalfair.mitigation.after.thresholds import EqualizedOdds, GroupThresholds
from causalfair.mitigation.alternatives.model import Alternative
from causalfair.mitigation.before.autoencoders import FairRepresentation, ImaginedExamples
from causalfair.mitigation.before.base_rates import Massaging, Resampling, Reweighing
from causalfair.mitigation.before.features import QuantileRepair, Suppression
from causalfair.mitigation.before.optimized import OptimizedPreprocessing
from causalfair.mitigation.causal.fair import CounterfactualAdapter, CounterfactuallyFair
from causalfair.mitigation.causal.features import CausalFeatures
from causalfair.mitigation.causal.price import DiscriminationFreePrice
from causalfair.mitigation.during.adversarial import AdversarialClassifier
from causalfair.mitigation.during.dependence import HGRClassifier, PrejudiceRemover
from causalfair.mitigation.during.logistic import CovarianceClassifier, TargetLabelClassifier

__all__ = [
    "AdversarialClassifier",
    "Alternative",
    "CausalFeatures",
    "CounterfactualAdapter",
    "CounterfactuallyFair",
    "CovarianceClassifier",
    "DecoupledClassifier",
    "DiscriminationFreePrice",
    "EqualizedOdds",
    "FairRepresentation",
    "GroupThresholds",
    "HGRClassifier",
    "ImaginedExamples",
    "IndividualGroupDebiaser",
    "LipschitzSmoother",
    "Massaging",
    "NoisyGroupBound",
    "OptimizedPreprocessing",
    "PrejudiceRemover",
    "QuantileRepair",
    "Resampling",
    "Reweighing",
    "Suppression",
    "TargetLabelClassifier",
    "WassersteinBarycenter",
    "noisy_group_bound",
]
