"""The direct, indirect and spurious parts of a gap between two groups."""
