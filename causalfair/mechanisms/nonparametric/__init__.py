"""Conditional laws that assume no family."""

from causalfair._utils.former_paths import forwarding

__getattr__ = forwarding(__name__)
