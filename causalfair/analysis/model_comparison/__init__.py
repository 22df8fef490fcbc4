"""Models side by side, on the same people and the same counterfactual draws."""
