"""Counterfactual fairness: effects, flags and explanations for each person."""
