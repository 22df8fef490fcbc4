"""Whether an engine's counterfactuals resemble real people."""
