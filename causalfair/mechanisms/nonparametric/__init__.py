"""Conditional laws that assume no family."""
