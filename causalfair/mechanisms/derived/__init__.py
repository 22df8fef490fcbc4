"""Columns that are computed from others, and so have no noise of their own."""
