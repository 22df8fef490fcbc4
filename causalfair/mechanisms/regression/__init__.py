"""The terms of an equation, their selection and their fit."""

from causalfair._utils.former_paths import forwarding

__getattr__ = forwarding(__name__)
