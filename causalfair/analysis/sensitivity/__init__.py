"""How far the causal assumptions must fail before a verdict changes."""

from causalfair._utils.former_paths import forwarding

__getattr__ = forwarding(__name__)
