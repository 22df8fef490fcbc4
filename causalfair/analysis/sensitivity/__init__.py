"""How far the causal assumptions must fail before a verdict changes."""
