"""Plumbing that knows nothing of fairness."""
