"""The mechanism interface, and the couplings that carry a person's noise over."""
