"""The direct, indirect and spurious parts of a gap between two groups."""

from causalfair._utils.former_paths import forwarding

__getattr__ = forwarding(__name__)
