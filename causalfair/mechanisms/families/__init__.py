"""Parametric laws of a column given its parents."""
