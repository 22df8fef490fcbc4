"""Held-out accuracy against unfairness."""
