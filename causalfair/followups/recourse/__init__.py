"""Recourse: what refused people may do, the search for the least of it, and the result."""
