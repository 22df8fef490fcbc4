"""A question about a model, and its answer for every row and every group."""
