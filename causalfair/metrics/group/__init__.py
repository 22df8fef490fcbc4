"""Group fairness: rates, criteria and curves."""

from causalfair._utils.former_paths import forwarding

__getattr__ = forwarding(__name__)
