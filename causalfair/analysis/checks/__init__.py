"""Checks on an audit: other engines, a placebo, and effects over one feature."""
