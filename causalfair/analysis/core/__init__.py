"""What every causal question shares: its checked inputs, its effects and its flags."""
