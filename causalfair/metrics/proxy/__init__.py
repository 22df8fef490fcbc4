"""How well the group can be predicted from other columns, or from a score."""

from causalfair._utils.former_paths import forwarding

__getattr__ = forwarding(__name__)
