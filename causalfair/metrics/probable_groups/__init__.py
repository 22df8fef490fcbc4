"""Group fairness where each person's group is known only as probabilities."""
