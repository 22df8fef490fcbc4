"""Individual fairness: Lipschitz bounds, consistency and unawareness."""
