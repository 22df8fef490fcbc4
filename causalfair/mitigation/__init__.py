"""Scikit-learn estimators that correct an unfair model."""

from causalfair.mitigation.after.barycenter import WassersteinBarycenter
from causalfair.mitigation.after.debiaser import IndividualGroupDebiaser
from causalfair.mitigation.after.decoupled import DecoupledClassifier
from causalfair.mitigation.after.equalized_odds import EqualizedOdds
from causalfair.mitigation.after.lipschitz import LipschitzSmoother
from causalfair.mitigation.after.noisy_groups import noisy_group_bound
from causalfair.mitigation.after.noisy_result import NoisyGroupBound
from causalfair.mitigation.after.thresholds import GroupThresholds
from causalfair.mitigation.alternatives.model import Alternative
from causalfair.mitigation.before.imagined import ImaginedExamples
from causalfair.mitigation.before.massaging import Massaging
from causalfair.mitigation.before.optimized import OptimizedPreprocessing
from causalfair.mitigation.before.quantile_repair import QuantileRepair
from causalfair.mitigation.before.representation import FairRepresentation
from causalfair.mitigation.before.resampling import Resampling
from causalfair.mitigation.before.reweighing import Reweighing
from causalfair.mitigation.before.suppression import Suppression
from causalfair.mitigation.causal.adapter import CounterfactualAdapter
from causalfair.mitigation.causal.fair import CounterfactuallyFair
from causalfair.mitigation.causal.features import CausalFeatures
from causalfair.mitigation.causal.price import DiscriminationFreePrice
from causalfair.mitigation.during.adversarial import AdversarialClassifier
from causalfair.mitigation.during.covariance import CovarianceClassifier
from causalfair.mitigation.during.hgr import HGRClassifier
from causalfair.mitigation.during.prejudice import PrejudiceRemover
from causalfair.mitigation.during.target_labels import TargetLabelClassifier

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
