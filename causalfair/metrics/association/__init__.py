"""How much a score depends on the sensitive column."""

from causalfair._utils.former_paths import forwarding

__getattr__ = forwarding(__name__)
