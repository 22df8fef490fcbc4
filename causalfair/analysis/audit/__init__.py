"""The whole audit and its report."""

from causalfair._utils.former_paths import forwarding

__getattr__ = forwarding(__name__)
