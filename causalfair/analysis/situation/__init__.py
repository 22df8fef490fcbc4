"""Situation testing: decisions for similar people in two groups."""
