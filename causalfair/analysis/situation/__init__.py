"""Situation testing: decisions for similar people in two groups."""

from causalfair._utils.former_paths import forwarding

__getattr__ = forwarding(__name__)
