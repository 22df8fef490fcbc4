"""Carrying an intervention through steps, with each row's own noise."""

from causalfair._utils.former_paths import forwarding

__getattr__ = forwarding(__name__)
