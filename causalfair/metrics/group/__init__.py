"""Group fairness: rates, criteria and curves."""
