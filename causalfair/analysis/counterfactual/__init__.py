"""Counterfactual fairness: effects, flags and explanations for each person."""

from causalfair._utils.former_paths import forwarding

__getattr__ = forwarding(__name__)
