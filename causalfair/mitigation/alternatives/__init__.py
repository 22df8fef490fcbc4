"""The search for a less discriminatory alternative to the user's own estimator."""
